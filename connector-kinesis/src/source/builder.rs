//! The settings of a source.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use connector_base::{
    ByteSize, Error, ErrorKind, Result, Start, Stop, TopicPartition,
    source::{Source, SourceClient, SourceContext, Split},
};
use serde::Deserialize;

use super::{KinesisPosition, KinesisShard, client::Client, options::KEYS, part::Part, seek};
use crate::{
    connection::{Connection, connection_setters},
    lease::LeaseSettings,
    stream::{StreamId, shard_number},
};

/// Reads a Kinesis stream, parents before children through every split and merge.
///
/// A record's key is its partition key, and its timestamp is its arrival time. Aggregates of the
/// Kinesis Producer Library are unpacked.
///
/// ```
/// use connector_kinesis::{KinesisSource, base::Start};
///
/// let source = KinesisSource::new("orders")
///     .region("eu-west-1")
///     .start(Start::Latest)
///     .fan_out("billing");
/// ```
///
/// Serde reads one from a map of `stream`, `start`, `stop` and the keys of
/// [`option`](Self::option). Any other key is an error.
///
/// ```
/// let source: connector_kinesis::KinesisSource = serde_json::from_str(
///     r#"{"stream": "orders", "start": "latest", "poll_interval": "1s"}"#,
/// )?;
/// # Ok::<(), serde_json::Error>(())
/// ```
///
/// # Memory
///
/// `GetRecords` can be limited in records but not in bytes. So replies in flight have a second
/// budget, equal to the reader's `buffer` and at least 10 MiB, whatever the number of shards. A
/// reply takes up to about three times its size while the SDK decodes it. If records grow suddenly
/// in all shards at once, the worst case by default is 16 replies of 10 MiB, once for each shard.
///
/// # Taking over from KCL
///
/// The first members of a shared source watch the Kinesis Client Library's (KCL's) table for a sign
/// of life: for 10 s, or 40 s if it has a KCL 3 leader's lock. Then they go on from KCL's
/// checkpoints, inside an aggregate too. Tables with the keys of several streams work as well.
///
/// - A member that sees a worker of KCL 2 or 3 write fails: as `Config` while it starts, with the
///   table untouched, and as `Fenced` later.
/// - If the table has no leader's lock and KCL's `failoverTimeMillis` is over 30 s, set
///   [`lease_duration`](Self::lease_duration) as high. Otherwise a live worker may be noticed only
///   after the takeover.
/// - A checkpoint of `LATEST` or `AT_TIMESTAMP` names no place, so that shard follows
///   [`start`](Self::start). The default reads it whole.
/// - A checkpoint whose own record has expired is a loss, since its row doesn't say whether others
///   expired after it. For a shard that was merely quiet, take over once with
///   [`skip_lost_records`](Self::skip_lost_records).
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "super::options::SourceConfig")]
pub struct KinesisSource {
    pub(super) stream: String,
    pub(super) connection: Connection,
    /// `None` stands for the whole stream.
    pub(super) part: Option<Part>,
    pub(super) start: Start,
    pub(super) positions: BTreeMap<String, KinesisPosition>,
    pub(super) stop: Option<Stop>,
    discovery_interval: Duration,
    pub(super) poll_interval: Duration,
    pub(super) shard_bytes_per_second: ByteSize,
    pub(super) consumer: Option<String>,
    pub(super) deaggregate: bool,
    pub(super) skip_lost_records: bool,
    pub(super) leases: LeaseSettings,
    /// The first wrong option, reported at connect.
    mistake: Option<Error>,
}

