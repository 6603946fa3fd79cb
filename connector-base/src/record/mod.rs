//! The record that sources give and sinks take.
//!
//! A connector makes a [`Record`] from views into what its server sent. The reader then gives it an
//! [`Origin`], which names its split and position, and it travels unchanged from `source` to
//! `sink`. A [`JsonField`] reads its time or its key from a value that is JSON.

mod json;
mod origin;
mod position;
mod record_origin;

use std::{any::Any, fmt, sync::Arc};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind, Result, SplitId, Timestamp};
pub use json::JsonField;
pub(crate) use origin::{Locator, Origin, Unwrap, Wrappers};
pub use position::Position;
pub(crate) use position::{AnyPosition, Decoder, unstorable};
pub use record_origin::RecordOrigin;

/// The header in which a record that was set aside carries the cause.
pub(crate) const ERROR_HEADER: &str = "connector.error";

/// A key, a value, headers and a timestamp, and where they were read.
///
/// A null key or value differs from an empty one. Cloning copies no payload. The bytes of a record
/// that was read are a view into its fetch, so copy what you keep for long; a producer sees to
/// that for the records in its queue. Equality ignores the split and position.
#[derive(Clone, Default)]
pub struct Record {
    key: Option<Bytes>,
    value: Option<Bytes>,
    headers: Box<[Header]>,
    // Two fields in place of an `Option`, so that the flag shares a word with `index`.
    millis: i64,
    timed: bool,
    index: u32,
    origin: Option<Arc<Origin>>,
}

/// One header of a record. Keys may repeat, and their order is kept.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Header {
    key: Bytes,
    value: Option<Bytes>,
}

impl Header {
    /// A header with a value.
    pub fn new(key: impl Into<Bytes>, value: impl Into<Bytes>) -> Self {
        Self::from_parts(key, Some(value.into()))
    }

    /// A header whose value may be null.
    pub fn from_parts(key: impl Into<Bytes>, value: Option<Bytes>) -> Self {
        let key = key.into();
        Self { key, value }
    }

    /// The key. It is usually UTF-8, but servers don't check.
    pub fn key(&self) -> &Bytes {
        &self.key
    }

    /// The value, unless it is null.
    pub fn value(&self) -> Option<&Bytes> {
        self.value.as_ref()
    }
}

impl Record {
    /// A record with this value and nothing else.
    #[inline]
    pub fn new(value: impl Into<Bytes>) -> Self {
        Self::from_parts(None, Some(value.into()), None)
    }

    /// A record in which any part may be absent.
    #[inline]
    pub fn from_parts(
        key: Option<Bytes>,
        value: Option<Bytes>,
        timestamp: Option<Timestamp>,
    ) -> Self {
        Self {
            key,
            value,
            headers: Box::default(),
            millis: timestamp.map_or(0, Timestamp::as_millis),
            timed: timestamp.is_some(),
            index: 0,
            origin: None,
        }
    }

    /// Replaces the key.
    #[must_use]
    pub fn with_key(mut self, key: impl Into<Bytes>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Makes the key null.
    #[must_use]
    pub fn without_key(mut self) -> Self {
        self.key = None;
        self
    }

    /// Replaces the value.
    #[must_use]
    pub fn with_value(mut self, value: impl Into<Bytes>) -> Self {
        self.value = Some(value.into());
        self
    }

    /// Replaces or removes the timestamp.
    #[must_use]
    #[inline]
    pub fn with_timestamp(mut self, timestamp: impl Into<Option<Timestamp>>) -> Self {
        self.set_timestamp(timestamp.into());
        self
    }

    /// Adds a header after the others.
    ///
    /// ```
    /// use connector_base::{Header, Record};
    ///
    /// let record = Record::new("pears").with_header("a", "1").with_header("a", "2");
    /// assert_eq!(record.headers(), [Header::new("a", "1"), Header::new("a", "2")]);
    /// ```
    #[must_use]
    pub fn with_header(self, key: impl Into<Bytes>, value: impl Into<Bytes>) -> Self {
        let mut headers = self.headers().to_vec();
        headers.push(Header::new(key, value));
        self.with_headers(headers)
    }

    /// Replaces the headers.
    #[must_use]
    pub fn with_headers(mut self, headers: impl IntoIterator<Item = Header>) -> Self {
        self.headers = headers.into_iter().collect();
        self
    }

    /// The key, unless it is null.
    #[inline]
    pub fn key(&self) -> Option<&Bytes> {
        self.key.as_ref()
    }

    /// The value, unless it is null.
    #[inline]
    pub fn value(&self) -> Option<&Bytes> {
        self.value.as_ref()
    }

    /// The headers, in order.
    #[inline]
    pub fn headers(&self) -> &[Header] {
        &self.headers
    }

    /// The event time: what the source's time extractor gave, or else the system's own timestamp.
    #[inline]
    pub fn timestamp(&self) -> Option<Timestamp> {
        self.timed.then_some(Timestamp::from_millis(self.millis))
    }

    /// Where the record was read: its topic, partition and offset, and the server's own timestamp.
    /// It stays through any change of the key, the value, the headers or the timestamp.
    #[inline]
    pub fn origin(&self) -> Option<RecordOrigin<'_>> {
        let run = self.origin.as_deref()?;
        Some(RecordOrigin::new(run, self.index as usize))
    }

