//! Where one record was read, in the same terms for every system.

use std::fmt;

use super::Origin;
use crate::{SplitId, Timestamp};

/// Where a record was read. It comes from [`Record::origin`](super::Record::origin).
///
/// | | Kafka | Kinesis | Pulsar | A file |
/// |---|---|---|---|---|
/// | [`topic`](Self::topic) | The topic | The stream | The topic | The path within its source |
/// | [`partition`](Self::partition) | The partition | The number in the shard's id | The partition, or 0 in a plain topic | |
/// | [`offset`](Self::offset) | The offset | | | The line, from 1 |
/// | [`position`](Self::position) | The offset | The sequence number | The message id | The line |
/// | [`server_timestamp`](Self::server_timestamp) | The timestamp | The arrival time | The event time, or else the publish time | That of the records format |
#[derive(Clone, Copy)]
pub struct RecordOrigin<'a> {
    run: &'a Origin,
    index: usize,
}

impl<'a> RecordOrigin<'a> {
    #[inline]
    pub(super) fn new(run: &'a Origin, index: usize) -> Self {
        Self { run, index }
    }

    /// The split, which also names the source.
    #[inline]
    pub fn split(&self) -> &'a SplitId {
        self.run.split()
    }

    /// The topic, the stream or the file. For a source that names none, it is the split's name.
    #[inline]
    pub fn topic(&self) -> &'a str {
        match self.run.partition() {
            Some(partition) => partition.topic(),
            None => self.split().name(),
        }
    }

    /// The number of the partition or the shard.
    #[inline]
    pub fn partition(&self) -> Option<u32> {
        self.run.partition()?.number()
    }

    /// The record's place in its split, in a system that counts records.
    pub fn offset(&self) -> Option<i64> {
        self.run.offset(self.index)
    }

    /// The record's place in its split, as its system writes it.
    pub fn position(&self) -> &'a dyn fmt::Display {
        self.run.display(self.index).unwrap_or(&"unknown")
    }

    /// The timestamp that the record was read with, whatever has replaced it since.
    pub fn server_timestamp(&self) -> Option<Timestamp> {
        self.run.time(self.index).time()
    }
}

impl fmt::Debug for RecordOrigin<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecordOrigin")
            .field("topic", &self.topic())
            .field("partition", &self.partition())
            .field("position", &format_args!("{}", self.position()))
            .field("server_timestamp", &self.server_timestamp())
            .finish()
    }
}
