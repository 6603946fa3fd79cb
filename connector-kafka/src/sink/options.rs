//! A sink's settings as text, and as a configuration file gives them.

use connector_base::{
    Error, Result,
    config::{self, Key, Options, Table},
};
use serde::Deserialize;

use super::KafkaSink;

pub(super) const KEYS: Table<KafkaSink> =
    Table::new("Kafka", OWN_KEYS).other_keys("`options` for native settings");

const OWN_KEYS: &[Key<KafkaSink>] = &[
    Key::new("exactly_once", |sink, text| Ok(sink.exactly_once(text))),
    Key::new("progress_topic", |sink, text| Ok(sink.progress_topic(text))),
    Key::new("linger", |sink, text| {
        Ok(sink.linger(config::duration(text)?))
    }),
    Key::new("compression", |sink, text| {
        Ok(sink.compression(text.parse()?))
    }),
    Key::new("keep_partitions", |sink, text| {
        Ok(sink.keep_partitions(config::flag(text)?))
    }),
    Key::new("stamp_current_time", |sink, text| {
        Ok(sink.stamp_current_time(config::flag(text)?))
    }),
    Key::new("allow_expired_records", |sink, text| {
        Ok(sink.allow_expired_records(config::flag(text)?))
    }),
    Key::new(
        "write_path",
        |sink, text| Ok(sink.write_path(text.parse()?)),
    ),
    Key::new("properties_file", |sink, text| {
        Ok(sink.properties_file(text))
    }),
];

#[derive(Deserialize)]
#[serde(expecting = "the settings of a Kafka sink")]
pub(super) struct SinkConfig {
    address: String,
    topic: String,
    #[serde(default)]
    options: Options,
    #[serde(flatten)]
    rest: Options,
}

impl TryFrom<SinkConfig> for KafkaSink {
    type Error = Error;

    fn try_from(config: SinkConfig) -> Result<Self> {
        let mut sink = KEYS.set_all(Self::new(config.address, config.topic), &config.rest)?;
        for (key, text) in config.options.iter() {
            sink = sink.option(key, text);
        }
        Ok(sink)
    }
}
