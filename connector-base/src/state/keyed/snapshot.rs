//! The stored form of a key group: a run of entries.
//!
//! Each entry is the lengths of its key and value, and then both. The key leaves out the group.

use std::{fmt, io::Write};

use super::entry::GROUP_BYTES;
use crate::{
    Error, ErrorKind, Result,
    state::{
        codec::malformed,
        store::{KeyedView, scan_prefix},
    },
};

const MAX_ENTRY_BYTES: usize = 256 << 20;

/// A step's keyed state at one instant. It may be written on another thread while records flow.
pub struct KeyedSnapshot {
    view: Box<dyn KeyedView>,
    /// For each group, the entries of the state that is kept decoded. It may be empty.
    decoded: Vec<Vec<u8>>,
    versions: Vec<u64>,
}

impl KeyedSnapshot {
    pub(super) fn new(view: Box<dyn KeyedView>, decoded: Vec<Vec<u8>>, versions: Vec<u64>) -> Self {
        Self {
            view,
            decoded,
            versions,
        }
    }

    /// A number for each group that changes whenever the group does, and is 0 after a restore.
    pub(crate) fn versions(&self) -> &[u64] {
        &self.versions
    }

    /// Writes the state and timers of one group, for [`restore`](super::KeyedEngine::restore).
    /// An empty group writes nothing.
    pub fn write_group(&self, group: u16, out: &mut dyn Write) -> Result<()> {
        scan_prefix(&*self.view, &group.to_be_bytes(), |entry, value| {
            write_entry(entry, value, out)
        })?;
        if let Some(entries) = self.decoded.get(usize::from(group)) {
            out.write_all(entries)?;
        }
        Ok(())
    }
}

impl fmt::Debug for KeyedSnapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyedSnapshot")
            .field("groups", &self.versions.len())
            .finish_non_exhaustive()
    }
}

/// Refuses an entry that a restore would take for damage.
pub(super) fn check_size(entry: &[u8], value: &[u8]) -> Result<()> {
    let size = entry.len() + value.len();
    if size <= MAX_ENTRY_BYTES {
        return Ok(());
    }
    let message = format!(
        "a key and value of {size} bytes are over the limit of {MAX_ENTRY_BYTES}: spread the value \
         over a list, a map or more keys"
    );
    Err(Error::new(ErrorKind::TooLarge, message))
}

pub(super) fn write_entry(entry: &[u8], value: &[u8], out: &mut dyn Write) -> Result<()> {
    let key = &entry[GROUP_BYTES..];
    debug_assert!(key.len() + value.len() <= MAX_ENTRY_BYTES);
    let lengths = [key.len(), value.len()].map(|length| (length as u32).to_le_bytes());
    out.write_all(lengths.as_flattened())?;
    out.write_all(key)?;
    out.write_all(value)?;
    Ok(())
}

/// Takes a key and its value off the start of `bytes`, unless they don't hold a whole entry yet.
pub(super) fn take_entry<'a>(bytes: &mut &'a [u8]) -> Result<Option<(&'a [u8], &'a [u8])>> {
    let Some((key_length, rest)) = split_length(bytes) else {
        return Ok(None);
    };
    let Some((value_length, rest)) = split_length(rest) else {
        return Ok(None);
    };
    let length = key_length.saturating_add(value_length);
    if length > MAX_ENTRY_BYTES {
        return Err(malformed());
    }
    let Some((entry, rest)) = rest.split_at_checked(length) else {
        return Ok(None);
    };
    *bytes = rest;
    Ok(Some(entry.split_at(key_length)))
}

fn split_length(bytes: &[u8]) -> Option<(usize, &[u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    Some((u32::from_le_bytes(*length) as usize, rest))
}
