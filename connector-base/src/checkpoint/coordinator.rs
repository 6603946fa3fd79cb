//! Takes checkpoints, one at a time, and decides what is kept.

use std::fmt;

use bytes::Bytes;
use bytesize::ByteSize;
use tokio::time::Instant;

use super::{
    Authority, Checkpoints, CompletedCheckpoint, JobEnd, PendingCheckpoint, RestoredCheckpoint,
    catalog::{Catalog, Pointer},
    claim::{self, Claim},
    format::{CHECKPOINTS, Metadata, Name, OWNERS, SAVEPOINTS, STATE, StoredFile},
    place::{Place, report, retry},
    recovery::Recovery,
    retention::{CompletedCheckpointStore, Discarded},
    savepoint,
    upload::{self, Base},
};
use crate::{Error, ErrorKind, Result};

/// What has become of a job's checkpoints since it started.
#[derive(Debug, Clone, Default)]
pub struct CheckpointStatistics {
    completed: u64,
    failed: u64,
    last: Option<CompletedCheckpoint>,
    restored: Option<CompletedCheckpoint>,
}

impl CheckpointStatistics {
    /// How many have completed.
    pub fn completed(&self) -> u64 {
        self.completed
    }

    /// How many have failed.
    pub fn failed(&self) -> u64 {
        self.failed
    }

    /// The one that completed last.
    pub fn last(&self) -> Option<&CompletedCheckpoint> {
        self.last.as_ref()
    }

    /// The one that the job was restored from.
    pub fn restored(&self) -> Option<&CompletedCheckpoint> {
        self.restored.as_ref()
    }
}

/// Stores named state in checkpoints, for a host that decides when they are cut. It needs Tokio.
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
    place: Place,
    claim: Claim,
    job: String,
    origin: Option<String>,
    last_id: u64,
    last_ended: Instant,
    base: Option<Base>,
    retained: CompletedCheckpointStore,
    /// What earlier generations left. It goes once a checkpoint of ours outranks all of theirs.
    orphans: Vec<StoredFile>,
    failures_in_a_row: u32,
    statistics: CheckpointStatistics,
}

/// A checkpoint that is stored, and not yet counted as completed.
pub(crate) struct Stored(Base);

impl Stored {
    pub(crate) fn marker(&self) -> String {
        self.0.checkpoint.marker()
    }
}

impl CheckpointCoordinator {
    /// Takes the location over, which fences any job still running on it, and finds the checkpoint
    /// to restore. There is none only for a new job: damage is never taken for that.
    pub async fn open(settings: Checkpoints) -> Result<(Self, Option<RestoredCheckpoint>)> {
        let mut coordinator = Self::claim(settings).await?;
        let restored = coordinator.restore(Authority::Store).await?;
        Ok((coordinator, restored))
    }

    /// Waits until the interval has passed since the last checkpoint ended. Cancel-safe.
    pub async fn due(&self) {
        self.timer().await;
    }

    pub(crate) fn timer(&self) -> tokio::time::Sleep {
        let waited = self.last_ended.elapsed();
        tokio::time::sleep(self.settings.interval.saturating_sub(waited))
    }

