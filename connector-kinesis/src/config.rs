//! The source and the sink as a configuration file gives them.

use connector_base::{Error, Result, Start, Stop, config::Options};
use serde::Deserialize;

use crate::{KinesisSink, KinesisSource};

#[derive(Deserialize)]
#[serde(expecting = "the settings of a Kinesis source")]
pub(crate) struct SourceConfig {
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
        let mut source = Self::new(config.stream)
            .start(config.start)
            .stop(config.stop);
        for (key, text) in config.rest.iter() {
            source.set(key, text)?;
        }
        Ok(source)
    }
}

#[derive(Deserialize)]
#[serde(expecting = "the settings of a Kinesis sink")]
pub(crate) struct SinkConfig {
    stream: String,
    #[serde(flatten)]
    rest: Options,
}

impl TryFrom<SinkConfig> for KinesisSink {
    type Error = Error;

    fn try_from(config: SinkConfig) -> Result<Self> {
        let mut sink = Self::new(config.stream);
        for (key, text) in config.rest.iter() {
            sink.set(key, text)?;
        }
        Ok(sink)
    }
}
