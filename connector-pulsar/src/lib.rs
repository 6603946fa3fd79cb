//! An aligned Apache Pulsar source and a backpressuring sink.
//!
//! [`PulsarSource`] reads topics with a split for each partition, and [`PulsarSink`] writes to one,
//! at least once and in order for each key.
//!
//! This program writes a record to the topic `orders`, and reads it back. The topic must exist at
//! `url`, an address like `pulsar://localhost:6650`.
//!
//! ```
//! use connector_pulsar::base::{Producer, Record, Result, SourceReader, Stop, Watermarks};
//! use connector_pulsar::{PulsarSink, PulsarSource};
//!
//! #[tokio::main]
//! async fn main() -> Result<()> {
//! #   let pulsar = connector_testing::Pulsar::shared();
//! #   let url = pulsar.url();
//! #   let orders = &connector_testing::unique_name("orders");
//! #   pulsar.create_topic(orders);
//!     // By default, Pulsar keeps only the messages that a subscription still needs.
//!     let sink = PulsarSink::new(url, orders).initial_subscription("billing");
//!     let producer = Producer::builder(sink).open().await?;
//!     producer.send(Record::new("2 pears").with_key("ada")).await?;
//!     producer.close().await?;
//!
//!     // Without `stop`, the source follows the topic.
//!     let source = PulsarSource::new(url, [orders]).stop(Stop::Latest);
//!     let mut reader = SourceReader::builder()
//!         .source("orders", source, Watermarks::monotonic())
//!         .open()
//!         .await?;
//!     let mut records = Vec::new();
//!     while let Some(batch) = reader.next().await? {
//!         records.extend(batch.into_records());
//!     }
//!     reader.close().await;
//!     assert_eq!(records[0].value().unwrap(), "2 pears");
//!     Ok(())
//! }
//! ```
//!
//! To copy or process a topic with checkpoints, give the source and a sink to a
//! [`Pipeline`](base::Pipeline).

mod compression;
mod id;
mod schema;
mod settings;
mod sink;
mod source;
mod topic;
mod wire;

pub use compression::Compression;
pub use connector_base as base;
pub use id::MessageId;
pub use schema::{PulsarSchema, SchemaName};
pub use settings::OAuth2;
pub use sink::{Batching, Hashing, PulsarSink, SchemaChoice};
pub use source::{PulsarPartition, PulsarPosition, PulsarSource};
