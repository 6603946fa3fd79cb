//! Takes a job back to its last checkpoint.
//!
//! A start has two halves. The first only reads: it checks the outputs against the checkpoint that
//! seems to be the last, and has the host load that. Whatever it refuses leaves a running copy of the
//! job alone. The second claims the location, fences older writers, loads again if the last checkpoint
//! turns out to be another, and only then tells the sinks to go back to it.

use super::{
    Load, RestorePoint,
    inspected::{CheckedOutputs, InspectedOutputs},
};
use crate::{
    Error, ErrorKind, Result,
    checkpoint::{
        CheckpointCoordinator, Checkpoints, RestoredCheckpoint,
        coordinator::{Fence, Pulse},
        recovery::{Authority, Recovery},
    },
    config::Setting,
    sink::Output,
};

/// The job's hold on its location. It lasts from the first start to the job's end.
pub(super) struct Ownership {
    pub(super) coordinator: CheckpointCoordinator,
    pub(super) pulse: Pulse,
    /// What the first rehearsal found: see [`CheckedOutputs::has_new_transaction`]. A standby has
    /// its claim before it knows.
    has_new_transaction: Option<bool>,
}

impl Ownership {
    /// Starts the heartbeats of a coordinator that has just claimed its location.
    pub(super) fn new(coordinator: CheckpointCoordinator) -> Result<Self> {
        Ok(Self {
            pulse: coordinator.start_pulse()?,
            coordinator,
            has_new_transaction: None,
        })
    }

    pub(super) fn fence(&self) -> Fence {
        self.pulse.fence()
    }
}

/// A job that is back at its checkpoint.
pub(super) struct Started<T> {
    pub(super) loaded: T,
    pub(super) outputs: Vec<Output>,
    /// Whether the transaction's id has ever committed.
    pub(super) has_committed: bool,
    pub(super) publishes: bool,
}

/// A restore point that both the outputs and the host have accepted.
struct Accepted<T> {
    point: RestorePoint,
    outputs: CheckedOutputs,
    loaded: T,
}

/// What was accepted before the claim. The host may have put its loading off.
type Rehearsal<T> = Accepted<Option<T>>;

impl<T> Rehearsal<T> {
    /// What was loaded, if that is the checkpoint `restored`.
    fn confirm(self, restored: Option<&RestoredCheckpoint>) -> Option<Accepted<T>> {
        if !self.point.is_at(restored) {
            return None;
        }
        Some(Accepted {
            point: self.point,
            outputs: self.outputs,
            loaded: self.loaded?,
        })
    }
}

pub(super) struct Start<'a, L> {
    outputs: InspectedOutputs,
    host: &'a mut L,
}

impl<'a, L: Load> Start<'a, L> {
    pub(super) fn new(outputs: InspectedOutputs, host: &'a mut L) -> Self {
        Self { outputs, host }
    }

    pub(super) async fn without_checkpoints(mut self) -> Result<Started<L::Loaded>> {
        let point = RestorePoint::new(None, None, None, self.outputs.identities());
        let (outputs, loaded) = self.load(&point).await?;
        Ok(Started {
            loaded,
            outputs: outputs.open(false).await?,
            has_committed: false,
            publishes: false,
        })
    }

    /// For a member of a shared job, which has no checkpoints even with a transaction.
    pub(super) async fn in_group(mut self) -> Result<Started<L::Loaded>> {
        if self.outputs.any_publishes() {
            let message = format!(
                "an output shows its records only once a checkpoint covers them, and a shared job \
                 has no checkpoints, so a crash would lose records: use checkpoints and {} in \
                 place of {}",
                Setting::new("standby"),
                Setting::new("share")
            );
            return Err(Error::new(ErrorKind::Config, message));
        }
        let point = RestorePoint::new(None, None, None, self.outputs.identities());
        let (outputs, loaded) = self.load(&point).await?;
        if let Some(transaction) = self.outputs.transaction() {
            // This aborts what the member has left open. The group's rows say what was committed.
            transaction.recover().await?;
        }
        Ok(Started {
            loaded,
            outputs: outputs.open(false).await?,
            has_committed: false,
            publishes: false,
        })
    }

    /// The first half alone, for a standby that is about to wait.
    pub(super) async fn check(mut self, settings: &Checkpoints) -> Result<()> {
        self.check_transaction(settings)?;
        let new_id = CheckpointCoordinator::new_job_id();
        self.rehearse(settings, &new_id).await?;
        Ok(())
    }

    fn check_transaction(&self, settings: &Checkpoints) -> Result<()> {
        match self.outputs.transaction() {
            Some(transaction) => settings.check_exactly_once(transaction.transaction_timeout()),
            None => Ok(()),
        }
    }

