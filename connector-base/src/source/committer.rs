//! Tells the servers about completed checkpoints, in the background.

use std::{sync::Arc, time::Duration};

use tokio::{runtime::Handle, sync::watch};

use super::{Snapshot, SplitState, erased::ErasedClient};
use crate::{Result, task::Task};

/// A last resort: connectors time out their own requests sooner.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(60);
/// How long closing waits for a server that doesn't answer.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

/// Keeps only the newest notice, so nothing piles up behind a slow server.
pub(super) struct Committer {
    newest: watch::Sender<Arc<[SplitState]>>,
    sequence: u64,
    task: Task<()>,
    runtime: Handle,
}

impl Committer {
    pub(super) fn new(clients: Vec<Arc<dyn ErasedClient>>, runtime: &Handle) -> Self {
        let (newest, mut notices) = watch::channel(Arc::<[SplitState]>::default());
        let task = Task::spawn(runtime, async move {
            while notices.changed().await.is_ok() {
                let splits = notices.borrow_and_update().clone();
                let commits = clients.iter().map(|client| commit(&**client, &splits));
                futures::future::join_all(commits).await;
            }
            Ok(())
        });
        Self {
            newest,
            sequence: 0,
            task,
            runtime: runtime.clone(),
        }
    }

    pub(super) fn commit(&mut self, snapshot: &Snapshot) {
        if snapshot.run.sequence > self.sequence {
            self.sequence = snapshot.run.sequence;
            self.newest.send_replace(snapshot.splits().into());
        }
    }

    /// Waits for the last notice to be passed on.
    pub(super) async fn close(self) {
        drop(self.newest);
        let timeout = Task::sleep(&self.runtime, CLOSE_TIMEOUT);
        match futures::future::select(self.task, timeout).await {
            futures::future::Either::Left((result, _)) => warn_of(result),
            futures::future::Either::Right(_) => {
                tracing::warn!("closed before the server confirmed the last committed positions");
            }
        }
    }
}

async fn commit(client: &dyn ErasedClient, splits: &[SplitState]) {
    match tokio::time::timeout(COMMIT_TIMEOUT, client.commit(splits)).await {
        Ok(result) => warn_of(result),
        Err(_) => tracing::warn!("committing positions to the server timed out"),
    }
}

fn warn_of(result: Result<()>) {
    if let Err(error) = result {
        tracing::warn!("the checkpoint is safe, but the server wasn't told of it: {error:#}");
    }
}
