//! The settings of a sink.

use std::{fmt, path::PathBuf, sync::Arc, time::Duration};

use connector_base::{
    Record, Result, async_trait,
    sink::{Sink, SinkClient},
};
use serde::Deserialize;

use super::client::Client;
use crate::settings::{OAuthToken, Options, TokenSource};

/// Writes records to a Kafka topic, in order for each key.
///
/// Keys go to the partitions that Kafka's Java client would choose. Writes are idempotent, wait for
/// all in-sync replicas, and are retried for as long as the cluster is unavailable.
///
/// ```
/// use connector_kafka::{Compression, KafkaSink};
///
/// let sink = KafkaSink::new("localhost:9092", "invoices")
///     .compression(Compression::Zstd)
///     .exactly_once("billing");
/// ```
#[derive(Debug, Clone)]
pub struct KafkaSink {
    pub(super) options: Options,
    pub(super) topic: String,
    pub(super) linger: Duration,
    pub(super) topic_by: Option<Choice<String>>,
    pub(super) partition_by: Option<Choice<i32>>,
    pub(super) transactional_id: Option<String>,
}

type Choose<T> = dyn Fn(&Record) -> Option<T> + Send + Sync;

/// A function of the user's that chooses something for each record.
#[derive(Clone)]
pub(super) struct Choice<T>(pub(super) Arc<Choose<T>>);

impl<T> fmt::Debug for Choice<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<function>")
    }
}

/// How batches of records are compressed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Compression {
    /// Not at all.
    #[default]
    None,
    /// With gzip.
    Gzip,
    /// With Snappy.
    Snappy,
    /// With LZ4.
    Lz4,
    /// With Zstandard.
    Zstd,
}

impl KafkaSink {
    /// Writes to `topic`, which must exist, at `address`: `host:port`, or several separated by commas.
    pub fn new(address: impl Into<String>, topic: impl Into<String>) -> Self {
        Self {
            options: Options::new(address.into()),
            topic: topic.into(),
            linger: Duration::from_millis(5),
            topic_by: None,
            partition_by: None,
            transactional_id: None,
        }
    }

    /// Writes in transactions that commit with the job's checkpoints, so that a reader with
    /// `read_committed` sees each record once, whatever crashes.
    ///
    /// `id` is the `transactional.id`. It belongs to one job and its checkpoints: a second instance
    /// fences the first. The job records its commits in the topic `connector-progress-ID`, which
    /// is created if need be. The option `progress.topic` names another.
    #[must_use]
    pub fn exactly_once(mut self, id: impl Into<String>) -> Self {
        self.transactional_id = Some(id.into());
        self
    }

    /// Chooses each record's topic, which must exist. `None` means the sink's own.
    #[must_use]
    pub fn topic_by(
        mut self,
        choose: impl Fn(&Record) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        self.topic_by = Some(Choice(Arc::new(choose)));
        self
    }

    /// Chooses each record's partition. `None` leaves that to its key.
    #[must_use]
    pub fn partition_by(
        mut self,
        choose: impl Fn(&Record) -> Option<i32> + Send + Sync + 'static,
    ) -> Self {
        self.partition_by = Some(Choice(Arc::new(choose)));
        self
    }

    /// How long a record may wait for others to share its batch. A flush waits out at most 5 ms of
    /// it. Default: 5 ms. The option is `linger`.
    #[must_use]
    pub fn linger(mut self, linger: Duration) -> Self {
        self.linger = linger;
        self
    }

    /// How batches are compressed. Default: not at all. The option is `compression.type`.
    #[must_use]
    pub fn compression(self, compression: Compression) -> Self {
        let name = match compression {
            Compression::None => "none",
            Compression::Gzip => "gzip",
            Compression::Snappy => "snappy",
            Compression::Lz4 => "lz4",
            Compression::Zstd => "zstd",
        };
        self.option("compression.type", name)
    }

    /// Sets a native client setting, by librdkafka's name or Java's. A later one overrides an
    /// earlier. One that is unknown, or would break a guarantee, is an error at connect.
    #[must_use]
    pub fn option(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        let (key, value) = (key.into(), value.into());
        match key.as_str() {
            "linger" => self.options.duration(&key, &value, &mut self.linger),
            _ => self.options.set(key, value),
        }
        self
    }

    /// Takes [options](Self::option) from a Java properties file, which is read at connect.
    /// The option is `properties.file`.
    #[must_use]
    pub fn properties_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.options.include(path.into());
        self
    }

    /// Authenticates by SASL OAUTHBEARER, with tokens from `callback`. Set `security.protocol` too.
    #[must_use]
    pub fn oauth_tokens<F>(mut self, callback: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<OAuthToken>> + Send + 'static,
    {
        self.options.tokens = Some(TokenSource::new(callback));
        self
    }
}

#[async_trait]
impl Sink for KafkaSink {
    fn kind(&self) -> &'static str {
        "kafka"
    }

    fn is_transactional(&self) -> bool {
        self.transactional_id.is_some()
    }

    async fn connect(&self) -> Result<Box<dyn SinkClient>> {
        Ok(Box::new(Client::connect(self.clone()).await?))
    }
}
