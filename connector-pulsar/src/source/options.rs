//! A source's settings as text, and as a configuration file gives them.

use connector_base::{
    Error, Result, Start, Stop,
    config::{self, Key, Options, Table},
};
use serde::Deserialize;

use super::PulsarSource;
use crate::topic::Topic;

pub(super) const KEYS: Table<PulsarSource> =
    Table::new("Pulsar", OWN_KEYS).shared(PulsarSource::CLIENT_KEYS);

const OWN_KEYS: &[Key<PulsarSource>] = &[
    Key::new("subscription", |source, text| Ok(source.subscription(text))),
    Key::new("job_subscription", |source, text| {
        Ok(source.job_subscription(config::flag(text)?))
    }),
    Key::new("name_prefix", |source, text| Ok(source.name_prefix(text))),
    Key::new("pattern", PulsarSource::pattern),
    Key::new("partitions", |source, text| {
        Ok(source.partitions(config::numbers(text)?))
    }),
    Key::new("start_from", start_from).free_text(),
    Key::new("max_clock_skew", |source, text| {
        Ok(source.max_clock_skew(config::duration(text)?))
    }),
    Key::new("skip_lost_records", |source, text| {
        Ok(source.skip_lost_records(config::flag(text)?))
    }),
    Key::new("max_message_size", |source, text| {
        Ok(source.max_message_size(config::size(text)?))
    }),
];

fn start_from(mut source: PulsarSource, text: &str) -> Result<PulsarSource> {
    for (split, id) in config::split_positions(text)? {
        // The setter would report a wrong name only at connect, and without this key.
        Topic::parse(split)?;
        source = source.start_from(split, id.parse()?);
    }
    Ok(source)
}

#[derive(Deserialize)]
#[serde(expecting = "the settings of a Pulsar source")]
pub(super) struct SourceConfig {
    address: String,
    #[serde(default)]
    topics: Vec<String>,
    #[serde(default)]
    start: Start,
    stop: Option<Stop>,
    #[serde(flatten)]
    rest: Options,
}

impl TryFrom<SourceConfig> for PulsarSource {
    type Error = Error;

    fn try_from(config: SourceConfig) -> Result<Self> {
        let source = Self::new(config.address, config.topics)
            .start(config.start)
            .stop(config.stop);
        KEYS.set_all(source, &config.rest)
    }
}
