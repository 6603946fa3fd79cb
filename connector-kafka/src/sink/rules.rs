//! What a topic's settings mean for the records that are written to it.

use std::{collections::BTreeMap, time::Duration};

use connector_base::{Error, ErrorKind, Record, Result, Timestamp};

use super::KafkaSink;

/// The most that a batch of one record adds to it, and that a header does.
const FRAMING: usize = 100;
const HEADER_FRAMING: usize = 10;
/// A broker's default for `max.message.bytes`.
const DEFAULT_MAX_BYTES: u64 = 1_048_588;
/// The default for the option `batch.size`.
pub(super) const DEFAULT_BATCH_BYTES: usize = 1_000_000;

/// The default stands for a topic whose settings can't be read.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct TopicRules {
    max_bytes: Option<u64>,
    needs_key: bool,
    replaces_timestamps: bool,
    /// How long after its own timestamp a record is deleted.
    retention: Option<Duration>,
    max_ahead: Option<Duration>,
    max_behind: Option<Duration>,
}

impl TopicRules {
    pub(super) fn new(settings: &BTreeMap<String, String>) -> Self {
        // A limit that is turned off is negative, and so doesn't parse.
        let number = |key: &str| settings.get(key)?.parse::<u64>().ok();
        let has = |key: &str, word: &str| settings.get(key).is_some_and(|text| text.contains(word));
        let mut rules = Self {
            max_bytes: number("max.message.bytes"),
            needs_key: has("cleanup.policy", "compact"),
            replaces_timestamps: has("message.timestamp.type", "LogAppendTime"),
            ..Self::default()
        };
        // Otherwise the broker replaces each timestamp with its own time.
        if has("message.timestamp.type", "CreateTime") {
            let duration = |key| number(key).map(Duration::from_millis);
            rules.retention = duration("retention.ms").filter(|_| has("cleanup.policy", "delete"));
            rules.max_ahead = duration("message.timestamp.after.max.ms");
            rules.max_behind = duration("message.timestamp.before.max.ms");
        }
        rules
    }

    /// The most bytes in a batch.
    pub(super) fn max_bytes(&self) -> u64 {
        self.max_bytes.unwrap_or(DEFAULT_MAX_BYTES)
    }

    pub(super) fn needs_key(&self) -> bool {
        self.needs_key
    }

    pub(super) fn replaces_timestamps(&self) -> bool {
        self.replaces_timestamps
    }

    pub(super) fn retention(&self) -> Option<Duration> {
        self.retention
    }

    /// Why the broker would reject `record` with the timestamp `time`, if it would.
    pub(super) fn objection(
        &self,
        record: &Record,
        time: Option<Timestamp>,
        now: Timestamp,
    ) -> Option<&'static str> {
        if self.needs_key && record.key().is_none() {
            return Some("a compacted topic needs a key");
        }
        let time = time?;
        if self.max_ahead.is_some_and(|limit| time > now + limit) {
            return Some("it is further ahead than the topic's `message.timestamp.after.max.ms`");
        }
        if self.max_behind.is_some_and(|limit| time < now - limit) {
            return Some("it is older than the topic's `message.timestamp.before.max.ms`");
        }
        None
    }
}

/// The most bytes that `record` takes in a batch of its own.
#[inline]
pub(super) fn framed_size(record: &Record) -> usize {
    record.size() + FRAMING + HEADER_FRAMING * record.headers().len()
}

#[inline]
pub(super) fn check_size(record: &Record, limit: u64) -> Result<()> {
    if framed_size(record) as u64 <= limit {
        return Ok(());
    }
    let message = format!(
        "a record of {} bytes doesn't fit Kafka's limit of {limit} with its framing; raise the \
         topic's max.message.bytes, or the option message.max.bytes if it is set",
        record.size()
    );
    Err(Error::new(ErrorKind::TooLarge, message))
}

/// Names the topic, and the partition if the user chose it, that `record` is written to.
pub(super) fn destination(sink: &KafkaSink, record: &Record) -> String {
    let topic = sink.topic_by.as_ref().and_then(|by| by.0(record));
    let topic = topic.as_ref().unwrap_or(&sink.topic);
    match sink.partition_by.as_ref().and_then(|by| by.0(record)) {
        Some(partition) => format!("partition {partition} of topic {topic:?}"),
        None => format!("topic {topic:?}"),
    }
}

/// Names a record without showing what it holds.
pub(super) fn describe(record: &Record) -> String {
    let mut text = format!("the record of {} bytes", record.size());
    if let Some(position) = record.position() {
        text += &format!(" from position {position}");
    }
    if let Some(time) = record.timestamp() {
        text += &format!(" dated {time}");
    }
    if record.key().is_none() {
        text += " with no key";
    }
    text
}
