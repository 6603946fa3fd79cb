//! Avro's binary encoding, decoded straight into columns in one pass that also checks it.

use arrow_array::types::{Decimal128Type, Decimal256Type, DecimalType};
use arrow_buffer::i256;
use arrow_schema::Fields;
use connector_base::{Error, Result};
use connector_schema::Schema;

use super::{
    Decoder,
    avro_schema::{self, Shape, is_narrow},
    in_field, invalid,
};
use crate::builder::{Allowance, Builder};

pub(crate) struct Avro {
    members: Vec<(String, Shape)>,
}

impl Avro {
    pub(crate) fn new(schema: &Schema) -> Result<Self> {
        let members = avro_schema::columns(schema.text())?;
        Ok(Self { members })
    }
}

impl Decoder for Avro {
    fn fields(&self) -> Fields {
        avro_schema::fields(&self.members)
    }

    fn decode(
        &mut self,
        body: &[u8],
        columns: &mut [Builder],
        allowance: &mut Allowance,
    ) -> Result<()> {
        let mut input = Input {
            rest: body,
            allowance,
        };
        input.members(&self.members, columns)?;
        match input.rest.len() {
            0 => Ok(()),
            left => Err(invalid(format!(
                "{left} bytes are left over after the Avro value"
            ))),
        }
    }
}

/// JSON goes by way of Avro, so that it follows the same rules here as on its way to a topic.
pub(crate) struct JsonAsAvro {
    schema: Schema,
    avro: Avro,
    encoded: Vec<u8>,
}

impl JsonAsAvro {
    pub(crate) fn new(schema: &Schema) -> Result<Self> {
        Ok(Self {
            schema: schema.clone(),
            avro: Avro::new(schema)?,
            encoded: Vec::new(),
        })
    }
}

impl Decoder for JsonAsAvro {
    fn fields(&self) -> Fields {
        self.avro.fields()
    }

    fn decode(
        &mut self,
        json: &[u8],
        columns: &mut [Builder],
        allowance: &mut Allowance,
    ) -> Result<()> {
        self.encoded.clear();
        self.schema.from_json(json, &mut self.encoded)?;
        // The fields' defaults may have made it longer than the JSON.
        allowance.spend(self.encoded.len().saturating_sub(json.len()))?;
        self.avro.decode(&self.encoded, columns, allowance)
    }
}

struct Input<'a, 'b> {
    rest: &'a [u8],
    allowance: &'b mut Allowance,
}

