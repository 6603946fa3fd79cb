//! The settings of a source.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use connector_base::{
    Result, Start, Stop, TopicPartition, async_trait, config,
    source::{Source, SourceClient, SourceContext, Split},
};
use connector_net::{OAuthToken, TokenSource};
use regex::Regex;
use serde::Deserialize;

use super::{KafkaPartition, ReadPath, client::Client, options::KEYS};
use crate::{
    settings::{ClientPath, Options, refuse},
    topic::{KafkaPosition, partition_of},
};

/// Reads Kafka topics, with a split for each partition.
///
/// Positions live in the job's checkpoints, and the source can
/// [start from a consumer group's offsets](Self::start_from_group) and [report to it](Self::group).
/// Only a [shared](connector_base::Pipeline::share) job joins a group, and keeps its positions there.
///
/// ```
/// use connector_kafka::{KafkaSource, base::Start};
///
/// let source = KafkaSource::new("localhost:9092", ["orders", "refunds"])
///     .start(Start::Latest)
///     .group("billing")
///     .option("security.protocol", "SSL");
/// ```
///
/// Serde reads one from a map of `address`, `topics`, `start`, `stop`, the setters' keys of
/// [`option`](Self::option), and `options` with the native ones. Any other key is an error.
///
/// ```
/// let source: connector_kafka::KafkaSource = serde_json::from_str(
///     r#"{"address": "localhost:9092", "topics": ["orders"], "group": "billing",
///         "options": {"security.protocol": "SSL"}}"#,
/// )?;
/// # Ok::<(), serde_json::Error>(())
/// ```
///
/// # What is read
///
/// Only committed transactions are read, and "latest" is the start of the oldest open one. The
/// native setting `isolation.level=read_uncommitted` also gives aborted and open transactions. A
/// record whose timestamp is negative has none, and moves no watermark.
///
/// A bad checksum, length, count or compressed block is an error of kind `InvalidData` that gives
/// the offset. It comes after the records before it, and nothing is skipped.
///
/// # Membership of a group
///
/// These native settings act only in a shared job:
///
/// | Setting | Default | Meaning |
/// |---|---|---|
/// | `group.protocol` | `consumer` where the cluster has it on | `consumer` or `classic` forces that protocol |
/// | `session.timeout.ms` | 45 s | Classic only, where brokers allow 6 s and more. Under the consumer protocol the broker sets it, by default to 45 s |
/// | `heartbeat.interval.ms` | 3 s, or a third of the session if that is less | Classic only, and it must be less than the session. Under the consumer protocol the broker sets it, by default to 5 s |
/// | `group.remote.assignor` | The broker's | Consumer protocol only: `uniform`, or `range` to keep partitions of one number together |
///
/// A member that hears nothing from Kafka for a session stops reading, and joins again when it can.
/// Membership is never static, so `group.instance.id` has no effect, and racks play no part in the
/// assignment. A shared source refuses [`partitions`](Self::partitions), and a
/// [`group`](Self::group) other than the shared one.
///
/// A partition that another client reads has no watermark. In an aligned group it holds the job
/// back until its offset is seen to move, and from then on the job isn't aligned with it.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "super::options::SourceConfig")]
pub struct KafkaSource {
    pub(super) options: Options,
    pub(super) topics: Topics,
    /// `None` stands for all.
    pub(super) partitions: Option<BTreeSet<u32>>,
    pub(super) start: Start,
    pub(super) start_offsets: BTreeMap<(String, i32), i64>,
    stop: Option<Stop>,
    discovery_interval: Duration,
}

#[derive(Clone)]
pub(super) enum Topics {
    Named(BTreeSet<String>),
    /// A bad pattern is reported at connect, with every other bad setting.
    Matching(String, Result<Regex, regex::Error>),
}

impl std::fmt::Debug for Topics {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Named(names) => {
                let names: Vec<_> = names.iter().map(|name| config::quoted(name)).collect();
                write!(f, "Named({})", names.join(", "))
            }
            Self::Matching(pattern, _) => write!(f, "Matching({})", config::quoted(pattern)),
        }
    }
}

