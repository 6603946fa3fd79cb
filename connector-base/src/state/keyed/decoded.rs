//! Keeps one value and one timer for each key decoded, so that an element costs no encoding.
//!
//! Windows and joins keep their state here. A key is either here or in the table, never in both, and
//! a snapshot writes it just as the table would hold it. With a store in memory, all keys are here.
//! With one on disk, those that haven't been used lately are moved to the table.

use std::{any::Any, collections::BTreeSet};

use rustc_hash::FxHashMap;
use serde::{Serialize, de::DeserializeOwned};

use super::{
    KeyGroups,
    entry::{self, EncodedKey, Kind},
    key_bytes::KeyBytes,
    snapshot,
    table::Table,
    timers::Timers,
};
use crate::{
    Result, Timestamp,
    state::codec::{self, malformed},
};

/// With a store on disk, keys are moved there when this many items are in memory.
const SPILL_AT: usize = 1 << 16;
/// A spill stops once this many are left. To empty the memory would make keys that come in turns
/// miss it every time.
const SPILL_TO: usize = SPILL_AT / 4 * 3;
/// With a store on disk, this many restored values are tried on their type.
const CHECKED_VALUES: usize = 1024;
/// A map of up to this many keys keeps its memory as they go.
const SMALL_MAP: usize = 1 << 14;
/// Under a cap, a change pays for measuring at least this many bytes.
const MEASURED_PER_CHANGE: usize = 64;

/// What a step keeps for one key.
pub(in crate::state) trait KeyState:
    Default + Serialize + DeserializeOwned + Send + 'static
{
    /// It is stored as the key's value of this name.
    const NAME: &'static str;

    /// The time of the key's timer. `None` means that nothing is left, and the key is dropped.
    fn due(&self) -> Option<Timestamp>;

    /// How many windows or elements it has.
    fn items(&self) -> usize;
}

/// The calls for which the engine needn't know the type of the state.
pub(super) trait AnyDecoded: Any + Send {
    fn is_empty(&self) -> bool;

    /// Takes in a key's stored value. Gives `false` if that belongs in the table.
    fn restore(&mut self, table: &mut Table, group: u16, key: &[u8], value: &[u8]) -> Result<bool>;

    /// The stored form of each group.
    fn encode(&mut self, table: &mut Table) -> Result<Vec<Vec<u8>>>;
}

/// A key's timer. The fields are in the order in which the table's timers fire.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Timer {
    time: Timestamp,
    group: u16,
    key: KeyBytes,
}

struct Slot<S> {
    state: S,
    /// The time of its timer, which may be earlier than the state needs. So a session that grows
    /// with each element doesn't move its timer each time.
    timer: Timestamp,
    group: u16,
    /// It has been used since it was loaded, or since the last spill.
    is_recent: bool,
    measure: Measure,
}

/// A key's size as it would be stored, for the cap.
///
/// Measuring means encoding, so a large state isn't measured at each change. The gap is at most a
/// quarter of its changes so far, which keeps the error for a state that grows evenly below that.
#[derive(Default)]
struct Measure {
    size: u32,
    changes: u32,
    changes_to_skip: u32,
}

impl Measure {
    fn set(&mut self, size: usize, table: &mut Table) {
        let size = u32::try_from(size).unwrap_or(u32::MAX);
        table.resize(self.size as usize, size as usize);
        self.size = size;
        self.changes_to_skip = (self.changes / 4).min(size / MEASURED_PER_CHANGE as u32);
    }

    /// Counts a change, and says whether to measure again.
    fn count_change(&mut self) -> bool {
        self.changes = self.changes.saturating_add(1);
        let is_due = self.changes_to_skip == 0;
        self.changes_to_skip = self.changes_to_skip.saturating_sub(1);
        is_due
    }
}

pub(super) struct Decoded<S> {
    groups: KeyGroups,
    slots: FxHashMap<KeyBytes, Slot<S>>,
    /// The one timer of each slot.
    agenda: BTreeSet<Timer>,
    /// The items of all slots.
    items: usize,
    /// With a store on disk, the number of items at which keys are next moved there.
    spill_at: Option<usize>,
    checked_values: usize,
    encoder: Encoder,
}

impl<S: KeyState> Decoded<S> {
    pub(super) fn new(groups: KeyGroups, table: &Table) -> Self {
        Self {
            groups,
            slots: FxHashMap::default(),
            agenda: BTreeSet::new(),
            items: 0,
            spill_at: (!table.is_in_memory()).then_some(SPILL_AT),
            checked_values: 0,
            encoder: Encoder::default(),
        }
    }

