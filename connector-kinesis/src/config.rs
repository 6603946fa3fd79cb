//! Settings as they stand in a configuration file.

use std::collections::BTreeMap;

use connector_base::{Start, Stop};
use serde::Deserialize;

use crate::{KinesisSink, KinesisSource};

/// A [`KinesisSource`], as serde reads it. Credentials come from the SDK's usual chain.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct KinesisSourceConfig {
    /// The stream's name or ARN.
    pub stream: String,
    /// See [`KinesisSource::region`].
    pub region: Option<String>,
    /// See [`KinesisSource::endpoint`].
    pub endpoint: Option<String>,
    /// See [`KinesisSource::start`].
    #[serde(default)]
    pub start: Start,
    /// See [`KinesisSource::stop`].
    pub stop: Option<Stop>,
    /// See [`KinesisSource::fan_out`].
    pub fan_out: Option<String>,
    /// See [`KinesisSource::skip_lost_records`].
    #[serde(default)]
    pub skip_lost_records: bool,
    /// See [`KinesisSource::option`].
    #[serde(default)]
    pub options: BTreeMap<String, String>,
}

/// A [`KinesisSink`], as serde reads it. Credentials come from the SDK's usual chain.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct KinesisSinkConfig {
    /// The stream's name or ARN.
    pub stream: String,
    /// See [`KinesisSink::region`].
    pub region: Option<String>,
    /// See [`KinesisSink::endpoint`].
    pub endpoint: Option<String>,
    /// See [`KinesisSink::aggregate`].
    #[serde(default)]
    pub aggregate: bool,
    /// See [`KinesisSink::option`].
    #[serde(default)]
    pub options: BTreeMap<String, String>,
}

/// The settings that are given, by their option's key, and then `options`.
fn as_options<const N: usize>(
    settings: [(&str, Option<String>); N],
    options: BTreeMap<String, String>,
) -> impl Iterator<Item = (String, String)> {
    let given = |(key, value): (&str, Option<String>)| Some((key.to_owned(), value?));
    settings.into_iter().filter_map(given).chain(options)
}

impl From<KinesisSourceConfig> for KinesisSource {
    fn from(config: KinesisSourceConfig) -> Self {
        let source = Self::new(config.stream)
            .start(config.start)
            .skip_lost_records(config.skip_lost_records);
        let source = config.stop.into_iter().fold(source, Self::stop);
        let settings = [
            ("region", config.region),
            ("endpoint", config.endpoint),
            ("fan_out", config.fan_out),
        ];
        let options = as_options(settings, config.options);
        options.fold(source, |source, (key, value)| source.option(key, value))
    }
}

impl From<KinesisSinkConfig> for KinesisSink {
    fn from(config: KinesisSinkConfig) -> Self {
        let sink = Self::new(config.stream).aggregate(config.aggregate);
        let settings = [("region", config.region), ("endpoint", config.endpoint)];
        let options = as_options(settings, config.options);
        options.fold(sink, |sink, (key, value)| sink.option(key, value))
    }
}
