//! Key groups: the units in which keyed state is stored, and moves between workers.

use serde::Serialize;

use super::header::Header;
use crate::{
    Error, ErrorKind, Result,
    state::codec::{self, malformed},
};

const DEFAULT_COUNT: u16 = 128;
const MAX_COUNT: u16 = 32_768;

/// Divides a step's keys into a fixed number of groups: 128 by default.
///
/// A key's group is the same in every build and on every machine.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct KeyGroups {
    count: u16,
}

impl KeyGroups {
    /// This many groups, from 1 to 32,768.
    pub fn new(count: u16) -> Result<Self> {
        if !(1..=MAX_COUNT).contains(&count) {
            let message = format!("there must be 1 to {MAX_COUNT} key groups, not {count}");
            return Err(Error::new(ErrorKind::Config, message));
        }
        Ok(Self { count })
    }

    /// The groups of a step whose program has `asked` for some, and whose stored state has this
    /// [`header`](super::KeyedEngine::header). Stored state keeps its number, so asking for another
    /// is an error.
    pub fn choose(asked: Option<Self>, header: Option<&[u8]>) -> Result<Self> {
        let Some(header) = header else {
            return Ok(asked.unwrap_or_default());
        };
        let stored = Self::new(Header::decode(header)?.key_groups).map_err(|_| malformed())?;
        if let Some(asked) = asked
            && asked != stored
        {
            let message = format!(
                "its state has {} key groups, which can't become {}",
                stored.count, asked.count
            );
            return Err(Error::new(ErrorKind::Config, message));
        }
        Ok(stored)
    }

    /// How many groups there are.
    pub fn count(self) -> u16 {
        self.count
    }

    /// The group of `key`. Its encoding is left in `buffer`, which can be used again.
    pub fn group_of<K: Serialize>(self, key: &K, buffer: &mut Vec<u8>) -> Result<u16> {
        buffer.clear();
        codec::encode(key, buffer)?;
        Ok(self.group_of_encoded(buffer))
    }

    pub(super) fn group_of_encoded(self, key: &[u8]) -> u16 {
        (crc32c::crc32c(key) % u32::from(self.count)) as u16
    }
}

impl Default for KeyGroups {
    fn default() -> Self {
        Self {
            count: DEFAULT_COUNT,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn round_keys_spread_over_the_workers() {
        let mut workers = [0; 8];
        for minute in 0..8000_i64 {
            let group = KeyGroups::default().group_of(&(minute * 60_000), &mut Vec::new());
            workers[usize::from(group.unwrap()) % 8] += 1;
        }
        assert!(
            workers.iter().all(|keys| (850..1150).contains(keys)),
            "{workers:?}"
        );
    }
}
