//! A sink's client, and every call to it other than a request.

use std::{sync::Arc, time::Duration};

use tokio::runtime::Handle;

use crate::{
    Error, ErrorKind, Identity, Record, Result,
    runtime::{offload, retry::gave_up, task::Task},
    sink::{Sink, SinkClient, Transactions, queue::Outstanding},
};

pub(super) type Handler = Arc<dyn Fn(Record, Error) -> Result<()> + Send + Sync>;
pub(super) type SyncHook = Arc<dyn Fn() -> Result<()> + Send + Sync>;

/// What the user has chosen for a producer.
#[derive(Clone)]
pub(super) struct ProducerSettings {
    pub(super) name: Arc<str>,
    pub(super) queue_limit: Option<usize>,
    pub(super) queue_bytes: usize,
    pub(super) retry_deadline: Option<Duration>,
    /// Where bad records go. With none, every failure is fatal.
    pub(super) handler: Option<Handler>,
    pub(super) on_sync: Option<SyncHook>,
}

/// A connected sink. Its calls run on the producer's runtime, so any executor can await them.
#[derive(Clone)]
pub(in crate::sink) struct Connection {
    kind: &'static str,
    client: Arc<dyn SinkClient>,
    runtime: Handle,
    settings: ProducerSettings,
    /// The client in whose transactions this one writes: itself, or one that it has joined.
    transaction_owner: Option<Arc<dyn SinkClient>>,
}

impl Connection {
    pub(super) fn new(
        sink: &dyn Sink,
        client: Arc<dyn SinkClient>,
        runtime: Handle,
        settings: ProducerSettings,
    ) -> Self {
        Self {
            kind: sink.kind(),
            transaction_owner: sink.is_transactional().then(|| client.clone()),
            client,
            runtime,
            settings,
        }
    }

    pub(super) fn joined_to(mut self, owner: &Self) -> Self {
        self.transaction_owner = Some(owner.client.clone());
        self
    }

    pub(in crate::sink) fn kind(&self) -> &'static str {
        self.kind
    }

    #[inline]
    pub(in crate::sink) fn client(&self) -> &Arc<dyn SinkClient> {
        &self.client
    }

    pub(super) fn name(&self) -> &str {
        &self.settings.name
    }

    pub(super) fn runtime(&self) -> &Handle {
        &self.runtime
    }

    pub(super) fn retry_deadline(&self) -> Option<Duration> {
        self.settings.retry_deadline
    }

    /// The count of an empty queue, with the limits that the user or else the sink has set.
    pub(super) fn empty_queue(&self) -> Outstanding {
        let default_limit = self.client.limits().queue_limit;
        let records = self.settings.queue_limit.unwrap_or(default_limit);
        Outstanding::new(records, self.settings.queue_bytes)
    }

    /// The handler, if there is one and `error` is the fault of the record itself.
    pub(super) fn handler_for(&self, error: &Error) -> Option<&Handler> {
        if !error.kind().is_record_fault() {
            return None;
        }
        self.settings.handler.as_ref()
    }

    pub(in crate::sink) fn is_transactional(&self) -> bool {
        self.transaction_owner.is_some()
    }

    /// The transactions in which the sink writes.
    pub(in crate::sink) fn transactions(&self) -> Result<&dyn Transactions> {
        let owner = self.transaction_owner.as_ref();
        let transactions = owner.and_then(|owner| owner.transactions());
        transactions.ok_or_else(Self::has_no_transactions)
    }

    pub(in crate::sink) fn transaction_timeout(&self) -> Option<Duration> {
        self.transactions().ok()?.timeout()
    }

    pub(super) fn has_no_transactions() -> Error {
        let message = "this sink has no transactions: open it with `open`";
        Error::new(ErrorKind::Config, message)
    }

    pub(in crate::sink) fn needs_checkpoints() -> Error {
        let message = "a transactional sink needs checkpoints: run it in a `Pipeline` or a \
                       `Checkpointer` that has them, or open it with `recover`";
        Error::new(ErrorKind::Config, message)
    }

    pub(in crate::sink) async fn outputs(&self) -> Result<Vec<Identity>> {
        let client = self.client.clone();
        self.spawn(async move { client.outputs().await }).await
    }

    pub(in crate::sink) async fn recognizes(&self, state: Vec<u8>) -> Result<bool> {
        let client = self.client.clone();
        self.spawn(async move { client.recognizes(&state).await })
            .await
    }

    pub(in crate::sink) async fn peek(&self) -> Result<Option<String>> {
        let connection = self.clone();
        self.spawn(async move { connection.transactions()?.peek().await })
            .await
    }

    pub(in crate::sink) async fn recover(&self) -> Result<Option<String>> {
        let connection = self.clone();
        self.spawn(async move { connection.transactions()?.recover().await })
            .await
    }

    pub(super) async fn restore(&self, state: Option<Vec<u8>>) -> Result<()> {
        let client = self.client.clone();
        self.spawn(async move { client.restore(state).await }).await
    }

    pub(super) async fn take_back(&self, state: Vec<u8>) -> Result<()> {
        let client = self.client.clone();
        self.spawn(async move { client.take_back(state).await })
            .await
    }

    pub(super) async fn snapshot(&self) -> Result<Vec<u8>> {
        let client = self.client.clone();
        let snapshot = async move { client.snapshot().await };
        self.spawn_with_deadline("a snapshot", snapshot).await
    }

    pub(super) async fn sync(&self) -> Result<()> {
        let client = self.client.clone();
        let on_sync = self.settings.on_sync.clone();
        let sync = async move {
            if let Some(on_sync) = on_sync {
                offload(move || on_sync()).await??;
            }
            client.sync().await
        };
        self.spawn_with_deadline("a sync", sync).await
    }

    pub(super) async fn commit(&self, checkpoint: &str) -> Result<()> {
        let connection = self.clone();
        let checkpoint = checkpoint.to_owned();
        let commit = async move { connection.transactions()?.commit(&checkpoint).await };
        self.spawn_with_deadline("a commit", commit).await
    }

    pub(super) async fn publish(&self, state: &[u8]) -> Result<()> {
        if self.client.publisher().is_none() {
            return Ok(());
        }
        let client = self.client.clone();
        let state = state.to_vec();
        let publish = async move {
            if let Some(publisher) = client.publisher() {
                publisher.publish(&state).await?;
            }
            Ok(())
        };
        self.spawn_with_deadline("a commit", publish).await
    }

    pub(super) async fn close(&self) -> Result<()> {
        let client = self.client.clone();
        self.spawn(async move { client.close().await }).await
    }

    fn spawn<T: Send + 'static>(
        &self,
        call: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Task<T> {
        Task::spawn(&self.runtime, call)
    }

    /// The call fails if it has no answer within the retry deadline.
    fn spawn_with_deadline<T: Send + 'static>(
        &self,
        what: &'static str,
        call: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Task<T> {
        let Some(deadline) = self.settings.retry_deadline else {
            return self.spawn(call);
        };
        let kind = self.kind;
        self.spawn(async move {
            if let Ok(answer) = tokio::time::timeout(deadline, call).await {
                return answer;
            }
            let message = format!("{kind} didn't answer {what}");
            let unanswered = Error::new(ErrorKind::Unavailable, message);
            Err(gave_up(unanswered, deadline))
        })
    }
}
