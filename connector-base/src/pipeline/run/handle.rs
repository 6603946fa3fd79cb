//! Controls a pipeline from other tasks, through its mailbox.

use std::fmt;

use tokio::sync::oneshot;

use super::{Settings, state::ControlState};
use crate::{
    Error, ErrorKind, MailboxSender, Result,
    checkpoint::{CheckpointStatistics, CompletedCheckpoint},
};

/// Controls a pipeline from any task. Calls made before it runs wait for that, and calls after its
/// end fail as [`Closed`](ErrorKind::Closed).
#[derive(Clone)]
pub struct PipelineHandle(MailboxSender<ControlState>);

impl PipelineHandle {
    pub(in crate::pipeline) fn new(settings: &Settings) -> Self {
        Self(settings.mailbox.sender())
    }

    /// Takes a checkpoint now, and copies it to a savepoint, which is never deleted. Cancelling the
    /// call may not prevent that.
    ///
    /// The next checkpoint waits for the copy.
    pub async fn savepoint(&self) -> Result<CompletedCheckpoint> {
        let (reply, savepoint) = oneshot::channel();
        let asking = self.0.execute(|state| {
            state.ask_for_savepoint(reply);
            Ok(())
        });
        asking.await?;
        savepoint.await.unwrap_or_else(|_| {
            let message = "the pipeline ended or was restored before the savepoint was made";
            Err(Error::new(ErrorKind::Closed, message))
        })
    }

    /// What has become of the checkpoints so far.
    pub async fn statistics(&self) -> Result<CheckpointStatistics> {
        let statistics = self
            .0
            .submit(|state| Ok(state.counts().checkpoints().clone()));
        statistics.await
    }

    /// Asks the pipeline to flush, take a checkpoint and return, as
    /// [`shutdown_on`](crate::Pipeline::shutdown_on) does.
    pub async fn shutdown(&self) -> Result<()> {
        let asking = self.0.execute(|state| {
            state.stop();
            Ok(())
        });
        asking.await
    }

    /// Asks the pipeline to return at once, with no flush and no last checkpoint.
    pub async fn cancel(&self) -> Result<()> {
        let asking = self.0.execute(|state| {
            state.cancel();
            Ok(())
        });
        asking.await
    }
}

impl fmt::Debug for PipelineHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PipelineHandle").finish_non_exhaustive()
    }
}
