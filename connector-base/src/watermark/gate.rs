//! Combines the splits' watermarks, and decides whose records may be handed out.

use std::{collections::VecDeque, time::Duration};

use super::tree::MinTree;
use crate::{
    host::{Hold, Standing},
    time::{Level, millis},
};

/// How far a split's watermark may lead the reader's, in milliseconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Drift(i64);

impl From<Duration> for Drift {
    fn from(drift: Duration) -> Self {
        Self(millis(drift))
    }
}

/// How a split is held back.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Alignment {
    /// It is never held.
    None,
    /// It is held while its own watermark is too far ahead.
    Split(Drift),
    /// It is held while the slowest split of the numbered source is too far ahead.
    Source(Drift, usize),
}

/// Permission for the split in `slot` to hand out records while its watermark is at most `limit`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Turn {
    pub(crate) slot: usize,
    pub(crate) limit: Level,
}

/// What the gate knows of one split.
#[derive(Debug)]
struct GatedSplit {
    alignment: Alignment,
    level: Level,
    is_idle: bool,
    /// Whether it has a next record.
    is_ready: bool,
    is_in_rotation: bool,
}

impl GatedSplit {
    /// The watermark that the split's next record waits for, if it waits for one of its own.
    #[inline]
    fn passes_at(&self) -> Option<Level> {
        match self.alignment {
            Alignment::Split(drift) if self.level != Level::UNSET => {
                Some(self.level.shifted(-drift.0))
            }
            _ => None,
        }
    }
}

/// The gate over the splits in numbered slots. It has no clock and does no I/O.
///
/// The watermark is the lowest level of the active splits, and never goes back. So the slowest
/// split is never ahead of it, and always passes.
#[derive(Debug, Default)]
pub(crate) struct Gate {
    slots: Vec<Option<GatedSplit>>,
    /// The splits that aren't idle, by their watermarks.
    active: MinTree,
    /// The ready splits that are aligned, by the watermark at which each may pass.
    waiting: MinTree,
    /// The ready splits that have no level to go by. They take turns, so that none starves.
    rotation: VecDeque<usize>,
    /// Whether the rotation goes before the aligned splits in this turn. The two alternate.
    is_rotation_first: bool,
    idle_splits: usize,
    /// The highest watermark that any split has had.
    highest: Level,
    /// The watermark of the reader's alignment group, if it is in one.
    group: Option<Level>,
    watermark: Level,
}

impl Gate {
    pub(crate) fn new(watermark: Level, is_in_group: bool) -> Self {
        Self {
            watermark,
            group: is_in_group.then_some(Level::UNSET),
            ..Self::default()
        }
    }

    pub(crate) fn insert(&mut self, slot: usize, alignment: Alignment, level: Level) {
        if slot >= self.slots.len() {
            self.slots.resize_with(slot + 1, || None);
        }
        debug_assert!(self.slots[slot].is_none(), "a slot holds one split");
        self.slots[slot] = Some(GatedSplit {
            alignment,
            level,
            is_idle: false,
            is_ready: false,
            is_in_rotation: false,
        });
        self.update(slot, level, false);
    }

    pub(crate) fn remove(&mut self, slot: usize) {
        self.set_idle(slot, false);
        if let Some(split) = self.slots[slot].take()
            && split.is_in_rotation
        {
            self.rotation.retain(|other| *other != slot);
        }
        self.active.set(slot, None);
        self.waiting.set(slot, None);
    }

    /// Sets a split's watermark, and whether it has a next record.
    #[inline]
    pub(crate) fn update(&mut self, slot: usize, level: Level, is_ready: bool) {
        debug_assert!(self.slots[slot].is_some(), "the slot has a split");
        let Some(split) = &mut self.slots[slot] else {
            return;
        };
        debug_assert!(level >= split.level, "a split's watermark never goes back");
        split.level = level;
        split.is_ready = is_ready;
        self.highest = self.highest.max(level);
        self.active.set(slot, (!split.is_idle).then_some(level));
        let passes_at = split.passes_at();
        self.waiting
            .set(slot, if is_ready { passes_at } else { None });
        if is_ready && passes_at.is_none() && !split.is_in_rotation {
            split.is_in_rotation = true;
            self.rotation.push_back(slot);
        }
    }

    /// Sets whether a split is idle, and says whether that is a change.
    pub(crate) fn set_idle(&mut self, slot: usize, is_idle: bool) -> bool {
        let Some(split) = &mut self.slots[slot] else {
            return false;
        };
        if split.is_idle == is_idle {
            return false;
        }
        split.is_idle = is_idle;
        if is_idle {
            self.idle_splits += 1;
            self.active.set(slot, None);
        } else {
            self.idle_splits -= 1;
            self.active.set(slot, Some(split.level));
        }
        true
    }

    /// Takes in the watermark of the reader's group, and says whether it has risen.
    pub(crate) fn raise_group_watermark(&mut self, level: Level) -> bool {
        match &mut self.group {
            Some(known) if *known < level => {
                *known = level;
                true
            }
            _ => false,
        }
    }

