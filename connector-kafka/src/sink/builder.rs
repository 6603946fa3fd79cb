//! The settings of a sink.

use std::{fmt, path::PathBuf, str::FromStr, sync::Arc, time::Duration};

use connector_base::{
    Error, Record, Result, Timestamp, async_trait, config,
    sink::{Sink, SinkClient, Transactions},
};
use connector_net::{OAuthToken, TokenSource};
use serde::Deserialize;

use super::{WritePath, client::Client, member, options::KEYS, sharing::SharedTransaction};
use crate::settings::{ClientPath, Options, Settings};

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
///
/// Serde reads one from a map of `address`, `topic`, the setters' keys of
/// [`option`](Self::option), and `options` with the native ones. Any other key is an error.
///
/// ```
/// let sink: connector_kafka::KafkaSink = serde_json::from_str(
///     r#"{"address": "localhost:9092", "topic": "invoices", "compression": "zstd",
///         "options": {"security.protocol": "SSL"}}"#,
/// )?;
/// # Ok::<(), serde_json::Error>(())
/// ```
///
/// # Records
///
/// Order also holds within each partition, unless partitions are added while the sink runs. A
/// record with no timestamp is stored with the current time, and one from before 1970 is refused. A
/// record for a topic or a partition that doesn't exist fails the job as `NotFound`.
///
/// The size limit is the `max.message.bytes` of the record's topic, or 1,048,588 bytes if the user
/// may not read the topic's settings. The option `message.max.bytes` overrides it. A record over
/// that limit, less 100 bytes and 10 for each header, is refused as `TooLarge` before it is queued.
/// With compression, one of up to 64 MiB is stored if it fits once compressed.
///
/// When a broker rejects a record, the error gives its size, position and timestamp. The other
/// records of its batch are sent again, in order.
///
/// # A deleted topic
///
/// Before each checkpoint counts, and at the close, the sink compares the id of every topic that it
/// has written to. If one was deleted, or deleted and made again, the job fails as `DataLoss`. A
/// topic that [`topic_by`](Self::topic_by) chose may be deleted once a checkpoint has passed its
/// last record. Brokers before 2.8 have no ids, so there a topic that was made again goes
/// unnoticed.
#[derive(Clone, Deserialize)]
#[serde(try_from = "super::options::SinkConfig")]
pub struct KafkaSink {
    pub(super) options: Options,
    pub(super) topic: String,
    pub(super) linger: Duration,
    pub(super) topic_by: Option<Choice<String>>,
    pub(super) partition_by: Option<Choice<i32>>,
    /// Whether `partition_by` gives the partition that a record came from.
    pub(super) keep_partitions: bool,
    pub(super) transactional_id: Option<String>,
    /// What a member of a group adds to that id.
    pub(super) member_suffix: Option<String>,
    pub(super) stamp_current_time: bool,
    pub(super) allow_expired_records: bool,
}

impl fmt::Debug for KafkaSink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KafkaSink")
            .field("options", &self.options)
            .field("topic", &format_args!("{}", config::quoted(&self.topic)))
            .field("linger", &self.linger)
            .field("topic_by", &self.topic_by)
            .field("partition_by", &self.partition_by)
            .field("keep_partitions", &self.keep_partitions)
            .field("transactional_id", &self.transactional_id)
            .field("stamp_current_time", &self.stamp_current_time)
            .field("allow_expired_records", &self.allow_expired_records)
            .finish()
    }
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
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Deserialize)]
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

impl Compression {
    const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    /// The one that `settings` name.
    pub(super) fn of(settings: &Settings) -> Self {
        let name = settings.get("compression.type");
        name.and_then(|name| name.parse().ok()).unwrap_or_default()
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Gzip => "gzip",
            Self::Snappy => "snappy",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        }
    }
}

