//! One split's fetched records, and the position and watermark of what has left it.

use std::time::Duration;

use super::{Chunk, Content, Delivery, Dropped, Standing, Tail, Tally, inline_queue::InlineQueue};
use crate::{
    Error, Record, Result, Timestamp,
    decode::Values,
    host::{Phase, SplitState},
    record::{AnyPosition, unstorable},
    source::connector::{FetchStatus, Reach},
    time::Level,
};

/// Each chunk has a fixed cost that isn't charged, so a held split doesn't collect many small ones.
const MOST_CHUNKS: usize = 8;

pub(super) struct Buffer {
    /// Its watermark counts the next record. Its position is current only once the split has finished.
    state: SplitState,
    /// Where the first chunk starts, if that is past the state's position.
    reached: Option<Box<dyn AnyPosition>>,
    /// Each of them has a record left.
    chunks: InlineQueue<(Chunk, Tail)>,
    /// What follows the chunks, if it had to be dropped.
    dropped: Option<Dropped>,
    /// How the split stood at the last delivery.
    status: FetchStatus,
    /// The time spent caught up and empty since the last record.
    quiet: Duration,
    /// How many records follow the chunks, if the server has said.
    lag: Option<u64>,
    /// How many deliveries it has had.
    answers: u64,
    /// The server's timestamp of the last record that left the chunks, handed out or evicted.
    passed_time: Option<Timestamp>,
    /// The split's error, once all the records before it have been handed out.
    failure: Option<Error>,
}

/// What a split handed out in one turn.
#[derive(Debug, Default)]
pub(super) struct Run {
    pub(super) tally: Tally,
    /// The records' part of their chunk's lease.
    pub(super) bytes: usize,
    /// Whether the run finished its chunk.
    pub(super) ends_chunk: bool,
}

impl Buffer {
    pub(super) fn new(state: SplitState) -> Self {
        Self {
            state,
            reached: None,
            chunks: InlineQueue::new(),
            dropped: None,
            status: FetchStatus::Behind,
            quiet: Duration::ZERO,
            lag: None,
            answers: 0,
            passed_time: None,
            failure: None,
        }
    }

    /// Takes in a delivery. Its wait counts toward idleness only if it `is_undisturbed`.
    pub(super) fn accept(&mut self, delivery: Delivery, is_undisturbed: bool) {
        // A record may have failed to decode while this was on its way.
        if self.failure.is_some() {
            return;
        }
        debug_assert!(self.can_grow(), "only a buffer with room asks for more");
        let tail = delivery.tail;
        self.status = tail.status;
        self.lag = delivery.lag;
        self.answers += 1;
        self.dropped = None;
        match delivery.content {
            Content::Records(chunk) => {
                self.quiet = Duration::ZERO;
                self.chunks.push_back((chunk, tail));
            }
            Content::Dropped(dropped) => {
                self.quiet = Duration::ZERO;
                self.dropped = Some(dropped);
                // The fetch still held the first of them when it was counted.
                self.lag = self.lag.map(|lag| lag.saturating_add(1));
            }
            Content::Nothing => match self.chunks.back_mut() {
                Some((_, last)) => last.extend(tail),
                None => {
                    if is_undisturbed && tail.status == FetchStatus::CaughtUp {
                        self.quiet = self.quiet.saturating_add(delivery.waited);
                    }
                    self.pass(tail);
                }
            },
        }
        self.look_ahead();
    }

    /// Moves the first chunk's records that are in `reach` to `out`. Those that the reader's
    /// `watermark` covers are counted as late.
    #[inline]
    pub(super) fn take(
        &mut self,
        reach: &Reach,
        watermark: Level,
        out: &mut Vec<Record>,
        values: &mut Values,
    ) -> Run {
        let Some((chunk, _)) = self.chunks.front_mut() else {
            return Run::default();
        };
        let before = out.len();
        let taken = chunk.take(&self.state.id, reach, out, values);
        let mut tally = Tally {
            records: out.len() - before,
            ..Tally::default()
        };
        for record in &out[before..] {
            tally.payload += record.size();
            if let Some(time) = record.timestamp() {
                tally.late += usize::from(watermark.covers(time));
                tally.future += usize::from(chunk.is_future(time));
            }
        }
        let bytes = chunk.bytes_of(tally.records);
        self.state.watermark = self.state.watermark.max(chunk.level());
        let has_more = matches!(taken, Ok(true));
        if let Err(error) = taken {
            self.fail(error);
        } else if !has_more && let Some((chunk, tail)) = self.chunks.pop_front() {
            self.passed_time = out[before..].last().and_then(|last| chunk.last_time(last));
            self.pass(tail);
            self.look_ahead();
        }
        Run {
            tally,
            bytes,
            ends_chunk: !has_more,
        }
    }

