//! Where the entries of keyed state are held while a job runs: in memory, or on disk.
//!
//! A store is a sorted map of bytes with cheap snapshots. It knows nothing of keys, timers or types.

mod heap;
#[cfg(feature = "redb")]
mod redb;

use std::ops::{ControlFlow, Range};

#[cfg(feature = "redb")]
pub(super) use self::redb::RedbStore;
pub(super) use heap::HeapStore;

use crate::Result;

/// Is given a key and its value, and says whether a scan goes on.
pub type Visit<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>>;

/// Reads a map from bytes to bytes that is sorted by key.
pub trait KeyedView: Send + 'static {
    /// Visits the entries whose keys are in `keys`, in order. Its start is never after its end.
    fn scan(&self, keys: Range<&[u8]>, visit: Visit<'_>) -> Result<()>;
}

/// The working copy of one step's keyed state.
///
/// It begins empty and needn't survive a crash, since a restore fills it from a checkpoint. Types,
/// timers, key groups and the stored form are all built on top of it.
pub trait KeyedStore: KeyedView {
    /// Appends the value of `key` to `value`, and says whether there is one.
    fn get(&self, key: &[u8], value: &mut Vec<u8>) -> Result<bool>;

    /// Adds or replaces an entry.
    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()>;

    /// Removes an entry, if there is one.
    fn remove(&mut self, key: &[u8]) -> Result<()>;

    /// The entries at this instant, which no later change shows in.
    ///
    /// Records wait for this call, so it should copy little. The view is read on another thread.
    fn snapshot(&mut self) -> Result<Box<dyn KeyedView>>;

    /// Whether it holds all entries in memory. Windows and joins then keep their state decoded, since
    /// to put it here would save little. Default: `false`.
    fn is_in_memory(&self) -> bool {
        false
    }
}

/// Visits the entries whose keys begin with `prefix`.
pub(super) fn scan_prefix(
    view: &dyn KeyedView,
    prefix: &[u8],
    mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>,
) -> Result<()> {
    view.scan(prefix..&end_of_prefix(prefix), &mut |key, value| {
        visit(key, value).map(ControlFlow::Continue)
    })
}

/// The first key after all that begin with `prefix`. None of ours begins with the byte 255.
pub(super) fn end_of_prefix(prefix: &[u8]) -> Vec<u8> {
    let mut key = prefix.to_vec();
    while key.pop_if(|last| *last == u8::MAX).is_some() {}
    debug_assert!(!key.is_empty(), "no key follows all of {prefix:?}");
    if let Some(last) = key.last_mut() {
        *last += 1;
    }
    key
}
