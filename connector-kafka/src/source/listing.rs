//! Finding partitions, and resolving where each one starts and stops.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError, atomic::Ordering},
};

use connector_base::{
    Error, ErrorKind, Result, Start, Stop, Timestamp,
    source::{Discovery, Split},
};
use tokio::sync::watch;

use super::{
    KafkaPartition, KafkaSource, ReadPlan,
    builder::Topics,
    loss::{self, Gap},
    path::PathChoice,
    stop::{self, Search},
};
use crate::{
    client::{Admin, settled},
    settings::{check_topic_name, refuse},
    topic::{KafkaPosition, OffsetQuery, PartitionName, TopicId, TopicInfo, identity_at},
};

pub(super) struct Listing {
    source: Arc<KafkaSource>,
    plan: Arc<ReadPlan>,
    admin: Admin,
    readers: Arc<PathChoice>,
    start_group: Option<String>,
    /// The topics that match the pattern and that the job itself writes. One stays here when it is
    /// made again under another id.
    outputs: Mutex<BTreeSet<String>>,
    /// The topics that were last listed, which a member of a group subscribes to.
    listed: watch::Sender<BTreeMap<String, TopicInfo>>,
}

/// What has become of the splits that the job has.
#[derive(Default)]
struct Review {
    /// The positions that still apply.
    positions: BTreeMap<PartitionName, KafkaPosition>,
    /// The names of the splits to drop. One whose partition is still listed is added anew.
    retired: BTreeSet<String>,
    /// The partitions whose topic is gone, each with the id of any topic that now has its name.
    lost: Vec<(KafkaPartition, Option<TopicId>)>,
}

impl Listing {
    /// Checks the names or the pattern, which needs no connection.
    pub(super) fn check(topics: &Topics) -> Result<()> {
        match topics {
            Topics::Named(names) if names.is_empty() => {
                Err(refuse("a Kafka source needs at least one topic"))
            }
            Topics::Named(names) => names.iter().try_for_each(|name| check_topic_name(name)),
            Topics::Matching(_, Ok(_)) => Ok(()),
            Topics::Matching(pattern, Err(cause)) => Err(bad_pattern(pattern, cause)),
        }
    }

    /// Checks that the cluster answers, and that it has the topics that were named.
    pub(super) async fn connect(
        source: Arc<KafkaSource>,
        plan: Arc<ReadPlan>,
        readers: Arc<PathChoice>,
        start_group: Option<String>,
    ) -> Result<Self> {
        let listing = Self {
            source,
            plan,
            admin: readers.admin().clone(),
            readers,
            start_group,
            outputs: Mutex::default(),
            listed: watch::Sender::new(BTreeMap::new()),
        };
        let mut found = listing.admin.first(listing.topics()).await?;
        match &listing.source.topics {
            Topics::Named(names) => {
                for name in names {
                    if !found.contains_key(name) {
                        found.insert(name.clone(), listing.admin.require(name).await?);
                    }
                }
            }
            Topics::Matching(pattern, _) if found.is_empty() => {
                let message = format!(
                    "no topic at {} matches {pattern:?}",
                    listing.admin.address()
                );
                if listing.plan.stop.is_some() {
                    return Err(Error::new(
                        ErrorKind::NotFound,
                        message + "; check the pattern",
                    ));
                }
                tracing::warn!("{message} yet");
            }
            Topics::Matching(..) => {}
        }
        listing.check_chosen_partitions(&found)?;
        listing.publish(&found);
        Ok(listing)
    }

