//! An aligned Kafka source and an exactly-once Kafka sink.
#![allow(dead_code)]

mod settings;
mod source;

pub use connector_base as base;
pub use settings::OAuthToken;
pub use source::{KafkaPartition, KafkaPosition, KafkaSource, ReadPath};
