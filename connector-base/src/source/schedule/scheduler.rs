//! The reader's core: deliveries come in, and batches and commands go out.

use std::{collections::BTreeMap, mem, time::Duration, vec};

use super::{Batch, Command, Delivery, Notice, ReaderStatus, Slot, planner::Planner, slots::Slots};
use crate::{
    Error, Record, Result, SplitId, Timestamp,
    host::{
        Phase, SplitState, given_twice,
        sharing::{Holdup, Peers},
    },
    source::connector::Reach,
    time::Level,
    watermark::{Alignment, Gate, Turn},
};

/// A guess at the least that a buffered record is charged, by which to size a batch.
const SMALL_RECORD_BYTES: usize = 64;

/// How the splits of one source are treated.
#[derive(Debug, Clone)]
pub(crate) struct Rules {
    pub(crate) alignment: Alignment,
    pub(crate) idle_after: Option<Duration>,
    /// Whether a split is asked for more while it still has records to hand out.
    pub(crate) reads_ahead: bool,
}

/// A record that was past the future limit.
pub(crate) struct FutureRecord {
    pub(crate) split: SplitId,
    pub(crate) position: String,
    pub(crate) time: Timestamp,
}

impl FutureRecord {
    /// Describes the one of `records` that is furthest ahead.
    #[cold]
    fn latest(records: &[Record]) -> Option<Self> {
        let record = records.iter().max_by_key(|record| record.timestamp())?;
        Some(Self {
            split: record.split()?.clone(),
            position: record.position()?.to_string(),
            time: record.timestamp()?,
        })
    }
}

/// Keeps the splits' buffers, and hands out their records in the order that the gate allows.
pub(crate) struct Scheduler {
    gate: Gate,
    planner: Planner,
    slots: Slots,
    /// The rules of each source.
    rules: Vec<Rules>,
    /// Splits that have ended. A closed one stays in its slot instead, to hold the watermark.
    ended: BTreeMap<SplitId, SplitState>,
    newly_finished: Vec<SplitState>,
    /// No watermark below this is handed out.
    floor: Level,
    /// The last watermark that was handed out.
    announced: Level,
    /// Whether `Event::Idle` was handed out, and no record since.
    has_announced_idle: bool,
    records: u64,
    late_records: u64,
    future_records: u64,
    /// The first record past the future limit that no warning has covered.
    unreported: Option<FutureRecord>,
    notices: Vec<Notice>,
    /// The indices of the slots whose tallies go with the next notices.
    to_count: Vec<usize>,
    /// A split's error, once all its earlier records have been handed out.
    failure: Option<Error>,
    /// How the splits of the other members stand, in a shared job.
    peers: Option<Peers>,
}

impl Scheduler {
    /// A scheduler with `budget` bytes, which hands out no watermark below `floor`.
    pub(crate) fn new(rules: Vec<Rules>, budget: usize, gate: Gate, floor: Level) -> Self {
        Self {
            gate,
            planner: Planner::new(&rules, budget),
            slots: Slots::default(),
            rules,
            ended: BTreeMap::new(),
            newly_finished: Vec::new(),
            floor,
            announced: Level::UNSET,
            has_announced_idle: false,
            records: 0,
            late_records: 0,
            future_records: 0,
            unreported: None,
            notices: Vec::new(),
            to_count: Vec::new(),
            failure: None,
            peers: None,
        }
    }

    /// Starts reading a split of the numbered source.
    pub(crate) fn add(&mut self, source: usize, state: SplitState, is_paused: bool) -> Result<()> {
        if self.slots.index_of(&state.id).is_some() || self.ended.contains_key(&state.id) {
            return Err(given_twice(&state.id));
        }
        tracing::debug!(split = %state.id, position = %state.position, "starting to read a split");
        let slot = self.slots.insert(source, state, is_paused);
        let index = slot.index();
        let alignment = self.rules[source].alignment;
        self.gate.insert(index, alignment, slot.state().watermark);
        self.planner.add(slot);
        self.notices.push(Notice::Entered {
            slot: index,
            source,
            split: slot.state().id.clone(),
        });
        self.settle(index);
        Ok(())
    }

