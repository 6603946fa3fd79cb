//! The stored form of a user's keys and values: MessagePack, with the names of fields and variants.

use serde::{Serialize, de::DeserializeOwned};

use crate::{Error, ErrorKind, Result};

pub(crate) const CODEC: &str = "msgpack";

// Both sides say "human-readable", since serde assumes so inside untagged enums and flattened
// fields, and a type such as `IpAddr` would otherwise not read back from there.

/// Appends `value`. No encoding is the beginning of another, so they can follow each other in a key.
pub(crate) fn encode<T: Serialize + ?Sized>(value: &T, out: &mut Vec<u8>) -> Result<()> {
    let encoder = rmp_serde::Serializer::new(out).with_struct_map();
    value
        .serialize(&mut encoder.with_human_readable())
        .map_err(|cause| {
            let message = format!("a {} can't be stored", std::any::type_name::<T>());
            Error::new(ErrorKind::InvalidData, message).with_source(cause)
        })
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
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

/// Refuses a step's state that this release would misread.
pub(crate) fn check_form(version: u32, known: bool) -> Result<()> {
    if version == 1 && known {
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
