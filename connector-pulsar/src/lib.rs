//! An aligned Apache Pulsar source and a backpressuring sink.
//!
//! ```no_run
//! use connector_pulsar::{PulsarSink, PulsarSource};
//! use connector_pulsar::base::{Producer, SourceReader, Watermarks};
//!
//! # async fn copy() -> connector_pulsar::base::Result<()> {
//! let source = PulsarSource::new("pulsar://localhost:6650", ["orders"]);
//! let reader = SourceReader::builder().source("orders", source, Watermarks::monotonic());
//! let mut reader = reader.open().await?;
//! let sink = PulsarSink::new("pulsar://localhost:6650", "copies");
//! let producer = Producer::builder(sink).open().await?;
//! while let Some(batch) = reader.next().await? {
//!     for record in batch.into_records() {
//!         producer.send(record).await?;
//!     }
//! }
//! producer.close().await
//! # }
//! ```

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