impl KinesisSource {
    /// A source for the stream with this name or ARN.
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
            part: None,
            start: Start::default(),
            positions: BTreeMap::new(),
            stop: None,
            discovery_interval: Duration::from_secs(30),
            poll_interval: Duration::from_millis(250),
            shard_bytes_per_second: ByteSize::kib(1800),
            consumer: None,
            deaggregate: true,
            skip_lost_records: false,
            leases: LeaseSettings::default(),
            mistake,
        }
    }

    connection_setters!();

    /// Reads only the shards whose ids have these numbers, such as 3 for `shardId-000000000003`,
    /// and all that descend from them. Default: the whole stream.
    ///
    /// A shard that is merged from a chosen one and another is read whole. A number that the stream
    /// doesn't have is refused, and so is a checkpoint that has other shards.
    ///
    /// A shared source reads the whole stream, and refuses this setting.
    #[must_use]
    pub fn shards(mut self, numbers: impl IntoIterator<Item = u32>) -> Self {
        let numbers = BTreeSet::from_iter(numbers);
        if numbers.is_empty() {
            let message = "the list of shards to read is empty";
            self.mistake
                .get_or_insert(Error::new(ErrorKind::Config, message));
        }
        self.part = Some(Part::new(numbers));
        self
    }

    /// Where to start when there is no checkpoint. Default: the oldest record.
    ///
    /// `Latest` is resolved to each shard's last sequence number when the job starts. Times go by
    /// the server's clock, as given in its replies.
    #[must_use]
    pub fn start(mut self, start: Start) -> Self {
        self.start = start;
        self
    }

    /// With no checkpoint, reads one shard, such as `shardId-000000000003`, from the record after
    /// `position`.
    ///
    /// Its ancestors aren't read, and its descendants are read whole. Other shards follow
    /// [`start`](Self::start).
    #[must_use]
    pub fn start_after(mut self, split: impl Into<String>, position: KinesisPosition) -> Self {
        self.positions.insert(split.into(), position);
        self
    }

    /// Where to stop. By default the stream is followed for ever.
    #[must_use]
    pub fn stop(mut self, stop: impl Into<Option<Stop>>) -> Self {
        self.stop = stop.into();
        self
    }

    /// How often the shards are listed, beside each time that one ends. Default: 30 seconds.
    #[must_use]
    pub fn discovery_interval(mut self, interval: Duration) -> Self {
        self.discovery_interval = interval;
        self
    }

    /// How often a shard that is caught up is polled. Default: 250 ms.
    ///
    /// All the polling readers of a shard share five calls a second, so raise it when there are
    /// several. A shard that is behind is polled four times a second, or as often as this says if
    /// that is more. Less than 200 ms has the effect of 200 ms.
    #[must_use]
    pub fn poll_interval(mut self, interval: Duration) -> Self {
        self.poll_interval = interval;
        self
    }

    /// How many bytes a second polling reads from one shard. Default: 1,800 KiB.
    ///
    /// All the polling readers of a shard share 2 MiB a second, and more has the effect of that.
    /// For 30 seconds after a throttle, the reader takes at most half of it, in two calls a second.
    /// A job that has its shards to itself can take all, with a
    /// [`poll_interval`](Self::poll_interval) of 200 ms and a rate of 2 MiB.
    #[must_use]
    pub fn shard_bytes_per_second(mut self, bytes: ByteSize) -> Self {
        self.shard_bytes_per_second = bytes;
        self
    }

    /// Reads by enhanced fan-out, as the consumer with this name or ARN.
    ///
    /// Each job needs its own. A name that is new is registered, and is deregistered when the
    /// reader is [closed](connector_base::SourceReader::close). A consumer that exists is left,
    /// and so is that of a shared source, which all its members use.
    ///
    /// Give a consumer in another account by its ARN, once the stream's owner has registered it,
    /// since a name can't be looked up across accounts. After a restart, the first records can take
    /// five seconds, since the service refuses a new subscription that soon after the last.
    ///
    /// The server decides the size of an event, so fan-out holds up to two events a shard beside
    /// the reader's `buffer`, and what HTTP/2 buffers. The subscription of a paused shard is
    /// dropped within five seconds, which frees that memory. A quiet shard reports in about every
    /// five seconds, which is therefore the precision of idleness.
    ///
    /// The emulator `kinesis-local` never ends a subscription at a shard's end, so use polling to
    /// try resharding there.
    #[must_use]
    pub fn fan_out(mut self, consumer: impl Into<String>) -> Self {
        self.consumer = Some(consumer.into());
        self
    }

    /// Whether aggregates are unpacked into their records. Default: true.
    ///
    /// An aggregate with a wrong checksum or body is passed on as a plain record. Unlike the
    /// Kinesis Client Library, the reader drops no sub-record for belonging to another shard. An
    /// aggregate may hold 1,000,000 records or keys, and unpack to 256 MiB. A larger one fails as
    /// `TooLarge`, and `false` reads it whole.
    #[must_use]
    pub fn deaggregate(mut self, deaggregate: bool) -> Self {
        self.deaggregate = deaggregate;
        self
    }

    /// Whether to go on, with a warning, when unread records have expired. By default that is an
    /// error of kind [`DataLoss`](connector_base::ErrorKind::DataLoss).
    ///
    /// Each position holds the time at which its reader was last caught up. It is a loss if that is
    /// longer ago than the retention and the position's own record is gone, or if an unread shard
    /// has expired. A shard that is merely quiet is no loss, as long as the job runs and
    /// checkpoints.
    ///
    /// The retention that counts is the shorter of the present one and the one stored in the
    /// position, since Kinesis doesn't say when it was raised. So the error can come even if a
    /// raise came in time. A position of format version 1 goes by the present one.
    #[must_use]
    pub fn skip_lost_records(mut self, skip: bool) -> Self {
        self.skip_lost_records = skip;
        self
    }

    /// DynamoDB's URL, for the lease table of a source that is
    /// [shared](connector_base::Pipeline::share). Default: AWS's, in the stream's region.
    ///
    /// A shared source whose stream has an [`endpoint`](Self::endpoint) is refused without one, so
    /// that a trial on an emulator never writes to a table at AWS.
    ///
    /// `AWS_ENDPOINT_URL` and `AWS_ENDPOINT_URL_DYNAMODB` count as endpoints. The table is in the
    /// caller's own account, and is reached with the source's credentials. With
    /// [`sdk_client`](Self::sdk_client) that isn't possible, so give
    /// [`sdk_config`](Self::sdk_config).
    #[must_use]
    pub fn lease_endpoint(mut self, url: impl Into<String>) -> Self {
        self.leases.endpoint = Some(url.into());
        self
    }

    /// How long a member of a shared source keeps its shards after it falls silent: from a second
    /// to an hour. Default: 10 seconds.
    ///
    /// It renews its leases and scans the table three times in that period, so a longer one costs
    /// fewer requests. The members of a group may differ in this setting.
    ///
    /// With the defaults, a killed member's shards move after 7 to 19 s, and after at most 25 s in
    /// a simulation with faults. A member that is frozen, or can't reach the table, drops its
    /// shards shortly before they can be taken, and rejoins when it can.
    #[must_use]
    pub fn lease_duration(mut self, duration: Duration) -> Self {
        self.leases.duration = duration;
        self
    }

    /// Gives a setting as text. An unknown key or a wrong value is an error at connect.
    ///
    /// A key is the name of a setter, other than `start`, `stop`, `credentials` and the escape
    /// hatches. The value of `start_after` is `SPLIT=POSITION,...`. That of `shards` is like
    /// `0,2,5-7`, with numbers or whole ids.
    #[must_use]
    pub fn option(mut self, key: impl AsRef<str>, value: impl AsRef<str>) -> Self {
        if let Err(mistake) = KEYS.set(&mut self, key.as_ref(), value.as_ref()) {
            self.mistake.get_or_insert(mistake);
        }
        self
    }
}

