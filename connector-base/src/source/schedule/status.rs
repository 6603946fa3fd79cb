//! How a reader is getting on.

use bytesize::ByteSize;

use crate::{SplitId, Timestamp, host::sharing::Holdup};

/// A reader's progress at one moment, for display.
#[derive(Debug, Clone, Default)]
pub struct ReaderStatus {
    pub(super) watermark: Option<Timestamp>,
    pub(super) slowest: Option<SplitId>,
    pub(super) holdup: Option<Holdup>,
    pub(super) splits: usize,
    pub(super) buffered: usize,
    pub(super) records: u64,
    pub(super) late: u64,
    pub(super) future: u64,
    pub(super) pending: Option<u64>,
}

impl ReaderStatus {
    /// The last watermark handed out.
    pub fn watermark(&self) -> Option<Timestamp> {
        self.watermark
    }

    /// The split that the watermark waits for, if it is one of this reader's. In a
    /// [shared](crate::Pipeline::share) job, it may be any member's.
    pub fn slowest(&self) -> Option<&SplitId> {
        match &self.holdup {
            Some(holdup) => Some(&holdup.split),
            None => self.slowest.as_ref(),
        }
    }

    /// In a shared job, the [member](crate::Sharing::member) that has the
    /// [slowest](Self::slowest) split, or had it last.
    pub fn slowest_member(&self) -> Option<&str> {
        self.holdup.as_ref()?.member.as_deref()
    }

    /// How many splits are being read.
    pub fn splits(&self) -> usize {
        self.splits
    }

    /// The memory in the splits' buffers.
    pub fn buffered(&self) -> ByteSize {
        ByteSize(self.buffered as u64)
    }

    /// The records handed out since the reader was opened.
    pub fn records_in(&self) -> u64 {
        self.records
    }

    /// How many of those were at or before the watermark.
    pub fn late_records(&self) -> u64 {
        self.late
    }

    /// How many were past the [future limit](crate::Watermarks::future_limit), and so moved no
    /// watermark.
    pub fn future_records(&self) -> u64 {
        self.future
    }

    /// The records still to be handed out, over the splits whose server says.
    pub fn pending_records(&self) -> Option<u64> {
        self.pending
    }
}
