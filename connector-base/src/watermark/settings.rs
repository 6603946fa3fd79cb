//! A source's event-time settings.

use std::{fmt, sync::Arc, time::Duration};

use crate::{
    Error, ErrorKind, JsonField, Record, Result, SplitId, Timestamp,
    decode::{AnyDecoder, Decoder},
};

const DEFAULT_FUTURE_LIMIT: Duration = Duration::from_secs(24 * 60 * 60);

/// Makes one split's watermarks from its records.
///
/// It runs ahead of the reader, as records are fetched. Its state isn't stored: it is made anew
/// after a restore, and may see a record twice when a buffer is dropped and fetched again.
///
/// It isn't shown a record past the [future limit](Watermarks::future_limit). A watermark of its
/// own past that limit is ignored, and the generator is then made anew.
pub trait WatermarkGenerator: Send + 'static {
    /// The split's watermark once `record` is handed out: a promise that all later records have a
    /// later time. `None`, or an earlier time than before, leaves it as it is.
    fn on_record(&mut self, record: &Record) -> Option<Timestamp>;
}

impl<F: FnMut(&Record) -> Option<Timestamp> + Send + 'static> WatermarkGenerator for F {
    fn on_record(&mut self, record: &Record) -> Option<Timestamp> {
        self(record)
    }
}

pub(super) type MakeGenerator = dyn Fn(&SplitId) -> Box<dyn WatermarkGenerator> + Send + Sync;
pub(crate) type Extractor = dyn Fn(&Record) -> Result<Option<Timestamp>> + Send + Sync;

/// How a source's records get their event time, and its splits their watermarks.
///
/// A watermark of `t` says that no more records at or before `t` are expected. The default is
/// [`monotonic`](Self::monotonic), with no alignment, no idleness and a future limit of one day.
#[derive(Clone)]
pub struct Watermarks {
    out_of_order: Duration,
    generator: Option<Arc<MakeGenerator>>,
    /// At most one of this and `time_decoder` is set.
    extractor: Option<Arc<Extractor>>,
    time_decoder: Option<AnyDecoder>,
    /// The decoder of the pipeline that the source is in. It may give the records other times.
    value_decoder: Option<AnyDecoder>,
    idle_after: Option<Duration>,
    max_drift: Option<Duration>,
    future_limit: Option<Duration>,
}

impl Default for Watermarks {
    fn default() -> Self {
        Self {
            out_of_order: Duration::ZERO,
            generator: None,
            extractor: None,
            time_decoder: None,
            value_decoder: None,
            idle_after: None,
            max_drift: None,
            future_limit: Some(DEFAULT_FUTURE_LIMIT),
        }
    }
}

impl Watermarks {
    /// For splits whose times never go back.
    pub fn monotonic() -> Self {
        Self::default()
    }

    /// For splits in which a record is at most `bound` behind the latest before it.
    pub fn out_of_order(bound: Duration) -> Self {
        Self {
            out_of_order: bound,
            ..Self::default()
        }
    }

    /// Takes each split's watermarks from a generator of your own.
    pub fn generator<G: WatermarkGenerator>(
        make: impl Fn(&SplitId) -> G + Send + Sync + 'static,
    ) -> Self {
        Self {
            generator: Some(Arc::new(move |split| Box::new(make(split)))),
            ..Self::default()
        }
    }

    /// Replaces each record's timestamp with what `extract` gives.
    ///
    /// A record with no time passes and moves nothing. An error fails the read, and is given the
    /// record's split and position. A [retryable](crate::Error::is_retryable) one is retried like an
    /// outage of the source's server, up to the reader's retry deadline.
    ///
    /// The function is then called again for the same record, and none of the source's splits goes
    /// idle meanwhile.
    #[must_use]
    pub fn event_time(
        mut self,
        extract: impl Fn(&Record) -> Result<Option<Timestamp>> + Send + Sync + 'static,
    ) -> Self {
        self.extractor = Some(Arc::new(extract));
        self.time_decoder = None;
        self
    }

    /// Takes each record's [event time](Self::event_time) from the [field](JsonField) of its JSON
    /// value at `path`. A value that has no time there fails the read.
    #[must_use]
    pub fn time_field(self, path: impl AsRef<str>) -> Self {
        let field = JsonField::new(path);
        if self.generator.is_some() {
            return self.event_time(move |record| field.time(record));
        }
        self.time_from(field)
    }

    /// Takes each record's event time from `decoder`, and drops the decoded value. An error fails
    /// the read, and is given the record's split and position.
    ///
    /// This costs less than [`event_time`](Self::event_time), since records are read only as they
    /// are handed out. For that reason a [`generator`](Self::generator) can't go with it.
    #[must_use]
    pub fn time_from(mut self, decoder: impl Decoder) -> Self {
        self.time_decoder = Some(AnyDecoder::new(decoder));
        self.extractor = None;
        self
    }

