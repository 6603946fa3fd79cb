//! What a topic, a stream or a file is, however its address is spelled.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A topic, a stream or the like, as its server reports it.
///
/// A checkpoint keeps its sink's identity, to refuse a resume into another destination. A source
/// compares its own with those of the job's sinks, so that the job never reads its own output.
///
/// `Display` gives the name.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Identity {
    id: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    instance: Option<String>,
    name: String,
    /// How many partitions an output has that keeps each record's partition.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    kept_partitions: Option<u32>,
}

impl Identity {
    /// `id` starts with the system's name, as in `kafka:orders`. `name` is only for messages, as
    /// in `Kafka topic "orders"`. Both may be stored, so neither holds a secret.
    pub fn new(id: impl Into<String>, name: impl Into<String>) -> Self {
        Self {
            id: id.into(),
            instance: None,
            name: name.into(),
            kept_partitions: None,
        }
    }

    /// What tells this one from others with the same id, if it is known: its cluster's name, a
    /// topic's own id, or the time when a stream was made.
    #[must_use]
    pub fn instance(mut self, instance: impl Into<Option<String>>) -> Self {
        self.instance = instance.into();
        self
    }

    /// Marks one of a sink's [outputs](crate::sink::SinkClient::outputs) that has `count` partitions,
    /// and puts each record in the one of the number that it came from. A job whose sources have a
    /// higher number is then refused before it writes.
    #[must_use]
    pub fn keeping_partitions(mut self, count: u32) -> Self {
        self.kept_partitions = Some(count);
        self
    }

    pub(crate) fn kept_partitions(&self) -> Option<u32> {
        self.kept_partitions
    }

    /// Whether both have the same id, and are not known to be different instances of it.
    pub fn matches(&self, other: &Self) -> bool {
        let is_another = match (&self.instance, &other.instance) {
            (Some(one), Some(another)) => one != another,
            _ => false,
        };
        self.id == other.id && !is_another
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
