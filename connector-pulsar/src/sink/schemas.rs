//! Which schema each record is written with.
//!
//! A typed consumer decodes a message with the schema whose version the message names. If it names
//! none, the consumer assumes its own, and Avro then gives wrong values with no error.

use std::{collections::HashMap, str::FromStr, sync::Arc};

use connector_base::{
    Error, ErrorKind, Record, Result,
    config::{self, Setting},
};
use pulsar::proto::{Schema, schema::Type};
use tokio::sync::{Mutex, OnceCell};

use super::PulsarSink;
use crate::{
    PulsarSchema,
    settings::ServiceUrl,
    source::{Encoding, SchemaLink, encoding},
    topic::Topic,
    wire::{Cluster, TopicSchema, fetch_schema},
};

const SETTING: Setting = Setting::option("schema");
/// How many of the sources' schemas are kept. Beyond that, they are fetched again.
const MOST_COPIED: usize = 1024;

/// Which schema a sink's messages name. The sink neither encodes values nor checks them.
///
/// Except with [`None`](Self::None) and [`Only`](Self::Only), a value that was read from Pulsar and
/// is unchanged keeps its own schema, which is added to the topic. The choice is about all other values.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SchemaChoice {
    /// They name no schema. If the topic has several Avro versions, they are refused.
    #[default]
    Copied,
    /// They are encoded in the version that is the topic's latest when the sink starts.
    Latest,
    /// They are encoded in this version of the topic's schema. The first is 0.
    Version(u64),
    /// Every value is encoded in this version, even one that has the same bytes as when it was read.
    Only(u64),
    /// No message names a schema, and none is added to the topic.
    None,
}

impl FromStr for SchemaChoice {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_ascii_lowercase().as_str() {
            "copied" => Ok(Self::Copied),
            "latest" => Ok(Self::Latest),
            "none" => Ok(Self::None),
            _ => {
                config::parse(text, "copied, latest, none or a version's number").map(Self::Version)
            }
        }
    }
}

impl PulsarSink {
    /// Asks the cluster for the latest schema of the sink's topic, which must have one.
    pub async fn latest_schema(&self) -> Result<PulsarSchema> {
        self.check()?;
        let topic = Topic::parse(&self.topic)?;
        let cluster = Cluster::connect(&self.client).await?;
        let partitions = cluster.partitions(&topic).await?;
        let partition = partitions.first().unwrap_or(&topic);
        let Some(latest) = fetch_schema(&cluster, partition, None).await? else {
            let message = format!("{topic} has no schema: upload one to the topic first");
            return Err(Error::new(ErrorKind::Config, message));
        };
        Ok(PulsarSchema::new(latest))
    }
}

/// A source's address, its topic, and a version of that topic's schema.
type SchemaName = (ServiceUrl, Topic, Vec<u8>);

pub(super) struct Schemas {
    choice: SchemaChoice,
    /// A partition of the sink's topic. All have the same schemas.
    partition: Topic,
    /// The version that was chosen, or else the latest.
    own: OnceCell<Option<TopicSchema>>,
    copied: Mutex<HashMap<SchemaName, Arc<Schema>>>,
}

impl Schemas {
    pub fn new(choice: SchemaChoice, partition: Topic) -> Self {
        Self {
            choice,
            partition,
            own: OnceCell::new(),
            copied: Mutex::default(),
        }
    }

    fn is_declared(&self) -> bool {
        matches!(
            self.choice,
            SchemaChoice::Latest | SchemaChoice::Version(_) | SchemaChoice::Only(_)
        )
    }

    /// The topic's own schema, in the version that was chosen or else the latest.
    pub async fn own(&self, cluster: &Cluster) -> Result<Option<&TopicSchema>> {
        let version = match self.choice {
            SchemaChoice::None => return Ok(None),
            SchemaChoice::Copied | SchemaChoice::Latest => None,
            SchemaChoice::Version(number) | SchemaChoice::Only(number) => {
                Some(number.to_be_bytes().to_vec())
            }
        };
        let fetch = || fetch_schema(cluster, &self.partition, version);
        let own = self.own.get_or_try_init(fetch).await?;
        if own.is_none() && self.is_declared() {
            let message = format!(
                "{} doesn't have the schema that {SETTING} names: upload it to the topic first",
                self.partition.whole()
            );
            return Err(Error::new(ErrorKind::Config, message));
        }
        Ok(own.as_ref())
    }

    /// The schema of each of `records`.
    pub async fn of(
        &self,
        cluster: &Cluster,
        records: &[Record],
    ) -> Result<Vec<Option<Arc<Schema>>>> {
        if self.choice == SchemaChoice::None {
            return Ok(vec![None; records.len()]);
        }
        let own = self.own(cluster).await?;
        let declared = own.filter(|_| self.is_declared()).map(|own| &own.schema);
        if matches!(self.choice, SchemaChoice::Only(_)) {
            return Ok(vec![declared.cloned(); records.len()]);
        }
        let is_ambiguous = declared.is_none() && own.is_some_and(needs_a_version);
        let mut previous: Option<(&Arc<SchemaLink>, Arc<Schema>)> = None;
        let mut schemas = Vec::with_capacity(records.len());
        for record in records {
            schemas.push(match (encoding(record), &previous) {
                (Encoding::Schema(link), Some((known, schema))) if Arc::ptr_eq(link, known) => {
                    Some(schema.clone())
                }
                (Encoding::Schema(link), _) => {
                    let schema = self.copy(link).await?;
                    previous = Some((link, schema.clone()));
                    Some(schema)
                }
                (Encoding::Unknown, _) if is_ambiguous => return Err(self.ambiguity()),
                (Encoding::Unknown | Encoding::Untyped, _) => declared.cloned(),
            });
        }
        Ok(schemas)
    }

    /// Gets a schema from the cluster that a record was read from.
    async fn copy(&self, link: &SchemaLink) -> Result<Arc<Schema>> {
        let partition = Topic::parse(&link.partition)?;
        let name = (
            link.settings.url.clone(),
            partition.whole(),
            link.version.clone(),
        );
        // It is held while the schema is fetched, so that the partitions share one connection.
        let mut copied = self.copied.lock().await;
        if let Some(schema) = copied.get(&name) {
            return Ok(schema.clone());
        }
        let cluster = Cluster::connect(&link.settings).await?;
        let fetched = match fetch_schema(&cluster, &partition, Some(link.version.clone())).await {
            // From a send, this kind would say that the sink's own topic is gone.
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            fetched => fetched?,
        };
        let Some(TopicSchema { schema, .. }) = fetched else {
            let message = format!(
                "a message of {partition} names a schema that has been deleted: to copy values \
                 without their schemas, set {}",
                SETTING.value("none")
            );
            return Err(Error::new(ErrorKind::Config, message));
        };
        if copied.len() == MOST_COPIED {
            copied.clear();
        }
        copied.insert(name, schema.clone());
        Ok(schema)
    }

    fn ambiguity(&self) -> Error {
        let message = format!(
            "{} has several versions of its schema, and a consumer would misread a value that \
             doesn't say which it is in: set {}, or give a version's number",
            self.partition.whole(),
            SETTING.value("latest")
        );
        Error::new(ErrorKind::Config, message)
    }
}

/// Whether a value could be decoded with the wrong one of a topic's versions. Avro has no field
/// names or tags in its values, and the halves of a key-value schema may be Avro.
fn needs_a_version(latest: &TopicSchema) -> bool {
    let is_first = latest.version.iter().all(|&byte| byte == 0);
    !is_first && matches!(latest.schema.r#type(), Type::Avro | Type::KeyValue)
}
