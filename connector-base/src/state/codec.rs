//! The stored form of a user's keys and values: MessagePack, with the names of fields and variants.

use std::collections::BTreeSet;

use serde::{Serialize, de::DeserializeOwned};

use crate::{Error, ErrorKind, Result};

pub(super) const CODEC: &str = "msgpack";

// Both sides say "human-readable", since serde assumes so inside untagged enums and flattened
// fields, and a type such as `IpAddr` would otherwise not read back from there.

/// Appends `value`. No encoding is the beginning of another, so they can follow each other in a key.
pub(super) fn encode<T: Serialize + ?Sized>(value: &T, out: &mut Vec<u8>) -> Result<()> {
    let encoder = rmp_serde::Serializer::new(out).with_struct_map();
    value
        .serialize(&mut encoder.with_human_readable())
        .map_err(|cause| {
            let message = format!("a {} can't be stored", std::any::type_name::<T>());
            Error::new(ErrorKind::InvalidData, message).with_source(cause)
        })
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let mut decoder = rmp_serde::Deserializer::from_read_ref(bytes).with_human_readable();
    T::deserialize(&mut decoder).map_err(|cause| {
        let message = format!(
            "what is stored can't be read as a {}: give a new field `#[serde(default)]`, or use a \
             new name for state of a new type",
            std::any::type_name::<T>()
        );
        Error::new(ErrorKind::CorruptState, message).with_source(cause)
    })
}

/// Refuses the key at the start of `stored` unless a `K` is written as just those bytes, since no
/// lookup would find it. Leaves them in `encoded`.
pub(super) fn check_key<K>(stored: &[u8], encoded: &mut Vec<u8>) -> Result<()>
where
    K: Serialize + DeserializeOwned,
{
    encoded.clear();
    let rewritten = decode::<K>(stored).and_then(|key| encode(&key, encoded));
    if rewritten.is_ok() && stored.starts_with(encoded) {
        return Ok(());
    }
    let message = format!(
        "its stored keys aren't those of a {}, so their state would never be found: keep the key's \
         type as it was, or start afresh under a new name",
        std::any::type_name::<K>()
    );
    Err(Error::new(ErrorKind::CorruptState, message))
}

/// Refuses a key whose equals are written in other ways, since each would get state of its own.
pub(super) fn check_stable<K: Serialize + DeserializeOwned>(key: &[u8]) -> Result<()> {
    let rewrite = || {
        let mut encoded = Vec::new();
        encode(&decode::<K>(key).ok()?, &mut encoded).ok()?;
        Some(encoded)
    };
    // Each new hash table has an order of its own, so a key that holds one is seldom written alike
    // twice.
    if rewrite() == rewrite() {
        return Ok(());
    }
    let message = format!(
        "equal keys of type {} aren't stored alike: use a `BTreeMap` or a `BTreeSet` in place of a \
         `HashMap` or a `HashSet`",
        std::any::type_name::<K>()
    );
    Err(Error::new(ErrorKind::Config, message))
}

/// The state's name at the start of `bytes`, and what follows it.
pub(super) fn split_name(bytes: &[u8]) -> Result<(&str, &[u8])> {
    rmp::decode::read_str_from_slice(bytes).map_err(|_| malformed())
}

/// Warns of the fields in `values` that a `T` leaves out, as it does after one has been renamed.
pub(super) fn report_unread_fields<'a, T: DeserializeOwned>(
    owner: &str,
    values: impl IntoIterator<Item = &'a [u8]>,
) {
    let mut fields = BTreeSet::new();
    for value in values {
        let mut decoder = rmp_serde::Deserializer::from_read_ref(value).with_human_readable();
        // A value that can't be read at all is an error where it is asked for.
        let _: Result<T, _> = serde_ignored::deserialize(&mut decoder, |path| {
            if let serde_ignored::Path::Map { key, .. } = path {
                fields.insert(key);
            }
        });
    }
    if !fields.is_empty() {
        tracing::warn!(
            "{owner}: the stored fields {fields:?} aren't in a {}, and are dropped when it is \
             written; if one was renamed, give it `#[serde(alias)]`",
            std::any::type_name::<T>()
        );
    }
}

/// Refuses a step's state that this release would misread. `is_known` speaks of its hash and codec.
pub(super) fn check_form(version: u32, newest: u32, is_known: bool) -> Result<()> {
    if (1..=newest).contains(&version) && is_known {
        return Ok(());
    }
    let message = format!(
        "its state has format version {version}, or a hash or codec, that this release doesn't \
         know: run a newer release"
    );
    Err(Error::new(ErrorKind::CorruptState, message))
}

pub(crate) fn malformed() -> Error {
    Error::new(ErrorKind::CorruptState, "its stored state is malformed")
}