    /// Refuses a chosen partition that none of the `topics` has.
    fn check_chosen_partitions(&self, topics: &BTreeMap<String, TopicInfo>) -> Result<()> {
        let highest = self.source.partitions.as_ref().and_then(BTreeSet::last);
        let largest = topics.iter().max_by_key(|(_, info)| info.partitions);
        if let (Some(&highest), Some((topic, info))) = (highest, largest)
            && highest >= info.partitions.unsigned_abs()
        {
            let message = format!(
                "topic {topic:?} has no partition {highest}: its partitions are 0 to {}",
                info.partitions - 1
            );
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        Ok(())
    }

    /// Follows the topics that discovery finds.
    pub(super) fn subscribe(&self) -> watch::Receiver<BTreeMap<String, TopicInfo>> {
        self.listed.subscribe()
    }

    fn publish(&self, topics: &BTreeMap<String, TopicInfo>) {
        self.listed.send_modify(|listed| {
            // A named topic stays, since it may be missing from one listing and still exist.
            if matches!(self.source.topics, Topics::Matching(..)) {
                listed.clear();
            }
            listed.extend(topics.clone());
        });
    }

    async fn topics(&self) -> Result<BTreeMap<String, TopicInfo>> {
        match &self.source.topics {
            Topics::Named(names) => self.admin.describe(&Vec::from_iter(names.clone())).await,
            Topics::Matching(_, Ok(pattern)) => {
                let mut names = self.admin.topic_names().await?;
                names.retain(|name| pattern.is_match(name));
                let mut topics = self.admin.describe(&names).await?;
                topics.retain(|name, topic| !topic.internal && !self.is_output(name, topic));
                Ok(topics)
            }
            Topics::Matching(pattern, Err(cause)) => Err(bad_pattern(pattern, cause)),
        }
    }

    fn outputs(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.outputs.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn is_output(&self, name: &str, topic: &TopicInfo) -> bool {
        let mut outputs = self.outputs();
        let identity = identity_at(self.admin.address(), name, topic.id);
        if self.plan.context.is_output(&identity) && outputs.insert(name.to_owned()) {
            tracing::info!("leaving {identity} out of the pattern, since this job writes it");
        }
        outputs.contains(name)
    }

    /// Whether any of the splits' topics still has the id that was stored with it.
    pub(super) async fn recognizes(&self, splits: &[Split<KafkaSource>]) -> Result<bool> {
        let names = splits.iter().map(|split| split.details().topic.clone());
        let names = Vec::from_iter(names.collect::<BTreeSet<_>>());
        let topics = self.admin.describe(&names).await?;
        Ok(splits.iter().map(Split::details).any(|stored| {
            let current = topics.get(&stored.topic).and_then(|topic| topic.id);
            current.is_some() && current == stored.topic_id
        }))
    }

    pub(super) async fn discover(&self, discovery: &mut Discovery<KafkaSource>) -> Result<()> {
        let topics = self.topics_to_read(discovery.is_first()).await?;
        let mut listed = BTreeMap::new();
        for (topic, info) in &topics {
            for partition in 0..info.partitions {
                if !self.source.reads_partition(partition) {
                    continue;
                }
                let details = KafkaPartition {
                    topic: topic.clone(),
                    partition,
                    topic_id: info.id,
                };
                listed.insert(details.name(), details);
            }
        }
        self.plan.partitions.store(listed.len(), Ordering::Relaxed);

        let Review {
            mut positions,
            mut retired,
            lost,
        } = self.review(discovery, &topics);
        let new = listed.keys().filter(|name| !positions.contains_key(*name));
        let new: Vec<_> = new.cloned().collect();
        let starts = if discovery.is_first() {
            self.starts(&new).await?
        } else {
            self.offsets(&new, OffsetQuery::Earliest).await?
        };
        let starts = starts.into_iter().map(KafkaPosition::before);
        positions.extend(new.into_iter().zip(starts));

        listed.retain(|_, details| {
            let name = details.to_string();
            discovery.needs_bounds() || discovery.get(&name).is_none() || retired.contains(&name)
        });
        let bounds = self.bounds(&listed).await?;

        // A reader that starts past its bound never asks the broker, so it wouldn't see this loss.
        let mut past = Vec::new();
        for (name, bound) in listed.keys().zip(&bounds) {
            if bound.is_some_and(|bound| positions[name].next > bound) {
                past.push(name.clone());
            }
        }
        let read_committed = false;
        let ends = self
            .offsets(&past, OffsetQuery::Latest { read_committed })
            .await?;
        let starts = self.offsets(&past, OffsetQuery::Earliest).await?;

        // Losses are counted last, so that a round that fails and is repeated counts none twice.
        for (details, id) in lost {
            loss::skip_topic(&self.plan, &details, id)?;
        }
        for ((name, start), end) in past.into_iter().zip(starts).zip(ends) {
            let details = &listed[&name];
            let wanted = positions[&name].next;
            if wanted > end {
                let gap = Gap::OutOfRange { wanted, start, end };
                positions.insert(name, loss::skip_gap(&self.plan, details, gap)?);
                retired.insert(details.to_string());
            }
        }
        for name in retired {
            discovery.retire(name);
        }
        for ((name, details), bound) in listed.into_iter().zip(bounds) {
            let split = Split::new(details.to_string(), details, positions[&name]);
            discovery.add(split.with_bound(bound.map(KafkaPosition::before)));
        }
        Ok(())
    }

    /// The topics that exist now. It fails if the job writes one of them.
    async fn topics_to_read(&self, is_first: bool) -> Result<BTreeMap<String, TopicInfo>> {
        let mut topics = self.topics().await?;
        if is_first && let Topics::Named(names) = &self.source.topics {
            // They were all there at connect, but the broker that answered now may lag.
            for name in names {
                if !topics.contains_key(name) {
                    topics.insert(name.clone(), self.admin.require(name).await?);
                }
            }
        }
        for (name, topic) in &topics {
            let identity = identity_at(self.admin.address(), name, topic.id);
            self.plan.context.check_not_output(&identity)?;
        }
        self.publish(&topics);
        Ok(topics)
    }

    /// Compares the splits that the job has with the `topics` that exist.
    fn review(
        &self,
        discovery: &Discovery<KafkaSource>,
        topics: &BTreeMap<String, TopicInfo>,
    ) -> Review {
        let mut review = Review::default();
        for split in discovery.known() {
            let details = split.details();
            if self.outputs().contains(&details.topic) {
                review.retired.insert(split.name().to_owned());
                continue;
            }
            let current = topics.get(&details.topic);
            let id = current.and_then(|topic| topic.id);
            // A split closes when its reader finds the topic gone. Only that proves a deletion: a
            // topic may be missing from one listing.
            let is_gone = details.is_replaced_by(id) || (split.is_closed() && current.is_none());
            if is_gone {
                review.lost.push((details.clone(), id));
            } else {
                review.positions.insert(details.name(), *split.position());
            }
            if is_gone || split.is_closed() {
                review.retired.insert(split.name().to_owned());
            }
        }
        review
    }

    async fn starts(&self, partitions: &[PartitionName]) -> Result<Vec<i64>> {
        let given = &self.source.start_offsets;
        for (name @ (topic, partition), offset) in given {
            if *offset < 0 || !partitions.contains(name) {
                return Err(refuse(format!(
                    "cannot start {topic}-{partition} at offset {offset}: give an offset of 0 or \
                     more, for a partition that the source reads"
                )));
            }
        }
        let mut starts = self.offsets_of(partitions, self.source.start).await?;
        let committed = match &self.start_group {
            Some(group) => settled(|| self.admin.committed(group, partitions)).await?,
            None => BTreeMap::new(),
        };
        for (name, start) in partitions.iter().zip(&mut starts) {
            *start = *given.get(name).or(committed.get(name)).unwrap_or(start);
        }
        Ok(starts)
    }

    /// The offset that `start` stands for in each of the `partitions`.
    pub(super) async fn offsets_of(
        &self,
        partitions: &[PartitionName],
        start: Start,
    ) -> Result<Vec<i64>> {
        match start {
            Start::Earliest => self.offsets(partitions, OffsetQuery::Earliest).await,
            Start::Latest => self.offsets(partitions, self.latest()).await,
            Start::At(time) => {
                // The ends come first, so that no record falls between the two answers.
                let ends = self.offsets(partitions, self.latest()).await?;
                let found = self.offsets(partitions, OffsetQuery::At(time)).await?;
                let pairs = found.into_iter().zip(ends);
                let offsets = pairs.map(|(at, end)| if at < 0 { end } else { at });
                Ok(offsets.collect())
            }
            other => Err(refuse(format!("Kafka can't start at {other:?}"))),
        }
    }

    async fn bounds(
        &self,
        partitions: &BTreeMap<PartitionName, KafkaPartition>,
    ) -> Result<Vec<Option<i64>>> {
        let names = Vec::from_iter(partitions.keys().cloned());
        let bounds = match self.plan.stop {
            None => return Ok(vec![None; names.len()]),
            Some(Stop::Latest) => self.offsets(&names, self.latest()).await?,
            // With no bound, the reader watches for the time itself.
            Some(Stop::At(time)) if time > Timestamp::now() => return Ok(vec![None; names.len()]),
            Some(Stop::At(time)) => self.bounds_at(&names, partitions, time).await?,
            Some(other) => return Err(refuse(format!("Kafka can't stop at {other:?}"))),
        };
        Ok(bounds.into_iter().map(Some).collect())
    }

    /// The offset after each partition's last record from before `time`, which has passed.
    async fn bounds_at(
        &self,
        names: &[PartitionName],
        partitions: &BTreeMap<PartitionName, KafkaPartition>,
        time: Timestamp,
    ) -> Result<Vec<i64>> {
        // The ends come first, so that no record falls between the two answers.
        let ends = self.offsets(names, self.latest()).await?;
        let mut bounds = self.offsets(names, OffsetQuery::At(time)).await?;
        let mut searches = Vec::new();
        let mut searched = Vec::new();
        for ((bound, end), details) in bounds.iter_mut().zip(ends).zip(partitions.values()) {
            if *bound < 0 {
                *bound = end;
            } else if *bound < end {
                searches.push(Search::new(details.clone(), *bound, end));
                searched.push(bound);
            }
        }
        if !searches.is_empty() {
            let reader = self.readers.reader().await?;
            let found = stop::bounds(reader, &self.plan, time, searches).await?;
            for (bound, found) in searched.into_iter().zip(found) {
                *bound = found;
            }
        }
        Ok(bounds)
    }

    pub(super) fn latest(&self) -> OffsetQuery {
        let read_committed = self.plan.read_committed;
        OffsetQuery::Latest { read_committed }
    }

    async fn offsets(&self, partitions: &[PartitionName], query: OffsetQuery) -> Result<Vec<i64>> {
        settled(|| self.admin.offsets(partitions, query)).await
    }
}

fn bad_pattern(pattern: &str, cause: &regex::Error) -> Error {
    refuse(format!("{pattern:?} is not a regular expression")).with_source(cause.clone())
}
