//! A value on its way to be written: a tree that keeps every number exactly as it was given.
//!
//! It is read from `json`, or built by the `serializer` from a serde type. Each format then writes
//! it, and asks `number` whether a type can hold one of its numbers.

mod json;
mod number;
mod serializer;

use std::borrow::Cow;

pub(crate) use json::NonFinite;
#[cfg(feature = "avro")]
pub(crate) use number::Digits;

use crate::fault::shown;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Datum<'a> {
    Null,
    Boolean(bool),
    Integer(i128),
    /// A [`Timestamp`](connector_base::Timestamp), which a schema may count in another unit.
    Millis(i64),
    Float(f32),
    Double(f64),
    /// Any other number of JSON's, as it was written.
    Written(Cow<'a, str>),
    Text(Cow<'a, str>),
    Bytes(Vec<u8>),
    List(Vec<Self>),
    Object(Vec<(Cow<'a, str>, Self)>),
    /// A variant of a Rust enum that holds a value.
    Variant(&'static str, Box<Self>),
}

impl Datum<'_> {
    pub(crate) fn is_number(&self) -> bool {
        matches!(
            self,
            Self::Integer(_)
                | Self::Millis(_)
                | Self::Float(_)
                | Self::Double(_)
                | Self::Written(_)
        )
    }

    /// How many values it has, with itself.
    pub(crate) fn count(&self) -> usize {
        let inside = match self {
            Self::List(items) => items.iter().map(Self::count).sum(),
            Self::Object(members) => members.iter().map(|(_, value)| value.count()).sum(),
            Self::Variant(_, value) => value.count(),
            _ => 0,
        };
        inside + 1
    }

    /// What a message calls it.
    pub(crate) fn describe(&self) -> String {
        match self {
            Self::Null => "null".to_owned(),
            Self::Boolean(value) => value.to_string(),
            Self::Integer(number) => number.to_string(),
            Self::Millis(millis) => format!("{millis} ms after 1970"),
            Self::Float(number) => format!("{number:?}"),
            Self::Double(number) => format!("{number:?}"),
            Self::Written(number) => shown(number).replace('"', ""),
            Self::Text(text) => shown(text),
            Self::Bytes(bytes) => format!("a string of {} bytes", bytes.len()),
            Self::List(_) => "an array".to_owned(),
            Self::Object(_) => "an object".to_owned(),
            Self::Variant(name, _) => format!("the variant {name}"),
        }
    }
}
