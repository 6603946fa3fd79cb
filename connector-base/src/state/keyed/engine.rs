//! What a host drives: it says which key is next, and how far event time has come.

use std::{any::Any, fmt, marker::PhantomData, time::Duration};

use bytesize::ByteSize;
use serde::{Serialize, de::DeserializeOwned};

use super::{
    KeyGroups, KeyedContext, KeyedOutput, KeyedSnapshot, TimeToLive,
    closed::Closed,
    contents::Contents,
    context::{Call, FiredTimer},
    decoded::{AnyDecoded, Decoded, KeyState},
    entry::{self, EncodedKey, Kind, PREFIX_BYTES},
    header::Header,
    snapshot,
};
use crate::{
    Error, ErrorKind, Result, Timestamp,
    state::{
        codec::{self, malformed},
        store::{HeapStore, KeyedStore, scan_prefix},
    },
};

/// How often timers may set later timers once the input has ended.
const LAST_ROUNDS: u32 = 100;
/// This many keys are checked for a stable encoding, and then one in every so many.
const KEY_CHECKS: u64 = 1024;
const MILLISECOND: Duration = Duration::from_millis(1);

/// The state and timers of one keyed step, for a host that runs a [`KeyedLogic`](crate::state::KeyedLogic).
///
/// [`Pipeline`](crate::Pipeline) and `connector-timely` are such hosts. A host does this:
///
/// | When | It calls |
/// |---|---|
/// | It starts | [`KeyGroups::choose`], [`new`](Self::new), [`KeyedSettings::apply`](super::KeyedSettings::apply), and the logic's `start` |
/// | It has a checkpoint | [`restore_header`](Self::restore_header), and [`restore`](Self::restore) for each stored group |
/// | An element comes | The logic's `process` |
/// | A watermark comes | [`advance`](Self::advance). Once the timers have fired, it passes the watermark on, less the [`delay`](Self::delay) |
/// | A batch comes, or the [`next_clock_time`](Self::next_clock_time) | [`advance_clock`](Self::advance_clock) |
/// | After any of those three | The logic's `fire`, until no timer is due |
/// | The input has ended | [`next_last_round`](Self::next_last_round) and `fire` in turns, until no timer is left |
/// | A checkpoint is cut | [`header`](Self::header) and [`snapshot`](Self::snapshot) |
pub struct KeyedEngine<K> {
    groups: KeyGroups,
    contents: Contents,
    /// What the step computes, if its state makes sense only for that.
    definition: Option<String>,
    /// The key of the present call.
    key: EncodedKey,
    /// The tag of the timer that is firing, or the key of the decoded state that is changing.
    buffer: Vec<u8>,
    elements: u64,
    /// It isn't restored. A restored reader hands out its watermark ahead of any record, unless that
    /// has to be worked out again, and then the old one would make new records late.
    watermark: Option<Timestamp>,
    /// The watermark of the checkpoint, which serves only the event time of the clock's timers.
    restored_watermark: Option<Timestamp>,
    /// The event time of the last element that had one.
    element_time: Option<Timestamp>,
    /// How far `watermark` stays behind the one that comes in.
    lateness: Duration,
    /// How far a result's event time may be behind the timer that gives it.
    result_age: Duration,
    closed: Closed,
    /// No decoded state has a timer that is due. That changes only with the watermark or the horizon.
    is_settled: bool,
    clock: Option<Timestamp>,
    /// How far timers fire now that the input has ended. It isn't stored, since a later run may
    /// find more input.
    horizon: Option<Timestamp>,
    clock_horizon: Option<Timestamp>,
    last_rounds: u32,
    has_input_ended: bool,
    key_type: PhantomData<fn(K) -> K>,
}

impl<K: Serialize + DeserializeOwned> KeyedEngine<K> {
    /// An engine with no state, which it will keep in memory. Warnings call the step `name`.
    pub fn new(name: &str, groups: KeyGroups) -> Self {
        Self::with_store(name, groups, Box::new(HeapStore::default()))
    }

    pub(crate) fn with_store(name: &str, groups: KeyGroups, store: Box<dyn KeyedStore>) -> Self {
        Self {
            groups,
            contents: Contents::new(name, groups, store),
            definition: None,
            key: EncodedKey::default(),
            buffer: Vec::new(),
            elements: 0,
            watermark: None,
            restored_watermark: None,
            element_time: None,
            lateness: Duration::ZERO,
            result_age: Duration::ZERO,
            closed: Closed::default(),
            is_settled: true,
            clock: None,
            horizon: None,
            clock_horizon: None,
            last_rounds: 0,
            has_input_ended: false,
            key_type: PhantomData,
        }
    }

