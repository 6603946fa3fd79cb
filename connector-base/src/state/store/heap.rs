//! Keyed state in memory: a sorted map of packed pages that snapshots share.
//!
//! A snapshot copies one pointer for each page, and a page is copied when it is first changed while
//! a snapshot holds it. An entry costs eight bytes beside its key and value.

use std::{
    cmp::Ordering,
    collections::BTreeMap,
    ops::{
        Bound::{Excluded, Included, Unbounded},
        Range,
    },
    sync::Arc,
};

use super::{KeyedStore, KeyedView, Visit};
use crate::Result;

const PAGE_BYTES: usize = 8 << 10;
/// A page grows by this much more than it needs, and is nearly empty when it holds less.
const SLACK_BYTES: usize = PAGE_BYTES / 8;

/// Where an entry's key and value end in its page. The engine keeps entries far below 4 GiB.
#[derive(Clone, Copy)]
struct Ends {
    key: u32,
    value: u32,
}

impl Ends {
    /// The ends once what was at `from` in the page has moved to `to`.
    fn moved(self, from: u32, to: u32) -> Self {
        Self {
            key: self.key - from + to,
            value: self.value - from + to,
        }
    }
}

/// Entries in the order of their keys, with each key and value right after the last.
#[derive(Clone, Default)]
struct Page {
    data: Vec<u8>,
    ends: Vec<Ends>,
}

impl Page {
    fn start(&self, index: usize) -> u32 {
        match index {
            0 => 0,
            _ => self.ends[index - 1].value,
        }
    }

    fn entry(&self, index: usize) -> (&[u8], &[u8]) {
        let start = self.start(index);
        let ends = self.ends[index];
        let entry = &self.data[start as usize..ends.value as usize];
        entry.split_at((ends.key - start) as usize)
    }

    /// The index of `key`, or else the index at which it belongs.
    fn search(&self, key: &[u8]) -> Result<usize, usize> {
        let mut low = 0;
        let mut high = self.ends.len();
        while low < high {
            let middle = low.midpoint(high);
            let (found, _) = self.entry(middle);
            match found.cmp(key) {
                Ordering::Less => low = middle + 1,
                Ordering::Greater => high = middle,
                Ordering::Equal => return Ok(middle),
            }
        }
        Err(low)
    }

    /// Adds or replaces an entry, and gives its index.
    fn put(&mut self, key: &[u8], value: &[u8]) -> usize {
        let found = self.search(key);
        let (Ok(index) | Err(index)) = found;
        let start = self.start(index);
        let key_end = start + key.len() as u32;
        let ends = Ends {
            key: key_end,
            value: key_end + value.len() as u32,
        };
        if found.is_ok() {
            self.move_tail(index + 1, ends.value);
            self.ends[index] = ends;
        } else {
            self.move_tail(index, ends.value);
            self.ends.insert(index, ends);
        }
        self.data[start as usize..ends.key as usize].copy_from_slice(key);
        self.data[ends.key as usize..ends.value as usize].copy_from_slice(value);
        debug_assert_eq!(self.start(self.ends.len()) as usize, self.data.len());
        index
    }

    fn remove(&mut self, index: usize) {
        self.move_tail(index + 1, self.start(index));
        self.ends.remove(index);
        debug_assert_eq!(self.start(self.ends.len()) as usize, self.data.len());
    }

    /// Moves the entries from `index` on so that they start at `to`.
    fn move_tail(&mut self, index: usize, to: u32) {
        let from = self.start(index);
        if from == to {
            return;
        }
        let old_length = self.data.len();
        let growth = to.saturating_sub(from) as usize;
        if old_length + growth > self.data.capacity() {
            self.data.reserve_exact(growth + SLACK_BYTES);
        }
        self.data.resize(old_length + growth, 0);
        self.data
            .copy_within(from as usize..old_length, to as usize);
        self.data.truncate(old_length - from as usize + to as usize);
        for ends in &mut self.ends[index..] {
            *ends = ends.moved(from, to);
        }
    }

    fn split_off(&mut self, index: usize) -> Self {
        let start = self.start(index);
        let ends = self.ends.drain(index..);
        let right = Self {
            ends: ends.map(|ends| ends.moved(start, 0)).collect(),
            data: self.data.split_off(start as usize),
        };
        self.data.shrink_to_fit();
        self.ends.shrink_to_fit();
        right
    }

    fn append(&mut self, right: &Self) {
        let start = self.data.len() as u32;
        let ends = right.ends.iter().map(|ends| ends.moved(0, start));
        self.ends.extend(ends);
        self.data.extend_from_slice(&right.data);
    }
}

