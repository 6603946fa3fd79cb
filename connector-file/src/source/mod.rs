//! Reading files.
//!
//! At connect, `folder` finds the files that a path stands for, and `resume` matches them with the
//! splits of a checkpoint. Each split then has a `cursor`, which takes lines from `text` and pushes
//! them into the reader's fetches as records.
//!
//! `objects` is the source for S3, which cuts its lines with the same `text`.

mod connector;
mod cursor;
mod details;
mod folder;
mod group;
mod loss;
#[cfg(feature = "s3")]
mod objects;
mod position;
mod resume;
mod seek;
mod text;

pub use connector::FileSource;
pub use details::FileDetails;
pub use group::FileGroup;
#[cfg(feature = "s3")]
pub use objects::{ObjectDetails, S3Source};
pub use position::FilePosition;
