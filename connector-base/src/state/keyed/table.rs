//! A step's entries, which of their groups have changed, and how large they are.

use std::ops::ControlFlow;

use bytesize::ByteSize;
use serde::Serialize;

use super::{KeyGroups, KeyedSnapshot, entry, snapshot::check_size};
use crate::{
    Error, ErrorKind, Result, byte_count,
    config::Setting,
    state::{
        codec,
        store::{KeyedStore, KeyedView, end_of_prefix},
    },
};

/// How many entries are collected at a time, to be removed.
const CLEAR_STEP: usize = 1024;

/// Every change goes through here, so that a checkpoint can leave out the groups that had none.
pub(super) struct Table {
    store: Box<dyn KeyedStore>,
    /// Counts the changes to each group.
    versions: Vec<u64>,
    /// Holds the value that is being read or written.
    buffer: Vec<u8>,
    cap: Option<Cap>,
}

/// The limit on the step's state. Without one the size isn't followed, since that costs look-ups.
#[derive(Clone, Copy)]
struct Cap {
    limit: ByteSize,
    /// The bytes in the keys and values of all entries, and in the state that is kept decoded.
    size: usize,
}

impl Cap {
    fn is_passed(self) -> bool {
        self.size > byte_count(self.limit)
    }

    fn error(self) -> Error {
        let message = format!(
            "its state has grown past the cap of {}: raise {} and start the job again, which goes \
             on from its last checkpoint",
            self.limit,
            Setting::new("max_state")
        );
        Error::new(ErrorKind::TooLarge, message)
    }
}

impl Table {
    pub(super) fn new(store: Box<dyn KeyedStore>, groups: KeyGroups) -> Self {
        Self {
            store,
            versions: vec![0; groups.count().into()],
            buffer: Vec::new(),
            cap: None,
        }
    }

    #[inline]
    pub(super) fn view(&self) -> &dyn KeyedView {
        &*self.store
    }

    pub(super) fn is_in_memory(&self) -> bool {
        self.store.is_in_memory()
    }

    pub(super) fn get(&mut self, entry: &[u8]) -> Result<Option<&[u8]>> {
        self.buffer.clear();
        let is_found = self.store.get(entry, &mut self.buffer)?;
        Ok(is_found.then_some(&self.buffer[..]))
    }

    pub(super) fn put<V: Serialize>(&mut self, entry: &[u8], value: &V) -> Result<()> {
        let mut old_size = 0;
        if self.has_cap() {
            old_size = self.get(entry)?.map_or(0, |old| entry.len() + old.len());
        }
        self.buffer.clear();
        codec::encode(value, &mut self.buffer)?;
        check_size(entry, &self.buffer)?;
        self.resize_within_cap(old_size, entry.len() + self.buffer.len())?;
        self.count_change(entry::group_of(entry));
        self.store.put(entry, &self.buffer)
    }

    /// Adds a new entry that has no value, as a timer's hasn't.
    pub(super) fn put_empty(&mut self, entry: &[u8]) -> Result<()> {
        check_size(entry, &[])?;
        self.resize_within_cap(0, entry.len())?;
        self.count_change(entry::group_of(entry));
        self.store.put(entry, &[])
    }

    /// Adds an entry from a checkpoint, which is no change to its group.
    pub(super) fn put_restored(&mut self, entry: &[u8], value: &[u8]) -> Result<()> {
        self.resize(0, entry.len() + value.len());
        self.store.put(entry, value)
    }

    /// Removing what isn't there leaves the group unchanged, so it needn't be uploaded.
    pub(super) fn remove(&mut self, entry: &[u8]) -> Result<()> {
        if let Some(value) = self.get(entry)? {
            let old_size = entry.len() + value.len();
            self.resize(old_size, 0);
            self.count_change(entry::group_of(entry));
            self.store.remove(entry)?;
        }
        Ok(())
    }

    /// Removes all entries that begin with `prefix`.
    pub(super) fn remove_all(&mut self, prefix: &[u8]) -> Result<()> {
        let mut from = prefix.to_vec();
        loop {
            let mut entries = self.entries(prefix, &from, CLEAR_STEP)?;
            for entry in &entries {
                self.remove(entry)?;
            }
            if entries.len() < CLEAR_STEP {
                return Ok(());
            }
            from = entries.swap_remove(CLEAR_STEP - 1);
        }
    }

    /// The keys of up to `limit` entries that begin with `prefix`, starting at `from`.
    pub(super) fn entries(&self, prefix: &[u8], from: &[u8], limit: usize) -> Result<Vec<Vec<u8>>> {
        let end = end_of_prefix(prefix);
        let mut entries = Vec::new();
        self.view().scan(from..&end, &mut |entry, _| {
            if entries.len() == limit {
                return Ok(ControlFlow::Break(()));
            }
            entries.push(entry.to_vec());
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(entries)
    }

    /// The entries at this instant, with the stored form of each group's `decoded` state.
    pub(super) fn snapshot(&mut self, decoded: Vec<Vec<u8>>) -> Result<KeyedSnapshot> {
        let view = self.store.snapshot()?;
        Ok(KeyedSnapshot::new(view, decoded, self.versions.clone()))
    }

    #[inline]
    pub(super) fn count_change(&mut self, group: u16) {
        self.versions[usize::from(group)] += 1;
    }

    /// Limits the size. The table must be empty.
    pub(super) fn set_cap(&mut self, limit: ByteSize) {
        self.cap = Some(Cap { limit, size: 0 });
    }

    #[inline]
    pub(super) fn has_cap(&self) -> bool {
        self.cap.is_some()
    }

    /// Takes in that some state has changed its size.
    #[inline]
    pub(super) fn resize(&mut self, old_size: usize, new_size: usize) {
        if let Some(cap) = &mut self.cap {
            debug_assert!(cap.size >= old_size, "all state is counted");
            cap.size = cap.size.saturating_sub(old_size) + new_size;
        }
    }

    pub(super) fn check_cap(&self) -> Result<()> {
        match self.cap {
            Some(cap) if cap.is_passed() => Err(cap.error()),
            _ => Ok(()),
        }
    }

    /// Refuses growth past the cap. State that was restored over the cap may still shrink.
    fn resize_within_cap(&mut self, old_size: usize, new_size: usize) -> Result<()> {
        self.resize(old_size, new_size);
        if new_size > old_size
            && let Err(error) = self.check_cap()
        {
            self.resize(new_size, old_size);
            return Err(error);
        }
        Ok(())
    }
}