/// Each page is filed under the lowest key that it may hold, and the first under the empty key.
#[derive(Clone)]
pub(in crate::state) struct HeapStore {
    pages: BTreeMap<Arc<[u8]>, Arc<Page>>,
}

impl Default for HeapStore {
    fn default() -> Self {
        let pages = BTreeMap::from([(Arc::default(), Arc::default())]);
        Self { pages }
    }
}

impl HeapStore {
    fn page(&self, key: &[u8]) -> (&Arc<[u8]>, &Arc<Page>) {
        let mut below = self.pages.range::<[u8], _>((Unbounded, Included(key)));
        below.next_back().expect("the first page covers any key")
    }

    fn page_mut(&mut self, key: &[u8]) -> (&Arc<[u8]>, &mut Arc<Page>) {
        let mut below = self.pages.range_mut::<[u8], _>((Unbounded, Included(key)));
        below.next_back().expect("the first page covers any key")
    }

    pub(super) fn value(&self, key: &[u8]) -> Option<&[u8]> {
        let (_, page) = self.page(key);
        let (_, value) = page.entry(page.search(key).ok()?);
        Some(value)
    }

    /// The entries in order, from the key `from` on.
    pub(super) fn entries(&self, from: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
        let (lowest, first) = self.page(from);
        let (Ok(skipped) | Err(skipped)) = first.search(from);
        let later = self
            .pages
            .range::<[u8], _>((Excluded(&**lowest), Unbounded));
        let pages = std::iter::once((first, skipped)).chain(later.map(|(_, page)| (page, 0)));
        pages.flat_map(|(page, from)| (from..page.ends.len()).map(|index| page.entry(index)))
    }

    pub(super) fn insert(&mut self, key: &[u8], value: &[u8]) {
        let (_, page) = self.page_mut(key);
        let page = Arc::make_mut(page);
        let index = page.put(key, value);
        let count = page.ends.len();
        if page.data.len() <= PAGE_BYTES || count == 1 {
            return;
        }
        // A new last entry starts the next page, so that keys that come in order, as in a restore,
        // leave full pages behind them.
        let is_last = index + 1 == count;
        let right = page.split_off(if is_last { index } else { count / 2 });
        let (lowest, _) = right.entry(0);
        self.pages.insert(lowest.into(), Arc::new(right));
    }

    fn delete(&mut self, key: &[u8]) {
        let (lowest, page) = self.page_mut(key);
        let Ok(index) = page.search(key) else { return };
        let page = Arc::make_mut(page);
        page.remove(index);
        let size = page.data.len();
        if size >= SLACK_BYTES || lowest.is_empty() {
            return;
        }
        // A page that is nearly empty joins the one before it, if that has room.
        let lowest = lowest.clone();
        let Some(page) = self.pages.remove(&lowest) else {
            return;
        };
        let (_, before) = self.page_mut(&lowest);
        if before.data.len() + size <= PAGE_BYTES {
            Arc::make_mut(before).append(&page);
        } else if size > 0 {
            self.pages.insert(lowest, page);
        }
    }
}

impl KeyedView for HeapStore {
    fn scan(&self, keys: Range<&[u8]>, visit: Visit<'_>) -> Result<()> {
        for (key, value) in self.entries(keys.start) {
            if key >= keys.end || visit(key, value)?.is_break() {
                break;
            }
        }
        Ok(())
    }
}

impl KeyedStore for HeapStore {
    fn get(&self, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        let found = self.value(key);
        value.extend_from_slice(found.unwrap_or_default());
        Ok(found.is_some())
    }

    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.insert(key, value);
        Ok(())
    }

    fn remove(&mut self, key: &[u8]) -> Result<()> {
        self.delete(key);
        Ok(())
    }

    fn snapshot(&mut self) -> Result<Box<dyn KeyedView>> {
        Ok(Box::new(self.clone()))
    }

    fn is_in_memory(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_are_given_back_as_entries_go() {
        let mut store = HeapStore::default();
        for key in 0..10_000_u32 {
            store.insert(&key.to_be_bytes(), &[0; 96]);
        }
        assert_eq!(store.pages.len(), 10_000_usize.div_ceil(PAGE_BYTES / 100));
        for key in (0..10_000_u32).filter(|key| key % 100 != 0) {
            store.delete(&key.to_be_bytes());
        }
        assert_eq!(store.entries(&[]).count(), 100);
        assert!(store.pages.len() <= 4, "{} pages", store.pages.len());
    }
}
