//! Works out a split's watermark at each of its records, ahead of the gate.

use std::time::Duration;

use super::{Level, WatermarkGenerator, Watermarks};
use crate::{Record, SplitId, Timestamp, time::millis};

/// One split's watermarks through a run of its records.
#[derive(Debug, Default)]
pub(crate) struct Stamps {
    /// The split's watermark while each record is the next one. It never falls, and already counts
    /// that record's time, without making the record late.
    pub(crate) levels: Vec<Level>,
    /// The watermark once all are handed out.
    pub(crate) after: Level,
}

pub(crate) struct Stamper {
    level: Level,
    slack: i64,
    generator: Option<Box<dyn WatermarkGenerator>>,
    future_limit: Option<Duration>,
}

impl Stamper {
    pub(crate) fn new(settings: &Watermarks, split: &SplitId, level: Level) -> Self {
        Self {
            level,
            slack: millis(settings.out_of_order),
            generator: settings.generator.as_ref().map(|make| make(split)),
            future_limit: settings.future_limit,
        }
    }

    pub(crate) fn stamp(&mut self, records: &[Record], now: Timestamp) -> Stamps {
        let horizon = self.future_limit.map(|limit| now + limit);
        let levels = records.iter().map(|record| {
            let time = record.timestamp();
            let Some(time) = time.filter(|time| horizon.is_none_or(|last| *time <= last)) else {
                return self.level;
            };
            let after = match &mut self.generator {
                Some(generator) => generator.on_record(record).into(),
                None => Level::before(time, self.slack),
            };
            let ahead = self.level.max(after.min(Level::before(time, 0)));
            self.level = self.level.max(after);
            ahead
        });
        Stamps {
            levels: levels.collect(),
            after: self.level,
        }
    }

    /// For records that are stamped as they are handed out, which rules out a generator.
    ///
    /// Their times don't come back here. That is harmless: a split's buffer keeps the highest
    /// watermark that it has seen.
    pub(crate) fn lookahead(&self, now: Timestamp) -> Lookahead {
        let horizon = self.future_limit.map(|limit| now + limit);
        Lookahead {
            level: self.level,
            slack: self.slack,
            horizon: horizon.unwrap_or(Timestamp::from_millis(i64::MAX)),
        }
    }

    /// Goes back to `level`, because the last record stamped will be fetched again.
    pub(crate) fn rewind(&mut self, level: Level) {
        self.level = level;
    }
}

/// A split's watermark, which already counts its next record.
#[derive(Debug)]
pub(crate) struct Lookahead {
    level: Level,
    slack: i64,
    horizon: Timestamp,
}

impl Lookahead {
    /// Counts the time of the record that is now the next.
    #[inline]
    pub(crate) fn see(&mut self, time: Option<Timestamp>) -> Level {
        if let Some(time) = time.filter(|time| *time <= self.horizon) {
            self.level = self.level.max(Level::before(time, self.slack));
        }
        self.level
    }

    #[inline]
    pub(crate) fn level(&self) -> Level {
        self.level
    }
}
