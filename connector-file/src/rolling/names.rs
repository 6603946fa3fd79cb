//! What a writer's files are called.
//!
//! A writer is one sink of one job, through all its runs. Every name holds the writer's id, so a
//! writer can tell its own leftovers from the files of any other job in the same folder.

use std::hash::{BuildHasher, RandomState};

use serde::{Deserialize, Serialize};

const LEDGER: &str = "_published-";
pub(super) const LEASE: &str = ".lease-";
const ID_DIGITS: usize = 16;

/// One run of one writer.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Run {
    writer: String,
    /// It counts from 1.
    run: u64,
}

impl Run {
    /// The first run of a new writer.
    pub(super) fn first() -> Self {
        Self {
            writer: random_id(),
            run: 1,
        }
    }

    /// The run that holds the lease called `name`. Only a first run has one.
    pub(super) fn of_lease(name: &str) -> Option<Self> {
        let writer = name.strip_prefix(LEASE).filter(|id| is_id(id))?;
        Some(Self {
            writer: writer.to_owned(),
            run: 1,
        })
    }

    pub(super) fn next(&self) -> Self {
        Self {
            writer: self.writer.clone(),
            run: self.run.saturating_add(1),
        }
    }

    pub(super) fn number(&self) -> u64 {
        self.run
    }

    pub(super) fn is_well_formed(&self) -> bool {
        is_id(&self.writer)
    }

    /// The name under which the file with this `number` is published.
    pub(super) fn file(&self, number: u64, extension: &str) -> String {
        format!(
            "part-{}-{:04}-{number:06}.{extension}",
            self.writer, self.run
        )
    }

    /// A new name for a file that is renamed as soon as it is written.
    pub(super) fn scratch(&self) -> String {
        format!(".part-{}-{:04}-{}.tmp", self.writer, self.run, random_id())
    }

    pub(super) fn ledger(&self) -> String {
        format!("{LEDGER}{}", self.writer)
    }

    pub(super) fn lease(&self) -> String {
        format!("{LEASE}{}", self.writer)
    }

    /// The empty file that says that this run's checkpoints may name unpublished files. The next run
    /// removes it with the other leftovers.
    pub(super) fn flag(&self) -> String {
        format!(".part-{}-{:04}-unpublished", self.writer, self.run)
    }

    /// What the names of all the writer's hidden files begin with.
    #[cfg(feature = "s3")]
    pub(super) fn hidden_prefix(&self) -> String {
        format!(".part-{}-", self.writer)
    }

    /// Whether the file at `path`, hidden or not, is from an earlier run of the same writer.
    pub(super) fn follows(&self, path: &str) -> bool {
        let mut parts = base_name(path).trim_start_matches('.').split('-');
        let is_own = parts.next() == Some("part") && parts.next() == Some(self.writer.as_str());
        let run = parts.next().and_then(|run| run.parse::<u64>().ok());
        is_own && run.is_some_and(|run| run < self.run)
    }
}

/// Where a folder keeps the file that is to be published at `path`.
pub(super) fn unfinished(path: &str) -> String {
    format!(".{}.unfinished", base_name(path))
}

/// Where the last bytes are kept with which the file for `path` would have `size` bytes.
pub(super) fn tail(path: &str, size: u64) -> String {
    format!(".{}.tail-{size}", base_name(path))
}

/// The marker of the complete bucket in `folder`.
pub(super) fn marker(folder: &str) -> String {
    format!("{folder}_SUCCESS")
}

/// Whether `name` is that of some writer's ledger.
pub(crate) fn is_ledger(name: &str) -> bool {
    name.strip_prefix(LEDGER).is_some_and(is_id)
}

fn base_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

fn is_id(text: &str) -> bool {
    text.len() == ID_DIGITS && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The standard library seeds its hashers from the system's source of randomness.
fn random_id() -> String {
    format!("{:016x}", RandomState::new().hash_one(0_u8))
}
