//! A [`SplitOwner`] with stored splits in the place of its source's types.

use std::{any::Any, convert::Infallible, sync::Arc, time::Duration};

use async_trait::async_trait;

use super::{Assignment, Row, Rows, SplitOwner};
use crate::{
    Error, ErrorKind, Result,
    host::sharing::{Note, ReadRequest, RowsRead, StoredRow, Update},
    source::connector::{Source, Split},
};

/// This is a last resort: connectors time out their own requests sooner.
const CALL_TIMEOUT: Duration = Duration::from_secs(300);

pub(super) type Transaction = Arc<dyn Any + Send + Sync>;
pub(crate) type AnyOwner = Arc<dyn ErasedOwner>;

#[async_trait]
pub(crate) trait ErasedOwner: Send + Sync {
    async fn run(&self) -> Result<Infallible>;
    async fn read(&self, request: ReadRequest) -> Result<RowsRead>;
    /// Writes those of `updates` that are still current.
    async fn write(&self, updates: &[Update]) -> Result<()>;
    async fn check_transaction(&self, transaction: &Transaction) -> Result<()>;
    async fn write_in(&self, transaction: &Transaction, updates: &[Update]) -> Result<()>;
    async fn leave(&self) -> Result<()>;
    fn pace(&self) -> Duration;
    fn rewrite_after(&self) -> Option<Duration>;
}

/// `name` is the one under which the reader was given `source`.
pub(crate) fn erase_owner<S: Source>(
    name: Arc<str>,
    source: Arc<S>,
    owner: Box<dyn SplitOwner<S>>,
    assignment: Assignment,
) -> AnyOwner {
    Arc::new(Owner {
        name,
        source,
        owner,
        assignment,
    })
}

/// Fails `call` if it takes so long that it must have hung.
pub(super) async fn in_time<T>(what: &str, call: impl Future<Output = Result<T>>) -> Result<T> {
    match tokio::time::timeout(CALL_TIMEOUT, call).await {
        Ok(result) => result,
        Err(_) => {
            let message = format!("{what} timed out");
            Err(Error::new(ErrorKind::Unavailable, message))
        }
    }
}

struct Owner<S: Source> {
    name: Arc<str>,
    source: Arc<S>,
    owner: Box<dyn SplitOwner<S>>,
    assignment: Assignment,
}

impl<S: Source> Owner<S> {
    fn rows(&self, updates: &[Update]) -> Result<Vec<Row<S>>> {
        let mut rows = Vec::new();
        for update in updates {
            let split = Split::from_state(&update.state)?;
            let note = update.note.to_text();
            rows.push(Row::new(split, note, update.grant, self.assignment.clone()));
        }
        Ok(rows)
    }
}

#[async_trait]
impl<S: Source> ErasedOwner for Owner<S> {
    async fn run(&self) -> Result<Infallible> {
        self.owner.run().await
    }

    async fn read(&self, request: ReadRequest) -> Result<RowsRead> {
        if !request.forget.is_empty() {
            let mut splits = Vec::new();
            for state in &request.forget {
                splits.push(Split::<S>::from_state(state)?);
            }
            self.owner.forget(&splits).await?;
        }
        if !request.create.is_empty() {
            let rows = self.rows(&request.create)?;
            self.owner.create(&rows).await?;
        }
        let mut read = Rows::new(request.starting);
        self.owner.read(&mut read).await?;
        let (found, postponed) = read.into_parts();
        let mut rows = Vec::with_capacity(found.len());
        for row in found {
            if self.source.covers(&row.split) {
                rows.push(StoredRow {
                    state: row.split.into_state(&self.name)?,
                    note: row.note.as_deref().and_then(Note::parse),
                    holder: row.holder,
                });
            }
        }
        Ok(RowsRead { rows, postponed })
    }

    async fn write(&self, updates: &[Update]) -> Result<()> {
        let mut rows = self.rows(updates)?;
        rows.retain(Row::is_current);
        if rows.is_empty() {
            return Ok(());
        }
        self.owner.write(&rows).await
    }

    async fn check_transaction(&self, transaction: &Transaction) -> Result<()> {
        self.owner.check_transaction(transaction).await
    }

    async fn write_in(&self, transaction: &Transaction, updates: &[Update]) -> Result<()> {
        let rows = self.rows(updates)?;
        self.owner.write_in(transaction, &rows).await
    }

    async fn leave(&self) -> Result<()> {
        self.owner.leave().await
    }

    fn pace(&self) -> Duration {
        self.owner.pace()
    }

    fn rewrite_after(&self) -> Option<Duration> {
        self.owner.rewrite_after()
    }
}
