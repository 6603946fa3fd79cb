//! Which checkpoints are kept, and which files they need. No I/O happens here.

use std::collections::{HashMap, hash_map::Entry};

use crate::{
    checkpoint::{CompletedCheckpoint, JobEnd},
    storage::StoredFile,
};

/// Counts the retained checkpoints that need each file of state.
#[derive(Default)]
struct SharedStateRegistry {
    references: HashMap<StoredFile, usize>,
}

impl SharedStateRegistry {
    fn register(&mut self, checkpoint: &CompletedCheckpoint) {
        for file in checkpoint.metadata().files() {
            *self.references.entry(file.path()).or_default() += 1;
        }
    }

    /// Gives the files that nothing needs any more.
    fn release(&mut self, checkpoint: &CompletedCheckpoint) -> Vec<StoredFile> {
        let mut unused = Vec::new();
        for file in checkpoint.metadata().files() {
            if let Entry::Occupied(mut count) = self.references.entry(file.path()) {
                *count.get_mut() -= 1;
                if *count.get() == 0 {
                    unused.push(count.remove_entry().0);
                }
            }
        }
        unused
    }
}

/// A checkpoint that is no longer retained, with the files of state that go with it.
pub(super) struct Discarded {
    pub(super) checkpoint: CompletedCheckpoint,
    pub(super) files: Vec<StoredFile>,
}

/// The retained checkpoints, oldest first.
#[derive(Default)]
pub(super) struct CompletedCheckpointStore {
    checkpoints: Vec<CompletedCheckpoint>,
    registry: SharedStateRegistry,
}

impl CompletedCheckpointStore {
    pub(super) fn add(&mut self, checkpoint: CompletedCheckpoint) {
        self.registry.register(&checkpoint);
        self.checkpoints.push(checkpoint);
    }

    pub(super) fn needs(&self, file: &StoredFile) -> bool {
        match file {
            StoredFile::Metadata(name)
            | StoredFile::Committed(name)
            | StoredFile::Published(name) => self
                .checkpoints
                .iter()
                .any(|checkpoint| checkpoint.name() == *name),
            StoredFile::Seek(name) => self
                .checkpoints
                .iter()
                .any(|checkpoint| checkpoint.name() < *name),
            _ => self.registry.references.contains_key(file),
        }
    }

    /// Lets go of all but the last `retain`, as far as their properties allow.
    pub(super) fn subsume(&mut self, retain: usize) -> Vec<Discarded> {
        let older = self.checkpoints.len().saturating_sub(retain);
        self.release(older, |checkpoint| {
            checkpoint.properties().is_discarded_when_subsumed()
        })
    }

    pub(super) fn end(&mut self, end: JobEnd) -> Vec<Discarded> {
        let all = self.checkpoints.len();
        self.release(all, |checkpoint| {
            checkpoint.properties().is_discarded_on(end)
        })
    }

    /// Lets go of those among the `oldest` that should go.
    fn release(
        &mut self,
        oldest: usize,
        should_go: impl Fn(&CompletedCheckpoint) -> bool,
    ) -> Vec<Discarded> {
        let gone = self
            .checkpoints
            .extract_if(..oldest, |checkpoint| should_go(checkpoint));
        gone.map(|checkpoint| Discarded {
            files: self.registry.release(&checkpoint),
            checkpoint,
        })
        .collect()
    }
}
