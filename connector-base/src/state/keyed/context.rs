//! What a keyed function can reach.

use std::fmt;

use serde::{Serialize, de::DeserializeOwned};

use super::{
    ListState, MapState, ValueState,
    contents::Contents,
    entry::{EncodedKey, Kind},
    scope::Scope,
};
use crate::{Record, Result, Timestamp, state::codec};

/// Where a host takes what a keyed function emits.
pub trait KeyedOutput<O> {
    /// Takes an element for the next step, with its event time.
    fn emit(&mut self, element: O, timestamp: Option<Timestamp>);

    /// Takes a record for a named output. If the job has no such output, the host must fail it.
    fn emit_to(&mut self, output: &str, record: Record);
}

/// The timer for which a keyed function is called.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct FiredTimer<'a> {
    pub(super) kind: Kind,
    pub(super) time: Timestamp,
    /// Encoded, or empty if it has none.
    pub(super) tag: &'a [u8],
}

/// What one call of a keyed function is about.
pub(super) struct Call<'a, K> {
    pub(super) key: &'a K,
    pub(super) encoded_key: &'a EncodedKey,
    pub(super) timestamp: Option<Timestamp>,
    pub(super) watermark: Option<Timestamp>,
    /// `None` in a call for an element.
    pub(super) timer: Option<FiredTimer<'a>>,
    pub(super) is_end_of_input: bool,
}

/// The state, timers and output of a keyed step, for the key `K` that is being processed.
///
/// State is reached by name, and each name holds one type. Values are stored as they are when they
/// are set, so changing one means getting it and setting it again.
pub struct KeyedContext<'a, K, O> {
    call: Call<'a, K>,
    contents: &'a mut Contents,
    output: &'a mut dyn KeyedOutput<O>,
}

impl<'call, K, O> KeyedContext<'call, K, O> {
    pub(super) fn new(
        call: Call<'call, K>,
        contents: &'call mut Contents,
        output: &'call mut dyn KeyedOutput<O>,
    ) -> Self {
        Self {
            call,
            contents,
            output,
        }
    }

    /// The key of the element or timer.
    pub fn key(&self) -> &K {
        self.call.key
    }

    /// The element's event time, or the timer's time. For a timer on the clock it is just after the
    /// watermark, so that what the timer emits isn't late. Before any, it is the last element's.
    pub fn timestamp(&self) -> Option<Timestamp> {
        self.call.timestamp
    }

    /// The last watermark that reached this step. An element at or before it is late.
    pub fn watermark(&self) -> Option<Timestamp> {
        self.call.watermark
    }

    /// Whether this timer fires because the input has ended. A timer that sets itself again must
    /// stop doing so then.
    pub fn is_end_of_input(&self) -> bool {
        self.call.is_end_of_input
    }

    /// Passes `output` on, with [`timestamp`](Self::timestamp) as its event time.
    pub fn emit(&mut self, output: O) {
        self.output.emit(output, self.call.timestamp);
    }

    /// Sends `record` to the job's output of this name, past all later steps. It gets
    /// [`timestamp`](Self::timestamp) unless it has one. If there is no such output, the job fails.
    pub fn emit_to(&mut self, output: &str, record: impl Into<Record>) {
        let record: Record = record.into();
        let timestamp = record.timestamp().or(self.call.timestamp);
        let record = record.with_timestamp(timestamp);
        self.output.emit_to(output, record);
    }

    /// Sets a timer for this key that fires when the watermark reaches `time`, or at once if it has.
    ///
    /// A key has at most one timer for each time, and a timer can't set itself for its own time.
    pub fn set_timer(&mut self, time: Timestamp) -> Result<()> {
        self.set(Kind::Timer, time, &[])
    }

    /// Deletes this key's timer for `time`, if it has one. Timers with tags stay.
    pub fn delete_timer(&mut self, time: Timestamp) -> Result<()> {
        self.delete(Kind::Timer, time, &[])
    }

    /// Like [`set_timer`](Self::set_timer), for a timer that carries a [`tag`](Self::tag).
    ///
    /// A key may have one timer for each time and tag. Tags are compared as they are stored.
    pub fn set_tagged_timer<G: Serialize + ?Sized>(
        &mut self,
        time: Timestamp,
        tag: &G,
    ) -> Result<()> {
        self.set(Kind::Timer, time, &encoded(tag)?)
    }

