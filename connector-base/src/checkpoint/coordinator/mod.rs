//! Stores checkpoints, one at a time, and decides which are kept.
//!
//! The coordinator holds the `claim` on a location. A `pending` checkpoint collects state, `upload`
//! cuts that into files, and the `writer` adds the metadata that makes it exist. `retention` then says
//! which older ones go. It knows nothing of sinks: `protocol` tells it when one has committed.
//!
//! A run's `pulse` shows that it is alive, and a standby's `vigil` watches that. A seek makes a short
//! `visit` to a location whose job has stopped.

mod age;
mod claim;
mod pending;
mod pulse;
mod retention;
mod savepoint;
mod statistics;
mod upload;
mod vigil;
mod visit;
mod writer;

use std::{collections::BTreeSet, fmt, time::Duration};

use bytes::Bytes;
use tokio::time::Instant;

use age::AgeMeter;
use claim::Claim;
pub use pending::PendingCheckpoint;
pub(super) use pulse::{Fence, Pulse};
use retention::{CompletedCheckpointStore, Discarded};
pub(super) use savepoint::save;
pub use statistics::CheckpointStatistics;
pub(super) use upload::StoredCheckpoint;
use vigil::Vigil;
pub(super) use visit::StoppedJob;
use writer::{Lineage, Writer};

use super::{
    Checkpoints, CompletedCheckpoint, JobEnd, RestoredCheckpoint,
    recovery::{Authority, Catalog, Recovery},
};
use crate::{
    Error, ErrorKind, Result,
    storage::{
        CHECKPOINTS, Directory, Name, OWNERS, SAVEPOINTS, STATE, StoredFile, combine_errors,
    },
};

/// Stores named state in checkpoints, for a host that decides when they are cut. It needs Tokio.
///
/// A host with sinks uses a [`Checkpointer`](super::Checkpointer), which has one of these inside.
///
/// ```
/// # use std::time::Duration;
/// use connector_base::checkpoint::{CheckpointCoordinator, Checkpoints, JobEnd};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> connector_base::Result<()> {
/// # let folder = tempfile::tempdir()?;
/// let settings = Checkpoints::new(folder.path(), Duration::from_secs(10));
/// let (mut coordinator, _) = CheckpointCoordinator::open(settings.clone()).await?;
/// let mut pending = coordinator.trigger().await;
/// pending.add("offset", "42");
/// coordinator.complete(pending).await?;
/// coordinator.close(JobEnd::Suspended).await?;
///
/// let (_, restored) = CheckpointCoordinator::open(settings).await?;
/// assert_eq!(restored.unwrap().state("offset").await?.unwrap(), "42");
/// # Ok(())
/// # }
/// ```
pub struct CheckpointCoordinator {
    settings: Checkpoints,
    directory: Directory,
    claim: Claim,
    lineage: Lineage,
    last_id: u64,
    last_ended: Instant,
    /// The last checkpoint, if the next may share its files.
    previous: Option<StoredCheckpoint>,
    retained: CompletedCheckpointStore,
    /// The retained checkpoints that are marked as published.
    published: BTreeSet<Name>,
    /// The seeks that a restore of some retained checkpoint would apply.
    seeks: Vec<Name>,
    /// What earlier generations left. It goes once a checkpoint of ours outranks all of theirs.
    orphans: Vec<StoredFile>,
    failures_in_a_row: u32,
    statistics: CheckpointStatistics,
    age: AgeMeter,
}

impl CheckpointCoordinator {
    /// Takes the location over, which fences any job still running on it, and finds the checkpoint
    /// to restore. There is none only for a new job: damage is never taken for that.
    ///
    /// A bare coordinator has no heartbeat, so it refuses to be a [standby](Checkpoints::standby).
    pub async fn open(settings: Checkpoints) -> Result<(Self, Option<RestoredCheckpoint>)> {
        if settings.is_standby() {
            let message = "a standby needs a `Checkpointer`, which works with no outputs too";
            return Err(Error::new(ErrorKind::Config, message));
        }
        let mut coordinator = Self::claim(settings, Self::new_job_id()).await?;
        let restored = coordinator.restore(Authority::Storage).await?;
        Ok((coordinator, restored))
    }