    /// Begins a checkpoint, and asks the hooks for their state.
    pub async fn trigger(&mut self) -> PendingCheckpoint {
        self.last_id += 1;
        let mut pending = PendingCheckpoint::new(self.claim.name(self.last_id));
        for (name, hook) in &self.settings.hooks {
            match self.settings.in_time(hook.snapshot(pending.id())).await {
                Ok(state) => drop(pending.hooks.insert(name.clone(), state)),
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
        let Some(last) = &self.statistics.last else {
            let message = "complete a checkpoint before asking for a savepoint";
            return Err(Error::new(ErrorKind::Config, message));
        };
        savepoint::save(&self.settings, &self.place, last).await
    }

    /// The counts so far.
    pub fn statistics(&self) -> &CheckpointStatistics {
        &self.statistics
    }

    /// Discards the checkpoints whose properties say so for this end. It goes on past errors, and
    /// reports all of them. Dropping the coordinator keeps everything.
    pub async fn close(mut self, end: JobEnd) -> Result<()> {
        self.end(end).await
    }

    pub(crate) async fn end(&mut self, end: JobEnd) -> Result<()> {
        let discarded = self.retained.end(end);
        if discarded.is_empty() {
            return Ok(());
        }
        self.claim.check().await?;
        self.discard(discarded).await
    }

    /// Takes the location over and lists it, before a transactional sink is asked for its commit.
    pub(crate) async fn claim(settings: Checkpoints) -> Result<Self> {
        settings.validate()?;
        let place = Place::new(settings.backend.storage()?);
        let mut coordinator = Self {
            claim: Claim::take(&place).await?,
            settings,
            place,
            job: format!("{:016x}{:016x}", claim::random(), claim::random()),
            origin: None,
            last_id: 0,
            last_ended: Instant::now(),
            base: None,
            retained: CompletedCheckpointStore::default(),
            orphans: Vec::new(),
            failures_in_a_row: 0,
            statistics: CheckpointStatistics::default(),
        };
        coordinator.survey().await?;
        Ok(coordinator)
    }

    /// The same for a restore within the process. It fails as `Fenced` if another has taken over.
    pub(crate) async fn reclaim(&mut self) -> Result<()> {
        self.claim.renew().await?;
        self.survey().await
    }

    async fn survey(&mut self) -> Result<()> {
        if let Err(error) = self.place.storage.clean().await {
            tracing::warn!("unfinished files remain: {error:#}");
        }
        let mut files = savepoint::unfinished(self.place.list(SAVEPOINTS).await?);
        for folder in [CHECKPOINTS, STATE, OWNERS] {
            files.extend(self.place.list(folder).await?);
        }
        files.retain(|file| file.generation() < self.claim.generation);
        self.orphans = files;
        Ok(())
    }

    pub(crate) async fn restore(
        &mut self,
        authority: Authority<'_>,
    ) -> Result<Option<RestoredCheckpoint>> {
        let pointer = self.settings.restore_from.as_deref();
        let pointer = pointer.map(|it| Pointer::parse(it, &self.settings.backend, &self.place));
        let pointer = pointer.transpose()?;
        let catalog = Catalog::read(&self.place).await?;
        let recovery = Recovery {
            place: &self.place,
            catalog: &catalog,
            pointer: pointer.as_ref(),
        };
        let restored = recovery.choose(authority).await;
        // If another has taken over, what we saw may have been its work in progress.
        self.claim.check().await?;
        let restored = restored?;
        self.restore_hooks(restored.as_ref()).await?;
        self.rebuild(&catalog, restored.as_ref());
        Ok(restored)
    }

    async fn restore_hooks(&self, restored: Option<&RestoredCheckpoint>) -> Result<()> {
        let hooks = &self.settings.hooks;
        let stored = restored.iter().flat_map(|it| it.checkpoint().hook_states());
        let gone = stored.filter(|(name, size)| size.as_u64() > 0 && !hooks.contains_key(*name));
        let gone: Vec<_> = gone.map(|(name, _)| format!("the hook {name:?}")).collect();
        self.settings.drop_state(&gone)?;
        for (name, hook) in hooks {
            let state = match restored {
                Some(it) => it.whole(it.checkpoint().stored.hooks.get(name)).await?,
                None => None,
            };
            let result = self.settings.in_time(hook.restore(state)).await;
            result.map_err(|error| error.context(format!("hook {name:?}")))?;
        }
        Ok(())
    }

    fn rebuild(&mut self, catalog: &Catalog, restored: Option<&RestoredCheckpoint>) {
        let checkpoint = restored.map(RestoredCheckpoint::checkpoint);
        let names = catalog.entries.keys().copied();
        let names = names.chain(checkpoint.map(CompletedCheckpoint::name));
        self.last_id = names.map(|name| name.id).fold(self.last_id, u64::max);
        self.last_ended = Instant::now();
        self.statistics.restored = checkpoint.cloned();
        self.origin = restored.and_then(|it| it.adopted_from.clone());
        // An adopted checkpoint's files aren't ours to share, or to delete.
        let own = checkpoint.filter(|_| self.origin.is_none());
        self.base = own.cloned().map(Base::restored);
        self.retained = CompletedCheckpointStore::default();
        for other in catalog.completed() {
            let is_older = own.is_none_or(|own| other.name() < own.name());
            let is_own = own.is_some_and(|own| other.name() == own.name());
            if is_older || (other.is_savepoint() && !is_own) {
                self.retained.add(other.clone());
            }
        }
        if let Some(own) = own {
            self.job.clone_from(&own.stored.job);
            self.origin.clone_from(&own.stored.origin);
            self.retained.add(own.clone());
        }
        self.orphans.retain(|file| !self.retained.needs(file));
    }

    /// Stores a checkpoint. A provisional one counts only once a sink has committed its name.
    pub(crate) async fn store(
        &mut self,
        pending: PendingCheckpoint,
        provisional: bool,
    ) -> Result<Stored> {
        let (name, mut written) = (pending.name, Vec::new());
        let storing = self.write(pending, provisional, &mut written);
        let mut error = match self.settings.in_time(storing).await {
            Ok(stored) => return Ok(stored),
            Err(error) => error,
        };
        if error.kind() != ErrorKind::Fenced {
            match self.settings.in_time(self.undo(name, written)).await {
                Err(fenced) if fenced.kind() == ErrorKind::Fenced => error = fenced,
                Err(error) => tracing::warn!("{error:#}"),
                Ok(()) => {}
            }
        }
        Err(self.abort(name.id, error))
    }

    async fn write(
        &self,
        mut pending: PendingCheckpoint,
        provisional: bool,
        written: &mut Vec<StoredFile>,
    ) -> Result<Stored> {
        if let Some(error) = pending.failure.take() {
            return Err(error);
        }
        let (name, timestamp, started) = (pending.name, pending.timestamp, pending.started);
        let last = self.statistics.last.as_ref();
        if name != self.claim.name(name.id) || last.is_some_and(|last| last.name() > name) {
            let message = "a later checkpoint has completed, or another coordinator triggered it";
            return Err(Error::new(ErrorKind::Config, message));
        }
        let uploaded = upload::upload(&self.place, pending, self.base.clone(), written).await?;
        retry(|| self.claim.check()).await?;
        let metadata = Metadata {
            job: self.job.clone(),
            name,
            timestamp,
            duration_ms: crate::time::millis(started.elapsed()).unsigned_abs(),
            properties: self.settings.properties,
            provisional,
            origin: self.origin.clone(),
            operators: uploaded.operators,
            hooks: uploaded.hooks,
        };
        let encoded = metadata.encode()?;
        let checkpoint = CompletedCheckpoint::new(&self.place, metadata, encoded.clone());
        self.check_size(checkpoint.size())?;
        let file = StoredFile::Metadata(name);
        self.place.write(&file, encoded).await?;
        retry(|| self.claim.check()).await?;
        let versions = uploaded.versions;
        Ok(Stored(Base {
            checkpoint,
            versions,
        }))
    }

    fn check_size(&self, size: ByteSize) -> Result<()> {
        let Some(max) = self.place.storage.max_size().filter(|max| size > *max) else {
            return Ok(());
        };
        let message = format!(
            "it takes {size} ({} bytes), over the backend's maximum of {max} ({} bytes): raise \
             that, or keep checkpoints in files",
            size.as_u64(),
            max.as_u64()
        );
        Err(Error::new(ErrorKind::TooLarge, message))
    }

    /// The files go only if no later owner can have seen the metadata.
    async fn undo(&self, name: Name, written: Vec<StoredFile>) -> Result<()> {
        let what = format!("discarding the failed checkpoint {}", name.id);
        let metadata = vec![StoredFile::Metadata(name)];
        let errors = self.place.delete(metadata).await;
        self.claim.check().await?;
        report(&what, errors)?;
        report(&what, self.place.delete(written).await)
    }

    fn abort(&mut self, id: u64, error: Error) -> Error {
        let error = error.context(format!("checkpoint {id} failed"));
        self.last_ended = Instant::now();
        self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
        self.statistics.failed += 1;
        metrics::counter!("connector_checkpoints_failed_total").increment(1);
        (self.settings.on_abort)(id, &error);
        error
    }

    /// Counts a stored checkpoint whose commit failed. It stays, since the commit may have happened.
    pub(crate) fn abandon(&mut self, stored: &Stored, error: Error) -> Error {
        self.abort(stored.0.checkpoint.id(), error)
    }

    pub(crate) fn tolerate(&self, error: Error) -> Result<()> {
        let too_many = self.failures_in_a_row > self.settings.tolerated_failures;
        if too_many || error.kind() == ErrorKind::Fenced {
            return Err(error);
        }
        tracing::warn!("{error:#}; the last completed checkpoint stands");
        Ok(())
    }

    /// Records that a transactional sink has committed the checkpoint.
    pub(crate) async fn confirm(&self, stored: &Stored) -> Result<()> {
        let file = StoredFile::Committed(stored.0.checkpoint.name());
        let written = self.place.write(&file, Bytes::new());
        self.settings.in_time(written).await
    }

    /// Completes a stored checkpoint. All that this deletes is named, and older than it.
    pub(crate) async fn accept(&mut self, Stored(base): Stored) -> CompletedCheckpoint {
        let checkpoint = base.checkpoint.clone();
        self.base = Some(base);
        self.retained.add(checkpoint.clone());
        self.failures_in_a_row = 0;
        self.statistics.completed += 1;
        self.statistics.last = Some(checkpoint.clone());
        metrics::counter!("connector_checkpoints_completed_total").increment(1);
        metrics::gauge!("connector_checkpoint_duration_seconds").set(checkpoint.duration());
        metrics::gauge!("connector_checkpoint_size_bytes").set(checkpoint.size().as_u64() as f64);
        (self.settings.on_complete)(&checkpoint);

        let subsumed = self.retained.subsume(self.settings.retain);
        let orphans = std::mem::take(&mut self.orphans);
        let swept = async { report("deleting orphans", self.place.delete(orphans).await) };
        let swept = self.settings.in_time(swept).await;
        for error in [swept, self.discard(subsumed).await] {
            if let Err(error) = error {
                tracing::warn!("{error:#}; the next start deletes what is left");
            }
        }
        self.last_ended = Instant::now();
        checkpoint
    }

    async fn discard(&self, discarded: Vec<Discarded>) -> Result<()> {
        let mut errors = Vec::new();
        for Discarded {
            checkpoint,
            mut files,
        } in discarded
        {
            // The metadata goes first, so that a crash leaves orphans and no damaged checkpoint.
            let metadata = vec![StoredFile::Metadata(checkpoint.name())];
            files.push(StoredFile::Committed(checkpoint.name()));
            for files in [metadata, files] {
                let deleted = async { Ok(self.place.delete(files).await) };
                let failures = self.settings.in_time(deleted).await;
                errors.extend(failures.unwrap_or_else(|late| vec![late]));
            }
            (self.settings.on_discard)(&checkpoint);
        }
        report("discarding checkpoints", errors)
    }
}

impl fmt::Debug for CheckpointCoordinator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CheckpointCoordinator")
            .field("location", &self.place.location())
            .field("statistics", &self.statistics)
            .finish_non_exhaustive()
    }
}
