//! Retries for calls that the base doesn't repeat, such as those of a start.
//!
//! | Error | While the job runs | While it starts |
//! |---|---|---|
//! | A throttle, a server's fault or the server's request timeout | Retried up to the `retry_deadline` | Retried for 10 s |
//! | An expired token, or a signature refused for a wrong clock | Retried for a minute, with credentials fetched again and the server's time | Retried for 10 s |
//! | A connection that fails | Retried up to the `retry_deadline` | Tried three times |
//! | No answer within `request_timeout` | Retried up to the `retry_deadline` | Fails |
//! | A wrong key, a missing permission or an invalid request | Fails | Fails |

use std::time::Duration;

use connector_base::retry::Backoff;
use tokio::time::Instant;

use super::{Failure, Reply, failure::Origin};

/// How long the service may refuse a call. A large read blocks its shard for five seconds.
const REFUSAL_LIMIT: Duration = Duration::from_secs(10);
/// A connection that fails again and again more likely has a wrong address, which should fail promptly.
const CONNECTION_RETRIES: u32 = 2;
const BACKOFF: Backoff =
    Backoff::new(Duration::from_millis(200), Duration::from_secs(2)).with_jitter();

/// The state of one call's retries.
#[derive(Default)]
pub(crate) struct Retries {
    first_failure: Option<Instant>,
    count: u32,
}

impl Retries {
    /// Waits before the next try, or gives the failure back if there is to be none.
    pub(crate) async fn wait(&mut self, failure: Failure) -> Reply<()> {
        let since = *self.first_failure.get_or_insert_with(Instant::now);
        let may_retry = match failure.origin {
            Origin::Service => since.elapsed() < REFUSAL_LIMIT,
            Origin::Connection => self.count < CONNECTION_RETRIES,
            Origin::Other => false,
        };
        if !may_retry || !failure.error.is_retryable() {
            return Err(failure);
        }
        tracing::debug!("making a call again: {:#}", failure.error);
        let delay = BACKOFF.delay(self.count);
        self.count += 1;
        tokio::time::sleep(delay).await;
        Ok(())
    }
}

/// Makes a call again for some seconds while it fails for a reason that passes.
pub(crate) async fn with_retries<T, F>(mut call: impl FnMut() -> F) -> Reply<T>
where
    F: Future<Output = Reply<T>>,
{
    let mut retries = Retries::default();
    loop {
        match call().await {
            Ok(reply) => return Ok(reply),
            Err(failure) => retries.wait(failure).await?,
        }
    }
}
