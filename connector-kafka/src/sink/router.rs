//! Decides where each record of a request goes, and holds back those that must not be sent.

use std::{collections::HashMap, sync::Arc};

use connector_base::{Error, ErrorKind, Record, Result, Timestamp, config::Setting};

use super::{
    KafkaSink,
    partitioner::java_partition,
    retention::{self, Candidate, Exposed, Target},
    rules::{check_size, describe, framed_size},
    topics::{Known, Topics},
    transactions::Watch,
};
use crate::settings::{Settings, check_topic_name};

/// How many chosen topics are remembered.
const MAX_TOPICS: usize = 10_000;
/// The largest record that is compressed to see whether it fits its topic's limit.
pub(super) const MAX_SHRINKABLE_BYTES: u64 = 64 << 20;

/// A request's records by topic, and the errors of those that go nowhere.
#[derive(Default)]
pub(super) struct Routes {
    pub(super) groups: Vec<Group>,
    pub(super) refused: Vec<(usize, Error)>,
    /// Whether so many topics had been chosen that they were all forgotten first.
    pub(super) has_forgotten: bool,
}

/// The records of a request that go to one topic, in order.
pub(super) struct Group {
    pub(super) topic: String,
    pub(super) routes: Vec<Route>,
    /// How many partitions the topic is known to have.
    pub(super) partitions: i32,
    /// The most bytes in one of its batches.
    pub(super) max_bytes: u64,
}

