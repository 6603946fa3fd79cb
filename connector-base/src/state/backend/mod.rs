//! A backend pairs a store, which holds keyed state, with a storage, where checkpoints go.
//!
//! The two know nothing of each other, so any store goes with any storage.

mod factory;
mod file;
mod memory;
#[cfg(feature = "redb")]
mod redb;

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

#[cfg(feature = "redb")]
pub use self::redb::RedbBackend;
pub use factory::{BackendConfig, BackendFactory};
pub use file::FileBackend;
pub use memory::MemoryBackend;

use super::store::{HeapStore, KeyedStore};
use crate::{
    Error, Result,
    storage::{CheckpointStorage, Location},
};

/// Decides how keyed state is held and where checkpoints go.
///
/// A backend of your own brings a [`CheckpointStorage`], a [`KeyedStore`], or both.
/// [`BackendFactory::register`](crate::state::BackendFactory::register) gives it a scheme.
pub trait StateBackend: Send + Sync + 'static {
    /// Where checkpoints go. Leave any I/O to the storage's own calls.
    fn storage(&self) -> Result<Arc<dyn CheckpointStorage>>;

    /// The storage at another location, to read a checkpoint that a pointer names there.
    fn storage_at(&self, location: &str) -> Result<Arc<dyn CheckpointStorage>> {
        AnyBackend::from(location).storage()
    }

    /// An empty store for one step's keyed state. The default is in memory.
    fn keyed_store(&self) -> Result<Box<dyn KeyedStore>> {
        Ok(Box::new(HeapStore::default()))
    }
}

/// Any backend. One is made from a [`StateBackend`], a path, a [`BackendConfig`], or text that the
/// default [`BackendFactory`] understands. What is wrong with those is reported when it is used.
#[derive(Clone)]
pub struct AnyBackend(Result<Arc<dyn StateBackend>>);

impl AnyBackend {
    fn get(&self) -> Result<&dyn StateBackend> {
        self.0.as_deref().map_err(Error::clone)
    }

    /// See [`StateBackend::storage`].
    pub fn storage(&self) -> Result<Arc<dyn CheckpointStorage>> {
        self.get()?.storage()
    }

    pub(crate) fn storage_at(&self, location: &str) -> Result<Arc<dyn CheckpointStorage>> {
        self.get()?.storage_at(location)
    }

    pub(crate) fn keyed_store(&self) -> Result<Box<dyn KeyedStore>> {
        self.get()?.keyed_store()
    }
}

impl fmt::Debug for AnyBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AnyBackend").finish_non_exhaustive()
    }
}

impl<B: StateBackend> From<B> for AnyBackend {
    fn from(backend: B) -> Self {
        Self(Ok(Arc::new(backend)))
    }
}

impl From<BackendConfig> for AnyBackend {
    fn from(config: BackendConfig) -> Self {
        let backend = BackendFactory::default().create(config);
        backend.unwrap_or_else(|error| Self(Err(error)))
    }
}

impl From<&str> for AnyBackend {
    fn from(location: &str) -> Self {
        BackendConfig::from(location).into()
    }
}

impl From<&String> for AnyBackend {
    fn from(location: &String) -> Self {
        location.as_str().into()
    }
}

impl From<String> for AnyBackend {
    fn from(location: String) -> Self {
        location.as_str().into()
    }
}

impl From<PathBuf> for AnyBackend {
    fn from(folder: PathBuf) -> Self {
        FileBackend::at(Ok(Location::Folder(folder))).into()
    }
}

impl From<&PathBuf> for AnyBackend {
    fn from(folder: &PathBuf) -> Self {
        folder.clone().into()
    }
}

impl From<&Path> for AnyBackend {
    fn from(folder: &Path) -> Self {
        folder.to_owned().into()
    }
}
