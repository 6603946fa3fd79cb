//! The records of one fetch that are decoded only as they are handed out.

use std::vec;

use serde_json::Value;

use crate::{
    Record, SplitId, Timestamp,
    source::connector::{Reach, Segment},
    time::Level,
    watermark::Lookahead,
};

/// The segments of one fetch. It has a next record, until `take` says otherwise.
pub(crate) struct Encoded {
    current: Box<dyn Segment>,
    later: vec::IntoIter<Box<dyn Segment>>,
    ahead: Lookahead,
}

impl Encoded {
    /// Decodes the first record. `None` if there is none.
    pub(crate) fn open(
        segments: Vec<Box<dyn Segment>>,
        split: &SplitId,
        ahead: Lookahead,
    ) -> Option<Self> {
        let mut later = segments.into_iter();
        let mut encoded = Self {
            current: later.next()?,
            later,
            ahead,
        };
        encoded.open_current(split).then_some(encoded)
    }

    /// Opens the current segment, or else the first later one that has a record, if any has.
    fn open_current(&mut self, split: &SplitId) -> bool {
        loop {
            if let Some(time) = self.current.open(split) {
                self.ahead.see(time);
                return true;
            }
            if !self.next_segment() {
                return false;
            }
        }
    }

    fn next_segment(&mut self) -> bool {
        let Some(next) = self.later.next() else {
            return false;
        };
        self.current = next;
        true
    }

    /// The watermark that the records so far allow, with the next one.
    #[inline]
    pub(super) fn level(&self) -> Level {
        self.ahead.level()
    }

    /// Hands out the records that are in reach, and says whether any is left.
    #[inline]
    pub(super) fn take(&mut self, split: &SplitId, reach: &Reach, out: &mut Vec<Record>) -> bool {
        while self.level() <= reach.limit && out.len() < reach.full {
            if self.current.take(&mut self.ahead, reach, out) {
                break;
            }
            if !(self.next_segment() && self.open_current(split)) {
                return false;
            }
        }
        true
    }

    pub(super) fn next_time(&self) -> Option<Timestamp> {
        self.current.next_time()
    }

    /// Where reading resumes, if some of the records have been handed out.
    pub(super) fn position(&self) -> Option<serde_json::Result<Value>> {
        self.current.position()
    }
}