impl Group {
    /// A group whose topic has yet to be looked up.
    pub(super) fn new(topic: &str, routes: Vec<Route>) -> Self {
        Self {
            topic: topic.to_owned(),
            routes,
            partitions: 1,
            max_bytes: u64::MAX,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Route {
    pub(super) index: usize,
    /// `None` leaves the choice to the producer.
    pub(super) partition: Option<i32>,
}

pub(super) struct Router {
    sink: KafkaSink,
    pub(super) topics: Topics,
    /// Under exactly-once, it sees each topic before the first write to it.
    pub(super) watch: Option<Arc<Watch>>,
    /// Whether keys choose partitions as in Java.
    pub(super) follows_java: bool,
    /// Whether a record's size is checked here, against the limit of the topic chosen for it.
    pub(super) checks_sizes: bool,
    /// The user's limit on a batch, which overrides each topic's.
    given_limit: Option<u64>,
    /// Whether the producer judges a record by its size once compressed.
    shrinks: bool,
}

impl Router {
    pub(super) fn new(
        sink: &KafkaSink,
        settings: &Settings,
        topics: Topics,
        shrinks: bool,
    ) -> Self {
        Self {
            sink: sink.clone(),
            topics,
            watch: None,
            follows_java: matches!(settings.get("partitioner"), None | Some("murmur2_random")),
            checks_sizes: sink.topic_by.is_some() && settings.get("message.max.bytes").is_none(),
            given_limit: settings.number("message.max.bytes"),
            shrinks,
        }
    }

    /// The most bytes in a batch for the topic that is `known`.
    pub(super) fn batch_limit(&self, known: &Known) -> u64 {
        self.given_limit.unwrap_or(known.rules.max_bytes())
    }

    /// The largest record that may fit in a batch of `batch_limit` bytes.
    pub(super) fn record_limit(&self, batch_limit: u64) -> u64 {
        match self.shrinks {
            true => batch_limit.max(MAX_SHRINKABLE_BYTES),
            false => batch_limit,
        }
    }

    /// Routes a request. `earlier` waits until every earlier request has been answered, and
    /// `batch_bytes` is the size of the producer's batches.
    pub(super) async fn route<F: Future<Output = ()>>(
        &self,
        records: &[Record],
        batch_bytes: usize,
        earlier: impl Fn() -> F,
    ) -> Result<Routes> {
        let has_forgotten = self.topics.len() > MAX_TOPICS;
        if has_forgotten {
            earlier().await;
            self.topics.forget().await?;
        }
        let Routes {
            groups,
            mut refused,
            ..
        } = self.choose(records);
        let mut accepted = Vec::with_capacity(groups.len());
        for mut group in groups {
            let known = match self.screen(records, &mut group, &mut refused).await {
                Ok(known) => known,
                Err(error) => {
                    let errors = group
                        .routes
                        .iter()
                        .map(|route| (route.index, error.clone()));
                    refused.extend(errors);
                    continue;
                }
            };
            if group.routes.is_empty() {
                continue;
            }
            if let Some(watch) = &self.watch {
                watch.admit(&group.topic).await?;
            }
            group.max_bytes = self.batch_limit(&known);
            let batch_bytes = group.max_bytes.min(batch_bytes as u64) as usize;
            self.shelter(records, &mut group, &known, batch_bytes, &earlier)
                .await?;
            let info = self.topics.note_write(&group.topic, &known).await;
            group.partitions = info.partitions;
            accepted.push(group);
        }
        Ok(Routes {
            groups: accepted,
            refused,
            has_forgotten,
        })
    }

    /// Runs the user's functions.
    fn choose(&self, records: &[Record]) -> Routes {
        let own = Group::new(&self.sink.topic, Vec::with_capacity(records.len()));
        let mut routes = Routes::default();
        routes.groups.push(own);
        let mut group_of: HashMap<String, usize> = HashMap::new();
        for (index, record) in records.iter().enumerate() {
            let partition = self.sink.partition_by.as_ref().and_then(|by| by.0(record));
            if let Some(number @ ..0) = partition {
                let message =
                    format!("`partition_by` chose partition {number}; partitions count from 0");
                let error = Error::new(ErrorKind::InvalidData, message);
                routes.refused.push((index, error));
                continue;
            }
            let group = match self.sink.topic_by.as_ref().and_then(|by| by.0(record)) {
                Some(topic) if topic != self.sink.topic => {
                    *group_of.entry(topic).or_insert_with_key(|topic| {
                        routes.groups.push(Group::new(topic, Vec::new()));
                        routes.groups.len() - 1
                    })
                }
                _ => 0,
            };
            routes.groups[group].routes.push(Route { index, partition });
        }
        routes.groups.retain(|group| !group.routes.is_empty());
        routes
    }

    /// Looks up the group's topic, and moves the records that it can't take to `refused`.
    async fn screen(
        &self,
        records: &[Record],
        group: &mut Group,
        refused: &mut Vec<(usize, Error)>,
    ) -> Result<Known> {
        let topic = &group.topic;
        check_topic_name(topic)
            .map_err(|error| Error::new(ErrorKind::InvalidData, error.to_string()))?;
        let mut known = self.topics.known(topic).await?;
        let is_missing = |route: &Route| route.partition >= Some(known.info.partitions);
        let lacks_partition =
            self.sink.partition_by.is_some() && group.routes.iter().any(is_missing);
        let has_rules =
            self.checks_sizes || known.rules.needs_key() || self.sink.transactional_id.is_some();
        if !lacks_partition && !has_rules {
            return Ok(known);
        }
        let now = Timestamp::now();
        let check = |route: &Route, known: &Known| {
            check_partition(&self.sink, route, topic, known)?;
            self.check(&records[route.index], topic, known, now)
        };
        if group
            .routes
            .iter()
            .all(|route| check(route, &known).is_ok())
        {
            return Ok(known);
        }
        // The topic may have been changed to let such records in.
        if lacks_partition || !known.is_fresh() {
            known = self.topics.refresh(topic).await?;
        }
        group.routes.retain(|route| match check(route, &known) {
            Ok(()) => true,
            Err(error) => {
                refused.push((route.index, error));
                false
            }
        });
        Ok(known)
    }

    fn check(&self, record: &Record, topic: &str, known: &Known, now: Timestamp) -> Result<()> {
        if self.checks_sizes {
            check_size(record, self.record_limit(known.rules.max_bytes()))?;
        }
        // A broker's rejection would end a transaction, so there it has to be foreseen. Otherwise
        // the broker judges timestamps, since our clock may be wrong.
        let is_transactional = self.sink.transactional_id.is_some();
        let time = self.sink.time_of(record).filter(|_| is_transactional);
        if let Some(why) = known.rules.objection(record, time, now) {
            let message = format!(
                "cannot write {} to topic {topic:?}: {why}",
                describe(record)
            );
            return Err(Error::new(ErrorKind::InvalidData, message));
        }
        Ok(())
    }

    /// Makes sure that Kafka's retention won't delete any record of the group at once.
    async fn shelter<F: Future<Output = ()>>(
        &self,
        records: &[Record],
        group: &mut Group,
        known: &Known,
        batch_bytes: usize,
        earlier: &impl Fn() -> F,
    ) -> Result<()> {
        if self.sink.allow_expired_records || self.sink.stamp_current_time {
            return Ok(());
        }
        let Some(retention) = known.rules.retention() else {
            return Ok(());
        };
        let horizon = Timestamp::now() - retention;
        let is_old = |route: &Route| is_before(&records[route.index], horizon);
        if !group.routes.iter().any(is_old) {
            return Ok(());
        }
        if known.is_fresh()
            && known.sheltered.is_some()
            && self.place(records, group, known, batch_bytes).is_ok()
        {
            return Ok(());
        }
        // The current records that shelter these may still be on their way.
        earlier().await;
        let known = self.topics.survey(&group.topic).await?;
        self.place(records, group, &known, batch_bytes)
    }

    fn place(
        &self,
        records: &[Record],
        group: &mut Group,
        known: &Known,
        batch_bytes: usize,
    ) -> Result<()> {
        let (Some(retention), Some(sheltered)) = (known.rules.retention(), &known.sheltered) else {
            return Ok(());
        };
        let horizon = Timestamp::now() - retention;
        let candidate = |(place, route): (usize, &Route)| {
            let record = &records[route.index];
            let target = match (route.partition, record.key()) {
                (Some(partition), _) => Target::Partition(partition),
                (None, None) => Target::Any,
                (None, Some(key)) if self.follows_java => {
                    Target::Partition(java_partition(key, known.info.partitions))
                }
                (None, Some(_)) => Target::Unknown,
            };
            Candidate {
                index: place,
                target,
                expired: is_before(record, horizon),
                size: framed_size(record),
            }
        };
        let candidates: Vec<_> = group.routes.iter().enumerate().map(candidate).collect();
        match retention::place(&candidates, sheltered, batch_bytes) {
            Ok(placed) => {
                for (place, partition) in placed {
                    group.routes[place].partition = Some(partition);
                }
                Ok(())
            }
            Err(Exposed(place)) => {
                let record = &records[group.routes[place].index];
                Err(retention::refusal(record, &group.topic, retention))
            }
        }
    }
}

#[inline]
fn check_partition(sink: &KafkaSink, route: &Route, topic: &str, known: &Known) -> Result<()> {
    let count = known.info.partitions;
    match route.partition {
        Some(number) if number >= count => {
            let setting = if sink.keep_partitions {
                Setting::option("keep_partitions")
            } else {
                Setting::new("partition_by")
            };
            let message = format!(
                "{setting} chose partition {number} of topic {topic:?}, which doesn't exist: \
                 its partitions are 0 to {}",
                count - 1
            );
            Err(Error::new(ErrorKind::NotFound, message))
        }
        _ => Ok(()),
    }
}

#[inline]
fn is_before(record: &Record, horizon: Timestamp) -> bool {
    record.timestamp().is_some_and(|time| time < horizon)
}
