//! What is known about a stored checkpoint.

use std::{fmt, sync::Arc, time::Duration};

use bytes::Bytes;
use bytesize::ByteSize;

use super::{Blob, CheckpointProperties, Metadata};
use crate::{
    Timestamp,
    storage::{Directory, Name, StoredFile},
};

/// The description of a stored checkpoint or savepoint. Cloning it is cheap.
#[derive(Clone)]
pub struct CompletedCheckpoint {
    metadata: Arc<Metadata>,
    /// The pointer and the metadata as it is stored there, unless it lives only in memory.
    external: Option<(Arc<str>, Bytes)>,
    metadata_size: u64,
}

impl CompletedCheckpoint {
    pub(in crate::checkpoint) fn new(
        directory: &Directory,
        metadata: Metadata,
        encoded: Bytes,
    ) -> Self {
        let pointer = directory.pointer(metadata.name).into();
        Self {
            metadata: Arc::new(metadata),
            metadata_size: encoded.len() as u64,
            external: directory
                .storage()
                .is_durable()
                .then_some((pointer, encoded)),
        }
    }

    pub(in crate::checkpoint) fn name(&self) -> Name {
        self.metadata.name
    }

    pub(in crate::checkpoint) fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// The name that a transactional sink commits.
    pub(in crate::checkpoint) fn marker(&self) -> String {
        self.name().to_string()
    }

    /// The job's id. It is made at the first start, and kept by every rerun.
    pub fn job_id(&self) -> &str {
        &self.metadata.job
    }

    /// The checkpoint's number. Numbers rise, and may have gaps.
    pub fn id(&self) -> u64 {
        self.name().id
    }

    /// When it was triggered.
    pub fn timestamp(&self) -> Timestamp {
        self.metadata.timestamp
    }

    /// The time from the trigger until all state was stored.
    pub fn duration(&self) -> Duration {
        Duration::from_millis(self.metadata.duration_ms)
    }

    /// The total size of its metadata and its files, shared ones too.
    pub fn size(&self) -> ByteSize {
        let files = self.metadata.files().map(|file| u64::from(file.size));
        ByteSize::b(self.metadata_size + files.sum::<u64>())
    }

    /// The part of [`size`](Self::size) that isn't shared with an earlier checkpoint.
    pub fn uploaded_size(&self) -> ByteSize {
        let files = self.metadata.files();
        let own = files.filter(|file| self.is_savepoint() || file.checkpoint == self.name());
        ByteSize::b(self.metadata_size + own.map(|file| u64::from(file.size)).sum::<u64>())
    }

    /// The name and size of each operator's state.
    pub fn operator_states(&self) -> impl Iterator<Item = (&str, ByteSize)> {
        self.metadata.operators.iter().map(|(name, state)| {
            let size = state.blobs().map(Blob::size).sum();
            (name.as_str(), ByteSize::b(size))
        })
    }

    /// The name and size of each [hook](crate::checkpoint::CheckpointHook)'s state.
    pub fn hook_states(&self) -> impl Iterator<Item = (&str, ByteSize)> {
        let hooks = self.metadata.hooks.iter();
        hooks.map(|(name, state)| (name.as_str(), ByteSize::b(state.size())))
    }

    /// When it is discarded.
    pub fn properties(&self) -> CheckpointProperties {
        self.metadata.properties
    }

    /// Whether it is a savepoint, which this crate never deletes.
    pub fn is_savepoint(&self) -> bool {
        self.properties() == CheckpointProperties::SAVEPOINT
    }

    /// Where its metadata is, for [`restore_from`](crate::checkpoint::Checkpoints::restore_from). `None` if the
    /// checkpoint lives only in memory.
    pub fn pointer(&self) -> Option<&str> {
        self.external.as_ref().map(|(pointer, _)| &**pointer)
    }

    /// The location that it is in. A savepoint is a location of its own.
    pub fn location(&self) -> Option<&str> {
        let file = StoredFile::Metadata(self.name());
        self.pointer()?.strip_suffix(format!("/{file}").as_str())
    }

    /// The metadata as it is stored at the [`pointer`](Self::pointer). There are both or neither.
    pub fn external_metadata(&self) -> Option<&Bytes> {
        self.external.as_ref().map(|(_, metadata)| metadata)
    }
}

impl fmt::Debug for CompletedCheckpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CompletedCheckpoint")
            .field("job_id", &self.job_id())
            .field("id", &self.id())
            .field("timestamp", &self.timestamp())
            .field("duration", &self.duration())
            .field("size", &self.size())
            .field("pointer", &self.pointer())
            .finish_non_exhaustive()
    }
}
