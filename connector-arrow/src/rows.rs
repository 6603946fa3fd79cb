//! The rows of one schema that have yet to become a record batch.

use std::{collections::HashSet, sync::Arc};

use arrow_array::RecordBatch;
use arrow_schema::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use connector_base::{Error, Record, Result};

use crate::{
    builder::{Allowance, Builder, least_width},
    origin,
    values::{Decoder, LONE_COLUMN, unfit},
};

const TOMBSTONE_COLUMN: &str = "_tombstone";
/// The most that a row may take before it has any text or items.
const WIDEST_ROW: usize = 4 << 20;

/// Which records some rows are for, and what becomes of their values.
pub(crate) enum Content {
    /// Any record, with its value as it is.
    Bytes,
    /// The records whose value is this `frame` and then a body.
    Decoded {
        frame: Vec<u8>,
        decoder: Box<dyn Decoder>,
    },
    /// The records with no value. These fields are null for them.
    Tombstones(Fields),
}

impl Content {
    fn fields(&self) -> Vec<FieldRef> {
        match self {
            Self::Bytes => vec![Field::new(LONE_COLUMN, DataType::Binary, true).into()],
            Self::Decoded { decoder, .. } => decoder.fields().to_vec(),
            Self::Tombstones(fields) => {
                let mut nullable: Vec<FieldRef> = Vec::new();
                for field in fields {
                    nullable.push(Field::clone(field).with_nullable(true).into());
                }
                nullable.push(Field::new(TOMBSTONE_COLUMN, DataType::Boolean, false).into());
                nullable
            }
        }
    }
}

pub(crate) struct Rows {
    content: Content,
    schema: SchemaRef,
    /// Those of the content, and then any of the origin.
    columns: Vec<Builder>,
    content_columns: usize,
    row_width: usize,
    count: usize,
    size: usize,
    /// The size of the last batch, for which the builders keep room.
    last_size: usize,
}

impl Rows {
    pub(crate) fn new(content: Content, has_origin: bool) -> Result<Self> {
        let mut fields = content.fields();
        let content_columns = fields.len();
        if has_origin {
            fields.extend(origin::fields().iter().cloned());
        }
        let fields = Fields::from(fields);
        let mut names = HashSet::new();
        if let Some(again) = fields.iter().find(|field| !names.insert(field.name())) {
            return Err(unfit(format!(
                "two columns would be called {}",
                again.name()
            )));
        }
        let row_width = least_width(&DataType::Struct(fields.clone()));
        if row_width > WIDEST_ROW {
            return Err(unfit(format!(
                "each row would take over {WIDEST_ROW} bytes"
            )));
        }
        Ok(Self {
            content,
            columns: Builder::of_each(&fields),
            schema: Arc::new(Schema::new(fields.clone())),
            content_columns,
            row_width,
            count: 0,
            size: 0,
            last_size: 0,
        })
    }

    pub(crate) fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub(crate) fn count(&self) -> usize {
        self.count
    }

    /// The columns that have no parts, in the order of Parquet's columns.
    pub(crate) fn leaves(&self) -> Vec<&Builder> {
        let mut leaves = Vec::new();
        for column in &self.columns {
            column.add_leaves(&mut leaves);
        }
        leaves
    }

    /// About what the rows take in memory.
    pub(crate) fn size(&self) -> usize {
        self.size
    }

    /// About what the builders take.
    pub(crate) fn memory(&self) -> usize {
        self.size.max(self.last_size)
    }

    #[inline]
    pub(crate) fn fits(&self, record: &Record) -> bool {
        match (&self.content, record.value()) {
            (Content::Bytes, _) | (Content::Tombstones(_), None) => true,
            (Content::Decoded { frame, .. }, Some(value)) => value.starts_with(frame),
            _ => false,
        }
    }

    /// Adds a record that [fits](Self::fits). After an error, the rows are as they were.
    #[inline]
    pub(crate) fn push(&mut self, record: &Record) -> Result<()> {
        let mut allowance = Allowance::new(record.size())?;
        if let Err(error) = self.fill(record, &mut allowance) {
            for column in &mut self.columns {
                column.truncate(self.count);
            }
            return Err(error);
        }
        self.count += 1;
        self.size += self.row_width + allowance.spent();
        Ok(())
    }

    #[inline]
    fn fill(&mut self, record: &Record, allowance: &mut Allowance) -> Result<()> {
        debug_assert!(self.fits(record));
        let value = record.value().map(|value| &value[..]);
        let (columns, origin_columns) = self.columns.split_at_mut(self.content_columns);
        match &mut self.content {
            Content::Bytes => origin::push_bytes(&mut columns[0], value),
            Content::Decoded { frame, decoder } => {
                let body = &value.unwrap_or_default()[frame.len()..];
                decoder.decode(body, columns, allowance)?;
            }
            Content::Tombstones(fields) => {
                columns[..fields.len()]
                    .iter_mut()
                    .for_each(Builder::push_null);
                columns[fields.len()].push_flag(true);
            }
        }
        if origin_columns.is_empty() {
            return Ok(());
        }
        origin::push(record, origin_columns, allowance)
    }

    /// Gives the rows so far, and starts again with none.
    pub(crate) fn finish(&mut self) -> Result<RecordBatch> {
        self.count = 0;
        self.last_size = std::mem::take(&mut self.size);
        let mut arrays = Vec::with_capacity(self.columns.len());
        for column in &mut self.columns {
            arrays.push(column.finish().map_err(Error::other)?);
        }
        RecordBatch::try_new(self.schema.clone(), arrays).map_err(Error::other)
    }
}
