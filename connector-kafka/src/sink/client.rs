//! A connected sink. librdkafka batches, orders and retries; this hands records to it in order.

use std::{collections::HashMap, sync::Arc, time::Duration};

use connector_base::{
    Error, ErrorKind, Record, Result, async_trait,
    sink::{Lane, Outcome, SinkClient, SinkLimits, Transactions},
};
use tokio::{sync::Mutex, task::coop::unconstrained};

use super::{
    KafkaSink,
    outstanding::{Failures, MAX_RECORDS, Outstanding, Ticket},
    transactions::ExactlyOnce,
};
use crate::{
    native::{self, Code, Config, Failure, Kind, Topic, java_partition},
    settings::{Role, Settings, check_topic_name, refuse},
};

/// The most that librdkafka lingers. It can't be told of a flush, so the base waits out any more.
const NATIVE_LINGER: Duration = Duration::from_millis(5);
/// The most that a batch of one record adds to it, and that a header does.
const FRAMING: usize = 100;
const HEADER_FRAMING: usize = 10;
/// How many chosen topics are remembered.
const MAX_TOPICS: usize = 10_000;

pub(super) struct Client {
    sink: KafkaSink,
    writer: Arc<Writer>,
    topic: Topic,
    /// Chosen topics that are known to exist. The lock is fair, and is held while a request is
    /// queued, which keeps requests in order.
    turn: Mutex<HashMap<String, Topic>>,
    max_size: usize,
    /// The topic's partitions at the start, if keys alone choose among them, as in Java.
    keyed_partitions: Option<i32>,
    exactly_once: Option<ExactlyOnce>,
}

/// A producer and its outstanding records.
pub(super) struct Writer {
    pub(super) producer: native::Client,
    pub(super) outstanding: Arc<Outstanding>,
}

impl Writer {
    /// Waits for room for a record that librdkafka's full queue has refused.
    pub(super) async fn produce_when_room(
        &self,
        produce: impl Fn() -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        loop {
            let progress = self.outstanding.progress.notified();
            match produce() {
                Err(failure) if failure.code == Code::QueueFull => {}
                result => return result,
            }
            // The room is freed just after a report is signalled, so one can be missed.
            let _ = tokio::time::timeout(NATIVE_LINGER, progress).await;
        }
    }

    /// The cause behind a failure that only says that the producer has stopped.
    pub(super) fn cause(&self, failure: Failure) -> Failure {
        match failure.code {
            Code::Fatal | Code::PurgeQueue | Code::PurgeInflight => {
                self.producer.fatal().unwrap_or(failure)
            }
            _ => failure,
        }
    }
}

fn configure<'a>(sink: &KafkaSink, settings: &'a Settings) -> Result<Config<'a>> {
    let config = Config::new(settings)
        .fixed("acks", "all")
        .or("enable.idempotence", true)
        .or("partitioner", "murmur2_random")
        .or(
            "linger.ms",
            sink.linger.min(NATIVE_LINGER).as_secs_f64() * 1000.0,
        )
        // The producer's own limits bound the queue.
        .or("queue.buffering.max.messages", i32::MAX)
        .or("queue.buffering.max.kbytes", i32::MAX);
    if settings.get("enable.idempotence") == Some("false") {
        if sink.transactional_id.is_some() {
            return Err(refuse(
                "exactly-once needs idempotence; remove enable.idempotence=false",
            ));
        }
        if settings.number("max.in.flight.requests.per.connection") != Some(1) {
            return Err(refuse(
                "Kafka option enable.idempotence=false is refused: retries would reorder records; \
                 remove it, or also set max.in.flight.requests.per.connection=1",
            ));
        }
    }
    config.check()?;
    Ok(match &sink.transactional_id {
        Some(id) => config.fixed("transactional.id", id),
        // A record that timed out couldn't be sent again in its place.
        None => config.or("message.timeout.ms", 0),
    })
}

