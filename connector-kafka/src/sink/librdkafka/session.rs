//! The librdkafka write path. librdkafka batches, orders and retries; this hands records to it in
//! order, and replaces its producer after a refused batch.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use connector_base::{
    Error, ErrorKind, Record, Result,
    sink::{Outcome, Placements, SinkLimits},
};
use tokio::sync::{Mutex, MutexGuard};

use super::{
    outstanding::{Awaited, Failures, Fate, MAX_RECORDS},
    transactor::spoilt,
    writer::{Batching, NATIVE_LINGER, Writer, is_idempotent},
};
use crate::{
    librdkafka::{Code, Failure, Topic},
    settings::{Settings, refuse},
    sink::{
        Compression, KafkaSink,
        partitioner::java_partition,
        places::Destinations,
        router::{Group, MAX_SHRINKABLE_BYTES, Route, Router, Routes},
        rules::{DEFAULT_BATCH_BYTES, describe, destination},
        topics::Known,
        transactions::ExactlyOnce,
    },
};

/// The range that librdkafka allows for `message.max.bytes`.
const MIN_RECORD_BYTES: u64 = 1000;
const MAX_RECORD_BYTES: u64 = 1_000_000_000;
/// How many handles on topics a producer keeps.
const MAX_HANDLES: usize = 10_000;

pub(in crate::sink) struct LibrdkafkaPath {
    sink: KafkaSink,
    settings: Settings,
    /// The lock is fair, and is held while a request is queued, which keeps requests in order.
    turn: Mutex<Session>,
    /// How many calls of `write` have begun and not ended.
    sending: AtomicUsize,
    /// The largest record that it takes.
    pub(in crate::sink) max_size: u64,
    /// The topic's partitions at the start, if keys alone choose among them, as in Java.
    keyed_partitions: Option<i32>,
}

/// The producer that is in use, and its handles on topics.
struct Session {
    writer: Arc<Writer>,
    batching: Batching,
    handles: HashMap<String, Topic>,
}

impl Session {
    fn new(sink: &KafkaSink, settings: &Settings, batching: Batching) -> Result<Self> {
        Ok(Self {
            writer: Arc::new(Writer::new(sink, settings, batching)?),
            batching,
            handles: HashMap::new(),
        })
    }

    /// Makes sure that there is a handle on the topic of each group.
    fn open(&mut self, groups: &[Group]) -> Result<()> {
        if self.handles.len() > MAX_HANDLES {
            self.handles.clear();
        }
        for group in groups {
            if !self.handles.contains_key(&group.topic) {
                let handle = self.writer.producer.topic(&group.topic)?;
                self.handles.insert(group.topic.clone(), handle);
            }
        }
        Ok(())
    }

    /// The batching that gets past what stopped this producer.
    fn next_batching(&self) -> Batching {
        let setbacks = self.writer.outstanding.setbacks();
        let mut batching = self.batching;
        batching.singly = setbacks.unnamed;
        if setbacks.too_large {
            batching.batch_bytes = (batching.batch_bytes / 2).max(1);
        }
        batching
    }
}

/// Counts a call of `send` out when it ends or is dropped.
struct Sending<'a>(&'a AtomicUsize);

impl Drop for Sending<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

fn keyed_partitions(sink: &KafkaSink, router: &Router, own: &Known) -> Option<i32> {
    let by_key = sink.topic_by.is_none() && sink.partition_by.is_none() && router.follows_java;
    by_key.then_some(own.info.partitions)
}

impl LibrdkafkaPath {
    /// `own` is what is known of the sink's own topic.
    pub(in crate::sink) fn new(
        sink: &KafkaSink,
        settings: &Settings,
        router: &Router,
        own: &Known,
    ) -> Result<Self> {
        let limit = router.batch_limit(own);
        let limit = limit.clamp(MIN_RECORD_BYTES, MAX_RECORD_BYTES);
        // Only the broker learns a record's compressed size. It doesn't know the user's own limit,
        // and its rejection would end a transaction.
        let may_shrink = Compression::of(settings) != Compression::None
            && settings.get("message.max.bytes").is_none()
            && sink.transactional_id.is_none();
        let record_bytes = if router.checks_sizes {
            MAX_RECORD_BYTES
        } else if may_shrink {
            limit.max(MAX_SHRINKABLE_BYTES)
        } else {
            limit
        };
        let batch_bytes = settings.number("batch.size");
        let batching = Batching {
            record_bytes,
            batch_bytes: batch_bytes.unwrap_or(DEFAULT_BATCH_BYTES as u64).min(limit),
            singly: false,
        };
        let queue_size = settings.number("queue.buffering.max.kbytes");
        let queue_size = queue_size.map_or(u64::MAX, |kib| kib.saturating_mul(1024));
        // Without idempotence the order of reports is checked, so records are queued as they came.
        let keyed_partitions =
            keyed_partitions(sink, router, own).filter(|_| is_idempotent(settings));
        Ok(Self {
            sink: sink.clone(),
            settings: settings.clone(),
            turn: Mutex::new(Session::new(sink, settings, batching)?),
            sending: AtomicUsize::new(0),
            max_size: record_bytes.min(queue_size),
            keyed_partitions,
        })
    }

