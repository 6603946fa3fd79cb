//! A stream of the Kinesis emulator, and members that share it, each on a thread of its own.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex, mpsc},
    thread::JoinHandle,
    time::Duration,
};

use connector_kinesis::{
    KinesisSource,
    base::{
        Pipeline, Producer, Record, Result, Sharing, SplitId, async_trait,
        sink::{Lane, Outcome, Sink, SinkClient},
    },
};
use connector_testing::{DynamoDb, Kinesis, eventually, in_time, init_logging, unique_name};
use serde_json::Value;
use tokio::sync::{oneshot, watch};

use crate::rig::*;

pub const KEYS: usize = 16;
/// An interval for positions to be stored only at a hand-over or an end.
pub const NEVER: Duration = Duration::from_secs(3600);

/// The values that all members have written, in order.
pub type Output = Arc<Mutex<Vec<String>>>;

/// The hash key of a record of [`numbered`]. The keys are spread evenly.
pub fn hash_key_of(record: &Record) -> Option<u128> {
    let number: usize = text(record.value()?).parse().ok()?;
    Some(hash_key_in(number % KEYS, KEYS))
}

pub struct Group {
    /// The name of both the stream and the table.
    pub name: String,
    pub output: Output,
    producer: Producer,
    written: usize,
}

impl Group {
    pub async fn new(shards: usize) -> Self {
        init_logging();
        let name = unique_name("shared");
        Kinesis::shared().create_stream(&name, shards);
        let sink = sink_at(Kinesis::shared().endpoint(), &name).hash_key_by(hash_key_of);
        Self {
            producer: producer(sink).await,
            name,
            output: Output::default(),
            written: 0,
        }
    }

    pub fn source(&self) -> KinesisSource {
        let source = source_at(Kinesis::shared().endpoint(), &self.name);
        source.lease_endpoint(DynamoDb::shared().endpoint())
    }

    /// Starts a member with default settings.
    pub fn join(&self) -> Member {
        self.join_with(self.source(), Sharing::new(&self.name))
    }

    pub fn join_with(&self, source: KinesisSource, sharing: Sharing) -> Member {
        Member::start(Pipeline::new(source), sharing, &self.output)
    }

    /// Writes one record for each key.
    pub async fn feed(&mut self) {
        let numbers = self.written..self.written + KEYS;
        self.written = numbers.end;
        write(&self.producer, numbered(numbers, KEYS)).await;
    }

    /// Keeps records flowing until `is_done`.
    pub async fn feed_until(&mut self, what: &str, is_done: impl Fn() -> bool) {
        let feeding = async {
            let mut pace = tokio::time::interval(Duration::from_millis(300));
            while !is_done() {
                pace.tick().await;
                self.feed().await;
            }
        };
        in_time(what, feeding).await;
    }

    /// Waits for all that was written, and requires each key's order. Gives the number of repeats.
    pub async fn wait_for_all(&self) -> usize {
        eventually("every record", async || {
            let output = self.output.lock().unwrap();
            output.iter().collect::<HashSet<_>>().len() == self.written
        })
        .await;
        assert_complete_and_ordered(&self.output.lock().unwrap(), self.written, KEYS)
    }

    pub fn reshard(&self, action: &str, mut request: Value) {
        request["StreamName"] = self.name.as_str().into();
        Kinesis::shared().call(action, &request).unwrap();
        Kinesis::shared().wait_until_active(&self.name);
    }

    /// A shard's item in the table, or null.
    pub fn row(&self, shard: &str) -> Value {
        let mut items = DynamoDb::shared().items(&self.name).into_iter();
        let row = items.find(|item| item["leaseKey"]["S"] == shard);
        row.unwrap_or_default()
    }

    pub fn counter(&self, shard: &str) -> u64 {
        let row = self.row(shard);
        row["leaseCounter"]["N"].as_str().unwrap().parse().unwrap()
    }
}

/// The shards that a member's hooks have been called with.
#[derive(Default)]
pub struct Hooks {
    pub held: HashSet<String>,
    pub revoked: usize,
    pub lost: usize,
}

impl Hooks {
    fn remove(&mut self, splits: &[SplitId]) {
        for split in splits {
            self.held.remove(split.name());
        }
    }
}

