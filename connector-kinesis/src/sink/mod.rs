//! Writing to a stream: a lane per shard.

mod client;
mod destination;
mod rate;
mod request;
mod routing;
mod shard_map;
#[cfg(test)]
mod tests;
mod warnings;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use connector_base::{
    ByteSize, Error, ErrorKind, Record, Result,
    sink::{Sink, SinkClient},
};

use self::{
    rate::Rates,
    routing::{Choice, Routing},
};
use crate::{
    connection::{Connection, connection_setters},
    options,
    stream::StreamId,
};

/// Writes to Kinesis at least once, within each shard's rate limit and in order per key.
///
/// A record's key is the partition key, and its value the data. A record with no key, or an empty
/// one, gets a random key. Kinesis has no place for headers or a timestamp, and stores a null value
/// as an empty one.
///
/// ```
/// use connector_kinesis::KinesisSink;
///
/// let sink = KinesisSink::new("orders").region("eu-west-1").aggregate(true);
/// ```
#[derive(Debug, Clone)]
pub struct KinesisSink {
    stream: String,
    connection: Connection,
    routing: Routing,
    rates: Rates,
    linger: Duration,
    aggregate: bool,
    ordered: bool,
    /// The first wrong option, reported at connect.
    wrong_option: Option<Error>,
}

impl KinesisSink {
    /// A sink whose records go to the stream with this name or ARN.
    pub fn new(stream: impl Into<String>) -> Self {
        Self {
            stream: stream.into(),
            connection: Connection::default(),
            routing: Routing::default(),
            rates: Rates::default(),
            linger: Duration::from_millis(100),
            aggregate: false,
            ordered: true,
            wrong_option: None,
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
    #[must_use]
    pub fn stream_by(
        mut self,
        choose: impl Fn(&Record) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        self.routing.stream = Some(Choice(Arc::new(choose)));
        self
    }

    /// A setting as text. An unknown key or a wrong value is an error at connect.
    ///
    /// The keys are `aggregate`, `ordered`, `linger`, `default_partition_key`, `base64_keys`,
    /// `shard_records_per_second`, `shard_bytes_per_second`, `region`, `endpoint`, `profile` and
    /// `request_timeout`.
    #[must_use]
    pub fn option(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        if let Err(error) = self.set_option(&options::normalize(&key.into()), &value.into()) {
            self.wrong_option.get_or_insert(error);
        }
        self
    }

    fn set_option(&mut self, key: &str, value: &str) -> Result<()> {
        match key {
            "aggregate" => self.aggregate = options::flag(key, value)?,
            "ordered" => self.ordered = options::flag(key, value)?,
            "linger" => self.linger = options::duration(key, value)?,
            "default_partition_key" => self.routing.default_key = Some(value.into()),
            "base64_keys" => self.routing.base64_keys = options::flag(key, value)?,
            "shard_records_per_second" => {
                self.rates.entries = options::parse(key, value, "a whole number")?;
            }
            "shard_bytes_per_second" => {
                self.rates.bytes = options::parse(key, value, "a size like 500kB")?;
            }
            _ if self.connection.set_option(key, value)? => {}
            _ => {
                let known = "aggregate, ordered, linger, default_partition_key, base64_keys, \
                             shard_records_per_second, shard_bytes_per_second";
                return Err(options::unknown(key, known));
            }
        }
        Ok(())
    }

    fn check(&self) -> Result<()> {
        if let Some(error) = &self.wrong_option {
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
        let client = client::Client::connect(self.clone(), api, stream).await?;
        Ok(Box::new(client))
    }
}
