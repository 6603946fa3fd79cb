//! What a reader stores: an entry for each split, and the watermark.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{
    Error, ErrorKind, Result, SplitId, Timestamp,
    host::{SplitState, given_twice},
    source::{connector::Stop, erased::AnySource},
    time::Level,
};

const VERSION: u32 = 1;

/// What a restore must know about a source. Its presence says that the start has been resolved.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SourceState {
    pub(crate) kind: String,
    pub(crate) format: u32,
    pub(crate) stop: Option<Stop>,
}

impl SourceState {
    pub(crate) fn of(source: &AnySource) -> Self {
        Self {
            kind: source.kind().to_owned(),
            format: source.format_version(),
            stop: source.stop(),
        }
    }
}

/// What a restore must know about the run as a whole.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RunState {
    /// Orders snapshots, so that completion notices may come in any order.
    pub(crate) sequence: u64,
    pub(crate) watermark: Level,
    /// The watermark of an earlier, completed run. None below it is handed out.
    pub(crate) floor: Level,
    /// Whether the end of input was delivered.
    pub(crate) completed: bool,
}

impl RunState {
    /// The state in which the next run starts.
    ///
    /// In a bounded run, the watermark leaves behind the splits that end early. To follow them
    /// without making their next records late, it is worked out again from the splits' own.
    pub(crate) fn resumed(self) -> Self {
        if !self.completed {
            return self;
        }
        Self {
            sequence: self.sequence,
            watermark: Level::UNSET,
            floor: self.floor.max(self.watermark),
            completed: false,
        }
    }
}

/// The positions and watermarks that cover exactly what a reader has handed out.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "Stored")]
pub struct Snapshot {
    version: u32,
    run: RunState,
    sources: BTreeMap<String, SourceState>,
    /// They are in order of id, and each is there once.
    splits: Vec<SplitState>,
}

/// A snapshot as it was read, before it is checked.
#[derive(Deserialize)]
struct Stored {
    version: u32,
    run: RunState,
    sources: BTreeMap<String, SourceState>,
    splits: Vec<SplitState>,
}

impl TryFrom<Stored> for Snapshot {
    type Error = Error;

    fn try_from(stored: Stored) -> Result<Self> {
        check_version(stored.version)?;
        let has_source = |split: &SplitState| stored.sources.contains_key(split.id.source());
        let is_ordered = stored.splits.is_sorted_by(|a, b| a.id < b.id);
        if !is_ordered || !stored.splits.iter().all(has_source) {
            let message = "its splits are repeated, out of order or of no source";
            return Err(Error::new(ErrorKind::CorruptState, message));
        }
        Ok(Self::new(stored.run, stored.sources, stored.splits))
    }
}

fn check_version(version: u32) -> Result<()> {
    if version == VERSION {
        return Ok(());
    }
    let message = format!(
        "the reader's snapshot has format version {version}, and this release reads {VERSION}; \
         use the release that wrote it, or a later one"
    );
    Err(Error::new(ErrorKind::CorruptState, message))
}

impl Snapshot {
    pub(crate) fn new(
        run: RunState,
        sources: BTreeMap<String, SourceState>,
        mut splits: Vec<SplitState>,
    ) -> Self {
        splits.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        debug_assert!(
            splits.is_sorted_by(|a, b| a.id < b.id),
            "a snapshot has each split once"
        );
        Self {
            version: VERSION,
            run,
            sources,
            splits,
        }
    }

    /// The stored form: JSON with a version. Every later release reads it.
    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a snapshot holds only JSON values under string keys")
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let damaged = |cause| {
            let message = "the reader's snapshot is damaged; restore an earlier one";
            Error::new(ErrorKind::CorruptState, message).with_source(cause)
        };
        let Versioned { version } = serde_json::from_slice(bytes).map_err(damaged)?;
        check_version(version)?;
        serde_json::from_slice(bytes).map_err(damaged)
    }

    /// Every split, in order of id.
    pub fn splits(&self) -> &[SplitState] {
        &self.splits
    }

    pub(super) fn splits_mut(&mut self) -> &mut [SplitState] {
        &mut self.splits
    }

    pub(super) fn split_mut(&mut self, id: &SplitId) -> Option<&mut SplitState> {
        let found = self.splits.binary_search_by(|split| split.id.cmp(id));
        self.splits.get_mut(found.ok()?)
    }

    pub(super) fn source_mut(&mut self, name: &str) -> Option<&mut SourceState> {
        self.sources.get_mut(name)
    }

    /// The kind of the source that `split` belongs to.
    pub(crate) fn kind_of(&self, split: &SplitState) -> &str {
        let source = self.sources.get(split.id.source());
        source.map_or("", |source| source.kind.as_str())
    }

    pub(crate) fn run(&self) -> RunState {
        self.run
    }

    pub(super) fn run_mut(&mut self) -> &mut RunState {
        &mut self.run
    }

    pub(super) fn sources(&self) -> &BTreeMap<String, SourceState> {
        &self.sources
    }

    /// Whether a run from here finds a later bound for the source `name`, which now ends at `stop`.
    pub(crate) fn resolves_bound_again(&self, name: &str, stop: Option<Stop>) -> bool {
        let Some(stored) = self.sources.get(name) else {
            return true;
        };
        stored.stop != stop || (self.run.completed && stop == Some(Stop::Latest))
    }

    /// The last watermark handed out.
    pub fn watermark(&self) -> Option<Timestamp> {
        self.run.watermark.max(self.run.floor).time()
    }

    /// Joins a [`SplitEnumerator`](crate::source::SplitEnumerator)'s snapshot with those of its readers,
    /// into one that restores onto any number of readers.
    ///
    /// Fails if two readers have the same split.
    pub fn merge(self, readers: impl IntoIterator<Item = Self>) -> Result<Self> {
        let mut run = self.run;
        let mut claimed = BTreeSet::new();
        let by_id = |split: SplitState| (split.id.clone(), split);
        let mut splits: BTreeMap<_, _> = self.splits.into_iter().map(by_id).collect();
        for reader in readers {
            run.sequence = run.sequence.max(reader.run.sequence);
            run.watermark = run.watermark.max(reader.run.watermark);
            run.floor = run.floor.max(reader.run.floor);
            run.completed &= reader.run.completed;
            for split in reader.splits {
                if !claimed.insert(split.id.clone()) {
                    return Err(given_twice(&split.id));
                }
                splits.insert(split.id.clone(), split);
            }
        }
        Ok(Self::new(run, self.sources, splits.into_values().collect()))
    }
}
