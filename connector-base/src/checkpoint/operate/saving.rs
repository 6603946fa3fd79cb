//! A savepoint that is taken from outside the job.

use std::time::Duration;

use super::newest::with_newest;
use crate::{
    Result,
    checkpoint::{Checkpoints, CompletedCheckpoint, coordinator::save},
    state::AnyBackend,
    storage::Directory,
};

/// Copies the newest checkpoint at a location to a savepoint there, as it was stored: a
/// [seek](super::Seek) that no run has applied yet is no part of it. A job may be running there.
///
/// It fails if the job keeps discarding checkpoints faster than they can be copied. Then
/// [retain](Checkpoints::retain) more, or ask the job itself for a savepoint.
///
/// It tries up to eight times, each time with the checkpoint that is then the newest.
pub async fn savepoint(location: impl Into<AnyBackend>) -> Result<CompletedCheckpoint> {
    let settings = &Checkpoints::new(location, Duration::MAX);
    let directory = &Directory::new(settings.backend().storage()?);
    with_newest(directory, |newest| async move {
        keep(settings, directory, newest.checkpoint()).await
    })
    .await
}

/// A savepoint with the contents of `checkpoint`, which may be one itself.
pub(super) async fn keep(
    settings: &Checkpoints,
    directory: &Directory,
    checkpoint: &CompletedCheckpoint,
) -> Result<CompletedCheckpoint> {
    if checkpoint.is_savepoint() {
        return Ok(checkpoint.clone());
    }
    save(settings, directory, checkpoint).await
}