    /// The checkpoint that [`open`](Self::open) would most likely restore, found without taking the
    /// location over. Its files have not been checked, and a running job may delete them at any time.
    pub async fn preview(settings: &Checkpoints) -> Result<Option<RestoredCheckpoint>> {
        let checkpoint = Recovery::look(settings).await?.likeliest().await?;
        if let Some(checkpoint) = &checkpoint
            && !settings.allows_dropped_state()
        {
            settings.check_hooks(checkpoint.checkpoint())?;
        }
        Ok(checkpoint)
    }

    /// Waits until the interval has passed since the last checkpoint ended. Cancel-safe.
    pub async fn due(&self) {
        tokio::time::sleep(self.time_until_due()).await;
    }

    /// Begins a checkpoint, and asks the hooks for their state.
    pub async fn trigger(&mut self) -> PendingCheckpoint {
        self.last_id += 1;
        let mut pending = PendingCheckpoint::new(self.claim.name(self.last_id));
        for (name, hook) in self.settings.hooks() {
            match self.settings.in_time(hook.snapshot(pending.id())).await {
                Ok(state) => pending.add_hook(name.clone(), state),
                Err(error) => pending.fail(error.context(format!("hook {name:?}"))),
            }
        }
        pending
    }

    /// Stores a checkpoint durably, and then discards those that it subsumes.
    ///
    /// One that can't be stored is discarded. That gives `None` while failures are tolerated, and
    /// then an error. Cancelling this is like a crash: the checkpoint may or may not count.
    pub async fn complete(
        &mut self,
        pending: PendingCheckpoint,
    ) -> Result<Option<CompletedCheckpoint>> {
        match self.store(pending, false).await {
            Ok(stored) => Ok(Some(self.accept(stored).await)),
            Err(error) => self.tolerate(error).map(|()| None),
        }
    }

    /// Copies the last completed checkpoint to a savepoint, which is never deleted and shares no
    /// file, so that its folder can be moved.
    pub async fn savepoint(&mut self) -> Result<CompletedCheckpoint> {
        let Some(last) = self.statistics.last() else {
            let message = "complete a checkpoint before asking for a savepoint";
            return Err(Error::new(ErrorKind::Config, message));
        };
        save(&self.settings, &self.directory, last).await
    }

    /// The id to give [the reader](crate::source::ReaderBuilder::job_id). Checkpoints in memory give
    /// none, since they die with the process and could never release what is kept for them.
    pub fn job_id(&self) -> Option<&str> {
        let is_durable = self.directory.storage().is_durable();
        is_durable.then_some(&self.lineage.job)
    }

    /// The counts so far.
    pub fn statistics(&self) -> &CheckpointStatistics {
        &self.statistics
    }

    /// Discards the checkpoints whose properties say so for this end. It goes on past errors, and
    /// reports all of them. Dropping the coordinator keeps everything.
    pub async fn close(mut self, end: JobEnd) -> Result<()> {
        let mut strays = Vec::new();
        if self.settings.are_discarded_on(end) && self.statistics.last().is_some() {
            // A checkpoint that was cut short must not outlive the files that it shares.
            for folder in [CHECKPOINTS, STATE] {
                strays.extend(self.directory.list(folder).await?);
            }
            strays.retain(|file| !self.retained.needs(file));
        }
        let discarded = self.retained.end(end);
        if discarded.is_empty() {
            return Ok(());
        }
        self.claim.check().await?;
        let mut errors = self.delete(strays).await;
        errors.extend(self.discard(discarded).await);
        combine_errors("discarding checkpoints", errors)
    }

    pub(super) fn new_job_id() -> String {
        format!("{:016x}{:016x}", claim::random(), claim::random())
    }

