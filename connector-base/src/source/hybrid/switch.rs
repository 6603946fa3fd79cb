//! Where the first source of a hybrid ended.

use std::{fmt, time::Duration};

use crate::{
    Timestamp,
    source::connector::{Source, Split},
};

/// Where the first source of a [`HybridSource`](super::HybridSource) ended. It is the same after any number of restores.
pub struct Switch<A: Source> {
    splits: Vec<Split<A>>,
    out_of_order: Option<Duration>,
}

impl<A: Source> Switch<A> {
    pub(super) fn new(mut splits: Vec<Split<A>>, out_of_order: Option<Duration>) -> Self {
        splits.sort_by(|a, b| a.name().cmp(b.name()));
        Self {
            splits,
            out_of_order,
        }
    }

    /// The first source's splits, at their final positions, in order of name.
    pub fn splits(&self) -> &[Split<A>] {
        &self.splits
    }

    /// The highest of their watermarks, at which the second source's splits start. `None` if no
    /// record had a time.
    pub fn watermark(&self) -> Option<Timestamp> {
        self.furthest()?.watermark().time()
    }

    /// The latest event time of any record. `None` if none had a time, or with a watermark
    /// generator of your own.
    ///
    /// It is worked out from the watermark, so keep the out-of-orderness the same until the switch.
    ///
    /// A record past the future limit doesn't count.
    pub fn last_event_time(&self) -> Option<Timestamp> {
        Some(self.watermark()? + self.out_of_order? + Duration::from_millis(1))
    }

    /// The split with the highest watermark.
    pub(super) fn furthest(&self) -> Option<&Split<A>> {
        self.splits.iter().max_by_key(|split| split.watermark())
    }
}

impl<A: Source> fmt::Debug for Switch<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Switch")
            .field("splits", &self.splits)
            .field("watermark", &self.watermark())
            .finish()
    }
}
