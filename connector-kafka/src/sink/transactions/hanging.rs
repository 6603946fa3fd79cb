//! Notices a transaction that Kafka has left open in a partition, and ends it as it was decided.
//!
//! A coordinator that finds a partition with no leader skips it, and still counts the transaction
//! as complete (KAFKA-20734). The records there then share the fate of the producer's next
//! transaction: aborted ones are committed, or committed ones aborted. Until then they block readers.
//!
//! So no transaction begins before the last has ended in every partition. At most one can then
//! hang, and it is the one whose outcome the coordinator still has. Taking the id makes the
//! coordinator forget that outcome, so a restore looks first.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
    time::Duration,
};

use connector_base::{Error, ErrorKind, Result};

use super::{
    RECOVERY_TIMEOUT,
    coordinator::{Coordinator, still_ending},
    ended,
    leaders::{self, name},
    past::{Past, finish},
    transaction_timeout,
};
use crate::{
    client::{
        Admin, Cluster, is_unsupported,
        wire::{
            hanging::DescribeProducer,
            transactions::{DescribeTransaction, Partition, Phase, Transaction},
        },
    },
    settings::Settings,
    sink::patience::{not_yet, persist},
    topic::{OffsetQuery, PartitionName},
};

/// How many chosen topics are remembered from one transaction to the next.
const MOST_TOPICS: usize = 10_000;
/// Where a transaction writes the offsets of a group.
const OFFSETS_TOPIC: &str = "__consumer_offsets";

/// Watches over the partitions that one transactional id writes to.
pub(in crate::sink) struct Watch {
    sight: Sight,
    admin: Admin,
    /// A member of a group has none.
    progress: Option<Partition>,
    /// The progress topic and the sink's own.
    topics: Vec<Arc<str>>,
    timeout: Duration,
    /// What the id's earlier writers left. It is set at the take-over, unless there were none.
    past: OnceLock<Past>,
    cleared: Mutex<Cleared>,
    /// The chosen topics of the open transaction, if the coordinator can't be asked for them.
    written: Mutex<HashSet<String>>,
}

/// What needn't be looked at again.
#[derive(Default)]
struct Cleared {
    /// The chosen topics that hold nothing of earlier writers.
    topics: HashSet<String>,
    /// For each partition that this user may not ask about, its leader's epoch at the last check.
    leader_epochs: HashMap<Partition, i32>,
}

/// Where a transaction that is about to commit has written.
pub(super) enum Extent {
    /// The coordinator has named its partitions.
    Described(Transaction),
    /// It may be in any partition of these topics.
    Topics(Vec<String>),
}

/// How much can be learnt of the cluster's transactions.
enum Sight {
    Full(Cluster, Coordinator),
    /// Only librdkafka can log in. It can tell that a transaction is open, but not whose it is.
    OffsetsOnly,
    /// The brokers are from before Kafka 3.0. They can't be asked, and don't have this fault.
    None,
}

impl Watch {
    pub(super) async fn connect(
        id: &str,
        progress: Option<&str>,
        output: &str,
        settings: &Settings,
        admin: &Admin,
    ) -> Result<Self> {
        let timeout = transaction_timeout(settings);
        let sight = match admin.own_client(settings).await {
            Ok(cluster) if can_describe(&cluster) => {
                let coordinator = Coordinator::new(cluster.clone(), id, timeout);
                Sight::Full(cluster, coordinator)
            }
            Ok(_) => Sight::None,
            Err(why) if is_unsupported(&why) => {
                tracing::info!("each commit waits for all transactions in its topics: {why}");
                Sight::OffsetsOnly
            }
            Err(error) => return Err(error),
        };
        Ok(Self {
            sight,
            admin: admin.clone(),
            progress: progress.map(|topic| (Arc::from(topic), 0)),
            topics: progress
                .into_iter()
                .chain([output])
                .map(Arc::from)
                .collect(),
            timeout,
            past: OnceLock::new(),
            cleared: Mutex::default(),
            written: Mutex::default(),
        })
    }

    /// Ends the id's last transaction everywhere, and fences older writers.
    pub(super) async fn before_take_over(&self) -> Result<()> {
        let Sight::Full(cluster, coordinator) = &self.sight else {
            return Ok(());
        };
        let past = persist(RECOVERY_TIMEOUT, || self.settle(cluster, coordinator)).await?;
        if let Some(past) = past {
            self.past.get_or_init(|| past);
        }
        Ok(())
    }