    /// Takes a split out, whatever its phase, and gives it as of the last record handed out.
    pub(crate) fn remove(&mut self, split: &SplitId) -> Result<Option<SplitState>> {
        if let Some(index) = self.slots.index_of(split)
            && let Some(slot) = self.slots.get(index)
        {
            let state = slot.buffer().snapshot()?;
            tracing::debug!(%split, position = %state.position, "letting go of a split");
            self.vacate(index);
            return Ok(Some(state));
        }
        Ok(self.ended.remove(split))
    }

    fn vacate(&mut self, index: usize) {
        let Some(mut slot) = self.slots.remove(index) else {
            return;
        };
        self.planner.remove(&slot);
        self.gate.remove(index);
        let tally = slot.take_tally();
        self.notices.push(Notice::Counted { slot: index, tally });
        self.notices.push(Notice::Left { slot: index });
    }

    pub(crate) fn set_paused(&mut self, split: &SplitId, is_paused: bool) {
        if let Some(index) = self.slots.index_of(split)
            && let Some(slot) = self.slots.get_mut(index)
            && !slot.state().is_finished()
        {
            slot.set_paused(is_paused);
            self.settle(index);
        }
    }

    /// Buffers a delivery, unless its split has left or been evicted since it was asked for.
    pub(crate) fn accept(&mut self, delivery: Delivery) {
        let index = delivery.slot.index;
        let slot = match self.slots.get_mut(index) {
            Some(slot) if slot.id() == delivery.slot => slot,
            _ => return,
        };
        slot.accept(delivery);
        let is_idle = match (slot.buffer().quiet(), self.rules[slot.source()].idle_after) {
            (Some(quiet), Some(timeout)) => quiet >= timeout,
            _ => false,
        };
        if self.gate.set_idle(index, is_idle) {
            tracing::debug!(split = %slot.state().id, is_idle, "a split has gone idle or woken");
        }
        self.settle(index);
    }

    /// Acts on a change in a slot's buffer: tells the gate, and sees to its end or its next fetch.
    fn settle(&mut self, index: usize) {
        let Some(slot) = self.slots.get_mut(index) else {
            return;
        };
        let state = slot.state();
        self.gate.update(index, state.watermark, slot.is_ready());
        if let Some(error) = slot.buffer().failure() {
            self.failure = Some(error.clone().in_split(&state.id));
            return;
        }
        match state.phase {
            Phase::Open => self.planner.enqueue(slot),
            Phase::Ended => {
                tracing::debug!(split = %state.id, position = %state.position, "a split has ended");
                self.newly_finished.push(state.clone());
                self.ended.insert(state.id.clone(), state.clone());
                self.vacate(index);
            }
            Phase::Closed => {
                tracing::debug!(split = %state.id, "a split has closed, and waits for its children");
                self.newly_finished.push(state.clone());
                self.planner.stop_fetching(slot);
            }
        }
    }

    /// Hands out up to `most` records that may pass, with the watermarks that let them.
    pub(crate) fn fill(&mut self, most: usize) -> Batch {
        let mut batch = Batch::default();
        loop {
            let watermark = self.gate.advance();
            if watermark > self.announced
                && watermark >= self.floor
                && let Some(time) = watermark.time()
            {
                self.announced = watermark;
                batch.push_watermark(time);
            }
            if batch.records().len() >= most || self.failure.is_some() {
                break;
            }
            let Some(turn) = self.gate.next_turn() else {
                break;
            };
            self.take_turn(turn, most, &mut batch);
        }
        debug_assert!(batch.records().len() <= most, "a batch keeps to its size");
        self.records += batch.records().len() as u64;
        if !batch.records().is_empty() {
            self.has_announced_idle = false;
        }
        if self.gate.is_idle() && !self.has_announced_idle {
            self.has_announced_idle = true;
            batch.set_idle();
        }
        batch
    }

