//! The stored form of a keyed step: a part for each key group that isn't empty.
//!
//! A part's route is its group. Its bytes are the version, and then the group as the engine writes it.
//!
//! This is version 2, which takes one byte. The base's `state/keyed/mod.rs` describes a group's
//! entries. A `KeyedOperator`'s state is the value `state`. Each worker stores the engine's header
//! beside its parts, and every worker is restored them all.
//!
//! Version 1 had 4,096 groups by another hash. It is migrated when a job opens it, on any number of
//! workers. Samples of both are in `connector-timely/tests/fixtures`.

use connector_base::{Error, ErrorKind, Result, state::KeyedEngine};
use serde::{Serialize, de::DeserializeOwned};

use crate::{StatePart, state::check_version};

const VERSION: u8 = 2;

/// The parts for all that is in `engine`, and for what `append` adds to each group.
pub(super) fn encode<K: Serialize + DeserializeOwned>(
    engine: &mut KeyedEngine<K>,
    append: impl FnOnce(&mut KeyedEngine<K>, &mut [Vec<u8>]) -> Result<()>,
) -> Result<Vec<StatePart>> {
    let snapshot = engine.snapshot()?;
    let mut groups = Vec::new();
    for group in 0..engine.groups().count() {
        let mut bytes = vec![VERSION];
        snapshot.write_group(group, &mut bytes)?;
        groups.push(bytes);
    }
    append(engine, &mut groups)?;
    let mut parts = Vec::new();
    for (group, bytes) in (0..).zip(groups) {
        if bytes != [VERSION] {
            parts.push(StatePart::new(group, bytes));
        }
    }
    Ok(parts)
}

/// Adds a part to `engine`. A group may come in several parts.
pub(super) fn restore<K: Serialize + DeserializeOwned>(
    engine: &mut KeyedEngine<K>,
    part: &StatePart,
) -> Result<()> {
    let malformed = || Error::new(ErrorKind::CorruptState, "its stored state is malformed");
    let (version, entries) = part.bytes().split_first().ok_or_else(malformed)?;
    check_version(*version, VERSION)?;
    let group = u16::try_from(part.route()).map_err(|_| malformed())?;
    engine.restore(group, entries)
}
