//! The counts of a job's checkpoints, which also go to its metrics.

use crate::checkpoint::CompletedCheckpoint;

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

    pub(super) fn count_completed(&mut self, checkpoint: &CompletedCheckpoint) {
        self.completed += 1;
        self.last = Some(checkpoint.clone());
        metrics::counter!("connector_checkpoints_completed_total").increment(1);
        // A series that began at the first failure would hide that one from `increase`.
        metrics::counter!("connector_checkpoints_failed_total").increment(0);
        metrics::gauge!("connector_checkpoint_duration_seconds").set(checkpoint.duration());
        metrics::gauge!("connector_checkpoint_size_bytes").set(checkpoint.size().as_u64() as f64);
    }

    pub(super) fn count_failed(&mut self) {
        self.failed += 1;
        metrics::counter!("connector_checkpoints_failed_total").increment(1);
    }

    pub(super) fn set_restored(&mut self, checkpoint: Option<CompletedCheckpoint>) {
        self.restored = checkpoint;
    }
}
