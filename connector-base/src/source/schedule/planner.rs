//! Decides which splits fetch, and how much, within the budget.
//!
//! A split with an empty buffer is always asked for, even with no memory at all: if its answer
//! doesn't fit, the time of its first record is kept, and that is all that the gate needs. When
//! such a record's turn comes, it may overdraw the budget. So the budget can't deadlock.
//!
//! - Each fetch has an allowance, of at most 4 MiB. A split's share follows how much it has lately
//!   handed out.
//! - A split with a large share fetches half of it, one fetch ahead. If that would be under 64 KiB,
//!   it fetches more at once and asks later, at the latest when about a fourteenth of its share is
//!   left.
//! - What a fetch returns beyond its allowance is kept if the budget has room. Otherwise it is
//!   dropped, and fetched again later.
//! - When memory is short, buffers that are far ahead are dropped too. Their first time is kept, so
//!   they hold nothing back.

use std::{cmp::Reverse, mem, sync::Arc};

use super::{
    Command, Lease, Rules, Slot,
    budget::Budget,
    shares::{Ration, Shares},
    slots::Slots,
};
use crate::{Result, watermark::Gate};

pub(super) struct Planner {
    budget: Arc<Budget>,
    shares: Shares,
    /// The indices of the slots that may need a fetch.
    queue: Vec<usize>,
    sources: Vec<PlannedSource>,
}

struct PlannedSource {
    reads_ahead: bool,
    /// What the source's fetchers have yet to be told.
    commands: Vec<Command>,
}

/// The answer to a slot that may need a fetch.
enum Grant {
    Now(Lease),
    /// The slot asks again when it gains or finishes a chunk.
    NotNeeded,
    /// It also asks again once fewer bytes than this are left to hand out.
    Below(usize),
    /// It stays in the queue, since a record that is about to be handed out has overdrawn the budget.
    Later,
}

impl Planner {
    pub(super) fn new(rules: &[Rules], budget: usize) -> Self {
        let sources = rules.iter().map(|rules| PlannedSource {
            reads_ahead: rules.reads_ahead,
            commands: Vec::new(),
        });
        Self {
            budget: Budget::new(budget),
            shares: Shares::new(budget),
            queue: Vec::new(),
            sources: sources.collect(),
        }
    }

    /// Gives a new slot its share, and its split to a fetcher unless it has finished.
    pub(super) fn add(&mut self, slot: &Slot) {
        self.shares.reset(slot.index());
        if !slot.state().is_finished() {
            self.start_fetching(slot);
        }
    }

    pub(super) fn remove(&mut self, slot: &Slot) {
        self.stop_fetching(slot);
        self.shares.reset(slot.index());
    }

    fn start_fetching(&mut self, slot: &Slot) {
        let state = Box::new(slot.state().clone());
        self.send(slot, Command::Add(slot.id(), state));
    }

    pub(super) fn stop_fetching(&mut self, slot: &Slot) {
        self.send(slot, Command::Remove(slot.id()));
    }

    fn send(&mut self, slot: &Slot, command: Command) {
        self.sources[slot.source()].commands.push(command);
    }

    /// What the fetchers of the numbered source must be told, in order.
    pub(super) fn take_commands(&mut self, source: usize) -> Vec<Command> {
        mem::take(&mut self.sources[source].commands)
    }

    /// Counts `bytes` that a slot has handed out, toward its share.
    #[inline]
    pub(super) fn used(&mut self, index: usize, bytes: usize) {
        self.shares.used(index, bytes);
    }

    /// Has the next [`plan`](Self::plan) see whether `slot` needs a fetch.
    pub(super) fn enqueue(&mut self, slot: &mut Slot) {
        if slot.enqueue() {
            self.queue.push(slot.index());
        }
    }

