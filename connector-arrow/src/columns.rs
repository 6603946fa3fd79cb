//! The user's choice of columns, and finding the schema of a record.

use std::{
    path::Path,
    sync::{Arc, Mutex, PoisonError},
};

use arrow_schema::{Fields, TimeUnit};
use connector_base::{Error, ErrorKind, Record, Result};
use connector_schema::{Format, Registry, Schema, unframe};

use crate::{
    rows::{Content, Rows},
    values::{Avro, Decoder, JsonAsAvro, unfit},
};

/// How a record becomes a row.
///
/// A null value, a tombstone, becomes a row in a batch or file of tombstones alone. That has the
/// columns of the last schema that was met, all null, then `_tombstone`, which is true, and always
/// the columns of the [origin](Self::origin).
///
/// # Types
///
/// | Avro | Column |
/// |---|---|
/// | Dates, times, timestamps and local timestamps | The same, in the same unit |
/// | `decimal`, of up to 76 digits | A decimal |
/// | `enum`, `uuid`, `big-decimal` | Text, such as `PAID` or `-123E-2` |
/// | `record`, `array`, `map`, `duration` | A struct, a list, a map, and a struct of `months`, `days` and `milliseconds` |
/// | A union of `null` and one type | That type, nullable |
/// | Any other union | A struct with a nullable field for each branch, named after its type |
/// | A record with no fields | `true` |
/// | A schema that is no record | One column, `value` |
///
/// | Protobuf | Column |
/// |---|---|
/// | A field with presence, or in a `oneof` | Nullable |
/// | An enum | Its name, or its number as text if it has none |
/// | `google.protobuf.Timestamp` | A timestamp in nanoseconds |
/// | A message inside itself | Binary: the encoded message |
///
/// | JSON Schema | Column |
/// |---|---|
/// | `integer`, `number`, `date-time` | 64 bits, a double, and a timestamp in nanoseconds |
/// | An object with `properties` | A struct, with its fields in order of name. Further members that the schema allows are JSON text in `_others` |
/// | Several types or none, a reference to another schema or to an enclosing one | JSON text |
///
/// An Avro record that contains itself can't be made into columns, and nor can a schema with over
/// 10,000 fields or 64 levels. Such a schema fails the job.
///
/// # Bad records
///
/// A value that its columns wouldn't hold exactly is a bad record, and leaves no trace among its
/// neighbours. It has one of these faults:
///
/// - No frame, an unknown id, a cut body, bytes left over, or a length that it only claims.
/// - A number or a time that would change, or text that isn't UTF-8.
/// - A field that has no column, or an Avro map with the same key twice.
/// - Columns that would take over 64 times its length in memory and over 4 MiB, or over 512 MiB.
#[derive(Debug, Clone)]
pub struct Columns {
    values: Values,
    has_origin: bool,
    time_unit: TimeUnit,
    /// The fields of the last schema that was met, for tombstones, which name none.
    last_fields: Arc<Mutex<Fields>>,
}

#[derive(Debug, Clone)]
enum Values {
    Bytes,
    Registry(Registry),
    Json(Schema),
}

impl Columns {
    fn new(values: Values, fields: Fields) -> Self {
        Self {
            values,
            has_origin: false,
            time_unit: TimeUnit::Nanosecond,
            last_fields: Arc::new(Mutex::new(fields)),
        }
    }

    /// One binary column, `value`, which is null for a tombstone, and those of the origin.
    pub fn bytes() -> Self {
        Self::new(Values::Bytes, Fields::empty()).origin(true)
    }

    /// A column for each field of the schema that a value names in the registry's framing.
    /// Protobuf and JSON Schema need the cargo features `protobuf` and `json-schema`.
    pub fn registry(registry: &Registry) -> Self {
        Self::new(Values::Registry(registry.clone()), Fields::empty())
    }

