//! Requests about the offsets of logs and of consumer groups.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use connector_base::{Error, ErrorKind, Result};
use futures::future::try_join_all;
use tokio::time::Instant;

use super::{Cluster, Recipient, persist};
use crate::{
    client::wire::{
        code::Code,
        fetch::Target,
        groups::{Committed, OffsetCommit, OffsetFetch},
        list_offsets::{ListOffsets, Lookup},
        metadata::{Leader, Metadata},
    },
    settings::missing_topic,
    topic::{KafkaPosition, OffsetQuery, PartitionName},
};

impl Cluster {
    /// Asks the leaders of distinct `partitions` for an offset each, and gives them in that order.
    pub(crate) async fn offsets(
        &self,
        partitions: &[PartitionName],
        query: OffsetQuery,
    ) -> Result<Vec<i64>> {
        // The leaders that we know are nearly always right, which saves a round trip.
        if let Ok(offsets) = self.ask_leaders(partitions, query).await {
            return Ok(offsets);
        }
        let topics: BTreeSet<&str> = partitions.iter().map(|(topic, _)| &**topic).collect();
        let request = Metadata(topics.into_iter().map(Arc::from).collect());
        let offsets = persist(|| async {
            self.directory().refreshing(Instant::now());
            self.look_up(&request).await?;
            self.ask_leaders(partitions, query).await
        });
        (offsets.await).map_err(|error| self.during("look up offsets", error))
    }

    async fn ask_leaders(
        &self,
        partitions: &[PartitionName],
        query: OffsetQuery,
    ) -> Result<Vec<i64>> {
        let mut by_leader: BTreeMap<i32, Vec<Lookup<'_>>> = BTreeMap::new();
        for (topic, partition) in partitions {
            let leader = self.leader(topic, *partition)?;
            by_leader.entry(leader.broker).or_default().push(Lookup {
                topic,
                partition: *partition,
                leader_epoch: leader.epoch,
            });
        }
        let mut requests = Vec::new();
        for (broker, lookups) in by_leader {
            requests.push(self.ask_leader(broker, lookups, query));
        }
        let answers = try_join_all(requests).await?;
        let found: BTreeMap<_, _> = answers.into_iter().flatten().collect();
        Ok(partitions.iter().map(|name| found[name]).collect())
    }

    async fn ask_leader(
        &self,
        broker: i32,
        lookups: Vec<Lookup<'_>>,
        query: OffsetQuery,
    ) -> Result<Vec<(PartitionName, i64)>> {
        let (time, read_committed) = match query {
            OffsetQuery::Earliest => (ListOffsets::START, false),
            OffsetQuery::Latest { read_committed } => (ListOffsets::END, read_committed),
            OffsetQuery::At(time) => (time.as_millis().max(0), false),
        };
        let request = ListOffsets {
            lookups,
            time,
            read_committed,
        };
        let answers = self.call(Recipient::Broker(broker), &request).await?;
        let mut found = Vec::new();
        for (lookup, (code, offset)) in request.lookups.iter().zip(answers) {
            check_partition(code, lookup.topic, lookup.partition)?;
            // Every log has a start and an end, but not every one has a record of a given time.
            if offset < 0 && time < 0 {
                return Err(no_leader(lookup.topic, lookup.partition));
            }
            found.push(((lookup.topic.to_owned(), lookup.partition), offset));
        }
        Ok(found)
    }

    /// A partition's leader as of the last refresh, and how to address the partition there.
    pub(crate) fn target(&self, name: &Arc<str>, partition: i32) -> Result<(Leader, Target)> {
        let leader = self.leader(name, partition)?;
        let target = Target {
            topic: name.clone(),
            topic_id: self.topic(name).and_then(|topic| topic.id),
            partition,
            leader_epoch: leader.epoch,
        };
        Ok((leader, target))
    }

    fn leader(&self, name: &str, partition: i32) -> Result<Leader> {
        let topic = self.topic(name);
        let topic = topic.filter(|topic| topic.code != Code::UNKNOWN_TOPIC_OR_PARTITION);
        let topic = topic.ok_or_else(|| missing_topic(name, self.address()))?;
        check_partition(topic.code, name, partition)?;
        if partition >= topic.partitions {
            let message = format!("topic {name:?} has no partition {partition}");
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        let leader = topic.leaders.get(&partition).copied();
        leader.ok_or_else(|| no_leader(name, partition))
    }

    /// The offsets that `group` has committed, for those of `partitions` that have one.
    pub(crate) async fn committed(
        &self,
        group: &str,
        partitions: &[PartitionName],
    ) -> Result<BTreeMap<PartitionName, i64>> {
        if partitions.is_empty() {
            return Ok(BTreeMap::new());
        }
        let request = OffsetFetch { group, partitions };
        let offsets = self.ask(Recipient::Group(group), &request, |reply| {
            let answers = reply.map_err(|code| code.error("the request"))?;
            let mut offsets = BTreeMap::new();
            for (name, (code, committed)) in partitions.iter().zip(answers) {
                check_partition(code, &name.0, name.1)?;
                if let Some(committed) = committed {
                    offsets.insert(name.clone(), committed.position.next);
                }
            }
            Ok(offsets)
        });
        let action = format!("read the offsets of group {group:?}");
        offsets.await.map_err(|error| self.during(&action, error))
    }

    /// Commits offsets of distinct partitions for `group`, which must have no members.
    pub(crate) async fn commit_offsets(
        &self,
        group: &str,
        positions: &[(&str, i32, KafkaPosition)],
    ) -> Result<()> {
        let mut offsets = Vec::new();
        for &(topic, partition, position) in positions {
            let metadata = String::new();
            offsets.push((
                (topic.to_owned(), partition),
                Committed { position, metadata },
            ));
        }
        let request = OffsetCommit {
            group,
            standing: None,
            offsets: &offsets,
        };
        let committed = self.ask(Recipient::Group(group), &request, |codes| {
            for (&(topic, partition, _), code) in positions.iter().zip(codes) {
                match code {
                    Code::UNKNOWN_MEMBER_ID
                    | Code::ILLEGAL_GENERATION
                    | Code::REBALANCE_IN_PROGRESS => {
                        let message = "other consumers are members of it; use another group";
                        return Err(Error::new(ErrorKind::Config, message));
                    }
                    Code::UNKNOWN_TOPIC_OR_PARTITION => {
                        return Err(missing_topic(topic, self.address()));
                    }
                    code => check_partition(code, topic, partition)?,
                }
            }
            Ok(())
        });
        let action = format!("commit offsets to group {group:?}");
        committed.await.map_err(|error| self.during(&action, error))
    }
}

fn check_partition(code: Code, topic: &str, partition: i32) -> Result<()> {
    match code {
        Code::NONE => Ok(()),
        code => Err(code.error(&format!("the request for {topic}-{partition}"))),
    }
}

fn no_leader(topic: &str, partition: i32) -> Error {
    let message = format!("{topic}-{partition} has no leader; check the cluster's health");
    Error::new(ErrorKind::Unavailable, message)
}