    /// `ownership` is filled in as soon as the location is claimed, even if the start then fails.
    pub(super) async fn with_checkpoints(
        mut self,
        settings: &Checkpoints,
        ownership: &mut Option<Ownership>,
    ) -> Result<Started<L::Loaded>> {
        self.check_transaction(settings)?;
        let mut rehearsal = None;
        let ownership = if let Some(ownership) = ownership {
            if ownership.has_new_transaction.is_some() {
                ownership.coordinator.reclaim().await?;
            } else {
                // What a standby checked before its wait is out of date by now.
                let new_id = ownership.coordinator.job_id().unwrap_or_default();
                let new_id = new_id.to_owned();
                rehearsal = self.rehearse(settings, &new_id).await?;
            }
            ownership
        } else {
            let new_id = CheckpointCoordinator::new_job_id();
            rehearsal = self.rehearse(settings, &new_id).await?;
            let coordinator = CheckpointCoordinator::claim(settings.clone(), new_id).await?;
            ownership.insert(Ownership::new(coordinator)?)
        };
        let is_found_new = rehearsal
            .as_ref()
            .is_some_and(|rehearsal| rehearsal.outputs.has_new_transaction());
        let has_new_transaction = *ownership.has_new_transaction.get_or_insert(is_found_new);

        let mut marker = None;
        let mut authority = Authority::Storage;
        if let Some(transaction) = self.outputs.transaction() {
            marker = transaction.recover().await?;
            // A new transactional id knows nothing of the commits that the old one made.
            if marker.is_some() || !has_new_transaction {
                authority = Authority::Sink(marker.as_deref());
            }
        }
        let coordinator = &mut ownership.coordinator;
        let restored = coordinator.restore(authority).await?;
        let confirmed = rehearsal.and_then(|rehearsal| rehearsal.confirm(restored.as_ref()));
        let accepted = match confirmed {
            Some(accepted) => accepted,
            None => {
                tracing::debug!("loading the checkpoint that was found after the claim");
                let identities = self.outputs.identities();
                let point =
                    RestorePoint::new(Some(settings), restored, coordinator.job_id(), identities);
                let (outputs, loaded) = self.load(&point).await?;
                Accepted {
                    point,
                    outputs,
                    loaded,
                }
            }
        };

        let publishes = self.outputs.any_publishes() || self.host.has_publishing_sinks();
        if let Some(restored) = accepted.point.checkpoint() {
            tracing::info!("resuming from checkpoint {}", restored.checkpoint().id());
            if restored.is_moved() {
                tracing::info!("starting at the positions that a seek has set");
            }
            // Opening the sinks tells them of its commit again, and perhaps for the first time.
            if publishes && !restored.is_adopted() {
                coordinator.mark_published(restored.checkpoint()).await?;
            }
        }
        let has_committed = marker.is_some();
        Ok(Started {
            loaded: accepted.loaded,
            outputs: accepted.outputs.open(has_committed).await?,
            has_committed,
            publishes,
        })
    }

    /// Loads what seems to be the last checkpoint, and changes nothing. It gives `None` if that
    /// checkpoint is damaged, or a running job has deleted it meanwhile.
    async fn rehearse(
        &mut self,
        settings: &Checkpoints,
        new_id: &str,
    ) -> Result<Option<Rehearsal<L::Loaded>>> {
        let checkpoint = CheckpointCoordinator::preview(settings).await?;
        let is_new_start = checkpoint
            .as_ref()
            .is_none_or(RestoredCheckpoint::is_adopted);
        if is_new_start
            && let Some(transaction) = self.outputs.transaction()
            && let Some(marker) = transaction.peek().await?
        {
            let recovery = Recovery::look(settings).await?;
            recovery.check_new_start(&marker).await?;
        }
        let job_id = match &checkpoint {
            Some(own) if !is_new_start => own.checkpoint().job_id().to_owned(),
            _ => new_id.to_owned(),
        };
        let is_durable = settings.backend().storage()?.is_durable();
        let job_id = is_durable.then_some(job_id.as_str());
        let point = RestorePoint::new(
            Some(settings),
            checkpoint,
            job_id,
            self.outputs.identities(),
        );
        let error = match self.try_out(&point).await {
            Ok((outputs, loaded)) => {
                return Ok(Some(Accepted {
                    point,
                    outputs,
                    loaded,
                }));
            }
            Err(error) => error,
        };
        let Some(checkpoint) = point.checkpoint() else {
            return Err(error);
        };
        checkpoint.excuse(error).await?;
        tracing::debug!(
            "the last checkpoint is damaged or gone, so it can't be tried before the claim"
        );
        self.host.check_sources().await?;
        Ok(None)
    }

    /// As [`load`](Self::load), before the claim.
    async fn try_out(
        &mut self,
        point: &RestorePoint,
    ) -> Result<(CheckedOutputs, Option<L::Loaded>)> {
        let outputs = self.outputs.check(point).await?;
        let loaded = self.host.rehearse(point).await?;
        Ok((outputs, loaded))
    }

    /// Does all that can refuse a checkpoint, and changes nothing outside the process.
    async fn load(&mut self, point: &RestorePoint) -> Result<(CheckedOutputs, L::Loaded)> {
        let outputs = self.outputs.check(point).await?;
        let loaded = self.host.load(point).await?;
        Ok((outputs, loaded))
    }
}