    async fn settle(&self, cluster: &Cluster, coordinator: &Coordinator) -> Result<Option<Past>> {
        let Some(last) = coordinator.describe().await? else {
            return Ok(None);
        };
        match last.phase {
            Phase::Ending => return Err(still_ending()),
            // This only aborts the transaction, and the coordinator remembers that.
            Phase::Open => {
                coordinator.take_over().await?;
                return Err(still_ending());
            }
            Phase::Committed | Phase::Aborted | Phase::Empty => {}
        }
        let partitions = leaders::partitions_of(cluster, &self.topics).await?;
        let survey = leaders::survey(cluster, last.producer.id, &partitions).await?;
        self.wait_until_stable(&survey.hidden).await?;
        // What is open belongs to a complete transaction only if no other has begun meanwhile.
        if coordinator.describe().await?.as_ref() != Some(&last) {
            return Err(not_yet("another instance is writing under the same id"));
        }
        let past = Past::new(&last, &survey, self.progress.as_ref());
        finish(cluster, &past, &survey).await?;
        // If an older writer has begun another transaction by now, this fails and all is done again.
        coordinator.take_over().await?;
        Ok(Some(past))
    }

    /// Fails unless the outputs are free of the id's earlier transactions.
    pub(super) async fn after_take_over(&self) -> Result<()> {
        // Whatever is open now was ended after the outcome was learnt, and may have had another.
        let past = self.past.get().map(Past::undecided);
        self.clear(&self.topics, past.as_ref()).await
    }

    /// Frees a chosen topic of the id's earlier transactions, before this writer's first write to it.
    pub(in crate::sink) async fn admit(&self, topic: &str) -> Result<()> {
        if self.topics.iter().any(|own| **own == *topic) {
            return Ok(());
        }
        if matches!(self.sight, Sight::OffsetsOnly) {
            self.written().insert(topic.to_owned());
        }
        if self.cleared().topics.contains(topic) {
            return Ok(());
        }
        let cleared = self.clear(&[topic.into()], self.past.get()).await;
        cleared.map_err(ended)?;
        self.cleared().topics.insert(topic.to_owned());
        Ok(())
    }

    fn cleared(&self) -> MutexGuard<'_, Cleared> {
        self.cleared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn written(&self) -> MutexGuard<'_, HashSet<String>> {
        self.written.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn clear(&self, topics: &[Arc<str>], past: Option<&Past>) -> Result<()> {
        let attempt = || async {
            let hidden = match (&self.sight, past) {
                (Sight::Full(cluster, _), Some(past)) => {
                    let partitions = leaders::partitions_of(cluster, topics).await?;
                    let survey = leaders::survey(cluster, past.producer_id, &partitions).await?;
                    finish(cluster, past, &survey).await?;
                    survey.hidden
                }
                (Sight::OffsetsOnly, _) => self.partitions_of(topics).await?,
                (Sight::Full(..), None) | (Sight::None, _) => Vec::new(),
            };
            Ok(hidden)
        };
        let hidden = persist(RECOVERY_TIMEOUT, attempt).await?;
        self.wait_until_stable(&hidden).await
    }

    async fn partitions_of(&self, topics: &[Arc<str>]) -> Result<Vec<Partition>> {
        let mut partitions = Vec::new();
        for topic in topics {
            let count = self.admin.require(topic).await?.partitions;
            partitions.extend((0..count).map(|number| (topic.clone(), number)));
        }
        Ok(partitions)
    }

    /// Waits for the end of every transaction that is open in `partitions` now, whosever it is.
    async fn wait_until_stable(&self, partitions: &[Partition]) -> Result<()> {
        if partitions.is_empty() {
            return Ok(());
        }
        let names: Vec<PartitionName> = partitions
            .iter()
            .map(|(topic, number)| (topic.to_string(), *number))
            .collect();
        let ends = |read_committed| {
            let query = OffsetQuery::Latest { read_committed };
            self.admin.offsets(&names, query)
        };
        let real_ends = persist(RECOVERY_TIMEOUT, || ends(false)).await?;
        let attempt = || async {
            let stable_ends = ends(true).await?;
            for ((partition, stable), real) in partitions.iter().zip(stable_ends).zip(&real_ends) {
                if stable < *real {
                    return Err(unknown_owner(partition, stable));
                }
            }
            Ok(())
        };
        persist(RECOVERY_TIMEOUT, attempt).await
    }