impl Topics {
    fn matching(pattern: String) -> Self {
        let whole = Regex::new(&pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$")));
        Self::Matching(pattern, whole)
    }
}

impl KafkaSource {
    /// Reads `topics` from the cluster at `address`: `host:port`, or several separated by commas.
    pub fn new(
        address: impl Into<String>,
        topics: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        let topics = topics.into_iter().map(Into::into).collect();
        Self::of(address.into(), Topics::Named(topics))
    }

    /// Reads every topic whose whole name matches the regular expression `pattern`, now or later.
    /// Kafka's internal topics are left out.
    pub fn matching(address: impl Into<String>, pattern: impl Into<String>) -> Self {
        Self::of(address.into(), Topics::matching(pattern.into()))
    }

    fn of(address: String, topics: Topics) -> Self {
        Self {
            options: Options::new(address),
            topics,
            partitions: None,
            start: Start::default(),
            start_offsets: BTreeMap::new(),
            stop: None,
            discovery_interval: Duration::from_secs(30),
        }
    }

    /// Reads only the partitions with these numbers, of each topic. Default: all, and those that
    /// are added later.
    ///
    /// A number that none of the topics has is refused. A checkpoint that has other partitions is
    /// refused too, unless dropping state is allowed.
    #[must_use]
    pub fn partitions(mut self, numbers: impl IntoIterator<Item = u32>) -> Self {
        let numbers = BTreeSet::from_iter(numbers);
        if numbers.is_empty() {
            self.options
                .wrong(refuse("the list of partitions to read is empty"));
        }
        self.partitions = Some(numbers);
        self
    }

    pub(super) fn reads_partition(&self, number: i32) -> bool {
        let chosen = self.partitions.as_ref();
        chosen.is_none_or(|chosen| chosen.contains(&number.cast_unsigned()))
    }

    /// Where to start when there is no checkpoint. Default: the earliest record.
    #[must_use]
    pub fn start(mut self, start: Start) -> Self {
        self.start = start;
        self
    }

    /// With no checkpoint, reads one partition, such as `orders-3`, from the record at `offset` on.
    /// It overrides the group's offset and [`start`](Self::start).
    #[must_use]
    pub fn start_from(mut self, split: impl Into<String>, offset: i64) -> Self {
        match partition_named(&split.into()) {
            Ok(partition) => {
                self.start_offsets.insert(partition, offset);
            }
            Err(mistake) => self.options.wrong(mistake),
        }
        self
    }

    /// Commits offsets to this consumer group after each checkpoint, so that lag monitors work.
    /// It is the native setting `group.id`.
    ///
    /// Kafka refuses these commits while the group has members of its own. That is logged, and the
    /// job goes on.
    #[must_use]
    pub fn group(self, group: impl Into<String>) -> Self {
        self.native("group.id", &group.into())
    }

    /// With no checkpoint, starts from the offsets that the [group](Self::group) has committed.
    /// A partition that has none follows [`start`](Self::start).
    #[must_use]
    pub fn start_from_group(self, enabled: bool) -> Self {
        self.native("start_from_group", &enabled.to_string())
    }

    /// Where the read ends. Default: the topics are followed for ever.
    ///
    /// Producers' timestamps needn't be sorted. A time that has passed ends each partition after its
    /// last record from before that time, so later records in between are read too. A time that is
    /// still to come is extended by the watermarks' out-of-orderness. It ends each partition at its
    /// first record that late, unless that is dated in the future, or once the time has passed on
    /// this machine's clock and the partition is caught up.
    ///
    /// To find the last record from before a time that has passed, the source reads ahead until
    /// 1,000 in a row are later than that time plus the out-of-orderness, or the log ends. A record
    /// counts as dated in the future if it is over 5 seconds ahead of this machine's clock.
    #[must_use]
    pub fn stop(mut self, stop: impl Into<Option<Stop>>) -> Self {
        self.stop = stop.into();
        self
    }

    /// How often to look for new topics and partitions. Default: 30 seconds.
    #[must_use]
    pub fn discovery_interval(mut self, interval: Duration) -> Self {
        self.discovery_interval = interval;
        self
    }

