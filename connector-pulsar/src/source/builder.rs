//! The settings of a source.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use connector_base::{
    ByteSize, Error, ErrorKind, Result, Start, Stop, TopicPartition, async_trait,
    source::{Source, SourceClient, SourceContext, Split},
};
use serde::Deserialize;

use super::{PulsarPartition, PulsarPosition, client::Client, options::KEYS, seek};
use crate::{
    id::MessageId,
    settings::{ClientSettings, client_setters},
    topic::{Pattern, Topic},
};

/// Reads Pulsar topics, with a split for each partition.
///
/// Positions live in the job's checkpoints. Pulsar deletes what no subscription needs, so a job with
/// checkpoints gets [one of its own](Self::job_subscription), unless you [name one](Self::subscription).
///
/// ```
/// use connector_pulsar::{PulsarSource, base::Start};
///
/// let source = PulsarSource::new("pulsar+ssl://localhost:6651", ["orders", "shop/eu/refunds"])
///     .start(Start::Latest)
///     .subscription("billing")
///     .token_file("/run/secrets/pulsar");
/// ```
///
/// Serde reads one from a map of `address`, `topics`, `start`, `stop` and the keys of
/// [`option`](Self::option). Any other key is an error.
///
/// ```
/// let source: connector_pulsar::PulsarSource = serde_json::from_str(
///     r#"{"address": "pulsar://localhost:6650", "topics": ["orders"], "subscription": "billing"}"#,
/// )?;
/// # Ok::<(), serde_json::Error>(())
/// ```
///
/// # Messages
///
/// Pulsar stores a partition as a series of *ledgers*. A ledger is a series of *entries*, and an
/// entry is one message or one batch. So a position is `LEDGER:ENTRY`, with `:BATCH_INDEX` in a
/// batch.
///
/// A record's key is the partition key, and ordering keys aren't carried. Its value is the payload,
/// in which null and empty differ. An event time of 0 counts as none. The source reads LZ4, zlib,
/// zstd and Snappy, the last in Java's raw form and the `pulsar` crate's framed one.
///
/// A chunked message is handed out at its last chunk. One that its producer leaves unfinished is
/// dropped with a warning once the partition has moved on by 10 minutes of publish time, or by a
/// day for a replicated message. No one entry counts for more than a minute of that. If more of the
/// message comes after all, that is an error of kind `DataLoss`.
///
/// On a compacted topic, a read from the earliest message or from a time first gives what
/// compaction has kept of the messages that the broker no longer has. When a message TTL moves the
/// reader's cursor, the source still reads whatever the broker stores.
///
/// # Memory
///
/// Beyond the reader's budget, each partition may hold one fetch of entries on their way. That is
/// twice as much, or 64 KiB, if they turn out larger than those before. The fetches add up to less
/// than half of the budget, or less than all of it where that would leave a partition under 64 KiB.
/// A partition may also hold one more entry, the entry being decoded, and unfinished chunked
/// messages up to [`max_message_size`](Self::max_message_size).
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "super::options::SourceConfig")]
pub struct PulsarSource {
    pub(super) client: ClientSettings,
    topics: Result<Topics>,
    /// `None` stands for all.
    pub(super) partitions: Option<BTreeSet<u32>>,
    pub(super) start: Start,
    pub(super) start_messages: Vec<(Topic, MessageId)>,
    pub(super) stop: Option<Stop>,
    pub(super) subscription: Option<String>,
    pub(super) job_subscription: bool,
    pub(super) name_prefix: String,
    pub(super) max_clock_skew: Duration,
    pub(super) skip_lost_records: bool,
    pub(super) max_message_size: ByteSize,
    /// The first wrong setting, reported at connect.
    mistake: Option<Error>,
}

#[derive(Debug, Clone)]
pub(super) enum Topics {
    Named(Vec<Topic>),
    Matching(Pattern),
}

impl PulsarSource {
    /// Reads `topics` from the cluster at `address`, like `pulsar://host:6650`.
    ///
    /// A topic is `name`, `tenant/namespace/name` or `persistent://tenant/namespace/name`. It may be
    /// partitioned or plain, or one partition, like `orders-partition-3`.
    ///
    /// The address may list several hosts, with commas between them.
    pub fn new(
        address: impl Into<String>,
        topics: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        let topics = topics
            .into_iter()
            .map(|name| Topic::parse_given(&name.into()));
        Self::of(
            address.into(),
            topics.collect::<Result<_>>().map(Topics::Named),
        )
    }

    /// Reads every topic of one namespace whose whole name matches a regular expression, now or
    /// later: `orders-.*`, or `tenant/namespace/orders-.*`.
    pub fn matching(address: impl Into<String>, pattern: impl Into<String>) -> Self {
        Self::of(
            address.into(),
            Pattern::parse(&pattern.into()).map(Topics::Matching),
        )
    }