    /// Takes in how the splits stand that other copies of a shared job read. Their slowest may be
    /// lower than before, as when it has just left this reader. The watermark then waits for it.
    pub(crate) fn set_peers(&mut self, peers: Standing) {
        self.highest = self.highest.max(peers.highest);
        self.group = match peers.hold {
            Hold::At(slowest) => Some(slowest),
            Hold::Idle | Hold::Nothing => None,
        };
    }

    /// Whether the group is behind all of the reader's splits, and holds each that has a record.
    pub(crate) fn waits_for_group(&self) -> bool {
        let (Some(group), Hold::At(slowest)) = (self.group, self.hold()) else {
            return false;
        };
        let Some((passes_at, _)) = self.waiting.min() else {
            return false;
        };
        group < slowest && passes_at > self.watermark.max(group)
    }

    /// Moves the watermark as far as the splits and the group allow, and gives it.
    #[inline]
    pub(crate) fn advance(&mut self) -> Level {
        let allowed = match (self.hold(), self.group) {
            (Hold::At(slowest), group) => slowest.min(group.unwrap_or(Level::MAX)),
            (_, Some(group)) => group,
            // Taking the highest means that the order in which splits went idle makes no difference.
            (Hold::Idle, None) => self.highest,
            (Hold::Nothing, None) => Level::UNSET,
        };
        self.watermark = self.watermark.max(allowed);
        self.watermark
    }

    /// Moves the watermark to the highest that any split has had, once all have ended, and gives it.
    /// In a group it stays, since other readers may be behind.
    pub(crate) fn advance_to_end(&mut self) -> Level {
        if self.group.is_none() {
            self.watermark = self.watermark.max(self.highest);
        }
        self.watermark
    }

    /// The next split that may hand out records. Call `update` for it afterwards.
    #[inline]
    pub(crate) fn next_turn(&mut self) -> Option<Turn> {
        let slowest = match self.waiting.min() {
            Some((passes_at, slot)) if passes_at <= self.watermark => Some(slot),
            _ => None,
        };
        self.is_rotation_first = !self.is_rotation_first;
        let slot = if self.is_rotation_first {
            self.rotate().or(slowest)?
        } else {
            slowest.or_else(|| self.rotate())?
        };
        let split = self.slots[slot].as_ref()?;
        debug_assert!(split.is_ready, "only a split with a record gets a turn");
        let limit = match split.alignment {
            Alignment::Split(drift) => self.watermark.shifted(drift.0),
            Alignment::None | Alignment::Source(..) => Level::MAX,
        };
        Some(Turn { slot, limit })
    }

    /// Takes the first split that may pass out of the rotation.
    #[inline]
    fn rotate(&mut self) -> Option<usize> {
        // Finding that a whole source is held visits every split, so that answer is remembered.
        let mut held_source = None;
        for _ in 0..self.rotation.len() {
            let slot = self.rotation.pop_front()?;
            let split = self.slots[slot].as_ref()?;
            // Since it joined the rotation, it may have run out of records or gained a level.
            let is_due = split.is_ready && split.passes_at().is_none();
            if is_due
                && let Alignment::Source(_, source) = split.alignment
                && (held_source == Some(source) || self.is_held(slot))
            {
                held_source = Some(source);
                self.rotation.push_back(slot);
                continue;
            }
            self.slots[slot].as_mut()?.is_in_rotation = false;
            if is_due {
                return Some(slot);
            }
        }
        None
    }

    /// Whether the split is too far ahead to hand out a record.
    pub(crate) fn is_held(&self, slot: usize) -> bool {
        let Some(split) = &self.slots[slot] else {
            return false;
        };
        match split.alignment {
            Alignment::None => false,
            Alignment::Split(drift) => split.level > self.watermark.shifted(drift.0),
            Alignment::Source(drift, _) => {
                let all = self.slots.iter().flatten();
                let peers = all.filter(|peer| peer.alignment == split.alignment && !peer.is_idle);
                let slowest = peers.map(|peer| peer.level).min();
                slowest.unwrap_or(split.level) > self.watermark.shifted(drift.0)
            }
        }
    }

    /// Whether any split has a next record, passing or not.
    pub(crate) fn has_ready(&self) -> bool {
        self.waiting.min().is_some() || !self.rotation.is_empty()
    }

    #[inline]
    fn hold(&self) -> Hold {
        match self.active.min() {
            Some((level, _)) => Hold::At(level),
            None if self.idle_splits > 0 => Hold::Idle,
            None => Hold::Nothing,
        }
    }

    /// Whether there are splits, and all of them are idle.
    pub(crate) fn is_idle(&self) -> bool {
        self.hold() == Hold::Idle
    }

    pub(crate) fn is_split_idle(&self, slot: usize) -> bool {
        self.slots[slot].as_ref().is_some_and(|split| split.is_idle)
    }

    /// What the reader reports to its alignment group.
    pub(crate) fn standing(&self) -> Standing {
        Standing {
            hold: self.hold(),
            highest: self.highest,
        }
    }

    /// The slot of the active split that the watermark waits for, unless it waits for the group.
    pub(crate) fn slowest(&self) -> Option<usize> {
        let (level, slot) = self.active.min()?;
        (level <= self.watermark).then_some(slot)
    }

    pub(crate) fn watermark(&self) -> Level {
        self.watermark
    }
}
