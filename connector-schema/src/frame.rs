//! Confluent's frame: a zero, the schema's id in four big-endian bytes, and the body.

use connector_base::{Error, Record, Result};

use crate::fault::bad;

/// Splits a value into the id of its schema and its body. A value with no frame is an error of kind
/// [`InvalidData`](connector_base::ErrorKind::InvalidData).
///
/// ```
/// assert_eq!(connector_schema::unframe(b"\0\0\0\0\x07body")?, (7, &b"body"[..]));
/// # Ok::<(), connector_base::Error>(())
/// ```
#[inline]
pub fn unframe(value: &[u8]) -> Result<(u32, &[u8])> {
    split(value).ok_or_else(|| no_frame(value))
}

/// A registry's ids are signed, so one with its high bit set can't be in a frame.
#[inline]
pub(crate) fn split(value: &[u8]) -> Option<(u32, &[u8])> {
    let (id, body) = value.strip_prefix(&[0])?.split_first_chunk()?;
    let id = u32::try_from(i32::from_be_bytes(*id)).ok()?;
    Some((id, body))
}

/// The id in the frame of a record's value, if it has one.
#[inline]
pub(crate) fn id_of(record: &Record) -> Option<u32> {
    let (id, _) = split(record.value()?)?;
    Some(id)
}

pub(crate) fn write(id: u32, out: &mut Vec<u8>) {
    out.push(0);
    out.extend_from_slice(&id.to_be_bytes());
}

#[cold]
fn no_frame(value: &[u8]) -> Error {
    let why = match value {
        [] => "it is empty".to_owned(),
        [0, _, _, _, _, ..] => "its schema id is negative".to_owned(),
        [0, ..] => "it ends within its schema id".to_owned(),
        [b'{' | b'[', ..] => "it looks like plain JSON".to_owned(),
        [1, ..] => {
            "it starts with 1, as a frame with a GUID does, which isn't supported".to_owned()
        }
        [first, ..] => format!("it starts with the byte {first}, and not with 0"),
    };
    bad(format!(
        "the value has no frame of a schema registry: {why}"
    ))
}
