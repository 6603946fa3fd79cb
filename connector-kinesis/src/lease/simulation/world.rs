//! The table, the network and the members, with the checks of every promise.

use std::{collections::BTreeMap, time::Duration};

use fastrand::Rng;
use tokio::time::Instant;

use super::{
    member::{END, Member, Reading, position},
    table::{self, Rows},
};
use crate::lease::{
    machine::Event,
    row::{Answer, Change, Checkpoint, Holder, Lease, Progress, Scan, Write},
};

const STEP: Duration = Duration::from_millis(200);
const DURATION: Duration = Duration::from_secs(10);
const TROUBLED_STEPS: usize = 250;
/// How soon after the last fault every shard must be read.
const TAKEOVER_LIMIT: Duration = Duration::from_secs(25);
const BALANCE_LIMIT: Duration = Duration::from_secs(90);
/// How long a balanced group must stay as it is.
const REST: Duration = Duration::from_secs(12);

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Tally {
    pub(super) gained: u64,
    pub(super) revoked: u64,
    pub(super) lost: u64,
    pub(super) refused: u64,
    pub(super) reshards: u64,
    pub(super) longest_takeover: Duration,
}

impl Tally {
    pub(super) fn add(&mut self, other: &Self) {
        self.gained += other.gained;
        self.revoked += other.revoked;
        self.lost += other.lost;
        self.refused += other.refused;
        self.reshards += other.reshards;
        self.longest_takeover = self.longest_takeover.max(other.longest_takeover);
    }
}

enum Message {
    Write(Write),
    Scan,
    Answer(Write, Answer),
    /// There are no rows if the scan has failed.
    Scanned(Option<Scan>),
}

struct Shard {
    /// The furthest position that any member has reached.
    furthest: u32,
    is_closed: bool,
}

pub(super) struct World {
    random: Rng,
    now: Instant,
    /// Whether anything may be lost or crash. If not, nothing may be read twice.
    is_rough: bool,
    is_network_faulty: bool,
    rows: Rows,
    shards: BTreeMap<String, Shard>,
    members: Vec<Member>,
    /// What is on its way from or to a member, by when it arrives.
    messages: Vec<(Instant, usize, Message)>,
    tally: Tally,
}

