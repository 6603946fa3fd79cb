//! How state and timers are named in a store.
//!
//! An entry's key begins with its group (two bytes) and its kind (one). A timer's goes on with its
//! time, the user's key and any tag. Any other goes on with the user's key, the state's name, and for
//! a list or map, the index or map key. So a group is one range of the store, and so is each kind of
//! timer in it.

use serde::Serialize;

use super::KeyGroups;
use crate::{Result, Timestamp, state::codec};

pub(super) const GROUP_BYTES: usize = 2;
pub(super) const PREFIX_BYTES: usize = GROUP_BYTES + 1;
const TIME_BYTES: usize = size_of::<i64>();
/// Room for the prefix, the length of a name, and a list's index or a short map key.
const SPARE_BYTES: usize = 24;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Timer = 0,
    Value = 1,
    List = 2,
    Map = 3,
    ClockTimer = 4,
    /// When a key's state was last written, in a step with a time to live. It has no name.
    Written = 5,
    /// A timer at or before that time, by which the state is found once it has expired.
    Expiry = 6,
}

impl Kind {
    /// The kinds of state that have names.
    pub(super) const NAMED: [Self; 3] = [Self::Value, Self::List, Self::Map];

    /// What all entries of this kind in `group` begin with.
    #[inline]
    pub(super) fn prefix(self, group: u16) -> [u8; PREFIX_BYTES] {
        let [high, low] = group.to_be_bytes();
        [high, low, self as u8]
    }

    /// The first key after all entries of this kind in `group`.
    pub(super) fn end(self, group: u16) -> [u8; PREFIX_BYTES] {
        let [high, low] = group.to_be_bytes();
        [high, low, self as u8 + 1]
    }

    pub(super) fn is_timer(self) -> bool {
        matches!(self, Self::Timer | Self::ClockTimer | Self::Expiry)
    }

    fn of(entry: &[u8]) -> Option<Self> {
        match entry.get(GROUP_BYTES)? {
            0 => Some(Self::Timer),
            1 => Some(Self::Value),
            2 => Some(Self::List),
            3 => Some(Self::Map),
            4 => Some(Self::ClockTimer),
            5 => Some(Self::Written),
            6 => Some(Self::Expiry),
            _ => None,
        }
    }
}

/// A user's key as it is stored, with its group.
#[derive(Default)]
pub(super) struct EncodedKey {
    group: u16,
    bytes: Vec<u8>,
}

impl EncodedKey {
    pub(super) fn set<K: Serialize>(&mut self, key: &K, groups: KeyGroups) -> Result<()> {
        self.group = groups.group_of(key, &mut self.bytes)?;
        Ok(())
    }

    pub(super) fn set_encoded(&mut self, bytes: &[u8], group: u16) {
        self.group = group;
        self.bytes.clear();
        self.bytes.extend_from_slice(bytes);
    }

    #[inline]
    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The entry of a timer. Its `tag` is encoded, or empty if it has none.
    pub(super) fn timer_entry(&self, kind: Kind, time: Timestamp, tag: &[u8]) -> Vec<u8> {
        let length = PREFIX_BYTES + TIME_BYTES + self.bytes.len() + tag.len();
        let mut entry = Vec::with_capacity(length);
        begin_timer(kind, self.group, time, &mut entry);
        entry.extend_from_slice(&self.bytes);
        entry.extend_from_slice(tag);
        entry
    }

    /// What all of this key's entries of a kind begin with, unless they are timers.
    pub(super) fn prefix(&self, kind: Kind) -> Vec<u8> {
        [&kind.prefix(self.group)[..], &self.bytes[..]].concat()
    }

    /// The entry of a value, or what all entries of a list or map begin with.
    pub(super) fn state_entry(&self, kind: Kind, name: &str) -> Result<Vec<u8>> {
        let mut entry = Vec::with_capacity(self.bytes.len() + name.len() + SPARE_BYTES);
        entry.extend_from_slice(&kind.prefix(self.group));
        entry.extend_from_slice(&self.bytes);
        codec::encode(name, &mut entry)?;
        Ok(entry)
    }
}

/// Appends what a timer's entry has before the user's key.
pub(super) fn begin_timer(kind: Kind, group: u16, time: Timestamp, entry: &mut Vec<u8>) {
    entry.extend_from_slice(&kind.prefix(group));
    // With the sign flipped, the bytes sort as the times do.
    entry.extend_from_slice(&(time.as_millis() ^ i64::MIN).to_be_bytes());
}

#[inline]
pub(super) fn group_of(entry: &[u8]) -> u16 {
    u16::from_be_bytes([entry[0], entry[1]])
}

/// The time, and the rest from the user's key on, if this is the entry of any kind of timer.
pub(super) fn parse_timer(entry: &[u8]) -> Option<(Timestamp, &[u8])> {
    if !Kind::of(entry)?.is_timer() {
        return None;
    }
    let (time, key) = entry[PREFIX_BYTES..].split_first_chunk()?;
    let millis = i64::from_be_bytes(*time) ^ i64::MIN;
    Some((Timestamp::from_millis(millis), key))
}

/// An entry's kind, and the rest of it from the user's key on.
pub(super) fn parse(entry: &[u8]) -> Option<(Kind, &[u8])> {
    let kind = Kind::of(entry)?;
    if kind.is_timer() {
        let (_, key) = parse_timer(entry)?;
        return Some((kind, key));
    }
    Some((kind, &entry[PREFIX_BYTES..]))
}
