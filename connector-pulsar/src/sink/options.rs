//! A sink's settings as text, and as a configuration file gives them.

use connector_base::{
    Error, Result,
    config::{self, Key, Options, Table},
};
use serde::Deserialize;

use super::PulsarSink;

pub(super) const KEYS: Table<PulsarSink> =
    Table::new("Pulsar", OWN_KEYS).shared(PulsarSink::CLIENT_KEYS);

const OWN_KEYS: &[Key<PulsarSink>] = &[
    Key::new("initial_subscription", |sink, text| {
        Ok(sink.initial_subscription(text))
    }),
    Key::new("schema", |sink, text| Ok(sink.schema(text.parse()?))),
    Key::new("compression", |sink, text| {
        Ok(sink.compression(text.parse()?))
    }),
    Key::new("hashing", |sink, text| Ok(sink.hashing(text.parse()?))),
    Key::new("keep_partitions", |sink, text| {
        Ok(sink.keep_partitions(config::flag(text)?))
    }),
    Key::new("batching", |sink, text| Ok(sink.batching(text.parse()?))),
    Key::new("linger", |sink, text| {
        Ok(sink.linger(config::duration(text)?))
    }),
    Key::new("batch_records", |sink, text| {
        Ok(sink.batch_records(config::parse(text, "a number of records")?))
    }),
    Key::new("batch_bytes", |sink, text| {
        Ok(sink.batch_bytes(config::size(text)?))
    }),
];

#[derive(Deserialize)]
#[serde(expecting = "the settings of a Pulsar sink")]
pub(super) struct SinkConfig {
    address: String,
    topic: String,
    #[serde(flatten)]
    rest: Options,
}

impl TryFrom<SinkConfig> for PulsarSink {
    type Error = Error;

    fn try_from(config: SinkConfig) -> Result<Self> {
        KEYS.set_all(Self::new(config.address, config.topic), &config.rest)
    }
}
