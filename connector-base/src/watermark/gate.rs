//! Combines the splits' watermarks, and decides whose records may be handed out.

use std::collections::VecDeque;

use super::{Drift, Level, tree::MinTree};

/// How a split is held back.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Alignment {
    None,
    /// By its own watermark.
    Split(Drift),
    /// By the lowest watermark among the splits of the numbered source.
    Source(Drift, usize),
}

/// Leave to hand out a split's records while its watermark stays at or below `limit`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Turn {
    pub(crate) slot: usize,
    pub(crate) limit: Level,
}

/// What a reader's splits allow the watermark to be.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) enum Hold {
    /// It has no split.
    #[default]
    Nothing,
    /// All its splits are idle.
    Idle,
    /// Its slowest active split is here.
    At(Level),
}

#[derive(Debug)]
struct Lane {
    alignment: Alignment,
    level: Level,
    idle: bool,
    /// It has a next record.
    ready: bool,
    in_rotation: bool,
}

/// The gate over numbered slots. It has no clock and does no I/O.
///
/// The watermark is the lowest level of the active slots, and never goes back. So the slowest slot
/// is never ahead of it, and always passes.
#[derive(Debug, Default)]
pub(crate) struct Gate {
    lanes: Vec<Option<Lane>>,
    active: MinTree,
    /// Ready slots that are aligned, by the watermark at which each may pass.
    waiting: MinTree,
    /// Ready slots with no level to go by. They take turns, so that none starves.
    rotation: VecDeque<usize>,
    rotation_first: bool,
    idle: usize,
    highest: Level,
    group: Option<Level>,
    watermark: Level,
}

impl Gate {
    pub(crate) fn new(watermark: Level, grouped: bool) -> Self {
        Self {
            watermark,
            group: grouped.then_some(Level::UNSET),
            ..Self::default()
        }
    }

    pub(crate) fn insert(&mut self, slot: usize, alignment: Alignment, level: Level) {
        if slot >= self.lanes.len() {
            self.lanes.resize_with(slot + 1, || None);
        }
        self.lanes[slot] = Some(Lane {
            alignment,
            level,
            idle: false,
            ready: false,
            in_rotation: false,
        });
        self.update(slot, level, false);
    }

    pub(crate) fn remove(&mut self, slot: usize) {
        self.set_idle(slot, false);
        if self.lanes[slot].take().is_some_and(|lane| lane.in_rotation) {
            self.rotation.retain(|other| *other != slot);
        }
        self.active.set(slot, None);
        self.waiting.set(slot, None);
    }

    /// Sets a slot's watermark, and whether it has a next record.
    #[inline]
    pub(crate) fn update(&mut self, slot: usize, level: Level, ready: bool) {
        let Some(lane) = &mut self.lanes[slot] else {
            return;
        };
        (lane.level, lane.ready) = (level, ready);
        self.highest = self.highest.max(level);
        self.active.set(slot, (!lane.idle).then_some(level));
        let passes_at = lane.passes_at();
        self.waiting.set(slot, passes_at.filter(|_| ready));
        if ready && passes_at.is_none() && !lane.in_rotation {
            lane.in_rotation = true;
            self.rotation.push_back(slot);
        }
    }

    pub(crate) fn set_idle(&mut self, slot: usize, idle: bool) {
        if let Some(lane) = self.lanes[slot].as_mut().filter(|lane| lane.idle != idle) {
            lane.idle = idle;
            self.idle = if idle { self.idle + 1 } else { self.idle - 1 };
            self.active.set(slot, (!idle).then_some(lane.level));
        }
    }

    /// Says whether `level` was news.
    pub(crate) fn raise_group_watermark(&mut self, level: Level) -> bool {
        let lower = self.group.as_mut().filter(|old| **old < level);
        lower.map(|old| *old = level).is_some()
    }

    /// Moves the watermark as far as the slots and the group allow, and gives it.
    #[inline]
    pub(crate) fn advance(&mut self) -> Level {
        let allowed = match (self.hold(), self.group) {
            (Hold::At(slowest), group) => slowest.min(group.unwrap_or(Level::MAX)),
            (_, Some(group)) => group,
            // The highest, so that the order in which splits went idle makes no difference.
            (Hold::Idle, None) => self.highest,
            (Hold::Nothing, None) => Level::UNSET,
        };
        self.watermark = self.watermark.max(allowed);
        self.watermark
    }

    /// The next slot that may hand out records. Call `update` for it afterwards.
    #[inline]
    pub(crate) fn next_turn(&mut self) -> Option<Turn> {
        let slowest = self.waiting.min();
        let slowest = slowest.filter(|(passes_at, _)| *passes_at <= self.watermark);
        let slowest = slowest.map(|(_, slot)| slot);
        self.rotation_first = !self.rotation_first;
        let slot = if self.rotation_first {
            self.rotate().or(slowest)
        } else {
            slowest.or_else(|| self.rotate())
        }?;
        let limit = match self.lanes[slot].as_ref()?.alignment {
            Alignment::Split(drift) => self.watermark.shifted(drift.0),
            Alignment::None | Alignment::Source(..) => Level::MAX,
        };
        Some(Turn { slot, limit })
    }

    #[inline]
    fn rotate(&mut self) -> Option<usize> {
        let mut held_source = None;
        for _ in 0..self.rotation.len() {
            let slot = self.rotation.pop_front()?;
            let lane = self.lanes[slot].as_ref()?;
            let due = lane.ready && lane.passes_at().is_none();
            if let (true, Alignment::Source(_, source)) = (due, lane.alignment)
                && (held_source == Some(source) || self.is_held(slot))
            {
                held_source = Some(source);
                self.rotation.push_back(slot);
                continue;
            }
            self.lanes[slot].as_mut()?.in_rotation = false;
            if due {
                return Some(slot);
            }
        }
        None
    }

    /// Whether the slot is too far ahead to hand out a record.
    pub(crate) fn is_held(&self, slot: usize) -> bool {
        let Some(lane) = &self.lanes[slot] else {
            return false;
        };
        let (level, drift) = match lane.alignment {
            Alignment::None => return false,
            Alignment::Split(drift) => (lane.level, drift),
            Alignment::Source(drift, _) => {
                let all = self.lanes.iter().flatten();
                let peers = all.filter(|peer| peer.alignment == lane.alignment && !peer.idle);
                let slowest = peers.map(|peer| peer.level).min();
                (slowest.unwrap_or(lane.level), drift)
            }
        };
        level > self.watermark.shifted(drift.0)
    }

    /// Whether any slot has a next record, passing or not.
    pub(crate) fn has_ready(&self) -> bool {
        self.waiting.min().is_some() || !self.rotation.is_empty()
    }

    #[inline]
    pub(crate) fn hold(&self) -> Hold {
        match self.active.min() {
            Some((level, _)) => Hold::At(level),
            None if self.idle > 0 => Hold::Idle,
            None => Hold::Nothing,
        }
    }

    /// The active slot that the watermark waits for, unless it waits for the group.
    pub(crate) fn slowest(&self) -> Option<usize> {
        let (level, slot) = self.active.min()?;
        (level <= self.watermark).then_some(slot)
    }

    pub(crate) fn highest(&self) -> Level {
        self.highest
    }

    pub(crate) fn watermark(&self) -> Level {
        self.watermark
    }
}

impl Lane {
    /// The watermark that the lane's next record waits for, if it waits for one of its own.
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