    /// Takes the location over and lists it. That comes before a transactional sink is asked for its
    /// last commit. The job has the id `job`, unless it restores a checkpoint of its own.
    pub(super) async fn claim(settings: Checkpoints, job: String) -> Result<Self> {
        settings.validate()?;
        let directory = Directory::new(settings.backend().storage()?);
        let claim = Claim::take(&directory).await?;
        Self::with_claim(settings, directory, claim, job).await
    }

    /// The same, once the location's owner has ended or been silent for `silence`.
    pub(super) async fn claim_when_free(settings: Checkpoints, silence: Duration) -> Result<Self> {
        let directory = Directory::new(settings.backend().storage()?);
        let claim = Vigil::new(&settings, &directory, silence).claim().await?;
        Self::with_claim(settings, directory, claim, Self::new_job_id()).await
    }

    /// Starts this run's heartbeats.
    pub(super) fn start_pulse(&self) -> Result<Pulse> {
        Pulse::start(self.directory.clone(), self.claim.clone())
    }

    async fn with_claim(
        settings: Checkpoints,
        directory: Directory,
        claim: Claim,
        job: String,
    ) -> Result<Self> {
        let mut coordinator = Self {
            claim,
            settings,
            directory,
            lineage: Lineage { job, origin: None },
            last_id: 0,
            last_ended: Instant::now(),
            previous: None,
            retained: CompletedCheckpointStore::default(),
            published: BTreeSet::new(),
            seeks: Vec::new(),
            orphans: Vec::new(),
            failures_in_a_row: 0,
            statistics: CheckpointStatistics::default(),
            age: AgeMeter::start(),
        };
        coordinator.find_orphans().await?;
        Ok(coordinator)
    }

    /// The same for a restore within the process. It fails as `Fenced` if another has taken over.
    pub(super) async fn reclaim(&mut self) -> Result<()> {
        self.claim.renew().await?;
        self.find_orphans().await
    }

    async fn find_orphans(&mut self) -> Result<()> {
        if let Err(error) = self.directory.storage().clean().await {
            tracing::warn!("unfinished files remain: {error:#}");
        }
        let mut files = savepoint::unfinished(self.directory.list(SAVEPOINTS).await?);
        for folder in [CHECKPOINTS, STATE, OWNERS] {
            files.extend(self.directory.list(folder).await?);
        }
        files.retain(|file| file.generation() < self.claim.generation());
        self.orphans = files;
        Ok(())
    }

    /// Finds the checkpoint to go on from, and restores the hooks.
    pub(super) async fn restore(
        &mut self,
        authority: Authority<'_>,
    ) -> Result<Option<RestoredCheckpoint>> {
        let recovery = Recovery::read(&self.settings, &self.directory).await?;
        let restored = recovery.choose(authority).await;
        // If another has taken over, what we saw may have been its work in progress.
        self.claim.check().await?;
        let restored = restored?;
        // A crash in a job's first checkpoint also leaves state with no metadata.
        let is_later_state =
            |file: &StoredFile| matches!(file, StoredFile::State(name, _) if name.id > 1);
        if restored.is_none() && self.orphans.iter().any(is_later_state) {
            let location = self.directory.location();
            tracing::warn!("the checkpoints at {location} have been deleted: starting afresh");
        }
        self.restore_hooks(restored.as_ref()).await?;
        self.go_on_from(recovery.catalog(), restored.as_ref());
        Ok(restored)
    }

    async fn restore_hooks(&self, restored: Option<&RestoredCheckpoint>) -> Result<()> {
        if let Some(restored) = restored {
            self.settings.check_hooks(restored.checkpoint())?;
        }
        for (name, hook) in self.settings.hooks() {
            let state = match restored {
                Some(restored) => restored.hook_state(name).await?,
                None => None,
            };
            let result = self.settings.in_time(hook.restore(state)).await;
            result.map_err(|error| error.context(format!("hook {name:?}")))?;
        }
        Ok(())
    }

