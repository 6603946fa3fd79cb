//! Reading state back.

use std::fmt;

use bytes::Bytes;
use futures::{
    Stream, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};

use super::{
    CompletedCheckpoint,
    format::Blob,
    place::{CONCURRENCY, Place},
};
use crate::{ErrorKind, Result};

/// The checkpoint that a start goes on from. All of its files have been checked.
///
/// Read what you need before completing new checkpoints, which retire it.
pub struct RestoredCheckpoint {
    place: Place,
    checkpoint: CompletedCheckpoint,
    /// The pointer that led to it, unless it is the location's own last checkpoint.
    pub(super) adopted_from: Option<String>,
}

impl RestoredCheckpoint {
    pub(super) async fn check(
        place: &Place,
        checkpoint: CompletedCheckpoint,
        adopted_from: Option<String>,
    ) -> Result<Self> {
        let all = Blob {
            files: checkpoint.stored.files().copied().collect(),
            inline: Bytes::new(),
        };
        let restored = Self {
            place: place.clone(),
            checkpoint,
            adopted_from,
        };
        let checked = restored.chunks(&all).try_for_each(|_| async { Ok(()) });
        match checked.await {
            Err(error) if error.kind() == ErrorKind::CorruptState => {
                let pointer = place.pointer(restored.checkpoint.name());
                Err(error.context(format!("checkpoint {pointer} is damaged")))
            }
            checked => checked.map(|()| restored),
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

    /// The state that was added under `name`.
    pub async fn state(&self, name: &str) -> Result<Option<Bytes>> {
        let operator = self.checkpoint.stored.operators.get(name);
        self.whole(operator.map(|it| &it.state)).await
    }

    /// The same state in pieces of a few megabytes, for one too large to hold at once.
    pub fn stream(
        &self,
        name: &str,
    ) -> Option<impl Stream<Item = Result<Bytes>> + Send + Unpin + use<>> {
        Some(self.chunks(&self.checkpoint.stored.operators.get(name)?.state))
    }

    /// Each key group of `name`. Nothing is read until a stream is polled.
    pub(crate) fn key_groups(&self, name: &str) -> Vec<BoxStream<'static, Result<Bytes>>> {
        let operator = self.checkpoint.stored.operators.get(name);
        let groups = operator.into_iter().flat_map(|it| &it.key_groups);
        groups.map(|group| self.chunks(group)).collect()
    }

    pub(crate) fn is_adopted(&self) -> bool {
        self.adopted_from.is_some()
    }

    pub(super) async fn whole(&self, blob: Option<&Blob>) -> Result<Option<Bytes>> {
        let Some(blob) = blob else { return Ok(None) };
        let chunks: Vec<Bytes> = self.chunks(blob).try_collect().await?;
        Ok(Some(chunks.concat().into()))
    }

    fn chunks(&self, blob: &Blob) -> BoxStream<'static, Result<Bytes>> {
        let place = self.place.clone();
        let read = move |file| {
            let place = place.clone();
            async move { place.read_state(file).await }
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