impl Client {
    pub(super) async fn connect(sink: KafkaSink) -> Result<Self> {
        check_topic_name(&sink.topic)?;
        let mut settings = sink.options.resolve(Role::Sink)?;
        let progress_topic = ExactlyOnce::topic_name(&sink, settings.take("progress.topic"))?;
        let config = configure(&sink, &settings)?;

        let admin = native::Client::new(&Config::consumer(&settings, true), Kind::Consumer)?;
        let info = admin.first(admin.require(&sink.topic)).await?;
        // librdkafka doesn't split a batch that the topic refuses, so it must know the limit. A
        // user who may only write can't ask for it.
        let max_size = match settings.number("message.max.bytes") {
            Some(given) => given,
            None => {
                let limit = admin.topic_settings(&sink.topic).await.ok();
                let limit = limit.and_then(|all| all.get("max.message.bytes")?.parse().ok());
                limit.unwrap_or(1_000_000_u64).clamp(1000, 1_000_000_000)
            }
        };
        let config = config.or("message.max.bytes", max_size);
        let queue_size = settings.number("queue.buffering.max.kbytes");
        let max_size = max_size.min(queue_size.map_or(u64::MAX, |kib| kib.saturating_mul(1024)));

        let destination = format!("Kafka topic {:?} at {}", sink.topic, settings.address());
        let outstanding = Arc::new(Outstanding::new(destination));
        let producer = native::Client::new(&config, Kind::Producer(outstanding.clone()))?;
        let topic = producer.topic(&sink.topic)?;
        let writer = Arc::new(Writer {
            producer,
            outstanding,
        });
        let exactly_once = match (&sink.transactional_id, progress_topic) {
            (Some(id), Some(progress)) => {
                let writer = writer.clone();
                Some(ExactlyOnce::connect(id, progress, info, &settings, &admin, writer).await?)
            }
            _ => None,
        };
        let by_key = sink.topic_by.is_none()
            && sink.partition_by.is_none()
            && settings.get("partitioner").is_none();
        Ok(Self {
            keyed_partitions: by_key.then_some(info.partitions),
            sink,
            writer,
            topic,
            turn: Mutex::default(),
            max_size: usize::try_from(max_size).unwrap_or(usize::MAX),
            exactly_once,
        })
    }

    /// Hands `records` to librdkafka, after those of every earlier call. Gives the errors of the
    /// records that had nowhere to go.
    async fn queue(&self, records: &[Record]) -> (Option<Ticket<'_>>, Vec<(usize, Error)>) {
        let mut topics = self.turn.lock().await;
        let mut refused = Vec::new();
        let mut routes = Vec::new();
        if self.sink.topic_by.is_some() || self.sink.partition_by.is_some() {
            routes = self.route(records, &mut topics, &mut refused).await;
        }
        if refused.len() == records.len() {
            return (None, refused);
        }
        let ticket = self
            .writer
            .outstanding
            .expect(records.len() - refused.len());
        for index in self.order(records) {
            let record = &records[index];
            let (topic, partition) = match routes.get(index) {
                None => (&self.topic, None),
                Some(None) => continue,
                Some(Some((None, partition))) => (&self.topic, *partition),
                Some(Some((Some(name), partition))) => (&topics[name], *partition),
            };
            let produce = || topic.produce(record, partition, ticket.tag(index));
            let mut queued = produce();
            if queued
                .as_ref()
                .is_err_and(|why| why.code == Code::QueueFull)
            {
                queued = self.writer.produce_when_room(produce).await;
            }
            if let Err(failure) = queued {
                ticket.fail(index, failure);
            }
        }
        (Some(ticket), refused)
    }

    /// The order in which to queue `records`: those of one partition together, and as they came.
    ///
    /// librdkafka allocates each record and walks a partition's list of them several times. When
    /// neighbours in that list are neighbours in memory, it misses the cache far less.
    fn order(&self, records: &[Record]) -> impl Iterator<Item = usize> + use<> {
        let place = |(index, record): (usize, &Record)| {
            let partition = java_partition(record.key()?, self.keyed_partitions?);
            Some(u64::from(partition.cast_unsigned()) << 32 | index as u64)
        };
        let places: Option<Vec<_>> = records.iter().enumerate().map(place).collect();
        let mut places = places.unwrap_or_else(|| (0..records.len() as u64).collect());
        places.sort_unstable();
        places.into_iter().map(|place| place as u32 as usize)
    }

    /// Runs the user's functions, and looks up new topics: librdkafka would hold the records for a
    /// missing one for half a minute.
    async fn route(
        &self,
        records: &[Record],
        topics: &mut HashMap<String, Topic>,
        refused: &mut Vec<(usize, Error)>,
    ) -> Vec<Option<(Option<String>, Option<i32>)>> {
        if topics.len() > MAX_TOPICS {
            topics.clear();
        }
        let mut unusable: HashMap<String, Error> = HashMap::new();
        let mut routes = Vec::with_capacity(records.len());
        for (index, record) in records.iter().enumerate() {
            let name = self.sink.topic_by.as_ref().and_then(|by| by.0(record));
            let partition = self.sink.partition_by.as_ref().and_then(|by| by.0(record));
            if let Some(name) = &name
                && !topics.contains_key(name)
                && !unusable.contains_key(name)
            {
                match self.open(name).await {
                    Ok(topic) => drop(topics.insert(name.clone(), topic)),
                    Err(error) => drop(unusable.insert(name.clone(), error)),
                }
            }
            let error = match (name.as_ref().and_then(|name| unusable.get(name)), partition) {
                (Some(error), _) => Some(error.clone()),
                (_, Some(number @ ..0)) => Some(refuse(format!(
                    "`partition_by` chose partition {number}; partitions count from 0"
                ))),
                _ => None,
            };
            routes.push(error.is_none().then_some((name, partition)));
            refused.extend(error.map(|error| (index, error)));
        }
        routes
    }

