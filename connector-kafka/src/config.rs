//! Sources and sinks in any format that serde reads.

use std::{collections::BTreeMap, path::PathBuf};

use connector_base::{Secret, Start, Stop};
use serde::Deserialize;

use crate::{Compression, KafkaSink, KafkaSource, ReadPath};

/// A [`KafkaSource`] as data. The fields are named after its setters, and only `address` and one of
/// `topics` and `pattern` are required.
///
/// ```
/// use connector_kafka::{KafkaSource, KafkaSourceConfig};
///
/// let config: KafkaSourceConfig = serde_json::from_str(
///     r#"{"address": "localhost:9092", "topics": ["orders"], "start": "latest",
///         "discovery_interval": "10s", "options": {"client.id": "billing"}}"#,
/// )?;
/// let source = KafkaSource::from(config);
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct KafkaSourceConfig {
    address: String,
    #[serde(default)]
    topics: Vec<String>,
    pattern: Option<String>,
    #[serde(default)]
    start: Start,
    #[serde(default)]
    start_offsets: Vec<StartOffset>,
    start_from_group: Option<bool>,
    stop: Option<Stop>,
    group: Option<String>,
    discovery_interval: Option<String>,
    skip_lost_records: Option<bool>,
    read_path: Option<ReadPath>,
    properties_file: Option<PathBuf>,
    #[serde(default)]
    options: BTreeMap<String, Secret>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct StartOffset {
    topic: String,
    partition: i32,
    offset: i64,
}

/// Calls `set` for each of `values`: here, an option or a list.
fn with<B, T>(builder: B, values: impl IntoIterator<Item = T>, set: impl FnMut(B, T) -> B) -> B {
    values.into_iter().fold(builder, set)
}

impl From<KafkaSourceConfig> for KafkaSource {
    fn from(config: KafkaSourceConfig) -> Self {
        let it = Self::new(config.address, config.topics).start(config.start);
        let it = with(it, config.properties_file, Self::properties_file);
        let it = with(it, config.pattern, |it, text| it.option("pattern", text));
        let it = with(it, config.start_offsets, |it, start| {
            it.start_offset(start.topic, start.partition, start.offset)
        });
        let it = with(it, config.start_from_group, Self::start_from_group);
        let it = with(it, config.stop, Self::stop);
        let it = with(it, config.group, Self::group);
        let it = with(it, config.discovery_interval, |it, text| {
            it.option("discovery_interval", text)
        });
        let it = with(it, config.skip_lost_records, Self::skip_lost_records);
        let it = with(it, config.read_path, Self::read_path);
        with(it, config.options, |it, (key, value)| {
            it.option(key, value.expose())
        })
    }
}

/// A [`KafkaSink`] as data. The fields are named after its setters, and only `address` and `topic`
/// are required.
///
/// ```
/// use connector_kafka::{KafkaSink, KafkaSinkConfig};
///
/// let config: KafkaSinkConfig = serde_json::from_str(
///     r#"{"address": "localhost:9092", "topic": "invoices", "compression": "zstd",
///         "linger": "20ms", "exactly_once": "billing"}"#,
/// )?;
/// let sink = KafkaSink::from(config);
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct KafkaSinkConfig {
    address: String,
    topic: String,
    exactly_once: Option<String>,
    compression: Option<Compression>,
    linger: Option<String>,
    properties_file: Option<PathBuf>,
    #[serde(default)]
    options: BTreeMap<String, Secret>,
}

impl From<KafkaSinkConfig> for KafkaSink {
    fn from(config: KafkaSinkConfig) -> Self {
        let it = Self::new(config.address, config.topic);
        let it = with(it, config.properties_file, Self::properties_file);
        let it = with(it, config.exactly_once, Self::exactly_once);
        let it = with(it, config.compression, Self::compression);
        let it = with(it, config.linger, |it, text| it.option("linger", text));
        with(it, config.options, |it, (key, value)| {
            it.option(key, value.expose())
        })
    }
}
