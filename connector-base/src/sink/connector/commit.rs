//! The two ways in which a sink takes part in a checkpoint's commit.

use std::{any::Any, sync::Arc, time::Duration};

use async_trait::async_trait;

use crate::{Result, Timestamp, sink::UnpublishedFlag};

/// A sink whose commit is the checkpoint's commit point.
///
/// The calls come in this order: `recover`, [`restore`](super::SinkClient::restore), and then for
/// each checkpoint any number of sends, [`snapshot`](super::SinkClient::snapshot), and `commit`. The
/// host stores the checkpoint between the last two, and sends nothing meanwhile.
///
/// An error of kind [`Aborted`](crate::ErrorKind::Aborted), from a send or a commit, tells the host
/// to connect and recover again, provided that no other instance has claimed its checkpoints.
#[async_trait]
pub trait Transactions: Send + Sync {
    /// The id under which writers fence each other. A checkpoint keeps it, and refuses another.
    fn id(&self) -> Option<String> {
        None
    }

    /// What another sink of the same connector downcasts, to [join](super::Sink::join) the
    /// transaction.
    fn shared(&self) -> Option<Arc<dyn Any + Send + Sync>> {
        None
    }

    /// The name passed to some recent commit, if that can be learnt with no fencing and no wait.
    /// With it, a new job that was given a running job's id is refused before it stops that job.
    async fn peek(&self) -> Result<Option<String>> {
        Ok(None)
    }

    /// Fences older writers, and gives the name passed to the last commit that took effect.
    async fn recover(&self) -> Result<Option<String>>;

    /// Atomically commits all that was sent since the last commit, together with the name of the
    /// stored checkpoint that covers it.
    async fn commit(&self, checkpoint: &str) -> Result<()>;

    /// How long a transaction may stay open. The host must commit well within that.
    fn timeout(&self) -> Option<Duration> {
        None
    }
}

/// A sink that keeps what it is sent out of sight, and publishes it once a checkpoint covers it.
///
/// Its [state](super::SinkClient::snapshot) names all that it has yet to publish. That includes what
/// an earlier state named, since the checkpoint of that one may have failed. A job with no
/// checkpoints never calls this, so [`close`](super::SinkClient::close) publishes what is left.
#[async_trait]
pub trait Publisher: Send + Sync {
    /// Publishes what `state` names. The checkpoint that holds it is stored, the job's transaction
    /// has committed, and no restore will fall back behind it. Records flow meanwhile.
    ///
    /// It is called again after each [`restore`](super::SinkClient::restore) from a state, so it
    /// must be idempotent. An error fails the job.
    async fn publish(&self, state: &[u8]) -> Result<()>;

    /// Says, before the restore, that other workers of the job write the same output. Each publishes
    /// in its own time, so this one's watermark doesn't show that the output is complete.
    fn expect_peers(&self) {}

    /// Says that every worker has published all records up to `watermark`, except late ones.
    fn peers_have_published(&self, _watermark: Timestamp) {}

    /// The flag of the run that is to be restored from `state`, or to start afresh. While that file
    /// exists, a job can't drop this output or give it another destination.
    ///
    /// Make the file before giving a state that names anything to publish, and remove it at the
    /// [`close`](super::SinkClient::close). This call must change nothing.
    fn unpublished_flag(&self, _state: Option<&[u8]>) -> Result<Option<UnpublishedFlag>> {
        Ok(None)
    }
}
