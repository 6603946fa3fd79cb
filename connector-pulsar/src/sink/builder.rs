//! The settings of a sink.

use std::time::Duration;

use connector_base::{
    ByteSize, Result, async_trait,
    sink::{Sink, SinkClient},
};

use super::{Hashing, client::Client};
use crate::{
    Compression,
    settings::{ClientSettings, Mistake, client_setters, duration, normal_key, parse},
};

const KEYS: &str = "compression, hashing, linger, batch_records, batch_bytes";

/// Writes to a Pulsar topic, at least once and in order for each key.
///
/// A record's timestamp becomes the message's event time, and its headers become properties.
///
/// ```
/// use connector_pulsar::{Compression, PulsarSink};
///
/// let sink = PulsarSink::new("pulsar://localhost:6650", "orders").compression(Compression::Lz4);
/// ```
#[derive(Debug, Clone)]
pub struct PulsarSink {
    pub(crate) client: ClientSettings,
    pub(super) topic: String,
    pub(super) compression: Compression,
    pub(super) hashing: Hashing,
    pub(super) linger: Duration,
    pub(super) batch_records: usize,
    pub(super) batch_bytes: ByteSize,
    mistake: Mistake,
}

impl PulsarSink {
    /// Writes to `topic`, which must exist, in the cluster at `url`, like `pulsar://host:6650`.
    ///
    /// A topic is `name`, `tenant/namespace/name` or `persistent://tenant/namespace/name`.
    pub fn new(url: impl Into<String>, topic: impl Into<String>) -> Self {
        Self {
            client: ClientSettings::new(url.into()),
            topic: topic.into(),
            compression: Compression::default(),
            hashing: Hashing::default(),
            linger: Duration::from_millis(5),
            batch_records: 1000,
            batch_bytes: ByteSize::kib(128),
            mistake: Mistake::default(),
        }
    }

    /// How batches are compressed. Default: not at all.
    #[must_use]
    pub fn compression(mut self, compression: Compression) -> Self {
        self.compression = compression;
        self
    }

    /// How a key chooses its partition. Default: as Java's client does.
    #[must_use]
    pub fn hashing(mut self, hashing: Hashing) -> Self {
        self.hashing = hashing;
        self
    }

    /// How long a record may wait for its batch to fill. Default: 5 ms.
    #[must_use]
    pub fn linger(mut self, linger: Duration) -> Self {
        self.linger = linger;
        self
    }

    /// The most records in a batch. Default: 1,000.
    ///
    /// A batch mixes keys, so set 1 for a topic that is read with `Key_Shared` subscriptions.
    #[must_use]
    pub fn batch_records(mut self, records: usize) -> Self {
        self.batch_records = records;
        self
    }

    /// The most bytes in a batch, before compression. A larger record goes alone. Default: 128 KiB.
    #[must_use]
    pub fn batch_bytes(mut self, size: ByteSize) -> Self {
        self.batch_bytes = size;
        self
    }

    client_setters!();

    /// Changes a setting by its name, such as `compression`, `token_file` or `ca_file`. An unknown
    /// key or a wrong value is an error at connect.
    #[must_use]
    pub fn option(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        let key = key.into();
        let result = self.set(&normal_key(&key), &value.into());
        self.mistake.note(&key, result);
        self
    }

    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        match key {
            "compression" => self.compression = value.parse()?,
            "hashing" => self.hashing = value.parse()?,
            "linger" => self.linger = duration(value)?,
            "batch_records" => self.batch_records = parse(value, "a number of records")?,
            "batch_bytes" => self.batch_bytes = parse(value, "a size like 128KiB")?,
            _ => self.client.set(key, value, KEYS)?,
        }
        Ok(())
    }
}

#[async_trait]
impl Sink for PulsarSink {
    fn kind(&self) -> &'static str {
        "pulsar"
    }

    async fn connect(&self) -> Result<Box<dyn SinkClient>> {
        self.mistake.check()?;
        Ok(Box::new(Client::connect(self.clone()).await?))
    }
}
