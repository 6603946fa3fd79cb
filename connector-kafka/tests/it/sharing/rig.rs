//! A group with its topics, and members that run in this process.

use std::{
    collections::BTreeSet,
    ops::Range,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, AtomicI64, Ordering::SeqCst},
    },
    time::Duration,
};

use connector_kafka::{
    KafkaSource, ReadPath,
    base::{
        Pipeline, Record, Result, Sharing, SplitId,
        pipeline::{PipelineHandle, Summary},
        sink::Sink,
    },
};
use connector_testing::{Kafka, PATIENCE, eventually, in_time, unique_name};
use futures::future::join_all;
use rdkafka::{
    Offset,
    consumer::{BaseConsumer, Consumer},
};
use tokio::{
    task::{JoinHandle, block_in_place},
    time::sleep,
};

use crate::support::{Topic, client, is_version_3, numbered, numbers, sorted};

/// The record with the number `n` is in partition `n % PARTITIONS`, which is also its key.
pub(super) const PARTITIONS: i64 = 6;
/// The shortest session that a broker allows by default. It applies to the classic protocol alone.
pub(super) const SHORT_SESSION_MS: &str = "6000";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Version {
    Four,
    Three,
}

impl Version {
    pub(super) fn kafka(self) -> &'static Kafka {
        match self {
            Self::Four => Kafka::shared(),
            Self::Three => Kafka::shared_version_3(),
        }
    }

    pub(super) fn address(self) -> &'static str {
        self.kafka().address()
    }

    pub(super) fn is_classic(self) -> bool {
        self == Self::Three || is_version_3()
    }
}

pub(super) struct Group {
    pub(super) name: String,
    pub(super) input: Topic,
    pub(super) output: Topic,
    /// It looks at the group from outside.
    pub(super) observer: BaseConsumer,
}

impl Group {
    pub(super) async fn on(version: Version) -> Self {
        Self::reading(Topic::on(version.address(), PARTITIONS as i32).await).await
    }

    pub(super) async fn reading(input: Topic) -> Self {
        let name = unique_name("group");
        let mut config = client(&input.address);
        config.set("group.id", &name);
        config.set("isolation.level", "read_uncommitted");
        let group = Self {
            output: Topic::on(&input.address, 2).await,
            observer: config.create().unwrap(),
            name,
            input,
        };
        // A new broker makes its topic of offsets at the first such request.
        eventually("the coordinator", async || group.try_committed().is_some()).await;
        group
    }

    pub(super) fn source(&self) -> KafkaSource {
        self.input
            .source(ReadPath::Auto)
            .discovery_interval(Duration::from_secs(1))
    }

    /// A member that copies the input to the output at least once.
    pub(super) fn join(&self, name: &str) -> Member {
        self.start(name, Pipeline::new(self.source()), self.output.sink())
    }

    pub(super) fn start(&self, name: &str, pipeline: Pipeline, sink: impl Sink) -> Member {
        let history = Arc::new(Mutex::new(History::default()));
        let hook = |change: fn(&mut History, i64)| {
            let history = history.clone();
            move |splits: &[SplitId]| {
                let mut history = history.lock().unwrap();
                for split in splits {
                    let (_, number) = split.name().rsplit_once('-').unwrap();
                    change(&mut history, number.parse().unwrap());
                }
            }
        };
        let sharing = Sharing::new(&self.name)
            .member(name)
            .interval(Duration::from_millis(500))
            .on_assigned(hook(|history, number| {
                history.owned.insert(number);
            }))
            .on_revoked(hook(|history, number| {
                history.owned.remove(&number);
                history.revoked.push(number);
            }))
            .on_lost(hook(|history, number| {
                history.owned.remove(&number);
                history.lost.push(number);
            }));
        let pipeline = pipeline.share(sharing);
        Member {
            handle: pipeline.handle(),
            job: tokio::spawn(pipeline.run(sink)),
            history,
        }
    }

    fn try_committed(&self) -> Option<Vec<i64>> {
        let all = self
            .input
            .list((0..PARTITIONS as i32).map(|number| (number, Offset::Invalid)));
        let found = block_in_place(|| self.observer.committed_offsets(all, PATIENCE)).ok()?;
        let mut offsets = Vec::new();
        for partition in found.elements() {
            partition.error().ok()?;
            offsets.push(match partition.offset() {
                Offset::Offset(offset) => offset,
                _ => -1,
            });
        }
        Some(offsets)
    }

    /// Waits until the group's offsets in these partitions have reached `offset`.
    pub(super) async fn committed(&self, partitions: impl IntoIterator<Item = i64>, offset: i64) {
        let partitions = Vec::from_iter(partitions);
        let what = format!("offset {offset} in partitions {partitions:?}");
        eventually(&what, async || {
            sleep(Duration::from_millis(100)).await;
            self.try_committed().is_some_and(|offsets| {
                partitions
                    .iter()
                    .all(|number| offsets[*number as usize] >= offset)
            })
        })
        .await;
    }

