//! The errors that all formats give, and the limit on nesting that they share.

use std::fmt;

use connector_base::{Error, ErrorKind};

/// How deep a value may nest. Every walk over a value recurses, so this bounds the stack.
pub(crate) const MAX_DEPTH: usize = 100;

/// The fault of one value, which makes its record a bad one.
#[cold]
pub(crate) fn bad(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidData, message)
}

#[cold]
pub(crate) fn too_deep() -> Error {
    let message = format!("the value nests more than {MAX_DEPTH} deep");
    Error::new(ErrorKind::TooLarge, message)
}

/// The fault of a schema or a setting. It is no record's, so it never sets one aside.
#[cold]
pub(crate) fn unusable(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Config, message)
}

/// Names the field that `error` was found in. A limit is on the whole value, so it names none.
#[cold]
pub(crate) fn in_field(error: Error, name: &str) -> Error {
    if error.kind() == ErrorKind::TooLarge {
        return error;
    }
    error.context(format_args!("field {}", shown(name)))
}

/// Text from a record, in quotes and cut to a length that suits a message.
pub(crate) fn shown(text: &str) -> String {
    const LONGEST: usize = 60;
    let start = &text[..text.floor_char_boundary(LONGEST)];
    let more = if start.len() < text.len() { "..." } else { "" };
    format!("{start:?}{more}")
}

/// An [`Error`] as serde wants one.
#[derive(Debug)]
pub(crate) struct SerdeError(pub(crate) Error);

impl From<Error> for SerdeError {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl fmt::Display for SerdeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", self.0)
    }
}

impl std::error::Error for SerdeError {}

impl serde::de::Error for SerdeError {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self(bad(message.to_string()))
    }
}

impl serde::ser::Error for SerdeError {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self(bad(message.to_string()))
    }
}
