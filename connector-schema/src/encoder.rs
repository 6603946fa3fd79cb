//! Writing values in one schema.

use std::{fmt, sync::Arc};

use connector_base::{Bytes, Record, Result};
use serde::Serialize;

use crate::{Schema, codec::Codec, datum::Datum, frame};

/// Writes keys or values in one schema, with the registry's frame if the schema has an id.
///
/// It refuses a field that the schema lacks, a number that its type can't hold, and JSON that breaks
/// its JSON Schema, with an error that [blames the record](connector_base::ErrorKind::is_record_fault).
/// A missing Avro field gets its default, or else null if it can be null. It never calls a registry.
///
/// ```no_run
/// # async fn write(registry: connector_schema::Registry) -> connector_base::Result<()> {
/// use connector_base::Record;
/// use connector_schema::Encoder;
///
/// let values = Encoder::new(registry.latest("orders-value").await?);
/// let record = Record::new(values.encode_json(br#"{"customer": "ada", "cents": 250}"#)?);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Encoder {
    schema: Schema,
    /// The schema's own, unless another Protobuf message than its first is written.
    codec: Arc<dyn Codec>,
}

impl Encoder {
    /// An encoder for `schema`. For Protobuf it writes the schema's first message.
    pub fn new(schema: Schema) -> Self {
        let codec = schema.codec().clone();
        Self { schema, codec }
    }

    /// An encoder for the latest Avro or JSON schema of the topic of `sink`, and that sink, whose
    /// messages will name that version.
    #[cfg(feature = "pulsar")]
    pub async fn for_pulsar(
        sink: connector_pulsar::PulsarSink,
    ) -> Result<(Self, connector_pulsar::PulsarSink)> {
        let latest = sink.latest_schema().await?;
        let schema = crate::pulsar::compile(&latest);
        let schema = schema.map_err(|error| error.context("the schema of the sink's topic"))?;
        let version = connector_pulsar::SchemaChoice::Only(latest.version());
        Ok((Self::new(schema), sink.schema(version)))
    }

    /// Writes the Protobuf message of this name, such as `shop.Order`, in place of the first.
    #[cfg(feature = "protobuf")]
    pub fn message(mut self, name: &str) -> Result<Self> {
        self.codec = Arc::new(self.proto_file()?.writing(name)?);
        Ok(self)
    }

    /// The schema that it writes in.
    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// Writes a serde type. Its fields are matched by name.
    ///
    /// A [`Timestamp`](connector_base::Timestamp) is converted to the unit of an Avro time or date.
    /// Anywhere else it is written as a number of milliseconds.
    pub fn encode<T: Serialize + ?Sized>(&self, value: &T) -> Result<Bytes> {
        self.encode_datum(&Datum::from_serde(value)?)
    }

    /// Writes a JSON value, in the form that [`ToJson`](crate::ToJson) gives.
    ///
    /// The value of an Avro union takes the first branch that can hold it.
    pub fn encode_json(&self, json: &[u8]) -> Result<Bytes> {
        self.encode_datum(&Datum::from_json(json)?)
    }

    /// Writes a prost type, and refuses one that has a field which the schema lacks.
    #[cfg(feature = "protobuf")]
    pub fn encode_message(&self, message: &impl prost_reflect::prost::Message) -> Result<Bytes> {
        let file = self.proto_file()?;
        let mut out = self.start_value();
        let body_start = out.len();
        file.write_indexes(&mut out)?;
        out.append(&mut message.encode_to_vec());
        let checked = file.check(&out[body_start..]);
        checked.map_err(|error| error.context("the message doesn't fit the schema"))?;
        Ok(out.into())
    }

    /// The same record, with its JSON value encoded. A tombstone stays as it is.
    pub fn encode_record(&self, record: &Record) -> Result<Record> {
        let Some(json) = record.value() else {
            return Ok(record.clone());
        };
        Ok(record.clone().with_value(self.encode_json(json)?))
    }

    fn encode_datum(&self, datum: &Datum<'_>) -> Result<Bytes> {
        let mut out = self.start_value();
        self.codec.write_body(datum, &mut out)?;
        Ok(out.into())
    }

    fn start_value(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(128);
        if let Some(id) = self.schema.id() {
            frame::write(id, &mut out);
        }
        out
    }

    #[cfg(feature = "protobuf")]
    fn proto_file(&self) -> Result<&crate::protobuf::ProtoFile> {
        let codec: &dyn std::any::Any = &*self.codec;
        codec.downcast_ref().ok_or_else(|| {
            let format = self.schema.format();
            crate::fault::unusable(format!(
                "the encoder's schema is {format}, and not Protobuf"
            ))
        })
    }
}

impl fmt::Debug for Encoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Encoder").field(&self.schema).finish()
    }
}