    /// Waits until the group's offsets cover the first `count` records.
    pub(super) async fn caught_up(&self, count: i64) {
        self.committed(0..PARTITIONS, count / PARTITIONS).await;
    }

    pub(super) async fn written(&self) -> Vec<i64> {
        sorted(&self.output.records().await.concat())
    }

    /// Checks that the output has the first `count` records once each, in order for each key.
    pub(super) async fn assert_each_once(&self, count: i64) {
        let written = numbers(&self.output.records().await.concat());
        for key in 0..PARTITIONS {
            let mut found = written
                .iter()
                .copied()
                .filter(|number| number % PARTITIONS == key);
            for expected in (key..count).step_by(PARTITIONS as usize) {
                assert_eq!(found.next(), Some(expected), "key {key}");
            }
            assert_eq!(found.next(), None, "key {key}");
        }
    }
}

/// Appends those of the records with these `numbers` that belong in `partitions`.
pub(super) async fn append_to(
    input: &Topic,
    partitions: impl IntoIterator<Item = i64>,
    numbers: Range<i64>,
) {
    let mut appends = Vec::new();
    for partition in partitions {
        let own = numbered(
            numbers
                .clone()
                .filter(|number| number % PARTITIONS == partition),
        );
        let keyed = own
            .into_iter()
            .map(|record| record.with_key(partition.to_string()));
        let records: Vec<Record> = keyed.collect();
        appends.push(async move { input.append(partition as i32, &records).await });
    }
    join_all(appends).await;
}

pub(super) async fn append(input: &Topic, numbers: Range<i64>) {
    append_to(input, 0..PARTITIONS, numbers).await;
}

/// Appends a record to each partition, about ten times a second.
pub(super) struct Feed {
    count: Arc<AtomicI64>,
    is_stopping: Arc<AtomicBool>,
    task: JoinHandle<()>,
}

impl Feed {
    pub(super) fn start(input: &Topic) -> Self {
        let count = Arc::new(AtomicI64::new(0));
        let is_stopping = Arc::new(AtomicBool::new(false));
        let task = tokio::spawn(Self::run(input.clone(), count.clone(), is_stopping.clone()));
        Self {
            count,
            is_stopping,
            task,
        }
    }

    async fn run(input: Topic, count: Arc<AtomicI64>, is_stopping: Arc<AtomicBool>) {
        while !is_stopping.load(SeqCst) {
            let first = count.load(SeqCst);
            append(&input, first..first + PARTITIONS).await;
            count.store(first + PARTITIONS, SeqCst);
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// How many records there are so far.
    pub(super) fn count(&self) -> i64 {
        self.count.load(SeqCst)
    }

    /// Gives how many records there are in the end.
    pub(super) async fn stop(self) -> i64 {
        self.is_stopping.store(true, SeqCst);
        self.task.await.unwrap();
        self.count.load(SeqCst)
    }
}

/// What a member's hooks have been told, by the partitions' numbers.
#[derive(Debug, Default)]
pub(super) struct History {
    pub(super) owned: BTreeSet<i64>,
    pub(super) revoked: Vec<i64>,
    pub(super) lost: Vec<i64>,
}

pub(super) struct Member {
    handle: PipelineHandle,
    job: JoinHandle<Result<Summary>>,
    history: Arc<Mutex<History>>,
}

impl Member {
    pub(super) fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap()
    }

    pub(super) fn owned(&self) -> BTreeSet<i64> {
        self.history().owned.clone()
    }

    /// Waits until it has exactly `count` partitions.
    pub(super) async fn owns(&mut self, count: usize) {
        let what = format!("a member to own {count} partitions");
        let history = &self.history;
        let owns = eventually(&what, async || history.lock().unwrap().owned.len() == count);
        tokio::select! {
            () = owns => {}
            ended = &mut self.job => panic!("the member ended: {ended:?}"),
        }
    }

    pub(super) async fn end(self) -> Result<Summary> {
        in_time("a member to end", self.job).await.unwrap()
    }

    pub(super) async fn leave(self) -> Summary {
        // If the job has failed, its end says why.
        let _ = self.handle.shutdown().await;
        self.end().await.unwrap()
    }

    /// Ends it with no word to the group.
    pub(super) async fn crash(self) {
        self.job.abort();
        assert!(self.job.await.unwrap_err().is_cancelled());
    }
}

/// Waits until the members have equal shares of the partitions.
pub(super) async fn balanced<const N: usize>(mut members: [&mut Member; N]) {
    let share = PARTITIONS as usize / N;
    while let Some(member) = members
        .iter_mut()
        .find(|member| member.owned().len() != share)
    {
        member.owns(share).await;
    }
}
