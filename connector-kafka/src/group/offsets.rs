//! Reads a group's offsets, and commits them as its member: plainly, or in a transaction.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use connector_base::{Error, ErrorKind, Result, retry::WarningRate};
use tokio::time::Instant;

use super::seat::Seat;
use crate::{
    client::{
        persist,
        wire::{
            code::Code,
            groups::{AllOffsets, Committed, OffsetCommit, OffsetFetch, Standing},
        },
    },
    sink::MemberTransaction,
    topic::{PartitionName, split_name},
};

/// A partition waits for a live member's transaction for moments, so a longer wait is warned of.
const LONG_WAIT: Duration = Duration::from_secs(10);

pub(crate) struct Offsets {
    seat: Arc<Seat>,
    state: Mutex<State>,
}

struct State {
    /// The partitions whose offsets went into this member's last transaction.
    in_last_transaction: Vec<PartitionName>,
    /// Since when some partition has been kept from starting.
    waiting_since: Option<Instant>,
    warnings: WarningRate,
}

/// Where a partition that has come to this member starts.
pub(crate) enum Start {
    At(Committed),
    /// The group has no offset for it.
    Unset,
    /// Its last owner has sent an offset in a transaction that is still open.
    Undecided,
}

impl Offsets {
    pub(crate) fn new(seat: Arc<Seat>) -> Self {
        let state = Mutex::new(State {
            in_last_transaction: Vec::new(),
            waiting_since: None,
            warnings: WarningRate::every(Duration::from_secs(30)),
        });
        Self { seat, state }
    }

    /// Every offset of the group. An open transaction may be about to replace any of them.
    pub(crate) async fn all(&self) -> Result<Vec<(PartitionName, Committed)>> {
        let seat = &self.seat;
        let request = AllOffsets(&seat.group);
        let offsets = seat.cluster.ask(seat.coordinator(), &request, |reply| {
            reply.map_err(|code| code.error("the request"))
        });
        offsets.await.map_err(|error| self.during("read", error))
    }

    /// Where each of the distinct `partitions` starts, in that order.
    pub(crate) async fn starts(&self, partitions: &[PartitionName]) -> Result<Vec<Start>> {
        let starts = self.stable(partitions).await;
        let starts = starts.map_err(|error| self.during("read", error))?;
        let waiting = starts
            .iter()
            .position(|start| matches!(start, Start::Undecided));
        self.note_waiting(waiting.map(|place| &partitions[place]));
        Ok(starts)
    }

    async fn stable(&self, partitions: &[PartitionName]) -> Result<Vec<Start>> {
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        let seat = &self.seat;
        let request = OffsetFetch {
            group: &seat.group,
            partitions,
        };
        let starts = seat.cluster.ask(seat.coordinator(), &request, |reply| {
            let answers = reply.map_err(|code| code.error("the request"))?;
            let mut starts = Vec::new();
            for ((topic, number), answer) in partitions.iter().zip(answers) {
                starts.push(match answer {
                    (Code::NONE, Some(committed)) => Start::At(committed),
                    (Code::NONE, None) => Start::Unset,
                    (Code::UNSTABLE_OFFSET_COMMIT, _) => Start::Undecided,
                    (code, _) => {
                        return Err(code.error(&format!("the request for {topic}-{number}")));
                    }
                });
            }
            Ok(starts)
        });
        starts.await
    }

    fn note_waiting(&self, partition: Option<&PartitionName>) {
        let mut state = self.state();
        let Some((topic, number)) = partition else {
            state.waiting_since = None;
            return;
        };
        let now = Instant::now();
        let since = *state.waiting_since.get_or_insert(now);
        if now - since >= LONG_WAIT && state.warnings.allows(now) {
            tracing::warn!(
                "{topic}-{number} waits for a transaction in which its last owner has sent an offset \
                 to group {:?}. Kafka ends that at its timeout; if it lasts longer, see \
                 `kafka-transactions.sh find-hanging`",
                self.seat.group
            );
        }
    }

