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
/// A value that doesn't fit its columns exactly is a bad record. A null value, a tombstone, becomes
/// a row in a batch or file of tombstones alone. That has the columns of the last schema that was met,
/// all null, then `_tombstone`, which is true, and always the columns of the [origin](Self::origin).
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