    /// Logs, counts and reads past records that were deleted before they were read. By default they
    /// are an error of kind `DataLoss`.
    ///
    /// | What happened | Where the read goes on |
    /// |---|---|
    /// | Retention or `DeleteRecords` removed unread records | At the start of the log |
    /// | The offset is past the end of the log | At its end |
    /// | A new leader's log was truncated below the offset | Where the two logs part |
    /// | The topic was deleted and made again | At the beginning of the new topic |
    /// | The topic was deleted while it was read, also one that a pattern matched | With the other topics |
    ///
    /// Truncation is found by leader epochs, from Kafka 2.4 on, also after a restore. A topic is
    /// told from its successor by its id, from Kafka 2.8 on. From 3.1 on, the direct path fetches
    /// by that id, so no record of the new topic gets through.
    #[must_use]
    pub fn skip_lost_records(self, enabled: bool) -> Self {
        self.native("skip_lost_records", &enabled.to_string())
    }

    /// Which client fetches records. Default: [`ReadPath::Auto`].
    #[must_use]
    pub fn read_path(self, path: ReadPath) -> Self {
        self.native("read.path", path.name())
    }

    /// Gives a setting as text. A later one overrides an earlier.
    ///
    /// A key is `pattern`, which stands for [`matching`](Self::matching), or the name of a setter
    /// other than `start`, `stop` and `oauth_tokens`. The value of `start_from` is `SPLIT=OFFSET,...`,
    /// and that of `partitions` is like `0,2,5-7`.
    ///
    /// Any other key is a native client setting, by librdkafka's name or Java's. One that is
    /// unknown, has a wrong value or would break a guarantee is an error at connect.
    ///
    /// Every connection has the `client.id` `connector`, unless you set one. The address given to
    /// [`new`](Self::new) overrides `bootstrap.servers`, unless it is empty. Values are left out of
    /// `Debug`. An unknown key may be part of a secret, so an error may name it only by its place.
    ///
    /// # Java's names
    ///
    /// | Java setting | Result |
    /// |---|---|
    /// | `sasl.jaas.config` | `PlainLoginModule`, `ScramLoginModule`, `OAuthBearerLoginModule` and `IAMLoginModule` are understood. Other modules are refused |
    /// | `ssl.protocol`, `ssl.enabled.protocols` | OpenSSL chooses the version, so a list without `TLSv1.2` is refused |
    /// | `max.request.size`, `buffer.memory`, `compression.CODEC.level`, `fetch.max.wait.ms`, `send.buffer.bytes`, `receive.buffer.bytes` | They are given librdkafka's names |
    /// | `interceptor.classes`, `partitioner.class`, a callback handler of your own | They run only in Java, and are refused |
    /// | Serializers, a schema registry's settings, those of polling, static membership, assignors and Java's metrics, and a producer's settings in a source or the reverse | They have no effect, and one log line lists them |
    ///
    /// # Keys and trust stores
    ///
    /// A store's own bytes tell its type, so `ssl.truststore.type` and `ssl.keystore.type` are
    /// ignored. For a store that is refused, the error gives the `keytool` command that converts
    /// it.
    ///
    /// - PEM works in a file or inline. An encrypted key takes `ssl.key.password`.
    /// - PKCS #12 works, unless it is encrypted with RC2, or encrypted with no MAC.
    /// - JKS works as a trust store, and is refused as a key store.
    /// - An intermediate authority is trusted without its root, as in Java. librdkafka needs the
    ///   root too.
    /// - A revocation list, in `ssl.crl.location`, selects librdkafka.
    ///
    /// # OAuth2
    ///
    /// With `sasl.oauthbearer.token.endpoint.url`, the connector gets tokens by the client
    /// credentials grant, and renews them before they expire.
    ///
    /// | What | Setting | Or in `sasl.jaas.config` |
    /// |---|---|---|
    /// | The client | `sasl.oauthbearer.client.id` and `sasl.oauthbearer.client.secret` | `clientId` and `clientSecret` |
    /// | Scopes | `sasl.oauthbearer.scope` | `scope` |
    /// | SASL extensions | `sasl.oauthbearer.extensions`, as `NAME=VALUE,...` | `extension_NAME` |
    /// | The endpoint's authorities, in place of the system's | `https.ca.location` (a file) or `https.ca.pem` | `ssl.truststore.location` and `ssl.truststore.password` |
    ///
    /// The id and the secret are sent by HTTP Basic authentication, and escaped first if
    /// `sasl.oauthbearer.header.urlencode=true`. A request may take 8 seconds and its reply 1 MiB,
    /// and redirects aren't followed. An issuer's refusal is final. If it is out of reach, or
    /// answers 408, 429 or 5xx, it is asked again, and the last token serves while it lasts.
    ///
    /// # Amazon MSK's IAM login
    ///
    /// It needs the cargo feature `msk-iam`. `sasl.mechanism=AWS_MSK_IAM` selects it, and so does a
    /// login module or callback handler of AWS's Java library. The connector signs a token that
    /// lasts 15 minutes, and presents it by OAUTHBEARER. The region is the one in the cluster's
    /// address, or else that of the profile or `AWS_REGION`.
    ///
    /// Credentials come from the chain of AWS's SDKs. `sasl.jaas.config` can choose others, with
    /// `awsProfileName`, or with `awsRoleArn` and optionally `awsRoleSessionName`,
    /// `awsRoleExternalId` and `awsStsRegion`. A profile that is named must exist. Its credentials
    /// win over those in the environment, and if it has none, the chain supplies them.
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

