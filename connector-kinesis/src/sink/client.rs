//! A connected sink: routes records to lanes, and sends a lane's records at its shard's rate.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use async_trait::async_trait;
use connector_base::{
    ByteSize, Error, ErrorKind, Identity, Record, Result, TopicPartition,
    sink::{Lane, Outcome, Placement, Placements, SinkClient, SinkLimits},
};
use futures::{StreamExt, stream::FuturesUnordered};
use tokio::{sync::Semaphore, time::Instant};

use super::{
    KinesisSink,
    destination::{BRIEFLY, Common, Destination},
    rate::Amount,
    request::{Contents, Request, Rules},
    shard_map::{OpenShard, ShardMap},
    warnings::Warnings,
};
use crate::{
    MIB,
    api::{Api, Code, Put, Reply},
    lock,
    stream::{StreamId, shard_number},
};

/// The most streams that one sink writes to.
const MAX_STREAMS: usize = 10_000;
/// The most calls in flight. Each takes a connection.
const MAX_CALLS: usize = 256;
/// From this length on, the base's default queue limit is left as it is.
const LONG_QUEUE: usize = 50_000;
/// The largest record that any stream takes.
const MAX_RECORD_SIZE: usize = 10 * MIB;
/// How long a send waits for its shard's rate before it hands the records back to wait again.
const MAX_RATE_WAIT: Duration = Duration::from_secs(1);
/// How many streams with new records a checkpoint asks about, and how many others. An account has
/// few such calls, so more would make a checkpoint slow.
const WRITTEN_CHECKS: usize = 40;
const IDLE_CHECKS: usize = 4;
/// How many streams are asked about at once, and how many are opened at once.
const CONCURRENT_CHECKS: usize = 4;
const CONCURRENT_OPENINGS: usize = 4;

pub(super) struct Client {
    settings: KinesisSink,
    api: Arc<dyn Api>,
    streams: Mutex<Streams>,
    common: Arc<Common>,
    /// Spreads records that have no key.
    turn: AtomicUsize,
    calls: Semaphore,
    openings: Semaphore,
    warnings: Warnings,
    sent_entries: metrics::Counter,
    throttled_entries: metrics::Counter,
}

/// The default stream is number 0.
#[derive(Default)]
struct Streams {
    numbers: HashMap<String, usize>,
    all: Vec<Arc<Destination>>,
}

/// A lane is a stream's number, and the index of a shard in its map.
fn lane(stream: usize, shard: usize) -> Lane {
    Lane((stream as u64) << 32 | shard as u64)
}

impl Client {
    pub(super) async fn connect(
        settings: KinesisSink,
        api: Arc<dyn Api>,
        stream: StreamId,
    ) -> Result<Self> {
        let labels = connector_base::telemetry::sink_labels(crate::KIND);
        let counter = |name| metrics::counter!(name, labels.clone());
        let client = Self {
            settings,
            api,
            streams: Mutex::default(),
            common: Arc::default(),
            turn: AtomicUsize::new(fastrand::usize(..)),
            calls: Semaphore::new(MAX_CALLS),
            openings: Semaphore::new(CONCURRENT_OPENINGS),
            warnings: Warnings::default(),
            sent_entries: counter("connector_kinesis_entries_total"),
            throttled_entries: counter("connector_kinesis_throttled_entries_total"),
        };
        let (_, destination) = client.destination(Some(stream.to_string()))?;
        destination.prepare().await?;
        Ok(client)
    }

    /// The stream of this name, which is added if it is new, or else the default one.
    fn destination(&self, name: Option<String>) -> Result<(usize, Arc<Destination>)> {
        let mut streams = lock(&self.streams);
        let Some(name) = name else {
            return Ok((0, streams.all[0].clone()));
        };
        if let Some(&number) = streams.numbers.get(&name) {
            return Ok((number, streams.all[number].clone()));
        }
        let number = streams.all.len();
        if number >= MAX_STREAMS {
            let message = format!("one Kinesis sink writes to at most {MAX_STREAMS} streams");
            return Err(Error::new(ErrorKind::Config, message));
        }
        let api = self.api.clone();
        // The record chose this name, so one that no stream can have is the record's fault.
        let stream = StreamId::parse(&name)
            .map_err(|error| Error::new(ErrorKind::InvalidData, error.to_string()))?;
        let rates = self.settings.rates;
        let destination = Arc::new(Destination::new(stream, api, rates, self.common.clone()));
        streams.all.push(destination.clone());
        streams.numbers.insert(name, number);
        Ok((number, destination))
    }