impl FromStr for Compression {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let choices = Self::ALL.map(|compression| (compression.name(), compression));
        config::one_of(text, "a compression", &choices)
    }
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
            keep_partitions: false,
            transactional_id: None,
            member_suffix: None,
            stamp_current_time: false,
            allow_expired_records: false,
        }
    }

    /// Writes in transactions that commit with the job's checkpoints, so that a reader with
    /// `read_committed` sees each record once, whatever crashes.
    ///
    /// `id` is the `transactional.id`. It belongs to one job and its checkpoints: a second instance
    /// fences the first. The job's other outputs on the same cluster and login share the transaction.
    ///
    /// In a [shared](connector_base::Pipeline::share) job the transactions commit the group's
    /// offsets, and each member writes under an id of its own that begins with `id`.
    ///
    /// The sink writes through a `Pipeline` or a `TransactionalProducer`, never a shared
    /// `Producer`. Sending stops for about four round trips at each commit, beside the time to
    /// store the checkpoint. A sink that is dropped aborts its transaction.
    ///
    /// A running job whose transaction is lost restores by itself, unless another copy has taken
    /// over. Each step of a restore waits for the cluster for at most 90 seconds.
    ///
    /// # Hanging transactions
    ///
    /// Kafka may leave a transaction open in a partition that had no leader when it ended. The job
    /// looks for one after each commit, and before and after it fences at a restore. It writes
    /// nothing while a partition has no leader to ask.
    ///
    /// | Situation | Result |
    /// |---|---|
    /// | The user may not alter the cluster, which ending one needs | The job stops as `Authentication`, and says which way it was decided. An aborted one can also be ended with `kafka-transactions.sh abort` |
    /// | Another client has taken the id since | The job stops as `CorruptState`, with the partition and the offset. The topic `__transaction_state` shows the outcome |
    /// | The user may not read an output | The job can't tell whose transaction is open there. It waits until all that were open have ended, and fails after 90 s. It does so at a restore, and at a commit if the partition is new to it or has changed its leader |
    /// | Only librdkafka can log in, as with Kerberos | The job waits in the same way, at a restore and after every commit. So another writer's transactions in an output slow it down |
    /// | A topic that `topic_by` chose | It is checked after each commit, and after a restore just before the first write to it. If the job restores again before that, the outcome is forgotten |
    /// | Brokers before Kafka 3.0 | They can't be asked, and nothing is checked |
    #[must_use]
    pub fn exactly_once(mut self, id: impl Into<String>) -> Self {
        self.transactional_id = Some(id.into());
        self
    }

    /// The topic in which an [exactly-once](Self::exactly_once) job records its commits. It is
    /// created if need be. Default: `connector-progress-ID`.
    ///
    /// It gets one partition, compaction, the output's replicas and `min.insync.replicas`, and
    /// segments of 50 MiB. The last two are left out if the cluster refuses them. If you create it,
    /// do the same. A shared job refuses this setting, since the group's offsets are its progress.
    #[must_use]
    pub fn progress_topic(self, topic: impl Into<String>) -> Self {
        self.native("progress_topic", &topic.into())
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
        self.keep_partitions = false;
        self
    }

    /// Writes each record to the partition of the number that it [came from](Record::origin), in
    /// place of [`partition_by`](Self::partition_by). Default: `false`.
    ///
    /// A job is refused before it writes if the topic has too few partitions, or replaces
    /// timestamps with the broker's own.
    #[must_use]
    pub fn keep_partitions(mut self, enabled: bool) -> Self {
        if enabled {
            self = self.partition_by(|record| record.origin()?.partition()?.try_into().ok());
        } else if self.keep_partitions {
            self.partition_by = None;
        }
        self.keep_partitions = enabled;
        self
    }

    /// How long a record may wait for others to share its batch. A flush ends the wait, but for up
    /// to 5 ms on librdkafka's path. Default: 5 ms.
    #[must_use]
    pub fn linger(mut self, linger: Duration) -> Self {
        self.linger = linger;
        self
    }

    /// How batches are compressed. Default: not at all. It is the native `compression.type`.
    #[must_use]
    pub fn compression(self, compression: Compression) -> Self {
        self.native("compression.type", compression.name())
    }

    /// Stores every record with the current time, in place of its own timestamp. Default: `false`.
    #[must_use]
    pub fn stamp_current_time(mut self, enabled: bool) -> Self {
        self.stamp_current_time = enabled;
        self
    }

    /// Writes records that are older than the topic's retention even to a partition that has no
    /// newer one, where Kafka deletes them within minutes. Default: `false`, which fails the job.
    ///
    /// Either way, an old record among current ones is stored. If it has no key, it goes to a
    /// partition that has current records. The check uses this machine's clock, and is left out if
    /// the user lacks `DescribeConfigs` on the topic.
    #[must_use]
    pub fn allow_expired_records(mut self, enabled: bool) -> Self {
        self.allow_expired_records = enabled;
        self
    }

    /// Which client writes the records. Default: [`WritePath::Auto`].
    #[must_use]
    pub fn write_path(self, path: WritePath) -> Self {
        self.native("write.path", path.name())
    }

    /// The timestamp that `record` is stored with. `None` is the current time.
    #[inline]
    pub(super) fn time_of(&self, record: &Record) -> Option<Timestamp> {
        record.timestamp().filter(|_| !self.stamp_current_time)
    }

    /// Gives a setting as text. A later one overrides an earlier.
    ///
    /// A key is the name of a setter, other than those that take a function.
    ///
    /// Any other key is a native client setting, by librdkafka's name or Java's. One that is
    /// unknown, has a wrong value or would break a guarantee is an error at connect.
    ///
    /// [`KafkaSource::option`](crate::KafkaSource::option) describes logins, stores and Java's
    /// names, and [`WritePath`] the settings for writing.
    #[must_use]
    pub fn option(mut self, key: impl AsRef<str>, value: impl AsRef<str>) -> Self {
        let key = key.as_ref();
        if !KEYS.has(key) {
            return self.native(key, value.as_ref());
        }
        if let Err(mistake) = KEYS.set(&mut self, key, value.as_ref()) {
            self.options.wrong(mistake);
        }
        self
    }

    /// Gives a setting its place among the native ones, where a properties file may override it.
    fn native(mut self, key: &str, value: &str) -> Self {
        self.options.set_checked(key, value);
        self
    }

    /// Takes [options](Self::option) from a Java properties file, which is read at connect.
    #[must_use]
    pub fn properties_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.options.include(path.into());
        self
    }

    /// Authenticates by SASL OAUTHBEARER, with tokens from `callback`. Set `security.protocol` too.
    ///
    /// [`KafkaSource::oauth_tokens`](crate::KafkaSource::oauth_tokens) says when it is called.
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

    fn for_member(&self, name: &str) -> Result<Option<Box<dyn Sink>>> {
        if self.transactional_id.is_none() {
            return Ok(None);
        }
        let mut sink = self.clone();
        sink.member_suffix = Some(member::id_suffix(name));
        Ok(Some(Box::new(sink)))
    }

    async fn connect(&self) -> Result<Box<dyn SinkClient>> {
        Ok(Box::new(Client::connect(self.clone()).await?))
    }

    async fn join(&self, transaction: &dyn Transactions) -> Result<Option<Box<dyn SinkClient>>> {
        let shared = transaction.shared();
        let Some(Ok(shared)) = shared.map(Arc::downcast::<SharedTransaction>) else {
            return Ok(None);
        };
        match Client::join(self.clone(), &shared).await? {
            Some(client) => Ok(Some(Box::new(client))),
            None => Ok(None),
        }
    }
}
