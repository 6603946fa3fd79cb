//! The servers of the simulation, and the checks of each promise.

use std::{ops::AddAssign, sync::Arc, time::Duration};

use fastrand::Rng;
use serde_json::Value;
use tokio::time::Instant;

use super::{
    process::{Process, Status},
    scenario::Scenario,
};
use crate::{
    SplitId,
    host::{
        Phase, SplitState,
        sharing::{ListRequest, ReadRequest, RowsRead, StoredRow, Update},
    },
    time::Level,
};

/// What happened in one or more simulations.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Tally {
    pub(super) records: u64,
    pub(super) repeats: u64,
    pub(super) kills: u64,
    pub(super) freezes: u64,
    pub(super) releases: u64,
    pub(super) losses: u64,
    pub(super) aborts: u64,
    pub(super) commits: u64,
    pub(super) reads: u64,
    pub(super) rows_read: u64,
    pub(super) rows_written: u64,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.records += other.records;
        self.repeats += other.repeats;
        self.kills += other.kills;
        self.freezes += other.freezes;
        self.releases += other.releases;
        self.losses += other.losses;
        self.aborts += other.aborts;
        self.commits += other.commits;
        self.reads += other.reads;
        self.rows_read += other.rows_read;
        self.rows_written += other.rows_written;
    }
}

/// A member, and the number of its grant.
pub(super) type Owner = (usize, u64);

/// All that the servers and the checks know of one split.
struct Shard {
    id: SplitId,
    /// How many of its records have been written.
    available: usize,
    row: Option<StoredRow>,
    /// The row before the last write, which a stale read gives.
    earlier_row: Option<StoredRow>,
    owner: Option<Owner>,
    /// The member that the coordinator wants to have it.
    target: Option<usize>,
    /// The position in its first row.
    start: usize,
    /// The position after the last record that has been handed out, or with a transaction, committed.
    reached: usize,
    /// How often each record is in the output.
    stored: Vec<u32>,
    /// It went idle with records still to come, which may then be late.
    is_excused: bool,
}

pub(super) struct World {
    pub(super) scenario: Scenario,
    pub(super) random: Rng,
    pub(super) now: Instant,
    pub(super) tally: Tally,
    shards: Vec<Shard>,
    last_grant: u64,
}

pub(super) fn number(split: &str) -> usize {
    split.parse().unwrap()
}

pub(super) fn position(split: &SplitState) -> usize {
    split.position.as_u64().unwrap() as usize
}

impl World {
    pub(super) fn new(scenario: Scenario, random: Rng) -> Self {
        let source: Arc<str> = "source".into();
        let mut shards = Vec::new();
        for (index, log) in scenario.splits.iter().enumerate() {
            shards.push(Shard {
                id: SplitId::new(source.clone(), index.to_string()),
                available: log.backlog,
                row: None,
                earlier_row: None,
                owner: None,
                target: None,
                start: 0,
                reached: 0,
                stored: vec![0; log.times.len()],
                is_excused: false,
            });
        }
        Self {
            scenario,
            random,
            now: Instant::now(),
            tally: Tally::default(),
            shards,
            last_grant: 0,
        }
    }

    /// True once in about `times`, if the scenario has delays.
    pub(super) fn is_unlucky(&mut self, times: u8) -> bool {
        self.scenario.has_delays && self.random.u8(..times) == 0
    }

    /// Lets time pass, and records arrive.
    pub(super) fn tick(&mut self, time: Duration) {
        self.now += time;
        for shard in &mut self.shards {
            if shard.available < shard.stored.len() && self.random.u8(..4) == 0 {
                shard.available += 1;
            }
        }
    }

    pub(super) fn available(&self, split: usize) -> usize {
        self.shards[split].available
    }

    /// A child exists once its parents have all their records.
    fn exists(&self, split: usize) -> bool {
        let mut parents = self.scenario.splits[split].parents.iter();
        parents.all(|parent| self.shards[*parent].available == self.shards[*parent].stored.len())
    }

