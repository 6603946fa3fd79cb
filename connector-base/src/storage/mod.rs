//! Where the files of checkpoints go: a folder, S3 or memory.
//!
//! No record passes here. A [`Location`] is parsed and opened as a [`CheckpointStorage`], which knows
//! only named files. A [`Directory`] adds the [names](StoredFile) that checkpoints give them.
//!
//! This is apart from how state is held. `state` pairs the two in a backend, and `checkpoint` decides
//! what goes into the files.
//!
//! With the feature `s3`, connectors reach their own objects through the same client, as an `S3Prefix`.

mod directory;
mod folder;
mod location;
mod memory;
mod names;
mod objects;
#[cfg(feature = "s3")]
mod s3;

use async_trait::async_trait;
use bytes::Bytes;
use bytesize::ByteSize;

pub(crate) use directory::{CONCURRENCY, Directory, combine_errors, with_retries};
pub(crate) use location::Location;
pub(crate) use memory::MemoryStorage;
pub(crate) use names::{
    CHECKPOINTS, FileRef, HEARTBEATS, Name, OWNERS, SAVEPOINTS, STATE, StoredFile,
};
#[cfg(feature = "s3")]
pub use s3::{S3Object, S3Prefix, S3Upload};

use crate::Result;

/// A set of files that never change once they exist.
///
/// Names are relative, with `/` between their parts. Every call must see the effect of all calls
/// that have returned, from any process. Each request to a server must have a timeout.
#[async_trait]
pub trait CheckpointStorage: Send + Sync + 'static {
    /// Where the files are, for messages and pointers. It holds no secret and has no final `/`.
    fn location(&self) -> String;

    /// Whether the files outlive the process.
    fn is_durable(&self) -> bool {
        true
    }

    /// The size beyond which a checkpoint fails.
    fn max_size(&self) -> Option<ByteSize> {
        None
    }

    /// Stores a file atomically and durably. If the name is taken, changes nothing and gives `false`.
    async fn create(&self, name: &str, contents: Bytes) -> Result<bool>;

    /// Gives a file's contents, or `None` if there is no such file. One that is larger than `limit`
    /// isn't read, and is an error of kind [`TooLarge`](crate::ErrorKind::TooLarge).
    async fn read(&self, name: &str, limit: ByteSize) -> Result<Option<Bytes>>;

    /// The full names of all files below `folder`, at any depth and in any order. An error of kind
    /// [`NotFound`](crate::ErrorKind::NotFound) means that the location itself doesn't exist.
    async fn list(&self, folder: &str) -> Result<Vec<String>>;

    /// Deletes a file. It is no error if there is none.
    async fn delete(&self, name: &str) -> Result<()>;

    /// Removes whatever unfinished calls to `create` in other processes have left behind.
    async fn clean(&self) -> Result<()> {
        Ok(())
    }
}

fn too_large(name: &str, size: u64, limit: ByteSize) -> crate::Error {
    let limit = limit.as_u64();
    let message = format!("{name} has {size} bytes, over the limit of {limit}");
    crate::Error::new(crate::ErrorKind::TooLarge, message)
}
