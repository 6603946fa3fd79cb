//! The schemas that a broker keeps, for a program that decodes or encodes values.

use std::{
    fmt,
    hash::{Hash, Hasher},
    sync::Arc,
};

use connector_base::{Record, Result};

use crate::{
    settings::ServiceUrl,
    source::{Encoding, SchemaLink, encoding},
    topic::Topic,
    wire::{Cluster, TopicSchema, fetch_schema},
};

/// One version of a topic's schema. The crate `connector-schema` reads and writes values with it.
#[derive(Debug, Clone)]
pub struct PulsarSchema {
    schema: Arc<pulsar::proto::Schema>,
    version: u64,
}

impl PulsarSchema {
    pub(crate) fn new(fetched: TopicSchema) -> Self {
        Self {
            version: version_number(&fetched.version),
            schema: fetched.schema,
        }
    }

    /// Its type, as Pulsar's protocol spells it, such as `Avro`, `Json` or `KeyValue`.
    pub fn kind(&self) -> &'static str {
        self.schema.r#type().as_str_name()
    }

    /// Its definition. For both `Avro` and `Json`, that is the text of an Avro schema.
    pub fn data(&self) -> &[u8] {
        &self.schema.schema_data
    }

    /// Its version, counted from 0.
    pub fn version(&self) -> u64 {
        self.version
    }
}

/// Names the schema that a message was written with: a cluster, a topic and a version.
#[derive(Debug, Clone)]
pub struct SchemaName {
    link: Arc<SchemaLink>,
    /// All partitions of a topic have the same schemas.
    topic: Topic,
}

impl SchemaName {
    /// The name in a record that was read from Pulsar with a schema, and still has that value.
    pub fn of(record: &Record) -> Option<Self> {
        let Encoding::Schema(link) = encoding(record) else {
            return None;
        };
        Some(Self {
            link: link.clone(),
            topic: Topic::parse(&link.partition).ok()?.whole(),
        })
    }

    /// Asks the cluster for the schema, with the source's settings. `None` if it has been deleted.
    pub async fn fetch(&self) -> Result<Option<PulsarSchema>> {
        let partition = Topic::parse(&self.link.partition)?;
        let cluster = Cluster::connect(&self.link.settings).await?;
        let fetched = fetch_schema(&cluster, &partition, Some(self.link.version.clone())).await?;
        Ok(fetched.map(PulsarSchema::new))
    }

    fn parts(&self) -> (&ServiceUrl, &Topic, &[u8]) {
        (&self.link.settings.url, &self.topic, &self.link.version)
    }
}

impl PartialEq for SchemaName {
    fn eq(&self, other: &Self) -> bool {
        self.parts() == other.parts()
    }
}

impl Eq for SchemaName {}

impl Hash for SchemaName {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.parts().hash(state);
    }
}

impl fmt::Display for SchemaName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let version = version_number(&self.link.version);
        write!(f, "version {version} of the schema of {}", self.topic)
    }
}

fn version_number(version: &[u8]) -> u64 {
    version.try_into().map_or(0, u64::from_be_bytes)
}
