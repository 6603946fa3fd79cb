//! Freezes a job at one step of a commit, as a crash or a long pause would.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use connector_kafka::{
    KafkaSink,
    base::{
        Record, Result, async_trait,
        sink::{Lane, Outcome, Sink, SinkClient, SinkLimits, Transactions},
    },
};
use connector_testing::in_time;
use tokio::sync::Notify;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Step {
    /// Some records are in the transaction.
    Sent,
    /// All are, and the checkpoint isn't stored yet.
    Flushed,
    /// The checkpoint is stored, and there is no marker yet.
    Stored,
    /// The transaction has committed, and the store doesn't know yet.
    Committed,
}

/// A sink that stops at a step, once. Its clients are never dropped, so a job that is cancelled
/// leaves its transaction open, as a killed one does.
#[derive(Clone)]
pub(crate) struct Trap(KafkaSink, Arc<State>);

struct State {
    step: Step,
    armed: AtomicBool,
    sprung: AtomicBool,
    reached: Notify,
    released: Notify,
}

impl Trap {
    /// Stops in the first transaction that has records.
    pub(crate) fn at(step: Step, sink: KafkaSink) -> Self {
        let state = State {
            step,
            armed: false.into(),
            sprung: false.into(),
            reached: Notify::new(),
            released: Notify::new(),
        };
        Self(sink, Arc::new(state))
    }

    /// Stops in the job's first transaction, which has none.
    pub(crate) fn early(self) -> Self {
        self.1.armed.store(true, SeqCst);
        self
    }

    pub(crate) async fn reached(&self) {
        in_time("the trap", self.1.reached.notified()).await;
    }

    pub(crate) fn release(&self) {
        self.1.released.notify_one();
    }
}

#[async_trait]
impl Sink for Trap {
    fn kind(&self) -> &'static str {
        self.0.kind()
    }

    fn is_transactional(&self) -> bool {
        true
    }

    async fn connect(&self) -> Result<Box<dyn SinkClient>> {
        let client = Box::leak(self.0.connect().await?);
        Ok(Box::new(Client(client, self.1.clone())))
    }
}

struct Client(&'static dyn SinkClient, Arc<State>);

impl Client {
    async fn pass(&self, step: Step) {
        let state = &self.1;
        if step == state.step && state.armed.load(SeqCst) && !state.sprung.swap(true, SeqCst) {
            state.reached.notify_one();
            state.released.notified().await;
        }
    }

    fn inner(&self) -> &dyn Transactions {
        self.0.transactions().unwrap()
    }
}

#[async_trait]
impl SinkClient for Client {
    fn limits(&self) -> SinkLimits {
        self.0.limits()
    }

    async fn send(&self, lane: Lane, records: &[Record]) -> Result<Vec<Outcome>> {
        let outcomes = self.0.send(lane, records).await?;
        self.1.armed.store(true, SeqCst);
        self.pass(Step::Sent).await;
        Ok(outcomes)
    }

    async fn restore(&self, state: Option<Vec<u8>>) -> Result<()> {
        self.0.restore(state).await
    }

    async fn snapshot(&self) -> Result<Vec<u8>> {
        self.pass(Step::Flushed).await;
        self.0.snapshot().await
    }

    fn transactions(&self) -> Option<&dyn Transactions> {
        Some(self)
    }
}

#[async_trait]
impl Transactions for Client {
    fn timeout(&self) -> Option<Duration> {
        self.inner().timeout()
    }

    async fn recover(&self) -> Result<Option<String>> {
        self.inner().recover().await
    }

    async fn commit(&self, checkpoint: &str) -> Result<()> {
        self.pass(Step::Stored).await;
        self.inner().commit(checkpoint).await?;
        self.pass(Step::Committed).await;
        Ok(())
    }
}
