//! What `restore_from` names.

use super::{Catalog, Seeks};
use crate::{
    Error, ErrorKind, Result,
    checkpoint::CompletedCheckpoint,
    state::AnyBackend,
    storage::{Directory, Name, SAVEPOINTS, StoredFile},
};

/// A checkpoint to start from: a named one, or the newest of a location.
pub(super) struct Pointer {
    directory: Directory,
    name: Option<Name>,
}

impl Pointer {
    /// `backend` and `own` are those of the job that is to start from it.
    pub(super) fn parse(text: &str, backend: &AnyBackend, own: &Directory) -> Result<Self> {
        let (path, query) = match text.find('?') {
            Some(start) if text.contains("://") => text.split_at(start),
            _ => (text, ""),
        };
        let (root, name) = split_name(path.trim_end_matches('/'));
        let own_location = own.location();
        let own_savepoint = root.strip_prefix(&format!("{own_location}/{SAVEPOINTS}/"));
        let directory = if root == own_location {
            own.clone()
        } else if let Some(savepoint) = own_savepoint.and_then(Name::parse) {
            own.savepoint(savepoint)
        } else {
            Directory::new(backend.storage_at(&format!("{root}{query}"))?)
        };
        Ok(Self { directory, name })
    }

    pub(super) fn directory(&self) -> &Directory {
        &self.directory
    }

    /// The same text however the pointer was spelled, and with no settings in it.
    pub(super) fn canonical(&self) -> String {
        match self.name {
            Some(name) => self.directory.pointer(name),
            None => self.directory.location(),
        }
    }

    /// If the checkpoint is damaged, that is an error: the user asked for this one and no other.
    ///
    /// A location comes with its seeks. A checkpoint that is named is restored as it was stored.
    pub(super) async fn load(&self) -> Result<(CompletedCheckpoint, Seeks)> {
        let catalog = Catalog::read(&self.directory).await?;
        let seeks = match self.name {
            Some(_) => Seeks::default(),
            None => catalog.seeks().clone(),
        };
        for (name, entry) in catalog.entries().iter().rev() {
            let is_wanted = self.name.is_none_or(|wanted| wanted == *name);
            let is_uncommitted =
                matches!(entry, Ok(checkpoint) if !catalog.is_completed(checkpoint));
            if is_wanted && !is_uncommitted {
                return Ok((entry.clone()?, seeks));
            }
        }
        let message = format!("there is no completed checkpoint at {}", self.canonical());
        Err(Error::new(ErrorKind::NotFound, message))
    }
}

/// Splits a path that ends in `checkpoints/NAME.meta` into its location and the name. Any other path
/// is a location.
fn split_name(path: &str) -> (&str, Option<Name>) {
    let mut slashes = path.rmatch_indices('/');
    let (root, file) = match slashes.nth(1) {
        Some((at, _)) => (&path[..at], &path[at + 1..]),
        None => (".", path),
    };
    match StoredFile::parse(file) {
        Some(StoredFile::Metadata(name)) => (root, Some(name)),
        _ => (path, None),
    }
}
