//! The settings of a source.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use connector_base::{
    Result, Start, Stop, async_trait,
    source::{Source, SourceClient, SourceContext, Split},
};
use regex::Regex;

use super::{KafkaPartition, KafkaPosition, ReadPath, client::Client};
use crate::settings::{OAuthToken, Options, TokenSource};

/// Reads Kafka topics, with a split for each partition.
///
/// Positions live in the job's checkpoints. The source never joins a consumer group, though it can
/// [start from one's offsets](Self::start_from_group) and [report to it](Self::group).
///
/// ```
/// use connector_kafka::{KafkaSource, base::Start};
///
/// let source = KafkaSource::new("localhost:9092", ["orders", "refunds"])
///     .start(Start::Latest)
///     .group("billing")
///     .option("security.protocol", "SSL");
/// ```
#[derive(Debug, Clone)]
pub struct KafkaSource {
    pub(super) options: Options,
    pub(super) topics: Topics,
    pub(super) start: Start,
    pub(super) start_offsets: BTreeMap<(String, i32), i64>,
    stop: Option<Stop>,
    discovery_interval: Duration,
}

#[derive(Debug, Clone)]
pub(super) enum Topics {
    Named(BTreeSet<String>),
    /// A bad pattern is reported at connect, with every other bad setting.
    Matching(String, Result<Regex, regex::Error>),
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
            start: Start::default(),
            start_offsets: BTreeMap::new(),
            stop: None,
            discovery_interval: Duration::from_secs(30),
        }
    }

    /// Where to start when there is no checkpoint. Default: the earliest record.
    #[must_use]
    pub fn start(mut self, start: Start) -> Self {
        self.start = start;
        self
    }

    /// The offset of the first record to read from one partition, when there is no checkpoint.
    /// It overrides the group's offset and [`start`](Self::start).
    #[must_use]
    pub fn start_offset(mut self, topic: impl Into<String>, partition: i32, offset: i64) -> Self {
        self.start_offsets.insert((topic.into(), partition), offset);
        self
    }

    /// Commits offsets to this consumer group after each checkpoint, so that lag monitors work.
    /// The option is `group.id`.
    #[must_use]
    pub fn group(self, group: impl Into<String>) -> Self {
        self.option("group.id", group)
    }

    /// With no checkpoint, starts from the offsets that the [group](Self::group) has committed.
    /// A partition that has none follows [`start`](Self::start). The option is `start_from_group`.
    #[must_use]
    pub fn start_from_group(self, enabled: bool) -> Self {
        self.option("start_from_group", enabled.to_string())
    }

    /// Where the read ends. Default: the topics are followed for ever.
    ///
    /// A time that is still to come ends each partition at its first record of that time or later,
    /// or once the time has passed on this machine's clock and the partition is caught up.
    #[must_use]
    pub fn stop(mut self, stop: Stop) -> Self {
        self.stop = Some(stop);
        self
    }

    /// How often to look for new topics and partitions. Default: 30 seconds. The option is
    /// `discovery_interval`.
    #[must_use]
    pub fn discovery_interval(mut self, interval: Duration) -> Self {
        self.discovery_interval = interval;
        self
    }

    /// Logs, counts and reads past records that were deleted before they were read. By default they
    /// are an error of kind `DataLoss`. The option is `skip_lost_records`.
    #[must_use]
    pub fn skip_lost_records(self, enabled: bool) -> Self {
        self.option("skip_lost_records", enabled.to_string())
    }

    /// Which client fetches records. Default: [`ReadPath::Auto`]. The option is `read.path`.
    #[must_use]
    pub fn read_path(self, path: ReadPath) -> Self {
        let path = match path {
            ReadPath::Auto => "auto",
            ReadPath::Direct => "direct",
            ReadPath::Librdkafka => "librdkafka",
        };
        self.option("read.path", path)
    }

    /// Sets a native client setting, by librdkafka's name or Java's. A later one overrides an
    /// earlier. One that is unknown, or would break a guarantee, is an error at connect.
    #[must_use]
    pub fn option(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        let (key, value) = (key.into(), value.into());
        match (key.as_str(), &self.topics) {
            ("discovery_interval", _) => {
                self.options
                    .duration(&key, &value, &mut self.discovery_interval);
            }
            ("pattern", Topics::Named(names)) if !names.is_empty() => {
                self.options
                    .wrong("a Kafka source takes topics or a pattern, not both");
            }
            ("pattern", _) => self.topics = Topics::matching(value),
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
        let topic = split.details().topic();
        match &self.topics {
            Topics::Named(names) => names.contains(topic),
            Topics::Matching(_, Ok(pattern)) => pattern.is_match(topic),
            Topics::Matching(_, Err(_)) => true,
        }
    }

    async fn connect(
        self: Arc<Self>,
        context: SourceContext,
    ) -> Result<Box<dyn SourceClient<Self>>> {
        Ok(Box::new(Client::connect(self, context).await?))
    }
}
