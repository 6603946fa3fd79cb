//! A datum from JSON and to JSON.

use std::{borrow::Cow, fmt};

use base64::{Engine, prelude::BASE64_STANDARD};
use connector_base::{Error, Result};
use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;

use super::Datum;
use crate::fault::{MAX_DEPTH, bad, shown, too_deep};

/// What becomes of NaN and the infinities, for which JSON has no number.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum NonFinite {
    Refused,
    /// They are the strings `NaN`, `Infinity` and `-Infinity`.
    AsText,
}

impl NonFinite {
    /// Appends a `number` that isn't finite.
    pub(crate) fn write(self, number: f64, out: &mut Vec<u8>) -> Result<()> {
        if self == Self::Refused {
            return Err(bad(format!("JSON has no number for {number}")));
        }
        let text = if number.is_nan() {
            "NaN"
        } else if number > 0.0 {
            "Infinity"
        } else {
            "-Infinity"
        };
        Ok(serde_json::to_writer(out, text)?)
    }
}

impl<'a> Datum<'a> {
    /// Refuses an object that has a name twice, since one of its values would be dropped.
    pub(crate) fn from_json(json: &'a [u8]) -> Result<Self> {
        let whole: &RawValue = serde_json::from_slice(json).map_err(not_json)?;
        Self::from_raw(whole.get(), 0)
    }

    /// The parser would round a number, so it is asked only for the text of each part.
    fn from_raw(text: &'a str, depth: usize) -> Result<Self> {
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        Ok(match text.as_bytes() {
            b"null" => Self::Null,
            b"true" => Self::Boolean(true),
            b"false" => Self::Boolean(false),
            [b'"', ..] => Self::Text(serde_json::from_str::<Text<'a>>(text).map_err(not_json)?.0),
            [b'[', ..] => {
                let items: Vec<&RawValue> = serde_json::from_str(text).map_err(not_json)?;
                let items = items
                    .into_iter()
                    .map(|item| Self::from_raw(item.get(), depth + 1));
                Self::List(items.collect::<Result<_>>()?)
            }
            [b'{', ..] => {
                let Members(raw) = serde_json::from_str(text).map_err(not_json)?;
                let mut members = Vec::with_capacity(raw.len());
                for (name, value) in raw {
                    members.push((name.0, Self::from_raw(value.get(), depth + 1)?));
                }
                Self::object(members)?
            }
            _ => match text.parse::<i128>() {
                Ok(integer) if text != "-0" => Self::Integer(integer),
                _ => Self::Written(text.into()),
            },
        })
    }

    /// An object, unless a name repeats.
    pub(super) fn object(members: Vec<(Cow<'a, str>, Self)>) -> Result<Self> {
        let mut names: Vec<&str> = members.iter().map(|(name, _)| &**name).collect();
        names.sort_unstable();
        if let Some(pair) = names.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(bad(format!("the field {} is given twice", shown(pair[0]))));
        }
        Ok(Self::Object(members))
    }

    /// Bytes are written in Base64, and a variant as an object with one field.
    pub(crate) fn write_json(&self, non_finite: NonFinite, out: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::Null => out.extend_from_slice(b"null"),
            Self::Boolean(value) => serde_json::to_writer(out, value)?,
            Self::Integer(number) => serde_json::to_writer(out, number)?,
            Self::Millis(millis) => serde_json::to_writer(out, millis)?,
            Self::Float(number) if number.is_finite() => serde_json::to_writer(out, number)?,
            Self::Double(number) if number.is_finite() => serde_json::to_writer(out, number)?,
            Self::Float(number) => non_finite.write(f64::from(*number), out)?,
            Self::Double(number) => non_finite.write(*number, out)?,
            Self::Written(number) => out.extend_from_slice(number.as_bytes()),
            Self::Text(text) => serde_json::to_writer(out, text)?,
            Self::Bytes(bytes) => serde_json::to_writer(out, &BASE64_STANDARD.encode(bytes))?,
            Self::List(items) => {
                out.push(b'[');
                for (index, item) in items.iter().enumerate() {
                    if index > 0 {
                        out.push(b',');
                    }
                    item.write_json(non_finite, out)?;
                }
                out.push(b']');
            }
            Self::Object(members) => {
                out.push(b'{');
                for (index, (name, value)) in members.iter().enumerate() {
                    if index > 0 {
                        out.push(b',');
                    }
                    value.write_member(name, non_finite, out)?;
                }
                out.push(b'}');
            }
            Self::Variant(name, value) => {
                out.push(b'{');
                value.write_member(name, non_finite, out)?;
                out.push(b'}');
            }
        }
        Ok(())
    }

    fn write_member(&self, name: &str, non_finite: NonFinite, out: &mut Vec<u8>) -> Result<()> {
        serde_json::to_writer(&mut *out, name)?;
        out.push(b':');
        self.write_json(non_finite, out)
    }
}

fn not_json(cause: serde_json::Error) -> Error {
    bad("the value isn't JSON").with_source(cause)
}

/// A string that is copied only if it has escapes.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// An object's fields in their order, with any that repeat.
struct Members<'a>(Vec<(Text<'a>, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