    pub(super) fn move_a_split(&mut self, member: usize) {
        let split = self.random.usize(..self.shards.len());
        self.shards[split].target = Some(member);
    }

    /// Ends sessions, revokes splits that are to move, and assigns those that are free.
    pub(super) fn coordinate(&mut self, running: &[usize], processes: &mut [Process]) {
        for (member, process) in processes.iter().enumerate() {
            if process.status != Status::Running && self.random.u8(..4) == 0 {
                self.expel(member);
            }
        }
        if running.is_empty() {
            return;
        }
        for split in 0..self.shards.len() {
            if !self.exists(split) {
                continue;
            }
            let shard = &mut self.shards[split];
            let target = match shard.target {
                Some(member) if processes[member].status == Status::Running => member,
                _ => running[split % running.len()],
            };
            shard.target = Some(target);
            match shard.owner {
                Some((member, _)) if member == target => {}
                Some((member, _)) => processes[member].revoke(shard.id.name()),
                None => {
                    self.last_grant += 1;
                    shard.owner = Some((target, self.last_grant));
                    processes[target].assign(shard.id.name(), self.last_grant);
                }
            }
        }
    }

    /// Frees all of a member's splits. It isn't told.
    pub(super) fn expel(&mut self, member: usize) {
        for shard in &mut self.shards {
            shard.owner.take_if(|(owner, _)| *owner == member);
        }
    }

    pub(super) fn is_owner(&self, split: &str, owner: Owner) -> bool {
        self.shards[number(split)].owner == Some(owner)
    }

    pub(super) fn release(&mut self, split: &str, owner: Owner) {
        self.tally.releases += 1;
        let shard = &mut self.shards[number(split)];
        shard.owner.take_if(|current| *current == owner);
    }

    pub(super) fn list(&self, request: &ListRequest) -> Vec<SplitState> {
        let is_at_latest = request.is_first && self.scenario.starts_at_latest;
        let mut listed = Vec::new();
        for (split, shard) in self.shards.iter().enumerate() {
            if !self.exists(split) {
                continue;
            }
            let parents = self.scenario.splits[split].parents.iter();
            listed.push(SplitState {
                id: shard.id.clone(),
                phase: Phase::Open,
                details: Value::Null,
                position: Value::from(if is_at_latest { shard.available } else { 0 }),
                bound: None,
                parents: parents.map(usize::to_string).collect(),
                watermark: Level::UNSET,
                moves: 0,
            });
        }
        listed
    }

    pub(super) fn read(&mut self, request: ReadRequest) -> RowsRead {
        if self.scenario.creates_rows {
            for update in request.create {
                if self.shards[number(update.state.id.name())].row.is_none() {
                    self.store(update);
                }
            }
        }
        let mut read = RowsRead::default();
        for split in 0..self.shards.len() {
            let mut is_stale = self.is_unlucky(6);
            let shard = &self.shards[split];
            let name = shard.id.name();
            if is_stale && request.starting.iter().any(|starting| starting == name) {
                if self.random.bool() {
                    read.postponed.push(name.to_owned());
                } else {
                    is_stale = false;
                }
            }
            let row = if is_stale {
                &shard.earlier_row
            } else {
                &shard.row
            };
            read.rows.extend(row.clone());
        }
        self.tally.reads += 1;
        self.tally.rows_read += read.rows.len() as u64;
        read
    }

    pub(super) fn store(&mut self, update: Update) {
        let split = number(update.state.id.name());
        let shard = &mut self.shards[split];
        let position = position(&update.state);
        match &shard.row {
            Some(row) => assert!(
                position >= self::position(&row.state),
                "the position of split {split} went back"
            ),
            None => {
                let log = &self.scenario.splits[split];
                if self.scenario.starts_at_latest {
                    assert!(position >= log.backlog, "split {split} starts too early");
                    shard.start = position;
                    shard.reached = position;
                }
            }
        }
        let covered = &shard.stored[shard.start..position];
        assert!(
            !covered.contains(&0),
            "the row of split {split} covers a record that isn't in the output"
        );
        // A server keeps only the position and the note.
        let state = SplitState {
            phase: Phase::Open,
            watermark: Level::UNSET,
            ..update.state
        };
        shard.earlier_row = shard.row.replace(StoredRow {
            state,
            note: Some(update.note),
            holder: None,
        });
        self.tally.rows_written += 1;
    }

