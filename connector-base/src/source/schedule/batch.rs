//! What a reader hands out.

use crate::{Record, Timestamp, decode::Values};

/// One element of a [`Batch`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A record.
    Record(Record),
    /// No more records at or before this time are expected.
    Watermark(Timestamp),
    /// Every split is idle, so a host that combines readers need not wait for this one's
    /// watermark. The next record ends that.
    Idle,
}

/// Records, with watermarks in their places among them. It may have no records.
#[derive(Debug, Clone, Default)]
pub struct Batch {
    records: Vec<Record>,
    values: Values,
    /// Each watermark, with the number of records before it.
    watermarks: Vec<(usize, Timestamp)>,
    idle: bool,
}

impl Batch {
    /// The records alone.
    pub fn records(&self) -> &[Record] {
        &self.records
    }

    /// The records alone, without copying.
    pub fn into_records(self) -> Vec<Record> {
        self.records
    }

    /// The last watermark in the batch. It holds once all the batch's records are processed.
    pub fn watermark(&self) -> Option<Timestamp> {
        self.watermarks.last().map(|(_, time)| *time)
    }

    #[inline]
    pub(super) fn contents_mut(&mut self) -> (&mut Vec<Record>, &mut Values) {
        (&mut self.records, &mut self.values)
    }

    /// Each watermark, with the number of records before it.
    pub(crate) fn watermarks(&self) -> &[(usize, Timestamp)] {
        &self.watermarks
    }

    pub(crate) fn take_values(&mut self) -> Values {
        std::mem::take(&mut self.values)
    }

    /// Ends the batch with [`Event::Idle`].
    pub(super) fn set_idle(&mut self) {
        self.idle = true;
    }

    /// Adds a watermark after the records so far. It replaces one that no record has followed.
    #[inline]
    pub(super) fn push_watermark(&mut self, time: Timestamp) {
        match self.watermarks.last_mut() {
            Some((before, last)) if *before == self.records.len() => *last = time,
            _ => self.watermarks.push((self.records.len(), time)),
        }
    }

    pub(crate) fn has_events(&self) -> bool {
        self.idle || !self.records.is_empty() || !self.watermarks.is_empty()
    }
}

impl IntoIterator for Batch {
    type Item = Event;
    type IntoIter = Events;

    fn into_iter(self) -> Events {
        Events {
            records: self.records.into_iter(),
            given: 0,
            watermarks: self.watermarks.into_iter(),
            idle: self.idle,
        }
    }
}

/// The events of a [`Batch`], in order.
#[derive(Debug, Default)]
pub struct Events {
    records: std::vec::IntoIter<Record>,
    /// How many records have been given.
    given: usize,
    watermarks: std::vec::IntoIter<(usize, Timestamp)>,
    idle: bool,
}

impl Iterator for Events {
    type Item = Event;

    #[inline]
    fn next(&mut self) -> Option<Event> {
        if let Some(&(before, time)) = self.watermarks.as_slice().first()
            && before == self.given
        {
            self.watermarks.next();
            return Some(Event::Watermark(time));
        }
        match self.records.next() {
            Some(record) => {
                self.given += 1;
                Some(Event::Record(record))
            }
            None => std::mem::take(&mut self.idle).then_some(Event::Idle),
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let left = self.records.len() + self.watermarks.len() + usize::from(self.idle);
        (left, Some(left))
    }
}

impl ExactSizeIterator for Events {}
