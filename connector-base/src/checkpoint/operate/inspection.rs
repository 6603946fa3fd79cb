//! What a location's newest checkpoint holds, for people and their scripts.

use bytesize::ByteSize;
use serde::Deserialize;
use serde_json::Value;

use super::newest::with_newest;
use crate::{
    Result, SplitId, Timestamp,
    checkpoint::{
        CompletedCheckpoint, RestoredCheckpoint,
        format::{POSITIONS, output_of_entry},
        protocol::stored_destinations,
    },
    host::{Phase, SplitState},
    sink::Destination,
    source::{Snapshot, Source, innermost},
    state::AnyBackend,
    storage::Directory,
};

/// Describes the newest completed checkpoint at a location.
///
/// It changes nothing and asks no source or sink, so a job may be running there. After a crash in
/// the middle of a commit, a transactional sink may name the checkpoint after this one.
pub async fn inspect(location: impl Into<AnyBackend>) -> Result<Inspection> {
    let directory = Directory::new(location.into().storage()?);
    with_newest(&directory, Inspection::read).await
}

/// A checkpoint's splits, state and sinks. It comes from [`inspect`].
#[derive(Debug, Clone)]
pub struct Inspection {
    checkpoint: CompletedCheckpoint,
    is_moved: bool,
    watermark: Option<Timestamp>,
    splits: Vec<InspectedSplit>,
    outputs: Vec<(String, Destination)>,
}

impl Inspection {
    async fn read(restored: RestoredCheckpoint) -> Result<Self> {
        let mut inspection = Self {
            checkpoint: restored.checkpoint().clone(),
            is_moved: restored.is_moved(),
            watermark: None,
            splits: Vec::new(),
            outputs: stored_destinations(&restored).await?,
        };
        if let Some(positions) = restored.state(POSITIONS).await? {
            let snapshot = Snapshot::from_bytes(&positions)?;
            inspection.watermark = snapshot.watermark();
            inspection.splits = InspectedSplit::all_of(&snapshot);
        }
        Ok(inspection)
    }

    /// The checkpoint's id, time and size.
    pub fn checkpoint(&self) -> &CompletedCheckpoint {
        &self.checkpoint
    }

    /// Whether a [seek](super::Seek) waits for the next run. The splits and the watermark are then
    /// shown as that run will find them.
    pub fn has_pending_seek(&self) -> bool {
        self.is_moved
    }

    /// The last watermark that the job's reader handed out.
    pub fn watermark(&self) -> Option<Timestamp> {
        self.watermark
    }

    /// Every split, in order of source and name.
    pub fn splits(&self) -> &[InspectedSplit] {
        &self.splits
    }

    /// The stored name and the size of each step's state, such as `keyed:totals`. On timely, those
    /// of the sinks are among them.
    pub fn steps(&self) -> impl Iterator<Item = (&str, ByteSize)> {
        let states = self.checkpoint.operator_states();
        states.filter(|(name, _)| *name != POSITIONS && output_of_entry(name).is_none())
    }

    /// Each output's name, and where it writes.
    pub fn outputs(&self) -> &[(String, Destination)] {
        &self.outputs
    }
}

/// Where one split stands in a checkpoint.
#[derive(Debug, Clone)]
pub struct InspectedSplit {
    id: SplitId,
    kind: String,
    position: Value,
    watermark: Option<Timestamp>,
    is_closed: bool,
}

impl InspectedSplit {
    pub(super) fn all_of(snapshot: &Snapshot) -> Vec<Self> {
        let describe = |split: &SplitState| {
            let (kind, position) = innermost(snapshot.kind_of(split), split)?;
            Some(Self {
                id: split.id.clone(),
                kind: kind.to_owned(),
                position: position.clone(),
                watermark: split.watermark(),
                is_closed: split.phase == Phase::Closed,
            })
        };
        snapshot.splits().iter().filter_map(describe).collect()
    }

    /// The names of its source and of the split.
    pub fn id(&self) -> &SplitId {
        &self.id
    }

    /// The system that it is read from, such as `kafka`. In a hybrid, that is one of its sources'.
    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// The next record to read, as a seek takes it, if `S` is the type of source for its
    /// [kind](Self::kind). For Kafka it is the offset.
    pub fn next_position<S: Source>(&self) -> Option<String> {
        let position = S::Position::deserialize(&self.position).ok()?;
        Some(S::next_position(&position))
    }

    /// The position as it is stored.
    pub fn stored_position(&self) -> &Value {
        &self.position
    }

    /// The split's own watermark.
    pub fn watermark(&self) -> Option<Timestamp> {
        self.watermark
    }

    /// Whether it has been read to an end after which no record can come.
    pub fn is_closed(&self) -> bool {
        self.is_closed
    }
}