    /// Checks that the record with this `index` may be handed out.
    pub(super) fn hand_out(&mut self, split: usize, index: usize) {
        self.tally.records += 1;
        for parent in &self.scenario.splits[split].parents {
            let is_read = !self.shards[*parent].stored.contains(&0);
            assert!(is_read, "split {split} has overtaken its parent");
        }
        if self.scenario.starts_at_latest {
            let is_fixed = self.shards.iter().all(|shard| shard.row.is_some());
            assert!(is_fixed, "a record was read before every start was stored");
        }
        if !self.scenario.is_transactional {
            self.reach(split, index);
        }
    }

    fn reach(&mut self, split: usize, index: usize) {
        let shard = &mut self.shards[split];
        assert!(index <= shard.reached, "split {split} has skipped a record");
        shard.reached = shard.reached.max(index + 1);
    }

    /// Makes records durable in the output. Each is a split and an index.
    pub(super) fn flush(&mut self, records: &[(usize, usize)]) {
        for &(split, index) in records {
            self.reach(split, index);
            let count = &mut self.shards[split].stored[index];
            self.tally.repeats += u64::from(*count > 0);
            *count += 1;
        }
    }

    pub(super) fn went_idle(&mut self, split: usize) {
        let shard = &mut self.shards[split];
        shard.is_excused |= shard.available < shard.stored.len();
    }

    /// The time of the earliest record that the group has yet to reach.
    pub(super) fn frontier(&self) -> i64 {
        let mut earliest = i64::MAX;
        for (shard, log) in self.shards.iter().zip(&self.scenario.splits) {
            let is_excused = |parent: &usize| self.shards[*parent].is_excused;
            // A parent that is idle holds nothing back for its children either.
            if !shard.is_excused
                && !log.parents.iter().any(is_excused)
                && let Some(time) = log.times.get(shard.reached)
            {
                earliest = earliest.min(*time);
            }
        }
        earliest
    }

    /// Checks records that have just been reached against the whole group's slowest split.
    pub(super) fn check_drift(&self, records: &[(usize, usize)]) {
        let Some(drift) = self.scenario.drift else {
            return;
        };
        let limit = self.frontier().saturating_add(drift);
        for &(split, index) in records {
            let time = self.scenario.splits[split].times[index];
            assert!(time <= limit, "split {split} is at {time}, past {limit}");
        }
    }

    /// Checks that a member's watermark makes no record late that is still to come.
    pub(super) fn check_watermark(&self, watermark: Level) {
        if let Some(time) = watermark.time() {
            let frontier = self.frontier();
            assert!(time.as_millis() < frontier, "{time} is past {frontier}");
        }
    }

    /// Whether each split's row covers all its records.
    pub(super) fn is_complete(&self) -> bool {
        self.shards.iter().all(|shard| {
            let row = shard.row.as_ref();
            row.is_some_and(|row| position(&row.state) == shard.stored.len())
        })
    }

    /// Checks that no record is left to read.
    pub(super) fn check_end_of_input(&self) {
        for (split, shard) in self.shards.iter().enumerate() {
            let is_read = shard.reached == shard.stored.len();
            assert!(is_read, "a member has ended before split {split} has");
        }
    }

    pub(super) fn check_output(&self) {
        let may_repeat = self.scenario.has_crashes && !self.scenario.is_transactional;
        for (split, shard) in self.shards.iter().enumerate() {
            for count in &shard.stored[shard.start..] {
                assert!(*count > 0, "split {split} has lost a record");
                assert!(*count == 1 || may_repeat, "split {split} has repeats");
            }
        }
    }
}
