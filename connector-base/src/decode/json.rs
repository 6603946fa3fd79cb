//! The decoders for values that are plain JSON.

use std::{fmt, marker::PhantomData, str::Utf8Error};

use async_trait::async_trait;
use serde::de::DeserializeOwned;

use super::{Decoder, Fetched};
use crate::{Error, ErrorKind, JsonField, Record, Result, Timestamp};

/// Decodes each value as JSON, into a `T`.
///
/// A tombstone is a bad record, unless the decoder is [optional](Decoder::optional) or `T` takes
/// JSON's `null`.
pub struct Json<T>(PhantomData<fn() -> T>);

impl<T> Json<T> {
    /// A decoder that keeps each record's own timestamp.
    pub fn new() -> Self {
        Self(PhantomData)
    }
}

impl<T> Default for Json<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> fmt::Debug for Json<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Json<{}>", std::any::type_name::<T>())
    }
}

#[async_trait]
impl<T: DeserializeOwned + Send + 'static> Decoder for Json<T> {
    type Output = T;
    type Prepared = ();

    async fn prepare(&self, _: &Fetched<'_>) -> Result<()> {
        Ok(())
    }

    #[inline]
    fn decode(&self, _: &mut (), record: &Record) -> Result<(T, Option<Timestamp>)> {
        let bytes = record.value().map_or(&b"null"[..], |value| value);
        // One check of the whole value is quicker than the parser's own, of each name and string.
        let text = str::from_utf8(bytes).map_err(not_text)?;
        match serde_json::from_str(text) {
            Ok(value) => Ok((value, record.timestamp())),
            Err(cause) => Err(unexpected(record, cause)),
        }
    }
}

#[cold]
fn not_text(cause: Utf8Error) -> Error {
    Error::new(ErrorKind::InvalidData, "the value isn't JSON in UTF-8").with_source(cause)
}

#[cold]
fn unexpected(record: &Record, cause: serde_json::Error) -> Error {
    if record.value().is_none() {
        let message = "it is null, as in a tombstone: to take those, make the decoder `optional`";
        return Error::new(ErrorKind::InvalidData, message);
    }
    Error::new(ErrorKind::InvalidData, "the value isn't the expected JSON").with_source(cause)
}

/// Gives only the [time](JsonField::time) in the field.
#[async_trait]
impl Decoder for JsonField {
    type Output = ();
    type Prepared = ();

    async fn prepare(&self, _: &Fetched<'_>) -> Result<()> {
        Ok(())
    }

    #[inline]
    fn decode(&self, _: &mut (), record: &Record) -> Result<((), Option<Timestamp>)> {
        Ok(((), self.time(record)?))
    }
}
