//! A column that is being built, and from which a half-written row can be taken back.
//!
//! Arrow's own builders and decoders can't do that, so one bad record would spoil their whole batch.

use std::{mem, sync::Arc};

use arrow_array::{
    ArrayRef, BinaryArray, BooleanArray, FixedSizeBinaryArray, ListArray, MapArray, NullArray,
    PrimitiveArray, StringArray, StructArray, downcast_primitive,
};
use arrow_buffer::{
    ArrowNativeType, BooleanBufferBuilder, Buffer, MutableBuffer, NullBuffer, OffsetBuffer,
};
use arrow_schema::{ArrowError, DataType, Field, Fields, TimeUnit};
use connector_base::{Error, ErrorKind, Result};

/// What a record's columns may take in memory: this much for each of its bytes, within these limits.
const GROWTH: usize = 64;
const LEAST_ALLOWANCE: usize = 4 << 20;
const MOST_ALLOWANCE: usize = 512 << 20;
/// What a null, an offset or a flag is counted as.
const ENTRY: usize = 4;

/// How much more one record may add to its columns. An item of a list can take no bytes of the record
/// and many of memory, so the record's length is no bound.
pub(crate) struct Allowance {
    limit: usize,
    spent: usize,
}

impl Allowance {
    /// For a value of this `length`, which is spent at once.
    #[inline]
    pub(crate) fn new(length: usize) -> Result<Self> {
        let limit = length
            .saturating_mul(GROWTH)
            .clamp(LEAST_ALLOWANCE, MOST_ALLOWANCE);
        let mut allowance = Self { limit, spent: 0 };
        allowance.spend(length)?;
        Ok(allowance)
    }

    #[inline]
    pub(crate) fn spend(&mut self, bytes: usize) -> Result<()> {
        self.spent = self.spent.saturating_add(bytes);
        if self.spent > self.limit {
            return Err(self.exceeded());
        }
        Ok(())
    }

    pub(crate) fn spent(&self) -> usize {
        self.spent
    }

    #[cold]
    fn exceeded(&self) -> Error {
        let message = format!("its columns would take more than {} bytes", self.limit);
        Error::new(ErrorKind::TooLarge, message)
    }
}

pub(crate) fn timestamp(unit: TimeUnit) -> DataType {
    DataType::Timestamp(unit, Some("+00:00".into()))
}

// The inner fields have the names that Parquet's specification gives them.
pub(crate) fn list(item: DataType, is_nullable: bool) -> DataType {
    DataType::List(Arc::new(Field::new("element", item, is_nullable)))
}

pub(crate) fn map(key: DataType, value: DataType, is_nullable: bool) -> DataType {
    let entry = vec![
        Field::new("key", key, false),
        Field::new("value", value, is_nullable),
    ];
    let entries = Field::new("key_value", DataType::Struct(entry.into()), false);
    DataType::Map(Arc::new(entries), false)
}

/// About what a row of this type takes in memory if all its texts and lists are empty.
pub(crate) fn least_width(data_type: &DataType) -> usize {
    match data_type {
        DataType::Struct(fields) => fields.iter().fold(ENTRY, |sum, field| {
            sum.saturating_add(least_width(field.data_type()))
        }),
        DataType::FixedSizeBinary(size) => ENTRY + *size as usize,
        other => ENTRY + other.primitive_width().unwrap_or(0),
    }
}

/// Its methods must be called for its type: the decoders derive both from one schema.
pub(crate) struct Builder {
    data_type: DataType,
    /// The rows that are null, in order. A row that isn't costs nothing here.
    nulls: Vec<u32>,
    values: Values,
}

enum Values {
    Null(usize),
    Boolean(BooleanBufferBuilder),
    Fixed {
        width: usize,
        data: MutableBuffer,
    },
    Bytes {
        offsets: Vec<i32>,
        data: Vec<u8>,
    },
    /// A list, or a map, whose items are its entries.
    List {
        offsets: Vec<i32>,
        items: Box<Builder>,
        item_width: usize,
    },
    /// It has at least one field, since Parquet can't hold a struct with none.
    Struct(Vec<Builder>),
}

#[cold]
fn wrong_type() -> ! {
    unreachable!("a column was given a value of another type")
}

