//! How far an earlier run has given the results of each key group.
//!
//! A closed window leaves nothing in the state, so only a time keeps a late element from opening it
//! again. After a restore the watermark may be behind that time: on timely it starts afresh, and
//! anywhere the allowed lateness may have been raised.

use crate::Timestamp;

#[derive(Default)]
pub(super) struct Closed {
    /// A time for each group, or nothing once the watermark has passed them all.
    until: Vec<Option<Timestamp>>,
    latest: Option<Timestamp>,
}

impl Closed {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.latest.is_none()
    }

    pub(super) fn of(&self, group: u16) -> Option<Timestamp> {
        *self.until.get(usize::from(group))?
    }

    /// Takes in the times of one stored header. Each worker stores those of its own groups.
    pub(super) fn restore(&mut self, stored: &[Option<Timestamp>]) {
        self.until.resize(self.until.len().max(stored.len()), None);
        for (until, stored) in self.until.iter_mut().zip(stored) {
            *until = (*until).max(*stored);
            self.latest = self.latest.max(*stored);
        }
    }

    #[inline]
    pub(super) fn advance(&mut self, watermark: Timestamp) {
        if self.latest.is_some_and(|latest| latest <= watermark) {
            *self = Self::default();
        }
    }

    /// Forgets the times if any is after `time`, and says whether it did.
    pub(super) fn forget_if_after(&mut self, time: Option<Timestamp>) -> bool {
        let is_after = self.latest > time;
        if is_after {
            *self = Self::default();
        }
        is_after
    }
}
