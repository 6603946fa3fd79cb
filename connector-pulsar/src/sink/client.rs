//! Routes records to partitions, and follows a topic as it grows.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use connector_base::{
    ByteSize, Error, ErrorKind, Identity, Record, Result, async_trait, config,
    sink::{Lane, Outcome, Placements, SinkClient, SinkLimits, kept_partition},
};
use tokio::sync::{Mutex, RwLock};
use tokio_util::task::AbortOnDropHandle;

use super::{PulsarSink, batch, custody::Custody, partition::Partition, schemas::Schemas};
use crate::{source::has_binary_key, topic::Topic, wire::Cluster};

/// A partition has one request in flight, of at most about this many full batches.
const REQUEST_BATCHES: usize = 8;
/// How often the topic is looked for while no broker would tell of its deletion.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// How long a checkpoint waits to hear that the topic is still there.
const CHECK_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Client {
    shared: Arc<Shared>,
    /// Counts records with no key. Each run of a batch's worth goes to one partition.
    unkeyed: AtomicUsize,
    identity: Identity,
    _growth: AbortOnDropHandle<()>,
    _deletion: AbortOnDropHandle<()>,
}

struct Shared {
    sink: Arc<PulsarSink>,
    topic: Topic,
    cluster: Cluster,
    max_message_size: usize,
    partitions: RwLock<Vec<Arc<Mutex<Partition>>>>,
    /// How many of `partitions` are routed to.
    count: AtomicUsize,
    custody: Custody,
    schemas: Schemas,
}

impl Shared {
    async fn refresh(&self) -> Result<()> {
        let listed = self.cluster.partitions(&self.topic).await?;
        self.route_to(listed).await;
        Ok(())
    }

    async fn route_to(&self, listed: Vec<Topic>) {
        let mut partitions = self.partitions.write().await;
        let added = listed.into_iter().skip(partitions.len());
        partitions.extend(
            added.map(|topic| Arc::new(Mutex::new(Partition::new(topic, self.sink.clone())))),
        );
        self.count.store(partitions.len(), Relaxed);
    }

    async fn follow_growth(self: Arc<Self>) {
        loop {
            tokio::time::sleep(self.sink.client.discovery_interval).await;
            if let Err(error) = self.refresh().await {
                tracing::warn!("can't look for new partitions: {error:#}");
            }
            self.reopen_producers().await;
        }
    }

    /// A broker deletes an idle topic that has no producer, as may be the case after an unload.
    async fn reopen_producers(&self) {
        let partitions = self.partitions.read().await.clone();
        for partition in partitions {
            if let Ok(mut partition) = partition.try_lock()
                && self.custody.has_records_in(&partition.topic)
                && self.custody.verdict().is_ok()
                && let Err(error) = partition.open(&self.cluster).await
            {
                tracing::debug!("{error:#}");
                return;
            }
        }
    }

    async fn follow_deletion(self: Arc<Self>, first: Topic) {
        while self.custody.verdict().is_ok() {
            tokio::time::sleep(POLL_INTERVAL).await;
            if !self.custody.is_watching() {
                self.custody.watch(&self.cluster, &first).await;
                // A refusal that lasts fails the next send or checkpoint.
                let _ = self.custody.check(&self.cluster, &self.topic).await;
            }
        }
    }

    async fn partition(&self, index: usize) -> Result<Arc<Mutex<Partition>>> {
        let partition = self.partitions.read().await.get(index).cloned();
        partition.ok_or_else(|| {
            Error::new(
                ErrorKind::Config,
                format!(
                    "{} has no partition {index}: add partitions to it",
                    self.topic
                ),
            )
        })
    }
}

impl Client {
    pub async fn connect(sink: PulsarSink) -> Result<Self> {
        if !(1..=100_000).contains(&sink.batch_records) {
            return Err(Error::new(
                ErrorKind::Config,
                "batch_records must be from 1 to 100000",
            ));
        }
        if let Some(name) = &sink.initial_subscription {
            if name.trim().is_empty() {
                return Err(Error::new(
                    ErrorKind::Config,
                    "initial_subscription is empty",
                ));
            }
            config::check_no_secret(name).map_err(|error| error.context("initial_subscription"))?;
        }
        let topic = Topic::parse(&sink.topic)?;
        let cluster = Cluster::connect(&sink.client).await?;
        let listed = cluster.partitions(&topic).await?;
        let max_message_size = match cluster.max_message_size(&listed[0]).await {
            // Each send checks its records against the limit too.
            Err(error) if error.is_retryable() => usize::MAX,
            limit => limit?,
        };
        let shared = Arc::new(Shared {
            max_message_size,
            schemas: Schemas::new(sink.schema, listed[0].clone()),
            sink: Arc::new(sink),
            topic,
            cluster,
            partitions: RwLock::default(),
            count: AtomicUsize::new(0),
            custody: Custody::default(),
        });
        shared.route_to(listed).await;
        // A missing permission shows now. What may pass is left to the first send, which is retried.
        let mut first = shared.partition(0).await?.lock_owned().await;
        match first.open_first(&shared.cluster, &shared.schemas).await {
            Ok(()) => shared.custody.watch(&shared.cluster, &first.topic).await,
            Err(error) if error.is_retryable() => {}
            Err(error) => return Err(error),
        }
        let deletion = shared.clone().follow_deletion(first.topic.clone());
        let cluster_name = first.cluster_name();
        Ok(Self {
            identity: shared.topic.identity().instance(cluster_name),
            unkeyed: AtomicUsize::new(
                fastrand::usize(..shared.count.load(Relaxed)) * shared.sink.batch_records,
            ),
            _growth: AbortOnDropHandle::new(tokio::spawn(shared.clone().follow_growth())),
            _deletion: AbortOnDropHandle::new(tokio::spawn(deletion)),
            shared,
        })
    }
}

