//! Transactions on our own producer.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use connector_base::{Error, ErrorKind, Record, Result, async_trait};
use tokio::{runtime::Handle, time::timeout};

use super::{
    GRACE, RECOVERY_TIMEOUT, Transactor, coordinator::Coordinator, ended, transaction_timeout,
};
use crate::{
    client::wire::{
        code::Code,
        groups::{Committed, Standing},
        produce::Produce,
        producer_id::ProducerId,
        transactions::{EndTxn, Protocol},
    },
    settings::Settings,
    sink::{
        patience::persist,
        producer::{DirectProducer, Gate},
    },
    topic::PartitionName,
};

/// The first version of Produce that adds its partitions to the transaction.
const PRODUCE_THAT_ADDS: i16 = 12;

pub(in crate::sink) struct DirectTransactor {
    producer: Arc<DirectProducer>,
    coordinator: Coordinator,
    protocol: Protocol,
    timeout: Duration,
    /// The id and epoch of the open transaction, or of the next. There is none before the fencing.
    current: Mutex<Option<ProducerId>>,
    runtime: Handle,
}

impl DirectTransactor {
    pub(in crate::sink) async fn new(
        id: &str,
        producer: Arc<DirectProducer>,
        settings: &Settings,
    ) -> Result<Self> {
        let cluster = producer.cluster().clone();
        let has_versions = cluster.version::<EndTxn<'_>>() >= Some(EndTxn::SECOND_PROTOCOL)
            && cluster.version::<Produce>() >= Some(PRODUCE_THAT_ADDS);
        let protocol = if has_versions && cluster.feature("transaction.version").await? >= 2 {
            Protocol::Second
        } else {
            Protocol::First
        };
        tracing::debug!(id, ?protocol, "chose a transaction protocol");
        let timeout = transaction_timeout(settings);
        Ok(Self {
            producer,
            coordinator: Coordinator::new(cluster, id, timeout),
            protocol,
            timeout,
            current: Mutex::new(None),
            runtime: Handle::current(),
        })
    }

    fn current(&self) -> Result<ProducerId> {
        let current = *self.current.lock().unwrap_or_else(PoisonError::into_inner);
        current.ok_or_else(|| Error::new(ErrorKind::Other, "the sink was used before `recover`"))
    }

    fn set_current(&self, producer: ProducerId) {
        *self.current.lock().unwrap_or_else(PoisonError::into_inner) = Some(producer);
    }

    /// What the producer calls before its first write to a partition, under the first protocol.
    fn gate(&self, producer: ProducerId) -> Gate {
        let coordinator = self.coordinator.clone();
        let limit = self.timeout;
        Arc::new(move |partitions| {
            let coordinator = coordinator.clone();
            Box::pin(async move {
                let added = persist(limit, || coordinator.add(producer, &partitions)).await;
                added.map_err(ended)
            })
        })
    }
}

#[async_trait]
impl Transactor for DirectTransactor {
    async fn take_over(&self) -> Result<()> {
        let producer = persist(RECOVERY_TIMEOUT, || self.coordinator.take_over()).await?;
        self.set_current(producer);
        Ok(())
    }

    async fn begin(&self) -> Result<()> {
        let producer = self.current()?;
        let gate = (self.protocol == Protocol::First).then(|| self.gate(producer));
        self.producer.begin(producer, gate);
        Ok(())
    }

    async fn write_marker(&self, topic: &str, marker: &Record) -> Result<()> {
        // No record is outstanding at a commit, so this also fails if any of them did.
        self.producer.write_one(topic, 0, marker).await
    }

    async fn add_offsets(
        &self,
        group: &str,
        standing: &Standing,
        offsets: &[(PartitionName, Committed)],
    ) -> Result<Vec<Code>> {
        let producer = self.current()?;
        let added = self
            .coordinator
            .add_offsets(producer, self.protocol, group, standing, offsets);
        added.await
    }

    async fn commit(&self) -> Result<()> {
        if let Some(failure) = self.producer.failure() {
            return Err(failure);
        }
        let producer = self.current()?;
        let commit = || self.coordinator.end(producer, self.protocol, true);
        self.set_current(persist(self.timeout, commit).await?);
        Ok(())
    }

    fn give_up(&self, mut error: Error) -> Error {
        if let Some(trouble) = self.producer.trouble() {
            error = Error::new(error.kind(), format!("{error}: {trouble}"));
        }
        self.producer.fail(error.clone());
        error
    }

    fn abort_in_background(&self) {
        let Ok(current) = self.current() else { return };
        let producer = self.producer.clone();
        let coordinator = self.coordinator.clone();
        let protocol = self.protocol;
        let abort = async move {
            // Under the first protocol an abort keeps the epoch, so a write that arrived after it
            // could open a transaction that nobody ends.
            if protocol == Protocol::First {
                producer.drained().await;
                if producer.failure().is_some() {
                    return;
                }
            }
            producer.fail(Error::new(ErrorKind::Closed, "the sink was dropped"));
            let aborted = persist(GRACE, || coordinator.end(current, protocol, false)).await;
            tracing::debug!(?aborted, "tried to abort the transaction of a dropped sink");
        };
        self.runtime.spawn(async { timeout(GRACE, abort).await });
    }
}
