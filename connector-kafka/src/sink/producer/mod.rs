//! Our own idempotent producer.
//!
//! The [`Engine`] decides everything, and does no I/O. The sink appends records to it under a lock
//! that is taken once for each request, and the [`Driver`], a task, carries out its actions.
//!
//! A record's way: `topics` appends it to a `batch` of its `partition`, `dispatch` puts that batch in
//! a request, and `refusal` judges the answer. Then `requests` counts the record off. `errands` asks
//! for all else that this needs, such as leaders.
//!
//! # Batching a record
//!
//! 1. It waits in the producer's queue for `linger`, or until 12,500 records or 4 MiB have gathered,
//!    or a flush begins.
//! 2. It is encoded into the open batch of its partition. Records with no key go to one partition for
//!    64 KiB, or for what gathered in step 1 if that is less, and then to the next that has a leader.
//! 3. When the leader has fewer than five requests, the batch is sealed, compressed and numbered. So
//!    batches grow with the load and with the distance. One that doesn't shrink is sent uncompressed.
//! 4. The producer keeps the sealed batch until it is acknowledged, and writes it to the socket from
//!    where it lies.
//!
//! # Failures
//!
//! A broker remembers a producer's last five batches in each partition, by their epoch and sequence.
//! It acknowledges one of those again without storing it, stores the batch that comes next, and
//! refuses any other. After a failure in a partition the producer awaits all its answers, and then
//! sends the oldest batch alone.
//!
//! | Answer | What the producer does |
//! |---|---|
//! | None, or an error that passes, such as `NOT_LEADER_OR_FOLLOWER` or `REQUEST_TIMED_OUT` | Looks up the leader, and sends the same batch again. An old batch is first looked for by its producer id, epoch and sequence, from where the log ended shortly before |
//! | A throttle time | Sends nothing to that broker for so long |
//! | `INVALID_RECORD`, `INVALID_TIMESTAMP` | Fails the records that the broker names, with its reason. Brokers before 2.4 name none, so there it halves the batch until it finds them |
//! | `MESSAGE_TOO_LARGE` | Halves the batch, and the topic's later ones. Only a batch of one record fails |
//! | `UNKNOWN_PRODUCER_ID` | Goes on in a new epoch |
//! | `OUT_OF_ORDER_SEQUENCE_NUMBER` for the batch after the last acknowledged one | Looks for the acknowledged batch in the log. If it is there, or retention has removed it, it goes on in a new epoch. Otherwise it fails as `DataLoss`, as after an unclean election |
//! | The topic is unknown | Waits for 30 seconds, and then fails |
//! | Any other, such as a missing ACL | Fails, and sets no record aside |
//!
//! A batch that is changed needs new sequences for itself and for all behind it. The partition then
//! takes a new epoch, which also shuts out any earlier attempt that is still on its way. In a
//! transaction only the coordinator may raise the epoch. There the sequences are reused, unless an
//! attempt went unanswered, in which case the job restores its last checkpoint.
//!
//! A broker that knows nothing of a producer takes any sequence. So a partition's first batch goes
//! alone, as does the first after a minute with none.
//!
//! # Tests
//!
//! The engine takes the time as an argument. Its tests run it against a model of the broker: a case
//! for each row above, and a simulation with lost replies, late requests, changes of leader,
//! rejections, brokers that forget, and sequences and epochs that run out. It checks that each good
//! record is stored once and in order, apart from the cases of a backfill that
//! `expiry` lists, and that the producer finishes once the faults end. The test suite
//! runs 500 seeds. For more, or to replay one:
//!
//! ```sh
//! PRODUCER_SEEDS=100000 cargo test -p connector-kafka --lib producer::tests::simulation
//! PRODUCER_SEED=7 cargo test -p connector-kafka --lib producer::tests::simulation
//! ```

mod action;
mod backoff;
mod batch;
mod compressor;
mod dispatch;
mod driver;
mod engine;
mod errands;
mod expiry;
mod partition;
mod refusal;
mod requests;
mod search;
#[cfg(test)]
mod tests;
mod topic;
mod topics;
mod tuning;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use connector_base::{Error, ErrorKind, Record, Result, Timestamp};
use futures::future::BoxFuture;
use rustc_hash::FxHashMap;
use tokio::{
    sync::{Notify, oneshot},
    task::JoinHandle,
    time::Instant,
};

pub(super) use self::tuning::Tuning;
use self::{
    driver::Driver,
    engine::Engine,
    expiry::Calendar,
    requests::{Rejections, RequestId},
};
use super::{
    KafkaSink,
    outage::OutageWarning,
    places::Place,
    router::{Group, Route},
};
use crate::client::Cluster;
pub(super) use crate::client::wire::producer_id::ProducerId;

/// Adds partitions to the open transaction, with its own retries. An error ends the producer.
pub(super) type Gate =
    Arc<dyn Fn(Vec<(Arc<str>, i32)>) -> BoxFuture<'static, Result<()>> + Send + Sync>;

/// What became of the records of one write.
pub(super) struct Written {
    pub(super) rejections: Rejections,
    /// Where the others are, if that was asked for.
    pub(super) places: Vec<Place>,
}

/// Stores each record once, in order within its partition. Dropping it stops all its work.
pub(super) struct DirectProducer {
    shared: Arc<Shared>,
    driver: JoinHandle<()>,
}

struct Shared {
    cluster: Cluster,
    state: Mutex<State>,
    /// Wakes the driver.
    work: Notify,
    /// Signalled when requests end.
    progress: Notify,
}

