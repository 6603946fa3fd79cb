//! What a connector implements so that copies of a job can share its splits.

use std::{any::Any, convert::Infallible, fmt, sync::Arc, time::Duration};

use async_trait::async_trait;

use super::Assignment;
use crate::{
    Error, ErrorKind, Result,
    config::Setting,
    source::connector::{Source, Split},
};

/// One member's side of the server that decides who owns a split, such as a Kafka group's
/// coordinator or a table of leases.
///
/// That server also keeps a *row* for each split: its position, and a short note of the base's. The
/// owner keeps the membership and carries the rows. The base does the rest: it lists the splits
/// with [`discover`](crate::source::SourceClient::discover), fixes the start once for the group, keeps
/// parents before children, aligns the members, and flushes before it writes a row.
///
/// Each request must have a timeout. A retryable error is retried, except at the first read.
#[async_trait]
pub trait SplitOwner<S: Source>: Send + Sync + 'static {
    /// Joins the group, keeps the membership, and tells the member's [`Assignment`] of each change.
    ///
    /// It runs on a task of its own, whatever the sinks do, until the future is dropped. After a
    /// retryable error it is called again, with the assignment as it was.
    async fn run(&self) -> Result<Infallible>;

    /// Adds all the group's rows. The first call comes before `run` and before any discovery.
    async fn read(&self, rows: &mut Rows<S>) -> Result<()>;

    /// Stores rows of this member's splits. Calls never overlap, and have at least one row.
    ///
    /// On success, each row is stored or its split has been [lost](Assignment::lose). A row must
    /// not be stored unless it [is current](Row::is_current). If the server can't keep it from
    /// landing after a later one, have rows [written again](Self::rewrite_after).
    async fn write(&self, rows: &[Row<S>]) -> Result<()>;

    /// Leaves the group, so that the others take over at once. `run` has been dropped, and no write
    /// follows. It has ten seconds, and a failure is logged. A job that is cancelled doesn't call it.
    async fn leave(&self) -> Result<()>;

    /// Stores each of these rows if the split has none, whoever owns it. By default nothing is
    /// done, and a split's first owner writes its first row.
    async fn create(&self, _rows: &[Row<S>]) -> Result<()> {
        Ok(())
    }

    /// Deletes the rows of splits that discovery has retired, each only if it still has these
    /// details and this position. By default they stay, and are ignored.
    async fn forget(&self, _splits: &[Split<S>]) -> Result<()> {
        Ok(())
    }

    /// The least time between two reads, and between two writes. Only a member that waits for
    /// others goes so fast, and it slows to a fiftieth of that while nothing changes.
    fn pace(&self) -> Duration {
        Duration::from_millis(10)
    }

    /// For a server whose rows expire, or where a write that timed out can still land after a later
    /// one: how long a row that hasn't changed may go unwritten. With that, each row is also written
    /// when its split is given up. By default, only rows that have changed are written.
    fn rewrite_after(&self) -> Option<Duration> {
        None
    }

    /// Refuses a transaction in which the rows can't be written, which by default is any.
    /// `transaction` is what the sink [shares](crate::sink::Transactions::shared).
    async fn check_transaction(&self, _transaction: &Arc<dyn Any + Send + Sync>) -> Result<()> {
        Err(foreign_transaction())
    }

    /// Adds the rows to the open transaction. A job with a transaction never calls `write`.
    ///
    /// If a row isn't current, or the group has fenced the member, the error is
    /// [`Aborted`](ErrorKind::Aborted). A retryable error counts as that too.
    async fn write_in(
        &self,
        _transaction: &Arc<dyn Any + Send + Sync>,
        _rows: &[Row<S>],
    ) -> Result<()> {
        Err(foreign_transaction())
    }
}

/// The error for a sink whose transaction can't hold the group's rows.
pub(crate) fn foreign_transaction() -> Error {
    let message = format!(
        "this source's group can't store its positions in the sink's transaction, so a shared job \
         can't write exactly once: turn exactly-once off, or use checkpoints and {} in place of {}",
        Setting::new("standby"),
        Setting::new("share")
    );
    Error::new(ErrorKind::Config, message)
}

/// One copy of a shared job, as its [`SplitOwner`] knows it.
#[derive(Debug, Clone)]
pub struct Member {
    group: Arc<str>,
    name: Arc<str>,
    interval: Duration,
    assignment: Assignment,
}

