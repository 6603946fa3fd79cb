//! The files of one location: a whole storage, or a savepoint's folder in one.

use std::sync::Arc;

use bytes::Bytes;
use bytesize::ByteSize;
use futures::{StreamExt, stream};

use super::{CheckpointStorage, FileRef, Name, SAVEPOINTS, StoredFile};
use crate::{Error, ErrorKind, Result, runtime::retry::through_outage};

/// How many files are moved or deleted at once.
pub(crate) const CONCURRENCY: usize = 8;

#[derive(Clone)]
pub(crate) struct Directory {
    storage: Arc<dyn CheckpointStorage>,
    /// Empty, or ends in `/`.
    prefix: String,
}

impl Directory {
    pub(crate) fn new(storage: Arc<dyn CheckpointStorage>) -> Self {
        let prefix = String::new();
        Self { storage, prefix }
    }

    pub(crate) fn storage(&self) -> &dyn CheckpointStorage {
        &*self.storage
    }

    pub(crate) fn savepoint(&self, name: Name) -> Self {
        Self {
            storage: self.storage.clone(),
            prefix: format!("{}{SAVEPOINTS}/{name}/", self.prefix),
        }
    }

    pub(crate) fn location(&self) -> String {
        let location = format!("{}/{}", self.storage.location(), self.prefix);
        location.trim_end_matches('/').to_owned()
    }

    pub(crate) fn pointer(&self, name: Name) -> String {
        format!("{}/{}", self.location(), StoredFile::Metadata(name))
    }

    fn path(&self, file: impl std::fmt::Display) -> String {
        format!("{}{file}", self.prefix)
    }

    pub(crate) async fn create(&self, file: &StoredFile, contents: Bytes) -> Result<bool> {
        self.storage.create(&self.path(file), contents).await
    }

    /// Stores a file whose name nobody else uses. The caller limits how long this may take.
    pub(crate) async fn write(&self, file: &StoredFile, contents: Bytes) -> Result<()> {
        with_retries(|| self.write_once(file, &contents)).await
    }

    async fn write_once(&self, file: &StoredFile, contents: &Bytes) -> Result<()> {
        if self.create(file, contents.clone()).await? {
            return Ok(());
        }
        // Only an earlier try whose reply was lost should have taken the name, so look at the file.
        let size = ByteSize::b(contents.len() as u64);
        let (kind, why) = match self.read(file, size).await {
            Ok(Some(stored)) if stored == *contents => return Ok(()),
            Ok(None) => (ErrorKind::Unavailable, "is said to exist, but is missing"),
            Err(error) if error.kind() != ErrorKind::TooLarge => return Err(error),
            Ok(Some(_)) | Err(_) => (ErrorKind::CorruptState, "exists, with other contents"),
        };
        Err(Error::new(
            kind,
            format!("{}/{file} {why}", self.location()),
        ))
    }

    pub(crate) async fn read(&self, file: &StoredFile, limit: ByteSize) -> Result<Option<Bytes>> {
        self.storage.read(&self.path(file), limit).await
    }

    /// Reads a file of state. One that isn't as it was written is a `CorruptState` error.
    pub(crate) async fn read_state(&self, file: FileRef) -> Result<Bytes> {
        let size = ByteSize::b(file.size.into());
        let why = match self.read(&file.path(), size).await {
            Ok(Some(bytes)) if (bytes.len() as u64) < size.as_u64() => "is cut short",
            Ok(Some(bytes)) if crc32c::crc32c(&bytes) == file.crc32c => return Ok(bytes),
            Ok(Some(_)) => "fails its checksum",
            Ok(None) => "is missing",
            Err(error) if error.kind() == ErrorKind::TooLarge => "is too long",
            Err(error) => return Err(error),
        };
        let message = format!("{}/{} {why}", self.location(), file.path());
        Err(Error::new(ErrorKind::CorruptState, message))
    }

    /// Our own files below `folder`, sorted.
    pub(crate) async fn list(&self, folder: &str) -> Result<Vec<StoredFile>> {
        let names = self.storage.list(&self.path(folder)).await?;
        let names = names
            .iter()
            .filter_map(|name| name.strip_prefix(&self.prefix));
        let mut files: Vec<_> = names.filter_map(StoredFile::parse).collect();
        files.sort();
        Ok(files)
    }

    /// Deletes all that it can, and gives every failure.
    pub(crate) async fn delete(&self, files: Vec<StoredFile>) -> Vec<Error> {
        let delete = |file| async move { self.storage.delete(&self.path(file)).await.err() };
        let results = stream::iter(files).map(delete).buffered(CONCURRENCY);
        results.filter_map(std::future::ready).collect().await
    }
}

/// Repeats a call until it succeeds or a retry can't help.
pub(crate) async fn with_retries<T, F>(call: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    through_outage("a request for a checkpoint", call).await
}

/// One error that reports all of `errors`.
pub(crate) fn combine_errors(what: &str, errors: Vec<Error>) -> Result<()> {
    let Some(first) = errors.first() else {
        return Ok(());
    };
    let all: Vec<_> = errors.iter().map(|error| format!("{error:#}")).collect();
    let message = format!("{what} met {} errors: {}", all.len(), all.join("; "));
    Err(Error::new(first.kind(), message))
}