    /// Waits for the shard's rate and forms a request within it, unless the wait is long.
    async fn form(&self, records: &[Record], map: &ShardMap, shard: &OpenShard) -> Request {
        let keyed = !map.ignores_keys;
        let rules = Rules {
            routing: &self.settings.routing,
            hash_keys: &shard.hash_keys,
            aggregate: self.settings.aggregate && keyed && !shard.superseded.load(Ordering::SeqCst),
            ordered: self.settings.ordered && keyed,
            max_record_size: map.max_record_size,
        };
        let wanted = Amount {
            entries: if rules.aggregate { 1 } else { records.len() },
            bytes: records.iter().map(Record::size).sum(),
        };
        let give_up = Instant::now() + MAX_RATE_WAIT;
        while Instant::now() < give_up {
            let available = lock(&shard.rate).available(wanted, Instant::now());
            match available {
                Err(wait) => tokio::time::sleep(wait.min(MAX_RATE_WAIT)).await,
                Ok(room) => {
                    let request = Request::form(records, &rules, room);
                    lock(&shard.rate).spend(request.cost());
                    return request;
                }
            }
        }
        Request::default()
    }

    /// Checks streams that have acknowledged records: at most `written` that have new ones, and at
    /// most `idle` others. Those that have gone unchecked the longest come first.
    async fn check_custody(&self, mut written: usize, mut idle: usize) -> Result<()> {
        let destinations = lock(&self.streams).all.clone();
        let mut due = Vec::new();
        for destination in &destinations {
            if let Some(need) = destination.need() {
                due.push((need, destination));
            }
        }
        due.sort_by_key(|(need, _)| need.checked);
        let mut checks = FuturesUnordered::new();
        for (need, destination) in due {
            let left = if need.has_new_records {
                &mut written
            } else {
                &mut idle
            };
            if *left == 0 {
                continue;
            }
            *left -= 1;
            if checks.len() == CONCURRENT_CHECKS {
                checks.next().await;
            }
            checks.push(destination.check());
        }
        while checks.next().await.is_some() {}
        destinations.iter().try_for_each(|each| each.verdict())
    }

    async fn put(&self, to: &Destination, request: &mut Request) -> Result<Vec<Reply<Put>>> {
        let entries = std::mem::take(&mut request.entries);
        let sent = entries.len();
        let _turn = self.calls.acquire().await;
        self.sent_entries.increment(sent as u64);
        let results = match self.api.put_records(&to.stream, entries).await {
            Ok(results) if results.len() == sent => {
                to.found(results.iter().any(Result::is_ok));
                results
            }
            Ok(results) => {
                let message = format!("Kinesis answered {} of {sent} entries", results.len());
                return Err(Error::new(ErrorKind::Unavailable, message));
            }
            Err(failure) if failure.code == Code::NotFound => return Err(to.missing(failure.error)),
            Err(failure) => vec![Err(failure); sent],
        };
        let failures = results.iter().filter_map(|result| result.as_ref().err());
        // Each record was checked before it was sent, so these concern the call or its reply.
        let mut errors = failures.clone().map(|failure| &failure.error);
        if let Some(error) = errors.find(|error| error.kind().is_record_fault()) {
            return Err(error.clone());
        }
        let throttled = failures.filter(|failure| failure.error.kind() == ErrorKind::Throttled);
        self.throttled_entries.increment(throttled.count() as u64);
        Ok(results)
    }
}

/// The outcome of an entry that was stored in `shard`.
///
/// The Kinesis Client Library drops an aggregate whose records don't all belong to its shard, and
/// they would be out of order there. So such an aggregate counts as not written.
fn judge(contents: &Contents, shard: &str, map: &ShardMap) -> Outcome {
    let low = contents.span.start();
    let high = contents.span.end();
    let range = map.hash_keys_of(shard);
    if low == high || range.is_some_and(|range| range.contains(low) && range.contains(high)) {
        return Outcome::Stored;
    }
    tracing::info!("resending an aggregate that landed in {shard}, which may not cover its keys");
    Outcome::Unsent
}

/// Says where the records of an entry are, which `stream` has stored as `put`.
fn place(stream: &StreamId, put: &Put, contents: &Contents, placements: &mut Placements) {
    if placements.is_empty() {
        return;
    }
    let is_aggregate = contents.records.len() > 1;
    for (sub_record, &index) in contents.records.iter().enumerate() {
        placements.set(index, || {
            let shard = TopicPartition::new(stream.name(), shard_number(&put.shard));
            let placement = Placement::new(shard);
            match &put.sequence {
                Some(sequence) if is_aggregate => {
                    placement.with_position(format!("{sequence}:{sub_record}"))
                }
                Some(sequence) => placement.with_position(sequence),
                None => placement,
            }
        });
    }
}

#[async_trait]
impl SinkClient for Client {
    fn destination(&self) -> Option<Identity> {
        let map = lock(&self.streams).all.first()?.map()?;
        Some(map.identity.clone())
    }

