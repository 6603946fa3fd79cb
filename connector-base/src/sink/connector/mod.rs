//! What a sink connector implements.
//!
//! The producer hands each request to [`SinkClient::send`], which gives an [`Outcome`] for each
//! record. At a checkpoint every sink goes through the same three steps, and uses those it needs:
//!
//! 1. **Prepare.** All that it was sent is acknowledged, and it gives its
//!    [state](SinkClient::snapshot).
//! 2. **Store.** It is [synced](SinkClient::sync), and the checkpoint is stored.
//! 3. **Commit.** The job's [transaction](Transactions) commits, and then each [`Publisher`] is told.

mod commit;
mod limits;
mod mirroring;
mod placement;
mod watermarks;

use async_trait::async_trait;

pub use commit::{Publisher, Transactions};
pub use limits::SinkLimits;
pub use mirroring::kept_partition;
pub use placement::{Placement, Placements};
pub use watermarks::{Element, WatermarkWriter};

use crate::{Error, ErrorKind, Identity, Record, Result, config::Setting};

/// The settings of a sink. `Box<dyn Sink>` is a sink too.
///
/// The base does the queueing, backpressure, batching, ordering, retries, timeouts and metrics. A
/// connector states its limits and sends requests.
#[async_trait]
pub trait Sink: Send + Sync + 'static {
    /// The system's name, such as `kafka`. It labels metrics.
    fn kind(&self) -> &'static str;

    /// Whether the sink's client has [`Transactions`]. Such a sink must be run by a host that
    /// follows their protocol.
    fn is_transactional(&self) -> bool {
        false
    }

    /// Checks the settings and connects. An error here isn't retried, so that a wrong address or a
    /// missing topic fails promptly.
    async fn connect(&self) -> Result<Box<dyn SinkClient>>;

    /// Connects so as to write within the `transaction` of another output of the job. The sink
    /// finds out from [`Transactions::shared`] whether it can. It must fence nobody.
    ///
    /// With `None`, which is the default, a sink with no transactions is connected as usual, and
    /// one with transactions is refused, since a job has one commit point.
    ///
    /// The client is restored after the transaction's own, and is flushed before each commit. Its
    /// own [`transactions`](SinkClient::transactions) are never used.
    async fn join(&self, _transaction: &dyn Transactions) -> Result<Option<Box<dyn SinkClient>>> {
        Ok(None)
    }

    /// The sink as the named `member` of a [shared](crate::Pipeline::share) job runs it, or `None` if
    /// that is no different. Such a job stores no state: it [syncs](SinkClient::sync) its sinks, and
    /// then stores its positions. So a client that has a [`Publisher`] is refused.
    ///
    /// A transactional sink must give one whose id is the member's own, and whose commits name no
    /// checkpoint. By default it is refused. A sink that wraps another must pass this call on.
    fn for_member(&self, _member: &str) -> Result<Option<Box<dyn Sink>>> {
        if !self.is_transactional() {
            return Ok(None);
        }
        let message = format!(
            "a {} sink can't write exactly once in a shared job: turn exactly-once off, or use \
             checkpoints and {} in place of {}",
            self.kind(),
            Setting::new("standby"),
            Setting::new("share")
        );
        Err(Error::new(ErrorKind::Config, message))
    }
}

#[async_trait]
impl Sink for Box<dyn Sink> {
    fn kind(&self) -> &'static str {
        (**self).kind()
    }

    fn is_transactional(&self) -> bool {
        (**self).is_transactional()
    }

    async fn connect(&self) -> Result<Box<dyn SinkClient>> {
        (**self).connect().await
    }

    async fn join(&self, transaction: &dyn Transactions) -> Result<Option<Box<dyn SinkClient>>> {
        (**self).join(transaction).await
    }

    fn for_member(&self, member: &str) -> Result<Option<Box<dyn Sink>>> {
        (**self).for_member(member)
    }
}

/// A queue of records that are sent in order and back off together, such as those for one shard.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lane(pub u64);

/// What became of one record of a request.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Outcome {
    /// The server has acknowledged it.
    Stored,
    /// It was left out, to respect a limit or the order. It is offered again, and that is no failure.
    Unsent,
    /// It failed. If the error is retryable, it is offered again after a back-off.
    ///
    /// Use a [kind that blames the record](crate::ErrorKind::is_record_fault) only where this very
    /// record can never be stored, and the rest of a transaction is unharmed: the user may drop it.
    Failed(Error),
}

