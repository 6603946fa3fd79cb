//! The source and the sink as a configuration file gives them.

use connector_base::{Error, Result, Start, Stop, config::Options};
use serde::Deserialize;

use crate::{PulsarSink, PulsarSource};

#[derive(Deserialize)]
#[serde(expecting = "the settings of a Pulsar source")]
pub(crate) struct SourceConfig {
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
        let mut source = Self::new(config.address, config.topics)
            .start(config.start)
            .stop(config.stop);
        for (key, text) in config.rest.iter() {
            source.set(key, text)?;
        }
        Ok(source)
    }
}

#[derive(Deserialize)]
#[serde(expecting = "the settings of a Pulsar sink")]
pub(crate) struct SinkConfig {
    address: String,
    topic: String,
    #[serde(flatten)]
    rest: Options,
}

impl TryFrom<SinkConfig> for PulsarSink {
    type Error = Error;

    fn try_from(config: SinkConfig) -> Result<Self> {
        let mut sink = Self::new(config.address, config.topic);
        for (key, text) in config.rest.iter() {
            sink.set(key, text)?;
        }
        Ok(sink)
    }
}
