//! Finds the next timer. The timers themselves are entries in the table, so they may be on disk.

use std::{collections::BTreeSet, ops::ControlFlow};

use super::{
    KeyGroups,
    entry::{self, EncodedKey, Kind},
    table::Table,
};
use crate::{
    Result, Timestamp,
    state::codec::{self, malformed},
};

/// No timer of a group comes before this one. It may have fired or been deleted since.
#[derive(Clone)]
struct LowerBound {
    time: Timestamp,
    entry: Vec<u8>,
}

/// The first timer that is due.
pub(super) struct DueTimer {
    pub(super) time: Timestamp,
    pub(super) group: u16,
    /// The length of its encoded tag, which is 0 if it has none.
    tag_length: usize,
}

/// The timers of one kind.
pub(super) struct Timers {
    kind: Kind,
    /// A group that has no bound has no timer.
    bounds: Vec<Option<LowerBound>>,
    /// The time of each bound, with its group.
    agenda: BTreeSet<(Timestamp, u16)>,
    latest: Option<Timestamp>,
}

impl Timers {
    pub(super) fn new(kind: Kind, groups: KeyGroups) -> Self {
        debug_assert!(kind.is_timer());
        Self {
            kind,
            bounds: vec![None; groups.count().into()],
            agenda: BTreeSet::new(),
            latest: None,
        }
    }

    /// A time that no timer is earlier than, or `None` if no timer is left.
    #[inline]
    pub(super) fn earliest(&self) -> Option<Timestamp> {
        self.agenda.first().map(|(time, _)| *time)
    }

    /// A time that no timer is later than, or `None` if no timer is left.
    ///
    /// A deleted timer counts until [`peek`](Self::peek) has looked for it.
    pub(super) fn latest(&self) -> Option<Timestamp> {
        if self.agenda.is_empty() {
            return None;
        }
        debug_assert!(self.agenda.last().map(|(time, _)| *time) <= self.latest);
        self.latest
    }

    /// Sets a timer, unless it is set. Its `tag` is encoded, or empty if it has none.
    pub(super) fn set(
        &mut self,
        table: &mut Table,
        key: &EncodedKey,
        time: Timestamp,
        tag: &[u8],
    ) -> Result<()> {
        let entry = key.timer_entry(self.kind, time, tag);
        if table.get(&entry)?.is_some() {
            return Ok(());
        }
        if tag.is_empty() {
            table.put_empty(&entry)?;
        } else {
            // The value tells where in the entry the user's key ends.
            table.put(&entry, &tag.len())?;
        }
        self.note(time, &entry);
        Ok(())
    }

    /// Takes in that the table has a new timer.
    pub(super) fn note(&mut self, time: Timestamp, entry: &[u8]) {
        self.latest = self.latest.max(Some(time));
        let group = entry::group_of(entry);
        let bound = self.bounds[usize::from(group)].as_ref();
        if bound.is_none_or(|bound| entry < &bound.entry[..]) {
            let entry = entry.to_vec();
            self.set_bound(group, Some(LowerBound { time, entry }));
        }
    }

    /// The first timer that is due by `until`.
    ///
    /// The order is by time, then group, key and tag, so it doesn't depend on when they were set.
    #[inline]
    pub(super) fn peek(&mut self, table: &Table, until: Timestamp) -> Result<Option<DueTimer>> {
        while let Some(&(time, group)) = self.agenda.first()
            && time <= until
        {
            let Some((first, tag_length)) = self.find_first(table, group)? else {
                self.set_bound(group, None);
                continue;
            };
            debug_assert!(first.time >= time, "a timer is before its group's bound");
            // If it is later than the bound was, another group may have an earlier timer.
            let is_next = first.time == time;
            self.set_bound(group, Some(first));
            if is_next {
                return Ok(Some(DueTimer {
                    time,
                    group,
                    tag_length,
                }));
            }
        }
        Ok(None)
    }

    /// The encoded key and tag of the timer that [`peek`](Self::peek) has just given.
    pub(super) fn key_and_tag(&self, due: &DueTimer) -> Result<(&[u8], &[u8])> {
        let entry = &self.bound(due.group).entry;
        let (_, rest) = entry::parse_timer(entry).ok_or_else(malformed)?;
        let key_length = rest.len().checked_sub(due.tag_length);
        Ok(rest.split_at(key_length.ok_or_else(malformed)?))
    }

    /// Removes the first timer that is due by `until`, gives its time, and fills in `key` and `tag`.
    #[inline]
    pub(super) fn pop(
        &mut self,
        table: &mut Table,
        until: Timestamp,
        key: &mut EncodedKey,
        tag: &mut Vec<u8>,
    ) -> Result<Option<Timestamp>> {
        let Some(due) = self.peek(table, until)? else {
            return Ok(None);
        };
        let (stored_key, stored_tag) = self.key_and_tag(&due)?;
        key.set_encoded(stored_key, due.group);
        stored_tag.clone_into(tag);
        table.remove(&self.bound(due.group).entry)?;
        Ok(Some(due.time))
    }

    fn bound(&self, group: u16) -> &LowerBound {
        let bound = self.bounds[usize::from(group)].as_ref();
        bound.expect("each group on the agenda has a bound")
    }

    /// The first timer that `group` really has, and the length of its tag.
    fn find_first(&self, table: &Table, group: u16) -> Result<Option<(LowerBound, usize)>> {
        let start = &self.bound(group).entry;
        let end = self.kind.end(group);
        let mut first = None;
        let mut visit = |entry: &[u8], value: &[u8]| -> Result<ControlFlow<()>> {
            let (time, _) = entry::parse_timer(entry).ok_or_else(malformed)?;
            let mut tag_length = 0;
            if !value.is_empty() {
                tag_length = codec::decode(value)?;
            }
            let entry = entry.to_vec();
            first = Some((LowerBound { time, entry }, tag_length));
            Ok(ControlFlow::Break(()))
        };
        table.view().scan(&start[..]..&end[..], &mut visit)?;
        Ok(first)
    }

    fn set_bound(&mut self, group: u16, bound: Option<LowerBound>) {
        let slot = &mut self.bounds[usize::from(group)];
        let old_time = slot.as_ref().map(|old| old.time);
        let new_time = bound.as_ref().map(|new| new.time);
        *slot = bound;
        if old_time == new_time {
            return;
        }
        if let Some(time) = old_time {
            let was_listed = self.agenda.remove(&(time, group));
            debug_assert!(was_listed, "each bound is on the agenda");
        }
        if let Some(time) = new_time {
            self.agenda.insert((time, group));
        }
    }
}