impl Builder {
    pub(crate) fn new(data_type: &DataType) -> Self {
        let fixed = |width| Values::Fixed {
            width,
            data: MutableBuffer::new(0),
        };
        let values = match data_type {
            DataType::Null => Values::Null(0),
            DataType::Boolean => Values::Boolean(BooleanBufferBuilder::new(0)),
            DataType::Utf8 | DataType::Binary => Values::Bytes {
                offsets: vec![0],
                data: Vec::new(),
            },
            DataType::List(item) | DataType::Map(item, _) => Values::List {
                offsets: vec![0],
                items: Box::new(Self::new(item.data_type())),
                item_width: least_width(item.data_type()),
            },
            DataType::Struct(fields) => Values::Struct(Self::of_each(fields)),
            DataType::FixedSizeBinary(size) => fixed(*size as usize),
            other => fixed(other.primitive_width().unwrap_or_else(|| wrong_type())),
        };
        Self {
            data_type: data_type.clone(),
            nulls: Vec::new(),
            values,
        }
    }

    pub(crate) fn of_each(fields: &Fields) -> Vec<Self> {
        fields
            .iter()
            .map(|field| Self::new(field.data_type()))
            .collect()
    }

    #[cfg(feature = "protobuf")]
    pub(crate) fn data_type(&self) -> &DataType {
        &self.data_type
    }

    fn len(&self) -> usize {
        match &self.values {
            Values::Null(rows) => *rows,
            Values::Boolean(flags) => flags.len(),
            Values::Fixed { width, data } => data.len() / width,
            Values::Bytes { offsets, .. } | Values::List { offsets, .. } => offsets.len() - 1,
            Values::Struct(fields) => fields[0].len(),
        }
    }

    #[inline]
    pub(crate) fn push_flag(&mut self, flag: bool) {
        let Values::Boolean(flags) = &mut self.values else {
            wrong_type()
        };
        flags.append(flag);
    }

    #[inline]
    pub(crate) fn push_number<T: ArrowNativeType>(&mut self, number: T) {
        let Values::Fixed { width, data } = &mut self.values else {
            wrong_type()
        };
        debug_assert_eq!(*width, size_of::<T>());
        data.push(number);
    }

    /// For text, which must be UTF-8, or for binary of any or a fixed length.
    #[inline(always)]
    pub(crate) fn push_bytes(&mut self, bytes: &[u8]) {
        match &mut self.values {
            Values::Bytes { offsets, data } => {
                data.extend_from_slice(bytes);
                // The allowance and the size of a batch keep this far below the limit.
                offsets.push(data.len() as i32);
            }
            Values::Fixed { width, data } if *width == bytes.len() => data.extend_from_slice(bytes),
            _ => wrong_type(),
        }
    }

    pub(crate) fn push_null(&mut self) {
        if !matches!(self.values, Values::Null(_)) {
            self.nulls.push(self.len() as u32);
        }
        self.push_filler();
    }

    /// Adds what stands in the place of a null.
    fn push_filler(&mut self) {
        match &mut self.values {
            Values::Null(rows) => *rows += 1,
            Values::Boolean(flags) => flags.append(false),
            Values::Fixed { width, data } => data.extend_zeros(*width),
            Values::Bytes { offsets, .. } | Values::List { offsets, .. } => {
                offsets.push(offsets[offsets.len() - 1]);
            }
            Values::Struct(fields) => fields.iter_mut().for_each(Self::push_filler),
        }
    }

    /// A struct's fields. A row is one value in each.
    #[inline]
    pub(crate) fn fields(&mut self) -> &mut [Self] {
        let Values::Struct(fields) = &mut self.values else {
            wrong_type()
        };
        fields
    }

    /// Where the next item of a list, or entry of a map, goes.
    #[inline]
    pub(crate) fn next_item(&mut self, allowance: &mut Allowance) -> Result<&mut Self> {
        let Values::List {
            items, item_width, ..
        } = &mut self.values
        else {
            wrong_type()
        };
        allowance.spend(*item_width)?;
        Ok(items)
    }

    /// Makes a row of the items since the last one.
    pub(crate) fn end_items(&mut self) {
        let Values::List { offsets, items, .. } = &mut self.values else {
            wrong_type()
        };
        offsets.push(items.len() as i32);
    }

