//! Records that wait in a buffer as the server sent them, and are decoded as they are handed out.
//!
//! A [`Record`] is as large as a small payload, and buffers outgrow the processor's caches. This
//! way a payload is brought into them once, just before the user reads it.

use std::{fmt, hint::black_box, iter, mem::ManuallyDrop, slice, sync::Arc};

use prefetch_index::prefetch_index;
use serde_json::Value;

use super::Fetch;
use crate::{
    Record, SplitId, Timestamp,
    record::{Decoder, Locator, Origin, Position, Wrappers},
    time::Level,
    watermark::Lookahead,
};

const CACHE_LINE: usize = 64;

/// A [`Decoder`] of any type, at the price of an indirect call for each record.
pub(super) struct AnyDecoder<P>(Box<dyn DynDecoder<P>>);

trait DynDecoder<P>: ExactSizeIterator<Item = (Record, P)> + Send + Sync {
    fn duplicate(&self) -> AnyDecoder<P>;
}

impl<P, D: Decoder<P>> DynDecoder<P> for D {
    fn duplicate(&self) -> AnyDecoder<P> {
        AnyDecoder(Box::new(self.clone()))
    }
}

impl<P> Clone for AnyDecoder<P> {
    fn clone(&self) -> Self {
        DynDecoder::duplicate(&*self.0)
    }
}

impl<P> Iterator for AnyDecoder<P> {
    type Item = (Record, P);

    fn next(&mut self) -> Option<Self::Item> {
        self.0.next()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let len = self.0.len();
        (len, Some(len))
    }
}

impl<P> ExactSizeIterator for AnyDecoder<P> {}

/// How far a split may go in one turn.
pub(crate) struct Reach {
    /// The highest watermark at which a record passes.
    pub(crate) limit: Level,
    /// The length at which the batch is full.
    pub(crate) full: usize,
}

/// The records of one call of `push_encoded`.
pub(crate) trait Segment: Send + Sync {
    /// Decodes the first record, if there is one, and gives its time.
    fn open(&mut self, split: &SplitId) -> Option<Option<Timestamp>>;

    /// Hands out the next record and all after it that are in reach. Says whether any is left.
    fn take(&mut self, ahead: &mut Lookahead, reach: &Reach, out: &mut Vec<Record>) -> bool;

    /// The timestamp of the next record, once the segment is open.
    fn next_time(&self) -> Option<Timestamp>;

    /// In place of `open` and `take`: counts the record that it gave last as handed out, and adds
    /// the one after it to `out`. Says whether there was one.
    fn advance(&mut self, split: &SplitId, out: &mut Vec<Record>) -> bool;

    /// Shows all its records to `visitor`, before any has been given.
    fn preview(&self, split: &SplitId, visitor: &mut dyn FnMut(&Record));

    /// Where reading resumes, unless that is where the fetch began.
    fn position(&self) -> Option<serde_json::Result<Value>>;
}

/// A segment that is still in its fetch.
pub(super) trait Pushed<P>: Segment {
    /// Says what its split is in its system's terms.
    fn locate(&mut self, locator: Arc<Locator>);

    /// Pushes its records one by one instead.
    fn decode_into(self: Box<Self>, fetch: &mut Fetch<P>);

    /// The same segment, as a type that can be named.
    fn erase(self: Box<Self>) -> Decoding<AnyDecoder<P>, P>;
}

impl<P> fmt::Debug for dyn Pushed<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("encoded records")
    }
}

/// A segment, with the connector's own decoder.
pub(super) struct Decoding<D, P> {
    /// Decodes the records after `next`.
    rest: D,
    bytes: usize,
    /// How many records have been handed out.
    taken: u32,
    /// The next record, once the segment is open.
    next: Option<(Record, P)>,
    /// The position after the record that `advance` gave last.
    given: Option<P>,
    origin: Option<Arc<Origin>>,
    /// Where reading resumes, once any record of the fetch has been handed out.
    reached: Option<P>,
    wrappers: Wrappers,
    locator: Option<Arc<Locator>>,
}

impl<D, P> Decoding<D, P> {
    /// `start` is where the earlier records of the same fetch end.
    pub(super) fn new(rest: D, bytes: usize, start: Option<P>) -> Self {
        Self {
            rest,
            bytes,
            taken: 0,
            next: None,
            given: None,
            origin: None,
            reached: start,
            wrappers: Wrappers::new(),
            locator: None,
        }
    }
}

