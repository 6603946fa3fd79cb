//! The backend whose checkpoints are files.

use std::{collections::BTreeMap, sync::Arc};

use super::StateBackend;
use crate::{
    Error, Result, Secret,
    storage::{CheckpointStorage, Location},
};

/// Keeps keyed state in memory, and checkpoints in a folder or, with the `s3` feature, a bucket.
#[derive(Debug, Clone)]
pub struct FileBackend {
    /// What is wrong with it is reported when it is used.
    location: Result<Location>,
    options: BTreeMap<String, Secret>,
}

impl FileBackend {
    /// A backend at a folder's path, a `file://` URL, or `s3://BUCKET/PREFIX`.
    ///
    /// An S3 location may end in `?region=R&endpoint=URL&profile=NAME`. All other settings, and the
    /// credentials, come from [`option`](Self::option), or else from the usual chain of AWS's SDKs.
    ///
    /// The region is `us-east-1` if none of those names one. The store must have conditional
    /// writes, which is checked at the start.
    ///
    /// In a folder, every file is synced, and the file system must have hard links.
    pub fn new(location: impl Into<String>) -> Self {
        Self::at(Location::parse(&location.into()))
    }

    pub(super) fn at(location: Result<Location>) -> Self {
        Self {
            location,
            options: BTreeMap::new(),
        }
    }

    /// Sets what an `AWS_*` variable would, by its name in lower case: `aws_access_key_id`.
    ///
    /// Credentials that are given here win over those of AWS's chain.
    #[must_use]
    pub fn option(mut self, key: impl Into<String>, value: impl Into<Secret>) -> Self {
        self.options.insert(key.into(), value.into());
        self
    }

    fn location(&self) -> Result<&Location> {
        self.location.as_ref().map_err(Error::clone)
    }
}

impl StateBackend for FileBackend {
    fn storage(&self) -> Result<Arc<dyn CheckpointStorage>> {
        let own = self.location()?;
        own.open(&self.options, own)
    }

    fn storage_at(&self, location: &str) -> Result<Arc<dyn CheckpointStorage>> {
        Location::parse(location)?.open(&self.options, self.location()?)
    }
}
