//! Background work on a Tokio runtime, awaited from any executor.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::{runtime::Handle, task::JoinHandle, time::Instant};

use crate::{Error, ErrorKind, Result};

/// The runtime that the user gave, or else the one that the caller runs on.
pub(crate) fn runtime(given: Option<&Handle>) -> Result<Handle> {
    let current = || Handle::try_current().ok();
    given.cloned().or_else(current).ok_or_else(|| {
        let message = "there is no Tokio runtime here; call this inside one, or set `runtime`";
        Error::new(ErrorKind::Config, message)
    })
}

pub(crate) fn runtime_gone() -> Error {
    Error::new(ErrorKind::Closed, "the Tokio runtime has shut down")
}

/// The time on a runtime's clock, which may be a virtual one, from any thread.
pub(crate) fn now(runtime: &Handle) -> Instant {
    let _context = runtime.enter();
    Instant::now()
}

/// Waits until `deadline`, or for ever if there is none.
pub(crate) async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}

/// A spawned task that stops when it is dropped. Its panic is an error.
#[derive(Debug)]
pub(crate) struct Task<T>(JoinHandle<Result<T>>);

impl<T: Send + 'static> Task<T> {
    pub(crate) fn spawn(
        runtime: &Handle,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Self {
        Self(runtime.spawn(work))
    }

    /// Stops the work, and waits until it has been dropped.
    pub(crate) async fn stop(self) {
        self.0.abort();
        // Whatever it ended with no longer matters.
        let _ = self.await;
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.0.is_finished()
    }
}

impl Task<()> {
    /// A timer. Unlike a bare `Sleep`, it needs no Tokio context, and outlives its runtime without
    /// a panic.
    pub(crate) fn sleep(runtime: &Handle, duration: Duration) -> Self {
        Self::spawn(runtime, async move {
            tokio::time::sleep(duration).await;
            Ok(())
        })
    }
}

impl<T> Future for Task<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        let joined = ready!(Pin::new(&mut self.0).poll(cx));
        Poll::Ready(joined.unwrap_or_else(|error| match error.try_into_panic() {
            Ok(panic) => Err(Error::from_panic("a connector", &*panic)),
            Err(_) => Err(runtime_gone()),
        }))
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}