    /// Calls `change` with the state of the encoded `key`. It gives a time by which the key's timer
    /// must fire, unless any time will do. It must not remove the last item.
    #[inline]
    pub(super) fn update(
        &mut self,
        table: &mut Table,
        timers: &mut Timers,
        key: &[u8],
        change: impl FnOnce(&mut S) -> Option<Timestamp>,
    ) -> Result<()> {
        let mut has_grown = false;
        if let Some(slot) = self.slots.get_mut(key) {
            let items_before = slot.state.items();
            let deadline = change(&mut slot.state);
            self.items = self.items - items_before + slot.state.items();
            slot.is_recent = true;
            table.count_change(slot.group);
            if let Some(time) = deadline
                && time < slot.timer
            {
                let mut timer = Timer {
                    time: slot.timer,
                    group: slot.group,
                    key: key.into(),
                };
                let was_listed = self.agenda.remove(&timer);
                debug_assert!(was_listed, "each slot has its timer on the agenda");
                timer.time = time;
                slot.timer = time;
                self.agenda.insert(timer);
            }
            if table.has_cap() && slot.measure.count_change() {
                let size = self.encoder.encode(key, slot)?;
                has_grown = size > slot.measure.size as usize;
                slot.measure.set(size, table);
            }
        } else {
            let group = self.groups.group_of_encoded(key);
            let mut state = self.take_stored(table, group, key)?.unwrap_or_default();
            change(&mut state);
            if let Some(time) = state.due() {
                table.count_change(group);
                self.add(table, Timer::new(time, group, key), state)?;
                has_grown = true;
            }
        }
        if has_grown && table.check_cap().is_err() {
            // Some large states may have shrunk since they were measured.
            self.measure_all(table)?;
            table.check_cap()?;
        }
        self.spill_if_full(table, timers)
    }

    /// Calls `on_timer` with the encoded key, the time and the state of the first timer that is due
    /// by `until`, and says whether there was one. It must remove the items that are due by that time.
    pub(super) fn fire(
        &mut self,
        table: &mut Table,
        timers: &mut Timers,
        until: Timestamp,
        on_timer: impl FnOnce(&[u8], Timestamp, &mut S) -> Result<()>,
    ) -> Result<bool> {
        self.load_next(table, timers, until)?;
        if self.agenda.first().is_none_or(|first| first.time > until) {
            return Ok(false);
        }
        let mut timer = self.agenda.pop_first().expect("a timer is due");
        let slot = self.slots.get_mut(&timer.key);
        let slot = slot.expect("each timer on the agenda has a slot");
        let items_before = slot.state.items();
        on_timer(&timer.key, timer.time, &mut slot.state)?;
        self.items = self.items - items_before + slot.state.items();
        table.count_change(timer.group);
        match slot.state.due() {
            Some(time) => {
                debug_assert!(time > timer.time, "what was due has been removed");
                if table.has_cap() && slot.measure.count_change() {
                    let size = self.encoder.encode(&timer.key, slot)?;
                    slot.measure.set(size, table);
                }
                slot.timer = time;
                timer.time = time;
                self.agenda.insert(timer);
            }
            None => {
                slot.measure.set(0, table);
                self.slots.remove(&timer.key);
                if self.slots.capacity() > SMALL_MAP.max(8 * self.slots.len()) {
                    self.slots.shrink_to(2 * self.slots.len());
                }
            }
        }
        self.spill_if_full(table, timers)?;
        Ok(true)
    }

    fn add(&mut self, table: &mut Table, timer: Timer, state: S) -> Result<()> {
        self.items += state.items();
        let mut slot = Slot {
            state,
            timer: timer.time,
            group: timer.group,
            is_recent: false,
            measure: Measure::default(),
        };
        if table.has_cap() {
            let size = self.encoder.encode(&timer.key, &slot)?;
            slot.measure.set(size, table);
        }
        if self.slots.insert(timer.key.clone(), slot).is_some() {
            // Only a checkpoint that has a key twice can cause this.
            return Err(malformed());
        }
        self.agenda.insert(timer);
        Ok(())
    }

    /// Removes a key's value and timer from the table, and gives the value.
    fn take_stored(&mut self, table: &mut Table, group: u16, key: &[u8]) -> Result<Option<S>> {
        if self.spill_at.is_none() {
            return Ok(None);
        }
        let mut encoded = EncodedKey::default();
        encoded.set_encoded(key, group);
        let entry = encoded.state_entry(Kind::Value, S::NAME)?;
        let Some(stored) = table.get(&entry)? else {
            return Ok(None);
        };
        let state: S = codec::decode(stored)?;
        let due = state.due().ok_or_else(malformed)?;
        table.remove(&entry)?;
        table.remove(&encoded.timer_entry(Kind::Timer, due, &[]))?;
        Ok(Some(state))
    }