    fn of(address: String, topics: Result<Topics>) -> Self {
        Self {
            client: ClientSettings::new(address),
            topics,
            partitions: None,
            start: Start::default(),
            start_messages: Vec::new(),
            stop: None,
            subscription: None,
            job_subscription: true,
            name_prefix: "connector".into(),
            max_clock_skew: Duration::from_secs(300),
            skip_lost_records: false,
            max_message_size: ByteSize::mib(128),
            mistake: None,
        }
    }

    /// Reads only the partitions with these numbers, of each topic. A plain topic counts as
    /// partition 0. Default: all, and those that are added later.
    ///
    /// A number that none of the topics has is refused. A checkpoint that has other partitions is
    /// refused too, unless dropping state is allowed.
    #[must_use]
    pub fn partitions(mut self, numbers: impl IntoIterator<Item = u32>) -> Self {
        let numbers = BTreeSet::from_iter(numbers);
        if numbers.is_empty() {
            let message = "the list of partitions to read is empty";
            self.mistake
                .get_or_insert(Error::new(ErrorKind::Config, message));
        }
        self.partitions = Some(numbers);
        self
    }

    pub(super) fn reads_partition(&self, partition: &Topic) -> bool {
        let chosen = self.partitions.as_ref();
        chosen.is_none_or(|chosen| chosen.contains(&partition.index()))
    }

    /// Where to start when there is no checkpoint. Times are publish times. Default: the earliest message.
    #[must_use]
    pub fn start(mut self, start: Start) -> Self {
        self.start = start;
        self
    }

    /// With no checkpoint, reads a plain topic or one partition, such as `orders-partition-3`, from
    /// the message `id` on. It overrides [`start`](Self::start).
    ///
    /// For a chunked message, give its first chunk. As text, an id is `LEDGER:ENTRY[:BATCH_INDEX]`.
    #[must_use]
    pub fn start_from(mut self, split: impl Into<String>, id: MessageId) -> Self {
        match Topic::parse(&split.into()) {
            Ok(topic) => self.start_messages.push((topic, id)),
            Err(mistake) => {
                self.mistake.get_or_insert(mistake);
            }
        }
        self
    }

    /// Where the read ends. Times are publish times. Default: the topics are followed for ever.
    ///
    /// A time that is still to come ends each partition at its first message of that time or later,
    /// or once the time has passed on this machine's clock and the partition is caught up.
    #[must_use]
    pub fn stop(mut self, stop: impl Into<Option<Stop>>) -> Self {
        self.stop = stop.into();
        self
    }

    /// Creates this durable subscription before reading, and acknowledges on it after each
    /// checkpoint. The broker then keeps what the job still needs, and shows its backlog.
    ///
    /// The name must be this job's alone. The subscription never decides where reading starts.
    ///
    /// It is yours to delete. The job visits it every 20 seconds, so it doesn't expire while the
    /// job runs. If the topic has room for only one consumer, the job acknowledges only when it
    /// ends, and warns until then.
    #[must_use]
    pub fn subscription(mut self, name: impl Into<String>) -> Self {
        self.subscription = Some(name.into());
        self
    }

    /// Whether a job with checkpoints and no [`subscription`](Self::subscription) gets one that is
    /// named from its id, and is deleted when its checkpoints are discarded. Default: on.
    ///
    /// Turn it off only where the topics' retention outlasts any pause of the job.
    ///
    /// The subscription is `connector-JOB_ID-SOURCE_TAG`, and is made after the job's first
    /// checkpoint. The job also deletes it when it is given another. Checkpoints in memory get no
    /// subscription, and a bare `SourceReader` gets one only if it is given a `job_id`.
    #[must_use]
    pub fn job_subscription(mut self, enabled: bool) -> Self {
        self.job_subscription = enabled;
        self
    }

    /// What the names of the job's own subscription and of its temporary cursors start with. In a
    /// namespace with `subscription_auth_mode=Prefix`, give the role. Default: `connector`.
    #[must_use]
    pub fn name_prefix(mut self, prefix: impl Into<String>) -> Self {
        self.name_prefix = prefix.into();
        self
    }

    /// How far out of order publish times may be, since each comes from its producer's clock. A
    /// start at a time looks this much further back, and drops what is too early. Default: 5 minutes.
    #[must_use]
    pub fn max_clock_skew(mut self, skew: Duration) -> Self {
        self.max_clock_skew = skew;
        self
    }

