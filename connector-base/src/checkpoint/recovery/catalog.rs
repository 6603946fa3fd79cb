//! What a location holds.

use std::collections::{BTreeMap, BTreeSet};

use super::{RestoredCheckpoint, Seeks};
use crate::{
    Error, ErrorKind, Result,
    checkpoint::{
        CompletedCheckpoint,
        format::{MAX_METADATA, Metadata, Unreadable},
    },
    state::AnyBackend,
    storage::{CHECKPOINTS, Directory, Name, SAVEPOINTS, StoredFile},
};

/// The checkpoints and savepoints at a location, oldest first.
///
/// This changes nothing, so a job may be running there. One whose metadata is damaged is left out
/// with a warning, and is an error if it leaves nothing to list.
pub async fn list(location: impl Into<AnyBackend>) -> Result<Vec<CompletedCheckpoint>> {
    let directory = Directory::new(location.into().storage()?);
    let mut catalogs = vec![Catalog::read(&directory).await?];
    for file in directory.list(SAVEPOINTS).await? {
        if let Some(name) = file.finished_savepoint() {
            catalogs.push(Catalog::read(&directory.savepoint(name)).await?);
        }
    }
    let completed = catalogs.iter().flat_map(Catalog::completed);
    let mut completed: Vec<_> = completed.cloned().collect();
    completed.sort_by_key(CompletedCheckpoint::name);
    let entries = catalogs.iter().flat_map(|catalog| catalog.entries.values());
    for damage in entries.filter_map(|entry| entry.as_ref().err()) {
        if completed.is_empty() {
            return Err(damage.clone());
        }
        tracing::warn!("{damage:#}");
    }
    Ok(completed)
}

/// The metadata at one location.
#[derive(Default)]
pub(in crate::checkpoint) struct Catalog {
    /// Each checkpoint, or what is wrong with it.
    entries: BTreeMap<Name, Result<CompletedCheckpoint>>,
    committed: BTreeSet<Name>,
    published: BTreeSet<Name>,
    seeks: Seeks,
}

impl Catalog {
    /// Fails if the storage does, or if any checkpoint has a newer format.
    pub(in crate::checkpoint) async fn read(directory: &Directory) -> Result<Self> {
        let mut catalog = Self::default();
        for file in directory.list(CHECKPOINTS).await? {
            match file {
                StoredFile::Committed(name) => {
                    catalog.committed.insert(name);
                }
                StoredFile::Published(name) => {
                    catalog.published.insert(name);
                }
                StoredFile::Seek(name) => {
                    if let Some(contents) = directory.read(&file, MAX_METADATA).await? {
                        catalog.seeks.insert(name, contents);
                    }
                }
                StoredFile::Metadata(name) => {
                    // A running job may have discarded it since the listing.
                    if let Some(entry) = load(directory, name).await? {
                        catalog.entries.insert(name, entry);
                    }
                }
                _ => {}
            }
        }
        Ok(catalog)
    }

    /// Each checkpoint, or what is wrong with it.
    pub(super) fn entries(&self) -> &BTreeMap<Name, Result<CompletedCheckpoint>> {
        &self.entries
    }

    pub(super) fn seeks(&self) -> &Seeks {
        &self.seeks
    }

    pub(in crate::checkpoint) fn seek_names(&self) -> Vec<Name> {
        self.seeks.names().collect()
    }

    /// The newest completed checkpoint of `directory`, with the seeks since. Its files have not
    /// been checked. Newer ones that are damaged are passed over with a warning.
    pub(in crate::checkpoint) fn newest(
        &self,
        directory: &Directory,
    ) -> Result<RestoredCheckpoint> {
        let mut damage = Vec::new();
        for entry in self.entries.values().rev() {
            match entry {
                Ok(checkpoint) if self.is_completed(checkpoint) => {
                    for error in damage {
                        tracing::warn!("{error:#}");
                    }
                    let newest = RestoredCheckpoint::unchecked(directory, checkpoint.clone(), None);
                    return Ok(newest.moved_by(&self.seeks));
                }
                Ok(_) => {}
                Err(error) => damage.push(error),
            }
        }
        if let Some(&error) = damage.first() {
            return Err(error.clone());
        }
        let message = format!(
            "there is no completed checkpoint at {}",
            directory.location()
        );
        Err(Error::new(ErrorKind::NotFound, message))
    }

    pub(in crate::checkpoint) fn highest_id(&self) -> u64 {
        self.entries.keys().map(|name| name.id).max().unwrap_or(0)
    }

    /// The checkpoints that are marked as published.
    pub(in crate::checkpoint) fn published(&self) -> &BTreeSet<Name> {
        &self.published
    }

    /// The newest checkpoint that a transactional sink is known to have committed.
    pub(super) fn last_committed(&self) -> Option<Name> {
        self.committed.last().copied()
    }

    /// The newest checkpoint whose records a sink has shown to its readers for good, by a
    /// transaction or by publishing them. No restore may go behind it.
    pub(super) fn floor(&self) -> Option<Name> {
        self.last_committed().max(self.published.last().copied())
    }

    pub(super) fn is_completed(&self, checkpoint: &CompletedCheckpoint) -> bool {
        !checkpoint.metadata().provisional || self.committed.contains(&checkpoint.name())
    }

    /// Those that can be read and aren't waiting for a commit, oldest first.
    pub(in crate::checkpoint) fn completed(
        &self,
    ) -> impl DoubleEndedIterator<Item = &CompletedCheckpoint> {
        let readable = self.entries.values().flatten();
        readable.filter(|checkpoint| self.is_completed(checkpoint))
    }
}

/// Gives `None` if the checkpoint is gone, and an inner error if it is damaged.
async fn load(directory: &Directory, name: Name) -> Result<Option<Result<CompletedCheckpoint>>> {
    let unreadable = match directory
        .read(&StoredFile::Metadata(name), MAX_METADATA)
        .await
    {
        Ok(None) => return Ok(None),
        Ok(Some(bytes)) => match Metadata::decode(&bytes) {
            Ok(metadata) if metadata.name == name => {
                return Ok(Some(Ok(CompletedCheckpoint::new(
                    directory, metadata, bytes,
                ))));
            }
            Ok(metadata) => Unreadable::Damaged(format!("it is a copy of {}", metadata.name)),
            Err(unreadable) => unreadable,
        },
        Err(error) if error.kind() == ErrorKind::TooLarge => {
            Unreadable::Damaged(format!("its metadata is over the limit of {MAX_METADATA}"))
        }
        Err(error) => return Err(error),
    };
    let is_newer = matches!(unreadable, Unreadable::Newer(_));
    let error = unreadable.into_error(&directory.pointer(name));
    if is_newer {
        return Err(error);
    }
    Ok(Some(Err(error)))
}
