//! When a broker may forget the producer, and what the producer then goes by.
//!
//! A broker drops what it knows of a producer in a partition once that producer's last batch there
//! is older than `producer.id.expiration.ms`, a day by default. It takes that age from the batch's
//! own timestamps, so in a backfill it may forget at any moment. It then stores any sequence, also
//! one that it has stored before. It never forgets a producer whose transaction is open.
//!
//! So an *old* batch is never in flight beside another, and after a failure it is sent again only
//! if a search of the log hasn't found it.
//!
//! A batch is old if its newest record is dated over 12 hours ago. One that the search finds counts
//! as stored once `min.insync.replicas` are in sync.
//!
//! # When a batch is stored twice
//!
//! None of these cases loses a record, and none arises in a transaction.
//!
//! - The user may not read the topic, or lacks `DescribeConfigs` while a replica is out of sync.
//!   Only the log tells whose batch was stored, so the batch is sent again with a warning. If the
//!   broker has just forgotten the producer, it is stored twice in a row.
//! - A request from a failed connection reaches the log only after the search, and the broker
//!   forgets between it and its retry. The batch is then stored twice, possibly behind later ones,
//!   since a client can't take back a request. A user who may not read can also get a false
//!   `DataLoss`.
//! - `producer.id.expiration.ms` is under 12 hours, and records are older than it. The producer
//!   counts on the default, so a batch may be repeated. Each key still ends on its newest record.

use std::time::Duration;

use connector_base::Timestamp;
use tokio::time::Instant;

use super::batch::Numbering;

/// Half of the brokers' default, which leaves the rest for clocks that differ and for a retry.
const OLD_AFTER: Duration = Duration::from_secs(12 * 3600);
/// How long an offset serves as the start of a search. It bounds how much of other producers'
/// traffic a search has to read.
const FLOOR_LASTS: Duration = Duration::from_secs(60);

/// Tells the date from the engine's monotonic clock.
#[derive(Clone, Copy)]
pub(super) struct Calendar {
    instant: Instant,
    date: Timestamp,
}

impl Calendar {
    /// `instant` and `date` are the same moment.
    pub(super) fn new(instant: Instant, date: Timestamp) -> Self {
        Self { instant, date }
    }

    pub(super) fn horizon(self, now: Instant) -> Horizon {
        let date = self.date + now.saturating_duration_since(self.instant);
        Horizon((date - OLD_AFTER).as_millis())
    }
}

/// The time, in milliseconds, before which a batch is old.
#[derive(Clone, Copy)]
pub(super) struct Horizon(i64);

impl Horizon {
    /// Nothing is old in a transaction.
    pub(super) const NONE: Self = Self(i64::MIN);

    /// Whether a batch whose newest record has this time is old.
    #[inline]
    pub(super) fn is_old(self, max_time: i64) -> bool {
        max_time < self.0
    }
}

/// A batch that a broker has acknowledged.
#[derive(Clone, Copy)]
pub(super) struct Acknowledged {
    pub(super) numbering: Numbering,
    /// It is negative if the broker didn't say.
    pub(super) offset: i64,
    pub(super) max_time: i64,
}

/// An offset that a partition's log had reached before any unacknowledged batch was stored.
#[derive(Default)]
pub(super) struct Floor {
    offset: i64,
    set_at: Option<Instant>,
}

impl Floor {
    pub(super) fn offset(&self) -> i64 {
        self.offset
    }

    /// With no `offset`, the last one has to serve for another while.
    pub(super) fn renew(&mut self, offset: Option<i64>, now: Instant) {
        self.offset = offset.unwrap_or(self.offset);
        self.set_at = Some(now);
    }

    pub(super) fn is_recent(&self, now: Instant) -> bool {
        self.set_at.is_some_and(|at| now < at + FLOOR_LASTS)
    }
}
