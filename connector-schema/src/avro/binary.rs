//! The parts that Avro's binary encoding is made of, and the limits on reading them.

use connector_base::{Error, ErrorKind, Result};

use crate::fault::{MAX_DEPTH, bad, too_deep};

/// A null and an empty record take no bytes, so a few bytes could claim any number of them. A body
/// may have this many, and one more for each of its bytes.
const SPARE_EMPTY_VALUES: usize = 1 << 16;

/// What is left of a body.
pub(super) struct Input<'a> {
    rest: &'a [u8],
    depth: usize,
    empty_values_left: usize,
}

impl<'a> Input<'a> {
    #[inline]
    pub(super) fn new(body: &'a [u8]) -> Self {
        Self {
            rest: body,
            depth: 0,
            empty_values_left: SPARE_EMPTY_VALUES + body.len(),
        }
    }

    #[inline]
    pub(super) fn rest(&self) -> &'a [u8] {
        self.rest
    }

    /// Refuses a body that goes on after its value.
    #[inline]
    pub(super) fn finish(&self) -> Result<()> {
        match self.rest.len() {
            0 => Ok(()),
            1 => Err(bad("1 byte is left over after the Avro value")),
            count => Err(bad(format!(
                "{count} bytes are left over after the Avro value"
            ))),
        }
    }

    /// Goes into a record, an array or a map.
    #[inline]
    pub(super) fn enter(&mut self) -> Result<()> {
        if self.depth == MAX_DEPTH {
            return Err(too_deep());
        }
        self.depth += 1;
        Ok(())
    }

    #[inline]
    pub(super) fn leave(&mut self) {
        self.depth -= 1;
    }

    /// Goes into a record that has this many `fields`.
    #[inline]
    pub(super) fn enter_record(&mut self, fields: usize) -> Result<()> {
        if fields == 0 {
            self.empty_value()?;
        }
        self.enter()
    }

    /// Counts a value that takes no bytes.
    #[inline]
    pub(super) fn empty_value(&mut self) -> Result<()> {
        let Some(left) = self.empty_values_left.checked_sub(1) else {
            return Err(too_many_empty_values());
        };
        self.empty_values_left = left;
        Ok(())
    }

    #[inline]
    pub(super) fn boolean(&mut self) -> Result<bool> {
        match self.array()? {
            [0] => Ok(false),
            [1] => Ok(true),
            [other] => Err(bad(format!("a boolean is the byte {other}"))),
        }
    }

    /// Most lengths, counts and indexes take one byte.
    #[inline(always)]
    pub(super) fn long(&mut self) -> Result<i64> {
        if let [byte @ 0..0x80, rest @ ..] = self.rest {
            self.rest = rest;
            return Ok(from_zigzag(u64::from(*byte)));
        }
        self.long_of_any_length()
    }

    fn long_of_any_length(&mut self) -> Result<i64> {
        const LONGEST: usize = 10;
        let rest = self.rest;
        let mut zigzag = 0_u64;
        for (index, byte) in rest.iter().take(LONGEST).enumerate() {
            zigzag |= u64::from(byte & 0x7f) << (7 * index);
            if byte & 0x80 == 0 {
                if index == LONGEST - 1 && *byte > 1 {
                    break;
                }
                self.rest = &rest[index + 1..];
                return Ok(from_zigzag(zigzag));
            }
        }
        if rest.len() < LONGEST {
            return Err(cut_off());
        }
        Err(bad("a number has more than 64 bits"))
    }

    #[inline]
    pub(super) fn int(&mut self) -> Result<i32> {
        let number = self.long()?;
        i32::try_from(number).map_err(|_| bad(format!("{number} is too large for an int")))
    }

    #[inline]
    pub(super) fn float(&mut self) -> Result<f32> {
        self.array().map(f32::from_le_bytes)
    }

    #[inline]
    pub(super) fn double(&mut self) -> Result<f64> {
        self.array().map(f64::from_le_bytes)
    }

    #[inline]
    pub(super) fn fixed(&mut self, size: usize) -> Result<&'a [u8]> {
        if size == 0 {
            self.empty_value()?;
        }
        let (bytes, rest) = self.rest.split_at_checked(size).ok_or_else(cut_off)?;
        self.rest = rest;
        Ok(bytes)
    }

    #[inline(always)]
    pub(super) fn bytes(&mut self) -> Result<&'a [u8]> {
        let length = self.length()?;
        let (bytes, rest) = self.rest.split_at(length);
        self.rest = rest;
        Ok(bytes)
    }

    #[inline]
    pub(super) fn string(&mut self) -> Result<&'a str> {
        str::from_utf8(self.bytes()?).map_err(|_| not_utf8())
    }

    #[inline(always)]
    pub(super) fn skip_string(&mut self) -> Result<()> {
        let bytes = self.bytes()?;
        if bytes.is_ascii() || str::from_utf8(bytes).is_ok() {
            return Ok(());
        }
        Err(not_utf8())
    }

    /// The one of `choices`, a union's branches or an enum's symbols, whose index is next.
    #[inline]
    pub(super) fn choice<'c, T>(&mut self, choices: &'c [T]) -> Result<&'c T> {
        let index = self.long()?;
        let chosen = usize::try_from(index)
            .ok()
            .and_then(|index| choices.get(index));
        chosen.ok_or_else(|| {
            let count = choices.len();
            bad(format!(
                "it has the index {index}, among {count} branches or symbols"
            ))
        })
    }

    /// A count of bytes, which must all be there.
    #[inline(always)]
    fn length(&mut self) -> Result<usize> {
        let claimed = self.long()?;
        match usize::try_from(claimed) {
            Ok(length) if length <= self.rest.len() => Ok(length),
            _ => Err(self.false_claim(claimed, "bytes")),
        }
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or_else(cut_off)?;
        self.rest = rest;
        Ok(*bytes)
    }

    #[cold]
    fn false_claim(&self, claimed: i64, unit: &str) -> Error {
        let left = self.rest.len();
        bad(format!(
            "the Avro value is cut off or damaged: it claims {claimed} {unit} where {left} bytes \
             are left"
        ))
    }
}

