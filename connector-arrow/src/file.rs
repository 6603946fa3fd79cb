//! Parquet as a format of rolling files.

use std::{mem, sync::Arc};

use connector_base::{ByteSize, Error, ErrorKind, Record, Result, async_trait};
use connector_file::{FileEncoder, RollingFormat};
use parquet::{
    arrow::{ArrowSchemaConverter, ArrowWriter, arrow_writer::ArrowWriterOptions},
    basic::{self, ZstdLevel},
    file::{
        metadata::{FileMetaData, ParquetMetaData, ParquetMetaDataWriter, RowGroupMetaData},
        properties::DEFAULT_CREATED_BY,
    },
    schema::types::SchemaDescPtr,
};

use crate::{Columns, encoding, rows::Rows};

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

impl Compression {
    fn codec(self) -> basic::Compression {
        match self {
            Self::Snappy => basic::Compression::SNAPPY,
            Self::Zstd => basic::Compression::ZSTD(ZstdLevel::default()),
            Self::None => basic::Compression::UNCOMPRESSED,
        }
    }
}

/// Parquet, as the [format](crate::RollingSink::format) of a [`RollingSink`](crate::RollingSink).
///
/// Each version of a schema gets files of its own. A file gets a new row group at each checkpoint.
/// A column has a dictionary, unless the file's first thousands of rows show that it rarely repeats.
/// Each row group has the least and greatest value of every column that is not in a list or a map.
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
            row_group_size: ByteSize::mib(8),
        }
    }

    /// Default: [`Compression::Snappy`].
    #[must_use]
    pub fn compression(mut self, compression: Compression) -> Self {
        self.compression = compression;
        self
    }

    /// Ends a row group once it takes this much memory, in which it is held compressed. The sink's
    /// [memory](crate::RollingSink::memory) may end it sooner. Default: 8 MiB.
    #[must_use]
    pub fn row_group_size(mut self, size: ByteSize) -> Self {
        self.row_group_size = size;
        self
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
        Ok(Box::new(Encoder {
            rows,
            writer: None,
            schema: Arc::new(schema),
            compression: self.compression,
            row_group_size: self.row_group_size,
            row_group_length: 0,
        }))
    }
}

struct Encoder {
    rows: Rows,
    /// It is made for the first batch of rows, which decides the columns' encodings. It is never
    /// closed: its output is taken as it comes, and the footer is made here.
    writer: Option<ArrowWriter<Vec<u8>>>,
    schema: SchemaDescPtr,
    compression: Compression,
    row_group_size: ByteSize,
    /// About how long the row group in the writer will be.
    row_group_length: usize,
}

impl Encoder {
    fn new_writer(&self) -> Result<ArrowWriter<Vec<u8>>> {
        let codec = self.compression.codec();
        let properties = encoding::properties(&self.schema, &self.rows.leaves(), codec);
        let options = ArrowWriterOptions::new()
            .with_properties(properties)
            .with_parquet_schema((*self.schema).clone())
            .with_skip_arrow_metadata(true);
        ArrowWriter::try_new_with_options(Vec::new(), self.rows.schema().clone(), options)
            .map_err(failed)
    }

    fn write_rows(&mut self, ends_row_group: bool, output: &mut Vec<u8>) -> Result<()> {
        let writer = match &mut self.writer {
            Some(writer) => writer,
            None => self.writer.insert(self.new_writer()?),
        };
        if self.rows.count() > 0 {
            writer.write(&self.rows.finish()?).map_err(failed)?;
        }
        if ends_row_group || writer.memory_size() as u64 >= self.row_group_size.as_u64() {
            let length = writer.in_progress_size();
            writer.inner_mut().reserve(length);
            writer.flush().map_err(failed)?;
        }
        self.row_group_length = writer.in_progress_size();
        writer.sync()?;
        let written = mem::take(writer.inner_mut());
        // A row group is large, so it is copied only if other bytes wait before it.
        if output.is_empty() {
            *output = written;
        } else {
            output.extend_from_slice(&written);
        }
        Ok(())
    }

    fn row_groups(&self) -> &[RowGroupMetaData] {
        let writer = self.writer.as_ref();
        writer.map_or(&[], ArrowWriter::flushed_row_groups)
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
        let row_groups = self.row_groups().to_vec();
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
        let chunks = self.row_groups().len() * self.schema.num_columns();
        let row_group = self.writer.as_ref().map_or(0, ArrowWriter::memory_size);
        self.rows.memory() + row_group + chunks * CHUNK_METADATA
    }
}

fn failed(cause: parquet::errors::ParquetError) -> Error {
    Error::new(ErrorKind::Other, "can't write Parquet").with_source(cause)
}
