//! An aligned Kafka source and an exactly-once Kafka sink.
//!
//! [`KafkaSource`] reads topics with a split for each partition, and [`KafkaSink`] writes to one.
//! The pipeline, watermarks and checkpoints that run them are in [`base`].
//!
//! This program writes two records to the topic `orders`, and then copies that topic to `ledger`
//! exactly once, with its partitions in step. Both topics must exist at `brokers`, an address like
//! `localhost:9092`. After a crash, the copy resumes from the folder `checkpoints`.
//!
//! ```
//! use std::time::Duration;
//!
//! use connector_kafka::base::{Pipeline, Producer, Record, Result, Stop, Watermarks};
//! use connector_kafka::{KafkaSink, KafkaSource};
//!
//! #[tokio::main]
//! async fn main() -> Result<()> {
//! #   let kafka = connector_testing::Kafka::shared();
//! #   let brokers = kafka.address();
//! #   let orders = &connector_testing::unique_name("orders");
//! #   let ledger = &connector_testing::unique_name("ledger");
//! #   kafka.create_topic(orders, 2);
//! #   kafka.create_topic(ledger, 1);
//! #   let folder = tempfile::tempdir()?;
//! #   let checkpoints = folder.path();
//!     let producer = Producer::builder(KafkaSink::new(brokers, orders)).open().await?;
//!     producer.send(Record::new("2 pears").with_key("ada")).await?;
//!     producer.send(Record::new("1 plum").with_key("bob")).await?;
//!     producer.close().await?;
//!
//!     // Without `stop`, the source follows the topic.
//!     let source = KafkaSource::new(brokers, [orders]).stop(Stop::Latest);
//!     let watermarks = Watermarks::out_of_order(Duration::from_secs(5))
//!         .idle_after(Duration::from_secs(60))
//!         .max_drift(Duration::from_secs(30));
//!     let summary = Pipeline::new(source)
//!         .watermarks(watermarks)
//!         .checkpoint(checkpoints, Duration::from_secs(10))
//!         .run(KafkaSink::new(brokers, ledger).exactly_once(ledger))
//!         .await?;
//!     assert_eq!(summary.records_out(), 2);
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
