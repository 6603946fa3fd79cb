//! The settings of a producer, and opening one.

use std::{
    fmt,
    sync::{Arc, Mutex},
    time::Duration,
};

use bytesize::ByteSize;
use tokio::{runtime::Handle, time::Instant};

use super::{
    Producer,
    connection::{Connection, Handler, ProducerSettings, SyncHook},
};
use crate::{
    Error, ErrorKind, Record, Result, lock,
    runtime::{
        retry::WarningRate,
        task::{self, Task},
    },
    sink::{InspectedSink, Recovered, Sink, SinkClient},
    telemetry::{MAIN_SINK, as_sink},
};

/// The sink and settings of a [`Producer`].
#[derive(Clone)]
pub struct ProducerBuilder {
    sink: Arc<dyn Sink>,
    name: Arc<str>,
    queue_limit: Option<usize>,
    queue_bytes: ByteSize,
    retry_deadline: Option<Duration>,
    fail_on_error: bool,
    handler: Option<Handler>,
    on_sync: Option<SyncHook>,
    runtime: Option<Handle>,
    restored: Option<Vec<u8>>,
}

impl ProducerBuilder {
    pub(super) fn new(sink: Arc<dyn Sink>) -> Self {
        Self {
            sink,
            name: MAIN_SINK.into(),
            queue_limit: None,
            queue_bytes: ByteSize::mib(16),
            retry_deadline: None,
            fail_on_error: true,
            handler: None,
            on_sync: None,
            runtime: None,
            restored: None,
        }
    }

