//! Calls that go to all of a reader's sources at once, and whose failure is only logged.

use std::{sync::Arc, time::Duration};

use tokio::runtime::Handle;

use crate::{
    Error, ErrorKind, Result, host::SplitState, runtime::task::Task, source::erased::AnyClient,
};

/// This is a last resort: connectors time out their own requests sooner.
const CALL_TIMEOUT: Duration = Duration::from_secs(60);
/// How long closing waits for a server that doesn't answer.
pub(super) const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

/// A call of the [`SourceClient`](crate::source::SourceClient) method of the same name.
#[derive(Clone)]
pub(super) enum Call {
    Commit(Arc<[SplitState]>),
    Close,
    Release,
}

impl Call {
    async fn make(&self, client: &AnyClient) {
        let (call, limit) = match self {
            Self::Commit(splits) => (client.commit(splits), CALL_TIMEOUT),
            Self::Close => (client.close(), CLOSE_TIMEOUT),
            Self::Release => (client.release(), CALL_TIMEOUT),
        };
        match tokio::time::timeout(limit, call).await {
            Ok(result) => self.warn_of(result),
            Err(_) => {
                let message = format!("the call timed out after {limit:?}");
                self.warn_of(Err(Error::new(ErrorKind::Unavailable, message)));
            }
        }
    }

    fn warn_of(&self, result: Result<()>) {
        let Err(error) = result else {
            return;
        };
        let consequence = match self {
            Self::Commit(_) => "the checkpoint is safe, but the server wasn't told of it",
            Self::Close => "closing a source failed",
            Self::Release => "what a source kept for this job remains",
        };
        tracing::warn!("{consequence}: {error:#}");
    }
}

/// The connected sources of one reader.
#[derive(Clone)]
pub(crate) struct Clients {
    clients: Arc<[AnyClient]>,
    runtime: Handle,
}

impl Clients {
    pub(crate) fn new(clients: Vec<AnyClient>, runtime: Handle) -> Self {
        Self {
            clients: clients.into(),
            runtime,
        }
    }

    /// In the order of the reader's sources.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &AnyClient> {
        self.clients.iter()
    }

    pub(super) fn runtime(&self) -> &Handle {
        &self.runtime
    }

    /// Makes `call` on all clients side by side, on the reader's runtime, and waits for them.
    pub(super) async fn call_all(&self, call: Call) {
        let clients = self.clients.clone();
        let made = call.clone();
        let calling = Task::spawn(&self.runtime, async move {
            let calls = clients.iter().map(|client| made.make(client));
            futures::future::join_all(calls).await;
            Ok(())
        });
        call.warn_of(calling.await);
    }
}
