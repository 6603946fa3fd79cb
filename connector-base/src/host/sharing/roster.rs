//! All the group's splits as one member knows them, from its own listings and from the rows.
//!
//! A group is *founded* once each split of its first listing has a row. Until then nobody reads a
//! record, and a member that starts resolves the user's start setting. Afterwards that setting is
//! spent, and a split with no row is a new one, which starts at its beginning.

use std::{collections::BTreeMap, mem, sync::Arc};

use tokio::time::Instant;

use super::{Holdup, ListRequest, Note, StoredRow, note::Cause};
use crate::{
    SplitId,
    host::{Hold, Phase, SplitState},
    time::Level,
};

/// A row that this many reads in a row have lacked has been deleted, as Kafka's are with their topic.
const READS_TO_VANISH: u8 = 3;

/// How far a row that was read can be relied on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Trust {
    /// The split is this member's own, and nobody else writes its row.
    Superseded,
    /// The split is another member's, or nobody's.
    MayBeStale,
    /// The split is about to be this member's, and its row may still change.
    Unsettled,
    Final,
}

/// Whether the children of a closed split are known.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Children {
    Unlisted,
    /// A listing has begun since the split was seen to be closed.
    BeingListed,
    Listed,
}

#[derive(Debug)]
pub(super) struct Entry {
    /// As of its row, or as listed if it has none. `Ended` means that this bounded read leaves it out.
    state: SplitState,
    has_row: bool,
    /// How many reads in a row have lacked the row that it had.
    missed_reads: u8,
    note: Option<Note>,
    holder: Option<Arc<str>>,
    /// When the note's mark expires. It is `None` until the mark has been seen to change, since it
    /// may be of any age.
    rests_until: Option<Instant>,
    /// A consumer that writes no notes is moving the row.
    is_unaligned: bool,
    /// Its position is the user's start setting, as this member resolved it.
    is_from_start_setting: bool,
    children: Children,
}

impl Entry {
    fn new(state: SplitState) -> Self {
        let children = match state.phase {
            Phase::Closed => Children::Listed,
            Phase::Open | Phase::Ended => Children::Unlisted,
        };
        Self {
            state,
            has_row: false,
            missed_reads: 0,
            note: None,
            holder: None,
            rests_until: None,
            is_unaligned: false,
            is_from_start_setting: false,
            children,
        }
    }

    pub(super) fn state(&self) -> &SplitState {
        &self.state
    }

    fn is_closed(&self) -> bool {
        self.state.phase == Phase::Closed
    }

    /// Whether the next listing must treat it as unknown, once the group is founded. Either the
    /// start setting turns out not to be for it, or its row has vanished and it may have too.
    fn is_doubtful(&self) -> bool {
        self.is_from_start_setting || self.missed_reads >= READS_TO_VANISH
    }

    /// Whether the row already has this position and note.
    pub(super) fn has_stored(&self, state: &SplitState, note: &Note) -> bool {
        self.note.as_ref() == Some(note) && self.state.position == state.position
    }

    pub(super) fn holdup(&self) -> Holdup {
        let writer = self.note.as_ref().map(|note| &note.member);
        Holdup {
            split: self.state.id.clone(),
            member: self.holder.as_ref().or(writer).cloned(),
        }
    }

    /// When its mark expires, if that is still to come.
    pub(super) fn expiry(&self, now: Instant) -> Option<Instant> {
        self.rests_until.filter(|expiry| *expiry > now)
    }

    /// Takes in the row. A change in it was made after `previous_read` began.
    fn take_row(&mut self, row: StoredRow, is_final: bool, previous_read: Option<Instant>) {
        let StoredRow {
            state,
            note,
            holder,
        } = row;
        let is_noted_closed = note.as_ref().is_some_and(|note| note.is_closed);
        let is_closed = state.phase == Phase::Closed || is_noted_closed;
        let has_reopened = self.has_row && self.is_closed() && !is_closed;
        if has_reopened && !is_final && self.state.details == state.details {
            // No row goes back from closed, so this read is stale.
            return;
        }
        if self.note != note {
            let rest = note.as_ref().and_then(|note| note.rest);
            self.rests_until = match (rest, previous_read) {
                (Some(rest), Some(since)) if self.has_row => Some(since + rest.lasts()),
                _ => None,
            };
        }
        let has_moved = self.has_row && self.state.position != state.position;
        if note.is_some() {
            self.is_unaligned = false;
        } else if has_moved && self.note.is_none() && !self.is_unaligned && !is_final {
            tracing::warn!(
                "{} is read by a consumer that stores no watermark, so the group isn't aligned \
                 with it",
                state.id
            );
            self.is_unaligned = true;
        }
        self.state.details = state.details;
        self.state.position = state.position;
        if !state.parents.is_empty() {
            self.state.parents = state.parents;
        }
        self.holder = holder;
        self.set_note(note, is_closed);
    }

