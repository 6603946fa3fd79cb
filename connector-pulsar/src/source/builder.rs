//! The settings of a source.

use std::{sync::Arc, time::Duration};

use connector_base::{
    ByteSize, Error, ErrorKind, Result, Start, Stop, async_trait,
    source::{Source, SourceClient, SourceContext, Split},
};

use super::{PulsarPosition, client::Client};
use crate::{
    MessageId,
    settings::{ClientSettings, Mistake, client_setters, normal_key, parse},
    topic::{Pattern, Topic},
};

const KEYS: &str = "subscription, pattern, start_message, skip_lost_records, max_message_size";

/// Reads Pulsar topics, with a split for each partition.
///
/// Positions live in the job's checkpoints. Pulsar deletes what no subscription needs, unless it is
/// set to retain messages, so give a job that resumes a [`subscription`](Self::subscription).
///
/// ```
/// use connector_pulsar::{PulsarSource, base::Start};
///
/// let source = PulsarSource::new("pulsar+ssl://localhost:6651", ["orders", "shop/eu/refunds"])
///     .start(Start::Latest)
///     .subscription("billing")
///     .token_file("/run/secrets/pulsar");
/// ```
#[derive(Debug, Clone)]
pub struct PulsarSource {
    pub(crate) client: ClientSettings,
    topics: Result<Topics>,
    pub(super) start: Start,
    pub(super) start_messages: Vec<(Topic, MessageId)>,
    pub(super) stop: Option<Stop>,
    pub(super) subscription: Option<String>,
    pub(super) skip_lost_records: bool,
    pub(super) max_message_size: ByteSize,
    mistake: Mistake,
}

#[derive(Debug, Clone)]
pub(super) enum Topics {
    Named(Vec<Topic>),
    Matching(Pattern),
}

impl PulsarSource {
    /// Reads `topics` from the cluster at `url`, like `pulsar://host:6650`.
    ///
    /// A topic is `name`, `tenant/namespace/name` or `persistent://tenant/namespace/name`. It may be
    /// partitioned or plain, or one partition, like `orders-partition-3`.
    pub fn new(
        url: impl Into<String>,
        topics: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        let topics = topics.into_iter().map(|name| Topic::parse(&name.into()));
        Self::of(url.into(), topics.collect::<Result<_>>().map(Topics::Named))
    }

    /// Reads every topic of one namespace whose whole name matches a regular expression, now or
    /// later: `orders-.*`, or `tenant/namespace/orders-.*`.
    pub fn matching(url: impl Into<String>, pattern: impl Into<String>) -> Self {
        Self::of(
            url.into(),
            Pattern::parse(&pattern.into()).map(Topics::Matching),
        )
    }

    fn of(url: String, topics: Result<Topics>) -> Self {
        Self {
            client: ClientSettings::new(url),
            topics,
            start: Start::default(),
            start_messages: Vec::new(),
            stop: None,
            subscription: None,
            skip_lost_records: false,
            max_message_size: ByteSize::mib(128),
            mistake: Mistake::default(),
        }
    }

    /// Where to start when there is no checkpoint. Times are publish times. Default: the earliest message.
    #[must_use]
    pub fn start(mut self, start: Start) -> Self {
        self.start = start;
        self
    }

    /// The first message to read from a plain topic or from one partition, like
    /// `orders-partition-3`, when there is no checkpoint. It overrides [`start`](Self::start).
    #[must_use]
    pub fn start_message(mut self, partition: impl Into<String>, id: MessageId) -> Self {
        let added =
            Topic::parse(&partition.into()).map(|topic| self.start_messages.push((topic, id)));
        self.mistake.note("start_message", added);
        self
    }

    /// Where the read ends. Times are publish times. Default: the topics are followed for ever.
    ///
    /// A time that is still to come ends each partition at its first message of that time or later,
    /// or once the time has passed on this machine's clock and the partition is caught up.
    #[must_use]
    pub fn stop(mut self, stop: Stop) -> Self {
        self.stop = Some(stop);
        self
    }

    /// Creates this durable subscription before reading, and acknowledges on it after each
    /// checkpoint. The broker then keeps what the job still needs, and shows its backlog.
    ///
    /// The name must be this job's alone. The subscription never decides where reading starts.
    #[must_use]
    pub fn subscription(mut self, name: impl Into<String>) -> Self {
        self.subscription = Some(name.into());
        self
    }

    /// Logs, counts and reads past messages that were deleted before they were read. By default they
    /// are an error of kind `DataLoss`.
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

    /// Changes a setting by its name, such as `subscription`, `token_file` or `ca_file`. An unknown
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
            "subscription" => self.subscription = Some(value.into()),
            "pattern" => self.topics = Ok(Topics::Matching(Pattern::parse(value)?)),
            "start_message" => {
                let (partition, id) = value.rsplit_once('@').ok_or_else(|| {
                    Error::new(
                        ErrorKind::Config,
                        "write PARTITION@LEDGER:ENTRY[:BATCH_INDEX]",
                    )
                })?;
                self.start_messages
                    .push((Topic::parse(partition)?, id.parse()?));
            }
            "skip_lost_records" => self.skip_lost_records = parse(value, "true or false")?,
            "max_message_size" => self.max_message_size = parse(value, "a size like 256MiB")?,
            _ => self.client.set(key, value, KEYS)?,
        }
        Ok(())
    }
}

#[async_trait]
impl Source for PulsarSource {
    type Details = ();
    type Position = PulsarPosition;

    const POSITION_NAME: &'static str = "message";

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
            (Ok(Topics::Named(topics)), Ok(split)) => {
                topics.contains(&split) || topics.contains(&split.whole())
            }
            (Ok(Topics::Matching(pattern)), Ok(split)) => pattern.matches(&split),
            // Connecting reports the wrong name.
            (Err(_), _) => true,
            (_, Err(_)) => false,
        }
    }

    async fn connect(
        self: Arc<Self>,
        context: SourceContext,
    ) -> Result<Box<dyn SourceClient<Self>>> {
        self.mistake.check()?;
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
