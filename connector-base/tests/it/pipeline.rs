//! The pipeline: its steps, its checkpoints, and exactly-once with a transactional sink.

mod bad_records;
mod control;
pub(crate) mod crashes;
mod destinations;
mod exactly_once;
mod memory;
mod outputs;
mod restoring;
mod sharing;
pub(crate) mod sinks;
mod standby;
mod steps;

use std::{ops::Range, time::Duration};

use connector_base::{Record, Stop, Timestamp};
use connector_testing::{MemorySource, MemoryStream};

pub(crate) fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Records whose value and timestamp are both the number.
pub(crate) fn numbered(numbers: Range<i64>) -> impl Iterator<Item = Record> {
    numbers.map(|it| Record::new(it.to_string()).with_timestamp(Timestamp::from_millis(it)))
}

pub(crate) fn stream(numbers: Range<i64>) -> MemoryStream {
    let stream = MemoryStream::new(1);
    stream.append(0, numbered(numbers));
    stream
}

pub(crate) fn bounded(stream: &MemoryStream) -> MemorySource {
    stream.source().stop(Stop::Latest)
}

pub(crate) fn text(record: &Record) -> String {
    String::from_utf8(record.value().unwrap().to_vec()).unwrap()
}

pub(crate) fn number(record: &Record) -> i64 {
    text(record).parse().unwrap()
}

pub(crate) fn texts(numbers: Range<i64>) -> Vec<String> {
    numbers.map(|number| number.to_string()).collect()
}
