//! The records of one fetch, as they wait in a split's buffer.

use std::{sync::Arc, vec};

use serde_json::Value;

use super::{Encoded, Lease, Typed};
use crate::{
    Record, Result, SplitId, Timestamp, decode::Values, record::Origin, source::connector::Reach,
    time::Level, watermark::Stamps,
};

/// Records and the memory that they are charged. It has a next record, until `take` says otherwise.
pub(crate) struct Chunk {
    records: Records,
    /// How many records haven't been handed out.
    left: usize,
    /// The part of the lease that stands for each record.
    bytes_each: usize,
    lease: Lease,
    /// Whether the records can't be fetched again.
    is_kept: bool,
    /// Records with a later time than this are past the future limit.
    horizon: Timestamp,
}

pub(crate) enum Records {
    Decoded(Decoded),
    Encoded(Encoded),
    Typed(Box<Typed>),
}

impl Chunk {
    /// A chunk of `count` records, which holds `lease` until the last of them is handed out.
    pub(crate) fn new(
        records: Records,
        count: usize,
        lease: Lease,
        is_kept: bool,
        horizon: Timestamp,
    ) -> Self {
        debug_assert!(count > 0, "a chunk has a record");
        Self {
            records,
            left: count,
            bytes_each: lease.bytes() / count.max(1),
            lease,
            is_kept,
            horizon,
        }
    }

    /// Has the time of its first record read, if that is left to a decoder. It comes before any
    /// [`take`](Self::take).
    #[inline]
    pub(crate) fn open(&mut self) -> Result<()> {
        match &mut self.records {
            Records::Typed(typed) => typed.open(),
            Records::Decoded(_) | Records::Encoded(_) => Ok(()),
        }
    }

    /// The split's watermark at the next record, or after the last.
    #[inline]
    pub(crate) fn level(&self) -> Level {
        match &self.records {
            Records::Decoded(decoded) => decoded.level(),
            Records::Encoded(encoded) => encoded.level(),
            Records::Typed(typed) => typed.level(),
        }
    }

    /// Hands out the records that are in reach, and says whether any is left. An error is that of
    /// a record that can't be decoded, and follows those that were handed out.
    #[inline]
    pub(super) fn take(
        &mut self,
        split: &SplitId,
        reach: &Reach,
        out: &mut Vec<Record>,
        values: &mut Values,
    ) -> Result<bool> {
        let before = out.len();
        let has_more = match &mut self.records {
            Records::Decoded(decoded) => Ok(decoded.take(reach, out)),
            Records::Encoded(encoded) => Ok(encoded.take(split, reach, out)),
            Records::Typed(typed) => typed.take(reach, out, values),
        };
        self.left = self.left.saturating_sub(out.len() - before);
        has_more
    }

    /// Where reading resumes, if some of its records have been handed out.
    pub(super) fn position(&self) -> Option<serde_json::Result<Value>> {
        match &self.records {
            Records::Decoded(decoded) => decoded.position(),
            Records::Encoded(encoded) => encoded.position(),
            Records::Typed(typed) => typed.position(),
        }
    }

    /// The server's timestamp of the next record.
    pub(super) fn next_time(&self) -> Option<Timestamp> {
        match &self.records {
            Records::Decoded(decoded) => decoded.records.as_slice().first()?.time_as_read(),
            Records::Encoded(encoded) => encoded.next_time(),
            Records::Typed(typed) => typed.read_time(),
        }
    }

    /// The server's timestamp of its `last` record, which has just been handed out.
    pub(super) fn last_time(&self, last: &Record) -> Option<Timestamp> {
        match &self.records {
            Records::Decoded(_) | Records::Encoded(_) => last.time_as_read(),
            Records::Typed(typed) => typed.read_time(),
        }
    }

    pub(super) fn records_left(&self) -> usize {
        self.left
    }

    /// All the memory that the chunk is charged.
    pub(super) fn bytes(&self) -> usize {
        self.lease.bytes()
    }

    /// The part of that which stands for this many `records`.
    #[inline]
    pub(super) fn bytes_of(&self, records: usize) -> usize {
        self.bytes_each * records
    }

    #[inline]
    pub(super) fn bytes_left(&self) -> usize {
        self.bytes_of(self.left)
    }

    pub(super) fn is_kept(&self) -> bool {
        self.is_kept
    }

    /// Whether a record of this chunk at `time` is past the future limit.
    #[inline]
    pub(super) fn is_future(&self, time: Timestamp) -> bool {
        time > self.horizon
    }
}

/// Records that were decoded when they were fetched, with the split's watermark at each.
pub(crate) struct Decoded {
    records: vec::IntoIter<Record>,
    stamps: Stamps,
    origin: Arc<Origin>,
}

impl Decoded {
    pub(crate) fn new(records: Vec<Record>, stamps: Stamps, origin: Arc<Origin>) -> Self {
        debug_assert_eq!(
            records.len(),
            stamps.levels.len(),
            "each record has its level"
        );
        Self {
            records: records.into_iter(),
            stamps,
            origin,
        }
    }

    #[inline]
    fn taken(&self) -> usize {
        self.stamps.levels.len() - self.records.len()
    }

    /// The levels of the records that are left.
    #[inline]
    fn levels(&self) -> &[Level] {
        &self.stamps.levels[self.taken()..]
    }

    #[inline]
    fn level(&self) -> Level {
        *self.levels().first().unwrap_or(&self.stamps.after)
    }

    #[inline]
    fn take(&mut self, reach: &Reach, out: &mut Vec<Record>) -> bool {
        let levels = self.levels().iter().take(reach.full - out.len());
        let passing = levels.take_while(|level| **level <= reach.limit).count();
        out.extend(self.records.by_ref().take(passing));
        self.records.len() > 0
    }

    fn position(&self) -> Option<serde_json::Result<Value>> {
        let last_taken = self.taken().checked_sub(1)?;
        Some(self.origin.encode(last_taken))
    }
}
