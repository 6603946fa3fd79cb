//! One member's process: it calls its participant as a job does, and each request takes a while.

use std::{mem, time::Duration};

use super::{STEP, reader::Reader, world::World};
use crate::{
    ErrorKind,
    host::{
        SplitState,
        sharing::{Change, Grant, Grants, Participant, RowsRead, Survey, Terms, Update},
    },
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Status {
    Running,
    Frozen,
    Dead,
}

/// A survey on its way to the servers, or its answer on the way back.
enum Request {
    Sent(Survey),
    Listed(Vec<SplitState>),
    Read(RowsRead),
}

pub(super) struct Process {
    pub(super) status: Status,
    number: usize,
    participant: Participant,
    reader: Reader,
    /// What the connector believes the member to have.
    grants: Grants,
    have_grants_changed: bool,
    /// The records that are handed out and not durable. A crash loses them.
    unflushed: Vec<(usize, usize)>,
    request: Option<Request>,
    /// The rows of the commit under way that are yet to be written.
    commit: Option<Vec<Update>>,
    is_stopping: bool,
    is_last_commit: bool,
}

fn drift(world: &World) -> Option<Duration> {
    let millis = world.scenario.drift?;
    Some(Duration::from_millis(millis.unsigned_abs()))
}

impl Process {
    pub(super) fn start(number: usize, world: &mut World) -> Self {
        let interval = if world.scenario.has_delays { 8 } else { 1000 };
        let terms = Terms {
            member: format!("member-{number}").into(),
            interval: STEP * interval,
            pace: STEP / 2,
            rewrite_after: None,
            listing_interval: None,
            drift: drift(world),
            is_bounded: world.scenario.is_bounded,
            is_transactional: world.scenario.is_transactional,
        };
        let mut participant = Participant::new(terms, world.now);
        let mut reader = Reader::new(drift(world));
        let request = participant.begin_read(world.now);
        let rows = world.read(request);
        participant.take_rows(world.now, rows);
        let listed = world.list(&participant.begin_listing());
        participant
            .take_listing(world.now, listed, &[], &mut reader)
            .unwrap();
        Self {
            status: Status::Running,
            number,
            participant,
            reader,
            grants: Grants::new(),
            have_grants_changed: false,
            unflushed: Vec::new(),
            request: None,
            commit: None,
            is_stopping: false,
            is_last_commit: false,
        }
    }

    pub(super) fn stop(&mut self) {
        self.is_stopping = true;
    }

    pub(super) fn assign(&mut self, split: &str, number: u64) {
        let grant = Grant {
            number,
            is_revoked: false,
        };
        self.grants.insert(split.to_owned(), grant);
        self.have_grants_changed = true;
    }

    pub(super) fn revoke(&mut self, split: &str) {
        if let Some(grant) = self.grants.get_mut(split) {
            self.have_grants_changed |= !mem::replace(&mut grant.is_revoked, true);
        }
    }

    pub(super) fn step(&mut self, world: &mut World) {
        if self.status == Status::Frozen && world.random.u8(..8) == 0 {
            self.status = Status::Running;
        }
        if self.status != Status::Running {
            return;
        }
        // A member that wakes goes on for a while before it hears of what it has lost.
        if world.is_unlucky(3) {
            self.find_losses(world);
        }
        let is_stored = self.write(world);
        if mem::take(&mut self.have_grants_changed) {
            let grants = self.grants.clone();
            if let Err(error) = self.participant.set_grants(grants, &mut self.reader) {
                assert_eq!(error.kind(), ErrorKind::Aborted);
                return self.abort(world);
            }
        }
        if is_stored {
            self.participant.stored(world.now);
            if self.is_last_commit {
                return self.leave(world);
            }
        }
        self.survey(world);
        self.advance(world);
        self.read_records(world);
        if self.request.is_none() {
            self.request = self.participant.next_survey(world.now).map(Request::Sent);
        }
        let is_ending = self.is_stopping || self.reader.has_ended();
        if self.commit.is_none() && (is_ending || self.participant.is_commit_due(world.now)) {
            if !world.scenario.is_transactional {
                world.flush(&mem::take(&mut self.unflushed));
            }
            self.commit = Some(self.participant.cut(world.now, &self.reader).unwrap());
            self.is_last_commit = is_ending;
        }
    }

    fn advance(&mut self, world: &mut World) {
        let reader = &mut self.reader;
        self.participant.advance(world.now, reader).unwrap();
        for change in self.participant.take_changes() {
            match change {
                Change::Assigned(_) => {}
                Change::Released(split, number) => {
                    self.grants.remove(&split);
                    world.release(&split, (self.number, number));
                }
                Change::Lost(_) => world.tally.losses += 1,
            }
        }
    }

    fn read_records(&mut self, world: &mut World) {
        let is_transactional = world.scenario.is_transactional;
        if self.is_stopping || (is_transactional && self.commit.is_some()) {
            return;
        }
        let most = if world.scenario.has_delays {
            world.random.usize(..4)
        } else {
            usize::MAX
        };
        let records = self.reader.hand_out(most, world);
        if !is_transactional && !records.is_empty() {
            world.check_drift(&records);
            world.check_watermark(self.reader.watermark());
        }
        self.unflushed.extend(records);
        self.advance(world);
    }

    fn find_losses(&mut self, world: &World) {
        let before = self.grants.len();
        let member = self.number;
        self.grants
            .retain(|split, grant| world.is_owner(split, (member, grant.number)));
        self.have_grants_changed |= self.grants.len() < before;
    }

    fn survey(&mut self, world: &mut World) {
        while !world.is_unlucky(4)
            && let Some(request) = self.request.take()
        {
            if world.is_unlucky(20) {
                return self.participant.survey_failed(world.now + STEP);
            }
            match request {
                Request::Sent(Survey::List(request)) => {
                    self.request = Some(Request::Listed(world.list(&request)));
                }
                Request::Sent(Survey::Read(request)) => {
                    self.request = Some(Request::Read(world.read(request)));
                }
                Request::Listed(listed) => self
                    .participant
                    .take_listing(world.now, listed, &[], &mut self.reader)
                    .unwrap(),
                Request::Read(rows) => self.participant.take_rows(world.now, rows),
            }
        }
    }

    /// Goes on with the commit under way, and says whether it has ended.
    fn write(&mut self, world: &mut World) -> bool {
        let Some(mut updates) = self.commit.take() else {
            return false;
        };
        let member = self.number;
        let is_owner = |update: &Update, world: &World| {
            world.is_owner(update.state.id.name(), (member, update.grant.unwrap()))
        };
        if world.scenario.is_transactional {
            if world.is_unlucky(3) {
                self.commit = Some(updates);
                return false;
            }
            let is_fenced = !updates.iter().all(|update| is_owner(update, world));
            if is_fenced || (world.scenario.has_crashes && world.is_unlucky(20)) {
                self.find_losses(world);
                self.abort(world);
                return false;
            }
            let records = mem::take(&mut self.unflushed);
            world.flush(&records);
            world.check_drift(&records);
            for update in updates.drain(..) {
                world.store(update);
            }
        }
        // With no transaction the rows are written one by one, so a crash can come between two.
        while !world.is_unlucky(5) || world.scenario.is_transactional {
            let Some(update) = updates.pop() else {
                world.tally.commits += 1;
                return true;
            };
            if is_owner(&update, world) {
                world.store(update);
            } else {
                self.find_losses(world);
            }
        }
        self.commit = Some(updates);
        false
    }

    fn abort(&mut self, world: &mut World) {
        world.tally.aborts += 1;
        self.unflushed.clear();
        self.request = None;
        self.commit = None;
        self.is_last_commit = false;
        self.reader = Reader::new(drift(world));
        self.participant.restart();
    }

    fn leave(&mut self, world: &mut World) {
        if self.reader.has_ended() {
            world.check_end_of_input();
        }
        world.expel(self.number);
        self.status = Status::Dead;
    }
}
