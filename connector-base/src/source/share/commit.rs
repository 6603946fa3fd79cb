//! The writing of one cut's rows.

use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::erased::{AnyOwner, Transaction, in_time};
use crate::{
    Error, ErrorKind, Result,
    host::sharing::Update,
    runtime::retry::{Retry, WarningRate},
};

/// How long a job that is ending waits for its rows to be stored.
const LAST_WRITE: Duration = Duration::from_secs(30);

/// The rows that cover what a member has handed out. Write them once that is durable in the outputs.
pub(crate) struct RowCommit {
    pub(super) owner: AnyOwner,
    pub(super) updates: Vec<Update>,
    pub(super) retry_deadline: Option<Duration>,
    /// It is cancelled when the job begins to end.
    pub(super) ending: CancellationToken,
}

impl RowCommit {
    /// Whether no row has changed.
    pub(crate) fn is_empty(&self) -> bool {
        self.updates.is_empty()
    }

    /// Writes the rows, and retries passing faults.
    pub(crate) async fn write(self) -> Result<()> {
        let overdue = async {
            self.ending.cancelled().await;
            tokio::time::sleep(LAST_WRITE).await;
        };
        tokio::select! {
            biased;
            written = self.write_until_stored() => written,
            () = overdue => {
                let message = format!(
                    "the last positions weren't stored within {LAST_WRITE:?}, so the next owners \
                     of this member's splits will repeat some records"
                );
                Err(Error::new(ErrorKind::Unavailable, message))
            }
        }
    }

    async fn write_until_stored(&self) -> Result<()> {
        let mut retry = Retry::default();
        let mut warnings = WarningRate::default();
        loop {
            let writing = self.owner.write(&self.updates);
            let Err(error) = in_time("storing the positions", writing).await else {
                return Ok(());
            };
            let now = Instant::now();
            let delay = retry.delay(&error, now, self.retry_deadline)?;
            if warnings.allows(now) {
                tracing::warn!("storing the positions failed, and will be retried: {error:#}");
            }
            tokio::time::sleep(delay).await;
        }
    }

    /// Adds the rows to the open `transaction`. After a passing fault they may or may not be in it,
    /// so it can only be aborted.
    pub(crate) async fn write_in(self, transaction: &Transaction) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        let writing = self.owner.write_in(transaction, &self.updates);
        match in_time("storing the positions", writing).await {
            Err(error) if error.is_retryable() => {
                let message = "the positions couldn't be added to the transaction";
                Err(Error::new(ErrorKind::Aborted, message).with_source(error))
            }
            written => written,
        }
    }
}
