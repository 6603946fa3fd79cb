//! A reader with the real gate, whose records come straight from the world.

use std::{collections::BTreeMap, mem, time::Duration};

use super::world::{World, number, position};
use crate::{
    Result, SplitId, Timestamp,
    host::{
        Hold, Phase, SplitState,
        sharing::{GroupReader, Peers},
    },
    time::Level,
    watermark::{Alignment, Gate},
};

pub(super) struct Reader {
    /// A split's slot is its number.
    gate: Gate,
    alignment: Alignment,
    splits: BTreeMap<usize, SplitState>,
    finished: Vec<SplitState>,
    has_ended: bool,
}

impl Reader {
    pub(super) fn new(drift: Option<Duration>) -> Self {
        Self {
            gate: Gate::new(Level::UNSET, false),
            alignment: drift.map_or(Alignment::None, |drift| Alignment::Split(drift.into())),
            splits: BTreeMap::new(),
            finished: Vec::new(),
            has_ended: false,
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.has_ended
    }

    pub(super) fn watermark(&self) -> Level {
        self.gate.watermark()
    }

    /// Hands out up to `most` records, each as its split and index.
    pub(super) fn hand_out(&mut self, most: usize, world: &mut World) -> Vec<(usize, usize)> {
        for split in Vec::from_iter(self.splits.keys().copied()) {
            if !world.is_unlucky(4) {
                self.fetch(split, world);
            }
        }
        let mut records = Vec::new();
        self.gate.advance();
        while records.len() < most
            && let Some(turn) = self.gate.next_turn()
        {
            let state = self.splits.get_mut(&turn.slot).unwrap();
            let index = position(state);
            state.position = (index + 1).into();
            world.hand_out(turn.slot, index);
            records.push((turn.slot, index));
            self.fetch(turn.slot, world);
            self.gate.advance();
        }
        records
    }

    /// Looks at what follows the split's position.
    fn fetch(&mut self, split: usize, world: &mut World) {
        let state = self.splits.get_mut(&split).unwrap();
        if state.is_finished() {
            return;
        }
        let next = position(state);
        let log = &world.scenario.splits[split];
        let is_ready = next < world.available(split);
        if is_ready {
            let time = Timestamp::from_millis(log.times[next]);
            state.watermark = state.watermark.max(Level::before(time, 0));
            self.gate.set_idle(split, false);
        }
        self.gate.update(split, state.watermark, is_ready);
        let is_exhausted = next == log.times.len();
        if is_exhausted && log.has_children {
            state.phase = Phase::Closed;
            self.finished.push(state.clone());
        } else if is_exhausted && world.scenario.is_bounded {
            state.phase = Phase::Ended;
            self.finished.push(state.clone());
            self.gate.remove(split);
        } else if !is_ready && !world.scenario.is_bounded && world.is_unlucky(4) {
            self.gate.set_idle(split, true);
            world.went_idle(split);
        }
    }
}

impl GroupReader for Reader {
    fn start(&mut self, split: SplitState) -> Result<()> {
        assert!(
            !self.has_ended,
            "a split was started after the end of input"
        );
        let slot = number(split.id.name());
        self.gate.insert(slot, self.alignment, split.watermark);
        self.splits.insert(slot, split);
        Ok(())
    }

    fn stop(&mut self, split: &SplitId) -> Result<Option<SplitState>> {
        let slot = number(split.name());
        let state = self.splits.remove(&slot);
        if state.is_some() {
            self.gate.remove(slot);
        }
        Ok(state)
    }

    fn take_finished(&mut self) -> Vec<SplitState> {
        mem::take(&mut self.finished)
    }

    fn progress(&self) -> Result<Vec<(SplitState, bool)>> {
        let mut splits = Vec::new();
        for (slot, state) in &self.splits {
            splits.push((state.clone(), self.gate.is_split_idle(*slot)));
        }
        Ok(splits)
    }

    fn hold(&self) -> Hold {
        self.gate.standing().hold
    }

    fn waits_for_peers(&self) -> bool {
        self.gate.waits_for_group()
    }

    fn set_peers(&mut self, peers: Peers) {
        self.gate.set_peers(peers.standing);
    }

    fn end_input(&mut self) {
        self.has_ended = true;
    }
}
