//! A source and a sink for Amazon Kinesis Data Streams.
//!
//! [`KinesisSource`] reads a stream in order through splits and merges, by polling or by enhanced
//! fan-out, and unpacks the Kinesis Producer Library's aggregates. Copies of a job can share its
//! shards, by leases in DynamoDB. [`KinesisSink`] writes within each shard's rate limit, keeps the
//! order per key, and can aggregate.
//!
//! ```no_run
//! use connector_kinesis::base::{Producer, Record, SourceReader, Watermarks};
//! use connector_kinesis::{KinesisSink, KinesisSource};
//!
//! # async fn example() -> connector_kinesis::base::Result<()> {
//! let producer = Producer::builder(KinesisSink::new("orders")).open().await?;
//! producer.send(Record::new("2 pears").with_key("ada")).await?;
//! producer.close().await?;
//!
//! let mut reader = SourceReader::builder()
//!     .source("orders", KinesisSource::new("orders"), Watermarks::monotonic())
//!     .open()
//!     .await?;
//! while let Some(batch) = reader.next().await? {
//!     println!("{:?}", batch.records());
//! }
//! # Ok(())
//! # }
//! ```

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
