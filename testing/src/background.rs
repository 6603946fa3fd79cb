//! A runtime of the crate's own, so that its calls work with no runtime, inside one, and under a
//! paused clock.

use std::sync::{LazyLock, mpsc};

use tokio::runtime::{Builder, Runtime};

pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread()
        .worker_threads(1)
        .thread_name("connector-testing")
        .enable_all()
        .build()
        .expect("start the testing crate's runtime")
});

/// Runs `future` in the background and blocks until it is done.
pub(crate) fn block_on<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> T {
    let (done, result) = mpsc::sync_channel(1);
    RUNTIME.spawn(async move {
        let _ = done.send(future.await);
    });
    result.recv().expect("a background task panicked")
}
