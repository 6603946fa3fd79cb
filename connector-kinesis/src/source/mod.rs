//! Reading a stream: a split per shard.

mod client;
mod cursor;
mod discovery;
mod fan_out;
mod feed;
mod polling;
mod position;
mod progress;
#[cfg(test)]
mod tests;
mod tip;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use connector_base::{
    Error, Result, Start, Stop,
    source::{Source, SourceClient, SourceContext, Split},
};

pub use self::position::{KinesisPosition, KinesisShard};
use crate::{
    connection::{Connection, connection_setters},
    options,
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
#[derive(Debug, Clone)]
pub struct KinesisSource {
    stream: String,
    connection: Connection,
    start: Start,
    positions: BTreeMap<String, KinesisPosition>,
    stop: Option<Stop>,
    discovery_interval: Duration,
    poll_interval: Duration,
    consumer: Option<String>,
    deaggregate: bool,
    skip_lost_records: bool,
    /// The first wrong option, reported at connect.
    wrong_option: Option<Error>,
}

impl KinesisSource {
    /// A source for the stream with this name or ARN.
    pub fn new(stream: impl Into<String>) -> Self {
        Self {
            stream: stream.into(),
            connection: Connection::default(),
            start: Start::default(),
            positions: BTreeMap::new(),
            stop: None,
            discovery_interval: Duration::from_secs(30),
            poll_interval: Duration::from_millis(250),
            consumer: None,
            deaggregate: true,
            skip_lost_records: false,
            wrong_option: None,
        }
    }

    connection_setters!();

    /// Where to start when there is no checkpoint. Default: the oldest record.
    #[must_use]
    pub fn start(mut self, start: Start) -> Self {
        self.start = start;
        self
    }

    /// Where to start in the given shards, by shard id, when there is no checkpoint.
    ///
    /// Their ancestors aren't read, and their descendants are read whole. Other shards follow
    /// [`start`](Self::start).
    #[must_use]
    pub fn start_positions(
        mut self,
        positions: impl IntoIterator<Item = (impl Into<String>, KinesisPosition)>,
    ) -> Self {
        let named = positions.into_iter().map(|(id, at)| (id.into(), at));
        self.positions.extend(named);
        self
    }

    /// Where to stop. By default the stream is followed for ever.
    #[must_use]
    pub fn stop(mut self, stop: Stop) -> Self {
        self.stop = Some(stop);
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
    /// several. Less than 200 ms has the effect of 200 ms.
    #[must_use]
    pub fn poll_interval(mut self, interval: Duration) -> Self {
        self.poll_interval = interval;
        self
    }

    /// Reads by enhanced fan-out, as the consumer with this name or ARN.
    ///
    /// A name is registered if it is new, and stays registered. Each job needs its own.
    #[must_use]
    pub fn fan_out(mut self, consumer: impl Into<String>) -> Self {
        self.consumer = Some(consumer.into());
        self
    }

    /// Whether aggregates are unpacked into their records. Default: true.
    #[must_use]
    pub fn deaggregate(mut self, deaggregate: bool) -> Self {
        self.deaggregate = deaggregate;
        self
    }

    /// Whether to go on, with a warning, when unread records have expired. By default that is an
    /// error of kind [`DataLoss`](connector_base::ErrorKind::DataLoss).
    #[must_use]
    pub fn skip_lost_records(mut self, skip: bool) -> Self {
        self.skip_lost_records = skip;
        self
    }

    /// A setting as text. An unknown key or a wrong value is an error at connect.
    ///
    /// The keys are `fan_out`, `skip_lost_records`, `deaggregate`, `start_positions` (as
    /// `SHARD=POSITION,...`), `poll_interval`, `discovery_interval`, `region`, `endpoint`,
    /// `profile` and `request_timeout`.
    #[must_use]
    pub fn option(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        if let Err(error) = self.set_option(&options::normalize(&key.into()), &value.into()) {
            self.wrong_option.get_or_insert(error);
        }
        self
    }

    fn set_option(&mut self, key: &str, value: &str) -> Result<()> {
        match key {
            // It would be taken for a name, and register a consumer that is billed by the hour.
            "fan_out" if matches!(value, "true" | "false") => {
                return Err(options::wrong(key, value, "a consumer's name or ARN"));
            }
            "fan_out" => self.consumer = Some(value.into()),
            "skip_lost_records" => self.skip_lost_records = options::flag(key, value)?,
            "deaggregate" => self.deaggregate = options::flag(key, value)?,
            "poll_interval" => self.poll_interval = options::duration(key, value)?,
            "discovery_interval" => self.discovery_interval = options::duration(key, value)?,
            "start_positions" => {
                for pair in value.split(',') {
                    let wrong = || options::wrong(key, value, "like SHARD=POSITION,...");
                    let (shard, position) = pair.split_once('=').ok_or_else(wrong)?;
                    self.positions.insert(shard.into(), position.parse()?);
                }
            }
            _ if self.connection.set_option(key, value)? => {}
            _ => {
                let known = "fan_out, skip_lost_records, deaggregate, start_positions, \
                             poll_interval, discovery_interval";
                return Err(options::unknown(key, known));
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Source for KinesisSource {
    type Details = KinesisShard;
    type Position = KinesisPosition;

    const POSITION_NAME: &'static str = "sequence number";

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
    }

    async fn connect(
        self: Arc<Self>,
        context: SourceContext,
    ) -> Result<Box<dyn SourceClient<Self>>> {
        if let Some(error) = &self.wrong_option {
            return Err(error.clone());
        }
        Ok(Box::new(client::Client::connect(self, context).await?))
    }
}