    /// Makes it an error for the state to grow past `limit`. There must be no state yet.
    pub(super) fn set_max_state(&mut self, limit: ByteSize) {
        self.contents.table.set_cap(limit);
    }

    /// Has each key's state expire. There must be no state yet.
    pub(in crate::state) fn set_time_to_live(&mut self, time_to_live: TimeToLive) -> Result<()> {
        if time_to_live.duration() < MILLISECOND {
            let message = "a time to live must be at least 1 ms";
            return Err(Error::new(ErrorKind::Config, message));
        }
        self.contents.expiry.set_time_to_live(time_to_live);
        Ok(())
    }

    /// The step's name.
    pub fn name(&self) -> &str {
        self.contents.inventory.step()
    }

    /// How its keys are divided.
    pub fn groups(&self) -> KeyGroups {
        self.groups
    }

    /// The latest time that was given to [`advance`](Self::advance), less any allowed lateness.
    pub fn watermark(&self) -> Option<Timestamp> {
        self.watermark
    }

    /// How far the watermark that leaves the step must stay behind the one that reaches it, so that
    /// no result is late for the next step.
    pub fn delay(&self) -> Duration {
        self.lateness.saturating_add(self.result_age)
    }

    /// The context in which to process an element that has this key and event time.
    pub fn context<'a, O>(
        &'a mut self,
        key: &'a K,
        timestamp: Option<Timestamp>,
        output: &'a mut dyn KeyedOutput<O>,
    ) -> Result<KeyedContext<'a, K, O>> {
        self.key.set(key, self.groups)?;
        if self.count_element() {
            codec::check_stable::<K>(self.key.bytes())?;
        }
        let time_to_live = self.contents.expiry.time_to_live();
        if timestamp.is_none() && time_to_live.is_some_and(|life| !life.is_on_clock()) {
            let message = "an element has no event time, so its state would never expire: give the \
                           source an `event_time`, or use `TimeToLive::clock`";
            return Err(Error::new(ErrorKind::InvalidData, message));
        }
        self.element_time = timestamp.or(self.element_time);
        Ok(self.call(key, timestamp, None, output))
    }

    /// Counts an element, and says whether to check its key.
    #[inline]
    fn count_element(&mut self) -> bool {
        self.contents.inventory.note_element();
        self.elements += 1;
        self.elements <= KEY_CHECKS || self.elements.is_multiple_of(KEY_CHECKS)
    }

    /// Moves the watermark on, which makes the timers up to it due. It never goes back.
    pub fn advance(&mut self, watermark: Timestamp) {
        let watermark = watermark - self.lateness;
        self.watermark = self.watermark.max(Some(watermark));
        self.closed.advance(watermark);
        self.is_settled = false;
    }

    /// Takes in the time on the clock, which makes the clock's timers up to it due.
    pub fn advance_clock(&mut self, now: Timestamp) {
        self.clock = Some(now);
    }

    /// A time on the clock before which nothing is due, or `None` if nothing waits for the clock.
    pub fn next_clock_time(&self) -> Option<Timestamp> {
        let expiry = &self.contents.expiry;
        let is_on_clock = expiry.time_to_live().is_some_and(TimeToLive::is_on_clock);
        let expiring = expiry.earliest().filter(|_| is_on_clock);
        let timer = self.contents.clock_timers.earliest();
        timer.into_iter().chain(expiring).min()
    }

    /// Calls `on_timer` for the first timer that is due, or drops one key's expired state. It says
    /// whether there was anything to do.
    ///
    /// The order is by time, then key group, encoded key and encoded tag. The clock's timers come last.
    pub fn fire<O>(
        &mut self,
        output: &mut dyn KeyedOutput<O>,
        on_timer: impl FnOnce(Timestamp, &mut KeyedContext<'_, K, O>) -> Result<()>,
    ) -> Result<bool> {
        if self.expire_next()? {
            return Ok(true);
        }
        let Some((kind, time)) = self.pop_timer()? else {
            return Ok(false);
        };
        let key = codec::decode(self.key.bytes())?;
        let timestamp = match kind {
            Kind::ClockTimer => self
                .clock_watermark()
                .map(|watermark| watermark + MILLISECOND),
            _ => Some(time),
        };
        let timer = Some((kind, time));
        on_timer(time, &mut self.call(&key, timestamp, timer, output))?;
        Ok(true)
    }

    /// The time just before the event time of a timer on the clock. Such a timer may fire before any
    /// watermark has come, and what it emits needs an event time all the same.
    fn clock_watermark(&self) -> Option<Timestamp> {
        let before_element = self.element_time.map(|time| time - MILLISECOND);
        self.watermark
            .max(self.restored_watermark)
            .or(before_element)
    }

    /// Removes the first timer that is due, and leaves its key and tag for the call.
    fn pop_timer(&mut self) -> Result<Option<(Kind, Timestamp)>> {
        let Contents {
            table,
            timers,
            clock_timers,
            ..
        } = &mut self.contents;
        if let Some(until) = self.watermark.max(self.horizon)
            && let Some(time) = timers.pop(table, until, &mut self.key, &mut self.buffer)?
        {
            return Ok(Some((Kind::Timer, time)));
        }
        if let Some(until) = self.clock.max(self.clock_horizon)
            && let Some(time) = clock_timers.pop(table, until, &mut self.key, &mut self.buffer)?
        {
            return Ok(Some((Kind::ClockTimer, time)));
        }
        Ok(None)
    }

    /// Looks at one key whose state may have expired, and says whether there was one.
    fn expire_next(&mut self) -> Result<bool> {
        let contents = &mut self.contents;
        let (now, timers) = match contents.expiry.time_to_live() {
            None => return Ok(false),
            Some(life) if life.is_on_clock() => (self.clock, &mut contents.clock_timers),
            Some(_) => (self.watermark, &mut contents.timers),
        };
        let (Some(now), Some(earliest)) = (now, contents.expiry.earliest()) else {
            return Ok(false);
        };
        if earliest > now {
            return Ok(false);
        }
        // A timer finds the state that was alive at its time, however far time has jumped since.
        let reached = match timers.peek(&contents.table, now)? {
            Some(timer) => timer.time - MILLISECOND,
            None => now,
        };
        let table = &mut contents.table;
        contents
            .expiry
            .expire_next(table, reached, now, &mut self.key)
    }

    /// At the end of input, makes all timers due that are set now. Gives `false` if none is left.
    ///
    /// Timers may set later ones for 100 rounds. After that it is an error, since they may never
    /// stop, and to end without them would cut the output short.
    pub fn next_last_round(&mut self) -> Result<bool> {
        self.has_input_ended = true;
        self.horizon = self.contents.horizon();
        self.clock_horizon = self.contents.clock_timers.latest();
        if self.horizon.is_none() && self.clock_horizon.is_none() {
            self.last_rounds = 0;
            return Ok(false);
        }
        self.is_settled = false;
        self.last_rounds += 1;
        if self.last_rounds > LAST_ROUNDS {
            let message = "timers keep setting later ones after the end of input: set none when \
                           `is_end_of_input` is true";
            return Err(Error::new(ErrorKind::Config, message));
        }
        tracing::debug!(
            step = self.name(),
            round = self.last_rounds,
            horizon = ?self.horizon,
            "the input has ended, so timers fire ahead of the watermark"
        );
        Ok(true)
    }

    fn call<'a, O>(
        &'a mut self,
        key: &'a K,
        timestamp: Option<Timestamp>,
        timer: Option<(Kind, Timestamp)>,
        output: &'a mut dyn KeyedOutput<O>,
    ) -> KeyedContext<'a, K, O> {
        // What a late element writes lives as long as anything else that is written now.
        let written = match timer {
            Some((Kind::Timer, time)) => Some(time),
            _ => timestamp.max(self.watermark),
        };
        self.contents.expiry.begin_call(written, self.clock);
        let tag = &self.buffer[..];
        let call = Call {
            key,
            encoded_key: &self.key,
            timestamp,
            watermark: self.watermark,
            timer: timer.map(|(kind, time)| FiredTimer { kind, time, tag }),
            is_end_of_input: timer.is_some() && self.last_rounds > 0,
        };
        KeyedContext::new(call, &mut self.contents, output)
    }

    /// What a host stores beside the groups: their number and form, and what the step computes.
    ///
    /// `is_own` says which groups this engine gets the elements of.
    pub fn header(&self, is_own: impl Fn(u16) -> bool) -> Result<Vec<u8>> {
        let mut header = Header::new(self.groups.count());
        header.definition = self.definition.clone();
        header.expires = self.contents.expiry.time_to_live().is_some();
        if self.contents.clock_timers.earliest().is_some() {
            header.watermark = self.clock_watermark();
        }
        if self.has_closed_results() {
            let until = |group| self.closed.of(group).max(self.watermark);
            let groups = 0..self.groups.count();
            let times = groups.map(|group| until(group).filter(|_| is_own(group)));
            header.closed_until = times.collect();
        }
        header.encode(self.contents.has_new_timers())
    }

    /// Whether the header must be stored even if no group has state, since it keeps closed windows
    /// closed. After the end of input it doesn't, so that a later run's records aren't late.
    pub fn has_closed_results(&self) -> bool {
        let has_time = self.watermark.is_some() || !self.closed.is_empty();
        self.contents.decoded.is_some() && has_time && !self.has_input_ended
    }

    /// All state and timers at this instant. It copies little, but it encodes the windows or waiting
    /// elements that are in memory.
    pub fn snapshot(&mut self) -> Result<KeyedSnapshot> {
        self.contents.snapshot()
    }

    /// Takes in a stored [`header`](Self::header), before any group. If several engines have shared
    /// the groups, each takes the headers of all.
    ///
    /// It is an error if the state is that of another computation, such as windows of another size.
    pub fn restore_header(&mut self, stored: &[u8]) -> Result<()> {
        let header = Header::decode(stored)?;
        if header.definition != self.definition {
            let plain = "keyed functions";
            let message = format!(
                "its state is that of {}, and would give wrong results for {}: go back to that, or \
                 start afresh under a new name",
                header.definition.as_deref().unwrap_or(plain),
                self.definition.as_deref().unwrap_or(plain),
            );
            return Err(Error::new(ErrorKind::Config, message));
        }
        self.closed.restore(&header.closed_until);
        self.restored_watermark = self.restored_watermark.max(header.watermark);
        self.contents.set_restored_expires(header.expires);
        Ok(())
    }

    /// Opens closed windows again if the restored header has any closed after `time`. This is for a
    /// run whose event time has gone back, where all elements would otherwise be late.
    pub fn reopen_if_closed_after(&mut self, time: Option<Timestamp>) {
        // Until there is a new time, the old one is the only one that the clock's timers can have.
        if time.is_some() {
            self.restored_watermark = self.restored_watermark.min(time);
        } else if let Some(old) = self.restored_watermark.take() {
            self.element_time = Some(old + MILLISECOND);
        }
        if self.closed.forget_if_after(time) {
            tracing::debug!(
                step = self.name(),
                "event time has gone back, so results that were given may be given again"
            );
        }
    }

    /// Takes in a group that a [snapshot](KeyedSnapshot::write_group) wrote, before any element.
    ///
    /// It is an error if the keys aren't those of a `K`.
    pub fn restore(&mut self, group: u16, stored: &[u8]) -> Result<()> {
        if self.restore_some(group, stored)? < stored.len() {
            return Err(malformed());
        }
        Ok(())
    }

    /// The same for a piece of a group. Takes in its whole entries, and gives their size.
    pub(crate) fn restore_some(&mut self, group: u16, stored: &[u8]) -> Result<usize> {
        if group >= self.groups.count() {
            return Err(malformed());
        }
        let mut rest = stored;
        let mut entry = group.to_be_bytes().to_vec();
        while let Some((key, value)) = snapshot::take_entry(&mut rest)? {
            entry.truncate(entry::GROUP_BYTES);
            entry.extend_from_slice(key);
            self.contents.restore::<K>(&entry, value)?;
        }
        Ok(stored.len() - rest.len())
    }

    /// Removes every key's [value](KeyedContext::value) of this name, and gives it to `take`.
    ///
    /// This is for a host that keeps values decoded, so that an element costs no encoding. It stores
    /// them with [`write_value`](Self::write_value).
    pub fn take_values<V: DeserializeOwned>(
        &mut self,
        name: &str,
        mut take: impl FnMut(K, V),
    ) -> Result<()> {
        self.contents
            .inventory
            .note_use::<(), V>(Kind::Value, name)?;
        for group in 0..self.groups.count() {
            let mut taken = Vec::new();
            let prefix = Kind::Value.prefix(group);
            scan_prefix(self.contents.table.view(), &prefix, |entry, value| {
                let key = codec::decode(&entry[PREFIX_BYTES..])?;
                self.key.set(&key, self.groups)?;
                if entry == self.key.state_entry(Kind::Value, name)? {
                    take(key, codec::decode(value)?);
                    taken.push(entry.to_vec());
                }
                Ok(())
            })?;
            for entry in taken {
                self.contents.table.remove(&entry)?;
            }
        }
        Ok(())
    }

    /// Appends a key's value of this name to the stored form of its group, as a snapshot would.
    ///
    /// # Panics
    ///
    /// If `groups` is shorter than the number of key groups.
    pub fn write_value<V: Serialize>(
        &mut self,
        key: &K,
        name: &str,
        value: &V,
        groups: &mut [Vec<u8>],
    ) -> Result<()> {
        self.key.set(key, self.groups)?;
        let mut bytes = self.key.state_entry(Kind::Value, name)?;
        let entry_length = bytes.len();
        codec::encode(value, &mut bytes)?;
        let (entry, value) = bytes.split_at(entry_length);
        snapshot::check_size(entry, value)?;
        let group = &mut groups[usize::from(entry::group_of(entry))];
        snapshot::write_entry(entry, value, group)
    }
}