    /// Commits what `current` gives, which is asked before each attempt, and must give only the
    /// offsets of partitions that this member has held ever since they were read.
    pub(crate) async fn commit(
        &self,
        transaction: Option<&MemberTransaction>,
        current: impl Fn() -> Result<Vec<(PartitionName, Committed)>> + Send + Sync,
    ) -> Result<()> {
        let commit = async {
            if transaction.is_some() {
                persist(|| self.check_last_transaction()).await?;
            }
            persist(|| async {
                // The standing is taken first. If a partition is lost after that, so is the
                // standing, and the coordinator refuses the request.
                let standing = self.seat.standing();
                let offsets = current()?;
                if offsets.is_empty() {
                    return Ok(());
                }
                let standing = standing.ok_or_else(|| not_now("the member is joining"))?;
                let codes = self.send(transaction, &standing, &offsets).await?;
                self.judge(&offsets, codes).await
            })
            .await
        };
        commit.await.map_err(|error| self.during("commit", error))
    }

    /// Kafka can skip the partition that holds the group's offsets when it ends a transaction
    /// (KAFKA-20734). Those offsets would then share the fate of the next transaction that sends any.
    /// One offset that is stable shows that the last transaction has ended there.
    async fn check_last_transaction(&self) -> Result<()> {
        let partitions = self.state().in_last_transaction.clone();
        let starts = self.stable(&partitions).await?;
        if !starts.is_empty() && starts.iter().all(|start| matches!(start, Start::Undecided)) {
            return Err(not_now(
                "the offsets of the last transaction are still undecided; if that lasts, look for \
                 one that hangs in __consumer_offsets with `kafka-transactions.sh find-hanging`",
            ));
        }
        self.state().in_last_transaction.clear();
        Ok(())
    }

    async fn send(
        &self,
        transaction: Option<&MemberTransaction>,
        standing: &Standing,
        offsets: &[(PartitionName, Committed)],
    ) -> Result<Vec<Code>> {
        let seat = &self.seat;
        if let Some(transaction) = transaction {
            let partitions = offsets.iter().map(|(name, _)| name.clone()).collect();
            self.state().in_last_transaction = partitions;
            return transaction
                .add_offsets(&seat.group, standing, offsets)
                .await;
        }
        let request = OffsetCommit {
            group: &seat.group,
            standing: Some(standing),
            offsets,
        };
        let codes = seat.cluster.call(seat.coordinator(), &request).await?;
        if codes.iter().any(|code| code.is_retriable()) {
            seat.cluster.forget(seat.coordinator());
        }
        Ok(codes)
    }

    async fn judge(&self, offsets: &[(PartitionName, Committed)], codes: Vec<Code>) -> Result<()> {
        let mut refusal = None;
        for (((topic, number), _), code) in offsets.iter().zip(codes) {
            let error = match code {
                Code::NONE => continue,
                // Mostly the epoch has merely moved on. If the member is out instead, the heartbeat
                // drops its partitions, and the next attempt has nothing to send.
                Code::STALE_MEMBER_EPOCH
                | Code::FENCED_MEMBER_EPOCH
                | Code::ILLEGAL_GENERATION
                | Code::UNKNOWN_MEMBER_ID
                | Code::GROUP_ID_NOT_FOUND
                | Code::REBALANCE_IN_PROGRESS => {
                    self.seat.doubt();
                    not_now(format!("the group is changing: Kafka answered with {code}"))
                }
                code => code.error(&format!("the request for {topic}-{number}")),
            };
            // A deleted topic's partition could otherwise never be given up.
            if code == Code::UNKNOWN_TOPIC_OR_PARTITION && self.is_deleted(topic).await? {
                self.seat.assignment.lose(&split_name(topic, *number));
            }
            if !error.is_retryable() {
                return Err(error);
            }
            refusal = Some(error);
        }
        refusal.map_or(Ok(()), Err)
    }

    async fn is_deleted(&self, topic: &str) -> Result<bool> {
        let topics = self.seat.cluster.describe(&[topic.to_owned()]).await?;
        Ok(topics.is_empty())
    }

    fn during(&self, verb: &str, error: Error) -> Error {
        let group = &self.seat.group;
        let address = self.seat.cluster.address();
        error.context(format_args!(
            "cannot {verb} the offsets of group {group:?} at {address}"
        ))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn not_now(why: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unavailable, why)
}
