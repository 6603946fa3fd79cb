//! What the scheduler reports about its splits, for the reader to turn into metrics.

use crate::{SplitId, Timestamp};

/// News of the split in the slot with the index `slot`.
#[derive(Debug)]
pub(crate) enum Notice {
    /// A split of the numbered source has taken the slot.
    Entered {
        slot: usize,
        source: usize,
        split: SplitId,
    },
    Counted {
        slot: usize,
        tally: Tally,
    },
    Measured {
        slot: usize,
        /// Whether the user has paused it, or the gate holds its next record.
        is_waiting: bool,
    },
    Left {
        slot: usize,
    },
}

/// What a split's buffer shows of its lag.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Standing {
    /// How many deliveries it has had. The next two are as of the last.
    pub(crate) answers: u64,
    /// The records that are still to be handed out, if the server has said.
    pub(crate) pending: Option<u64>,
    /// The records in the buffer, if the server had no more.
    pub(crate) to_tip: Option<u64>,
    /// Whether the next record has been fetched.
    pub(crate) has_next: bool,
    /// The server's timestamp of the next record, or else of the last.
    pub(crate) record_time: Option<Timestamp>,
    pub(crate) is_finished: bool,
}

/// What a split has handed out since it was last counted.
#[derive(Debug, Default)]
pub(crate) struct Tally {
    pub(crate) records: usize,
    /// The bytes in their keys, values and headers.
    pub(crate) payload: usize,
    pub(crate) late: usize,
    /// How many were past the future limit.
    pub(crate) future: usize,
}

impl Tally {
    #[inline]
    pub(super) fn add(&mut self, other: &Self) {
        self.records += other.records;
        self.payload += other.payload;
        self.late += other.late;
        self.future += other.future;
    }
}
