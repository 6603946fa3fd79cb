//! Reading the objects below a prefix in S3, like the files of a folder.
//!
//! The `connector` lists them. Each has a `cursor`, which cuts lines from its `download`.
//! `seek` finds a line in one.

mod connector;
mod cursor;
mod download;
mod seek;

pub use connector::{ObjectDetails, S3Source};
