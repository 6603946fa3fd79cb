//! Waiting on a condition, with a deadline.

use std::time::{Duration, Instant};

/// How long a test waits before it fails. It is generous, since it only ends a test that is lost.
pub const PATIENCE: Duration = Duration::from_secs(120);

const INTERVAL: Duration = Duration::from_millis(20);

/// Calls `check` until it gives true. After two minutes it panics, naming `what` it waited for.
///
/// ```
/// # #[tokio::main] async fn main() {
/// let task = tokio::spawn(async {});
/// connector_testing::eventually("the task to end", async || task.is_finished()).await;
/// # }
/// ```
pub async fn eventually(what: &str, mut check: impl AsyncFnMut() -> bool) {
    in_time(what, async {
        while !check().await {
            tokio::time::sleep(INTERVAL).await;
        }
    })
    .await;
}

/// [`eventually`] for code that isn't async.
#[track_caller]
pub fn eventually_blocking(what: &str, mut check: impl FnMut() -> bool) {
    let start = Instant::now();
    while !check() {
        assert!(
            start.elapsed() < PATIENCE,
            "waited {PATIENCE:?} in vain for {what}"
        );
        std::thread::sleep(INTERVAL);
    }
}

/// Awaits `future`. After two minutes it panics, naming `what` it waited for.
pub async fn in_time<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future)
        .await
        .unwrap_or_else(|_| panic!("waited {PATIENCE:?} in vain for {what}"))
}
