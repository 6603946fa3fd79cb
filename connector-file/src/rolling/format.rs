//! How records become the bytes of a rolling file.

use std::fmt;

use connector_base::{Record, Result, async_trait};

use crate::Format;

/// A format for the files of a [`RollingSink`](crate::RollingSink), such as a [`Format`] of lines,
/// or Parquet from `connector-arrow`.
#[async_trait]
pub trait RollingFormat: fmt::Debug + Send + Sync + 'static {
    /// What the files' names end in, without the dot: letters, digits and dots.
    fn extension(&self) -> &str;

    /// The encoder of a new file whose first record is `first`. It may wait for a schema.
    ///
    /// An error that [blames the record](connector_base::ErrorKind::is_record_fault) refuses
    /// `first` alone, a retryable one is an outage, and any other fails the job.
    async fn encoder(&self, first: &Record) -> Result<Box<dyn FileEncoder>>;

    /// Shows it all the `records` of a request for which [`encoder`](Self::encoder) has failed with
    /// `NotFound`. The encoder is then asked for once more, since the other records may show that
    /// the fault is that one record's.
    async fn preview(&self, _records: &[&Record]) -> Result<()> {
        Ok(())
    }
}

/// Writes one file.
///
/// After a [`flush`](Self::flush), all the output so far and then the [`trailer`](Self::trailer)
/// must be a whole file. That is how a file is finished, and also how it outlives a crash: each
/// checkpoint keeps the trailer of its moment, and records go on into the same file.
pub trait FileEncoder: Send {
    /// Whether `record` can share this file, as one of another schema can't. It must be quick.
    fn fits(&self, _record: &Record) -> bool {
        true
    }

    /// Takes a record that [fits](Self::fits), and appends to `output` whatever bytes are ready.
    ///
    /// An error that [blames the record](connector_base::ErrorKind::is_record_fault) must leave no
    /// trace of it. Any other fails the job.
    fn write(&mut self, record: &Record, output: &mut Vec<u8>) -> Result<()>;

    /// Appends all that it holds of the records so far.
    fn flush(&mut self, _output: &mut Vec<u8>) -> Result<()> {
        Ok(())
    }

    /// The bytes that would end the file after the last flush.
    fn trailer(&self) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }

    /// About how many bytes a flush would append. It is asked after each record, so it must be quick.
    fn unflushed_size(&self) -> usize {
        0
    }

    /// About how many bytes of memory it holds.
    fn memory(&self) -> usize {
        0
    }
}

#[async_trait]
impl RollingFormat for Format {
    fn extension(&self) -> &str {
        match self {
            Self::Lines => "txt",
            Self::Records => "jsonl",
        }
    }

    async fn encoder(&self, _first: &Record) -> Result<Box<dyn FileEncoder>> {
        Ok(Box::new(LineEncoder(*self)))
    }
}

struct LineEncoder(Format);

impl FileEncoder for LineEncoder {
    fn write(&mut self, record: &Record, output: &mut Vec<u8>) -> Result<()> {
        self.0.write(record, output)
    }
}
