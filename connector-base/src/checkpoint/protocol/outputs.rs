//! A running job's outputs, and the cut of each checkpoint.

use std::{
    fmt,
    ops::Index,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::future::{join_all, try_join_all};
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::{
    CheckpointOutcome, Committing,
    commit::{Commit, wait_until_due},
    job_state::{JobState, RunId},
};
use crate::{
    Error, ErrorKind, Result,
    checkpoint::{
        CompletedCheckpoint, PendingCheckpoint,
        coordinator::Fence,
        format::{destination_entry, output_state_entry},
    },
    sink::Output,
};

/// How long a job that has failed waits for what it had already sent.
const LAST_FLUSH: Duration = Duration::from_secs(2);

/// The checkpoint that a start takes before anything can be sent.
///
/// It fixes where "latest" is and where each output begins, before any record depends on that.
#[derive(Debug)]
#[must_use = "the outputs come from storing it"]
pub struct FirstCheckpoint {
    outputs: Outputs,
    pending: Option<PendingCheckpoint>,
}

impl FirstCheckpoint {
    pub(super) fn new(outputs: Outputs, pending: Option<PendingCheckpoint>) -> Self {
        Self { outputs, pending }
    }

    /// Where the host adds its positions and state. `None` if the job takes no checkpoints.
    pub fn pending(&mut self) -> Option<&mut PendingCheckpoint> {
        self.pending.as_mut()
    }

    /// Stores and commits it. No failure is tolerated.
    pub async fn store(self) -> Result<(Outputs, CheckpointOutcome)> {
        let Self {
            mut outputs,
            pending,
        } = self;
        let state = outputs.lock().await?;
        if pending.is_none() {
            return Ok((outputs, CheckpointOutcome::new(&state, None, None)));
        }
        let mut prepared = outputs.prepare_sinks(state, pending).await?;
        prepared.require();
        let committing = prepared.store().await?;
        Ok((outputs, committing.await?))
    }
}

/// A running job's outputs, in the order in which they were added.
pub struct Outputs {
    outputs: Vec<Output>,
    state: Arc<Mutex<JobState>>,
    fence: Fence,
    run: RunId,
    /// Some sink of the job, here or elsewhere, is a publisher.
    publishes: bool,
    transaction: Option<Transaction>,
}

/// The job's one transaction.
struct Transaction {
    /// The index of the output that commits it.
    owner: usize,
    /// Until the id has committed once, a checkpoint covers no records and counts with no commit.
    has_committed: bool,
    /// How many records of this run had been sent in transactions at its last commit.
    committed_records: Option<u64>,
    has_progressed: Arc<AtomicBool>,
}

impl Outputs {
    pub(super) fn new(
        outputs: Vec<Output>,
        state: Arc<Mutex<JobState>>,
        fence: Fence,
        run: RunId,
        publishes: bool,
    ) -> Self {
        Self {
            outputs,
            state,
            fence,
            run,
            publishes,
            transaction: None,
        }
    }

    pub(super) fn with_transaction(
        mut self,
        owner: usize,
        has_committed: bool,
        has_progressed: Arc<AtomicBool>,
    ) -> Self {
        self.transaction = Some(Transaction {
            owner,
            has_committed,
            committed_records: None,
            has_progressed,
        });
        self
    }

    /// The output of this name.
    pub fn get(&self, name: &str) -> Option<&Output> {
        self.iter().find(|output| output.name() == name)
    }

    /// Each output.
    pub fn iter(&self) -> impl Iterator<Item = &Output> {
        self.outputs.iter()
    }

    /// Ready when the last checkpoint has ended and the interval has passed since, or when the job
    /// is [fenced](Self::fenced). It is never ready in a job with no checkpoints.
    pub fn due(&self) -> impl Future<Output = ()> + Send + use<> {
        let state = self.state.clone();
        let fence = self.fence.clone();
        async move {
            let wait = state.lock().await.time_until_due();
            wait_until_due(wait, fence).await;
        }
    }

    /// Ready with the error once the heartbeat has found that another copy has taken over. A host
    /// that watches it stops even while a sink is stalled. Any other gets the error from
    /// [`prepare`](Self::prepare).
    pub fn fenced(&self) -> impl Future<Output = Error> + Send + use<> {
        self.fence.clone().raised()
    }

    /// Step 1 of a checkpoint. Waits for the last one to end, asks the hooks for their state, and has
    /// every output finish what it was sent and give its own.
    ///
    /// Call it once all that the readers have handed out is processed and sent.
    pub async fn prepare(&mut self) -> Result<PreparedCheckpoint<'_>> {
        let mut state = self.lock().await?;
        let pending = state.trigger().await;
        self.prepare_sinks(state, pending).await
    }

    /// Closes the sinks of a job that ends well. Take its last checkpoint first, and wait for the
    /// outcome of that.
    pub async fn close(self) -> Result<()> {
        let _state = self.lock().await?;
        if let Some(transaction) = &self.transaction
            && transaction.committed_records != Some(self.records_in_transactions())
        {
            let message = "records were sent in a transaction after the last checkpoint, and would \
                           never be committed: take a checkpoint before closing the outputs";
            return Err(Error::new(ErrorKind::Config, message));
        }
        for output in &self.outputs {
            output.close().await?;
        }
        Ok(())
    }

    /// Ends the outputs of a job that has failed. What was sent outside the transaction is let out if
    /// it goes quickly, though no checkpoint counts on that.
    pub async fn abandon(self) {
        // A job with a transaction has stored positions, and goes on from those.
        let has_transaction = self
            .iter()
            .any(|output| output.destination().is_transactional());
        if has_transaction {
            self.iter().for_each(Output::expect_replay);
        }
        // They aren't closed, since that tells a sink that the job has ended well.
        let outside = self
            .iter()
            .filter(|output| !output.destination().is_transactional());
        let flushes: Vec<_> = outside.map(let_out).collect();
        if tokio::time::timeout(LAST_FLUSH, join_all(flushes))
            .await
            .is_err()
        {
            tracing::debug!("gave up waiting for the records that were sent before a failure");
        }
    }

    async fn lock(&self) -> Result<OwnedMutexGuard<JobState>> {
        let state = self.state.clone().lock_owned().await;
        state.check_sound(self.run)?;
        Ok(state)
    }

    async fn prepare_sinks(
        &mut self,
        state: OwnedMutexGuard<JobState>,
        mut pending: Option<PendingCheckpoint>,
    ) -> Result<PreparedCheckpoint<'_>> {
        let mut sink_states = Vec::new();
        if let Some(pending) = &mut pending {
            let preparing: Vec<_> = self.iter().map(Output::prepare).collect();
            sink_states = try_join_all(preparing).await?;
            for (output, sink_state) in self.iter().zip(&sink_states) {
                let destination = output.destination();
                pending.add(destination_entry(output.name()), destination.to_bytes());
                let entry = output_state_entry(output.name(), destination.kind());
                pending.add(entry, sink_state.clone());
            }
        } else {
            // A sink takes its last snapshot for the last checkpoint, so it is asked for no other.
            let flushes: Vec<_> = self.iter().map(Output::flush).collect();
            try_join_all(flushes).await?;
        }
        let shared = self.iter().map(Output::share).collect();
        let commit = Commit::new(state, shared, sink_states, self.publishes);
        Ok(PreparedCheckpoint {
            outputs: self,
            pending,
            commit,
        })
    }

    fn records_in_transactions(&self) -> u64 {
        let inside = self
            .iter()
            .filter(|output| output.destination().is_transactional());
        inside.map(Output::accepted).sum()
    }
}