    fn set_note(&mut self, note: Option<Note>, is_closed: bool) {
        if is_closed {
            self.state.phase = Phase::Closed;
        } else if self.is_closed() {
            self.state.phase = Phase::Open;
            self.children = Children::Unlisted;
        }
        self.state.watermark = note.as_ref().map_or(Level::UNSET, |note| note.watermark);
        self.note = note;
        self.has_row = true;
        self.missed_reads = 0;
        self.is_from_start_setting = false;
    }
}

#[derive(Debug)]
pub(super) struct Roster {
    entries: BTreeMap<String, Entry>,
    /// The rows of splits that a listing has retired. Each is ignored until it changes or goes.
    dismissed: BTreeMap<String, SplitState>,
    is_bounded: bool,
    is_founded: bool,
    has_listed: bool,
    /// When the last read of the rows began.
    previous_read: Option<Instant>,
}

impl Roster {
    pub(super) fn new(is_bounded: bool) -> Self {
        Self {
            entries: BTreeMap::new(),
            dismissed: BTreeMap::new(),
            is_bounded,
            is_founded: false,
            has_listed: false,
            previous_read: None,
        }
    }

    pub(super) fn get(&self, name: &str) -> Option<&Entry> {
        self.entries.get(name)
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = (&String, &Entry)> {
        self.entries.iter()
    }

    pub(super) fn dismissed(&self) -> Vec<SplitState> {
        self.dismissed.values().cloned().collect()
    }

    pub(super) fn is_founded(&self) -> bool {
        self.is_founded
    }

    /// A split for whose row the founding of the group waits.
    pub(super) fn awaited(&self) -> Option<&SplitId> {
        if self.is_founded {
            return None;
        }
        let mut entries = self.entries.values();
        let entry = entries.find(|entry| entry.is_from_start_setting)?;
        Some(&entry.state.id)
    }

    fn must_list_anew(&self, entry: &Entry) -> bool {
        self.is_founded && entry.is_doubtful()
    }

    /// Whether the split has no row, and its listed position is the one to store.
    pub(super) fn lacks_row(&self, entry: &Entry) -> bool {
        !entry.has_row && !self.must_list_anew(entry)
    }

    pub(super) fn needs_listing(&self) -> bool {
        self.entries.values().any(|entry| {
            let hides_children = entry.is_closed() && entry.children != Children::Listed;
            hides_children || self.must_list_anew(entry)
        })
    }

    pub(super) fn begin_listing(&mut self) -> ListRequest {
        let is_first = !self.has_listed && !self.is_founded;
        for entry in self.entries.values_mut() {
            if entry.is_closed() && entry.children == Children::Unlisted {
                entry.children = Children::BeingListed;
            }
        }
        let mut known = Vec::new();
        for entry in self.entries.values() {
            if !is_first && !self.must_list_anew(entry) {
                known.push(entry.state.clone());
            }
        }
        ListRequest {
            is_first,
            needs_bounds: self.is_bounded && !self.has_listed,
            known,
        }
    }

    /// Forgets a split that a listing has retired. If it is listed again, it is a new one.
    pub(super) fn retire(&mut self, name: &str) {
        let Some(entry) = self.entries.remove(name) else {
            return;
        };
        tracing::debug!(split = %entry.state.id, "the source has retired a split");
        if entry.has_row {
            self.dismissed.insert(name.to_owned(), entry.state);
        }
    }

    pub(super) fn take_listing(&mut self, listed: Vec<SplitState>) {
        let is_first = !self.has_listed && !self.is_founded;
        let needs_bounds = self.is_bounded && !self.has_listed;
        let is_founded = self.is_founded;
        for entry in self.entries.values_mut() {
            if entry.children == Children::BeingListed {
                entry.children = Children::Listed;
            }
            // With no bound it would never end. Those that are listed are opened again below.
            if needs_bounds && entry.state.phase == Phase::Open {
                entry.state.phase = Phase::Ended;
            }
        }
        for mut split in listed {
            let Some(entry) = self.entries.get_mut(split.id.name()) else {
                tracing::debug!(split = %split.id, parents = ?split.parents, "found a new split");
                let name = split.id.name().to_owned();
                let mut entry = Entry::new(split);
                entry.is_from_start_setting = is_first;
                self.entries.insert(name, entry);
                continue;
            };
            if is_founded && entry.is_doubtful() {
                split.bound = entry.state.bound.take();
                *entry = Entry::new(split);
            } else if needs_bounds && entry.state.phase == Phase::Ended {
                entry.state.phase = Phase::Open;
                entry.state.bound = split.bound;
            }
        }
        if is_founded {
            self.entries.retain(|_, entry| !entry.is_doubtful());
        }
        self.has_listed = true;
    }

    /// Takes in a read that `began` at that time.
    pub(super) fn take_rows(
        &mut self,
        rows: Vec<StoredRow>,
        began: Instant,
        trust: impl Fn(&str) -> Trust,
    ) {
        for (name, entry) in &mut self.entries {
            if entry.has_row && !entry.state.is_finished() && trust(name) == Trust::MayBeStale {
                // The row sets this back if it is there.
                entry.missed_reads = entry.missed_reads.saturating_add(1);
            }
        }
        let mut dismissed = mem::take(&mut self.dismissed);
        for row in rows {
            self.is_founded |= row.note.as_ref().is_none_or(|note| !note.is_founding);
            let name = row.state.id.name();
            if let Some((name, old)) = dismissed.remove_entry(name)
                && old.details == row.state.details
                && old.position == row.state.position
            {
                self.dismissed.insert(name, old);
                continue;
            }
            let trust = trust(name);
            if trust == Trust::Superseded {
                continue;
            }
            let is_final = trust == Trust::Final;
            if let Some(entry) = self.entries.get_mut(name) {
                entry.take_row(row, is_final, self.previous_read);
            } else if !self.is_bounded || !self.has_listed {
                // In a bounded read, only a listing can add a split later, since that gives its bound.
                let name = name.to_owned();
                let mut entry = Entry::new(row.state.clone());
                entry.children = Children::Unlisted;
                entry.take_row(row, is_final, None);
                self.entries.insert(name, entry);
            }
        }
        self.previous_read = Some(began);
    }

    /// Takes in a row that this member has written.
    pub(super) fn take_written(&mut self, state: SplitState, note: Note) {
        let Some(entry) = self.entries.get_mut(state.id.name()) else {
            return;
        };
        if entry.state.details != state.details {
            // A listing has replaced the split while its row was being written.
            return;
        }
        self.is_founded |= !note.is_founding;
        entry.state.position = state.position;
        entry.holder = None;
        entry.rests_until = None;
        entry.is_unaligned = false;
        let is_closed = note.is_closed;
        entry.set_note(Some(note), is_closed);
    }

    /// The split as it is to be read, if it may be now.
    pub(super) fn startable(&self, entry: &Entry) -> Option<SplitState> {
        if !self.is_founded || entry.is_doubtful() || entry.state.is_finished() {
            return None;
        }
        let watermark = self.level(entry)?;
        Some(SplitState {
            watermark,
            ..entry.state.clone()
        })
    }

    /// The split's watermark, which is at least its parents'. `None` while any of them isn't closed.
    fn level(&self, entry: &Entry) -> Option<Level> {
        let mut level = entry.state.watermark;
        for name in &entry.state.parents {
            // A parent that was never listed, or has been retired, holds nothing back.
            let Some(parent) = self.entries.get(name) else {
                continue;
            };
            if !parent.is_closed() {
                return None;
            }
            level = level.max(parent.state.watermark);
        }
        Some(level)
    }

    /// What a split that this member isn't reading allows the watermark to be. If it `is_own`, the
    /// marks of its last owner no longer count.
    pub(super) fn hold(&self, entry: &Entry, is_own: bool, now: Instant) -> Hold {
        match entry.state.phase {
            Phase::Open => {}
            Phase::Closed if entry.children != Children::Listed => {
                return Hold::At(entry.state.watermark);
            }
            Phase::Closed | Phase::Ended => return Hold::Nothing,
        }
        let Some(level) = self.level(entry) else {
            return Hold::Nothing;
        };
        if is_own {
            return Hold::At(level);
        }
        if entry.is_unaligned {
            return Hold::Nothing;
        }
        let rest = entry.note.as_ref().and_then(|note| note.rest);
        match rest.filter(|_| entry.expiry(now).is_some()) {
            Some(rest) if rest.cause == Cause::Idle => Hold::Idle,
            Some(_) if self.is_bounded => Hold::Nothing,
            _ => Hold::At(level),
        }
    }
}
