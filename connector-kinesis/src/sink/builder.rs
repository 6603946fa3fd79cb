//! The settings of a sink.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use connector_base::{
    ByteSize, Error, ErrorKind, Record, Result,
    config::Setting,
    sink::{Sink, SinkClient},
};
use serde::Deserialize;

use super::{
    client::Client,
    options::KEYS,
    rate::Rates,
    routing::{Choice, Routing},
};
use crate::{
    connection::{Connection, connection_setters},
    stream::StreamId,
};

/// Writes to Kinesis at least once, within each shard's rate limit and in order per key.
///
/// A record's key is the partition key, and its value the data. A record with no key, or an empty
/// one, gets a random key. Kinesis has no place for a timestamp. Nor has it for headers or a null
/// value, which are an error without [`drop_headers`](Self::drop_headers) or
/// [`null_as_empty`](Self::null_as_empty).
///
/// ```
/// use connector_kinesis::KinesisSink;
///
/// let sink = KinesisSink::new("orders").region("eu-west-1").aggregate(true);
/// ```
///
/// Serde reads one from a map of `stream` and the keys of
/// [`option`](Self::option). Any other key is an error.
///
/// ```
/// let sink: connector_kinesis::KinesisSink = serde_json::from_str(
///     r#"{"stream": "orders", "region": "eu-west-1", "aggregate": true}"#,
/// )?;
/// # Ok::<(), serde_json::Error>(())
/// ```
///
/// # Limits
///
/// Each shard has its own queue, rate limit and back-off, and one `PutRecords` call in flight. Only
/// failed entries are sent again. A record's key and value may have 1 MiB, or up to 10 MiB if the
/// stream says so. The random key of a record with none has 8 characters, and readers see it.
///
/// The sink waits 30 seconds for a stream that has disappeared. If that had acknowledged records of
/// this run, the next checkpoint or the close fails as `DataLoss`, even if it has been made again.
///
/// # Sizing the producer's queue
///
/// About 100 kB for each shard keeps every shard busy at the default linger. So records of 200
/// bytes need a `queue_limit` of 500 for each shard, and the default `queue_bytes` covers 160
/// shards. A much longer queue adds no speed, and a checkpoint waits for it to drain.
///
/// By default `queue_limit` is 2,000 for each shard that is open at the start, or 10,000 with
/// aggregation, up to 50,000. With [`stream_by`](Self::stream_by) it is 50,000.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "super::options::SinkConfig")]
pub struct KinesisSink {
    stream: String,
    pub(super) connection: Connection,
    pub(super) routing: Routing,
    pub(super) rates: Rates,
    pub(super) linger: Duration,
    pub(super) aggregate: bool,
    pub(super) ordered: bool,
    drop_headers: bool,
    null_as_empty: bool,
    /// The first wrong option, reported at connect.
    mistake: Option<Error>,
}

impl KinesisSink {
    /// A sink whose records go to the stream with this name or ARN.
    pub fn new(stream: impl Into<String>) -> Self {
        let stream = stream.into();
        // A wrong name isn't kept, since it may be a URL with a password.
        let (stream, mistake) = match StreamId::parse(&stream) {
            Ok(_) => (stream, None),
            Err(error) => (String::new(), Some(error)),
        };
        Self {
            stream,
            connection: Connection::default(),
            routing: Routing::default(),
            rates: Rates::default(),
            linger: Duration::from_millis(100),
            aggregate: false,
            ordered: true,
            drop_headers: false,
            null_as_empty: false,
            mistake,
        }
    }

    connection_setters!();

    /// How long a record may wait for others to share its request. Default: 100 ms.
    #[must_use]
    pub fn linger(mut self, linger: Duration) -> Self {
        self.linger = linger;
        self
    }

    /// Packs small records into aggregates of up to 51,200 bytes, as the Kinesis Producer Library
    /// does. Every reader of the stream must then unpack them. Default: false.
    ///
    /// The Kinesis Client Library drops a whole aggregate if one of its records belongs to another
    /// shard. So if a shard is split while an aggregate is on its way, and its records then belong
    /// to both children, it is sent again. This crate's source sees those records twice.
    #[must_use]
    pub fn aggregate(mut self, aggregate: bool) -> Self {
        self.aggregate = aggregate;
        self
    }

    /// Whether records with one key are stored in order. Default: true.
    ///
    /// Order allows a key one record, or one aggregate, per round trip.
    #[must_use]
    pub fn ordered(mut self, ordered: bool) -> Self {
        self.ordered = ordered;
        self
    }

    /// How many records or aggregates a second this producer writes to one shard. Default: 1,000,
    /// the service's limit. Producers that share a stream should share the limit out.
    #[must_use]
    pub fn shard_records_per_second(mut self, records: u32) -> Self {
        self.rates.entries = records;
        self
    }