impl<'a> Input<'a, '_> {
    fn members(&mut self, members: &[(String, Shape)], columns: &mut [Builder]) -> Result<()> {
        for ((name, shape), column) in members.iter().zip(columns) {
            self.value(shape, column)
                .map_err(|error| in_field(error, name))?;
        }
        Ok(())
    }

    /// The commonest shapes are dealt with here, within the loop over a record's fields or a list's
    /// items. Each other shape costs a call.
    #[inline(always)]
    fn value(&mut self, mut shape: &Shape, column: &mut Builder) -> Result<()> {
        if let Shape::Optional { null, value } = shape {
            if self.branch(*null, 1)?.is_none() {
                column.push_null();
                return Ok(());
            }
            shape = value;
        }
        match shape {
            Shape::Long(_) => column.push_number(self.long()?),
            Shape::Int(_) => column.push_number(self.int()?),
            Shape::String => column.push_bytes(self.text()?),
            Shape::Double => column.push_number(f64::from_le_bytes(self.array()?)),
            Shape::Enum(symbols) => {
                let symbol = &symbols[self.index(symbols.len(), "symbol")?];
                self.allowance.spend(symbol.len())?;
                column.push_bytes(symbol.as_bytes());
            }
            Shape::Decimal {
                size, precision, ..
            } => {
                let bytes = match size {
                    Some(size) => self.take(*size)?,
                    None => self.bytes()?,
                };
                push_decimal(bytes, *precision, column)?;
            }
            Shape::Array(item) => self.list(item, column)?,
            Shape::Record(members) => self.members(members, column.fields())?,
            _ => self.rare_value(shape, column)?,
        }
        Ok(())
    }

    #[inline(never)]
    fn rare_value(&mut self, shape: &Shape, column: &mut Builder) -> Result<()> {
        match shape {
            Shape::Long(_)
            | Shape::Int(_)
            | Shape::String
            | Shape::Double
            | Shape::Enum(_)
            | Shape::Decimal { .. }
            | Shape::Array(_)
            | Shape::Record(_)
            | Shape::Optional { .. } => self.value(shape, column)?,
            Shape::Null => column.push_null(),
            Shape::Boolean => match self.array::<1>()? {
                [flag @ (0 | 1)] => column.push_flag(flag == 1),
                [other] => return Err(invalid(format!("{other} is not a boolean"))),
            },
            Shape::Float => column.push_number(f32::from_le_bytes(self.array()?)),
            Shape::Bytes => column.push_bytes(self.bytes()?),
            Shape::Fixed(size) => column.push_bytes(self.take(*size)?),
            Shape::BigDecimal => column.push_bytes(self.big_decimal()?.as_bytes()),
            Shape::Uuid => column.push_bytes(uuid(self.array()?).as_bytes()),
            Shape::Duration => {
                for part in column.fields() {
                    part.push_number(i64::from(u32::from_le_bytes(self.array()?)));
                }
            }
            Shape::Map(value) => self.map(value, column)?,
            Shape::EmptyRecord => column.push_flag(true),
            Shape::Union { null, branches } => {
                let Some(chosen) = self.branch(*null, branches.len())? else {
                    column.push_null();
                    return Ok(());
                };
                for (index, member) in column.fields().iter_mut().enumerate() {
                    if index == chosen {
                        self.value(&branches[index].1, member)?;
                    } else {
                        member.push_null();
                    }
                }
            }
        }
        Ok(())
    }

    /// Which of the `count` branches beside null a union has, or `None` for null.
    #[inline(always)]
    fn branch(&mut self, null: Option<usize>, count: usize) -> Result<Option<usize>> {
        let index = self.index(count + usize::from(null.is_some()), "branch")?;
        Ok(match null {
            Some(null) if index == null => None,
            Some(null) if index > null => Some(index - 1),
            _ => Some(index),
        })
    }

    /// Reads the blocks of an array or a map. Nothing is reserved for the count that one claims.
    fn items(
        &mut self,
        column: &mut Builder,
        mut read: impl FnMut(&mut Self, &mut Builder) -> Result<()>,
    ) -> Result<()> {
        loop {
            let count = self.long()?;
            if count == 0 {
                column.end_items();
                return Ok(());
            }
            // A negative count is followed by the block's size in bytes.
            let size = if count < 0 { Some(self.long()?) } else { None };
            let length_before = self.rest.len();
            for _ in 0..count.unsigned_abs() {
                let next = column.next_item(self.allowance)?;
                read(self, next)?;
            }
            if size.is_some_and(|size| size != (length_before - self.rest.len()) as i64) {
                return Err(invalid("a block of items has another size than it claims"));
            }
        }
    }

    #[inline(never)]
    fn list(&mut self, item: &Shape, column: &mut Builder) -> Result<()> {
        self.items(column, |input, next| input.value(item, next))
    }

    fn map(&mut self, value: &Shape, column: &mut Builder) -> Result<()> {
        let mut keys = Vec::new();
        self.items(column, |input, entry| {
            let key = input.text()?;
            keys.push(key);
            let entry = entry.fields();
            entry[0].push_bytes(key);
            input.value(value, &mut entry[1])
        })?;
        // Some readers refuse a whole file that has such a map.
        keys.sort_unstable();
        match keys.windows(2).find(|pair| pair[0] == pair[1]) {
            Some(pair) => {
                let key = String::from_utf8_lossy(pair[0]);
                Err(invalid(format!("a map has the key \"{key:.80}\" twice")))
            }
            None => Ok(()),
        }
    }

    fn big_decimal(&mut self) -> Result<String> {
        let mut inner = Input {
            rest: self.bytes()?,
            allowance: &mut *self.allowance,
        };
        let unscaled = sign_extend(inner.bytes()?).map(i256::from_be_bytes);
        let unscaled = unscaled.ok_or_else(|| invalid("a decimal has more than 256 bits"))?;
        let exponent = -i64::from(inner.int()?);
        if !inner.rest.is_empty() {
            return Err(invalid("bytes are left over after a decimal"));
        }
        Ok(format!("{unscaled}E{exponent}"))
    }

    /// Most lengths, counts and indexes take one byte.
    #[inline(always)]
    fn long(&mut self) -> Result<i64> {
        if let [byte @ 0..0x80, rest @ ..] = self.rest {
            self.rest = rest;
            return Ok(from_zigzag(u64::from(*byte)));
        }
        self.long_of_any_length()
    }

    fn long_of_any_length(&mut self) -> Result<i64> {
        let mut zigzag = 0_u64;
        for (index, byte) in self.rest.iter().take(10).enumerate() {
            zigzag |= u64::from(byte & 0x7f) << (7 * index);
            if byte & 0x80 == 0 {
                if index == 9 && *byte > 1 {
                    break;
                }
                self.rest = &self.rest[index + 1..];
                return Ok(from_zigzag(zigzag));
            }
        }
        if self.rest.len() < 10 {
            return Err(cut_short());
        }
        Err(invalid("a number has more than 64 bits"))
    }

    #[inline]
    fn int(&mut self) -> Result<i32> {
        let long = self.long()?;
        i32::try_from(long).map_err(|_| invalid(format!("{long} is too large for an int")))
    }

    /// An index below `count`.
    #[inline(always)]
    fn index(&mut self, count: usize, what: &str) -> Result<usize> {
        let index = self.long()?;
        match usize::try_from(index) {
            Ok(index) if index < count => Ok(index),
            _ => Err(invalid(format!("the schema has no {what} number {index}"))),
        }
    }

    #[inline]
    fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..length).ok_or_else(cut_short)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (bytes, rest) = self.rest.split_first_chunk::<N>().ok_or_else(cut_short)?;
        self.rest = rest;
        Ok(*bytes)
    }

    #[inline(always)]
    fn bytes(&mut self) -> Result<&'a [u8]> {
        let claimed = self.long()?;
        match usize::try_from(claimed) {
            Ok(length) if length <= self.rest.len() => self.take(length),
            _ => Err(invalid(format!(
                "it claims a length of {claimed}, and {} bytes are left",
                self.rest.len()
            ))),
        }
    }

    #[inline(always)]
    fn text(&mut self) -> Result<&'a [u8]> {
        let bytes = self.bytes()?;
        if bytes.is_ascii() || str::from_utf8(bytes).is_ok() {
            return Ok(bytes);
        }
        Err(invalid("a string is not UTF-8"))
    }
}

