//! A source and a sink for Amazon Kinesis Data Streams.
//!
//! [`KinesisSource`] reads a stream in order through splits and merges, by polling or by enhanced
//! fan-out, and unpacks the Kinesis Producer Library's aggregates. Copies of a job can share its
//! shards, by leases in DynamoDB. [`KinesisSink`] writes within each shard's rate limit, keeps the
//! order per key, and can aggregate.
//!
//! This program writes a record to the stream `orders`, which must exist, and reads it back. The
//! region and the credentials come from the environment, as for any client of AWS.
//!
//! ```
//! use connector_kinesis::base::{Producer, Record, Result, SourceReader, Stop, Watermarks};
//! use connector_kinesis::{KinesisSink, KinesisSource};
//!
//! #[tokio::main]
//! async fn main() -> Result<()> {
//! #   use connector_testing::Kinesis;
//! #   let orders = &connector_testing::unique_name("orders");
//! #   Kinesis::shared().create_stream(orders, 1);
//!     let sink = KinesisSink::new(orders);
//! #   let sink = sink.endpoint(Kinesis::shared().endpoint()).region(Kinesis::REGION);
//! #   let sink = sink.credentials(Kinesis::ACCESS_KEY, Kinesis::SECRET_KEY);
//!     let producer = Producer::builder(sink).open().await?;
//!     producer.send(Record::new("2 pears").with_key("ada")).await?;
//!     producer.close().await?;
//!
//!     // Without `stop`, the source follows the stream.
//!     let source = KinesisSource::new(orders).stop(Stop::Latest);
//! #   let source = source.endpoint(Kinesis::shared().endpoint()).region(Kinesis::REGION);
//! #   let source = source.credentials(Kinesis::ACCESS_KEY, Kinesis::SECRET_KEY);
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
//! To copy or process a stream with checkpoints, give the source and a sink to a
//! [`Pipeline`](base::Pipeline).

mod aggregate;
mod api;
mod connection;
mod hash;
mod lease;
mod sink;
mod source;
mod stream;

/// AWS's crate with the `SdkConfig` that the escape hatch `sdk_config` takes.
pub use aws_config;
/// AWS's crate with the `Client` that the escape hatch `sdk_client` takes.
pub use aws_sdk_kinesis;
pub use connector_base as base;
pub use sink::KinesisSink;
pub use source::{KinesisPosition, KinesisShard, KinesisSource};

/// The system's name in metrics and checkpoints.
const KIND: &str = "kinesis";

const MIB: usize = 1 << 20;

/// Locks `mutex`. No user code runs under our locks, so a poisoned one is still consistent.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