/// A connected sink.
#[async_trait]
pub trait SinkClient: Send + Sync + 'static {
    /// How requests are formed. Asked only at the start.
    fn limits(&self) -> SinkLimits {
        SinkLimits::default()
    }

    /// Refuses a record that can never be stored, such as one too large, before it is queued.
    fn check(&self, _record: &Record) -> Result<()> {
        Ok(())
    }

    /// Chooses a record's lane. While the routing version stays, one key must get one lane.
    fn lane(&self, _record: &Record) -> Lane {
        Lane::default()
    }

    /// A number that changes whenever [`lane`](Self::lane) would choose differently, as after a
    /// reshard. The base then lets the requests in flight end, and routes the queue again in order.
    fn routing_version(&self) -> u64 {
        0
    }

    /// Sends the oldest records of a lane, and gives one outcome for each, in order. An error
    /// stands for the failure of all, and is never taken for the fault of a record.
    ///
    /// Records that are offered again keep their place at the front of the lane. So order holds as
    /// long as a record is never stored when an earlier one with its key may fail: where the server
    /// doesn't promise that, leave the later one [`Unsent`](Outcome::Unsent).
    async fn send(&self, lane: Lane, records: &[Record]) -> Result<Vec<Outcome>>;

    /// The same as [`send`](Self::send), which also says where the records that have receipts were
    /// stored. The base calls it for a request that has any. The default says nothing.
    async fn send_and_place(
        &self,
        lane: Lane,
        records: &[Record],
        _placements: &mut Placements,
    ) -> Result<Vec<Outcome>> {
        self.send(lane, records).await
    }

    /// Where the records go. A checkpoint keeps it, and refuses a resume into another place, so it
    /// must stay the same when only the server's address changes. With `None`, only the sink's kind
    /// is compared.
    fn destination(&self) -> Option<Identity> {
        None
    }

    /// All that the sink writes to, its own bookkeeping too, as the system's source would identify
    /// it. The job's sources don't read these. Default: the [destination](Self::destination).
    async fn outputs(&self) -> Result<Vec<Identity>> {
        Ok(Vec::from_iter(self.destination()))
    }

    /// Whether a checkpoint's `state` describes this destination and not another, for a sink whose
    /// state tells more than its [destination](Self::destination). It must change nothing.
    async fn recognizes(&self, _state: &[u8]) -> Result<bool> {
        Ok(true)
    }

    /// Called once before the first send, with what [`snapshot`](Self::snapshot) gave for the
    /// checkpoint that is being restored, or `None` at a fresh start.
    async fn restore(&self, _state: Option<Vec<u8>>) -> Result<()> {
        Ok(())
    }

    /// Undoes what another writer of this kind wrote after it gave `state`, as that writer's own
    /// [`restore`](Self::restore) would. A host calls it when it resumes with fewer writers. A
    /// [`Publisher`] must also publish what that state names.
    ///
    /// An error of kind [`DataLoss`](crate::ErrorKind::DataLoss) says that there are such records
    /// and that they stay. Any other says that the writer's destination can't be reached, which is
    /// the default. A sink with no state is never asked.
    async fn take_back(&self, _state: Vec<u8>) -> Result<()> {
        let message = "this sink can't restore another writer's state";
        Err(Error::new(ErrorKind::Config, message))
    }

    /// The state to store in a checkpoint, with a version of its own. Nothing is outstanding
    /// during the call, and records wait for it.
    async fn snapshot(&self) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }

    /// Makes all that was acknowledged durable, before a checkpoint is stored. Records flow meanwhile.
    async fn sync(&self) -> Result<()> {
        Ok(())
    }

    /// Called after the last sync of a job that ends well, when its last checkpoint is stored.
    async fn close(&self) -> Result<()> {
        Ok(())
    }

    /// The transactions of a sink that [is transactional](Sink::is_transactional).
    fn transactions(&self) -> Option<&dyn Transactions> {
        None
    }

    /// For a sink that shows its records to readers only once a checkpoint covers them.
    fn publisher(&self) -> Option<&dyn Publisher> {
        None
    }

    /// For a sink that wants watermarks. Its records then go there, and not to [`send`](Self::send).
    fn watermark_writer(&self) -> Option<&dyn WatermarkWriter> {
        None
    }
}
