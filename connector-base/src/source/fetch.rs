//! One request for a split's next records, and its answer.

use super::Position;
use crate::{Error, Record};

/// Stands for a split inside one [`SplitReader`](super::SplitReader). A key is never used twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SplitKey(pub(crate) u64);

/// How a split stands after a fetch.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum FetchStatus {
    /// The server has more, or may have.
    #[default]
    Behind,
    /// The server has just confirmed that it has nothing more. Only this leads to idleness, so
    /// never report it from a timer alone.
    CaughtUp,
    /// This run has read all that it should: a bound, or the end of a file. A later run goes on.
    Ended,
    /// The split can never have another record. Discovery runs, and its children may start.
    Closed,
}

/// A request for a split's next records. The connector fills it and hands it back.
///
/// Push records until [`is_full`](Self::is_full). More is accepted while the reader's budget has
/// room. Otherwise the excess is dropped, and the split is added again where the kept records end.
#[derive(Debug)]
pub struct Fetch<P> {
    key: SplitKey,
    allowance: usize,
    pub(crate) bytes: usize,
    pub(crate) records: Vec<Record>,
    pub(crate) positions: Vec<P>,
    pub(crate) advanced: Option<P>,
    pub(crate) status: FetchStatus,
    pub(crate) lag: Option<u64>,
    pub(crate) error: Option<Error>,
    pub(crate) kept: bool,
}

impl<P: Position> Fetch<P> {
    /// What a buffered record counts against the allowance, beside its payload.
    pub const RECORD_OVERHEAD: usize = size_of::<Record>() + size_of::<P>() + size_of::<i64>();

    /// An empty fetch. Only a reader that can't pause single splits has to make its own.
    pub fn new(key: SplitKey, allowance: usize) -> Self {
        Self {
            key,
            allowance: allowance.max(1),
            bytes: 0,
            records: Vec::new(),
            positions: Vec::new(),
            advanced: None,
            status: FetchStatus::Behind,
            lag: None,
            error: None,
            kept: false,
        }
    }

    /// The split that is asked for.
    pub fn key(&self) -> SplitKey {
        self.key
    }

    /// The bytes left of the allowance. A fetch always has room for its first record.
    #[inline]
    pub fn room(&self) -> usize {
        self.allowance.saturating_sub(self.bytes)
    }

    /// Whether the allowance is used up.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.room() == 0
    }

    /// How many records have been pushed.
    pub fn len(&self) -> usize {
        self.records.len()
    }

    /// Whether no record has been pushed.
    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// Makes space for `records` more, to save growing step by step.
    pub fn reserve(&mut self, records: usize) {
        let records = records.min(self.room() / Self::RECORD_OVERHEAD + 1);
        self.records.reserve(records);
        self.positions.reserve(records);
    }

    /// Adds the next record, with the position from which reading resumes just after it.
    #[inline]
    pub fn push(&mut self, record: Record, position: P) {
        self.bytes += Self::cost(&record);
        self.records.push(record);
        self.positions.push(position);
        self.advanced = None;
    }

    /// Counts memory that the records keep alive beside their own payload, such as framing.
    pub fn charge(&mut self, bytes: usize) {
        self.bytes = self.bytes.saturating_add(bytes);
    }

    /// Says that these records can't be fetched again, as from a pipe, so they are never dropped.
    ///
    /// Stop pushing once the fetch is full: what runs over is then outside the budget.
    pub fn keep(&mut self) {
        self.kept = true;
    }

    /// Moves the position with no record, once the records before it are handed out.
    pub fn advance(&mut self, position: P) {
        self.advanced = Some(position);
    }

    /// Says how the split stands after these records. The default is `Behind`.
    pub fn set_status(&mut self, status: FetchStatus) {
        self.status = status;
    }

    /// Says how many records the server has beyond this fetch, for the lag metric.
    pub fn set_lag(&mut self, records: u64) {
        self.lag = Some(records);
    }

    /// Fails this split after the records pushed so far.
    ///
    /// If the error is retryable, the split is removed, and after a back-off it is added again
    /// where those records end. Otherwise the read fails once they are handed out.
    pub fn fail(&mut self, error: Error) {
        self.error = Some(error);
    }

    #[inline]
    pub(crate) fn cost(record: &Record) -> usize {
        record.footprint() + (Self::RECORD_OVERHEAD - size_of::<Record>())
    }

    /// Where reading resumes after all of this fetch.
    pub(crate) fn end(&self) -> Option<&P> {
        self.advanced.as_ref().or(self.positions.last())
    }
}
