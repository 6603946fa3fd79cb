//! One record inside a batch.

use bytes::Bytes;
use connector_base::{Header, Timestamp};

use super::{Fault, batch::Context};

const CUT_SHORT: Fault = Fault::Malformed("a record's length or count runs past its end");

/// A record's fields, as they lie in its batch.
pub(super) struct Fields<'a> {
    pub(super) offset: i64,
    pub(super) timestamp: Option<Timestamp>,
    pub(super) key: Option<&'a [u8]>,
    pub(super) value: Option<&'a [u8]>,
    pub(super) header_count: usize,
    headers: &'a [u8],
}

/// Takes the next record off `rest`, without looking inside it.
#[inline(always)]
pub(super) fn next<'a>(rest: &mut &'a [u8]) -> Result<&'a [u8], Fault> {
    nullable(rest).flatten().ok_or(CUT_SHORT)
}

impl<'a> Fields<'a> {
    #[inline(always)]
    pub(super) fn parse(mut record: &'a [u8], batch: &Context) -> Result<Self, Fault> {
        let rest = &mut record;
        rest.split_off_first().ok_or(CUT_SHORT)?; // attributes, of which none is defined
        let time_delta = varint(rest).ok_or(CUT_SHORT)?;
        let offset_delta = varint(rest).ok_or(CUT_SHORT)?;
        let key = nullable(rest).ok_or(CUT_SHORT)?;
        let value = nullable(rest).ok_or(CUT_SHORT)?;
        let header_count = varint(rest).ok_or(CUT_SHORT)? as u64;
        // A header takes at least two bytes.
        if header_count > rest.len() as u64 / 2 || (header_count == 0 && !rest.is_empty()) {
            return Err(Fault::Malformed("a record's header count is wrong"));
        }
        if offset_delta as u64 > (batch.last_offset - batch.base_offset) as u64 {
            return Err(Fault::Malformed("a record's offset is outside the batch"));
        }
        let millis = match batch.append_time {
            true => batch.time,
            false => batch.time.wrapping_add(time_delta),
        };
        Ok(Self {
            offset: batch.base_offset + offset_delta,
            timestamp: (millis >= 0).then_some(Timestamp::from_millis(millis)),
            key,
            value,
            header_count: header_count as usize,
            headers: rest,
        })
    }

    /// The headers, as views into `owner`. They may take `limit` bytes of their own.
    pub(super) fn headers(&self, owner: &Bytes, limit: usize) -> Result<Vec<Header>, Fault> {
        if self.header_count > limit / size_of::<Header>() {
            return Err(Fault::TooLarge(limit));
        }
        let mut rest = self.headers;
        let mut headers = Vec::with_capacity(self.header_count);
        for _ in 0..self.header_count {
            let key = owner.slice_ref(next(&mut rest)?);
            let value = nullable(&mut rest).ok_or(CUT_SHORT)?;
            headers.push(Header::new(key, value.map(|value| owner.slice_ref(value))));
        }
        if !rest.is_empty() {
            return Err(Fault::Malformed("a record has bytes after its headers"));
        }
        Ok(headers)
    }
}

/// Bytes with their length in front, which is -1 for null.
#[inline(always)]
fn nullable<'a>(rest: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match varint(rest)? {
        -1 => Some(None),
        length => rest.split_off(..usize::try_from(length).ok()?).map(Some),
    }
}

/// A zigzag number of up to 64 bits. Nearly all have one or two bytes.
#[inline(always)]
fn varint(rest: &mut &[u8]) -> Option<i64> {
    let (zigzag, length) = match **rest {
        [low @ ..0x80, ..] => (u64::from(low), 1),
        [low, high @ ..0x80, ..] => (u64::from(low & 0x7f) | u64::from(high) << 7, 2),
        _ => long_varint(rest)?,
    };
    *rest = &rest[length..];
    Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

#[inline]
fn long_varint(bytes: &[u8]) -> Option<(u64, usize)> {
    let mut value = 0;
    for (index, &byte) in bytes.iter().take(10).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Some((value, index + 1));
        }
    }
    None
}
