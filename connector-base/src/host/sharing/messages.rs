//! What goes into a [`Participant`](super::Participant), and what comes out.

use std::{collections::BTreeMap, fmt, sync::Arc};

use super::Note;
use crate::{
    SplitId,
    host::{SplitState, Standing},
};

/// One unbroken spell in which a split is this member's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Grant {
    /// A split that is lost and comes back has a new number, since another may have moved its row.
    pub(crate) number: u64,
    pub(crate) is_revoked: bool,
}

/// The member's splits, by name.
pub(crate) type Grants = BTreeMap<String, Grant>;

/// What has become of the named split. Each `Assigned` is followed by one of the others.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Change {
    Assigned(String),
    /// The row is final, so the grant with this number may be acknowledged as given up.
    Released(String, u64),
    Lost(String),
}

impl Change {
    pub(crate) fn split(&self) -> &str {
        match self {
            Self::Assigned(split) | Self::Released(split, _) | Self::Lost(split) => split,
        }
    }
}

/// A question to the servers. A member asks one at a time.
#[derive(Debug)]
pub(crate) enum Survey {
    List(ListRequest),
    Read(ReadRequest),
}

/// Asks for a round of discovery.
#[derive(Debug)]
pub(crate) struct ListRequest {
    pub(crate) is_first: bool,
    pub(crate) needs_bounds: bool,
    pub(crate) known: Vec<SplitState>,
}

/// Asks for all the group's rows, after some have been deleted and made.
#[derive(Debug, Default)]
pub(crate) struct ReadRequest {
    pub(crate) forget: Vec<SplitState>,
    pub(crate) create: Vec<Update>,
    /// The splits whose rows must be final.
    pub(crate) starting: Vec<String>,
}

#[derive(Debug, Default)]
pub(crate) struct RowsRead {
    pub(crate) rows: Vec<StoredRow>,
    /// The starting splits whose rows aren't final yet.
    pub(crate) postponed: Vec<String>,
}

/// A row as it was read.
#[derive(Debug, Clone)]
pub(crate) struct StoredRow {
    pub(crate) state: SplitState,
    pub(crate) note: Option<Note>,
    /// The member that has the split, if the server says.
    pub(crate) holder: Option<Arc<str>>,
}

/// A row that is to be written.
#[derive(Debug, Clone)]
pub(crate) struct Update {
    pub(crate) state: SplitState,
    pub(crate) note: Note,
    /// The number of the grant that it was cut under. A row that is only made if absent needs none.
    pub(crate) grant: Option<u64>,
}

/// How the splits stand that this member isn't reading.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Peers {
    pub(crate) standing: Standing,
    /// The slowest of them.
    pub(crate) slowest: Option<Holdup>,
    /// This member's own name.
    pub(crate) member: Arc<str>,
}

/// A split that the group waits for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Holdup {
    pub(crate) split: SplitId,
    /// The member that has it, or had it last.
    pub(crate) member: Option<Arc<str>>,
}

impl fmt::Display for Holdup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.member {
            Some(member) => write!(f, "{} of the member {member:?}", self.split),
            None => write!(
                f,
                "{}, for which no member has stored a watermark",
                self.split
            ),
        }
    }
}
