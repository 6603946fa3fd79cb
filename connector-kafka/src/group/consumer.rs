//! The consumer protocol (KIP-848), in which the coordinator assigns the partitions.
//!
//! Each heartbeat lists what the member owns, and its answer what the member is to own. A partition
//! goes to another member only after a heartbeat has left it out.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, btree_map::Entry},
    sync::Arc,
    time::Duration,
};

use connector_base::{Error, ErrorKind, Result};
use tokio::time::Instant;

use super::seat::{Seat, Turn};
use crate::{
    client::wire::{
        TopicId,
        code::Code,
        groups::Standing,
        membership::{ConsumerGroupHeartbeat, PartitionId},
    },
    topic::split_name,
};

/// The brokers' defaults. A member is told the interval, but never the session.
const DEFAULT_INTERVAL: Duration = Duration::from_secs(5);
const DEFAULT_SESSION: Duration = Duration::from_secs(45);
/// Giving a partition up takes a flush, and a member with a stalled sink is to keep its place.
const REBALANCE_TIMEOUT: Duration = Duration::MAX;

pub(super) struct Consumer {
    standing: Standing,
    assignor: Option<String>,
    interval: Duration,
    /// What the coordinator last said that this member is to own.
    target: BTreeSet<PartitionId>,
    /// The splits that the job holds, including those that it is giving up.
    held: BTreeMap<String, PartitionId>,
    topic_names: HashMap<TopicId, Arc<str>>,
}

impl Consumer {
    pub(super) fn new(name: &str, assignor: Option<&str>) -> Self {
        Self {
            standing: Standing {
                member: format!("{name}-{:016x}", fastrand::u64(..)),
                epoch: ConsumerGroupHeartbeat::JOINING,
            },
            assignor: assignor.map(str::to_owned),
            interval: DEFAULT_INTERVAL,
            target: BTreeSet::new(),
            held: BTreeMap::new(),
            topic_names: HashMap::new(),
        }
    }

    pub(super) fn interval(&self) -> Duration {
        self.interval
    }

    fn session(&self) -> Duration {
        DEFAULT_SESSION.max(self.interval * 3)
    }

    /// Has the next heartbeat join anew. The seat has been vacated.
    pub(super) fn start_over(&mut self) {
        self.standing.epoch = ConsumerGroupHeartbeat::JOINING;
        self.target.clear();
        self.held.clear();
    }

    /// Sends one heartbeat, and follows its answer.
    pub(super) async fn exchange(&mut self, seat: &Seat) -> Result<Turn> {
        self.reconcile(seat);
        let mut owned = self.target.clone();
        owned.extend(self.held.values().copied());
        let topics = Vec::from_iter(seat.topic_names());
        let request = self.heartbeat(seat, &self.standing, &topics, &owned);
        let sent = Instant::now();
        let beat = seat.call(&request, self.session()).await?;

        let is_joining = self.standing.epoch == ConsumerGroupHeartbeat::JOINING;
        if let Err(error) = beat.code.check_with("a heartbeat", &beat.words) {
            return match beat.code {
                Code::UNSUPPORTED_VERSION => Ok(Turn::NeedsClassic(error)),
                // The group has members that the coordinator can't or may not convert.
                Code::GROUP_ID_NOT_FOUND if is_joining => Ok(Turn::NeedsClassic(error)),
                // Some brokers refuse a join from a member that they still have (KAFKA-19233).
                Code::FENCED_MEMBER_EPOCH | Code::UNKNOWN_MEMBER_ID if is_joining => {
                    self.leave(seat).await?;
                    Err(error.with_retryable(true))
                }
                Code::FENCED_MEMBER_EPOCH | Code::UNKNOWN_MEMBER_ID | Code::GROUP_ID_NOT_FOUND => {
                    Ok(Turn::Expelled(format!("Kafka answered with {}", beat.code)))
                }
                _ => Err(error),
            };
        }
        if beat.epoch <= ConsumerGroupHeartbeat::JOINING {
            let message = format!("Kafka gave the member the epoch {}", beat.epoch);
            return Err(Error::new(ErrorKind::InvalidData, message));
        }

        let mut is_changing = beat.epoch != self.standing.epoch;
        self.standing.epoch = beat.epoch;
        self.interval = beat.interval;
        seat.confirm(self.standing.clone(), sent + self.session());
        if let Some(target) = beat.assignment
            && target != self.target
        {
            tracing::debug!(
                epoch = beat.epoch,
                partitions = target.len(),
                "got an assignment"
            );
            self.target = target;
            is_changing = true;
        }
        self.reconcile(seat);
        if self
            .target
            .iter()
            .any(|(topic, _)| !self.topic_names.contains_key(topic))
        {
            self.learn_topic_names(seat).await?;
            self.reconcile(seat);
        }
        Ok(if is_changing {
            Turn::Changing
        } else {
            Turn::Steady
        })
    }

    /// Brings what the job holds closer to the target.
    fn reconcile(&mut self, seat: &Seat) {
        let still_held = seat.assignment.held();
        self.held.retain(|split, _| still_held.contains(split));
        for (split, partition) in &self.held {
            if !self.target.contains(partition) {
                seat.assignment.revoke(split);
            }
        }
        for partition @ (topic, number) in &self.target {
            // The broker that we asked may not know of a new topic yet.
            let Some(name) = self.topic_names.get(topic) else {
                continue;
            };
            // A split of this name may still be held for an earlier topic, and has to go first.
            let split = split_name(name, *number);
            if let Entry::Vacant(entry) = self.held.entry(split) {
                seat.assignment.assign(entry.key());
                entry.insert(*partition);
            }
        }
    }

    async fn learn_topic_names(&mut self, seat: &Seat) -> Result<()> {
        let layout = seat.look_up(&seat.topic_names(), self.session()).await?;
        self.topic_names.clear();
        for (name, topic) in layout.topics {
            if let Some(id) = topic.id {
                self.topic_names.insert(id, name);
            }
        }
        Ok(())
    }

    pub(super) async fn leave(&self, seat: &Seat) -> Result<()> {
        let standing = Standing {
            member: self.standing.member.clone(),
            epoch: ConsumerGroupHeartbeat::LEAVING,
        };
        let nothing = BTreeSet::new();
        let request = self.heartbeat(seat, &standing, &[], &nothing);
        let left = seat
            .cluster
            .ask(seat.coordinator(), &request, |beat| match beat.code {
                Code::UNKNOWN_MEMBER_ID | Code::GROUP_ID_NOT_FOUND => Ok(()),
                code => code.check_with("the request", &beat.words),
            });
        left.await
    }

    fn heartbeat<'a>(
        &'a self,
        seat: &'a Seat,
        standing: &'a Standing,
        topics: &'a [String],
        owned: &'a BTreeSet<PartitionId>,
    ) -> ConsumerGroupHeartbeat<'a> {
        ConsumerGroupHeartbeat {
            group: &seat.group,
            standing,
            rebalance_timeout: REBALANCE_TIMEOUT,
            topics,
            assignor: self.assignor.as_deref(),
            owned,
        }
    }
}
