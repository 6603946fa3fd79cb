//! All that a reader keeps for one split that it is reading.

use std::mem;

use super::{
    Delivery, SlotId, Standing, Tally,
    buffer::{Buffer, Run},
};
use crate::{
    Record, Result, decode::Values, host::SplitState, source::connector::Reach, time::Level,
};

/// Where a split's next fetch stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Request {
    None,
    /// Its dropped records have had their turn at the gate, and must be fetched again.
    Due,
    /// It is on its way.
    Sent {
        /// Whether the split has been empty and unpaused all along.
        is_undisturbed: bool,
    },
}

pub(crate) struct Slot {
    id: SlotId,
    /// The number of the split's source among the reader's.
    source: usize,
    buffer: Buffer,
    request: Request,
    /// Whether the user has paused the split.
    is_paused: bool,
    /// Whether it is in the planner's queue of slots that may need a fetch.
    is_queued: bool,
    /// It joins that queue when fewer bytes than this are left to hand out.
    ask_below: usize,
    /// For how many seconds its next record has waited at the gate.
    held_seconds: u64,
    uncounted: Tally,
    /// Whether it is in the scheduler's list of slots to count.
    is_count_due: bool,
}

impl Slot {
    pub(super) fn new(id: SlotId, source: usize, state: SplitState, is_paused: bool) -> Self {
        Self {
            id,
            source,
            buffer: Buffer::new(state),
            request: Request::None,
            is_paused,
            is_queued: false,
            ask_below: 0,
            held_seconds: 0,
            uncounted: Tally::default(),
            is_count_due: false,
        }
    }

    pub(super) fn id(&self) -> SlotId {
        self.id
    }

    pub(super) fn index(&self) -> usize {
        self.id.index
    }

    pub(super) fn source(&self) -> usize {
        self.source
    }

    #[inline]
    pub(super) fn buffer(&self) -> &Buffer {
        &self.buffer
    }

    /// The split, with its current watermark. Its position may be an earlier one.
    #[inline]
    pub(crate) fn state(&self) -> &SplitState {
        self.buffer.state()
    }

    /// The split as of the last record handed out.
    pub(crate) fn snapshot(&self) -> Result<SplitState> {
        self.buffer.snapshot()
    }

    pub(crate) fn standing(&self) -> Standing {
        self.buffer.standing()
    }

    /// Whether the gate should consider it: it has a next record, or knows that record's time.
    #[inline]
    pub(super) fn is_ready(&self) -> bool {
        if self.is_paused {
            return false;
        }
        !self.buffer.is_empty()
            || (self.request == Request::None && self.buffer.dropped().is_some())
    }

    /// Whether it is caught up, and has nothing buffered.
    pub(crate) fn is_quiet(&self) -> bool {
        self.buffer.quiet().is_some()
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.is_paused
    }

    pub(super) fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
        if is_paused && let Request::Sent { is_undisturbed } = &mut self.request {
            *is_undisturbed = false;
        }
    }

    /// Marks it as being in the planner's queue, and says whether it wasn't before.
    pub(super) fn enqueue(&mut self) -> bool {
        !mem::replace(&mut self.is_queued, true)
    }

    /// Marks it as out of that queue, and says whether it was in it.
    pub(super) fn dequeue(&mut self) -> bool {
        self.ask_below = 0;
        mem::take(&mut self.is_queued)
    }

    /// Has it [run low](Self::is_low) once fewer than `bytes` are left to hand out.
    pub(super) fn ask_below(&mut self, bytes: usize) {
        self.ask_below = bytes;
    }

    #[inline]
    pub(super) fn is_low(&self) -> bool {
        self.ask_below > 0 && self.buffer.bytes_left() < self.ask_below
    }

    /// The least allowance worth asking with, or `None` if the split shouldn't be asked now.
    pub(super) fn least_allowance(&self) -> Option<usize> {
        if self.is_paused || !self.buffer.can_grow() {
            return None;
        }
        match (self.request, self.buffer.dropped()) {
            (Request::None, None) => Some(0),
            (Request::Due, Some(dropped)) => Some(dropped.bytes),
            // Either a request is on its way, or dropped records still wait for their turn.
            _ => None,
        }
    }

    /// Notes that the turn of its dropped records has come.
    pub(super) fn set_due(&mut self) {
        debug_assert!(
            self.request == Request::None && self.buffer.dropped().is_some(),
            "an empty split gets a turn only for dropped records"
        );
        self.request = Request::Due;
    }

    pub(super) fn set_requested(&mut self) {
        debug_assert!(!self.awaits_delivery(), "a split has one request at a time");
        let is_undisturbed = self.buffer.is_empty();
        self.request = Request::Sent { is_undisturbed };
    }

    pub(super) fn awaits_delivery(&self) -> bool {
        matches!(self.request, Request::Sent { .. })
    }

    pub(super) fn accept(&mut self, delivery: Delivery) {
        debug_assert!(self.awaits_delivery(), "a delivery answers a request");
        let is_undisturbed = matches!(
            self.request,
            Request::Sent {
                is_undisturbed: true
            }
        );
        self.request = Request::None;
        self.buffer.accept(delivery, is_undisturbed);
    }

    /// Hands out one run of records. See [`Buffer::take`].
    #[inline]
    pub(super) fn take(
        &mut self,
        reach: &Reach,
        watermark: Level,
        out: &mut Vec<Record>,
        values: &mut Values,
    ) -> Run {
        let run = self.buffer.take(reach, watermark, out, values);
        self.held_seconds = 0;
        self.uncounted.add(&run.tally);
        run
    }

    /// Drops what is buffered, and takes a new generation so that a delivery on its way is too.
    pub(super) fn evict(&mut self, generation: u64) -> Result<()> {
        self.buffer.evict()?;
        self.request = Request::None;
        self.id.generation = generation;
        Ok(())
    }

    /// Marks it as being in the list of slots to count, and says whether it wasn't before.
    #[inline]
    pub(super) fn set_count_due(&mut self) -> bool {
        !mem::replace(&mut self.is_count_due, true)
    }

    /// What it has handed out since the last call.
    pub(super) fn take_tally(&mut self) -> Tally {
        self.is_count_due = false;
        mem::take(&mut self.uncounted)
    }

    /// Adds a second to its wait at the gate if it `is_held`, and otherwise ends that wait.
    pub(super) fn count_second(&mut self, is_held: bool) {
        if is_held {
            self.held_seconds += 1;
        } else {
            self.held_seconds = 0;
        }
    }

    pub(crate) fn held_seconds(&self) -> u64 {
        self.held_seconds
    }
}
