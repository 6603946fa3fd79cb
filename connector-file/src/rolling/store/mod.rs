//! Where files are staged and published: a folder, or S3.

mod folder;
#[cfg(feature = "s3")]
mod s3;

use bytes::Bytes;
use connector_base::{Identity, Result, async_trait};

pub(super) use folder::Folder;
#[cfg(feature = "s3")]
pub(super) use s3::S3;

use super::{names::Run, state::StagedFile};

/// Paths are relative, with `/` between their parts. Any call may be repeated after an error, and one
/// that finds a staged file gone fails as `NotFound`.
#[async_trait]
pub(super) trait Store: Send + Sync + 'static {
    /// For messages. It holds no secret and has no final `/`.
    fn location(&self) -> &str;

    /// The store as a source of the same job would know it.
    fn identities(&self) -> Vec<Identity> {
        Vec::new()
    }

    /// The length that each append but a file's last must have, if there is one.
    fn part_size(&self) -> Option<usize>;

    /// Adds to a staged file. `file` counts the bytes only if this succeeds.
    async fn append(&self, file: &mut StagedFile, bytes: Bytes) -> Result<()>;

    /// Makes what was appended to these files durable.
    async fn sync(&self, files: Vec<StagedFile>) -> Result<()>;

    /// Shows readers a finished file.
    async fn publish(&self, file: &StagedFile) -> Result<()>;

    /// Shows readers the first `file.length` bytes of a file that `run` left open, and then `tail`.
    /// That run may only be frozen, so nothing that it writes later may change the result.
    async fn publish_open(&self, file: &StagedFile, tail: Bytes, run: &Run) -> Result<()>;

    /// Stores a small file atomically and durably, in place of any at `path`.
    async fn put(&self, path: &str, contents: Bytes, run: &Run) -> Result<()>;

    async fn get(&self, path: &str) -> Result<Option<Bytes>>;

    /// The length of the file at `path`, if there is one.
    async fn size(&self, path: &str) -> Result<Option<u64>>;

    /// Whether there is anything in `folder`, which ends in `/`.
    async fn has_files(&self, folder: &str) -> Result<bool>;

    /// It is no error if there is no such file.
    async fn delete(&self, path: &str) -> Result<()>;

    /// Removes all that the runs before `run` have staged, and nothing of another writer's.
    async fn clean(&self, run: &Run) -> Result<()>;

    /// Takes the lease of `run`, or renews it. Deleting its file ends it.
    async fn hold_lease(&self, run: &Run) -> Result<()>;

    /// The runs whose leases have lapsed. That of `own` has just been taken or renewed.
    async fn lapsed_leases(&self, own: &Run) -> Result<Vec<Run>>;

    /// Says that nothing more will be written.
    fn close(&self) {}
}
