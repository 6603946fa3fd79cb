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