/// What the built-in windows, joins and deduplication run on.
impl<K: Serialize + DeserializeOwned> KeyedEngine<K> {
    /// Says what the step computes. A restore refuses state with another `definition`, so the words
    /// are part of the stored form.
    pub(in crate::state) fn define(&mut self, definition: String) -> Result<()> {
        if self.contents.expiry.time_to_live().is_some() {
            let message = format!(
                "a step for {definition} drops its own state, so it takes no `time_to_live`"
            );
            return Err(Error::new(ErrorKind::Config, message));
        }
        self.definition = Some(definition);
        Ok(())
    }

    /// Keeps an `S` for each key. Timers wait `lateness` longer than the watermark says, and their
    /// results are up to `result_age` older than they are.
    pub(in crate::state) fn keep_decoded<S: KeyState>(
        &mut self,
        lateness: Duration,
        result_age: Duration,
    ) {
        let decoded = Decoded::<S>::new(self.groups, &self.contents.table);
        self.contents.decoded = Some(Box::new(decoded));
        self.lateness = lateness;
        self.result_age = result_age;
    }

    /// Calls `change` with the state of `key`, and with the time up to which its results have been
    /// given. `change` gives a later time by which the key's timer must fire, unless any will do.
    #[inline]
    pub(in crate::state) fn update<S: KeyState>(
        &mut self,
        key: &K,
        change: impl FnOnce(&mut S, Option<Timestamp>) -> Option<Timestamp>,
    ) -> Result<()> {
        self.buffer.clear();
        codec::encode(key, &mut self.buffer)?;
        if self.count_element() {
            codec::check_stable::<K>(&self.buffer)?;
        }
        let mut closed = self.watermark;
        if !self.closed.is_empty() {
            let group = self.groups.group_of_encoded(&self.buffer);
            closed = closed.max(self.closed.of(group));
        }
        let contents = &mut self.contents;
        contents.inventory.note_use::<(), S>(Kind::Value, S::NAME)?;
        let decoded = downcast::<S>(&mut contents.decoded)?;
        decoded.update(
            &mut contents.table,
            &mut contents.timers,
            &self.buffer,
            |state| change(state, closed),
        )
    }

