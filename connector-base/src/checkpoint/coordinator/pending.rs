//! A checkpoint that has been triggered and is collecting state.

use std::{collections::BTreeMap, fmt, io::Write, sync::Arc};

use bytes::Bytes;
use tokio::time::Instant;

use crate::{
    Error, ErrorKind, Result, Timestamp, checkpoint::format::POSITIONS, source::Snapshot,
    storage::Name,
};

pub(super) type WriteState = Box<dyn FnOnce(&mut dyn Write) -> Result<()> + Send>;
type WriteGroup = Box<dyn FnMut(usize, &mut dyn Write) -> Result<()> + Send>;

pub(super) enum Content {
    Bytes(Bytes),
    Deferred(WriteState),
}

pub(super) struct KeyGroups {
    /// A number for each group that changes whenever the group does, and is 0 after a restore.
    pub(super) versions: Vec<u64>,
    pub(super) write: WriteGroup,
}

/// All that has been added to a checkpoint.
#[derive(Default)]
pub(super) struct Contents {
    pub(super) operators: BTreeMap<String, (Content, Option<KeyGroups>)>,
    pub(super) hooks: BTreeMap<String, Bytes>,
}

/// Which checkpoint was triggered, and when.
#[derive(Clone, Copy)]
pub(super) struct Trigger {
    pub(super) name: Name,
    pub(super) timestamp: Timestamp,
    pub(super) started: Instant,
}

/// Collects named state for one checkpoint. Adding does no I/O, and nothing is stored until it is
/// given to [`complete`](crate::checkpoint::CheckpointCoordinator::complete).
#[must_use]
pub struct PendingCheckpoint {
    trigger: Trigger,
    contents: Contents,
    positions: Option<Arc<Snapshot>>,
    failure: Option<Error>,
}

impl PendingCheckpoint {
    pub(super) fn new(name: Name) -> Self {
        Self {
            trigger: Trigger {
                name,
                timestamp: Timestamp::now(),
                started: Instant::now(),
            },
            contents: Contents::default(),
            positions: None,
            failure: None,
        }
    }

    /// The checkpoint's number.
    pub fn id(&self) -> u64 {
        self.trigger.name.id
    }

    /// Adds the positions of the job's reader, or the merged ones of all its readers.
    /// [`RestorePoint::reader`](crate::checkpoint::RestorePoint::reader) goes back to them.
    pub fn add_positions(&mut self, snapshot: Snapshot) {
        let snapshot = Arc::new(snapshot);
        self.positions = Some(snapshot.clone());
        self.add_with(POSITIONS, move |out| {
            Ok(out.write_all(&snapshot.to_bytes())?)
        });
    }

    /// Adds state. Using a name twice fails the checkpoint.
    ///
    /// The names `reader` and `destination` are taken, and so are those that begin with
    /// `destination:`, `sink:` or `output:`.
    pub fn add(&mut self, name: impl Into<String>, state: impl Into<Bytes>) {
        self.insert(name.into(), Content::Bytes(state.into()), None);
    }

    /// Adds state that `write` streams into the checkpoint, with no full copy in memory.
    ///
    /// It is called later, on a thread that may block, so it must own a view of the state that no
    /// longer changes.
    pub fn add_with(
        &mut self,
        name: impl Into<String>,
        write: impl FnOnce(&mut dyn Write) -> Result<()> + Send + 'static,
    ) {
        self.insert(name.into(), Content::Deferred(Box::new(write)), None);
    }

    /// Adds keyed state, of which only the groups that have changed are stored again.
    ///
    /// `versions` has a number for each group, which changes whenever the group does and is 0 after a
    /// restore. `write` is called later, on a thread that may block, for each group whose version
    /// differs from the one in the last completed checkpoint.
    pub fn add_keyed(
        &mut self,
        name: String,
        header: Bytes,
        versions: Vec<u64>,
        write: impl FnMut(usize, &mut dyn Write) -> Result<()> + Send + 'static,
    ) {
        let write = Box::new(write);
        let groups = KeyGroups { versions, write };
        self.insert(name, Content::Bytes(header), Some(groups));
    }

    /// Declares that some state couldn't be had, so that completing the checkpoint aborts it.
    pub fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
    }

    pub(super) fn add_hook(&mut self, name: String, state: Bytes) {
        self.contents.hooks.insert(name, state);
    }

    pub(super) fn trigger(&self) -> Trigger {
        self.trigger
    }

    pub(in crate::checkpoint) fn positions(&self) -> Option<Arc<Snapshot>> {
        self.positions.clone()
    }

    /// What there is to store, or the reason why some of it is missing.
    pub(super) fn into_contents(self) -> Result<Contents> {
        match self.failure {
            Some(error) => Err(error),
            None => Ok(self.contents),
        }
    }

    fn insert(&mut self, name: String, content: Content, groups: Option<KeyGroups>) {
        if self.contents.operators.contains_key(&name) {
            let message = format!("state was added twice under the name {name:?}");
            self.fail(Error::new(ErrorKind::Config, message));
        }
        self.contents.operators.insert(name, (content, groups));
    }
}

impl fmt::Debug for PendingCheckpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PendingCheckpoint")
            .field("id", &self.id())
            .field("names", &self.contents.operators.keys())
            .finish_non_exhaustive()
    }
}
