//! Where a sink has stored a record.

use std::{collections::BTreeMap, fmt};

use crate::TopicPartition;

/// Where a record was stored. It comes from [`Receipt::placement`](crate::sink::Receipt::placement).
///
/// A reader of the record finds the same in its [origin](crate::RecordOrigin).
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Placement {
    partition: TopicPartition,
    offset: Option<i64>,
    position: Option<String>,
}

impl Placement {
    /// Somewhere in `partition`.
    pub fn new(partition: TopicPartition) -> Self {
        Self {
            partition,
            offset: None,
            position: None,
        }
    }

    /// At this offset, which is also its position.
    #[must_use]
    pub fn with_offset(mut self, offset: i64) -> Self {
        self.offset = Some(offset);
        self.with_position(offset)
    }

    /// At this position, in a system that has no offsets.
    #[must_use]
    pub fn with_position(mut self, position: impl fmt::Display) -> Self {
        self.position = Some(position.to_string());
        self
    }

    /// The topic or the stream.
    pub fn topic(&self) -> &str {
        self.partition.topic()
    }

    /// The number of the partition or the shard.
    pub fn partition(&self) -> Option<u32> {
        self.partition.number()
    }

    /// Kafka's offset. A broker may leave it out when it acknowledges a repeated write.
    pub fn offset(&self) -> Option<i64> {
        self.offset
    }

    /// The offset, the sequence number or the message id, as the system writes it.
    pub fn position(&self) -> Option<&str> {
        self.position.as_deref()
    }
}

/// The records of one request whose senders wait for a receipt, by their index in the request.
/// The default has none.
#[derive(Debug, Default)]
pub struct Placements(BTreeMap<usize, Option<Placement>>);

impl Placements {
    pub(in crate::sink) fn wanted_for(indexes: impl Iterator<Item = usize>) -> Self {
        Self(indexes.map(|index| (index, None)).collect())
    }

    /// Whether no record's placement is wanted, as in nearly all requests.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the placement of the record at `index` is wanted.
    pub fn wants(&self, index: usize) -> bool {
        self.0.contains_key(&index)
    }

    /// Says where the record at `index` was stored. `placement` is called only if that is wanted.
    pub fn set(&mut self, index: usize, placement: impl FnOnce() -> Placement) {
        if let Some(wanted) = self.0.get_mut(&index) {
            *wanted = Some(placement());
        }
    }

    pub(in crate::sink) fn into_answers(self) -> impl Iterator<Item = (usize, Option<Placement>)> {
        self.0.into_iter()
    }
}
