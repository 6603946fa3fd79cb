//! How a connector tells the lag of splits that are not being fetched.

use std::time::Duration;

use crate::Timestamp;

/// What a client can [find out](super::SourceClient::lag) about a split's lag, and how long a split
/// must have gone with no such news before it is asked.
///
/// The lag in seconds is the age of the oldest record that isn't handed out, or the time since the
/// split was last known to be caught up if that is less. A series appears with its first value.
///
/// Outside a pipeline, an aligned reader that isn't polled may show up to one fetch too many for
/// each split. While an exactly-once job restores it has no reader, and the lag stands still.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum LagSurvey {
    /// It is never asked. The lag is then as of each split's last fetch.
    None,
    /// It can count the records after a position.
    Records(Duration),
    /// It can tell when the record after a position arrived. It isn't asked while that is known.
    Time(Duration),
}

/// What a server has after a split's position.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Lag {
    /// The server didn't say.
    Unknown,
    /// This many records, or about that.
    Records(u64),
    /// Some records, of which the first arrived at this time.
    Since(Timestamp),
    /// No record, from a server that doesn't count them.
    CaughtUp,
}

impl LagSurvey {
    pub(crate) fn interval(self) -> Option<Duration> {
        match self {
            Self::None => None,
            Self::Records(interval) | Self::Time(interval) => Some(interval),
        }
    }
}
