//! The timestamp of a job's dataflow.

use std::time::Duration;

use connector_base::Timestamp;
use serde::{Deserialize, Serialize};
use timely::{
    PartialOrder,
    progress::{PathSummary, timestamp::Refines},
};

const END: i64 = i64::MAX;

/// An epoch, a round and a point in event time, ordered as a product: one time is at or before
/// another when all three are.
///
/// Each checkpoint ends an epoch. Rounds end more often, and readers wait for old ones to leave the
/// dataflow. So an operator must not keep a capability behind its input: hold one at the
/// [`meet`](Self::meet) of the input frontier, and keep waiting work in state.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Time {
    epoch: u64,
    round: u64,
    /// The earliest event time that is still on time.
    event: i64,
}

impl Time {
    /// How many checkpoints have been cut before it in this run.
    pub fn epoch(self) -> u64 {
        self.epoch
    }

    /// No more records at or before this event time are expected. At the end of input it is the
    /// latest time that there is.
    pub fn watermark(self) -> Option<Timestamp> {
        let millis = match self.event {
            END => Some(END),
            event => event.checked_sub(1),
        };
        millis.map(Timestamp::from_millis)
    }

    /// Whether the sources have ended.
    pub fn is_end_of_input(self) -> bool {
        self.event == END
    }

    /// The latest time that is at or before each of `times`, such as the elements of a frontier.
    pub fn meet<'a>(times: impl IntoIterator<Item = &'a Self>) -> Option<Self> {
        times.into_iter().copied().reduce(|a, b| Self {
            epoch: a.epoch.min(b.epoch),
            round: a.round.min(b.round),
            event: a.event.min(b.event),
        })
    }

    pub(crate) fn round(self) -> u64 {
        self.round
    }

    pub(crate) fn next_round(self) -> Self {
        let round = self.round + 1;
        Self { round, ..self }
    }

    pub(crate) fn next_epoch(self) -> Self {
        let epoch = self.epoch + 1;
        Self { epoch, ..self }
    }

    /// Moves on to `watermark`. Even the highest watermark stays short of the end of input.
    pub(crate) fn past(self, watermark: Timestamp) -> Self {
        let event = watermark.as_millis().saturating_add(1).min(END - 1);
        let event = self.event.max(event);
        Self { event, ..self }
    }

    /// The same epoch and round, `delay` earlier in event time. The end of input stays what it is.
    pub(crate) fn behind(self, delay: Duration) -> Self {
        if self.is_end_of_input() {
            return self;
        }
        let event = (Timestamp::from_millis(self.event) - delay).as_millis();
        Self { event, ..self }
    }

    pub(crate) fn at_end_of_input(self) -> Self {
        Self { event: END, ..self }
    }
}

impl PartialOrder for Time {
    fn less_equal(&self, other: &Self) -> bool {
        self.epoch <= other.epoch && self.round <= other.round && self.event <= other.event
    }
}

impl timely::progress::Timestamp for Time {
    // Nothing in the dataflow moves a time. A loop goes in a nested scope, with its own counter.
    type Summary = ();

    fn minimum() -> Self {
        Self {
            epoch: 0,
            round: 0,
            event: i64::MIN,
        }
    }
}

impl PathSummary<Time> for () {
    fn results_in(&self, time: &Time) -> Option<Time> {
        Some(*time)
    }

    fn followed_by(&self, (): &()) -> Option<()> {
        Some(())
    }
}

impl Refines<()> for Time {
    fn to_inner((): ()) -> Self {
        timely::progress::Timestamp::minimum()
    }

    fn to_outer(self) {}

    fn summarize((): ()) {}
}

#[cfg(test)]
mod tests {
    use timely::progress::Timestamp as _;

    use super::*;

    #[test]
    fn the_ends_of_the_range_are_not_taken_for_states() {
        let start = Time::minimum();
        assert_eq!(start.watermark(), None);
        let earliest = Timestamp::from_millis(i64::MIN);
        assert_eq!(start.past(earliest).watermark(), Some(earliest));
        let latest = start.past(Timestamp::from_millis(i64::MAX));
        assert!(!latest.is_end_of_input());
        assert!(latest.less_than(&latest.at_end_of_input()));
    }

    #[test]
    fn a_meet_takes_the_least_of_each_part() {
        let later = Time::minimum().past(Timestamp::from_millis(5));
        let a = later.next_epoch();
        let b = later.next_round().at_end_of_input();
        assert!(!a.less_equal(&b) && !b.less_equal(&a));
        assert_eq!(Time::meet(&[a, b]), Some(later));
    }
}