    /// Stops a split from holding the watermark once it has been caught up and quiet this long.
    ///
    /// Time spent paused, held, backpressured, behind or disconnected doesn't count. A split that
    /// wakes may bring late records.
    ///
    /// A quiet split answers about four times per timeout, and at least every 500 ms. So it goes
    /// idle up to two such answers after the timeout. When every split is idle, the watermark moves
    /// to the highest of theirs, and the reader hands out `Event::Idle`.
    #[must_use]
    pub fn idle_after(mut self, timeout: Duration) -> Self {
        self.idle_after = Some(timeout);
        self
    }

    /// Aligns the splits: no record is handed out more than `drift` + the out-of-orderness + 1 ms
    /// ahead of the last watermark. With both zero, sorted splits come out as one sorted stream.
    ///
    /// A split with no records holds all the others, unless [`idle_after`](Self::idle_after) is set.
    ///
    /// A sparse split with a backlog holds nothing, since a buffered record's time already counts
    /// toward its watermark. With a [generator](Self::generator) of your own, the drift is measured
    /// between watermarks.
    ///
    /// A warning names a quiet split that has held the rest for 10 seconds. Another, at most every
    /// 10 minutes, names a split that has waited for 30 seconds while others are read, and the
    /// split that it waits for.
    #[must_use]
    pub fn max_drift(mut self, drift: Duration) -> Self {
        self.max_drift = Some(drift);
        self
    }

    /// Lets a record more than `limit` ahead of the clock pass without moving a watermark. It is
    /// counted and warned of. A restore discards a stored watermark that is past the limit.
    ///
    /// Default: one day. `None` turns it off, for times that really lie in the future.
    ///
    /// The warning of a record past the limit gives the record's split, position and time, at most
    /// once a minute.
    ///
    /// A stored watermark can be past the limit after a run with no limit or a wrong clock. The
    /// restore then warns, and works it out again from the records. Positions, keyed state and
    /// timers stay. Records that were dropped as late before the restore aren't read again.
    #[must_use]
    pub fn future_limit(mut self, limit: impl Into<Option<Duration>>) -> Self {
        self.future_limit = limit.into();
        self
    }

    /// The out-of-orderness, or `None` with a generator of the user's own.
    pub(crate) fn disorder_bound(&self) -> Option<Duration> {
        self.generator.is_none().then_some(self.out_of_order)
    }

    pub(super) fn make_generator(&self) -> Option<Arc<MakeGenerator>> {
        self.generator.clone()
    }

    pub(crate) fn extractor(&self) -> Option<&Extractor> {
        self.extractor.as_deref()
    }

    pub(crate) fn time_decoder(&self) -> Option<&AnyDecoder> {
        self.time_decoder.as_ref()
    }

    pub(crate) fn value_decoder(&self) -> Option<&AnyDecoder> {
        self.value_decoder.as_ref()
    }

    pub(crate) fn with_value_decoder(mut self, decoder: Option<AnyDecoder>) -> Self {
        self.value_decoder = decoder;
        self
    }

    pub(crate) fn has_decoder(&self) -> bool {
        self.time_decoder.is_some() || self.value_decoder.is_some()
    }

    /// Refuses settings that can't go together.
    pub(crate) fn check(&self) -> Result<()> {
        if self.generator.is_some() && self.has_decoder() {
            let message = "a watermark generator sees records before a decoder does, so a source \
                           can't have both: use `out_of_order`, or decode in a step";
            return Err(Error::new(ErrorKind::Config, message));
        }
        Ok(())
    }

    /// Whether the user's code must see each record as it is fetched.
    pub(crate) fn inspects_records(&self) -> bool {
        self.extractor.is_some() || self.generator.is_some()
    }

    pub(crate) fn idle_timeout(&self) -> Option<Duration> {
        self.idle_after
    }

    pub(crate) fn drift(&self) -> Option<Duration> {
        self.max_drift
    }

    /// The latest time that may move a watermark while the clock shows `now`.
    pub(crate) fn horizon(&self, now: Timestamp) -> Timestamp {
        match self.future_limit {
            Some(limit) => now + limit,
            None => Timestamp::from_millis(i64::MAX),
        }
    }
}

impl fmt::Debug for Watermarks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watermarks")
            .field("out_of_order", &self.out_of_order)
            .field("idle_after", &self.idle_after)
            .field("max_drift", &self.max_drift)
            .field("future_limit", &self.future_limit)
            .finish_non_exhaustive()
    }
}
