//! The Tokio side of writing.
//!
//! A [`Producer`] accepts a record into the queue that it shares with its dispatcher, or makes the
//! sender wait on a latch for room. The dispatcher is a task that routes the record to a lane in
//! `queue`, gives each request to the sink in `connector`, and counts the record out once that has
//! answered.

mod adapter;
mod builder;
mod connection;
mod dispatcher;
mod latch;
mod meters;
mod shared;

use std::{
    collections::VecDeque,
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use tokio::sync::oneshot;

pub use adapter::ProducerSink;
pub use builder::ProducerBuilder;
pub(super) use connection::Connection;
use dispatcher::Dispatcher;
use meters::Meters;
use shared::{FailGuard, SharedQueue};

use super::{
    Placement, Sink,
    queue::{Tag, TagKind},
};
use crate::{Error, ErrorKind, Record, Result, Timestamp, runtime::task::Task};

/// The longest that one backpressure cycle lasts.
const CYCLE: Duration = Duration::from_millis(100);
/// How many cycles in a row bring a warning.
const CYCLES_TO_WARN: u32 = 10;

/// Writes records to a sink through a bounded queue.
///
/// A send returns once the record is queued, and waits while the queue is full. An error from the
/// background surfaces at the next send or flush, and stays. Clones share one queue. Dropping the
/// last one stops all work promptly, and logs an error for what is outstanding:
/// [`close`](Self::close) first.
///
/// ```no_run
/// # async fn write(sink: Box<dyn connector_base::sink::Sink>) -> connector_base::Result<()> {
/// use connector_base::{Producer, Record};
///
/// let producer = Producer::builder(sink).queue_limit(4000).open().await?;
/// producer.send(Record::new("hello").with_key("user-1")).await?;
/// producer.close().await
/// # }
/// ```
#[derive(Clone)]
pub struct Producer(Arc<Running>);

/// Lives as long as any clone of the producer.
struct Running {
    connection: Connection,
    queue: Arc<SharedQueue>,
    meters: Meters,
    _dispatcher: Task<()>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.queue.log_loss();
    }
}

impl Producer {
    /// Starts on a producer's settings.
    pub fn builder(sink: impl Sink) -> ProducerBuilder {
        ProducerBuilder::new(Arc::new(sink))
    }

    /// Takes the sink back to `state`, and starts sending.
    pub(super) async fn start(connection: Connection, state: Option<Vec<u8>>) -> Result<Self> {
        connection.restore(state.clone()).await?;
        // The last run may have ended between storing its checkpoint and telling the sink.
        if let Some(state) = &state {
            connection.publish(state).await?;
        }
        let kind = connection.kind();
        let queue = Arc::new(SharedQueue::new(kind, connection.empty_queue()));
        let meters = Meters::new(kind, connection.name());
        let dispatcher = Dispatcher::new(connection.clone(), queue.clone(), meters.clone());
        Ok(Self(Arc::new(Running {
            _dispatcher: Task::spawn(connection.runtime(), dispatcher.run()),
            connection,
            queue,
            meters,
        })))
    }

    /// Queues a record, waiting for room.
    ///
    /// A record that the sink refuses, such as one too large, fails this call alone, and doesn't go
    /// to the error handler. If the call is cancelled, the record hasn't been queued.
    pub async fn send(&self, record: Record) -> Result<()> {
        self.enqueue(record, TagKind::Record).await
    }

    /// [`send`](Self::send), with a receipt that says when the server has the record, and where.
    pub async fn send_with_receipt(&self, record: Record) -> Result<Receipt> {
        let (sender, receipt) = oneshot::channel();
        self.0.queue.note_receipt();
        self.enqueue(record, TagKind::with_receipt(sender)).await?;
        Ok(Receipt(receipt))
    }

    /// Whether the sink [asks for watermarks](super::SinkClient::watermark_writer).
    pub fn wants_watermarks(&self) -> bool {
        self.0.connection.client().watermark_writer().is_some()
    }

