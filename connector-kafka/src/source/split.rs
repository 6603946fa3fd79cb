//! What is stored of a partition. Both read paths use it, so a job can switch at a restore.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::topic::{PartitionName, TopicId, split_name};

/// A partition of a topic: the details of a Kafka split.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct KafkaPartition {
    pub(super) topic: String,
    pub(super) partition: i32,
    /// Absent on a broker that gives topics no ids.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) topic_id: Option<TopicId>,
}

impl KafkaPartition {
    /// The topic's name.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The partition's number.
    pub fn partition(&self) -> i32 {
        self.partition
    }

    pub(super) fn name(&self) -> PartitionName {
        (self.topic.clone(), self.partition)
    }

    /// Whether the topic that now has this name, with the id `current`, is another one.
    pub(super) fn is_replaced_by(&self, current: Option<TopicId>) -> bool {
        matches!((self.topic_id, current), (Some(stored), Some(current)) if stored != current)
    }
}

/// The split's name, such as `orders-3`.
impl fmt::Display for KafkaPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&split_name(&self.topic, self.partition))
    }
}
