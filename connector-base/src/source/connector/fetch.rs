//! One request for a split's next records, and its answer.

use std::{mem, sync::Arc};

use super::segment::{Decoding, Pushed, Segment};
use crate::{
    Error, Record,
    record::{Decoder, Locator, Position, Unwrap, Wrappers},
};

/// The memory that a run of encoded records takes beside its own bytes.
const ENCODED_OVERHEAD: usize = 512;
/// A shorter run is cheaper decoded.
const FEWEST_ENCODED: usize = 4;

/// Stands for a split inside one [`SplitReader`](crate::source::SplitReader). A key is never used twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SplitKey(u64);

impl SplitKey {
    /// A key for a reader that a connector runs itself, as when it searches for a bound.
    pub fn new(number: u64) -> Self {
        Self(number)
    }
}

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
    /// What has been counted against the allowance.
    bytes: usize,
    records: Vec<Record>,
    /// The position after each of `records`.
    positions: Vec<P>,
    wrappers: Wrappers,
    /// Runs of records that are still encoded. A fetch has these or `records`, never both.
    segments: Vec<Box<dyn Pushed<P>>>,
    encoded_records: usize,
    /// The part of `bytes` that is for `segments`.
    encoded_bytes: usize,
    /// Whether records may stay encoded: nothing has to see them before they are handed out.
    may_defer: bool,
    /// Where reading resumes, if that isn't the last of `positions`.
    advanced: Option<P>,
    status: FetchStatus,
    lag: Option<u64>,
    error: Option<Error>,
    kept: bool,
}

/// The records of a fetch that has been handed back.
pub(crate) enum Contents<P> {
    Decoded {
        records: Vec<Record>,
        positions: Vec<P>,
        wrappers: Wrappers,
    },
    Encoded(Vec<Box<dyn Segment>>),
}

impl<P: Position> Fetch<P> {
    /// What a buffered record counts against the allowance, beside its payload.
    pub const RECORD_OVERHEAD: usize = size_of::<Record>() + size_of::<P>() + 2 * size_of::<i64>();

