//! Line files as a stream source and an exactly-once sink, and rolling files in a folder or S3.
//!
//! This program merges two files by the time in each line:
//!
//! ```
//! use std::{fs, time::Duration};
//!
//! use connector_file::base::{Pipeline, Result, Watermarks};
//! use connector_file::{FileSink, FileSource};
//!
//! #[tokio::main]
//! async fn main() -> Result<()> {
//!     let folder = tempfile::tempdir()?;
//!     let input = folder.path().join("input");
//!     let output = folder.path().join("merged");
//!     fs::create_dir(&input)?;
//!     fs::write(input.join("a"), "{\"t\":1}\n{\"t\":3}\n")?;
//!     fs::write(input.join("b"), "{\"t\":2}\n")?;
//!
//!     let by_time = Watermarks::monotonic().time_field("t");
//!     Pipeline::new(FileSource::new(&input))
//!         .watermarks(by_time.max_drift(Duration::ZERO))
//!         .run(FileSink::new(&output))
//!         .await?;
//!     assert_eq!(
//!         fs::read_to_string(output)?,
//!         "{\"t\":1}\n{\"t\":2}\n{\"t\":3}\n"
//!     );
//!     Ok(())
//! }
//! ```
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
