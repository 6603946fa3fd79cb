//! The details of a split, as they are stored.
//!
//! The stored formats of the source, and of the sink beside it, are all JSON:
//!
//! | What | Form |
//! |---|---|
//! | A file's details, at version 2 of the source's format | `[1234567,1798688534861918272,null]`: its inode, its time of creation in nanoseconds or null, and the name of the source's one file if this is a rotation of that. A pipe has none, and neither has any file in version 1 |
//! | An object's details, at version 1 | `[4,"6ddb4095eb719e2a9f0a3f95677d24e0"]`: its size, and its ETag or null |
//! | A position, the same in versions 1 and 2 | `{"line":1,"offset":9,"crc32c":3808858755,"ended":false}`, where `offset` counts decoded bytes |
//! | The sink's state | Version 2, as in `tests/fixtures/sink-state-v2.json`. `run` names the run that took the checkpoint, and is 0 if absent. Version 1 lacks `compression`, `run`, `replay` and `lines_owed`, and its file goes on as plain text unless the name ends in `.gz` |
//! | The sink's note | Version 1, as in `tests/fixtures/sink-note-v1.json`: the range of bytes that the run has written, and its `run` |

use serde::{Deserialize, Serialize};

use crate::filesystem::FileIdentity;

/// What a checkpoint keeps about a file beside its name and position: which file it is.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct FileDetails(
    /// `None` for a pipe, and for every file in format version 1.
    Option<Known>,
);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredKnown", into = "StoredKnown")]
struct Known {
    identity: FileIdentity,
    /// The name of the source's one file, if this is what rotation has made of it.
    rotated_from: Option<String>,
}

/// A reader holds each split's details as JSON, where a list takes a tenth of an object's memory.
type StoredKnown = (u64, Option<u64>, Option<String>);

impl From<StoredKnown> for Known {
    fn from((inode, created_nanos, rotated_from): StoredKnown) -> Self {
        Self {
            identity: FileIdentity {
                inode,
                created_nanos,
            },
            rotated_from,
        }
    }
}

impl From<Known> for StoredKnown {
    fn from(known: Known) -> Self {
        let FileIdentity {
            inode,
            created_nanos,
        } = known.identity;
        (inode, created_nanos, known.rotated_from)
    }
}

impl FileDetails {
    pub(super) fn new(identity: Option<FileIdentity>, rotated_from: Option<String>) -> Self {
        Self(identity.map(|identity| Known {
            identity,
            rotated_from,
        }))
    }

    pub(super) fn identity(&self) -> Option<&FileIdentity> {
        Some(&self.0.as_ref()?.identity)
    }

    pub(super) fn rotated_from(&self) -> Option<&str> {
        self.0.as_ref()?.rotated_from.as_deref()
    }
}
