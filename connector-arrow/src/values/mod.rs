//! Decoders that write a record's value into columns, one for each kind of schema.

mod avro;
mod avro_schema;
#[cfg(feature = "json-schema")]
mod json;
#[cfg(feature = "protobuf")]
mod protobuf;

use std::fmt::Display;

use arrow_schema::Fields;
use connector_base::{Error, ErrorKind, Result};

pub(crate) use avro::{Avro, JsonAsAvro};
#[cfg(feature = "json-schema")]
pub(crate) use json::Json;
#[cfg(feature = "protobuf")]
pub(crate) use protobuf::Protobuf;

use crate::builder::{Allowance, Builder};

/// The column of a value that isn't made of fields.
pub(crate) const LONE_COLUMN: &str = "value";
/// Named types can make a short schema stand for a huge one, so these limit what it unfolds to.
const MOST_TYPES: usize = 10_000;
const MOST_DEPTH: usize = 64;

/// Writes values of one schema.
pub(crate) trait Decoder: Send + Sync {
    fn fields(&self) -> Fields;

    /// Adds one value to each of `columns`. After an error, the caller takes back what was added.
    fn decode(
        &mut self,
        body: &[u8],
        columns: &mut [Builder],
        allowance: &mut Allowance,
    ) -> Result<()>;
}

/// Counts the types that a schema unfolds to.
#[derive(Default)]
struct Unfolding {
    types: usize,
}

impl Unfolding {
    fn count(&mut self, depth: usize) -> Result<()> {
        self.types += 1;
        if self.types > MOST_TYPES {
            return Err(unfit(format!(
                "it has more than {MOST_TYPES} fields in all"
            )));
        }
        if depth > MOST_DEPTH {
            return Err(unfit(format!("it is nested more than {MOST_DEPTH} deep")));
        }
        Ok(())
    }
}

/// A time in `nanoseconds` as a count of `unit`, which must hold it exactly.
#[cfg(any(feature = "json-schema", feature = "protobuf"))]
fn time_in(unit: arrow_schema::TimeUnit, nanoseconds: i128) -> Result<i64> {
    let setting = connector_base::config::Setting::new("microsecond_times");
    let mut count = nanoseconds;
    if unit == arrow_schema::TimeUnit::Microsecond {
        if nanoseconds % 1000 != 0 {
            return Err(invalid(format!(
                "the time has nanoseconds, which {setting} would drop"
            )));
        }
        count /= 1000;
    }
    i64::try_from(count).map_err(|_| {
        invalid(format!(
            "the time is too far from 1970: past the years 1678 to 2261 it needs {setting}"
        ))
    })
}

/// The error for a schema. It fails the job, since setting all its records aside would help nobody.
pub(crate) fn unfit(why: impl Display) -> Error {
    let message = format!("the schema can't be made into columns: {why}");
    Error::new(ErrorKind::Config, message)
}

/// The error for one record.
#[cold]
fn invalid(why: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidData, why)
}

#[cold]
fn in_field(error: Error, name: &str) -> Error {
    error.context(format_args!("field {name:?}"))
}