    #[inline]
    fn take_turn(&mut self, turn: Turn, most: usize, batch: &mut Batch) {
        let index = turn.slot;
        let splits = self.slots.len();
        let Some(slot) = self.slots.get_mut(index) else {
            return;
        };
        if slot.buffer().is_empty() {
            slot.set_due();
            self.settle(index);
            return;
        }
        let (out, values) = batch.contents_mut();
        if out.capacity() == 0 {
            let expected = slot.buffer().bytes() / SMALL_RECORD_BYTES * splits;
            out.reserve(most.min(expected) + 1);
        }
        let reach = Reach {
            limit: turn.limit,
            full: most,
        };
        let run = slot.take(&reach, self.announced, out, values);
        let tally = &run.tally;
        self.late_records += tally.late as u64;
        if tally.future > 0 {
            self.future_records += tally.future as u64;
            if self.unreported.is_none() {
                self.unreported = FutureRecord::latest(&out[out.len() - tally.records..]);
            }
        }
        // A run can be a single record, so ordinary records are counted once for each chunk and batch.
        let is_last = run.ends_chunk || out.len() >= most;
        if (is_last || tally.late > 0 || tally.future > 0) && slot.set_count_due() {
            self.to_count.push(index);
        }
        self.planner.used(index, run.bytes);
        if run.ends_chunk || slot.is_low() {
            self.settle(index);
        } else {
            self.gate.update(index, slot.state().watermark, true);
        }
    }

    /// For a stop: hands out up to `most` records of the numbered `sources` that can't be fetched
    /// again. They pass whatever the drift, and the watermark stays, so none is made late.
    pub(crate) fn drain(&mut self, sources: &[usize], most: usize) -> Batch {
        let has_kept = |slot: &Slot| sources.contains(&slot.source()) && slot.buffer().has_kept();
        let indices: Vec<_> = self.slots.iter().map(Slot::index).collect();
        let mut batch = Batch::default();
        for slot in indices {
            while batch.records().len() < most && self.slots.get(slot).is_some_and(has_kept) {
                let limit = Level::MAX;
                self.take_turn(Turn { slot, limit }, most, &mut batch);
            }
        }
        self.records += batch.records().len() as u64;
        batch
    }

    /// Once all splits have ended: the watermark that their last records reached, if it is news.
    pub(crate) fn last_watermark(&mut self) -> Option<Timestamp> {
        let watermark = self.gate.advance_to_end();
        if watermark <= self.announced || watermark < self.floor {
            return None;
        }
        self.announced = watermark;
        watermark.time()
    }

    /// Whether a request to one of the numbered `sources` has yet to be answered.
    pub(crate) fn awaits_delivery(&self, sources: &[usize]) -> bool {
        let mut slots = self.slots.iter();
        slots.any(|slot| sources.contains(&slot.source()) && slot.awaits_delivery())
    }

    /// Asks for more records for each split that is running low.
    pub(crate) fn plan_fetches(&mut self) -> Result<()> {
        self.planner.plan(&mut self.slots, &self.gate)
    }

    /// What the fetchers of the numbered source must be told, in order.
    pub(crate) fn take_commands(&mut self, source: usize) -> Vec<Command> {
        self.planner.take_commands(source)
    }

    /// The splits that have ended or closed since the last call.
    pub(crate) fn take_finished(&mut self) -> Vec<SplitState> {
        mem::take(&mut self.newly_finished)
    }

    /// A split's error, once all its earlier records have been handed out.
    pub(crate) fn take_failure(&mut self) -> Option<Error> {
        self.failure.take()
    }

    /// The first record past the future limit since the last call, and how many there have been in all.
    pub(crate) fn take_future_record(&mut self) -> Option<(FutureRecord, u64)> {
        Some((self.unreported.take()?, self.future_records))
    }

