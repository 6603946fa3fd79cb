//! The seeks that were made after a checkpoint, which every restore of it applies.
//!
//! A seek claims the location, so its name outranks all checkpoints before it, and those of the next
//! run outrank its own. Whichever checkpoint a restore chooses, it has the move already or is given
//! it now, so no crash can apply it twice or not at all.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::{
    Error, Result,
    source::{Moves, Snapshot},
    storage::{Directory, Name, StoredFile},
};

/// The files of some seeks, oldest first.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Seeks(BTreeMap<Name, Bytes>);

impl Seeks {
    pub(super) fn insert(&mut self, name: Name, contents: Bytes) {
        self.0.insert(name, contents);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn names(&self) -> impl Iterator<Item = Name> {
        self.0.keys().copied()
    }

    /// Those that `checkpoint` doesn't include.
    pub(super) fn after(&self, checkpoint: Name) -> Self {
        Self(self.0.clone().split_off(&checkpoint))
    }

    /// Moves the stored `positions` of a checkpoint in `directory`.
    pub(super) fn apply(&self, directory: &Directory, positions: &[u8]) -> Result<Bytes> {
        let mut snapshot = Snapshot::from_bytes(positions)?;
        for (name, contents) in &self.0 {
            let applied = Moves::from_bytes(contents).and_then(|moves| moves.apply(&mut snapshot));
            if let Err(error) = applied {
                let message = format!(
                    "the seek {}/{} can't be applied: {error:#}. Delete that file, and seek again",
                    directory.location(),
                    StoredFile::Seek(*name)
                );
                return Err(Error::new(error.kind(), message));
            }
        }
        Ok(snapshot.to_bytes().into())
    }
}