impl World {
    pub(super) fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let is_rough = random.u8(..3) > 0;
        let mut world = Self {
            is_network_faulty: is_rough && random.bool(),
            is_rough,
            random,
            now: Instant::now(),
            rows: Rows::new(),
            shards: BTreeMap::new(),
            members: Vec::new(),
            messages: Vec::new(),
            tally: Tally::default(),
        };
        for _ in 0..world.random.usize(1..8) {
            world.add_shard(Vec::new());
        }
        for _ in 0..world.random.usize(1..4) {
            world.join();
        }
        world
    }

    pub(super) fn run(mut self) -> Tally {
        for _ in 0..TROUBLED_STEPS {
            if self.random.u8(..15) == 0 {
                self.make_trouble();
            }
            self.step();
        }
        self.heal();
        let healed = self.now;
        while !self.is_all_read() {
            assert!(self.now < healed + TAKEOVER_LIMIT, "{:#?}", self.rows);
            self.step();
        }
        self.tally.longest_takeover = self.now - healed;
        let mut moved = self.now;
        while self.now < moved + REST {
            assert!(self.now < healed + BALANCE_LIMIT, "{:#?}", self.rows);
            let gained = self.tally.gained;
            self.step();
            if self.tally.gained > gained || !self.is_balanced() {
                moved = self.now;
            }
        }
        self.tally
    }

    fn add_shard(&mut self, parents: Vec<String>) {
        let name = self.shards.len().to_string();
        let start = Progress::bare(Checkpoint::TrimHorizon);
        let lease = Lease::new(name.clone(), parents, start);
        self.rows.insert(name.clone(), lease);
        let shard = Shard {
            furthest: 0,
            is_closed: false,
        };
        self.shards.insert(name, shard);
    }

    fn join(&mut self) {
        // Some members have another setting, as during a rolling change of it.
        let duration = match self.random.u8(..5) {
            0 => DURATION * 6 / 10,
            _ => DURATION,
        };
        let holder = Holder::new("member", self.members.len() as u64, duration);
        let member = Member::new(holder, self.random.fork(), self.now);
        self.members.push(member);
    }

    fn staying(&self) -> Vec<usize> {
        let stays =
            |index: &usize| self.members[*index].is_alive && !self.members[*index].is_leaving;
        (0..self.members.len()).filter(stays).collect()
    }

    fn make_trouble(&mut self) {
        let staying = self.staying();
        let Some(&index) = self.random.choice(&staying) else {
            return self.join();
        };
        let until = self.now + Duration::from_millis(self.random.u64(..25_000));
        let kinds = if self.is_rough { 8 } else { 5 };
        match self.random.u8(..kinds) {
            0 | 1 if staying.len() < 5 => self.join(),
            0..=2 => self.members[index].is_leaving = true,
            3 => self.members[index].stalled_until = until,
            4 => self.reshard(),
            5 => self.members[index].is_alive = false,
            6 => self.members[index].frozen_until = until,
            _ => self.members[index].cut_off_until = until,
        }
    }

    fn reshard(&mut self) {
        let open = self.shards.iter().filter(|(_, shard)| !shard.is_closed);
        let mut parents: Vec<_> = open.map(|(name, _)| name.clone()).collect();
        self.random.shuffle(&mut parents);
        parents.truncate(self.random.usize(1..3));
        for parent in &parents {
            self.shards.get_mut(parent).unwrap().is_closed = true;
        }
        if parents.len() == 1 {
            self.add_shard(parents.clone());
        }
        self.add_shard(parents);
        self.tally.reshards += 1;
    }

    fn heal(&mut self) {
        self.is_network_faulty = false;
        // What is still on its way is lost, or it would be a fault after the last.
        if self.is_rough {
            self.messages
                .retain(|(_, _, message)| !matches!(message, Message::Write(_)));
        }
        for member in &mut self.members {
            member.frozen_until = self.now;
            member.cut_off_until = self.now;
            member.stalled_until = self.now;
        }
        if self.staying().is_empty() {
            self.join();
        }
    }

    /// Whether each shard that could be read when the faults ended has been taken up. Children
    /// that become ready later have their turn in [`is_balanced`](Self::is_balanced).
    fn is_all_read(&self) -> bool {
        let running = || self.members.iter().filter(|member| member.is_alive);
        self.rows.values().all(|row| {
            let is_read = running().any(|member| member.reading.contains_key(&row.shard));
            let is_new_child = !row.parents.is_empty() && row.counter == 0;
            is_read || is_new_child || row.is_finished()
        })
    }

    fn is_balanced(&self) -> bool {
        let running = self.members.iter().filter(|member| member.is_alive);
        let counts: Vec<_> = running.map(|member| member.reading.len()).collect();
        let open = self.shards.values().filter(|shard| !shard.is_closed);
        let spread = counts.iter().max().unwrap() - counts.iter().min().unwrap();
        counts.iter().sum::<usize>() == open.count() && spread <= 1
    }

    fn step(&mut self) {
        self.now += STEP;
        self.random.shuffle(&mut self.messages);
        for (arrival, index, message) in std::mem::take(&mut self.messages) {
            let is_for_member = matches!(message, Message::Answer(..) | Message::Scanned(_));
            let member = &self.members[index];
            if arrival > self.now || (is_for_member && self.now < member.frozen_until) {
                self.messages.push((arrival, index, message));
            } else if member.is_alive || !is_for_member {
                self.deliver(index, message);
            }
        }
        for index in 0..self.members.len() {
            if self.members[index].is_running(self.now) {
                self.run_member(index);
            }
        }
    }

    fn post(&mut self, index: usize, mut message: Message) {
        let is_cut_off = self.now < self.members[index].cut_off_until;
        let mut delay = self.random.u64(..300);
        if self.is_network_faulty && self.random.u8(..10) == 0 {
            // Only a write can matter after its sender has stopped waiting.
            let longest = match message {
                Message::Write(_) => 30_000,
                _ => 3_000,
            };
            delay = self.random.u64(..longest);
        }
        if is_cut_off || (self.is_network_faulty && self.random.u8(..10) == 0) {
            match message {
                Message::Write(_) | Message::Answer(..) => return,
                Message::Scan | Message::Scanned(_) => message = Message::Scanned(None),
            }
        }
        let arrival = self.now + Duration::from_millis(delay);
        self.messages.push((arrival, index, message));
    }

    fn deliver(&mut self, index: usize, message: Message) {
        let member = &mut self.members[index];
        match message {
            Message::Write(write) => {
                let before = position(&self.rows[&write.shard]);
                let answer = table::apply(&mut self.rows, &member.holder, &write);
                let after = position(&self.rows[&write.shard]);
                assert!(after >= before, "{write:?} goes back from {before}");
                self.post(index, Message::Answer(write, answer));
            }
            Message::Scan => {
                let scan = Scan {
                    leases: self.rows.values().cloned().collect(),
                    leader: None,
                };
                self.post(index, Message::Scanned(Some(scan)));
            }
            Message::Answer(write, answer) => {
                match (&answer, &write.change, member.reading.get_mut(&write.shard)) {
                    (Answer::Refused, ..) => self.tally.refused += 1,
                    (
                        Answer::Done(row),
                        Change::Renew {
                            progress: Some(_), ..
                        },
                        Some(reading),
                    ) if write.sent >= reading.since => {
                        reading.stored = reading.stored.max(position(row));
                    }
                    _ => {}
                }
                member.leases.answered(&write, answer, self.now);
            }
            Message::Scanned(scan) => {
                member.is_scanning = false;
                if let Some(scan) = scan {
                    member.leases.scanned(scan, self.now);
                }
            }
        }
    }

    fn run_member(&mut self, index: usize) {
        let now = self.now;
        self.tell_reader(index);
        let member = &mut self.members[index];
        let is_flowing = now >= member.stalled_until;
        let mut writes = Vec::new();
        if is_flowing {
            writes = member.store(now);
        }
        if member.is_leaving && member.has_stored_all() {
            member.is_alive = false;
            member.reading.clear();
            writes.extend(member.leases.leave(now));
        } else {
            let held = member.reading.keys().cloned().collect();
            member.leases.reader_holds(&held, now);
            writes.extend(member.leases.tick(now));
        }
        if !member.is_scanning && member.leases.wants_scan(now) {
            member.is_scanning = true;
            member.leases.begin_scan(now);
            self.post(index, Message::Scan);
        }
        for write in writes {
            self.post(index, Message::Write(write));
        }
        self.tell_reader(index);

        let member = &mut self.members[index];
        for (name, reading) in &mut member.reading {
            let row = &self.rows[name];
            assert!(
                row.is_owned_by(&member.holder.id),
                "two members have {row:?}"
            );
            if !is_flowing || member.is_leaving || reading.is_revoked || reading.position == END {
                continue;
            }
            for parent in &row.parents {
                assert!(self.rows[parent].is_finished(), "{name} is before {parent}");
            }
            let shard = self.shards.get_mut(name).unwrap();
            reading.position = if shard.is_closed {
                END
            } else {
                reading.position + 1
            };
            shard.furthest = shard.furthest.max(reading.position);
        }
    }

    fn tell_reader(&mut self, index: usize) {
        let member = &mut self.members[index];
        for event in member.leases.take_events() {
            match event {
                Event::Gained(shard) => {
                    let start = position(&self.rows[&shard]);
                    let furthest = self.shards[&shard].furthest;
                    assert!(self.is_rough || start == furthest, "{shard} is read twice");
                    let reading = Reading {
                        position: start,
                        stored: start,
                        is_revoked: false,
                        since: self.now,
                        last_store: self.now,
                    };
                    assert!(member.reading.insert(shard, reading).is_none());
                    self.tally.gained += 1;
                }
                Event::Revoked(shard) => {
                    member.reading.get_mut(&shard).unwrap().is_revoked = true;
                    self.tally.revoked += 1;
                }
                Event::Lost(shard) => {
                    assert!(self.is_rough, "{shard} is lost with no fault");
                    member.reading.remove(&shard);
                    self.tally.lost += 1;
                }
            }
        }
    }
}