#[async_trait]
impl SinkClient for Client {
    fn limits(&self) -> SinkLimits {
        let Shared { sink, cluster, .. } = &*self.shared;
        let batch_bytes = sink
            .batch_bytes
            .as_u64()
            .min(self.shared.max_message_size as u64);
        SinkLimits::default()
            .records((sink.batch_records * REQUEST_BATCHES).max(1000))
            .bytes(ByteSize::b(
                batch_bytes
                    .saturating_mul(REQUEST_BATCHES as u64)
                    .max(1 << 20),
            ))
            .linger(sink.linger)
            // Each step has its own timeout, whose error says more.
            .timeout(cluster.timeout() * 4)
    }

    fn destination(&self) -> Option<Identity> {
        Some(self.identity.clone())
    }

    async fn outputs(&self) -> Result<Vec<Identity>> {
        let Shared { cluster, topic, .. } = &*self.shared;
        let mut output = cluster.locate(topic).await?;
        if self.shared.sink.keep_partitions {
            output = output.keeping_partitions(self.shared.count.load(Relaxed) as u32);
        }
        Ok(vec![output])
    }

    fn check(&self, record: &Record) -> Result<()> {
        if self.shared.sink.keep_partitions {
            kept_partition(record)?;
        }
        batch::check(record, self.shared.max_message_size)
    }

    fn lane(&self, record: &Record) -> Lane {
        let Shared { sink, count, .. } = &*self.shared;
        if sink.keep_partitions {
            // The record has passed `check`, so it has a partition.
            return Lane(kept_partition(record).map_or(0, u64::from));
        }
        let index = match (record.key(), count.load(Relaxed)) {
            (_, 1) => 0,
            (Some(key), count) => sink.hashing.partition(key, has_binary_key(record), count),
            (None, count) => self.unkeyed.fetch_add(1, Relaxed) / sink.batch_records % count,
        };
        Lane(index as u64)
    }

    fn routing_version(&self) -> u64 {
        self.shared.count.load(Relaxed) as u64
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
        let Shared {
            sink,
            cluster,
            count,
            custody,
            schemas,
            ..
        } = &*self.shared;
        let (index, run) = (lane.0 as usize, sink.batch_records);
        // A run of records with no key ends when its batch leaves, so that a trickle reaches every
        // partition and none holds a reader's watermark back.
        let _ = self.unkeyed.try_update(Relaxed, Relaxed, |unkeyed| {
            (unkeyed / run % count.load(Relaxed) == index)
                .then(|| unkeyed.checked_next_multiple_of(run))?
        });
        // A source has grown, and the topic may have been made to grow with it.
        if index >= count.load(Relaxed) {
            self.shared.refresh().await?;
        }
        let mut partition = self.shared.partition(index).await?.lock_owned().await;
        custody.verdict()?;
        custody.note_send(&partition.topic);
        let sent = partition.send(cluster, schemas, records, placements).await;
        match &sent {
            Ok(outcomes) if outcomes.iter().any(|each| matches!(each, Outcome::Stored)) => {
                custody.note_acknowledgement(&partition.topic);
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {
                custody.note_deletion(&partition.topic);
            }
            Ok(_) | Err(_) => {}
        }
        custody.verdict()?;
        sent
    }

    async fn sync(&self) -> Result<()> {
        let shared = &self.shared;
        loop {
            let check = shared.custody.check(&shared.cluster, &shared.topic);
            // What was acknowledged is stored, so a broker that is away fails no checkpoint.
            let checked = tokio::time::timeout(CHECK_TIMEOUT, check).await;
            shared.custody.verdict()?;
            match checked.unwrap_or(Ok(())) {
                // The refusal passes, or stops being retryable, within its period of grace.
                Err(error) if error.is_retryable() => {
                    tracing::debug!("a checkpoint waits for a refusal to pass: {error:#}");
                    tokio::time::sleep(POLL_INTERVAL).await;
                }
                checked => return checked,
            }
        }
    }
}
