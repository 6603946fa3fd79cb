//! What the sinks that can keep each record's partition share.

use crate::{Error, ErrorKind, Record, Result, config::Setting};

/// The number of the partition that `record` came from, for a sink with `keep_partitions`.
///
/// The error for a record that has none blames the job, so that the record is never set aside.
#[inline]
pub fn kept_partition(record: &Record) -> Result<u32> {
    match record.origin().and_then(|origin| origin.partition()) {
        Some(number) => Ok(number),
        None => Err(no_partition(record)),
    }
}

#[cold]
fn no_partition(record: &Record) -> Error {
    let message = format!(
        "{} needs records that were read from a partition or a shard, and this one wasn't; a step \
         keeps that only if it changes the record that it was given, as with `with_value`",
        Setting::option("keep_partitions")
    );
    record.locate(Error::new(ErrorKind::Config, message))
}