    /// The producer that is in use. A transactional one is never replaced.
    pub(in crate::sink) async fn writer(&self) -> Arc<Writer> {
        self.turn.lock().await.writer.clone()
    }

    /// A path for another `sink` through the same producer, which must be transactional.
    pub(in crate::sink) async fn share(
        &self,
        sink: &KafkaSink,
        router: &Router,
        own: &Known,
    ) -> Self {
        debug_assert!(self.sink.transactional_id.is_some());
        let owner = self.turn.lock().await;
        let session = Session {
            writer: owner.writer.clone(),
            batching: owner.batching,
            handles: HashMap::new(),
        };
        let mut max_size = self.max_size;
        if !router.checks_sizes {
            max_size = max_size.min(router.batch_limit(own));
        }
        Self {
            sink: sink.clone(),
            settings: self.settings.clone(),
            turn: Mutex::new(session),
            sending: AtomicUsize::new(0),
            max_size,
            keyed_partitions: keyed_partitions(sink, router, own),
        }
    }

    pub(in crate::sink) fn limits(&self) -> SinkLimits {
        // Only an idempotent producer halts at a refused batch. Any other stores what it holds,
        // which then has to be sent again, so it is given little.
        let requests = if is_idempotent(&self.settings) {
            1024
        } else {
            1
        };
        SinkLimits::default()
            .records(MAX_RECORDS)
            .linger(self.sink.linger.saturating_sub(NATIVE_LINGER))
            .lane_requests(requests)
            .requests(requests)
    }