    /// If the next timer to fire is in the table, moves its key here.
    fn load_next(
        &mut self,
        table: &mut Table,
        timers: &mut Timers,
        until: Timestamp,
    ) -> Result<()> {
        let Some(due) = timers.peek(table, until)? else {
            return Ok(());
        };
        let (key, _) = timers.key_and_tag(&due)?;
        let timer = Timer::new(due.time, due.group, key);
        if self.agenda.first().is_some_and(|first| *first < timer) {
            return Ok(());
        }
        match self.take_stored(table, due.group, key)? {
            Some(state) if state.due() == Some(due.time) => self.add(table, timer, state),
            _ => Err(malformed()),
        }
    }

    #[inline]
    fn spill_if_full(&mut self, table: &mut Table, timers: &mut Timers) -> Result<()> {
        match self.spill_at {
            Some(limit) if self.items >= limit => self.spill(table, timers),
            _ => Ok(()),
        }
    }

    /// Moves keys that haven't been used lately to the table.
    #[cold]
    fn spill(&mut self, table: &mut Table, timers: &mut Timers) -> Result<()> {
        let mut encoded = EncodedKey::default();
        let items = &mut self.items;
        let leaves = |_: &KeyBytes, slot: &mut Slot<S>| {
            let is_recent = std::mem::take(&mut slot.is_recent);
            if is_recent || *items <= SPILL_TO {
                return false;
            }
            *items -= slot.state.items();
            true
        };
        for (key, mut slot) in self.slots.extract_if(leaves) {
            let due = slot.state.due().expect("an empty slot is dropped");
            self.agenda
                .remove(&Timer::new(slot.timer, slot.group, &key));
            slot.measure.set(0, table);
            encoded.set_encoded(&key, slot.group);
            table.put(&encoded.state_entry(Kind::Value, S::NAME)?, &slot.state)?;
            timers.set(table, &encoded, due, &[])?;
        }
        tracing::debug!(
            kept_keys = self.slots.len(),
            "keys that weren't used lately have moved to the store"
        );
        // Keys that are in use stay, however many items they have.
        self.spill_at = Some(self.items + (SPILL_AT - SPILL_TO));
        Ok(())
    }

    #[cold]
    fn measure_all(&mut self, table: &mut Table) -> Result<()> {
        for (key, slot) in &mut self.slots {
            let size = self.encoder.encode(key, slot)?;
            slot.measure.set(size, table);
        }
        Ok(())
    }
}

impl<S: KeyState> AnyDecoded for Decoded<S> {
    fn is_empty(&self) -> bool {
        debug_assert_eq!(self.slots.len(), self.agenda.len());
        self.slots.is_empty()
    }

    fn restore(&mut self, table: &mut Table, group: u16, key: &[u8], value: &[u8]) -> Result<bool> {
        if self.spill_at.is_some() {
            // A type that no longer fits is to be found at the start, and not by some later element.
            if self.checked_values < CHECKED_VALUES {
                self.checked_values += 1;
                codec::decode::<S>(value)?;
            }
            return Ok(false);
        }
        let state: S = codec::decode(value)?;
        let time = state.due().ok_or_else(malformed)?;
        self.add(table, Timer::new(time, group, key), state)?;
        Ok(true)
    }

    fn encode(&mut self, table: &mut Table) -> Result<Vec<Vec<u8>>> {
        let mut groups = vec![Vec::new(); self.groups.count().into()];
        for (key, slot) in &mut self.slots {
            let size = self.encoder.encode(key, slot)?;
            slot.measure.set(size, table);
            self.encoder.write(&mut groups[usize::from(slot.group)])?;
        }
        Ok(groups)
    }
}

impl Timer {
    fn new(time: Timestamp, group: u16, key: &[u8]) -> Self {
        let key = key.into();
        Self { time, group, key }
    }
}

/// The two entries of one key, as the table would hold them.
#[derive(Default)]
struct Encoder {
    timer_entry: Vec<u8>,
    value_entry: Vec<u8>,
    value: Vec<u8>,
}

impl Encoder {
    /// Encodes a slot, and gives the size of its entries.
    fn encode<S: KeyState>(&mut self, key: &[u8], slot: &Slot<S>) -> Result<usize> {
        let due = slot.state.due().expect("an empty slot is dropped");
        self.timer_entry.clear();
        entry::begin_timer(Kind::Timer, slot.group, due, &mut self.timer_entry);
        self.timer_entry.extend_from_slice(key);

        self.value_entry.clear();
        self.value_entry.extend(Kind::Value.prefix(slot.group));
        self.value_entry.extend_from_slice(key);
        codec::encode(S::NAME, &mut self.value_entry)?;

        self.value.clear();
        codec::encode(&slot.state, &mut self.value)?;
        Ok(self.timer_entry.len() + self.value_entry.len() + self.value.len())
    }

    /// Appends the slot that was last encoded to the stored form of its group.
    fn write(&self, group: &mut Vec<u8>) -> Result<()> {
        snapshot::check_size(&self.value_entry, &self.value)?;
        snapshot::write_entry(&self.timer_entry, &[], group)?;
        snapshot::write_entry(&self.value_entry, &self.value, group)
    }
}