    /// For values that are JSON, a column for each field of this Avro schema.
    pub fn json(avro_schema: &str) -> Result<Self> {
        let schema = Schema::avro(avro_schema)?;
        let fields = Avro::new(&schema)?.fields();
        Ok(Self::new(Values::Json(schema), fields))
    }

    /// As [`json`](Self::json), with the Avro schema in the file at `path`.
    pub fn json_from_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let text = std::fs::read_to_string(path).map_err(|cause| {
            let message = format!("can't read the schema in {}", path.display());
            Error::new(ErrorKind::Config, message).with_source(cause)
        })?;
        Self::json(text.trim_start_matches('\u{feff}'))
            .map_err(|error| error.context(path.display()))
    }

    /// Whether a row also has the rest of its record: `_topic`, `_partition`, `_offset`, `_position`,
    /// `_server_time`, `_event_time`, `_key` and `_headers`. Default: only with [`bytes`](Self::bytes).
    ///
    /// `_position` is text, for a system that has no offsets.
    #[must_use]
    pub fn origin(mut self, enabled: bool) -> Self {
        self.has_origin = enabled;
        self
    }

    /// Whether Protobuf's timestamps and JSON Schema's `date-time` become microseconds. That holds the
    /// years 1 to 9999, and makes a time with nanoseconds a bad record. Default: no, nanoseconds, which
    /// hold the years 1678 to 2261.
    #[must_use]
    pub fn microsecond_times(mut self, enabled: bool) -> Self {
        self.time_unit = if enabled {
            TimeUnit::Microsecond
        } else {
            TimeUnit::Nanosecond
        };
        self
    }

    /// Lets an id that the registry knows among `records` count for those that come before it.
    pub(crate) async fn preview(&self, records: &[&Record]) -> Result<()> {
        match &self.values {
            Values::Registry(registry) => registry.preview(records).await,
            Values::Bytes | Values::Json(_) => Ok(()),
        }
    }

    /// Empty rows that `record` fits.
    pub(crate) async fn rows_for(&self, record: &Record) -> Result<Rows> {
        let content = match (&self.values, record.value()) {
            (Values::Bytes, _) => Content::Bytes,
            (_, None) => {
                let fields = self
                    .last_fields
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner);
                return Rows::new(Content::Tombstones(fields.clone()), true);
            }
            (Values::Json(schema), Some(_)) => Content::Decoded {
                frame: Vec::new(),
                decoder: Box::new(JsonAsAvro::new(schema)?),
            },
            (Values::Registry(registry), Some(value)) => {
                let (id, payload) = unframe(value)?;
                let schema = registry.schema(id).await?;
                let found = decoder_for(&schema, payload, self.time_unit);
                let (decoder, body) =
                    found.map_err(|error| error.context(format_args!("schema {id}")))?;
                *self
                    .last_fields
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner) = decoder.fields();
                let frame = value[..value.len() - body.len()].to_vec();
                Content::Decoded { frame, decoder }
            }
        };
        Rows::new(content, self.has_origin)
    }
}

/// The decoder for `payload`, which follows a schema's id, and the part of it that is the body.
#[cfg_attr(
    not(any(feature = "json-schema", feature = "protobuf")),
    allow(unused_variables)
)]
fn decoder_for<'a>(
    schema: &Schema,
    payload: &'a [u8],
    time_unit: TimeUnit,
) -> Result<(Box<dyn Decoder>, &'a [u8])> {
    match schema.format() {
        Format::Avro => Ok((Box::new(Avro::new(schema)?), payload)),
        #[cfg(feature = "protobuf")]
        Format::Protobuf => {
            let (message, body) = schema.message(payload)?;
            Ok((
                Box::new(crate::values::Protobuf::new(message, time_unit)?),
                body,
            ))
        }
        #[cfg(feature = "json-schema")]
        Format::Json => Ok((
            Box::new(crate::values::Json::new(schema, time_unit)?),
            payload,
        )),
        other => Err(unfit(format!(
            "it is {other}, for which `connector-arrow` needs the cargo feature `protobuf` or `json-schema`"
        ))),
    }
}