impl Member {
    pub(crate) fn new(group: Arc<str>, name: Arc<str>, interval: Duration) -> Self {
        Self {
            group,
            name,
            interval,
            assignment: Assignment::default(),
        }
    }

    /// The group's name.
    pub fn group(&self) -> &str {
        &self.group
    }

    /// The member's name, of ASCII letters, digits, `.`, `_` and `-`. It is for people to read, and
    /// a user may have given two members the same.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How often positions are stored, at the least.
    pub fn interval(&self) -> Duration {
        self.interval
    }

    /// The member's splits.
    pub fn assignment(&self) -> &Assignment {
        &self.assignment
    }
}

/// A row that is to be stored.
pub struct Row<S: Source> {
    split: Split<S>,
    note: String,
    /// The number of the grant that it was cut under, if it needs one.
    grant: Option<u64>,
    assignment: Assignment,
}

impl<S: Source> Row<S> {
    pub(crate) fn new(
        split: Split<S>,
        note: String,
        grant: Option<u64>,
        assignment: Assignment,
    ) -> Self {
        Self {
            split,
            note,
            grant,
            assignment,
        }
    }

    /// The split, at the position to store.
    pub fn split(&self) -> &Split<S> {
        &self.split
    }

    /// A JSON object of under 300 ASCII characters, to store atomically with the position. It has
    /// the watermark at that position, and says whether the split is closed.
    pub fn note(&self) -> &str {
        &self.note
    }

    /// Whether the member has had the split without a break since this position was taken.
    ///
    /// Ask after taking the epoch or counter by which the server fences the write, and
    /// [lose](Assignment::lose) a split before getting a new one of those.
    pub fn is_current(&self) -> bool {
        self.grant
            .is_none_or(|number| self.assignment.has_grant(self.split.name(), number))
    }
}

impl<S: Source> fmt::Debug for Row<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Row")
            .field("split", &self.split)
            .field("note", &self.note)
            .finish_non_exhaustive()
    }
}

/// One read of a group's rows.
pub struct Rows<S: Source> {
    starting: Vec<String>,
    found: Vec<FoundRow<S>>,
    postponed: Vec<String>,
}

pub(crate) struct FoundRow<S: Source> {
    pub(crate) split: Split<S>,
    pub(crate) note: Option<String>,
    pub(crate) holder: Option<Arc<str>>,
}

impl<S: Source> Rows<S> {
    pub(crate) fn new(starting: Vec<String>) -> Self {
        Self {
            starting,
            found: Vec::new(),
            postponed: Vec::new(),
        }
    }

    /// The splits that this member is about to start. Their rows must be final, so that no earlier
    /// owner's write is missed or still to come. Any other row may be stale, which only slows the group.
    pub fn starting(&self) -> &[String] {
        &self.starting
    }

    /// Adds a row. Discovery is then shown the split as known, with these details.
    ///
    /// Give the `note` only if it was stored with this position. Text that isn't a note of ours
    /// counts as none. A split that the source doesn't [cover](Source::covers) is ignored. A row
    /// that hasn't changed must give the same position each time.
    pub fn add(&mut self, split: Split<S>, note: Option<&str>) {
        self.found.push(FoundRow {
            split,
            note: note.map(str::to_owned),
            holder: None,
        });
    }

    /// [`add`](Self::add), for a server that says which member has the split. Otherwise the status
    /// names the member that wrote the note.
    pub fn add_held_by(&mut self, split: Split<S>, note: Option<&str>, member: &str) {
        self.found.push(FoundRow {
            split,
            note: note.map(str::to_owned),
            holder: Some(member.into()),
        });
    }

    /// Says that the row of a [starting](Self::starting) split isn't final yet. The other splits
    /// start, and this one is asked for again.
    pub fn postpone(&mut self, split: &str) {
        self.postponed.push(split.to_owned());
    }

    /// The rows, and the names that were postponed.
    pub(crate) fn into_parts(self) -> (Vec<FoundRow<S>>, Vec<String>) {
        (self.found, self.postponed)
    }
}

impl<S: Source> fmt::Debug for Rows<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rows")
            .field("starting", &self.starting)
            .field("found", &self.found.len())
            .field("postponed", &self.postponed)
            .finish()
    }
}