    /// Hands the records of `groups` to librdkafka, after those of every earlier call.
    async fn queue<'a>(
        &self,
        session: &Session,
        writer: &'a Writer,
        records: &[Record],
        groups: Vec<Group>,
        wants_places: bool,
    ) -> Option<Awaited<'a>> {
        let count: usize = groups.iter().map(|group| group.routes.len()).sum();
        if count == 0 {
            return None;
        }
        let awaited = writer.outstanding.expect(count);
        if wants_places {
            awaited.keep_places();
        }
        for group in groups {
            let topic = &session.handles[&group.topic];
            for place in self.order(records, &group.routes) {
                let Route { index, partition } = group.routes[place];
                let record = &records[index];
                let time = self.sink.time_of(record);
                let produce = || topic.produce(record, time, partition, awaited.tag(index));
                let mut queued = produce();
                if queued
                    .as_ref()
                    .is_err_and(|why| why.code == Code::QueueFull)
                {
                    queued = writer.produce_when_room(produce).await;
                }
                if let Err(failure) = queued {
                    awaited.fail(index, failure);
                }
            }
        }
        Some(awaited)
    }

    /// The order in which to queue `routes`: those of one partition together, and as they came.
    ///
    /// librdkafka allocates each record and walks a partition's list of them several times. When
    /// neighbours in that list are neighbours in memory, it misses the cache far less.
    fn order(&self, records: &[Record], routes: &[Route]) -> impl Iterator<Item = usize> + use<> {
        let rank = |(place, route): (usize, &Route)| {
            let partition = java_partition(records[route.index].key()?, self.keyed_partitions?);
            Some(u64::from(partition.cast_unsigned()) << 32 | place as u64)
        };
        let ranks: Option<Vec<_>> = routes.iter().enumerate().map(rank).collect();
        let mut ranks = ranks.unwrap_or_else(|| (0..routes.len() as u64).collect());
        ranks.sort_unstable();
        ranks.into_iter().map(|rank| rank as u32 as usize)
    }

    /// Sending a failed record again would put it after later ones, so no error is retryable.
    fn error(&self, writer: &Writer, record: &Record, failure: &Failure) -> Error {
        let place = destination(&self.sink, record);
        if failure.is_rejection() {
            let action = format!("write {} to {place}", describe(record));
            return writer.producer.explain(failure, action);
        }
        let error = writer
            .producer
            .explain(failure, format!("write to {place}"));
        match error.kind() {
            // A reply that librdkafka can't read, for one, is no fault of the record.
            ErrorKind::InvalidData => Error::new(ErrorKind::Other, error.to_string()),
            _ => error.with_retryable(false),
        }
    }

    /// Writes a request, behind those whose call was first polled earlier.
    pub(in crate::sink) async fn write(
        &self,
        router: &Router,
        exactly_once: Option<&ExactlyOnce>,
        records: &[Record],
        placements: &mut Placements,
    ) -> Result<Vec<Outcome>> {
        if records.len() > MAX_RECORDS {
            return Err(refuse(format!(
                "a request holds at most {MAX_RECORDS} records"
            )));
        }
        let alone = self.sending.fetch_add(1, SeqCst) == 0;
        let _sending = Sending(&self.sending);
        let mut session = self.turn.lock().await;
        let halted = exactly_once.is_none() && session.writer.has_halted();
        // Earlier requests have records to hand back. The base lets all requests end, and then
        // offers the oldest records first, in a request that is alone.
        if halted && !alone {
            return Ok(vec![Outcome::Unsent; records.len()]);
        }
        if halted || session.batching.singly {
            let batching = session.next_batching();
            tracing::debug!(?batching, "a new producer takes over after a refused batch");
            *session = Session::new(&self.sink, &self.settings, batching)?;
        }
        let writer = session.writer.clone();
        let delivering = self.deliver(router, exactly_once, session, &writer, records, placements);
        tokio::select! {
            biased;
            refusal = writer.producer.refused() => Err(refusal),
            outcomes = delivering => outcomes,
        }
    }

    async fn deliver(
        &self,
        router: &Router,
        exactly_once: Option<&ExactlyOnce>,
        mut session: MutexGuard<'_, Session>,
        writer: &Writer,
        records: &[Record],
        placements: &mut Placements,
    ) -> Result<Vec<Outcome>> {
        let batch_bytes = usize::try_from(session.batching.batch_bytes).unwrap_or(usize::MAX);
        let earlier = || writer.outstanding.drained();
        let routes = router.route(records, batch_bytes, earlier).await;
        // Earlier records were refused meanwhile. They go first, and may change the outcome.
        if exactly_once.is_none() && writer.has_halted() {
            return Ok(vec![Outcome::Unsent; records.len()]);
        }
        let Routes {
            groups, refused, ..
        } = routes?;
        session.open(&groups)?;
        let destinations = Destinations::new(&groups, placements);
        let wants_places = !placements.is_empty();
        let awaited = self
            .queue(&session, writer, records, groups, wants_places)
            .await;
        // A producer that sends singly serves one request, which must end before the next begins.
        let _turn = session.batching.singly.then_some(session);
        let failures: Failures = match awaited {
            Some(mut awaited) => {
                let failures = awaited.failures().await;
                destinations.report(awaited.take_places(), placements);
                failures
            }
            None => Vec::new(),
        };
        if let Some(exactly_once) = exactly_once
            && !failures.is_empty()
        {
            return self.abandon(exactly_once, writer, records, &failures).await;
        }
        let mut outcomes = vec![Outcome::Stored; records.len()];
        for (index, fate) in failures {
            outcomes[index] = match fate {
                Fate::Spared | Fate::Doubtful(_) | Fate::Early => Outcome::Unsent,
                Fate::Failed(failure) => match writer.cause(failure) {
                    cause if cause.code == Code::GaplessGuarantee => Outcome::Unsent,
                    cause if cause.is_rejection() => {
                        Outcome::Failed(self.error(writer, &records[index], &cause))
                    }
                    cause => return Err(self.error(writer, &records[index], &cause)),
                },
            };
        }
        for (index, error) in refused {
            outcomes[index] = Outcome::Failed(error);
        }
        Ok(outcomes)
    }

    /// Gives up the transaction that `failures` have spoilt. Of all the requests that fail with
    /// it, the one that holds a rejected record gives the error, so that the error names it.
    async fn abandon(
        &self,
        exactly_once: &ExactlyOnce,
        writer: &Writer,
        records: &[Record],
        failures: &Failures,
    ) -> Result<Vec<Outcome>> {
        let mut cause = Failure::new(Code::State, "an earlier batch was refused");
        let mut culprit = None;
        for (index, fate) in failures {
            match fate {
                Fate::Failed(failure) if failure.is_rejection() => {
                    culprit = Some(self.error(writer, &records[*index], failure));
                    break;
                }
                Fate::Doubtful(failure) => {
                    return Err(exactly_once.lost(spoilt(writer, failure.clone()).await));
                }
                Fate::Failed(failure) => cause = failure.clone(),
                Fate::Spared | Fate::Early => {}
            }
        }
        let lost = exactly_once.lost(spoilt(writer, cause).await);
        if let Some(error) = culprit {
            return Err(exactly_once.lost(error));
        }
        let rejection = writer.outstanding.rejection();
        let rejected = rejection.is_some_and(|failure| failure.is_rejection());
        if rejected && self.sending.load(SeqCst) > 1 {
            return Ok(vec![Outcome::Unsent; records.len()]);
        }
        Err(lost)
    }
}
