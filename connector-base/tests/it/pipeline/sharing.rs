//! Copies of a job that share a stream through a group in memory, on a paused clock.

mod alignment;
mod ownership;
mod refusals;
mod starts;
mod transactions;

use std::{
    collections::BTreeSet,
    mem,
    ops::Range,
    sync::{Arc, Mutex},
    time::Duration,
};

use connector_base::{
    Pipeline, Record, Result, Sharing, SplitId, Timestamp, async_trait,
    pipeline::{PipelineHandle, Summary},
    sink::{Lane, Outcome, Sink, SinkClient, SinkLimits},
};
use connector_testing::{MemoryGroup, MemorySource, MemoryStream, eventually, in_time};
use tokio::{sync::watch, task::JoinHandle};

use super::number;

const GROUP: &str = "billing";
const INTERVAL: Duration = Duration::from_secs(1);
/// A record's value is its index, plus this times its split.
const SPLIT_STEP: i64 = 1_000_000;

/// A stream, its group, and all that the group's members have written and been told.
struct Rig {
    input: MemoryStream,
    group: MemoryGroup,
    output: Arc<Mutex<Vec<i64>>>,
    /// Lines such as `a assigned 3`.
    hooks: Arc<Mutex<Vec<String>>>,
}

impl Rig {
    /// Each split has `records` records, a millisecond apart.
    fn new(splits: usize, records: i64) -> Self {
        let input = MemoryStream::new(splits);
        let rig = Self {
            group: input.group(GROUP),
            input,
            output: Arc::default(),
            hooks: Arc::default(),
        };
        for split in 0..splits {
            rig.append(split, 0..records);
        }
        rig
    }

    fn append(&self, split: usize, times: Range<i64>) {
        let record = |time: i64| {
            let value = split as i64 * SPLIT_STEP + time;
            Record::new(value.to_string()).with_timestamp(Timestamp::from_millis(time))
        };
        self.input.append(split, times.map(record));
    }

    fn sharing(&self, member: &str) -> Sharing {
        let hook = |what: &str| {
            let hooks = self.hooks.clone();
            let prefix = format!("{member} {what}");
            move |splits: &[SplitId]| {
                for split in splits {
                    let line = format!("{prefix} {}", split.name());
                    hooks.lock().unwrap().push(line);
                }
            }
        };
        Sharing::new(GROUP)
            .member(member)
            .interval(INTERVAL)
            .on_assigned(hook("assigned"))
            .on_revoked(hook("revoked"))
            .on_lost(hook("lost"))
    }

    fn pipeline(&self, member: &str, source: MemorySource) -> Pipeline {
        Pipeline::new(source).share(self.sharing(member))
    }

    fn sink(&self) -> Disk {
        Disk {
            output: self.output.clone(),
            unsynced: Arc::default(),
            is_stalled: Arc::new(watch::Sender::new(false)),
        }
    }

    /// Starts a member that reads a hundred records a second.
    fn start(&self, member: &str) -> Running {
        let pipeline = self.pipeline(member, self.input.source());
        Running::start(pipeline.rate(100), self.sink())
    }

    fn output(&self) -> Vec<i64> {
        self.output.lock().unwrap().clone()
    }

    /// The hooks' lines that have these words.
    fn hooks(&self, words: &str) -> Vec<String> {
        let mut lines = self.hooks.lock().unwrap().clone();
        lines.retain(|line| line.contains(words));
        lines
    }

    /// Every value of the input, in order.
    fn expected(&self) -> Vec<i64> {
        self.input.records().iter().flatten().map(number).collect()
    }

    async fn until_owns(&self, member: &str, splits: usize) {
        let owns = async || self.group.splits_of(member).len() == splits;
        eventually("a member to have its splits", owns).await;
    }

    async fn until_all_is_stored(&self) {
        let records = self.input.records();
        let is_stored = |split: usize| self.group.position(split) == Some(records[split].len());
        eventually("all positions", async || (0..records.len()).all(is_stored)).await;
    }

    fn assert_each_record_once(&self) {
        let mut output = self.output();
        output.sort_unstable();
        assert_eq!(output, self.expected());
    }

    fn assert_nothing_lost(&self) {
        let output = BTreeSet::from_iter(self.output());
        assert_eq!(Vec::from_iter(output), self.expected());
    }
}

/// A member's sink. A record reaches the output only at a sync, so a crash loses the rest.
#[derive(Clone)]
struct Disk {
    output: Arc<Mutex<Vec<i64>>>,
    unsynced: Arc<Mutex<Vec<i64>>>,
    is_stalled: Arc<watch::Sender<bool>>,
}

#[async_trait]
impl Sink for Disk {
    fn kind(&self) -> &'static str {
        "disk"
    }

    async fn connect(&self) -> Result<Box<dyn SinkClient>> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl SinkClient for Disk {
    fn limits(&self) -> SinkLimits {
        SinkLimits::default().timeout(Duration::MAX)
    }

    async fn send(&self, _: Lane, records: &[Record]) -> Result<Vec<Outcome>> {
        let mut stalls = self.is_stalled.subscribe();
        while *stalls.borrow_and_update() {
            stalls.changed().await.unwrap();
        }
        let mut unsynced = self.unsynced.lock().unwrap();
        unsynced.extend(records.iter().map(number));
        Ok(vec![Outcome::Stored; records.len()])
    }

    async fn sync(&self) -> Result<()> {
        let synced = mem::take(&mut *self.unsynced.lock().unwrap());
        self.output.lock().unwrap().extend(synced);
        Ok(())
    }
}

struct Running {
    handle: PipelineHandle,
    task: JoinHandle<Result<Summary>>,
}

impl Running {
    fn start(pipeline: Pipeline, sink: impl Sink) -> Self {
        Self {
            handle: pipeline.handle(),
            task: tokio::spawn(pipeline.run(sink)),
        }
    }

    async fn stop(self) -> Summary {
        self.handle.shutdown().await.unwrap();
        self.end().await.unwrap()
    }

    async fn end(self) -> Result<Summary> {
        in_time("a member to end", self.task).await.unwrap()
    }

    async fn kill(self) {
        self.task.abort();
        assert!(self.task.await.unwrap_err().is_cancelled());
    }
}

/// Lets time pass on the paused clock.
async fn pass(millis: u64) {
    tokio::time::sleep(Duration::from_millis(millis)).await;
}
