//! What a seek changes in a snapshot, and how that is stored.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Snapshot, SourceState};
use crate::{Error, ErrorKind, Result, SplitId, host::Phase, time::Level};

const VERSION: u32 = 1;
/// The last line: eight hex digits and a newline.
const CHECKSUM_LINE: usize = 9;

/// New positions for some splits. None depends on the old ones, so they fit any of a job's recent
/// snapshots.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Moves {
    version: u32,
    /// The kind and the format of each source that has a moved split.
    sources: BTreeMap<String, Format>,
    splits: Vec<Move>,
    /// The splits whose watermarks are worked out again, and the reader's with them.
    reset_watermarks: Vec<SplitId>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Format {
    kind: String,
    format: u32,
}

#[derive(Debug, Serialize, Deserialize)]
struct Move {
    id: SplitId,
    details: Value,
    position: Value,
}

impl Moves {
    pub(super) fn new() -> Self {
        Self {
            version: VERSION,
            sources: BTreeMap::new(),
            splits: Vec::new(),
            reset_watermarks: Vec::new(),
        }
    }

    /// Moves the split `id` of `source`. A later move of the same split wins.
    pub(super) fn add(
        &mut self,
        source: &SourceState,
        id: SplitId,
        details: Value,
        position: Value,
    ) {
        let format = Format {
            kind: source.kind.clone(),
            format: source.format,
        };
        self.sources.insert(id.source().to_owned(), format);
        self.splits.push(Move {
            id,
            details,
            position,
        });
    }

    pub(super) fn reset_watermarks(&mut self, splits: Vec<SplitId>) {
        self.reset_watermarks = splits;
    }

    pub(crate) fn moved_splits(&self) -> impl Iterator<Item = &SplitId> {
        self.splits.iter().map(|moved| &moved.id)
    }

    /// The splits that are moved, or whose watermarks are reset.
    pub(crate) fn changed_splits(&self) -> impl Iterator<Item = &SplitId> {
        self.moved_splits().chain(&self.reset_watermarks)
    }

    pub(crate) fn apply(&self, snapshot: &mut Snapshot) -> Result<()> {
        for (name, moved) in &self.sources {
            let stored = snapshot.source_mut(name);
            let Some(stored) = stored.filter(|stored| stored.kind == moved.kind) else {
                let message = format!(
                    "it moves the {} source {name:?}, which the checkpoint doesn't have",
                    moved.kind
                );
                return Err(Error::new(ErrorKind::CorruptState, message));
            };
            stored.format = stored.format.max(moved.format);
            // The bounds were found for the old positions, so the next run finds them again.
            stored.stop = None;
        }
        for moved in &self.splits {
            let Some(split) = snapshot.split_mut(&moved.id) else {
                tracing::warn!(
                    "{} is no longer in the checkpoint, so it isn't moved",
                    moved.id
                );
                continue;
            };
            split.phase = Phase::Open;
            split.details.clone_from(&moved.details);
            split.position.clone_from(&moved.position);
        }
        for id in &self.reset_watermarks {
            if let Some(split) = snapshot.split_mut(id) {
                split.watermark = Level::UNSET;
            }
            let run = snapshot.run_mut();
            run.watermark = Level::UNSET;
            run.floor = Level::UNSET;
        }
        Ok(())
    }

    /// A line of JSON with a version, and a line with its checksum.
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = serde_json::to_vec(self).expect("moves hold only JSON under string keys");
        bytes.push(b'\n');
        let checksum = checksum_line(&bytes);
        bytes.extend_from_slice(checksum.as_bytes());
        bytes
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let damaged = || Error::new(ErrorKind::CorruptState, "it is damaged");
        let (json, checksum) = bytes.split_at(bytes.len().saturating_sub(CHECKSUM_LINE));
        if checksum != checksum_line(json).as_bytes() {
            return Err(damaged());
        }
        let Versioned { version } =
            serde_json::from_slice(json).map_err(|cause| damaged().with_source(cause))?;
        if version != VERSION {
            let message =
                format!("it has format version {version}, and this release reads {VERSION}");
            return Err(Error::new(ErrorKind::CorruptState, message));
        }
        serde_json::from_slice(json).map_err(|cause| damaged().with_source(cause))
    }
}

fn checksum_line(json: &[u8]) -> String {
    format!("{:08x}\n", crc32c::crc32c(json))
}
