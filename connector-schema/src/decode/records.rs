//! The decoders that give records again, for jobs that know no type: as JSON, or only checked.

use connector_base::{
    JsonField, Record, Result, Timestamp, async_trait,
    config::TimeFormat,
    decode::{Decoder, Fetched},
};

use super::{FetchedSchemas, Schemas};
use crate::Schema;

/// Where the event time is in a value, if it is there and not the record's own timestamp.
#[derive(Debug, Clone, Default)]
struct TimeField {
    path: Option<String>,
    format: Option<TimeFormat>,
    /// It is made from the other two.
    in_json: Option<JsonField>,
}

impl TimeField {
    fn set_path(&mut self, path: &str) {
        self.path = Some(path.to_owned());
        self.update();
    }

    fn set_format(&mut self, format: TimeFormat) {
        self.format = Some(format);
        self.update();
    }

    fn update(&mut self) {
        let field = self.path.as_ref().map(JsonField::new);
        self.in_json = match &self.format {
            Some(format) => field.map(|field| field.time_format(format.clone())),
            None => field,
        };
    }

    /// A tombstone has no field, and its own timestamp says nothing of the times in the others.
    fn tombstone(&self, record: &Record) -> (Record, Option<Timestamp>) {
        let time = record.timestamp().filter(|_| self.path.is_none());
        (record.clone(), time)
    }
}

/// Replaces each record's value by its JSON form, with no number or field changed or dropped. The
/// key, the headers and the origin stay, and so does a tombstone.
#[derive(Debug, Clone)]
pub struct ToJson {
    schemas: Schemas,
    time: TimeField,
}

impl ToJson {
    /// A decoder that keeps each record's own timestamp.
    pub fn new(schemas: impl Into<Schemas>) -> Self {
        Self {
            schemas: schemas.into(),
            time: TimeField::default(),
        }
    }

    /// Takes the event time from the [field](JsonField) at `path`. A value that has no time there
    /// is a bad record.
    #[must_use]
    pub fn time_field(mut self, path: impl AsRef<str>) -> Self {
        self.time.set_path(path.as_ref());
        self
    }

    /// Reads the [`time_field`](Self::time_field) by this pattern.
    #[must_use]
    pub fn time_format(mut self, format: TimeFormat) -> Self {
        self.time.set_format(format);
        self
    }
}

#[async_trait]
impl Decoder for ToJson {
    type Output = Record;
    type Prepared = FetchedSchemas;

    async fn prepare(&self, records: &Fetched<'_>) -> Result<FetchedSchemas> {
        self.schemas.load(records).await
    }

    fn decode(
        &self,
        fetched: &mut FetchedSchemas,
        record: &Record,
    ) -> Result<(Record, Option<Timestamp>)> {
        if record.value().is_none() {
            return Ok(self.time.tombstone(record));
        }
        let (schema, body) = self.schemas.open(fetched, record)?;
        let decoded = record.clone().with_value(json_of(schema, body)?);
        let time = match &self.time.in_json {
            Some(field) => field.time(&decoded)?,
            None => record.timestamp(),
        };
        Ok((decoded.with_timestamp(time), time))
    }

    fn set_time(output: &mut Self::Output, time: Timestamp) {
        *output = std::mem::take(output).with_timestamp(time);
    }
}

fn json_of(schema: &Schema, body: &[u8]) -> Result<Vec<u8>> {
    // With its names and quotes, JSON is often about this much larger.
    let mut json = Vec::with_capacity(body.len() + body.len().min(1024) + 64);
    schema.to_json(body, &mut json)?;
    Ok(json)
}

/// Gives each record with its bytes as they are, once its value has been [checked](Schema::check).
/// A tombstone passes.
///
/// It is for a sink that decodes values itself, or a copy that is aligned by a time in them. Avro
/// takes one pass, which builds nothing.
#[derive(Debug, Clone)]
pub struct Checked {
    schemas: Schemas,
    time: TimeField,
}

impl Checked {
    /// A decoder that keeps each record's own timestamp.
    pub fn new(schemas: impl Into<Schemas>) -> Self {
        Self {
            schemas: schemas.into(),
            time: TimeField::default(),
        }
    }

    /// Gives each record the time in the field at `path`, as [`ToJson::time_field`] would read it.
    #[must_use]
    pub fn time_field(mut self, path: impl AsRef<str>) -> Self {
        self.time.set_path(path.as_ref());
        self
    }

    /// Reads the [`time_field`](Self::time_field) by this pattern.
    #[must_use]
    pub fn time_format(mut self, format: TimeFormat) -> Self {
        self.time.set_format(format);
        self
    }

    fn check_and_read_time(
        &self,
        schema: &Schema,
        body: &[u8],
        field: &JsonField,
    ) -> Result<Option<Timestamp>> {
        #[cfg(feature = "avro")]
        if let Some(avro) = schema.codec_as::<crate::avro::Avro>()
            && let Some(path) = &self.time.path
            && let Some(time) = avro.check_and_find_time(body, path, self.time.format.as_ref())?
        {
            return Ok(Some(time));
        }
        field.time(&Record::new(json_of(schema, body)?))
    }
}

#[async_trait]
impl Decoder for Checked {
    type Output = Record;
    type Prepared = FetchedSchemas;

    async fn prepare(&self, records: &Fetched<'_>) -> Result<FetchedSchemas> {
        self.schemas.load(records).await
    }

    #[inline]
    fn decode(
        &self,
        fetched: &mut FetchedSchemas,
        record: &Record,
    ) -> Result<(Record, Option<Timestamp>)> {
        if record.value().is_none() {
            return Ok(self.time.tombstone(record));
        }
        let (schema, body) = self.schemas.open(fetched, record)?;
        let time = match &self.time.in_json {
            Some(field) => self.check_and_read_time(schema, body, field)?,
            None => {
                schema.check(body)?;
                record.timestamp()
            }
        };
        Ok((record.clone().with_timestamp(time), time))
    }

    fn set_time(output: &mut Self::Output, time: Timestamp) {
        *output = std::mem::take(output).with_timestamp(time);
    }
}
