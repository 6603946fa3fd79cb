//! Reading state back.

use std::fmt;

use bytes::Bytes;
use futures::{
    Stream, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};

use super::Seeks;
use crate::{
    Error, ErrorKind, Result,
    checkpoint::{
        CompletedCheckpoint,
        format::{Blob, POSITIONS},
    },
    storage::{CONCURRENCY, Directory},
};

/// The checkpoint that a start goes on from. Unless it is a
/// [preview](crate::checkpoint::CheckpointCoordinator::preview), all of its files have been checked.
///
/// Read what you need before completing new checkpoints, which subsume it.
pub struct RestoredCheckpoint {
    directory: Directory,
    checkpoint: CompletedCheckpoint,
    /// The pointer that led to it, unless it is the location's own last checkpoint.
    adopted_from: Option<String>,
    /// What has moved its positions since it was stored.
    seeks: Seeks,
}

impl RestoredCheckpoint {
    pub(super) fn unchecked(
        directory: &Directory,
        checkpoint: CompletedCheckpoint,
        adopted_from: Option<String>,
    ) -> Self {
        Self {
            directory: directory.clone(),
            checkpoint,
            adopted_from,
            seeks: Seeks::default(),
        }
    }

    /// Has its positions moved by those of `seeks` that came after it.
    pub(super) fn moved_by(mut self, seeks: &Seeks) -> Self {
        self.seeks = seeks.after(self.checkpoint.name());
        self
    }

    /// Whether a [seek](crate::checkpoint::Seek) has moved its positions since it was stored.
    pub fn is_moved(&self) -> bool {
        !self.seeks.is_empty()
    }

    pub(super) async fn check(
        directory: &Directory,
        checkpoint: CompletedCheckpoint,
        adopted_from: Option<String>,
    ) -> Result<Self> {
        let restored = Self::unchecked(directory, checkpoint, adopted_from);
        restored.check_files().await?;
        Ok(restored)
    }

    async fn check_files(&self) -> Result<()> {
        let all = Blob {
            files: self.checkpoint.metadata().files().copied().collect(),
            inline: Bytes::new(),
        };
        let checked = self.chunks(&all).try_for_each(|_| async { Ok(()) });
        match checked.await {
            Err(error) if error.kind() == ErrorKind::CorruptState => {
                let pointer = self.directory.pointer(self.checkpoint.name());
                Err(error.context(format!("checkpoint {pointer} is damaged")))
            }
            checked => checked,
        }
    }

    /// Gives back an `error` that came of using a [preview](crate::checkpoint::CheckpointCoordinator::preview),
    /// unless the checkpoint is damaged or has been deleted since. A start may then restore another,
    /// so the error is no reason not to try.
    pub(in crate::checkpoint) async fn excuse(&self, error: Error) -> Result<()> {
        if error.kind() != ErrorKind::CorruptState || self.is_adopted() {
            return Err(error);
        }
        match self.check_files().await {
            Ok(()) => Err(error),
            Err(damage) if damage.kind() == ErrorKind::CorruptState => Ok(()),
            Err(other) => Err(other),
        }
    }

    /// Its description.
    pub fn checkpoint(&self) -> &CompletedCheckpoint {
        &self.checkpoint
    }

    /// The names under which state was added.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.checkpoint.operator_states().map(|(name, _)| name)
    }

    /// The state that was added under `name`. The reader's positions are given as they are after
    /// any [seek](crate::checkpoint::Seek).
    pub async fn state(&self, name: &str) -> Result<Option<Bytes>> {
        let operator = self.checkpoint.metadata().operators.get(name);
        match self.whole(operator.map(|operator| &operator.state)).await? {
            Some(positions) if name == POSITIONS && self.is_moved() => {
                self.seeks.apply(&self.directory, &positions).map(Some)
            }
            state => Ok(state),
        }
    }

    /// The same state in pieces of a few megabytes, for one too large to hold at once.
    pub fn stream(
        &self,
        name: &str,
    ) -> Option<impl Stream<Item = Result<Bytes>> + Send + Unpin + use<>> {
        Some(self.chunks(&self.checkpoint.metadata().operators.get(name)?.state))
    }

    /// Each key group that [`add_keyed`](crate::checkpoint::PendingCheckpoint::add_keyed) stored under
    /// `name`, whose [`state`](Self::state) is their header. Nothing is read until a stream is polled.
    pub fn key_groups(&self, name: &str) -> Vec<BoxStream<'static, Result<Bytes>>> {
        let operator = self.checkpoint.metadata().operators.get(name);
        let groups = operator
            .into_iter()
            .flat_map(|operator| &operator.key_groups);
        groups.map(|group| self.chunks(group)).collect()
    }

    /// The pointer that led to it, unless it is the location's own last checkpoint.
    pub(in crate::checkpoint) fn adopted_from(&self) -> Option<&str> {
        self.adopted_from.as_deref()
    }

    pub(in crate::checkpoint) fn is_adopted(&self) -> bool {
        self.adopted_from.is_some()
    }

    /// Whether it was cut to cover a sink's transaction.
    pub(in crate::checkpoint) fn covers_a_transaction(&self) -> bool {
        self.checkpoint.metadata().provisional
    }

    /// Tells this checkpoint, and the way that it was reached, from any other.
    pub(in crate::checkpoint) fn is_same_as(&self, other: &Self) -> bool {
        self.checkpoint.name() == other.checkpoint.name()
            && self.adopted_from == other.adopted_from
            && self.seeks == other.seeks
    }

    pub(in crate::checkpoint) async fn hook_state(&self, name: &str) -> Result<Option<Bytes>> {
        self.whole(self.checkpoint.metadata().hooks.get(name)).await
    }

    async fn whole(&self, blob: Option<&Blob>) -> Result<Option<Bytes>> {
        let Some(blob) = blob else { return Ok(None) };
        let chunks: Vec<Bytes> = self.chunks(blob).try_collect().await?;
        Ok(Some(chunks.concat().into()))
    }

    fn chunks(&self, blob: &Blob) -> BoxStream<'static, Result<Bytes>> {
        let directory = self.directory.clone();
        let read = move |file| {
            let directory = directory.clone();
            async move { directory.read_state(file).await }
        };
        let files = stream::iter(blob.files.clone()).map(read);
        let inline = Some(blob.inline.clone()).filter(|bytes| !bytes.is_empty());
        let inline = stream::iter(inline.map(Ok));
        files.buffered(CONCURRENCY).chain(inline).boxed()
    }
}

impl fmt::Debug for RestoredCheckpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut tuple = f.debug_tuple("RestoredCheckpoint");
        tuple.field(&self.checkpoint).finish()
    }
}