struct State {
    engine: Engine,
    waiters: FxHashMap<RequestId, oneshot::Sender<Result<Written>>>,
    gate: Option<Gate>,
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Answers the requests that have ended, which is all of them once the producer has failed.
    fn answer(&self, state: &mut State) {
        let before = state.waiters.len();
        for (request_id, rejections) in state.engine.take_finished() {
            let places = state.engine.take_places(request_id);
            if let Some(waiter) = state.waiters.remove(&request_id) {
                // A request that was cancelled no longer listens.
                let _ = waiter.send(Ok(Written { rejections, places }));
            }
        }
        if let Some(error) = state.engine.failure() {
            for (_, waiter) in state.waiters.drain() {
                let _ = waiter.send(Err(error.clone()));
            }
        }
        if state.waiters.len() < before {
            self.progress.notify_waiters();
        }
    }

    fn fail(&self, error: Error) {
        let mut state = self.state();
        state.engine.fail(error);
        self.answer(&mut state);
        self.work.notify_one();
    }
}

impl DirectProducer {
    pub(super) fn start(sink: &KafkaSink, cluster: Cluster, tuning: Tuning) -> Self {
        let warning = OutageWarning::new(&sink.topic, cluster.address());
        let delivery_timeout = tuning.delivery_timeout;
        let transactional_id = sink.transactional_id.as_deref();
        let calendar = Calendar::new(Instant::now(), Timestamp::now());
        let state = State {
            engine: Engine::new(tuning, transactional_id, fastrand::u32(..), calendar),
            waiters: FxHashMap::default(),
            gate: None,
        };
        let shared = Arc::new(Shared {
            cluster,
            state: Mutex::new(state),
            work: Notify::new(),
            progress: Notify::new(),
        });
        let driver = Driver::new(shared.clone(), warning, delivery_timeout);
        Self {
            shared,
            driver: tokio::spawn(driver.run()),
        }
    }

    /// Queues the records of `groups` at once, behind those of earlier calls. The future ends when
    /// each is stored or rejected. Dropping it doesn't take the records back.
    pub(super) fn write(
        &self,
        records: &[Record],
        groups: &[Group],
        time_of: &dyn Fn(&Record) -> Timestamp,
        wants_places: bool,
    ) -> impl Future<Output = Result<Written>> + use<> {
        let (waiter, answer) = oneshot::channel();
        let now = Instant::now();
        let mut state = self.shared.state();
        if let Some(error) = state.engine.failure() {
            let _ = waiter.send(Err(error.clone()));
        } else {
            for Group { topic, .. } in groups {
                if !state.engine.knows(topic) {
                    let metadata = self.shared.cluster.topic(topic);
                    state.engine.add_topic(topic, metadata.as_deref(), now);
                }
            }
            let request_id = state.engine.write(records, groups, time_of, now);
            if wants_places {
                state.engine.keep_places(request_id);
            }
            state.waiters.insert(request_id, waiter);
            self.shared.answer(&mut state);
        }
        drop(state);
        self.shared.work.notify_one();
        async { answer.await.unwrap_or_else(|_| Err(stopped())) }
    }

    /// Waits until every record has its outcome, or the producer has failed.
    pub(super) async fn drained(&self) {
        loop {
            let progress = self.shared.progress.notified();
            if self.shared.state().waiters.is_empty() {
                return;
            }
            progress.await;
        }
    }

    /// Frees what is kept for each topic. Nothing is outstanding.
    pub(super) fn forget_topics(&self) {
        self.shared.state().engine.forget_topics();
    }

    /// Ends the producer: nothing more is sent, and every write gets `error`.
    pub(super) fn fail(&self, error: Error) {
        self.shared.fail(error);
    }
}

/// What transactions need.
impl DirectProducer {
    pub(super) fn cluster(&self) -> &Cluster {
        &self.shared.cluster
    }

    /// Opens a transaction, with nothing outstanding. Until then a transactional producer sends
    /// nothing. Another id or epoch starts every sequence again.
    ///
    /// Under the first protocol, `gate` is called before a partition's first write. Under the
    /// second there is none, and the broker adds the partitions.
    pub(super) fn begin(&self, producer: ProducerId, gate: Option<Gate>) {
        let mut state = self.shared.state();
        state.engine.begin(producer, gate.is_some());
        state.gate = gate;
        self.shared.work.notify_one();
    }

    /// Writes one record to a partition that is known to exist, and waits until it is stored.
    pub(super) async fn write_one(
        &self,
        topic: &str,
        partition: i32,
        record: &Record,
    ) -> Result<()> {
        let route = Route {
            index: 0,
            partition: Some(partition),
        };
        let delivery = self.write(
            std::slice::from_ref(record),
            &[Group::new(topic, vec![route])],
            &|record| record.timestamp().unwrap_or_else(Timestamp::now),
            false,
        );
        match delivery.await?.rejections.pop() {
            Some((_, error)) => Err(error.context(format!("cannot write to topic {topic:?}"))),
            None => Ok(()),
        }
    }

    /// The error that has ended the producer, if one has.
    pub(super) fn failure(&self) -> Option<Error> {
        self.shared.state().engine.failure().cloned()
    }

    /// What last kept a record waiting.
    pub(super) fn trouble(&self) -> Option<String> {
        self.shared.state().engine.trouble().map(str::to_owned)
    }
}

impl Drop for DirectProducer {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

fn stopped() -> Error {
    Error::new(ErrorKind::Other, "the Kafka producer's task has stopped")
}