    /// Deletes this key's timer for `time` and `tag`, if it has one.
    pub fn delete_tagged_timer<G: Serialize + ?Sized>(
        &mut self,
        time: Timestamp,
        tag: &G,
    ) -> Result<()> {
        self.delete(Kind::Timer, time, &encoded(tag)?)
    }

    /// Sets a timer that fires when the system's clock reaches `time`, whether or not elements come.
    /// It carries a [`tag`](Self::tag), which may be `&()`.
    ///
    /// One whose time passed while the job was down fires at the next start.
    ///
    /// Such a timer waits while the sink is full, and after a crash it may fire between other
    /// records than before.
    pub fn set_clock_timer<G: Serialize + ?Sized>(
        &mut self,
        time: Timestamp,
        tag: &G,
    ) -> Result<()> {
        self.set(Kind::ClockTimer, time, &encoded(tag)?)
    }

    /// Deletes this key's timer on the clock for `time` and `tag`, if it has one.
    pub fn delete_clock_timer<G: Serialize + ?Sized>(
        &mut self,
        time: Timestamp,
        tag: &G,
    ) -> Result<()> {
        self.delete(Kind::ClockTimer, time, &encoded(tag)?)
    }

    /// The tag of the timer that is firing. It is `None` for one with no tag, and for an element.
    pub fn tag<G: DeserializeOwned>(&self) -> Result<Option<G>> {
        let Some(timer) = self.call.timer.filter(|timer| !timer.tag.is_empty()) else {
            return Ok(None);
        };
        let tag = codec::decode(timer.tag).map_err(|error| error.context("a timer's tag"))?;
        Ok(Some(tag))
    }

    /// Whether the timer that is firing is one on the clock.
    pub fn is_clock_timer(&self) -> bool {
        let timer = self.call.timer;
        timer.is_some_and(|timer| timer.kind == Kind::ClockTimer)
    }

    fn set(&mut self, kind: Kind, time: Timestamp, tag: &[u8]) -> Result<()> {
        if self.call.timer == Some(FiredTimer { kind, time, tag }) {
            return Ok(());
        }
        let key = self.call.encoded_key;
        self.contents.set_timer(kind, key, time, tag)
    }

    fn delete(&mut self, kind: Kind, time: Timestamp, tag: &[u8]) -> Result<()> {
        let entry = self.call.encoded_key.timer_entry(kind, time, tag);
        self.contents.table.remove(&entry)
    }

    /// This key's single value of this name.
    pub fn value<'a, V>(&'a mut self, name: &'a str) -> ValueState<'a, V>
    where
        V: Serialize + DeserializeOwned,
    {
        ValueState::new(self.scope(Kind::Value, name))
    }

    /// This key's list of this name.
    pub fn list<'a, V>(&'a mut self, name: &'a str) -> ListState<'a, V>
    where
        V: Serialize + DeserializeOwned,
    {
        ListState::new(self.scope(Kind::List, name))
    }

    /// This key's map of this name.
    pub fn map<'a, M, V>(&'a mut self, name: &'a str) -> MapState<'a, M, V>
    where
        M: Serialize + DeserializeOwned,
        V: Serialize + DeserializeOwned,
    {
        MapState::new(self.scope(Kind::Map, name))
    }

    fn scope<'a>(&'a mut self, kind: Kind, name: &'a str) -> Scope<'a> {
        let Contents {
            table,
            inventory,
            expiry,
            ..
        } = &mut *self.contents;
        Scope::new(table, inventory, expiry, self.call.encoded_key, kind, name)
    }
}

fn encoded<G: Serialize + ?Sized>(tag: &G) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    codec::encode(tag, &mut bytes)?;
    Ok(bytes)
}

impl<K: fmt::Debug, O> fmt::Debug for KeyedContext<'_, K, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyedContext")
            .field("key", self.call.key)
            .field("timestamp", &self.call.timestamp)
            .field("watermark", &self.call.watermark)
            .finish_non_exhaustive()
    }
}
