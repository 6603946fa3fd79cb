//! A source's settings as text, and as a configuration file gives them.

use connector_base::{
    Error, ErrorKind, Result, Start, Stop,
    config::{self, Key, Options, Table},
};
use serde::Deserialize;

use super::KinesisSource;

pub(super) const KEYS: Table<KinesisSource> =
    Table::new("Kinesis", OWN_KEYS).shared(KinesisSource::CONNECTION_KEYS);

const OWN_KEYS: &[Key<KinesisSource>] = &[
    Key::new("fan_out", fan_out),
    Key::new("shards", |source, text| {
        Ok(source.shards(config::numbers(&text.replace("shardId-", ""))?))
    }),
    Key::new("start_after", start_after),
    Key::new("poll_interval", |source, text| {
        Ok(source.poll_interval(config::duration(text)?))
    }),
    Key::new("shard_bytes_per_second", |source, text| {
        Ok(source.shard_bytes_per_second(config::size(text)?))
    }),
    Key::new("discovery_interval", |source, text| {
        Ok(source.discovery_interval(config::duration(text)?))
    }),
    Key::new("deaggregate", |source, text| {
        Ok(source.deaggregate(config::flag(text)?))
    }),
    Key::new("lease_endpoint", |source, text| {
        Ok(source.lease_endpoint(text))
    }),
    Key::new("lease_duration", |source, text| {
        Ok(source.lease_duration(config::duration(text)?))
    }),
    Key::new("skip_lost_records", |source, text| {
        Ok(source.skip_lost_records(config::flag(text)?))
    }),
];

fn fan_out(source: KinesisSource, text: &str) -> Result<KinesisSource> {
    // A flag would be taken for a name, and register a consumer that is billed by the hour.
    if config::flag(text).is_ok() {
        let message = format!("{text:?} is not a consumer's name or ARN");
        return Err(Error::new(ErrorKind::Config, message));
    }
    Ok(source.fan_out(text))
}

fn start_after(mut source: KinesisSource, text: &str) -> Result<KinesisSource> {
    for (shard, position) in config::split_positions(text)? {
        source = source.start_after(shard, position.parse()?);
    }
    Ok(source)
}

#[derive(Deserialize)]
#[serde(expecting = "the settings of a Kinesis source")]
pub(super) struct SourceConfig {
    stream: String,
    #[serde(default)]
    start: Start,
    stop: Option<Stop>,
    #[serde(flatten)]
    rest: Options,
}

impl TryFrom<SourceConfig> for KinesisSource {
    type Error = Error;

    fn try_from(config: SourceConfig) -> Result<Self> {
        let source = Self::new(config.stream)
            .start(config.start)
            .stop(config.stop);
        KEYS.set_all(source, &config.rest)
    }
}
