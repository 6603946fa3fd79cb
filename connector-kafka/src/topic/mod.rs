//! Topics, their partitions and places in them: the terms that every other module shares.
//!
//! # Stored formats
//!
//! All of the crate's stored formats are JSON at version 1, except for an offset's metadata, which
//! `group/metadata` describes.
//!
//! | What | Example |
//! |---|---|
//! | A split's details | `{"topic":"orders","partition":3,"topic_id":"AQEBAQEBAQEBAQEBAQEBAQ"}` |
//! | A position: the next offset, and the last record's leader epoch if known | `{"next":42,"epoch":0}` |
//! | A marker, under the id as its key | `{"version":1,"commit":7,"checkpoint":"NAME"}` |
//! | The exactly-once sink's state | `{"version":1,"id":"billing","commit":7,"progress_topic_id":"AQEBAQEBAQEBAQEBAQEBAQ"}` |

mod id;
mod position;

use connector_base::Timestamp;

pub(crate) use id::{TopicId, identity, identity_at};
pub use position::KafkaPosition;

/// A topic, and the number of one of its partitions.
pub(crate) type PartitionName = (String, i32);

/// The name of a partition's split, such as `orders-3`.
pub(crate) fn split_name(topic: &str, number: i32) -> String {
    format!("{topic}-{number}")
}

/// The partition that a split's name stands for.
pub(crate) fn partition_of(split: &str) -> Option<PartitionName> {
    let (topic, number) = split.rsplit_once('-')?;
    Some((topic.to_owned(), number.parse().ok()?))
}

/// What a broker says of a topic that exists.
#[derive(Debug, Clone, Copy)]
pub(crate) struct TopicInfo {
    pub(crate) id: Option<TopicId>,
    pub(crate) partitions: i32,
    pub(crate) replicas: i32,
    pub(crate) internal: bool,
}

/// An offset to look up in a log.
#[derive(Debug, Clone, Copy)]
pub(crate) enum OffsetQuery {
    Earliest,
    /// The end that a reader sees: with `read_committed`, the start of any open transaction.
    Latest {
        read_committed: bool,
    },
    /// The first record of this time or later. It is negative if there is none.
    At(Timestamp),
}