    /// Learns which partitions the open transaction has written to, which its end makes Kafka forget.
    pub(super) async fn before_commit(&self) -> Result<Option<Extent>> {
        if self.cleared().topics.len() > MOST_TOPICS {
            *self.cleared() = Cleared::default();
        }
        match &self.sight {
            Sight::Full(_, coordinator) => {
                let transaction = persist(self.timeout, || coordinator.describe()).await?;
                Ok(transaction.map(Extent::Described))
            }
            Sight::OffsetsOnly => {
                let mut topics: Vec<_> = self.written().drain().collect();
                topics.extend(self.topics.iter().map(ToString::to_string));
                Ok(Some(Extent::Topics(topics)))
            }
            Sight::None => Ok(None),
        }
    }

    /// Waits until a transaction that has committed has ended in each of its partitions.
    pub(super) async fn after_commit(&self, extent: Extent) -> Result<()> {
        match extent {
            Extent::Described(transaction) => self.check_transaction(transaction).await,
            Extent::Topics(topics) => self.check_topics(&topics).await,
        }
    }

    async fn check_topics(&self, topics: &[String]) -> Result<()> {
        let mut partitions = Vec::new();
        for (topic, info) in persist(self.timeout, || self.admin.describe(topics)).await? {
            let topic: Arc<str> = topic.into();
            partitions.extend((0..info.partitions).map(|number| (topic.clone(), number)));
        }
        self.wait_until_stable(&partitions).await
    }

    async fn check_transaction(&self, transaction: Transaction) -> Result<()> {
        let Sight::Full(cluster, coordinator) = &self.sight else {
            return Ok(());
        };
        let producer = transaction.producer;
        let mut partitions = transaction.partitions;
        // Few users may ask about Kafka's own topic, so the group looks at its offsets instead.
        partitions.retain(|(topic, _)| **topic != *OFFSETS_TOPIC);
        if let Some(progress) = &self.progress
            && !partitions.contains(progress)
        {
            partitions.push(progress.clone());
        }
        let past = Past::committed_by(producer);
        let attempt = || async {
            let now = coordinator.describe().await?;
            if now.is_some_and(|now| now.phase == Phase::Ending) {
                return Err(still_ending());
            }
            let survey = leaders::survey(cluster, producer.id, &partitions).await?;
            if survey.open(producer.epoch).is_empty() {
                return Ok(survey.hidden);
            }
            // A request that ends a transaction must not be repeated within an epoch that goes on,
            // so the job restores whether or not this attempt is answered.
            finish(cluster, &past, &survey).await.map_err(ended)?;
            let message = "Kafka committed it, but skipped a partition";
            Err(Error::new(ErrorKind::Aborted, message))
        };
        let hidden = persist(self.timeout, attempt).await?;
        self.check_hidden(cluster, &hidden).await
    }

    /// Waiting for other writers' transactions at every commit would be slow. A partition is skipped
    /// only while it has no leader, so this waits only where the leader's epoch has changed.
    async fn check_hidden(&self, cluster: &Cluster, hidden: &[Partition]) -> Result<()> {
        if hidden.is_empty() {
            return Ok(());
        }
        let mut epochs = persist(self.timeout, || leaders::epochs(cluster, hidden)).await?;
        epochs.retain(|partition, epoch| {
            self.cleared().leader_epochs.get(partition) != Some(&*epoch)
        });
        let changed: Vec<_> = epochs.keys().cloned().collect();
        self.wait_until_stable(&changed).await?;
        self.cleared().leader_epochs.extend(epochs);
        Ok(())
    }
}

fn can_describe(cluster: &Cluster) -> bool {
    cluster.version::<DescribeTransaction<'_>>().is_some()
        && cluster.version::<DescribeProducer<'_>>().is_some()
}

fn unknown_owner(partition: &Partition, offset: i64) -> Error {
    not_yet(format!(
        "a transaction is open in {} from offset {offset}, and may be one of this job's that Kafka \
         has left there (KAFKA-20734). To tell, the job needs leave to read the topic, and a login \
         that works without librdkafka",
        name(partition)
    ))
}