    /// Asks for more records for each queued split that is running low.
    pub(super) fn plan(&mut self, slots: &mut Slots, gate: &Gate) -> Result<()> {
        let splits = slots.len();
        let mut has_evicted = false;
        for index in mem::take(&mut self.queue) {
            // The split may have left since it was queued, and another may have its slot.
            let Some(slot) = slots.get_mut(index) else {
                continue;
            };
            if !slot.dequeue() {
                continue;
            }
            let Some(least) = slot.least_allowance() else {
                continue;
            };
            let ration = self.ration(index, splits);
            let grant = if slot.buffer().is_empty() {
                let wanted = ration.allowance.max(least);
                let is_short = self.budget.free() < least.max(ration.allowance / 2);
                if is_short && !has_evicted && self.shares.count_shortage(splits) {
                    has_evicted = true;
                    self.evict(wanted, slots, gate)?;
                }
                self.grant_to_empty(least, wanted)
            } else {
                self.grant_ahead(slot, ration)
            };
            if let Some(slot) = slots.get_mut(index) {
                self.apply(grant, slot);
            }
        }
        Ok(())
    }

    /// Gives a split that has nothing buffered what is free of `wanted`, and at least `least`.
    fn grant_to_empty(&self, least: usize, wanted: usize) -> Grant {
        let mut lease = self.budget.lease();
        if !lease.resize(wanted, 0) {
            lease.resize(self.budget.free().min(wanted), 0);
        }
        if lease.bytes() >= least || lease.overdraw(least) {
            Grant::Now(lease)
        } else {
            Grant::Later
        }
    }

    /// Lets a split that still has records fetch ahead, if that leaves the budget's reserve free.
    fn grant_ahead(&self, slot: &Slot, ration: Ration) -> Grant {
        let Ration { allowance, low } = ration;
        // A fetch runs over its allowance by up to a record, so one full chunk counts as low.
        let is_full = slot.buffer().bytes() > allowance + allowance / 8;
        if is_full || !self.sources[slot.source()].reads_ahead {
            return Grant::NotNeeded;
        }
        let left = slot.buffer().bytes_left();
        if let Some(low) = low
            && left >= low
        {
            return Grant::Below(low);
        }
        let mut lease = self.budget.lease();
        if lease.resize(allowance, self.budget.reserve()) {
            return Grant::Now(lease);
        }
        match low {
            Some(_) => Grant::Below(left / 2),
            None => Grant::NotNeeded,
        }
    }

    fn apply(&mut self, grant: Grant, slot: &mut Slot) {
        match grant {
            Grant::Now(lease) => {
                slot.set_requested();
                self.send(slot, Command::Request(slot.id(), lease));
            }
            Grant::Later => self.enqueue(slot),
            Grant::Below(bytes) => slot.ask_below(bytes),
            Grant::NotNeeded => {}
        }
    }

    fn ration(&self, index: usize, splits: usize) -> Ration {
        self.shares.ration(index, splits, self.budget.is_tight())
    }

    /// Frees `bytes` and the reserve, by dropping the waiting buffers that are over their share,
    /// those furthest ahead first.
    fn evict(&mut self, bytes: usize, slots: &mut Slots, gate: &Gate) -> Result<()> {
        let mut candidates = Vec::new();
        for slot in slots.iter() {
            let share = 2 * self.ration(slot.index(), slots.len()).allowance;
            if slot.buffer().bytes() <= share || slot.buffer().has_kept() {
                continue;
            }
            if slot.is_paused() || gate.is_held(slot.index()) {
                candidates.push((Reverse(slot.state().watermark), slot.index()));
            }
        }
        candidates.sort_unstable();
        for (_, index) in candidates {
            if self.budget.free() >= bytes.saturating_add(self.budget.reserve()) {
                break;
            }
            let generation = slots.next_generation();
            let Some(slot) = slots.get_mut(index) else {
                continue;
            };
            tracing::debug!(
                split = %slot.state().id,
                bytes = slot.buffer().bytes(),
                "memory is short, so a waiting split's buffer is evicted and will be fetched again"
            );
            self.stop_fetching(slot);
            slot.evict(generation)?;
            self.start_fetching(slot);
        }
        Ok(())
    }
}
