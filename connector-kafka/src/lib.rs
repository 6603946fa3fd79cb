//! An aligned Kafka source and an exactly-once Kafka sink.
//!
//! [`KafkaSource`] reads topics with a split for each partition, and [`KafkaSink`] writes to one.
//! The pipeline, watermarks and checkpoints that run them are in [`base`].
//!
//! This program follows a topic with its partitions in step, and copies it exactly once. It needs a
//! broker that has both topics. After a crash, the same program resumes.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use connector_kafka::base::{Pipeline, Result, Watermarks};
//! use connector_kafka::{KafkaSink, KafkaSource};
//!
//! #[tokio::main]
//! async fn main() -> Result<()> {
//!     let secs = Duration::from_secs;
//!     let watermarks = Watermarks::out_of_order(secs(5)).idle_after(secs(60));
//!     Pipeline::new(KafkaSource::new("localhost:9092", ["orders"]))
//!         .watermarks(watermarks.max_drift(secs(30)))
//!         .checkpoint("checkpoints", secs(10))
//!         .run(KafkaSink::new("localhost:9092", "ledger").exactly_once("ledger"))
//!         .await?;
//!     Ok(())
//! }
//! ```

// Each module imports only those before it in this list:
// - `topic` has the terms that all share, and `settings` the user's native settings.
// - `librdkafka` wraps that library, and `client` is our own client.
// - `log` decodes what a fetch brings.
// - `sink` has a direct path on `client`, and one through `librdkafka`.
// - `group` is a member of a consumer group, which may commit in the sink's transaction.
// - `source` has the same two paths as the sink, and is shared through `group`.

mod client;
mod group;
#[cfg(feature = "librdkafka")]
mod librdkafka;
mod log;
mod settings;
mod sink;
mod source;
mod topic;

pub use connector_base as base;
pub use connector_net::OAuthToken;
pub use sink::{Compression, KafkaSink, WritePath};
pub use source::{KafkaPartition, KafkaSource, ReadPath};
pub use topic::KafkaPosition;