    /// Adds the columns that have no parts to `leaves`, in the order of Parquet's columns.
    pub(crate) fn add_leaves<'a>(&'a self, leaves: &mut Vec<&'a Self>) {
        match &self.values {
            Values::List { items, .. } => items.add_leaves(leaves),
            Values::Struct(fields) => {
                for field in fields {
                    field.add_leaves(leaves);
                }
            }
            _ => leaves.push(self),
        }
    }

    /// The bytes of up to `most` numbers or texts. A column of another kind gives none.
    pub(crate) fn first_values(&self, most: usize) -> Vec<&[u8]> {
        match &self.values {
            Values::Fixed { width, data } => data.chunks(*width).take(most).collect(),
            Values::Bytes { offsets, data } => {
                let ends = offsets.windows(2).take(most);
                ends.map(|ends| &data[ends[0] as usize..ends[1] as usize])
                    .collect()
            }
            _ => Vec::new(),
        }
    }

    /// Takes back all but the first `rows`, and any part of a row.
    pub(crate) fn truncate(&mut self, rows: usize) {
        while self.nulls.last().is_some_and(|row| *row as usize >= rows) {
            self.nulls.pop();
        }
        match &mut self.values {
            Values::Null(count) => *count = rows,
            Values::Boolean(flags) => flags.truncate(rows),
            Values::Fixed { width, data } => data.truncate(rows * *width),
            Values::Bytes { offsets, data } => {
                offsets.truncate(rows + 1);
                data.truncate(offsets[rows] as usize);
            }
            Values::List { offsets, items, .. } => {
                offsets.truncate(rows + 1);
                items.truncate(offsets[rows] as usize);
            }
            Values::Struct(fields) => fields.iter_mut().for_each(|field| field.truncate(rows)),
        }
    }

    /// Gives the rows so far, and starts again with room for as many.
    pub(crate) fn finish(&mut self) -> Result<ArrayRef, ArrowError> {
        let nulls = self.take_nulls();
        let data_type = &self.data_type;
        Ok(match (&mut self.values, data_type) {
            (Values::Null(rows), _) => Arc::new(NullArray::new(mem::take(rows))),
            (Values::Boolean(flags), _) => Arc::new(BooleanArray::new(flags.finish(), nulls)),
            (Values::Fixed { data, .. }, _) => {
                let next = MutableBuffer::new(data.len());
                fixed_array(data_type, mem::replace(data, next).into(), nulls)?
            }
            (Values::Bytes { offsets, data }, _) => {
                let offsets = take_offsets(offsets);
                let next = Vec::with_capacity(data.len());
                let data = Buffer::from_vec(mem::replace(data, next));
                if *data_type == DataType::Utf8 {
                    Arc::new(StringArray::try_new(offsets, data, nulls)?)
                } else {
                    Arc::new(BinaryArray::try_new(offsets, data, nulls)?)
                }
            }
            (Values::List { offsets, items, .. }, DataType::List(item)) => {
                let offsets = take_offsets(offsets);
                Arc::new(ListArray::try_new(
                    item.clone(),
                    offsets,
                    items.finish()?,
                    nulls,
                )?)
            }
            (Values::List { offsets, items, .. }, DataType::Map(entry, _)) => {
                let offsets = take_offsets(offsets);
                let entries = items.finish_struct(None)?;
                Arc::new(MapArray::try_new(
                    entry.clone(),
                    offsets,
                    entries,
                    nulls,
                    false,
                )?)
            }
            _ => return Ok(Arc::new(self.finish_struct(nulls)?)),
        })
    }

    fn finish_struct(&mut self, nulls: Option<NullBuffer>) -> Result<StructArray, ArrowError> {
        let arrays = self.fields().iter_mut().map(Self::finish);
        let arrays = arrays.collect::<Result<Vec<_>, _>>()?;
        let DataType::Struct(fields) = &self.data_type else {
            wrong_type()
        };
        StructArray::try_new(fields.clone(), arrays, nulls)
    }

    fn take_nulls(&mut self) -> Option<NullBuffer> {
        if self.nulls.is_empty() {
            return None;
        }
        let mut valid = BooleanBufferBuilder::new(self.len());
        valid.append_n(self.len(), true);
        for row in self.nulls.drain(..) {
            valid.set_bit(row as usize, false);
        }
        Some(NullBuffer::new(valid.finish()))
    }
}

fn take_offsets(offsets: &mut Vec<i32>) -> OffsetBuffer<i32> {
    let mut next = Vec::with_capacity(offsets.len());
    next.push(0);
    OffsetBuffer::new(mem::replace(offsets, next).into())
}

fn fixed_array(
    data_type: &DataType,
    data: Buffer,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef, ArrowError> {
    macro_rules! primitive {
        ($kind:ty) => {{
            let array = PrimitiveArray::<$kind>::try_new(data.into(), nulls)?;
            Ok(Arc::new(array.with_data_type(data_type.clone())))
        }};
    }
    downcast_primitive! {
        data_type => (primitive),
        DataType::FixedSizeBinary(size) => {
            Ok(Arc::new(FixedSizeBinaryArray::try_new(*size, data, nulls)?))
        }
        _ => wrong_type(),
    }
}
