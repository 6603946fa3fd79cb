//! A source's settings as text, and as a configuration file gives them.

use connector_base::{
    Error, Result, Start, Stop,
    config::{self, Key, Options, Table},
};
use serde::Deserialize;

use super::{KafkaSource, builder::partition_named};

pub(super) const KEYS: Table<KafkaSource> =
    Table::new("Kafka", OWN_KEYS).other_keys("`options` for native settings");

const OWN_KEYS: &[Key<KafkaSource>] = &[
    Key::new("pattern", KafkaSource::pattern),
    Key::new("partitions", |source, text| {
        Ok(source.partitions(config::numbers(text)?))
    }),
    Key::new("start_from", start_from),
    Key::new("group", |source, text| Ok(source.group(text))),
    Key::new("start_from_group", |source, text| {
        Ok(source.start_from_group(config::flag(text)?))
    }),
    Key::new("discovery_interval", |source, text| {
        Ok(source.discovery_interval(config::duration(text)?))
    }),
    Key::new("skip_lost_records", |source, text| {
        Ok(source.skip_lost_records(config::flag(text)?))
    }),
    Key::new("read_path", |source, text| {
        Ok(source.read_path(text.parse()?))
    }),
    Key::new("properties_file", |source, text| {
        Ok(source.properties_file(text))
    }),
];

fn start_from(mut source: KafkaSource, text: &str) -> Result<KafkaSource> {
    for (split, offset) in config::split_positions(text)? {
        let offset = config::parse(offset, "an offset")?;
        // The setter would report a wrong name only at connect, and without this key.
        partition_named(split)?;
        source = source.start_from(split, offset);
    }
    Ok(source)
}

#[derive(Deserialize)]
#[serde(expecting = "the settings of a Kafka source")]
pub(super) struct SourceConfig {
    address: String,
    #[serde(default)]
    topics: Vec<String>,
    #[serde(default)]
    options: Options,
    #[serde(default)]
    start: Start,
    stop: Option<Stop>,
    #[serde(flatten)]
    rest: Options,
}

impl TryFrom<SourceConfig> for KafkaSource {
    type Error = Error;

    fn try_from(config: SourceConfig) -> Result<Self> {
        let source = Self::new(config.address, config.topics)
            .start(config.start)
            .stop(config.stop);
        let mut source = KEYS.set_all(source, &config.rest)?;
        for (key, text) in config.options.iter() {
            source = source.option(key, text);
        }
        Ok(source)
    }
}
