//! Aligned reading, backpressured writing and checkpoints for stream connectors.
//!
//! This crate names no system. Each connector, such as `connector-kafka`, adds a source and a sink,
//! and re-exports this crate as `base`.
//!
//! This program squares the numbers in a file, with the source and the sink of `connector-file`:
//!
//! ```
//! use connector_base::{Pipeline, Record, Result};
//! use connector_file::{FileSink, FileSource};
//!
//! #[tokio::main]
//! async fn main() -> Result<()> {
//!     let folder = tempfile::tempdir()?;
//!     let numbers = folder.path().join("numbers");
//!     let squares = folder.path().join("squares");
//!     std::fs::write(&numbers, "1\n2\n3\n")?;
//!
//!     Pipeline::new(FileSource::new(&numbers))
//!         .try_map(|record| record.json::<u64>())
//!         .map(|number| Record::new((number * number).to_string()))
//!         .run(FileSink::new(&squares))
//!         .await?;
//!     assert_eq!(std::fs::read_to_string(squares)?, "1\n4\n9\n");
//!     Ok(())
//! }
//! ```
//!
//! | To | Start at |
//! |---|---|
//! | Read, process, write and checkpoint in one call | [`Pipeline`] |
//! | Run copies of a job that divide its source among them | [`Pipeline::share`] |
//! | Read any number of sources in event-time order | [`SourceReader`] and [`Watermarks`] |
//! | Get your own types, and their event time, from the records | [`decode`] |
//! | Write from any number of tasks | [`Producer`] |
//! | Do either with no Tokio runtime | [`blocking`] |
//! | Keep checkpoints for an engine of your own | [`checkpoint`] and [`Mailbox`] |
//! | Write a connector | [`source::SimpleSource`], [`source::Source`], [`sink::Sink`], [`config`] and [`retry`] |
//!
//! The cargo feature `s3` adds checkpoints in S3, and `redb` adds keyed state on disk. The
//! feature `aws` adds what the clients of AWS share. With `service`, one call serves a job's metrics
//! and [`health`] over HTTP, prints its logs, and stops it on a signal; `signals` adds only the last.

// A record is read in `source`, where `watermark` decides when it is handed out. It passes the steps
// of `pipeline`, which keep their `state`, and is written in `sink`. Then `checkpoint` makes that
// final, with files in `storage`. Each of those folders begins with its own part of the way.

#[cfg(feature = "aws")]
pub mod aws;
pub mod blocking;
pub mod checkpoint;
pub mod config;
pub mod decode;
pub mod health;
pub mod pipeline;
#[cfg(feature = "service")]
pub mod service;
#[cfg(feature = "signals")]
pub mod signals;
pub mod sink;
pub mod source;
pub mod state;
pub mod telemetry;
pub mod watermark;

mod error;
mod host;
mod identity;
mod record;
mod runtime;
mod secret;
mod storage;
mod time;

pub use async_trait::async_trait;
pub use bytes::Bytes;
pub use bytesize::ByteSize;
pub use error::{Error, ErrorKind, Result};
pub use identity::{Identity, SplitId, TopicPartition};
pub use pipeline::Pipeline;
pub use record::{Header, JsonField, Record, RecordOrigin};
pub use runtime::{Mailbox, MailboxSender, retry};
pub use secret::Secret;
pub use sink::Producer;
pub use source::{Batch, Event, Sharing, SourceReader, Start, Stop};
#[cfg(feature = "s3")]
pub use storage::{S3Object, S3Prefix, S3Upload};
pub use time::Timestamp;
pub use watermark::Watermarks;

/// `size` as a count of bytes in memory, saturating.
pub(crate) fn byte_count(size: ByteSize) -> usize {
    usize::try_from(size.as_u64()).unwrap_or(usize::MAX)
}

/// Locks `mutex`. No user code runs under our locks, so a poisoned one is still consistent.
pub(crate) fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