    /// What has happened to the splits since the last call, in order.
    pub(crate) fn take_notices(&mut self) -> vec::Drain<'_, Notice> {
        for index in self.to_count.drain(..) {
            if let Some(slot) = self.slots.get_mut(index) {
                let tally = slot.take_tally();
                self.notices.push(Notice::Counted { slot: index, tally });
            }
        }
        self.notices.drain(..)
    }

    /// Adds notices of how each split stands.
    pub(crate) fn measure(&mut self) {
        for slot in self.slots.iter_mut() {
            self.notices.push(Notice::Counted {
                slot: slot.index(),
                tally: slot.take_tally(),
            });
            self.notices.push(Notice::Measured {
                slot: slot.index(),
                is_waiting: slot.is_paused() || is_held(slot, &self.gate),
            });
        }
    }

    /// Adds a second to the wait of each split that is held at the gate.
    pub(crate) fn count_second(&mut self) {
        for slot in self.slots.iter_mut() {
            slot.count_second(is_held(slot, &self.gate));
        }
    }

    /// Takes in the watermark of the reader's group, and says whether it has risen.
    pub(crate) fn raise_group_watermark(&mut self, level: Level) -> bool {
        self.gate.raise_group_watermark(level)
    }

    /// Takes in how the splits stand that other copies of a shared job read.
    pub(crate) fn set_peers(&mut self, peers: Peers) {
        self.gate.set_peers(peers.standing);
        self.peers = Some(peers);
    }

    /// The split that a shared job's watermark waits for, with its member.
    pub(crate) fn holdup(&self) -> Option<Holdup> {
        let peers = self.peers.as_ref()?;
        match self.slowest() {
            Some(own) => Some(Holdup {
                split: own.state().id.clone(),
                member: Some(peers.member.clone()),
            }),
            None => peers.slowest.clone(),
        }
    }

    /// Each split in a slot as of the last record handed out, and whether it is idle.
    pub(crate) fn progress(&self) -> Result<Vec<(SplitState, bool)>> {
        let mut splits = Vec::new();
        for slot in self.slots.iter() {
            let is_idle = self.gate.is_split_idle(slot.index());
            splits.push((slot.buffer().snapshot()?, is_idle));
        }
        Ok(splits)
    }

    pub(crate) fn gate(&self) -> &Gate {
        &self.gate
    }

    /// Whether no split is being read or holds the watermark.
    pub(crate) fn is_empty(&self) -> bool {
        self.slots.len() == 0
    }

    /// The slots that have been held at the gate for at least `seconds`.
    pub(crate) fn held_for(&self, seconds: u64) -> impl Iterator<Item = &Slot> {
        self.slots
            .iter()
            .filter(move |slot| slot.held_seconds() >= seconds)
    }

    pub(crate) fn slot(&self, index: usize) -> Option<&Slot> {
        self.slots.get(index)
    }

    /// The slot that the watermark waits for, unless it waits for the group.
    pub(crate) fn slowest(&self) -> Option<&Slot> {
        self.slots.get(self.gate.slowest()?)
    }

    /// Each split as of the last record handed out.
    pub(crate) fn snapshot(&self) -> Result<Vec<SplitState>> {
        let mut splits: Vec<_> = self.ended.values().cloned().collect();
        for slot in self.slots.iter() {
            splits.push(slot.buffer().snapshot()?);
        }
        Ok(splits)
    }

    pub(crate) fn status(&self) -> ReaderStatus {
        let buffers = || self.slots.iter().map(Slot::buffer);
        let pending = buffers().filter_map(|buffer| buffer.pending());
        ReaderStatus {
            watermark: self.announced.time(),
            slowest: self.slowest().map(|slot| slot.state().id.clone()),
            holdup: self.holdup(),
            splits: self.slots.len(),
            buffered: buffers().map(|buffer| buffer.bytes()).sum(),
            records: self.records,
            late: self.late_records,
            future: self.future_records,
            pending: pending.reduce(u64::saturating_add),
        }
    }
}

/// Whether the slot has a next record, which the gate holds back.
fn is_held(slot: &Slot, gate: &Gate) -> bool {
    slot.is_ready() && gate.is_held(slot.index())
}