    /// Logs, counts and reads past messages that were deleted before they were read. By default they
    /// are an error of kind `DataLoss`.
    ///
    /// The broker deletes whole ledgers, and doesn't say what was in them. If the last entry that
    /// the job read is gone, the source goes by what it can still see:
    ///
    /// | What the broker shows | Result |
    /// |---|---|
    /// | Nothing was written after that entry, or the subscription still stands on it | No loss |
    /// | Later messages existed: the rest of a batch or ledger, a bound, or a subscription that was moved on | A loss |
    /// | There is no subscription, or it was deleted or made again, as with its topic | A loss, since nothing kept the messages |
    /// | A topic that the pattern matched has been deleted | A loss, unless the job had read it to its end within the last 5 seconds |
    /// | The position is beyond the end, as from another cluster's checkpoint | A loss |
    ///
    /// Without a subscription, an empty ledger that was deleted looks like a full one. Such a job
    /// goes on if it had read the partition to its end within the last 5 seconds, which covers an
    /// unload. After a longer break it fails, unless it is still running and the partition was
    /// empty: then it warns. So does the first run after a version 1 checkpoint of an empty
    /// partition.
    ///
    /// Newer brokers move a subscription from a ledger's end to the next one's start, which hides
    /// whether the job or a TTL put it there. On any version but 3.0.0 to 3.0.7, 4.0.0 to 4.0.8,
    /// 4.1.0 and 4.1.1, a subscription in that place is therefore a warning.
    #[must_use]
    pub fn skip_lost_records(mut self, enabled: bool) -> Self {
        self.skip_lost_records = enabled;
        self
    }

    /// The most that a compressed entry or a chunked message may expand to. Default: 128 MiB.
    #[must_use]
    pub fn max_message_size(mut self, size: ByteSize) -> Self {
        self.max_message_size = size;
        self
    }

    client_setters!();

    /// Gives a setting as text. An unknown key or a wrong value is an error at connect.
    ///
    /// A key is `pattern`, which stands for [`matching`](Self::matching), or the name of a setter
    /// other than `start`, `stop` and `oauth2`. The value of `start_from` is `SPLIT=ID,...`, and that
    /// of `partitions` is like `0,2,5-7`.
    ///
    /// OAuth 2.0's credentials have the keys `oauth2_issuer_url`, `oauth2_client_id`,
    /// `oauth2_client_secret`, `oauth2_audience` and `oauth2_scope`, or `oauth2_credentials_file`
    /// for a JSON key file.
    #[must_use]
    pub fn option(mut self, key: impl AsRef<str>, value: impl AsRef<str>) -> Self {
        if let Err(mistake) = KEYS.set(&mut self, key.as_ref(), value.as_ref()) {
            self.mistake.get_or_insert(mistake);
        }
        self
    }

    /// Makes a source that names no topics read those that match `pattern`.
    pub(super) fn pattern(mut self, pattern: &str) -> Result<Self> {
        if let Topics::Named(names) = self.topics?
            && !names.is_empty()
        {
            let message = "a source takes topics or a pattern, not both";
            return Err(Error::new(ErrorKind::Config, message));
        }
        self.topics = Ok(Topics::Matching(Pattern::parse(pattern)?));
        Ok(self)
    }
}

#[async_trait]
impl Source for PulsarSource {
    type Details = PulsarPartition;
    type Position = PulsarPosition;

    const POSITION_NAME: &'static str = "message";
    const FORMAT_VERSION: u32 = 2;

    fn kind(&self) -> &'static str {
        "pulsar"
    }

    fn stop(&self) -> Option<Stop> {
        self.stop
    }

    fn discovery_interval(&self) -> Option<Duration> {
        Some(self.client.discovery_interval)
    }

    fn covers(&self, split: &Split<Self>) -> bool {
        match (&self.topics, Topic::parse(split.name())) {
            (Ok(_), Ok(split)) if !self.reads_partition(&split) => false,
            (Ok(Topics::Named(topics)), Ok(split)) => {
                topics.contains(&split) || topics.contains(&split.whole())
            }
            (Ok(Topics::Matching(pattern)), Ok(split)) => pattern.matches(&split),
            // Connecting reports the wrong name.
            (Err(_), _) => true,
            (_, Err(_)) => false,
        }
    }

    fn partition(split: &Split<Self>) -> TopicPartition {
        match Topic::parse(split.name()) {
            Ok(partition) => partition.as_partition(),
            Err(_) => TopicPartition::new(split.name(), None),
        }
    }

    fn next_position(position: &PulsarPosition) -> String {
        seek::next_position(position)
    }

    async fn connect(
        self: Arc<Self>,
        context: SourceContext,
    ) -> Result<Box<dyn SourceClient<Self>>> {
        if let Some(mistake) = &self.mistake {
            return Err(mistake.clone());
        }
        let topics = self.topics.clone()?;
        if matches!(&topics, Topics::Named(names) if names.is_empty()) {
            return Err(Error::new(
                ErrorKind::Config,
                "a Pulsar source needs at least one topic",
            ));
        }
        if self
            .subscription
            .as_ref()
            .is_some_and(|name| name.trim().is_empty())
        {
            return Err(Error::new(
                ErrorKind::Config,
                "the subscription's name is empty",
            ));
        }
        Ok(Box::new(Client::connect(self, topics, context).await?))
    }
}