async fn let_out(output: &Output) -> Result<()> {
    output.flush().await?;
    output.sync().await
}

impl Index<usize> for Outputs {
    type Output = Output;

    fn index(&self, index: usize) -> &Output {
        &self.outputs[index]
    }
}

impl fmt::Debug for Outputs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Outputs").field(&self.outputs).finish()
    }
}

/// A checkpoint whose outputs are prepared. Nothing can be sent while it exists. If it is dropped,
/// nothing is stored, and the job may go on.
#[must_use = "nothing is stored until `store` is called"]
pub struct PreparedCheckpoint<'a> {
    outputs: &'a mut Outputs,
    pending: Option<PendingCheckpoint>,
    commit: Commit,
}

impl PreparedCheckpoint<'_> {
    /// Where the host adds its positions and state. `None` if the job takes no checkpoints.
    pub fn pending(&mut self) -> Option<&mut PendingCheckpoint> {
        self.pending.as_mut()
    }

    /// Has a failure of this checkpoint fail the job, however many
    /// [are tolerated](crate::checkpoint::Checkpoints::tolerated_failures). Use it for the last.
    pub fn require(&mut self) {
        self.commit.require();
    }

    /// Has the checkpoint copied to a savepoint once it has completed. `reply` is given that, or the
    /// reason why there is none. A savepoint that fails doesn't fail the job.
    pub fn savepoint(&mut self, reply: impl FnOnce(Result<CompletedCheckpoint>) + Send + 'static) {
        self.commit.ask_for_savepoint(Box::new(reply));
    }

    /// Step 2: syncs the sinks and stores the checkpoint. Step 3, the commit, follows by itself.
    ///
    /// It returns when records may flow again, and the rest goes on in the background. With a
    /// transaction, that is once it has committed. With none, it is at once.
    pub async fn store(self) -> Result<Committing> {
        let Self {
            outputs,
            pending,
            commit,
        } = self;
        let records = outputs.records_in_transactions();
        let Some(transaction) = &mut outputs.transaction else {
            return commit.in_background(pending);
        };
        let pending = pending.expect("a job with a transaction has checkpoints");
        debug_assert!(
            transaction.has_committed || records == 0,
            "a checkpoint that counts with no commit must cover no records"
        );
        let is_provisional = transaction.has_committed;
        let committing = commit
            .with_transaction(pending, transaction.owner, is_provisional)
            .await?;
        transaction.has_committed = true;
        let is_first = transaction.committed_records.is_none();
        if !is_first {
            transaction.has_progressed.store(true, Relaxed);
        }
        transaction.committed_records = Some(records);
        Ok(committing)
    }
}

impl fmt::Debug for PreparedCheckpoint<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PreparedCheckpoint")
            .field("pending", &self.pending)
            .finish_non_exhaustive()
    }
}
