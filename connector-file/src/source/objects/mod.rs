//! Reading the objects below a prefix in S3, like the files of a folder.
//!
//! The `connector` lists them. Each has a `cursor`, which cuts lines from its `download`.

mod connector;
mod cursor;
mod download;

pub use connector::{ObjectDetails, S3Source};