    /// Queues a watermark behind the records that were sent before it, if the sink wants watermarks.
    /// It takes the room of one record.
    pub async fn send_watermark(&self, watermark: Timestamp) -> Result<()> {
        if !self.wants_watermarks() {
            return Ok(());
        }
        let entry = Record::default().with_timestamp(watermark);
        self.enqueue(entry, TagKind::Watermark).await
    }

    async fn enqueue(&self, mut record: Record, kind: TagKind) -> Result<()> {
        let running = &*self.0;
        if !matches!(kind, TagKind::Watermark)
            && let Err(refusal) = running.connection.client().check(&record)
        {
            running.meters.errors.increment(1);
            return Err(refusal);
        }
        running.queue.limit_pinning([&mut record]);
        let mut waiting = Some((record, kind));
        loop {
            running.queue.offer(|incoming, outstanding| {
                if !outstanding.is_full()
                    && let Some((record, kind)) = waiting.take()
                {
                    let tag = Tag::accept(outstanding, &record, kind);
                    incoming.push(record, tag);
                }
            })?;
            if waiting.is_none() {
                return Ok(());
            }
            self.wait_for_room().await?;
        }
    }

    /// Queues all of `records` from the front, at less cost than a send for each.
    ///
    /// Cancel-safe: what hasn't been queued is still in `records`. A bad record goes to the error
    /// handler, if there is one. Any other refusal fails the call, and leaves the record at the front.
    pub async fn feed(&self, records: &mut VecDeque<Record>) -> Result<()> {
        let running = &*self.0;
        running.queue.limit_pinning(&mut *records);
        while let Some((index, refusal)) = self.first_refusal(records) {
            self.enqueue_front(records, index).await?;
            running.meters.errors.increment(1);
            let Some(handler) = running.connection.handler_for(&refusal) else {
                return Err(refusal);
            };
            if let Some(record) = records.pop_front()
                && let Err(error) = handler(record, refusal)
            {
                running.queue.fail(error);
                return running.queue.report_error();
            }
        }
        self.enqueue_front(records, records.len()).await
    }

    /// The index of the first record that the sink refuses, and its reason.
    fn first_refusal(&self, records: &VecDeque<Record>) -> Option<(usize, Error)> {
        let client = self.0.connection.client();
        for (index, record) in records.iter().enumerate() {
            if let Err(refusal) = client.check(record) {
                return Some((index, refusal));
            }
        }
        None
    }

    /// Queues the first `count` of `records`. With none, it still reports a failure of the producer.
    async fn enqueue_front(&self, records: &mut VecDeque<Record>, mut count: usize) -> Result<()> {
        loop {
            self.0.queue.offer(|incoming, outstanding| {
                incoming.fill(records, |record| {
                    if count == 0 || outstanding.is_full() {
                        return None;
                    }
                    count -= 1;
                    Some(Tag::accept(outstanding, record, TagKind::Record))
                });
            })?;
            if count == 0 {
                return Ok(());
            }
            self.wait_for_room().await?;
        }
    }

    async fn wait_for_room(&self) -> Result<()> {
        let running = &*self.0;
        let mut cycles = 0_u32;
        loop {
            let armed = running.queue.arm();
            if !running.queue.is_full(cycles >= CYCLES_TO_WARN)? {
                return Ok(());
            }
            cycles = cycles.saturating_add(1);
            running.meters.cycles.increment(1);
            let cycle = Task::sleep(running.connection.runtime(), CYCLE);
            armed.wait_until(cycle).await;
        }
    }

    /// Waits until everything sent before the call is acknowledged. Cancel-safe.
    pub async fn flush(&self) -> Result<()> {
        self.0.queue.flush().await
    }

    /// Flushes, and gives the sink's state for a checkpoint. Send nothing during the call.
    ///
    /// Then call [`sync`](Self::sync), store the state with the readers' snapshots, and
    /// [`publish`](Self::publish) it.
    pub async fn prepare(&self) -> Result<Vec<u8>> {
        self.flush().await?;
        self.0.connection.snapshot().await
    }

