//! Line files as a stream source and an exactly-once sink, and rolling files in a folder or S3.
//!
//! To write a connector of your own, start from `source/connector.rs`, `source/cursor.rs` and
//! `sink/connector.rs`. The other modules hold only what is special to files.

mod filesystem;
mod format;
mod rolling;
mod sink;
mod source;

pub use connector_base as base;
pub use format::{Format, watermark_record};
pub use rolling::{FileEncoder, RollingFormat, RollingSink};
pub use sink::FileSink;
pub use source::{FileDetails, FileGroup, FilePosition, FileSource};
#[cfg(feature = "s3")]
pub use source::{ObjectDetails, S3Source};