    /// Rebuilds what the coordinator knows from what is stored.
    fn go_on_from(&mut self, catalog: &Catalog, restored: Option<&RestoredCheckpoint>) {
        let checkpoint = restored.map(RestoredCheckpoint::checkpoint);
        let restored_id = checkpoint.map_or(0, CompletedCheckpoint::id);
        self.last_id = self.last_id.max(catalog.highest_id()).max(restored_id);
        self.last_ended = Instant::now();
        self.statistics.set_restored(checkpoint.cloned());
        if let Some(checkpoint) = checkpoint {
            self.age.count_from(checkpoint);
        }
        self.published = catalog.published().clone();
        self.seeks = catalog.seek_names();

        // An adopted checkpoint's files aren't ours to share, or to delete.
        let adopted_from = restored.and_then(RestoredCheckpoint::adopted_from);
        let own = checkpoint.filter(|_| adopted_from.is_none());
        self.lineage.origin = adopted_from.map(str::to_owned);
        self.previous = own.cloned().map(StoredCheckpoint::restored);
        self.retained = CompletedCheckpointStore::default();
        for other in catalog.completed() {
            let is_older = own.is_none_or(|own| other.name() < own.name());
            let is_own = own.is_some_and(|own| other.name() == own.name());
            if is_older || (other.is_savepoint() && !is_own) {
                self.retained.add(other.clone());
            }
        }
        if let Some(own) = own {
            self.lineage.job.clone_from(&own.metadata().job);
            self.lineage.origin.clone_from(&own.metadata().origin);
            self.retained.add(own.clone());
        }
        self.orphans.retain(|file| !self.retained.needs(file));
    }

    pub(super) fn time_until_due(&self) -> Duration {
        let waited = self.last_ended.elapsed();
        self.settings.interval().saturating_sub(waited)
    }

    /// Stores a checkpoint. A provisional one counts only once a sink has committed its name.
    pub(super) async fn store(
        &mut self,
        mut pending: PendingCheckpoint,
        is_provisional: bool,
    ) -> Result<StoredCheckpoint> {
        let name = pending.trigger().name;
        let is_overtaken = self
            .statistics
            .last()
            .is_some_and(|last| last.name() > name);
        if is_overtaken || name != self.claim.name(name.id) {
            let message = "a later checkpoint has completed, or another coordinator triggered it";
            pending.fail(Error::new(ErrorKind::Config, message));
        }
        let writer = Writer::new(&self.settings, &self.directory, &self.claim, &self.lineage);
        let stored = writer
            .store(pending, self.previous.clone(), is_provisional)
            .await;
        stored.map_err(|error| self.count_failure(name.id, error))
    }

    /// Records that a transactional sink has committed the checkpoint.
    pub(super) async fn mark_committed(&self, checkpoint: &CompletedCheckpoint) -> Result<()> {
        self.mark(StoredFile::Committed(checkpoint.name())).await
    }

    /// Records that sinks are about to publish what the checkpoint covers. From then on no restore
    /// falls back behind it.
    pub(super) async fn mark_published(&mut self, checkpoint: &CompletedCheckpoint) -> Result<()> {
        let name = checkpoint.name();
        if !self.published.contains(&name) {
            self.mark(StoredFile::Published(name)).await?;
            self.published.insert(name);
        }
        Ok(())
    }

    async fn mark(&self, file: StoredFile) -> Result<()> {
        let writing = self.directory.write(&file, Bytes::new());
        self.settings.in_time(writing).await
    }