    /// An empty fetch. Only a reader that can't pause single splits has to make its own, or a
    /// connector that runs a reader itself.
    pub fn new(key: SplitKey, allowance: usize) -> Self {
        Self {
            key,
            allowance: allowance.max(1),
            bytes: 0,
            records: Vec::new(),
            positions: Vec::new(),
            wrappers: Wrappers::new(),
            segments: Vec::new(),
            encoded_records: 0,
            encoded_bytes: 0,
            may_defer: false,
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
        self.records.len() + self.encoded_records
    }

    /// Whether no record has been pushed.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The records of a fetch from [`new`](Self::new), each with the position after it. A fetch from
    /// the base may also hold encoded ones, which are left out.
    pub fn records(&self) -> impl Iterator<Item = (&Record, &P)> {
        self.records.iter().zip(&self.positions)
    }

    /// How the split stands after these records.
    pub fn status(&self) -> FetchStatus {
        self.status
    }

    /// The error that follows these records, if the split has [failed](Self::fail).
    pub fn error(&self) -> Option<&Error> {
        self.error.as_ref()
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
        if self.encoded_records > 0 {
            self.decode();
        }
        self.bytes += Self::cost(&record);
        self.records.push(record);
        self.positions.push(position);
        self.advanced = None;
    }

    /// Adds a run of records that `records` decodes from memory, such as a batch of the server's.
    ///
    /// Where it can, the base leaves them encoded until they are handed out, which saves much time
    /// and memory. So check them first: `records` can't fail, and must not block or panic. A clone
    /// of it must give the same again. `bytes` is all the memory that the run takes, with any that
    /// its records' headers will, and `end` is its last record's position.
    pub fn push_encoded(
        &mut self,
        records: impl ExactSizeIterator<Item = (Record, P)> + Clone + Send + Sync + 'static,
        bytes: usize,
        end: P,
    ) {
        let count = records.len();
        if count == 0 {
            return;
        }
        if !self.defers(count) {
            return self.push_decoded(records, bytes);
        }
        let cost = self.encoded_cost(count, bytes);
        let earlier_end = self.advanced.replace(end);
        let start = if self.is_empty() { None } else { earlier_end };
        let segment = Decoding::new(records, bytes, start);
        self.segments.push(Box::new(segment));
        self.encoded_records += count;
        self.encoded_bytes = self.encoded_bytes.saturating_add(cost);
        self.charge(cost);
    }

    /// What [`push_encoded`](Self::push_encoded) would now count against the allowance.
    pub fn encoded_cost(&self, records: usize, bytes: usize) -> usize {
        if self.defers(records) {
            return bytes.saturating_add(ENCODED_OVERHEAD);
        }
        bytes.saturating_add(records.saturating_mul(Self::RECORD_OVERHEAD))
    }

    /// Whether a run of this many records would stay encoded.
    fn defers(&self, records: usize) -> bool {
        let fewest = if self.is_empty() { FEWEST_ENCODED } else { 1 };
        self.may_defer && self.records.is_empty() && records >= fewest
    }

    pub(super) fn push_decoded(&mut self, records: impl Decoder<P>, bytes: usize) {
        let before = self.bytes;
        let count = records.len();
        self.reserve(count);
        records.for_each(|(record, position)| self.push(record, position));
        let cost = bytes.saturating_add(count.saturating_mul(Self::RECORD_OVERHEAD));
        self.bytes = self.bytes.max(before.saturating_add(cost));
    }

    /// Decodes whatever is still encoded.
    #[cold]
    pub(crate) fn decode(&mut self) {
        self.encoded_records = 0;
        self.bytes -= mem::take(&mut self.encoded_bytes);
        let advanced = self.advanced.take();
        for segment in mem::take(&mut self.segments) {
            segment.decode_into(self);
        }
        self.advanced = advanced;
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

    /// What a decoded record counts against the allowance.
    #[inline]
    pub(crate) fn cost(record: &Record) -> usize {
        record.footprint() + (Self::RECORD_OVERHEAD - size_of::<Record>())
    }

    /// The same answer, for a source whose positions wrap these. Encoded records stay encoded.
    pub(crate) fn wrap<Outer: Position>(
        mut self,
        wrap: fn(P) -> Outer,
        unwrap: Unwrap,
    ) -> Fetch<Outer> {
        let growth = size_of::<Outer>().saturating_sub(size_of::<P>());
        self.charge(self.records.len() * growth);
        self.wrappers.push(unwrap);
        let segments = self
            .segments
            .into_iter()
            .map(|segment| segment.erase().wrap(wrap, self.wrappers.clone()))
            .collect();
        Fetch {
            key: self.key,
            allowance: self.allowance,
            bytes: self.bytes,
            records: self.records,
            positions: self.positions.into_iter().map(wrap).collect(),
            wrappers: self.wrappers,
            segments,
            encoded_records: self.encoded_records,
            encoded_bytes: self.encoded_bytes,
            may_defer: self.may_defer,
            advanced: self.advanced.map(wrap),
            status: self.status,
            lag: self.lag,
            error: self.error,
            kept: self.kept,
        }
    }

    /// Whether it holds more than twice its allowance.
    pub(super) fn is_outsized(&self) -> bool {
        self.bytes / 2 > self.allowance
    }

    /// Where reading resumes after all of this fetch.
    pub(crate) fn end(&self) -> Option<&P> {
        self.advanced.as_ref().or(self.positions.last())
    }

    /// Sets whether pushed records may stay encoded until they are handed out.
    pub(crate) fn deferring(mut self, may_defer: bool) -> Self {
        self.may_defer = may_defer;
        self
    }

    pub(crate) fn may_defer(&self) -> bool {
        self.may_defer
    }

    /// What has been counted against the allowance.
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn is_kept(&self) -> bool {
        self.kept
    }

    pub(crate) fn lag(&self) -> Option<u64> {
        self.lag
    }

    /// Whether the split ends, closes or fails after these records.
    pub(crate) fn is_last(&self) -> bool {
        self.error.is_some() || matches!(self.status, FetchStatus::Ended | FetchStatus::Closed)
    }

    pub(crate) fn take_error(&mut self) -> Option<Error> {
        self.error.take()
    }

    /// Keeps only the first `count` records, which must be decoded. The rest is fetched again.
    pub(crate) fn truncate(&mut self, count: usize) {
        debug_assert!(self.segments.is_empty(), "only decoded records are cut");
        let dropped = self.records.len().saturating_sub(count);
        self.lag = self.lag.map(|lag| lag.saturating_add(dropped as u64));
        self.records.truncate(count);
        self.positions.truncate(count);
        self.advanced = None;
        self.status = FetchStatus::Behind;
    }

    /// Copies the records' payloads, so that they keep nothing else alive.
    pub(crate) fn detach(&mut self) {
        self.records.iter_mut().for_each(Record::detach);
    }

    /// Moves all that follows the records into an answer of its own, which has no record.
    pub(crate) fn split_off_ending(&mut self) -> Self {
        debug_assert!(self.segments.is_empty(), "each record has its position");
        Self {
            advanced: self.advanced.take(),
            status: mem::take(&mut self.status),
            error: self.error.take(),
            lag: self.lag,
            ..Self::new(self.key, 0)
        }
    }

    /// Tells the records that are still encoded what their split is in its system's terms.
    pub(crate) fn locate(&mut self, locator: &Arc<Locator>) {
        for segment in &mut self.segments {
            segment.locate(locator.clone());
        }
    }

    pub(crate) fn into_contents(self) -> Contents<P> {
        debug_assert!(
            self.records.is_empty() || self.segments.is_empty(),
            "a fetch has decoded records or encoded ones"
        );
        if self.records.is_empty() {
            let segments = self.segments.into_iter();
            let segments = segments.map(|segment| segment as Box<dyn Segment>);
            return Contents::Encoded(segments.collect());
        }
        Contents::Decoded {
            records: self.records,
            positions: self.positions,
            wrappers: self.wrappers,
        }
    }
}
