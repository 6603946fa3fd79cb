//! Records whose values are serde types, as JSON.

use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind, Record, Result};

impl Record {
    /// A record whose value is `value` as JSON.
    ///
    /// ```
    /// use connector_base::Record;
    ///
    /// let record = Record::from_json(&("pears", 2))?.with_key("ada");
    /// assert_eq!(record.json::<(&str, u32)>()?, ("pears", 2));
    /// # Ok::<(), connector_base::Error>(())
    /// ```
    pub fn from_json<T: Serialize + ?Sized>(value: &T) -> Result<Self> {
        let failed = |cause| invalid("a value can't be written as JSON", cause);
        serde_json::to_vec(value).map(Self::new).map_err(failed)
    }

    /// Reads the value as JSON. A null value reads as JSON's `null`, so an `Option` takes it.
    ///
    /// The error is of kind [`InvalidData`](ErrorKind::InvalidData), and names the record's split
    /// and position.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        let text = self.value().map_or(&b"null"[..], |value| value);
        serde_json::from_slice(text)
            .map_err(|cause| self.locate(invalid("the value isn't the expected JSON", cause)))
    }

    /// Says in `error` where this record was read, if it was.
    pub(crate) fn locate(&self, error: Error) -> Error {
        match self.split().zip(self.position()) {
            Some((split, position)) => error.context(format_args!("at {position}")).in_split(split),
            None => error,
        }
    }
}

fn invalid(message: &str, cause: serde_json::Error) -> Error {
    Error::new(ErrorKind::InvalidData, message).with_source(cause)
}