    /// Completes a stored checkpoint. This deletes only files that it knows by name and that are
    /// older, so it is harmless even if another job has taken over meanwhile.
    pub(super) async fn accept(&mut self, stored: StoredCheckpoint) -> CompletedCheckpoint {
        let checkpoint = stored.checkpoint().clone();
        debug_assert!(
            self.statistics
                .last()
                .is_none_or(|last| last.name() < checkpoint.name()),
            "checkpoints complete in order"
        );
        tracing::debug!(
            id = checkpoint.id(),
            bytes = checkpoint.size().as_u64(),
            duration = ?checkpoint.duration(),
            "a checkpoint completed"
        );
        self.previous = Some(stored);
        self.retained.add(checkpoint.clone());
        self.failures_in_a_row = 0;
        self.statistics.count_completed(&checkpoint);
        self.age.count_from(&checkpoint);
        self.settings.notify_completed(&checkpoint);

        let subsumed = self.retained.subsume(self.settings.retained_count());
        let orphans = self.take_orphans().await;
        let mut errors = self.delete(orphans).await;
        errors.extend(self.discard(subsumed).await);
        if let Err(error) = combine_errors("discarding checkpoints", errors) {
            tracing::warn!("{error:#}; the next run deletes what is left");
        }
        self.last_ended = Instant::now();
        checkpoint
    }

    /// Leaves out the files of a savepoint that another process was still copying at the start,
    /// and has finished since.
    async fn take_orphans(&mut self) -> Vec<StoredFile> {
        let mut orphans = std::mem::take(&mut self.orphans);
        let is_saved = |file: &StoredFile| matches!(file, StoredFile::Savepoint(..));
        if orphans.iter().any(is_saved) {
            let listing = self.settings.in_time(self.directory.list(SAVEPOINTS));
            let unfinished = savepoint::unfinished(listing.await.unwrap_or_default());
            orphans.retain(|file| !is_saved(file) || unfinished.binary_search(file).is_ok());
        }
        orphans
    }

    /// Counts the checkpoint `id` as failed, and gives the error to report. It deletes nothing.
    pub(super) fn count_failure(&mut self, id: u64, error: Error) -> Error {
        let error = error.context(format!("checkpoint {id} failed"));
        self.last_ended = Instant::now();
        self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
        self.statistics.count_failed();
        self.settings.notify_aborted(id, &error);
        error
    }

    /// Gives back the error of a failed checkpoint, unless the job may go on in spite of it.
    pub(super) fn tolerate(&self, error: Error) -> Result<()> {
        if error.kind() == ErrorKind::Fenced || !self.settings.tolerates(self.failures_in_a_row) {
            return Err(error);
        }
        tracing::warn!("{error:#}; the last completed checkpoint stands");
        Ok(())
    }

    async fn discard(&mut self, discarded: Vec<Discarded>) -> Vec<Error> {
        let mut errors = Vec::new();
        for Discarded {
            checkpoint,
            mut files,
        } in discarded
        {
            tracing::debug!(id = checkpoint.id(), "discarding a checkpoint");
            let name = checkpoint.name();
            files.extend([StoredFile::Metadata(name), StoredFile::Committed(name)]);
            if self.published.remove(&name) {
                files.push(StoredFile::Published(name));
            }
            errors.extend(self.delete(files).await);
            self.settings.notify_discarded(&checkpoint);
        }
        // A checkpoint that couldn't be deleted may yet be restored, and then needs its seeks.
        if errors.is_empty() && !self.seeks.is_empty() {
            let retained = &self.retained;
            let spent = self
                .seeks
                .extract_if(.., |name| !retained.needs(&StoredFile::Seek(*name)));
            let spent: Vec<_> = spent.map(StoredFile::Seek).collect();
            errors = self.delete(spent).await;
        }
        errors
    }

    /// Metadata goes first, so that a crash leaves orphans and no damaged checkpoint.
    async fn delete(&self, files: Vec<StoredFile>) -> Vec<Error> {
        let is_metadata = |file: &StoredFile| matches!(file, StoredFile::Metadata(_));
        let (metadata, rest) = files.into_iter().partition(is_metadata);
        let deleting = self.settings.in_time(async {
            let mut errors = self.directory.delete(metadata).await;
            errors.extend(self.directory.delete(rest).await);
            Ok(errors)
        });
        deleting.await.unwrap_or_else(|late| vec![late])
    }
}

impl fmt::Debug for CheckpointCoordinator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CheckpointCoordinator")
            .field("location", &self.directory.location())
            .field("statistics", &self.statistics)
            .finish_non_exhaustive()
    }
}
