//! What a broker's refusal of a batch says about each record in it.
//!
//! Kafka stores a batch whole or not at all, so one bad record fails its neighbours too. Those must
//! be sent again, and only a record that is known to be at fault may be reported as failed.

use std::time::Duration;

use connector_base::{ErrorKind, Timestamp};

use crate::librdkafka::{Code, Delivery, Failure};

/// How far ahead a record may be dated under a broker's default settings.
const USUAL_LIMIT: Duration = Duration::from_secs(3600);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    /// Each record's own report is true of it.
    Individual,
    /// The record with this tag is at fault. The others are judged when they are sent again.
    Culprit(usize),
    /// The records are too large together. Each may still fit.
    TooLarge,
    /// Some record is invalid, and it isn't known which. Brokers before 2.4 don't say, and
    /// librdkafka passes the names on only if there are several, and some records are valid.
    Unnamed,
}

impl Verdict {
    /// Judges the `reports` on a batch that failed with `batch`.
    pub(super) fn on(batch: &Failure, reports: &[Delivery], now: Timestamp) -> Self {
        if reports.len() <= 1 || !batch.is_rejection() {
            return Self::Individual;
        }
        if batch.kind() == ErrorKind::TooLarge {
            return Self::TooLarge;
        }
        let differs = |report: &Delivery| match &report.result {
            Ok(()) => false,
            Err(failure) => failure.code != batch.code,
        };
        if reports.iter().any(differs) {
            return Self::Individual;
        }
        match batch.code {
            Code::InvalidTimestamp => {
                too_far_ahead(reports, now).map_or(Self::Unnamed, Self::Culprit)
            }
            _ => Self::Unnamed,
        }
    }

    /// Whether the record with `tag`, which failed with `failure`, may be free of fault.
    pub(super) fn spares(self, tag: usize, failure: &Failure) -> bool {
        match self {
            Self::Individual => matches!(
                failure.code,
                Code::InvalidDifferentRecord | Code::Inconsistent
            ),
            Self::Culprit(culprit) => tag != culprit,
            Self::TooLarge | Self::Unnamed => true,
        }
    }
}

/// The tag of the one record that is dated far ahead, in a batch that has an invalid timestamp.
///
/// A topic accepts a range of times, so either the latest or the earliest record is outside it.
/// In practice the range reaches no less far back than ahead, so it is the latest if that is the
/// further from now.
fn too_far_ahead(reports: &[Delivery], now: Timestamp) -> Option<usize> {
    let mut ahead = reports
        .iter()
        .filter(|report| report.time > Some(now + USUAL_LIMIT));
    let latest = ahead.next()?;
    let earliest = reports.iter().map(|report| report.time).min()??;
    let lead = latest.time?.as_millis().saturating_sub(now.as_millis());
    let lag = now.as_millis().saturating_sub(earliest.as_millis());
    (ahead.next().is_none() && lead > lag).then_some(latest.tag)
}
