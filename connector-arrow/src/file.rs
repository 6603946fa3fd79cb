//! Parquet as a format of rolling files.

use std::sync::Arc;

use connector_base::{ByteSize, Error, ErrorKind, Record, Result, async_trait};
use connector_file::{FileEncoder, RollingFormat};
use parquet::{
    arrow::{ArrowSchemaConverter, ArrowWriter, arrow_writer::ArrowWriterOptions},
    basic::{self, ZstdLevel},
    file::{
        metadata::{FileMetaData, ParquetMetaData, ParquetMetaDataWriter},
        properties::{DEFAULT_CREATED_BY, EnabledStatistics, WriterProperties},
    },
    schema::types::SchemaDescPtr,
};

use crate::{Columns, rows::Rows};

/// Rows go to Parquet's encoders in batches that are still in the processor's cache.
const BATCH_ROWS: usize = 4096;
const BATCH_SIZE: usize = 512 << 10;
/// About what the writer keeps for each column of each row group that it has written.
const CHUNK_METADATA: usize = 512;

/// How the pages of a Parquet file are compressed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// Quick, and known to every reader.
    #[default]
    Snappy,
    /// Smaller files, for more CPU.
    Zstd,
    /// No compression.
    None,
}

/// Parquet, as the [format](crate::RollingSink::format) of a [`RollingSink`](crate::RollingSink).
///
/// Each version of a schema gets files of its own. A file gets a new row group at each checkpoint.
#[derive(Debug, Clone)]
pub struct Parquet {
    columns: Columns,
    compression: Compression,
    row_group_size: ByteSize,
}

impl Parquet {
    /// Files with these columns.
    pub fn new(columns: Columns) -> Self {
        Self {
            columns,
            compression: Compression::default(),
            row_group_size: ByteSize::mib(16),
        }
    }

    /// Default: [`Compression::Snappy`].
    #[must_use]
    pub fn compression(mut self, compression: Compression) -> Self {
        self.compression = compression;
        self
    }

    /// Ends a row group once it takes this much memory, in which it is held compressed. The sink's
    /// [memory](crate::RollingSink::memory) may end it sooner. Default: 16 MiB.
    #[must_use]
    pub fn row_group_size(mut self, size: ByteSize) -> Self {
        self.row_group_size = size;
        self
    }

    fn properties(&self) -> WriterProperties {
        let compression = match self.compression {
            Compression::Snappy => basic::Compression::SNAPPY,
            Compression::Zstd => basic::Compression::ZSTD(ZstdLevel::default()),
            Compression::None => basic::Compression::UNCOMPRESSED,
        };
        // The writer gives the index of pages only when it is closed, and a trailer is needed sooner.
        WriterProperties::builder()
            .set_compression(compression)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true)
            .build()
    }
}

#[async_trait]
impl RollingFormat for Parquet {
    fn extension(&self) -> &str {
        "parquet"
    }

    async fn preview(&self, records: &[&Record]) -> Result<()> {
        self.columns.preview(records).await
    }

    async fn encoder(&self, first: &Record) -> Result<Box<dyn FileEncoder>> {
        let rows = self.columns.rows_for(first).await?;
        let schema = ArrowSchemaConverter::new()
            .convert(rows.schema())
            .map_err(failed)?;
        let options = ArrowWriterOptions::new()
            .with_properties(self.properties())
            .with_parquet_schema(schema.clone())
            .with_skip_arrow_metadata(true);
        let writer = ArrowWriter::try_new_with_options(Vec::new(), rows.schema().clone(), options);
        Ok(Box::new(Encoder {
            rows,
            writer: writer.map_err(failed)?,
            schema: Arc::new(schema),
            row_group_size: self.row_group_size,
            row_group_length: 0,
        }))
    }
}

struct Encoder {
    rows: Rows,
    /// It is never closed. Its output is taken as it comes, and the footer is made here.
    writer: ArrowWriter<Vec<u8>>,
    schema: SchemaDescPtr,
    row_group_size: ByteSize,
    /// About how long the row group in the writer will be.
    row_group_length: usize,
}

impl Encoder {
    fn write_rows(&mut self, ends_row_group: bool, output: &mut Vec<u8>) -> Result<()> {
        if self.rows.count() > 0 {
            self.writer.write(&self.rows.finish()?).map_err(failed)?;
        }
        if ends_row_group || self.writer.memory_size() as u64 >= self.row_group_size.as_u64() {
            self.writer.flush().map_err(failed)?;
        }
        self.row_group_length = self.writer.in_progress_size();
        self.writer.sync()?;
        let written = std::mem::take(self.writer.inner_mut());
        output.extend_from_slice(&written);
        Ok(())
    }
}

impl FileEncoder for Encoder {
    fn fits(&self, record: &Record) -> bool {
        self.rows.fits(record)
    }

    fn write(&mut self, record: &Record, output: &mut Vec<u8>) -> Result<()> {
        self.rows.push(record)?;
        if self.rows.count() < BATCH_ROWS && self.rows.size() < BATCH_SIZE {
            return Ok(());
        }
        self.write_rows(false, output)
    }

    fn flush(&mut self, output: &mut Vec<u8>) -> Result<()> {
        self.write_rows(true, output)
    }

    fn trailer(&self) -> Result<Vec<u8>> {
        let row_groups = self.writer.flushed_row_groups().to_vec();
        let rows = row_groups.iter().map(|group| group.num_rows()).sum();
        let created_by = Some(DEFAULT_CREATED_BY.to_owned());
        let file = FileMetaData::new(1, rows, created_by, None, self.schema.clone(), None);
        let metadata = ParquetMetaData::new(file, row_groups);
        let mut footer = Vec::new();
        ParquetMetaDataWriter::new(&mut footer, &metadata)
            .finish()
            .map_err(failed)?;
        Ok(footer)
    }

    fn unflushed_size(&self) -> usize {
        // Rows shrink to about a quarter as they are encoded and compressed.
        self.row_group_length + self.rows.size() / 4
    }

    fn memory(&self) -> usize {
        let chunks = self.writer.flushed_row_groups().len() * self.schema.num_columns();
        self.rows.memory() + self.writer.memory_size() + chunks * CHUNK_METADATA
    }
}

fn failed(cause: parquet::errors::ParquetError) -> Error {
    Error::new(ErrorKind::Other, "can't write Parquet").with_source(cause)
}