    /// The label `sink` of the producer's metrics. A job's output has its own name. Default: `main`.
    #[must_use]
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = name.into().into();
        self
    }

    /// The most records that may be accepted and not yet acknowledged. Default: 50,000,
    /// unless the sink [has its own](crate::sink::SinkLimits::queue_limit).
    ///
    /// At this limit or that of the bytes, a send waits for room and not for an empty queue, so
    /// batches stay large. Each wait lasts at most 100 ms, and counts as one backpressure cycle.
    /// Ten in a row bring a warning, at most every 10 seconds.
    #[must_use]
    pub fn queue_limit(mut self, records: usize) -> Self {
        self.queue_limit = Some(records);
        self
    }

    /// Sends wait once the outstanding records hold this much, by [`Record::size`]. The last one
    /// accepted may run over, so a record of any size gets through. Default: 16 MiB.
    ///
    /// A sink whose transactions time out is given less while it is too slow to drain that much.
    ///
    /// A commit waits for the whole queue, so that queue starts at 256 KiB, and grows only to what
    /// the sink acknowledges in a twelfth of the transaction's timeout. A job behind a quota then
    /// still commits, slowly.
    ///
    /// Queued records are copied once the fetches that they are views into hold 4 MiB more than
    /// they do, as after a filter. A job that keeps every record, or whose sink keeps up, copies
    /// nothing. When such a job starts to filter, up to 16 MiB is held first.
    #[must_use]
    pub fn queue_bytes(mut self, bytes: ByteSize) -> Self {
        self.queue_bytes = bytes;
        self
    }

    /// Fails the producer once a passing fault has lasted this long, or a commit or a sync has had
    /// no answer for this long. By default a passing fault is retried for ever.
    #[must_use]
    pub fn retry_deadline(mut self, deadline: Duration) -> Self {
        self.retry_deadline = Some(deadline);
        self
    }

    /// Whether a bad record, one that is too large or invalid, fails the producer for good.
    /// Default: `true`.
    ///
    /// With `false` it is counted, and goes to [`on_error`](Self::on_error) or else to the log. A
    /// fault that isn't [the record's own](ErrorKind::is_record_fault) always fails the producer.
    ///
    /// A record for which a sink's function chooses a topic or stream by a name that can't exist is
    /// bad too.
    #[must_use]
    pub fn fail_on_error(mut self, fail: bool) -> Self {
        self.fail_on_error = fail;
        self
    }

    /// Turns [`fail_on_error`](Self::fail_on_error) off, and gives each bad record to `handler`.
    ///
    /// No flush passes the record until the handler has returned, so what the handler stores is safe
    /// before any checkpoint covers it. Sending waits for it, so keep it short. Its error fails the
    /// producer for good.
    #[must_use]
    pub fn on_error(
        mut self,
        handler: impl Fn(Record, Error) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.handler = Some(Arc::new(handler));
        self.fail_on_error(false)
    }

    /// Calls `sync` whenever the sink is synced: before each checkpoint is stored, and at the close.
    ///
    /// It may block. Use it to make durable what [`on_error`](Self::on_error) has written.
    #[must_use]
    pub fn on_sync(mut self, sync: impl Fn() -> Result<()> + Send + Sync + 'static) -> Self {
        self.on_sync = Some(Arc::new(sync));
        self
    }

    /// The runtime for sending, with I/O and time enabled. Default: the one that opens the producer.
    #[must_use]
    pub fn runtime(mut self, runtime: Handle) -> Self {
        self.runtime = Some(runtime);
        self
    }

    /// Resumes the sink from what [`Producer::prepare`] gave, and has it
    /// [publish](Producer::publish) that state again.
    #[must_use]
    pub fn restore(mut self, state: impl Into<Vec<u8>>) -> Self {
        self.restored = Some(state.into());
        self
    }

    /// Whether the sink [is transactional](Sink::is_transactional), and so needs [`recover`](Self::recover).
    pub fn is_transactional(&self) -> bool {
        self.sink.is_transactional()
    }

    /// Connects and asks the sink where it writes, with no fencing and no restore.
    pub async fn inspect(self) -> Result<InspectedSink> {
        let connection = self.connect().await?;
        InspectedSink::new(connection).await
    }

    /// The same for a sink of a job whose transaction `owner` has. The sink joins that if it can.
    pub(crate) async fn inspect_beside(self, owner: &InspectedSink) -> Result<InspectedSink> {
        self.check_queue()?;
        let runtime = task::runtime(self.runtime.as_ref())?;
        let sink = self.sink.clone();
        let owner_connection = owner.connection().clone();
        let joining = async move { sink.join(owner_connection.transactions()?).await };
        match Task::spawn(&runtime, as_sink(self.name.clone(), joining)).await? {
            Some(client) => {
                let connection = self.connection(client.into(), runtime);
                InspectedSink::new(connection.joined_to(owner.connection())).await
            }
            None if self.is_transactional() => {
                let message = format!(
                    "it can't share the transaction that writes to {}, and a job has only one: \
                     turn exactly-once off for one of the two, or run two jobs",
                    owner.destination()
                );
                Err(Error::new(ErrorKind::Config, message))
            }
            None => self.inspect().await,
        }
    }

    /// Connects. Nothing is retried yet, so a wrong address or a missing topic fails promptly.
    pub async fn open(mut self) -> Result<Producer> {
        if self.is_transactional() {
            return Err(Connection::needs_checkpoints());
        }
        let state = self.restored.take();
        let connection = self.connect().await?;
        Producer::start(connection, state).await
    }

    /// Connects to a transactional sink, fences older writers, and learns which checkpoint to restore.
    pub async fn recover(self) -> Result<Recovered> {
        if !self.is_transactional() {
            return Err(Connection::has_no_transactions());
        }
        let connection = self.connect().await?;
        let checkpoint = connection.recover().await?;
        Ok(Recovered::new(connection, checkpoint))
    }

    /// Has the sink run [as a member's](Sink::for_member).
    pub(crate) fn set_member(&mut self, member: &str) -> Result<()> {
        if let Some(sink) = self.sink.for_member(member)? {
            self.sink = sink.into();
        }
        Ok(())
    }

    /// What [`retry_deadline`](Self::retry_deadline) was set to.
    pub(crate) fn chosen_retry_deadline(&self) -> Option<Duration> {
        self.retry_deadline
    }

    fn check_queue(&self) -> Result<()> {
        if self.queue_limit == Some(0) || self.queue_bytes.as_u64() == 0 {
            let message = "the producer's queue must hold at least one record";
            return Err(Error::new(ErrorKind::Config, message));
        }
        Ok(())
    }

    async fn connect(self) -> Result<Connection> {
        self.check_queue()?;
        let runtime = task::runtime(self.runtime.as_ref())?;
        let sink = self.sink.clone();
        let connecting = as_sink(self.name.clone(), async move { sink.connect().await });
        let client = Task::spawn(&runtime, connecting).await?;
        Ok(self.connection(client.into(), runtime))
    }

    fn connection(self, client: Arc<dyn SinkClient>, runtime: Handle) -> Connection {
        let mut handler = None;
        if !self.fail_on_error {
            let kind = self.sink.kind();
            handler = Some(self.handler.unwrap_or_else(|| log_failures(kind)));
        }
        let settings = ProducerSettings {
            name: self.name,
            queue_limit: self.queue_limit,
            queue_bytes: crate::byte_count(self.queue_bytes),
            retry_deadline: self.retry_deadline,
            handler,
            on_sync: self.on_sync,
        };
        Connection::new(&*self.sink, client, runtime, settings)
    }
}

/// The handler that counts bad records, and now and then warns of one.
fn log_failures(kind: &'static str) -> Handler {
    let state = Mutex::new((WarningRate::default(), 0_u64));
    Arc::new(move |_, error| {
        let (warnings, count) = &mut *lock(&state);
        *count += 1;
        if warnings.allows(Instant::now()) {
            tracing::warn!("left out a record that {kind} can't store ({count} so far): {error:#}");
        }
        Ok(())
    })
}

impl fmt::Debug for ProducerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProducerBuilder")
            .field("sink", &self.sink.kind())
            .field("queue_limit", &self.queue_limit)
            .field("queue_bytes", &self.queue_bytes)
            .field("fail_on_error", &self.fail_on_error)
            .finish_non_exhaustive()
    }
}