    /// Makes all that was acknowledged durable, for a sink that tells the two apart, such as a file.
    pub async fn sync(&self) -> Result<()> {
        self.0.connection.sync().await
    }

    /// Tells a sink that [publishes](super::Publisher) that the checkpoint with its `state` is
    /// stored. Never restore an earlier checkpoint after this. Other sinks aren't told.
    pub async fn publish(&self, state: &[u8]) -> Result<()> {
        self.0.connection.publish(state).await
    }

    /// Commits the transaction, naming the stored checkpoint that covers it. If this fails or is
    /// cancelled, the outcome is unknown, so the producer fails.
    pub(super) async fn commit_transaction(&self, checkpoint: &str) -> Result<()> {
        let queue = &self.0.queue;
        debug_assert_eq!(queue.outstanding(), 0, "a commit comes after a flush");
        let unknown = Error::new(ErrorKind::Aborted, "a commit didn't finish; recover again");
        let unfinished = FailGuard::new(queue.clone(), unknown);
        // However the commit ends, the caller hears of it from this call.
        queue.set_error_seen(true);
        self.0.connection.commit(checkpoint).await?;
        unfinished.disarm();
        queue.set_error_seen(false);
        Ok(())
    }

    /// Undoes what a producer that is gone wrote after its [`prepare`](Self::prepare) gave `state`.
    /// See [`SinkClient::take_back`](super::SinkClient::take_back).
    pub async fn take_back(&self, state: Vec<u8>) -> Result<()> {
        self.0.connection.take_back(state).await
    }

    /// Refuses further sends, from every clone, then flushes and syncs. A job with checkpoints
    /// stores its last one first.
    ///
    /// Sends that are waiting for room fail as [`Closed`](ErrorKind::Closed), and so do later ones.
    /// It waits for as long as records are retried. Cancelling it leaves the producer closed.
    pub async fn close(self) -> Result<()> {
        self.0.queue.close();
        self.flush().await?;
        self.sync().await?;
        self.0.connection.close().await
    }

    /// The records that are accepted and not yet acknowledged.
    pub fn outstanding(&self) -> usize {
        self.0.queue.outstanding()
    }

    /// The transactions in which the sink writes.
    pub(super) fn transactions(&self) -> Result<&dyn super::Transactions> {
        self.0.connection.transactions()
    }

    /// Says that what is outstanding will be read again, so that a drop doesn't log it as lost.
    pub(super) fn expect_replay(&self) {
        self.0.queue.expect_replay();
    }

    /// How many records have ever been accepted.
    pub(super) fn accepted(&self) -> u64 {
        self.0.queue.accepted()
    }

    /// Makes this handle a [`futures::Sink`]. Closing that closes the producer, for every clone.
    pub fn into_sink(self) -> ProducerSink {
        ProducerSink::new(self)
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer")
            .field("sink", &self.0.connection.kind())
            .field("outstanding", &self.outstanding())
            .finish()
    }
}

/// Ready when one record is acknowledged or has failed. Dropping it changes nothing.
#[derive(Debug)]
#[must_use = "await it, or use `send`"]
pub struct Receipt(oneshot::Receiver<Result<Option<Placement>>>);

impl Receipt {
    /// Waits as the receipt itself does, and says where the record was stored. It gives `None`
    /// for a sink that doesn't tell, such as a file.
    pub async fn placement(mut self) -> Result<Option<Placement>> {
        std::future::poll_fn(|cx| self.poll_placement(cx)).await
    }

    fn poll_placement(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Placement>>> {
        let message = "the producer stopped first; the record may or may not be stored";
        let stopped = |_| Err(Error::new(ErrorKind::Closed, message));
        let answer = Pin::new(&mut self.0).poll(cx);
        answer.map(|answer| answer.unwrap_or_else(stopped))
    }
}

impl Future for Receipt {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        self.poll_placement(cx).map_ok(drop)
    }
}