    /// Calls `on_timer` with the encoded key, the time and the state of the first timer that is due,
    /// and says whether there was one. It must remove all that is due by that time, which may be
    /// nothing.
    #[inline]
    pub(in crate::state) fn fire_decoded<S: KeyState>(
        &mut self,
        on_timer: impl FnOnce(&[u8], Timestamp, &mut S) -> Result<()>,
    ) -> Result<bool> {
        if self.is_settled {
            return Ok(false);
        }
        let Some(until) = self.watermark.max(self.horizon) else {
            return Ok(false);
        };
        let contents = &mut self.contents;
        contents.inventory.note_use::<(), S>(Kind::Value, S::NAME)?;
        let decoded = downcast::<S>(&mut contents.decoded)?;
        let has_fired = decoded.fire(&mut contents.table, &mut contents.timers, until, on_timer)?;
        self.is_settled = !has_fired;
        Ok(has_fired)
    }
}

#[inline]
fn downcast<S: KeyState>(decoded: &mut Option<Box<dyn AnyDecoded>>) -> Result<&mut Decoded<S>> {
    if let Some(decoded) = decoded
        && let Some(decoded) = (&mut **decoded as &mut dyn Any).downcast_mut::<Decoded<S>>()
    {
        return Ok(decoded);
    }
    let message = "the engine isn't ready for this logic: call the logic's `start` first";
    Err(Error::new(ErrorKind::Config, message))
}

impl<K> fmt::Debug for KeyedEngine<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyedEngine")
            .field("name", &self.contents.inventory.step())
            .field("groups", &self.groups.count())
            .field("watermark", &self.watermark)
            .finish_non_exhaustive()
    }
}
