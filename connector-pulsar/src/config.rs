//! Settings as they are written in a configuration file.

use std::collections::BTreeMap;

use connector_base::{Secret, Start, Stop};
use serde::Deserialize;

use crate::{Compression, Hashing, PulsarSink, PulsarSource, settings::ServiceUrl};

/// A [`PulsarSource`] in any format that serde reads.
///
/// ```
/// use connector_pulsar::{PulsarSource, PulsarSourceConfig};
///
/// let config: PulsarSourceConfig = serde_json::from_str(
///     r#"{"url": "pulsar://localhost:6650", "topics": ["orders"], "start": "latest",
///         "subscription": "billing", "options": {"token_file": "/run/secrets/pulsar"}}"#,
/// )?;
/// let source = PulsarSource::from(config);
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct PulsarSourceConfig {
    url: ServiceUrl,
    #[serde(default)]
    topics: Vec<String>,
    /// In place of `topics`.
    pattern: Option<String>,
    #[serde(default)]
    start: Start,
    stop: Option<Stop>,
    subscription: Option<String>,
    discovery_interval: Option<String>,
    #[serde(default)]
    skip_lost_records: bool,
    #[serde(default)]
    options: BTreeMap<String, Secret>,
}

impl From<PulsarSourceConfig> for PulsarSource {
    fn from(config: PulsarSourceConfig) -> Self {
        let mut source = Self::new(config.url.0, config.topics)
            .start(config.start)
            .skip_lost_records(config.skip_lost_records);
        if let Some(stop) = config.stop {
            source = source.stop(stop);
        }
        let named = [
            ("pattern", config.pattern),
            ("subscription", config.subscription),
            ("discovery_interval", config.discovery_interval),
        ];
        options(named, config.options)
            .fold(source, |source, (key, value)| source.option(key, value))
    }
}

/// A [`PulsarSink`] in any format that serde reads.
///
/// ```
/// use connector_pulsar::{PulsarSink, PulsarSinkConfig};
///
/// let config: PulsarSinkConfig = serde_json::from_str(
///     r#"{"url": "pulsar://localhost:6650", "topic": "orders", "compression": "zstd", "linger": "20ms"}"#,
/// )?;
/// let sink = PulsarSink::from(config);
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct PulsarSinkConfig {
    url: ServiceUrl,
    topic: String,
    #[serde(default)]
    compression: Compression,
    #[serde(default)]
    hashing: Hashing,
    linger: Option<String>,
    discovery_interval: Option<String>,
    #[serde(default)]
    options: BTreeMap<String, Secret>,
}

impl From<PulsarSinkConfig> for PulsarSink {
    fn from(config: PulsarSinkConfig) -> Self {
        let sink = Self::new(config.url.0, config.topic)
            .compression(config.compression)
            .hashing(config.hashing);
        let named = [
            ("linger", config.linger),
            ("discovery_interval", config.discovery_interval),
        ];
        options(named, config.options).fold(sink, |sink, (key, value)| sink.option(key, value))
    }
}

fn options<const N: usize>(
    named: [(&'static str, Option<String>); N],
    rest: BTreeMap<String, Secret>,
) -> impl Iterator<Item = (String, String)> {
    let named = named
        .into_iter()
        .filter_map(|(key, value)| Some((key.to_owned(), value?)));
    named.chain(
        rest.into_iter()
            .map(|(key, value)| (key, value.expose().to_owned())),
    )
}