#[inline]
fn from_zigzag(zigzag: u64) -> i64 {
    (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)
}

#[cold]
fn not_utf8() -> Error {
    bad("a string isn't UTF-8")
}

#[cold]
fn cut_off() -> Error {
    bad("the Avro value is cut off")
}

#[cold]
fn too_many_empty_values() -> Error {
    let message = format!("the value claims over {SPARE_EMPTY_VALUES} parts that take no bytes");
    Error::new(ErrorKind::TooLarge, message)
}

/// The place within an array or a map, whose items come in blocks.
#[derive(Default)]
pub(super) struct Blocks {
    items_left: u64,
    /// How many bytes the input has after this block, if the block gave its size.
    bytes_after: Option<usize>,
    has_ended: bool,
}

impl Blocks {
    /// Says whether another item follows, which the caller must then read.
    #[inline]
    pub(super) fn has_next(&mut self, input: &mut Input<'_>) -> Result<bool> {
        if self.items_left == 0 && !self.has_ended {
            self.start_block(input)?;
        }
        if self.has_ended {
            return Ok(false);
        }
        self.items_left -= 1;
        Ok(true)
    }

    fn start_block(&mut self, input: &mut Input<'_>) -> Result<()> {
        if let Some(expected) = self.bytes_after.take()
            && expected != input.rest.len()
        {
            return Err(bad("a block's items don't take the bytes that it claims"));
        }
        let count = input.long()?;
        if count < 0 {
            let size = input.length()?;
            self.bytes_after = Some(input.rest.len() - size);
        }
        self.items_left = count.unsigned_abs();
        self.has_ended = count == 0;
        if self.items_left > (input.rest.len() + input.empty_values_left) as u64 {
            return Err(input.false_claim(count.saturating_abs(), "items"));
        }
        Ok(())
    }
}

pub(super) fn write_long(number: i64, out: &mut Vec<u8>) {
    let mut zigzag = ((number << 1) ^ (number >> 63)) as u64;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

/// Writes a length, a count or an index.
pub(super) fn write_count(count: usize, out: &mut Vec<u8>) {
    write_long(count as i64, out);
}

pub(super) fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    write_count(bytes.len(), out);
    out.extend_from_slice(bytes);
}