    /// How many bytes a second this producer writes to one shard. Default: 1 MB, the service's limit.
    #[must_use]
    pub fn shard_bytes_per_second(mut self, bytes: ByteSize) -> Self {
        self.rates.bytes = bytes;
        self
    }

    /// The partition key of records that have none. They then all go to one shard, in order.
    #[must_use]
    pub fn default_partition_key(mut self, key: impl Into<String>) -> Self {
        self.routing.default_key = Some(key.into());
        self
    }

    /// Writes each record's key in Base64, for keys that aren't UTF-8. Default: false, which
    /// refuses such a record.
    #[must_use]
    pub fn base64_keys(mut self, encode: bool) -> Self {
        self.routing.base64_keys = encode;
        self
    }

    /// Writes a record that has headers without them. Default: false, which fails at such a record.
    #[must_use]
    pub fn drop_headers(mut self, drop: bool) -> Self {
        self.drop_headers = drop;
        self
    }

    /// Writes a null value as an empty one. Default: false, which fails at such a record.
    #[must_use]
    pub fn null_as_empty(mut self, convert: bool) -> Self {
        self.null_as_empty = convert;
        self
    }

    /// Chooses a record's partition key. With `None` the record's own key is used.
    ///
    /// It is called more than once for a record, and must give the same answer each time.
    #[must_use]
    pub fn partition_key_by(
        mut self,
        choose: impl Fn(&Record) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        self.routing.partitioner = Some(Choice(Arc::new(choose)));
        self
    }

    /// Chooses the hash key that picks a record's shard. With `None` it is the partition key's MD5.
    ///
    /// It is called more than once for a record, and must give the same answer each time.
    #[must_use]
    pub fn hash_key_by(
        mut self,
        choose: impl Fn(&Record) -> Option<u128> + Send + Sync + 'static,
    ) -> Self {
        self.routing.hash_key = Some(Choice(Arc::new(choose)));
        self
    }

    /// Chooses a record's stream, by name or ARN, in the same region. With `None` it is the default
    /// stream.
    ///
    /// It is called more than once for a record, and must give the same answer each time.
    ///
    /// It may choose up to 10,000 streams. A process opens ten new ones a second, since an account
    /// may describe streams only 20 times a second. A new stream's size limit isn't known at first,
    /// so the error for a record that is too large may come from the background. Among more than 40
    /// streams, a deletion may be reported some checkpoints later.
    #[must_use]
    pub fn stream_by(
        mut self,
        choose: impl Fn(&Record) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        self.routing.stream = Some(Choice(Arc::new(choose)));
        self
    }

    /// Gives a setting as text. An unknown key or a wrong value is an error at connect.
    ///
    /// A key is the name of a setter, other than `credentials`, the escape hatches and those that
    /// take a function.
    #[must_use]
    pub fn option(mut self, key: impl AsRef<str>, value: impl AsRef<str>) -> Self {
        if let Err(mistake) = KEYS.set(&mut self, key.as_ref(), value.as_ref()) {
            self.mistake.get_or_insert(mistake);
        }
        self
    }

    /// Refuses a record that would lose a part in Kinesis, unless the user has allowed that.
    ///
    /// The fault is the job's and not the record's: setting these aside might leave none to write.
    pub(super) fn check_carried(&self, record: &Record) -> Result<()> {
        let message = if !record.headers().is_empty() && !self.drop_headers {
            let allow = Setting::option("drop_headers").value(true);
            format!("Kinesis can't carry a record's headers: to leave them out, use {allow}")
        } else if record.value().is_none() && !self.null_as_empty {
            let allow = Setting::option("null_as_empty").value(true);
            format!("Kinesis can't carry a null value: to write an empty one, use {allow}")
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Config, message))
    }

    fn check(&self) -> Result<()> {
        if let Some(error) = &self.mistake {
            return Err(error.clone());
        }
        if self.rates.entries == 0 || self.rates.bytes.as_u64() == 0 {
            let message = "the rate limits of a Kinesis shard must be above zero";
            return Err(Error::new(ErrorKind::Config, message));
        }
        self.routing.check()
    }
}

#[async_trait]
impl Sink for KinesisSink {
    fn kind(&self) -> &'static str {
        crate::KIND
    }

    async fn connect(&self) -> Result<Box<dyn SinkClient>> {
        self.check()?;
        let stream = StreamId::parse(&self.stream)?;
        let api = self.connection.open(&stream).await?;
        let client = Client::connect(self.clone(), api, stream).await?;
        Ok(Box::new(client))
    }
}