    fn limits(&self) -> SinkLimits {
        // More is offered than a call takes, so that one key's backlog doesn't hide the others'.
        let records = if self.settings.aggregate { 5000 } else { 1000 };
        let timeout = self.settings.connection.request_timeout + 3 * BRIEFLY + 2 * MAX_RATE_WAIT;
        let limits = SinkLimits::default()
            .records(records)
            .bytes(ByteSize::mib(1))
            .linger(self.settings.linger)
            // A lane that waits for its rate counts as a request, and mustn't hold up another.
            .requests(usize::MAX)
            .timeout(timeout);
        // A few seconds of each shard's rate, so that a checkpoint doesn't wait long for a backlog.
        let per_shard = if self.settings.aggregate {
            10_000
        } else {
            2000
        };
        let map = lock(&self.streams).all[0].map();
        match map.filter(|_| self.settings.routing.stream.is_none()) {
            Some(map) if map.len() * per_shard < LONG_QUEUE => {
                limits.queue_limit(map.len() * per_shard)
            }
            _ => limits,
        }
    }

    fn check(&self, record: &Record) -> Result<()> {
        let routing = &self.settings.routing;
        let (_, destination) = self.destination(routing.stream(record))?;
        let map = destination.map();
        let limit = map.map_or(MAX_RECORD_SIZE, |map| map.max_record_size);
        self.settings.check_carried(record)?;
        routing.keys(record)?.check_size(record, limit)
    }

    fn lane(&self, record: &Record) -> Lane {
        let routing = &self.settings.routing;
        // `check` has passed, so this fails only if the user's function changed its mind.
        let Ok((stream, destination)) = self.destination(routing.stream(record)) else {
            return lane(0, 0);
        };
        let Some(map) = destination.map() else {
            return lane(stream, 0);
        };
        let hash = routing.keys(record).ok().and_then(|keys| keys.hash());
        match hash.filter(|_| !map.ignores_keys) {
            Some(hash) => lane(stream, map.index_of(hash)),
            None => lane(
                stream,
                self.turn.fetch_add(1, Ordering::Relaxed) % map.len(),
            ),
        }
    }

    fn routing_version(&self) -> u64 {
        self.common.routing_version.load(Ordering::SeqCst)
    }

    async fn send(&self, lane: Lane, records: &[Record]) -> Result<Vec<Outcome>> {
        self.send_and_place(lane, records, &mut Placements::default())
            .await
    }

    async fn send_and_place(
        &self,
        lane: Lane,
        records: &[Record],
        placements: &mut Placements,
    ) -> Result<Vec<Outcome>> {
        let mut outcomes = vec![Outcome::Unsent; records.len()];
        let destination = lock(&self.streams).all[(lane.0 >> 32) as usize].clone();
        let Some(before) = destination.map() else {
            // Many new streams take long to describe, so a lane that gets no turn comes back later.
            let turn = tokio::time::timeout(MAX_RATE_WAIT, self.openings.acquire()).await;
            if turn.is_ok() {
                destination.open().await?;
            }
            return Ok(outcomes);
        };
        destination.prepare().await?;
        destination.before_write().await?;
        // After a change of map, the records come back in their new lanes.
        let same = |map: &Arc<ShardMap>| Arc::ptr_eq(&before, map) || before.routes_like(map);
        let Some(map) = destination.map().filter(same) else {
            return Ok(outcomes);
        };
        let Some(shard) = map.shard(lane.0 as u32 as usize) else {
            return Ok(outcomes);
        };
        if map.ignores_keys {
            self.warnings
                .keys_ignored(&destination.stream, self.settings.aggregate);
        }

        let mut request = self.form(records, &map, shard).await;
        self.warnings
            .held_for_order(&destination.stream, &shard.id, request.held_for_order);
        for (index, error) in request.refused.drain(..) {
            outcomes[index] = Outcome::Failed(error);
        }
        if request.entries.is_empty() {
            return Ok(outcomes);
        }
        let results = self.put(&destination, &mut request).await?;

        let mut judged_by = map.clone();
        let strayed = |(result, contents): (&Reply<Put>, &Contents)| {
            let expected = shard.hash_keys.contains(contents.span.start());
            let elsewhere = result.as_ref().is_ok_and(|put| put.shard != shard.id);
            elsewhere && expected
        };
        if !map.ignores_keys && results.iter().flatten().any(|put| put.shard != shard.id) {
            if results.iter().zip(&request.contents).any(strayed) {
                shard.superseded.store(true, Ordering::SeqCst);
            }
            destination.doubt(&map);
            destination.settle_doubt().await;
            judged_by = destination.map().unwrap_or(judged_by);
        }
        for (result, contents) in results.into_iter().zip(&request.contents) {
            let outcome = match result {
                Ok(put) => {
                    place(&destination.stream, &put, contents, placements);
                    judge(contents, &put.shard, &judged_by)
                }
                Err(failure) => Outcome::Failed(failure.error),
            };
            for &index in &contents.records {
                outcomes[index] = outcome.clone();
            }
        }
        Ok(outcomes)
    }

    async fn sync(&self) -> Result<()> {
        self.check_custody(WRITTEN_CHECKS, IDLE_CHECKS).await
    }

    async fn close(&self) -> Result<()> {
        self.check_custody(usize::MAX, 0).await
    }
}
