//! The sink: its settings, its two write paths, and exactly-once.
//!
//! The base gives `client` a request of records, and `router` picks each one's topic and partition.
//! They leave through our own `producer`, by way of `direct`, or through `librdkafka`. With
//! exactly-once, `transactions` commits them together with a marker in the `progress` topic.
//! A job's other outputs may write in the same transaction, by `sharing` its producer.
//! In a consumer group, each `member` commits the group's offsets in place of a marker.

mod builder;
mod client;
mod direct;
mod ledger;
#[cfg(feature = "librdkafka")]
mod librdkafka;
mod member;
mod options;
mod outage;
mod partitioner;
mod path;
mod patience;
mod places;
mod producer;
mod progress;
mod retention;
mod router;
mod rules;
mod sharing;
mod topics;
mod transactions;

pub use builder::{Compression, KafkaSink};
pub(crate) use member::MemberTransaction;
pub use path::WritePath;
