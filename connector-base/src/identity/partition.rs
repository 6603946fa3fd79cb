//! A split in its own system's terms.

use std::sync::Arc;

/// A topic, a stream or a file, and the number of one of its partitions or shards.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TopicPartition {
    topic: Arc<str>,
    number: Option<u32>,
}

impl TopicPartition {
    /// The partition `number` of `topic`. What has no partitions, such as a file, has no number.
    pub fn new(topic: impl Into<Arc<str>>, number: Option<u32>) -> Self {
        Self {
            topic: topic.into(),
            number,
        }
    }

    /// The name of the topic, the stream or the file.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The number of the partition or the shard.
    pub fn number(&self) -> Option<u32> {
        self.number
    }
}
