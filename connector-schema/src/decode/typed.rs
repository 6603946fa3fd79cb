//! Values as serde types.

use std::{fmt, marker::PhantomData};

use connector_base::{
    Record, Result, Timestamp, async_trait,
    decode::{Decoder, Fetched},
};
use serde::de::DeserializeOwned;

use super::{FetchedSchemas, Schemas};
#[cfg(feature = "avro")]
use crate::avro::Avro;
use crate::{Format, Schema, fault::bad};

/// Decodes each value into a serde type, with the schema that the value was written with.
///
/// Fields are matched by name, so one type reads all versions of a schema: a field that it lacks is
/// skipped, and one that a version lacks must be an `Option` or have a serde default. Protobuf is
/// read through its JSON form, which is slower than with a prost type.
///
/// | Avro | Rust |
/// |---|---|
/// | An enum | A `String`, or an enum with its symbols |
/// | A union with null | An `Option` |
/// | Any other union | An enum whose variants are named after the types |
/// | A time or a date | A [`Timestamp`], which drops what is below a millisecond; a type that serde reads from RFC 3339; or an integer in the schema's own unit |
/// | A decimal | A `String`, or a type that serde reads from one |
///
/// Within a flattened struct, or an enum that is untagged or tagged inside, a time can't be read as
/// an integer.
pub struct Typed<T> {
    schemas: Schemas,
    /// The schema that Avro is resolved into first.
    reader_schema: Option<Schema>,
    output: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned> Typed<T> {
    /// A decoder that keeps each record's own timestamp.
    pub fn new(schemas: impl Into<Schemas>) -> Self {
        Self {
            schemas: schemas.into(),
            reader_schema: None,
            output: PhantomData,
        }
    }

    /// Resolves each value into this Avro `schema` first, by Avro's rules: with its defaults,
    /// aliases and wider types. A value that can't be resolved is a bad record.
    ///
    /// Two things that those rules allow are refused, since they would change the value: rounding an
    /// integer to a float, and reading a time in another unit.
    #[cfg(feature = "avro")]
    pub fn reader_schema(mut self, schema: Schema) -> Result<Self> {
        if schema.format() != Format::Avro {
            return Err(crate::fault::unusable("a reader's schema must be Avro"));
        }
        self.reader_schema = Some(schema);
        Ok(self)
    }

    fn read(&self, writer: &Schema, body: &[u8]) -> Result<T> {
        #[cfg(feature = "avro")]
        if let Some(avro) = writer.codec_as::<Avro>() {
            let Some(reader) = self
                .reader_schema
                .as_ref()
                .and_then(Schema::codec_as::<Avro>)
            else {
                return avro.deserialize(body);
            };
            let mut resolved = Vec::with_capacity(2 * body.len());
            reader.resolve(avro, body, &mut resolved)?;
            return reader.deserialize(&resolved);
        }
        if self.reader_schema.is_some() {
            return Err(writer.is_not(Format::Avro));
        }
        let parsed = if writer.format() == Format::Json {
            serde_json::from_slice(body)
        } else {
            let mut json = Vec::new();
            writer.to_json(body, &mut json)?;
            serde_json::from_slice(&json)
        };
        parsed.map_err(|cause| bad("the value doesn't fit its Rust type").with_source(cause))
    }
}

#[async_trait]
impl<T: DeserializeOwned + Send + 'static> Decoder for Typed<T> {
    type Output = T;
    type Prepared = FetchedSchemas;

    async fn prepare(&self, records: &Fetched<'_>) -> Result<FetchedSchemas> {
        self.schemas.load(records).await
    }

    fn decode(
        &self,
        fetched: &mut FetchedSchemas,
        record: &Record,
    ) -> Result<(T, Option<Timestamp>)> {
        let (schema, body) = self.schemas.open(fetched, record)?;
        Ok((self.read(schema, body)?, record.timestamp()))
    }
}

impl<T> fmt::Debug for Typed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Typed")
            .field("schemas", &self.schemas)
            .field("reader_schema", &self.reader_schema)
            .finish()
    }
}
