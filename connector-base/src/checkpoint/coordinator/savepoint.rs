//! A savepoint is a copy of a checkpoint, in a folder that holds all that it needs.

use std::collections::BTreeSet;

use bytes::Bytes;
use bytesize::ByteSize;
use futures::{StreamExt, TryStreamExt, stream};

use crate::{
    Error, ErrorKind, Result,
    checkpoint::{CheckpointProperties, Checkpoints, CompletedCheckpoint, format::Metadata},
    storage::{CONCURRENCY, Directory, FileRef, STATE, StoredFile, combine_errors, with_retries},
};

/// Copies `checkpoint`, unless it has been saved before.
pub(in crate::checkpoint) async fn save(
    settings: &Checkpoints,
    directory: &Directory,
    checkpoint: &CompletedCheckpoint,
) -> Result<CompletedCheckpoint> {
    if !directory.storage().is_durable() {
        let message = "a savepoint needs a backend that outlives the process";
        return Err(Error::new(ErrorKind::Config, message));
    }
    let target = directory.savepoint(checkpoint.name());
    let metadata = Metadata {
        properties: CheckpointProperties::SAVEPOINT,
        provisional: false,
        ..checkpoint.metadata().clone()
    };
    let encoded = metadata.encode()?;
    let size = ByteSize::b(encoded.len() as u64);
    let existing = target
        .read(&StoredFile::Metadata(metadata.name), size)
        .await?;
    if existing.is_none() {
        let copying = copy(directory, &target, &metadata, encoded.clone());
        if let Err(error) = settings.in_time(copying).await {
            if let Err(error) = settings.in_time(undo(&target, &metadata)).await {
                tracing::warn!("a savepoint failed, and {error:#}");
            }
            return Err(error.context("the savepoint failed"));
        }
    }
    Ok(CompletedCheckpoint::new(&target, metadata, encoded))
}

/// The metadata goes last, so that a savepoint exists only once it is whole.
async fn copy(from: &Directory, to: &Directory, metadata: &Metadata, encoded: Bytes) -> Result<()> {
    let files: Vec<FileRef> = metadata.files().copied().collect();
    let copy_file = |file: FileRef| async move {
        let contents = with_retries(|| from.read_state(file)).await?;
        to.write(&file.path(), contents).await
    };
    let copies = stream::iter(files).map(copy_file);
    copies
        .buffer_unordered(CONCURRENCY)
        .try_collect::<()>()
        .await?;
    to.write(&StoredFile::Metadata(metadata.name), encoded)
        .await?;
    if metadata.files().next().is_none() {
        return Ok(());
    }
    // A job that started meanwhile has taken the files for what a crash left, and may have deleted them.
    let stored = to.list(STATE).await?;
    let is_stored = |file: &FileRef| stored.binary_search(&file.path()).is_ok();
    if !metadata.files().all(is_stored) {
        let message = "its files were deleted while they were copied";
        return Err(Error::new(ErrorKind::CorruptState, message));
    }
    Ok(())
}

async fn undo(target: &Directory, metadata: &Metadata) -> Result<()> {
    let mut files = vec![StoredFile::Metadata(metadata.name)];
    files.extend(metadata.files().map(FileRef::path));
    combine_errors("undoing it", target.delete(files).await)
}

/// Those of `files` that belong to savepoints which a crash kept from being finished.
pub(super) fn unfinished(mut files: Vec<StoredFile>) -> Vec<StoredFile> {
    let finished: BTreeSet<_> = files
        .iter()
        .filter_map(StoredFile::finished_savepoint)
        .collect();
    files.retain(|file| matches!(file, StoredFile::Savepoint(name, _) if !finished.contains(name)));
    files
}
