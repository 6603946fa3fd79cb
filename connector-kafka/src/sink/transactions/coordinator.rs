//! The broker that coordinates the transactions of one id.
//!
//! Each method makes one attempt. Its error is retryable if another attempt is safe and may succeed.

use std::time::Duration;

use connector_base::{Error, ErrorKind, Result};

use crate::{
    client::{
        Cluster, Recipient,
        net::Fate,
        wire::{
            Request,
            code::Code,
            groups::{Committed, Standing, TxnOffsetCommit},
            producer_id::{InitProducerId, ProducerId},
            transactions::{
                AddOffsets, AddPartitions, DescribeTransaction, EndTxn, Partition, Protocol,
                Transaction,
            },
        },
    },
    sink::patience::not_yet,
    topic::PartitionName,
};

#[derive(Clone)]
pub(super) struct Coordinator {
    cluster: Cluster,
    id: String,
    /// How long a transaction may stay open.
    timeout: Duration,
}

impl Coordinator {
    pub(super) fn new(cluster: Cluster, id: &str, timeout: Duration) -> Self {
        Self {
            cluster,
            id: id.to_owned(),
            timeout,
        }
    }

    fn recipient(&self) -> Recipient<'_> {
        Recipient::Transaction(&self.id)
    }

    /// Fences older writers. If one has a transaction open, this only starts to abort it.
    pub(super) async fn take_over(&self) -> Result<ProducerId> {
        let request = InitProducerId {
            transactional_id: Some(&self.id),
            timeout: self.timeout,
            current: None,
        };
        let (code, producer) = self.cluster.call(self.recipient(), &request).await?;
        match code {
            // Another instance is taking the id at this moment.
            Code::PRODUCER_FENCED | Code::INVALID_PRODUCER_EPOCH => Err(not_yet(format!(
                "Kafka answered InitProducerId with {code}"
            ))),
            _ => self.check(code, InitProducerId::NAME).map(|()| producer),
        }
    }

    pub(super) async fn add(&self, producer: ProducerId, partitions: &[Partition]) -> Result<()> {
        let request = AddPartitions {
            id: &self.id,
            producer,
            partitions,
        };
        let codes = self.cluster.call(self.recipient(), &request).await?;
        // When one partition is at fault, the others are marked as not attempted.
        let mut refusals: Vec<_> = partitions.iter().zip(codes).collect();
        refusals.sort_by_key(|(_, code)| *code == Code::OPERATION_NOT_ATTEMPTED);
        for ((topic, number), code) in refusals {
            let what = format!(
                "{} for partition {number} of {topic:?}",
                AddPartitions::NAME
            );
            self.check(code, &what)?;
        }
        Ok(())
    }

    /// Sends a member's `offsets` to the coordinator of its `group`, and gives the answer to each.
    pub(super) async fn add_offsets(
        &self,
        producer: ProducerId,
        protocol: Protocol,
        group: &str,
        standing: &Standing,
        offsets: &[(PartitionName, Committed)],
    ) -> Result<Vec<Code>> {
        let id = &self.id;
        if protocol == Protocol::First {
            let request = AddOffsets {
                id,
                producer,
                group,
            };
            let code = self.cluster.call(self.recipient(), &request).await?;
            self.check(code, AddOffsets::NAME)?;
        }
        let request = TxnOffsetCommit {
            id,
            producer,
            protocol,
            group,
            standing,
            offsets,
        };
        let codes = match self.cluster.call(Recipient::Group(group), &request).await {
            Ok(codes) => codes,
            // The request may still be on its way. Under the first protocol it would put these
            // offsets into whichever transaction is open when it arrives.
            Err(lost) if lost.fate == Fate::Unknown && protocol == Protocol::First => {
                let message = format!("TxnOffsetCommit had no reply: {:#}", lost.error);
                return Err(Error::new(ErrorKind::Aborted, message));
            }
            Err(lost) => return Err(lost.into()),
        };
        if codes.iter().any(|code| code.is_retriable()) {
            self.cluster.forget(Recipient::Group(group));
        }
        for code in &codes {
            check_producer(*code, TxnOffsetCommit::NAME)?;
        }
        Ok(codes)
    }

    /// Ends the open transaction, and gives the producer's id and epoch for the next one.
    pub(super) async fn end(
        &self,
        producer: ProducerId,
        protocol: Protocol,
        commit: bool,
    ) -> Result<ProducerId> {
        let request = EndTxn {
            id: &self.id,
            producer,
            commit,
            protocol,
        };
        match self.cluster.call(self.recipient(), &request).await {
            Ok((code, next)) => self.check(code, EndTxn::NAME).map(|()| next),
            // The request may still be on its way. Under the first protocol it would end whichever
            // transaction is open when it arrives, so this epoch must have no other.
            Err(lost) if lost.fate == Fate::Unknown && protocol == Protocol::First => {
                let message = format!("EndTxn had no reply: {:#}", lost.error);
                Err(Error::new(ErrorKind::Aborted, message))
            }
            Err(lost) => Err(lost.into()),
        }
    }

    /// Gives `None` if the id has never been used, or has expired.
    pub(super) async fn describe(&self) -> Result<Option<Transaction>> {
        let request = DescribeTransaction(&self.id);
        let (code, transaction) = self.cluster.call(self.recipient(), &request).await?;
        if code == Code::TRANSACTIONAL_ID_NOT_FOUND {
            return Ok(None);
        }
        self.check(code, DescribeTransaction::NAME)?;
        Ok(Some(transaction))
    }

    fn check(&self, code: Code, what: &str) -> Result<()> {
        match code {
            Code::NOT_COORDINATOR | Code::COORDINATOR_NOT_AVAILABLE => {
                self.cluster.forget(self.recipient());
                Err(code.error(what))
            }
            Code::CONCURRENT_TRANSACTIONS => Err(still_ending()),
            _ => {
                check_producer(code, what)?;
                code.check(what)
            }
        }
    }
}

/// Fails if `code` says that the producer's transaction is over.
fn check_producer(code: Code, what: &str) -> Result<()> {
    match code {
        Code::PRODUCER_FENCED
        | Code::INVALID_PRODUCER_EPOCH
        | Code::INVALID_PRODUCER_ID_MAPPING
        | Code::UNKNOWN_PRODUCER_ID
        | Code::INVALID_TXN_STATE
        | Code::TRANSACTION_ABORTABLE => {
            let message = format!(
                "Kafka answered {what} with {code}: the transaction has timed out, or the id has \
                 expired or been taken by another writer"
            );
            Err(Error::new(ErrorKind::Aborted, message))
        }
        _ => Ok(()),
    }
}

pub(super) fn still_ending() -> Error {
    not_yet("the coordinator is still ending the last transaction")
}
