//! What a keyed step has restored, and whether the program still finds it.
//!
//! Entries are found by the encodings of a key and a name. After a change of either, a lookup
//! finds nothing, which a program can't tell from a key that is new.

use rustc_hash::FxHashMap;
use serde::{Serialize, de::DeserializeOwned};

use super::entry::Kind;
use crate::{Result, state::codec};

/// A program may make names up as it goes, so only this many are followed.
const MAX_NAMES: usize = 256;
/// How many entries of a name are kept, to try the program's types on.
const SAMPLES: usize = 8;
/// The size of all the samples together.
const SAMPLE_BYTES: usize = 4 << 20;
/// How many names a warning lists.
const NAMES_SHOWN: usize = 5;

pub(super) struct Inventory {
    step: String,
    /// For each kind of state, the names that were restored.
    names: [FxHashMap<String, Restored>; 4],
    /// How many of those this run hasn't used.
    unused: usize,
    sample_bytes: usize,
    /// The first state that this run has used, and that the checkpoint didn't have.
    fresh: Option<String>,
    /// The encoding of the last key that was checked.
    key: Vec<u8>,
    /// An element has reached the step, so the program has had a chance to use its state.
    has_run: bool,
    has_reported: bool,
}

enum Restored {
    Unused(Vec<Sample>),
    Used,
}

struct Sample {
    /// A list's index or a map's key.
    within: Vec<u8>,
    value: Vec<u8>,
}

impl Inventory {
    pub(super) fn new(step: &str) -> Self {
        Self {
            step: step.to_owned(),
            names: Default::default(),
            unused: 0,
            sample_bytes: 0,
            fresh: None,
            key: Vec::new(),
            has_run: false,
            has_reported: false,
        }
    }

    pub(super) fn step(&self) -> &str {
        &self.step
    }

    #[inline]
    pub(super) fn note_element(&mut self) {
        self.has_run = true;
    }

    /// Takes in a restored entry. `entry` begins with the user's key, which must be that of a `K`.
    pub(super) fn add<K>(&mut self, kind: Kind, entry: &[u8], value: &[u8]) -> Result<()>
    where
        K: Serialize + DeserializeOwned,
    {
        // A key's entries follow each other, so it is checked once for them all. No encoding is the
        // beginning of another, so an entry that begins with the last key has that key.
        if self.key.is_empty() || !entry.starts_with(&self.key) {
            codec::check_key::<K>(entry, &mut self.key)?;
        }
        if !Kind::NAMED.contains(&kind) {
            return Ok(());
        }
        let (name, within) = codec::split_name(&entry[self.key.len()..])?;
        let names = &mut self.names[kind as usize];
        if self.unused < MAX_NAMES && !names.contains_key(name) {
            names.insert(name.to_owned(), Restored::Unused(Vec::new()));
            self.unused += 1;
        }
        let is_length = kind == Kind::List && within.is_empty();
        let size = within.len() + value.len();
        if let Some(Restored::Unused(samples)) = names.get_mut(name)
            && !is_length
            && samples.len() < SAMPLES
            && self.sample_bytes + size <= SAMPLE_BYTES
        {
            self.sample_bytes += size;
            samples.push(Sample {
                within: within.to_vec(),
                value: value.to_vec(),
            });
        }
        Ok(())
    }

    /// The encoded key of the entry that was last added.
    pub(super) fn last_key(&self) -> &[u8] {
        &self.key
    }

    /// Notes that the program reads or writes this state as values of `V`, and for a map, keys of `M`.
    #[inline]
    pub(super) fn note_use<M, V>(&mut self, kind: Kind, name: &str) -> Result<()>
    where
        M: Serialize + DeserializeOwned,
        V: DeserializeOwned,
    {
        if self.unused == 0 {
            return Ok(());
        }
        let Some(restored) = self.names[kind as usize].get_mut(name) else {
            self.fresh.get_or_insert_with(|| describe(kind, name));
            return Ok(());
        };
        let Restored::Unused(samples) = restored else {
            return Ok(());
        };
        if kind == Kind::Map {
            for sample in samples.iter() {
                codec::check_key::<M>(&sample.within, &mut self.key)?;
            }
        }
        let owner = format!("step {:?}, {}", self.step, describe(kind, name));
        let values = samples.iter().map(|sample| &sample.value[..]);
        codec::report_unread_fields::<V>(&owner, values);
        *restored = Restored::Used;
        self.unused -= 1;
        Ok(())
    }

    /// Reports what looks like a renamed state. Other unused state may be needed later in the run.
    pub(super) fn report_renames(&mut self) {
        if self.fresh.is_some() {
            self.report();
        }
    }

    /// Warns, once in a run, of the restored state that the program hasn't used.
    fn report(&mut self) {
        if self.unused == 0 || !self.has_run || self.has_reported {
            return;
        }
        self.has_reported = true;
        let mut unused = Vec::new();
        for kind in Kind::NAMED {
            for (name, restored) in &self.names[kind as usize] {
                if matches!(restored, Restored::Unused(_)) {
                    unused.push(describe(kind, name));
                }
            }
        }
        unused.sort();
        if unused.len() > NAMES_SHOWN {
            unused.truncate(NAMES_SHOWN);
            unused.push(format!("{} more", self.unused - NAMES_SHOWN));
        }
        let advice = match &self.fresh {
            Some(fresh) => format!(
                ", and {fresh} began empty; if that is a new name for it, go back to the old one"
            ),
            None => String::new(),
        };
        tracing::warn!(
            "step {:?}: this run hasn't used {}, which the checkpoint has and keeps{advice}",
            self.step,
            unused.join(", ")
        );
    }
}

impl Drop for Inventory {
    fn drop(&mut self) {
        self.report();
    }
}

fn describe(kind: Kind, name: &str) -> String {
    let kind = match kind {
        Kind::Timer | Kind::ClockTimer | Kind::Expiry => "timer",
        Kind::Written => "time",
        Kind::Value => "value",
        Kind::List => "list",
        Kind::Map => "map",
    };
    format!("the {kind} {name:?}")
}