#[inline]
fn from_zigzag(zigzag: u64) -> i64 {
    (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)
}

#[cold]
fn cut_short() -> Error {
    invalid("the Avro value is cut short")
}

/// Parquet keeps only as many bytes as the precision needs, so a longer number would change.
fn push_decimal(bytes: &[u8], precision: u8, column: &mut Builder) -> Result<()> {
    let too_long = || invalid(format!("a decimal has more than its {precision} digits"));
    if is_narrow(precision) {
        let number = narrow_number(bytes);
        let fits = |number: &i128| Decimal128Type::is_valid_decimal_precision(*number, precision);
        column.push_number(number.filter(fits).ok_or_else(too_long)?);
    } else {
        let number = sign_extend(bytes).map(i256::from_be_bytes);
        let fits = |number: &i256| Decimal256Type::is_valid_decimal_precision(*number, precision);
        column.push_number(number.filter(fits).ok_or_else(too_long)?);
    }
    Ok(())
}

/// A big-endian number in two's complement, if it fits. Most are short enough for a register.
#[inline]
fn narrow_number(bytes: &[u8]) -> Option<i128> {
    match bytes {
        [first, rest @ ..] if bytes.len() <= size_of::<i64>() => {
            let mut number = i64::from(first.cast_signed());
            for byte in rest {
                number = number << 8 | i64::from(*byte);
            }
            Some(number.into())
        }
        _ => sign_extend(bytes).map(i128::from_be_bytes),
    }
}

/// A big-endian number in two's complement as `N` bytes, if it fits.
#[inline]
fn sign_extend<const N: usize>(bytes: &[u8]) -> Option<[u8; N]> {
    let is_negative = |bytes: &[u8]| bytes.first().is_some_and(|first| first & 0x80 != 0);
    let padding = if is_negative(bytes) { 0xff } else { 0 };
    let (excess, kept) = bytes.split_at(bytes.len().saturating_sub(N));
    if excess.iter().any(|byte| *byte != padding) || is_negative(kept) != is_negative(bytes) {
        return None;
    }
    let mut extended = [padding; N];
    extended[N - kept.len()..].copy_from_slice(kept);
    Some(extended)
}

fn uuid(bytes: [u8; 16]) -> String {
    let mut text = format!("{:032x}", u128::from_be_bytes(bytes));
    for place in [20, 16, 12, 8] {
        text.insert(place, '-');
    }
    text
}
