//! What a format implements.

use std::fmt;

use async_trait::async_trait;

use super::adapters::{EventTime, Optional, OrBad, WithKey, WithRecord};
use crate::{Error, Record, Result, Timestamp};

/// Turns each record's value into an `Output`, and gives the record its event time.
#[async_trait]
pub trait Decoder: Send + Sync + 'static {
    /// What a record becomes.
    type Output: Send + 'static;

    /// What it takes to decode the records of one fetch, such as their schemas.
    type Prepared: Send + 'static;

    /// Loads what `records` need. The source waits meanwhile, and none of its splits goes idle.
    ///
    /// A [retryable](Error::is_retryable) error is retried like an outage of the source's server,
    /// and any other fails the read. Neither sets a record aside, so leave a record's own faults
    /// to [`decode`](Self::decode).
    ///
    /// A retryable error of kind `NotFound` puts off only this fetch, where it can be fetched again.
    /// The other splits go on meanwhile, so the decoder may find what it lacks among their records.
    async fn prepare(&self, records: &Fetched<'_>) -> Result<Self::Prepared>;

    /// The decoded value and its event time. Give `record.timestamp()` to keep the system's time.
    ///
    /// It runs on the reader's task, so it must not block. An error that
    /// [blames the record](crate::ErrorKind::is_record_fault) makes it a bad record, and any other
    /// fails the read. A record that was dropped for want of memory may be decoded again.
    fn decode(
        &self,
        prepared: &mut Self::Prepared,
        record: &Record,
    ) -> Result<(Self::Output, Option<Timestamp>)>;

    /// For a decoder whose output holds a record: gives that record the `time` which
    /// [`event_time`](Self::event_time) has found, since a sink goes by a record's own timestamp.
    fn set_time(_output: &mut Self::Output, _time: Timestamp) {}

    /// Takes the event time from the decoded value.
    fn event_time<F>(self, time: F) -> impl Decoder<Output = Self::Output>
    where
        Self: Sized,
        F: Fn(&Self::Output) -> Timestamp + Send + Sync + 'static,
    {
        EventTime::new(self, move |value: &Self::Output| Ok(Some(time(value))))
    }

    /// [`event_time`](Self::event_time), for a time that may be absent or unreadable. A record with
    /// no time passes and moves no watermark.
    fn try_event_time<F>(self, time: F) -> impl Decoder<Output = Self::Output>
    where
        Self: Sized,
        F: Fn(&Self::Output) -> Result<Option<Timestamp>> + Send + Sync + 'static,
    {
        EventTime::new(self, time)
    }

    /// Gives `None` for a tombstone, which is a record with a null value. It has no event time.
    fn optional(self) -> impl Decoder<Output = Option<Self::Output>>
    where
        Self: Sized,
    {
        Optional(self)
    }

    /// Gives each value with its record, which has the key, the headers and the origin.
    fn with_record(self) -> impl Decoder<Output = (Self::Output, Record)>
    where
        Self: Sized,
    {
        WithRecord(self)
    }

    /// Gives each record's key and value. `keys` decodes the key as it would a value.
    fn with_key<K: Decoder>(self, keys: K) -> impl Decoder<Output = (K::Output, Self::Output)>
    where
        Self: Sized,
    {
        WithKey::new(keys, self)
    }

    /// Gives a bad record as an element with no event time, in place of failing the read.
    fn or_bad(self) -> impl Decoder<Output = Result<Self::Output, BadRecord>>
    where
        Self: Sized,
    {
        OrBad(self)
    }
}

/// The records of one fetch, as a [`Decoder`] is shown them beforehand.
pub struct Fetched<'a>(Shown<'a>);

enum Shown<'a> {
    Listed(&'a [Record]),
    Visited(&'a dyn Visit),
}

/// Records that are built only to be looked at.
pub(crate) trait Visit: Sync {
    fn visit(&self, visitor: &mut dyn FnMut(&Record));
}

impl<'a> Fetched<'a> {
    /// For running a decoder yourself, over `records`.
    pub fn new(records: &'a [Record]) -> Self {
        Self(Shown::Listed(records))
    }

    pub(crate) fn visiting(records: &'a dyn Visit) -> Self {
        Self(Shown::Visited(records))
    }

    /// Shows each record to `visitor`, in order. A decoder that never calls this pays nothing.
    pub fn for_each(&self, mut visitor: impl FnMut(&Record)) {
        match self.0 {
            Shown::Listed(records) => records.iter().for_each(visitor),
            Shown::Visited(records) => records.visit(&mut visitor),
        }
    }
}

impl fmt::Debug for Fetched<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fetched").finish_non_exhaustive()
    }
}

/// A record that can't be decoded, as it was read, with the cause.
#[derive(Debug, Clone)]
pub struct BadRecord(Box<(Record, Error)>);

impl BadRecord {
    /// Gives `error` back unless it is the record's own fault.
    #[cold]
    pub(super) fn new(record: &Record, error: Error) -> Result<Self> {
        if !error.kind().is_record_fault() {
            return Err(error);
        }
        Ok(Self(Box::new((record.clone(), error))))
    }

    /// The record, with its origin.
    pub fn record(&self) -> &Record {
        &self.0.0
    }

    /// Why it can't be decoded.
    pub fn error(&self) -> &Error {
        &self.0.1
    }

    /// The record and the error.
    pub fn into_parts(self) -> (Record, Error) {
        *self.0
    }
}
