//! What is stored: a writer's state in each checkpoint, and its ledger or lease beside its files.
//!
//! All are JSON, at version 1. `tests/fixtures/rolling-v1` has samples.
//!
//! | Field | Meaning |
//! |---|---|
//! | `writer`, `run`, `records` | The writer's id, the run's number, and how many records all its runs have taken |
//! | `location` | The folder's path, or the URL |
//! | `finished`, `open` | Each file's `path` and staged `length`, and in S3 its `upload` and the tags of its `parts`. An open file is whole with `tail_length` more bytes, which are in `.NAME.tail-SIZE` |
//! | `waiting`, `complete` | The buckets that wait for a watermark, at most 10,000, and those that are due a marker |
//! | `obsolete` | The tails that only earlier checkpoints need |
//! | The ledger's `run`, `records`, `unpublished` | Those of the last state whose publishing has begun, and its files that may not be published yet |
//! | The lease's `seconds` | In S3, how long it lasts from when it was stored. In a folder it is an empty file, and lasts while it is locked |

use std::collections::{BTreeMap, BTreeSet};

use connector_base::{Error, ErrorKind, Result, Timestamp};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::names::Run;

const VERSION: u32 = 1;

/// A file that readers can't see yet.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct StagedFile {
    /// Where it is to be published, below the sink's folder.
    pub(super) path: String,
    /// How many of its bytes the store has.
    pub(super) length: u64,
    /// In S3, the id of its upload and the tags of the parts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) upload: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) parts: Vec<String>,
    /// For an open file, how many more bytes make it whole. They are in a file of their own.
    #[serde(default)]
    pub(super) tail_length: u64,
}

impl StagedFile {
    /// Its length once it is published.
    pub(super) fn size(&self) -> u64 {
        self.length.saturating_add(self.tail_length)
    }
}

/// All that a writer had yet to do at a checkpoint.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct State {
    #[serde(flatten)]
    pub(super) run: Run,
    /// The path of the folder, or the URL with its region, endpoint and profile.
    #[serde(default)]
    pub(super) location: String,
    /// How many records the writer has taken, over all its runs.
    pub(super) records: u64,
    /// The files that were still being written.
    pub(super) open: Vec<StagedFile>,
    pub(super) finished: Vec<StagedFile>,
    /// The folders that have records and no marker, each with the watermark that completes it.
    pub(super) waiting: BTreeMap<String, Timestamp>,
    /// The folders that get their markers once the finished files are published.
    pub(super) complete: BTreeSet<String>,
    /// The tails that only earlier checkpoints need.
    pub(super) obsolete: BTreeSet<String>,
}

impl State {
    pub(super) fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let what = "the state of the rolling files";
        let state: Self = decode(bytes, what)?;
        let files = state.open.iter().chain(&state.finished);
        let mut paths = files
            .map(|file| &file.path)
            .chain(state.waiting.keys())
            .chain(&state.complete)
            .chain(&state.obsolete);
        if !state.run.is_well_formed() || !paths.all(|path| stays_inside(path)) {
            let message = format!("{what} is damaged: it has a name that no writer gives");
            return Err(Error::new(ErrorKind::CorruptState, message));
        }
        Ok(state)
    }
}

fn stays_inside(path: &str) -> bool {
    !path.starts_with('/') && path.split('/').all(|part| part != "..")
}

/// How far a writer has published. Only this tells a restore whether a file that it can't find was
/// lost or was published and taken away, and whether its checkpoint is behind what readers have seen.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Ledger {
    /// The number of the run that gave the last state whose publishing has begun.
    pub(super) run: u64,
    /// The count of records in that state.
    pub(super) records: u64,
    /// The files of that state that may not be published yet.
    pub(super) unpublished: BTreeSet<String>,
}

/// What a lease in S3 holds.
#[cfg(feature = "s3")]
#[derive(Serialize, Deserialize)]
pub(super) struct LeaseTerm {
    pub(super) seconds: u64,
}

#[derive(Serialize)]
struct Versioned<'a, T> {
    version: u32,
    #[serde(flatten)]
    body: &'a T,
}

pub(super) fn encode(body: &impl Serialize) -> Vec<u8> {
    let versioned = Versioned {
        version: VERSION,
        body,
    };
    let mut json = serde_json::to_vec(&versioned).expect("it holds only text and numbers");
    json.push(b'\n');
    json
}

/// `what` names the stored thing in an error.
pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8], what: &str) -> Result<T> {
    #[derive(Deserialize)]
    struct Header {
        version: u32,
    }
    let damaged = |cause| {
        Error::new(ErrorKind::CorruptState, format!("{what} is damaged")).with_source(cause)
    };
    let Header { version } = serde_json::from_slice(bytes).map_err(damaged)?;
    if version != VERSION {
        let message = format!(
            "{what} has format version {version}, and this release reads {VERSION}; use the \
             release that wrote it, or a later one"
        );
        return Err(Error::new(ErrorKind::CorruptState, message));
    }
    serde_json::from_slice(bytes).map_err(damaged)
}
