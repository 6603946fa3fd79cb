//! A reader whose records come as record batches.

use std::{collections::VecDeque, fmt, mem};

use arrow_array::RecordBatch;
use connector_base::{
    Error, ErrorKind, Record, Result, SourceReader, Timestamp, retry::through_outage,
    source::Snapshot,
};
use futures::Stream;

use crate::{Columns, rows::Rows};

/// How many schemas' builders are kept for use again.
const MOST_SCHEMAS: usize = 16;
/// A batch ends once its columns take about this much.
const LARGEST_BATCH: usize = 64 << 20;

/// One of a reader's batches as Arrow's. It may have no rows.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Batches {
    /// The records in order. A new batch begins wherever the schema changes.
    pub batches: Vec<RecordBatch>,
    /// The watermark that holds once all those are processed, if it has moved.
    pub watermark: Option<Timestamp>,
    /// The records that have no row, each with its cause, if they are
    /// [kept](ArrowReader::keep_bad_records).
    pub bad_records: Vec<(Record, Error)>,
}

/// Reads any sources as Arrow record batches, each of at most the reader's batch size.
pub struct ArrowReader {
    reader: SourceReader,
    columns: Columns,
    keeps_bad_records: bool,
    /// The last is the one in use, and only it may have rows.
    rows: Vec<Rows>,
    /// What the reader has handed out and this hasn't, so that a call can be cancelled.
    unconverted: VecDeque<Record>,
    converted: Batches,
}

impl ArrowReader {
    /// Gives the records of `reader` as rows with these `columns`.
    pub fn new(reader: SourceReader, columns: Columns) -> Self {
        Self {
            reader,
            columns,
            keeps_bad_records: false,
            rows: Vec::new(),
            unconverted: VecDeque::new(),
            converted: Batches::default(),
        }
    }

    /// Whether a bad record goes to [`Batches::bad_records`], in place of an error. Default: no.
    #[must_use]
    pub fn keep_bad_records(mut self, keep: bool) -> Self {
        self.keeps_bad_records = keep;
        self
    }

    /// The next batches, or `None` at the end of the input. It waits out an outage of the registry,
    /// and is cancel-safe.
    pub async fn next(&mut self) -> Result<Option<Batches>> {
        if self.unconverted.is_empty() {
            let Some(batch) = self.reader.next().await? else {
                return Ok(None);
            };
            self.converted.watermark = batch.watermark();
            self.unconverted = batch.into_records().into();
        }
        while !self.unconverted.is_empty() {
            let pushed = match self.choose_rows().await {
                Ok(()) => self.push(),
                Err(error) => Err(error),
            };
            match pushed {
                Ok(()) => drop(self.unconverted.pop_front()),
                Err(error) if self.keeps_bad_records && error.kind().is_record_fault() => {
                    let record = self.unconverted.pop_front();
                    self.converted
                        .bad_records
                        .extend(record.map(|record| (record, error)));
                }
                Err(error) => return Err(self.unconverted[0].locate(error)),
            }
        }
        self.end_batch()?;
        Ok(Some(mem::take(&mut self.converted)))
    }

    /// The positions after all that [`next`](Self::next) has given. It is refused after a call that
    /// failed or was cancelled in the middle of a batch, until one has succeeded.
    pub fn snapshot(&mut self) -> Result<Snapshot> {
        if !self.unconverted.is_empty() {
            let message = "some records have been read and not yet given: call `next` first";
            return Err(Error::new(ErrorKind::Config, message));
        }
        self.reader.snapshot()
    }

    /// The reader, for its status and commits. Take snapshots [here](Self::snapshot).
    pub fn reader(&mut self) -> &mut SourceReader {
        &mut self.reader
    }

    /// As [`SourceReader::close`].
    pub async fn close(self) {
        self.reader.close().await;
    }

    /// All that [`next`](Self::next) gives, up to its first error.
    pub fn into_stream(self) -> impl Stream<Item = Result<Batches>> + Send {
        futures::stream::try_unfold(self, |mut reader| async move {
            let batches = reader.next().await?;
            Ok::<_, Error>(batches.map(|batches| (batches, reader)))
        })
    }

    /// Makes the last of `rows` one that the next record fits, and that has room for it.
    async fn choose_rows(&mut self) -> Result<()> {
        let fitting = self
            .rows
            .iter()
            .rposition(|rows| rows.fits(&self.unconverted[0]));
        let rows = match fitting {
            Some(last) if last + 1 == self.rows.len() && self.rows[last].size() < LARGEST_BATCH => {
                return Ok(());
            }
            Some(index) => {
                self.end_batch()?;
                self.rows.remove(index)
            }
            None => {
                let rows = new_rows(&self.columns, &self.unconverted).await?;
                self.end_batch()?;
                rows
            }
        };
        if self.rows.len() == MOST_SCHEMAS {
            self.rows.remove(0);
        }
        self.rows.push(rows);
        Ok(())
    }

    fn push(&mut self) -> Result<()> {
        let rows = self.rows.last_mut().expect("rows have been chosen");
        rows.push(&self.unconverted[0])
    }

    fn end_batch(&mut self) -> Result<()> {
        if let Some(rows) = self.rows.last_mut().filter(|rows| rows.count() > 0) {
            self.converted.batches.push(rows.finish()?);
        }
        Ok(())
    }
}

/// Empty rows for the first of `records`. If the registry lacks its id, the others may show that
/// this is the fault of that record, and not of the registry.
async fn new_rows(columns: &Columns, records: &VecDeque<Record>) -> Result<Rows> {
    const WHAT: &str = "a request for a schema";
    match through_outage(WHAT, || columns.rows_for(&records[0])).await {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        made => return made,
    }
    let all = Vec::from_iter(records);
    through_outage(WHAT, || columns.preview(&all)).await?;
    through_outage(WHAT, || columns.rows_for(&records[0])).await
}

impl fmt::Debug for ArrowReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ArrowReader")
            .field("reader", &self.reader)
            .field("columns", &self.columns)
            .finish_non_exhaustive()
    }
}