    /// Fails the split at its next record, which can't be decoded. Its position stays before that.
    #[cold]
    fn fail(&mut self, error: Error) {
        let unstorable = self.encode_position().err();
        self.failure = Some(unstorable.unwrap_or(error));
        self.chunks = InlineQueue::new();
        self.dropped = None;
    }

    /// Applies a tail, now that all the records before it have been handed out.
    fn pass(&mut self, tail: Tail) {
        self.failure = tail.error;
        if tail.position.is_some() {
            self.reached = tail.position;
        }
        self.state.phase = match tail.status {
            FetchStatus::Behind | FetchStatus::CaughtUp => Phase::Open,
            FetchStatus::Ended => Phase::Ended,
            FetchStatus::Closed => Phase::Closed,
        };
        if self.state.is_finished() {
            debug_assert!(self.is_empty(), "no record follows a split's end");
            self.failure = self.encode_position().err();
        }
    }

    /// Brings the state's position up to the last record handed out.
    fn encode_position(&mut self) -> Result<()> {
        self.state = self.snapshot()?;
        self.reached = None;
        Ok(())
    }

    /// Lets the time of the next record, buffered or dropped, count toward the split's watermark.
    #[inline]
    fn look_ahead(&mut self) {
        let next = match (self.chunks.front_mut(), self.dropped) {
            (Some((chunk, _)), _) => match chunk.open() {
                Ok(()) => chunk.level(),
                Err(error) => return self.fail(error),
            },
            (None, Some(dropped)) => dropped.level,
            (None, None) => return,
        };
        self.state.watermark = self.state.watermark.max(next);
    }

    /// Frees all that is buffered. The watermark stays, so the others needn't wait for it.
    pub(super) fn evict(&mut self) -> Result<()> {
        debug_assert!(!self.has_kept(), "kept records are never dropped");
        self.encode_position()?;
        self.lag = self.pending();
        self.passed_time = self.standing().record_time;
        self.chunks = InlineQueue::new();
        self.status = FetchStatus::Behind;
        let level = self.state.watermark;
        self.dropped = Some(Dropped { level, bytes: 1 });
        Ok(())
    }

    /// The split as of the last record handed out.
    pub(super) fn snapshot(&self) -> Result<SplitState> {
        let mut state = self.state.clone();
        if let Some(position) = self.position() {
            state.position = position.map_err(|cause| unstorable(&state.id, cause))?;
        }
        Ok(state)
    }

    /// Where reading resumes, if that is past the state's position.
    fn position(&self) -> Option<serde_json::Result<serde_json::Value>> {
        if let Some((chunk, _)) = self.chunks.front()
            && let Some(inside) = chunk.position()
        {
            return Some(inside);
        }
        Some(self.reached.as_ref()?.encode())
    }

    #[inline]
    pub(super) fn state(&self) -> &SplitState {
        &self.state
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    pub(super) fn dropped(&self) -> Option<Dropped> {
        self.dropped
    }

    /// The memory that its chunks are charged.
    pub(super) fn bytes(&self) -> usize {
        self.chunks.iter().map(|(chunk, _)| chunk.bytes()).sum()
    }

    /// The part of that which is for records still to be handed out.
    #[inline]
    pub(super) fn bytes_left(&self) -> usize {
        self.chunks
            .iter()
            .map(|(chunk, _)| chunk.bytes_left())
            .sum()
    }

    /// Whether more could be fetched and added.
    pub(super) fn can_grow(&self) -> bool {
        let has_end = self.chunks.back().is_some_and(|(_, tail)| tail.is_last());
        let is_open = self.state.phase == Phase::Open && self.failure.is_none();
        is_open && !has_end && self.chunks.len() < MOST_CHUNKS
    }

    /// Whether it holds records that can't be fetched again.
    pub(super) fn has_kept(&self) -> bool {
        self.chunks.iter().any(|(chunk, _)| chunk.is_kept())
    }

    pub(super) fn failure(&self) -> Option<&Error> {
        self.failure.as_ref()
    }

    /// How long it has been quiet, if it is caught up and empty now.
    pub(super) fn quiet(&self) -> Option<Duration> {
        (self.status == FetchStatus::CaughtUp && self.is_empty()).then_some(self.quiet)
    }

    /// The records that are still to be handed out, if the server has said.
    pub(super) fn pending(&self) -> Option<u64> {
        Some(self.lag?.saturating_add(self.records_left()))
    }

    fn records_left(&self) -> u64 {
        let chunks = self.chunks.iter();
        chunks.map(|(chunk, _)| chunk.records_left() as u64).sum()
    }

    pub(super) fn standing(&self) -> Standing {
        let record_time = match self.chunks.front() {
            Some((chunk, _)) => chunk.next_time(),
            None => self.passed_time,
        };
        Standing {
            answers: self.answers,
            pending: self.pending(),
            to_tip: (self.status == FetchStatus::CaughtUp).then(|| self.records_left()),
            has_next: !self.is_empty(),
            record_time,
            is_finished: self.state.is_finished(),
        }
    }
}
