//! Aligned reading, backpressured writing and checkpoints for stream connectors.
#![allow(dead_code)]

pub mod sink;
pub mod source;

mod error;
mod json;
mod record;
mod secret;
mod telemetry;
mod time;

pub use async_trait::async_trait;
pub use bytes::Bytes;
pub use bytesize::ByteSize;
pub use error::{Error, ErrorKind, Result};
pub use json::JsonField;
pub use record::{Header, Record};
pub use secret::Secret;
pub use source::{SplitId, Start, Stop};
pub use time::Timestamp;

/// `size` as a count of bytes in memory, saturating.
pub(crate) fn byte_count(size: ByteSize) -> usize {
    usize::try_from(size.as_u64()).unwrap_or(usize::MAX)
}