/// A running job. Dropping it ends its runtime at once, as a crash would.
pub struct Member {
    pub hooks: Arc<Mutex<Hooks>>,
    is_stalled: watch::Sender<bool>,
    runtime: tokio::runtime::Handle,
    stop: Option<oneshot::Sender<()>>,
    _alive: oneshot::Sender<()>,
    thread: JoinHandle<Option<Result<()>>>,
}

impl Member {
    pub fn start(pipeline: Pipeline, sharing: Sharing, output: &Output) -> Self {
        let hooks = Arc::<Mutex<Hooks>>::default();
        let [assigned, revoked, lost] = [(); 3].map(|()| hooks.clone());
        let sharing = sharing
            .on_assigned(move |splits: &[SplitId]| {
                let names = splits.iter().map(|split| split.name().to_owned());
                assigned.lock().unwrap().held.extend(names);
            })
            .on_revoked(move |splits: &[SplitId]| {
                let mut hooks = revoked.lock().unwrap();
                hooks.revoked += splits.len();
                hooks.remove(splits);
            })
            .on_lost(move |splits: &[SplitId]| {
                let mut hooks = lost.lock().unwrap();
                hooks.lost += splits.len();
                hooks.remove(splits);
            });
        let (is_stalled, stall) = watch::channel(false);
        let (stop, stopped) = oneshot::channel::<()>();
        let (alive, killed) = oneshot::channel::<()>();
        let sink = Collector {
            output: output.clone(),
            stall,
        };
        let asked_to_stop = async {
            if stopped.await.is_err() {
                std::future::pending::<()>().await;
            }
        };
        let pipeline = pipeline.share(sharing).shutdown_on(asked_to_stop);
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_all().build().unwrap();
        let handle = runtime.handle().clone();
        let thread = std::thread::spawn(move || {
            runtime.block_on(async {
                tokio::select! {
                    ended = pipeline.run(sink) => {
                        let ended = ended.map(|_| ());
                        Some(ended.inspect_err(|error| eprintln!("a member failed: {error:#}")))
                    }
                    _ = killed => None,
                }
            })
        });
        Self {
            hooks,
            is_stalled,
            runtime: handle,
            stop: Some(stop),
            _alive: alive,
            thread,
        }
    }

    /// How many shards it has.
    pub fn count(&self) -> usize {
        self.hooks.lock().unwrap().held.len()
    }

    pub fn lost(&self) -> usize {
        self.hooks.lock().unwrap().lost
    }

    pub fn stall_sink(&self, is_stalled: bool) {
        self.is_stalled.send_replace(is_stalled);
    }

    /// Blocks the member's only thread until the result is dropped.
    pub async fn freeze(&self) -> mpsc::Sender<()> {
        let (thaw, thawed) = mpsc::channel::<()>();
        let (frozen, is_frozen) = oneshot::channel();
        self.runtime.spawn(async move {
            frozen.send(()).unwrap();
            thawed.recv().unwrap_err();
        });
        is_frozen.await.unwrap();
        thaw
    }

    pub fn ask_to_stop(&mut self) {
        if let Some(stop) = self.stop.take() {
            let _ = stop.send(());
        }
    }

    pub fn has_ended(&self) -> bool {
        self.thread.is_finished()
    }

    /// Waits for the job's end.
    pub async fn end(self) -> Result<()> {
        eventually("the member to end", async || self.has_ended()).await;
        self.thread.join().unwrap().unwrap()
    }

    pub async fn leave(mut self) {
        self.ask_to_stop();
        self.end().await.unwrap();
    }
}

#[derive(Clone)]
struct Collector {
    output: Output,
    stall: watch::Receiver<bool>,
}

#[async_trait]
impl Sink for Collector {
    fn kind(&self) -> &'static str {
        "collector"
    }

    async fn connect(&self) -> Result<Box<dyn SinkClient>> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl SinkClient for Collector {
    async fn send(&self, _lane: Lane, records: &[Record]) -> Result<Vec<Outcome>> {
        let mut stall = self.stall.clone();
        if stall.wait_for(|is_stalled| !is_stalled).await.is_err() {
            // The member is being killed during a stall.
            std::future::pending::<()>().await;
        }
        self.output.lock().unwrap().extend(values(records));
        Ok(vec![Outcome::Stored; records.len()])
    }
}
