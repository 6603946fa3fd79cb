//! The backend whose keyed state is on disk.

use std::{path::PathBuf, sync::Arc};

use bytesize::ByteSize;

use super::{AnyBackend, StateBackend};
use crate::{
    Result,
    state::store::{KeyedStore, RedbStore},
    storage::CheckpointStorage,
};

/// Keeps keyed state on disk, for state larger than memory.
///
/// Its checkpoints have the same form as any other backend's, so a job can change between them. The
/// working file has no name and goes with the process: a restore always reads a checkpoint.
///
/// Its reads and writes block the pipeline's task. A checkpoint keeps a read transaction open while
/// it is uploaded. Of windows and joins, the keys that haven't been used lately move to disk, each
/// with all its windows or waiting elements.
#[derive(Debug, Clone)]
pub struct RedbBackend {
    checkpoints: AnyBackend,
    work_dir: PathBuf,
    cache: ByteSize,
}

impl RedbBackend {
    /// A backend whose checkpoints go where those of `checkpoints` would: a folder, a URL or a backend.
    pub fn new(checkpoints: impl Into<AnyBackend>) -> Self {
        Self {
            checkpoints: checkpoints.into(),
            work_dir: std::env::temp_dir(),
            cache: ByteSize::mib(64),
        }
    }

    /// The folder for working files. Default: the system's temporary folder, so set this where that
    /// is in memory.
    #[must_use]
    pub fn work_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.work_dir = folder.into();
        self
    }

    /// The memory for each keyed step's cache and recent changes. Default: 64 MiB.
    ///
    /// Several threads fill it, and the allocator may keep a few times as much.
    #[must_use]
    pub fn cache(mut self, size: ByteSize) -> Self {
        self.cache = size;
        self
    }
}

impl StateBackend for RedbBackend {
    fn storage(&self) -> Result<Arc<dyn CheckpointStorage>> {
        self.checkpoints.storage()
    }

    fn storage_at(&self, location: &str) -> Result<Arc<dyn CheckpointStorage>> {
        self.checkpoints.storage_at(location)
    }

    fn keyed_store(&self) -> Result<Box<dyn KeyedStore>> {
        let store = RedbStore::open(&self.work_dir, self.cache)?;
        Ok(Box::new(store))
    }
}