    /// Makes a source that names no topics read those that match `pattern`.
    pub(super) fn pattern(mut self, pattern: &str) -> Result<Self> {
        if let Topics::Named(names) = &self.topics
            && !names.is_empty()
        {
            return Err(refuse("a source takes topics or a pattern, not both"));
        }
        self.topics = Topics::matching(pattern.to_owned());
        Ok(self)
    }

    /// Takes [options](Self::option) from a Java properties file, which is read at connect.
    ///
    /// The file has Java's encoding: Latin-1, with `\uXXXX` escapes. One file can serve a source
    /// and a sink.
    #[must_use]
    pub fn properties_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.options.include(path.into());
        self
    }

    /// Authenticates by SASL OAUTHBEARER, with tokens from `callback`. Set `security.protocol` too.
    ///
    /// The callback is called for each of the connector's clients, and again before a token
    /// expires, so cache tokens in it. If its error is retryable, it is called again.
    ///
    /// ```
    /// # use connector_kafka::{KafkaSource, OAuthToken, base::{Result, Timestamp}};
    /// # async fn fetch_token() -> Result<(String, Timestamp)> { Ok((String::new(), Timestamp::now())) }
    /// let source = KafkaSource::new("kafka.example.com:9093", ["orders"])
    ///     .option("security.protocol", "SASL_SSL")
    ///     .oauth_tokens(|| async {
    ///         let (token, expires) = fetch_token().await?;
    ///         Ok(OAuthToken::new(token, expires))
    ///     });
    /// ```
    #[must_use]
    pub fn oauth_tokens<F>(mut self, callback: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<OAuthToken>> + Send + 'static,
    {
        self.options.tokens = Some(TokenSource::new(callback));
        self
    }
}

/// The topic and the number in a split's name.
pub(super) fn partition_named(split: &str) -> Result<(String, i32)> {
    if let Some(partition) = partition_of(split) {
        return Ok(partition);
    }
    let shown = config::quoted(split);
    Err(refuse(format!("{shown} is not a partition like orders-3")))
}

#[async_trait]
impl Source for KafkaSource {
    type Details = KafkaPartition;
    type Position = KafkaPosition;

    const POSITION_NAME: &'static str = "offset";

    fn kind(&self) -> &'static str {
        "kafka"
    }

    fn stop(&self) -> Option<Stop> {
        self.stop
    }

    fn discovery_interval(&self) -> Option<Duration> {
        Some(self.discovery_interval)
    }

    fn covers(&self, split: &Split<Self>) -> bool {
        if !self.reads_partition(split.details().partition()) {
            return false;
        }
        let topic = split.details().topic();
        match &self.topics {
            Topics::Named(names) => names.contains(topic),
            Topics::Matching(_, Ok(pattern)) => pattern.is_match(topic),
            Topics::Matching(_, Err(_)) => true,
        }
    }

    fn partition(split: &Split<Self>) -> TopicPartition {
        let details = split.details();
        TopicPartition::new(details.topic(), details.partition().try_into().ok())
    }

    fn offset(position: &KafkaPosition) -> Option<i64> {
        Some(position.offset())
    }

    fn next_position(position: &KafkaPosition) -> String {
        position.next_offset().to_string()
    }

    async fn connect(
        self: Arc<Self>,
        context: SourceContext,
    ) -> Result<Box<dyn SourceClient<Self>>> {
        Ok(Box::new(Client::connect(self, context).await?))
    }
}