    /// The split that the record was read from.
    ///
    /// It is `None` for a record that you made. A split's name is like `orders-3` in Kafka and
    /// `shardId-000000000003` in Kinesis. In Pulsar it is like `orders-partition-3`, after
    /// `tenant/namespace/` outside `public/default`. A file's is its path in the folder.
    #[inline]
    pub fn split(&self) -> Option<&SplitId> {
        self.origin.as_deref().map(Origin::split)
    }

    /// Where the record stands in its split, as its system writes it: an offset, a line number.
    pub fn position(&self) -> Option<&dyn fmt::Display> {
        self.origin.as_deref()?.display(self.index as usize)
    }

    /// The position as the source's own type, such as Kafka's. `None` for another source's record.
    ///
    /// The types are `KafkaPosition`, `KinesisPosition`, `PulsarPosition` and `FilePosition`.
    pub fn position_as<P: Any>(&self) -> Option<&P> {
        self.origin.as_deref()?.typed(self.index as usize)
    }

    /// The bytes in the key, the value and the headers.
    #[inline]
    pub fn size(&self) -> usize {
        let len = |bytes: &Option<Bytes>| bytes.as_ref().map_or(0, Bytes::len);
        let header_size = |header: &Header| header.key.len() + len(&header.value);
        let headers: usize = self.headers.iter().map(header_size).sum();
        len(&self.key) + len(&self.value) + headers
    }

    /// A record whose value is `value` as JSON.
    ///
    /// ```
    /// use connector_base::Record;
    ///
    /// let record = Record::from_json(&("pears", 2))?.with_key("ada");
    /// assert_eq!(record.json::<(&str, u32)>()?, ("pears", 2));
    /// # Ok::<(), connector_base::Error>(())
    /// ```
    pub fn from_json<T: Serialize + ?Sized>(value: &T) -> Result<Self> {
        match serde_json::to_vec(value) {
            Ok(json) => Ok(Self::new(json)),
            Err(cause) => Err(invalid("a value can't be written as JSON", cause)),
        }
    }

    /// Reads the value as JSON. A null value reads as JSON's `null`, so an `Option` takes it.
    ///
    /// The error is of kind [`InvalidData`](ErrorKind::InvalidData), and names the record's split
    /// and position.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        let text = self.value().map_or(&b"null"[..], |value| value);
        serde_json::from_slice(text)
            .map_err(|cause| self.locate(invalid("the value isn't the expected JSON", cause)))
    }

    /// Says in `error` where this record was read, if it was.
    #[must_use]
    pub fn locate(&self, error: Error) -> Error {
        let (Some(split), Some(position)) = (self.split(), self.position()) else {
            return error;
        };
        error.context(format_args!("at {position}")).in_split(split)
    }

    /// The server's timestamp of a record that no step has seen, found with no decoding.
    pub(crate) fn time_as_read(&self) -> Option<Timestamp> {
        match &self.origin {
            Some(origin) if !origin.is_encoded() => origin.time(self.index as usize).time(),
            _ => self.timestamp(),
        }
    }

    /// The memory that the record takes in a buffer.
    #[inline]
    pub(crate) fn footprint(&self) -> usize {
        size_of::<Self>() + size_of_val(&*self.headers) + self.size()
    }

    #[inline]
    pub(crate) fn set_timestamp(&mut self, timestamp: Option<Timestamp>) {
        self.millis = timestamp.map_or(0, Timestamp::as_millis);
        self.timed = timestamp.is_some();
    }

    #[inline]
    pub(crate) fn set_origin(&mut self, origin: Arc<Origin>, index: u32) {
        self.origin = Some(origin);
        self.index = index;
    }

    #[inline]
    pub(crate) fn shared_origin(&self) -> Option<&Origin> {
        self.origin.as_deref()
    }

    /// Copies the payload, so that it no longer keeps a larger buffer alive.
    pub(crate) fn detach(&mut self) {
        self.replace_parts(|bytes| Bytes::copy_from_slice(&bytes));
    }

    /// Copies the payload and the position, so that the record holds nothing of its fetch.
    pub(crate) fn leave_fetch(&mut self) {
        self.detach();
        if let Some(origin) = self.shared_origin() {
            let own = origin.only(self.index as usize);
            self.set_origin(Arc::new(own), 0);
        }
    }

    /// Passes the key, the value and each part of each header through `replace`.
    pub(crate) fn replace_parts(&mut self, replace: impl Fn(Bytes) -> Bytes) {
        let replace_part = |part: &mut Bytes| *part = replace(std::mem::take(part));
        if let Some(key) = &mut self.key {
            replace_part(key);
        }
        if let Some(value) = &mut self.value {
            replace_part(value);
        }
        for header in &mut self.headers {
            replace_part(&mut header.key);
            if let Some(value) = &mut header.value {
                replace_part(value);
            }
        }
    }
}

fn invalid(message: &str, cause: serde_json::Error) -> Error {
    Error::new(ErrorKind::InvalidData, message).with_source(cause)
}

impl PartialEq for Record {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
            && self.value == other.value
            && self.headers == other.headers
            && self.timestamp() == other.timestamp()
    }
}

impl Eq for Record {}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record")
            .field("key", &self.key)
            .field("value", &self.value)
            .field("headers", &self.headers)
            .field("timestamp", &self.timestamp())
            .field("split", &self.split())
            .field("position", &self.position().map(ToString::to_string))
            .finish()
    }
}
