//! The schemas that a Pulsar broker keeps. A value has no frame: its message names a version.

use connector_base::{Error, ErrorKind, Record, Result};
use connector_pulsar::{PulsarPosition, PulsarSchema, SchemaName};

use crate::{
    Schema,
    cache::{self, Cache},
    fault::{bad, unusable},
};

pub(crate) struct PulsarSchemas(Cache<SchemaName>);

impl PulsarSchemas {
    pub(crate) fn new() -> Self {
        Self(Cache::new(cache::DEFAULT_SIZE))
    }

    /// Gets a schema from the cluster that its message was read from.
    pub(crate) async fn get(&self, name: &SchemaName) -> Result<Schema> {
        let load = async { name.fetch().await?.as_ref().map(compile).transpose() };
        let schema = self.0.get_or_load(name, load).await;
        let schema = schema.map_err(|error| error.context(name))?;
        schema.ok_or_else(|| {
            let message = format!("{name} has been deleted, so its messages can't be decoded");
            Error::new(ErrorKind::NotFound, message)
        })
    }
}

/// The version of its topic's schema that a record's message names.
#[inline]
pub(crate) fn version_of(record: &Record) -> Result<u64> {
    let Some(position) = record.position_as::<PulsarPosition>() else {
        return Err(unusable(
            "only the value of a Pulsar message has one of Pulsar's schemas",
        ));
    };
    // Avro that is read with a guessed version gives wrong values and no error.
    let version = position.schema_version();
    version.ok_or_else(|| bad("the message names no schema: its producer had none"))
}

pub(crate) fn compile(schema: &PulsarSchema) -> Result<Schema> {
    let text = || str::from_utf8(schema.data()).map_err(|_| unusable("its text isn't UTF-8"));
    match schema.kind() {
        "Avro" => Schema::avro(text()?),
        "Json" => Schema::of_pulsar_json(text()?),
        other => Err(unusable(format!(
            "it is of Pulsar's type {other}, and only Avro and Json are supported"
        ))),
    }
}