#[async_trait]
impl Source for KinesisSource {
    type Details = KinesisShard;
    type Position = KinesisPosition;

    const POSITION_NAME: &'static str = "sequence number";
    /// Version 2 adds a position's retention, and how far its shard is known to be empty.
    const FORMAT_VERSION: u32 = 2;

    fn kind(&self) -> &'static str {
        crate::KIND
    }

    fn stop(&self) -> Option<Stop> {
        self.stop
    }

    fn discovery_interval(&self) -> Option<Duration> {
        Some(self.discovery_interval)
    }

    fn covers(&self, split: &Split<Self>) -> bool {
        self.stream.rsplit('/').next() == Some(&*split.details().stream)
            && self.part.as_ref().is_none_or(|part| part.may_cover(split))
    }

    fn partition(split: &Split<Self>) -> TopicPartition {
        TopicPartition::new(split.details().stream.clone(), shard_number(split.name()))
    }

    fn next_position(position: &KinesisPosition) -> String {
        seek::next_position(position)
    }

    async fn connect(
        self: Arc<Self>,
        context: SourceContext,
    ) -> Result<Box<dyn SourceClient<Self>>> {
        if let Some(error) = &self.mistake {
            return Err(error.clone());
        }
        if self.shard_bytes_per_second.as_u64() == 0 {
            let message = "the read rate of a Kinesis shard must be above zero";
            return Err(Error::new(ErrorKind::Config, message));
        }
        Ok(Box::new(Client::connect(self, context).await?))
    }
}