impl<P: Position> Decoding<AnyDecoder<P>, P> {
    /// The same records, with each position wrapped. The segment must not be open yet.
    pub(super) fn wrap<Outer: Position>(
        self,
        wrap: fn(P) -> Outer,
        wrappers: Wrappers,
    ) -> Box<dyn Pushed<Outer>> {
        debug_assert!(self.origin.is_none(), "the segment isn't open yet");
        let records = self.rest;
        let records = records.map(move |(record, position)| (record, wrap(position)));
        let mut wrapped = Decoding::new(records, self.bytes, self.reached.map(wrap));
        wrapped.wrappers = wrappers;
        Box::new(wrapped)
    }
}

impl<P: Position, D: Decoder<P>> Decoding<D, P> {
    /// The origin of its records, none of which must have been decoded yet.
    fn new_origin(&self, split: &SplitId) -> Arc<Origin> {
        let origin = Origin::of_encoded(split.clone(), self.rest.clone());
        let origin = origin.wrapped(self.wrappers.clone());
        let origin = origin.located(self.locator.clone());
        Arc::new(origin.holding(self.bytes))
    }
}

impl<P: Position, D: Decoder<P>> Segment for Decoding<D, P> {
    fn open(&mut self, split: &SplitId) -> Option<Option<Timestamp>> {
        let origin = self.new_origin(split);
        let (record, position) = self.rest.next()?;
        let time = record.timestamp();
        self.next = Some((record, position));
        self.origin = Some(origin);
        Some(time)
    }

    fn take(&mut self, ahead: &mut Lookahead, reach: &Reach, out: &mut Vec<Record>) -> bool {
        let (Some((first, mut reached)), Some(origin)) = (self.next.take(), &self.origin) else {
            return false;
        };
        prefetch(&first, origin);
        let start = out.len();
        out.push(first);
        // Each record is built in its place, and the one that is out of reach is taken back.
        for (record, position) in &mut self.rest {
            let level = ahead.see(record.timestamp());
            push_in_place(out, record);
            if level > reach.limit || out.len() > reach.full {
                self.next = out.pop().map(|record| (record, position));
                self.reached = Some(reached);
                break;
            }
            reached = position;
        }
        for record in &mut out[start..] {
            record.set_origin(origin.clone(), self.taken);
            self.taken += 1;
        }
        self.next.is_some()
    }

    fn next_time(&self) -> Option<Timestamp> {
        let (record, _) = self.next.as_ref()?;
        record.timestamp()
    }

    fn advance(&mut self, split: &SplitId, out: &mut Vec<Record>) -> bool {
        let origin = match &self.origin {
            Some(origin) => origin,
            None => self.origin.insert(self.new_origin(split)),
        };
        let Some((record, position)) = self.rest.next() else {
            return false;
        };
        let place = out.len();
        push_in_place(out, record);
        out[place].set_origin(origin.clone(), self.taken);
        self.taken += 1;
        if let Some(handed_out) = self.given.replace(position) {
            self.reached = Some(handed_out);
        }
        true
    }

    fn preview(&self, split: &SplitId, visitor: &mut dyn FnMut(&Record)) {
        let origin = self.new_origin(split);
        for (index, (mut record, _)) in self.rest.clone().enumerate() {
            record.set_origin(origin.clone(), index as u32);
            visitor(&record);
        }
    }

    fn position(&self) -> Option<serde_json::Result<Value>> {
        self.reached.as_ref().map(serde_json::to_value)
    }
}

/// Loads what a turn is about to need all at once, and not one cache miss after another.
///
/// With many splits, none of it is still cached from the split's last turn.
#[inline(always)]
fn prefetch(first: &Record, origin: &Origin) {
    prefetch_index(slice::from_ref(origin), 0);
    if let Some(value) = first.value() {
        // The next record most likely follows this one in memory.
        for line in 0..4 {
            prefetch_index(value, value.len() + line * CACHE_LINE);
        }
        prefetch_index(value, 0);
        // This reads the reference count, which has no address that we could name.
        black_box(value.is_unique());
    }
}

/// `push` must be able to drop the record if growing fails, and so copies it through the stack.
/// Reading back a copy that was just written in parts stalls the processor.
#[inline(always)]
fn push_in_place(out: &mut Vec<Record>, record: Record) {
    out.extend(iter::once(ManuallyDrop::new(record)).map(ManuallyDrop::into_inner));
}

impl<P: Position, D: Decoder<P>> Pushed<P> for Decoding<D, P> {
    fn locate(&mut self, locator: Arc<Locator>) {
        self.locator = Some(locator);
    }

    fn decode_into(self: Box<Self>, fetch: &mut Fetch<P>) {
        fetch.push_decoded(self.rest, self.bytes);
    }

    fn erase(self: Box<Self>) -> Decoding<AnyDecoder<P>, P> {
        Decoding::new(AnyDecoder(Box::new(self.rest)), self.bytes, self.reached)
    }
}