    async fn open(&self, topic: &str) -> Result<Topic> {
        check_topic_name(topic)?;
        let producer = &self.writer.producer;
        loop {
            match producer.require(topic).await {
                // Later requests are waiting behind this one, so it can't be handed back.
                Err(error) if error.is_retryable() => {
                    tracing::warn!("{error:#}; trying again");
                    tokio::time::sleep(Duration::from_secs(10)).await;
                }
                found => return found.and_then(|_| producer.topic(topic)),
            }
        }
    }

    /// Sending a failed record again would put it after later ones, so no error is retryable.
    fn error(&self, record: &Record, failure: Failure) -> Error {
        let topic = self.sink.topic_by.as_ref().and_then(|by| by.0(record));
        let topic = topic.as_ref().unwrap_or(&self.sink.topic);
        let action = match self.sink.partition_by.as_ref().and_then(|by| by.0(record)) {
            Some(partition) => format!("write to partition {partition} of topic {topic:?}"),
            None => format!("write to topic {topic:?}"),
        };
        let error = self
            .writer
            .producer
            .explain(&self.writer.cause(failure), action);
        error.with_retryable(false)
    }

    async fn write(&self, records: &[Record]) -> Result<Vec<Outcome>> {
        let (ticket, refused) = self.queue(records).await;
        let failures: Failures = match ticket {
            Some(mut ticket) => ticket.failures().await,
            None => Vec::new(),
        };
        if let (Some(exactly_once), Some((_, failure))) = (&self.exactly_once, failures.first()) {
            return Err(exactly_once.lost(failure.clone()).await);
        }
        let mut outcomes = vec![Outcome::Stored; records.len()];
        for (index, failure) in failures {
            outcomes[index] = Outcome::Failed(self.error(&records[index], failure));
        }
        for (index, error) in refused {
            outcomes[index] = Outcome::Failed(error);
        }
        Ok(outcomes)
    }
}

#[async_trait]
impl SinkClient for Client {
    fn limits(&self) -> SinkLimits {
        SinkLimits::default()
            .records(MAX_RECORDS)
            .linger(self.sink.linger.saturating_sub(NATIVE_LINGER))
            .lane_requests(1024)
            .requests(1024)
            .timeout(Duration::MAX)
    }

    fn check(&self, record: &Record) -> Result<()> {
        let size = record.size();
        if size + FRAMING + HEADER_FRAMING * record.headers().len() > self.max_size {
            let message = format!(
                "a record of {size} bytes doesn't fit Kafka's limit of {} with its framing; raise \
                 the topic's max.message.bytes, or the option message.max.bytes if it is set",
                self.max_size
            );
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        match record.timestamp() {
            Some(time) if time.as_millis() < 0 => Err(Error::new(
                ErrorKind::InvalidData,
                format!(
                    "Kafka can't store the timestamp {time}, before 1970; remove it or change it"
                ),
            )),
            _ => Ok(()),
        }
    }

    async fn send(&self, _: Lane, records: &[Record]) -> Result<Vec<Outcome>> {
        if records.len() > MAX_RECORDS {
            return Err(refuse(format!(
                "a request holds at most {MAX_RECORDS} records"
            )));
        }
        let write = async {
            match &self.exactly_once {
                Some(exactly_once) => exactly_once.bound(self.write(records)).await,
                None => self.write(records).await,
            }
        };
        // Tokio's budget could make the first poll yield before the request has its place in line.
        unconstrained(async {
            tokio::select! {
                biased;
                refusal = self.writer.producer.refused() => Err(refusal),
                outcomes = write => outcomes,
            }
        })
        .await
    }

    async fn restore(&self, state: Option<Vec<u8>>) -> Result<()> {
        match &self.exactly_once {
            Some(exactly_once) => exactly_once.restore(state.as_deref()).await,
            None => Ok(()),
        }
    }

    async fn snapshot(&self) -> Result<Vec<u8>> {
        let exactly_once = self.exactly_once.as_ref();
        exactly_once.map_or(Ok(Vec::new()), ExactlyOnce::snapshot)
    }

    fn transactions(&self) -> Option<&dyn Transactions> {
        self.exactly_once.as_ref().map(|it| it as _)
    }
}
