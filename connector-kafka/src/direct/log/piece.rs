//! A run of records from one batch, in an allocation of its own.

use bytes::Bytes;
use connector_base::{Header, source::Fetch};

use super::{
    Fault,
    batch::Context,
    record::{self, Fields},
};
use crate::KafkaPosition;

const WRONG_COUNT: Fault = Fault::Malformed("its record count is wrong");

/// Whole records, still encoded but not compressed.
pub(super) struct Piece {
    pub(super) batch: Context,
    pub(super) first_offset: i64,
    pub(super) count: usize,
    /// What it will count against an allowance, if its records have as many headers as the first.
    pub(super) cost: usize,
    pub(super) bytes: Bytes,
}

impl Piece {
    /// The memory that it takes in a queue, with the queue's spare room and the allocator's.
    pub(super) fn footprint(&self) -> usize {
        self.bytes.len() + 2 * size_of::<Self>() + 32
    }

    pub(super) fn records(&self) -> Records<'_> {
        Records {
            batch: self.batch,
            count: self.count,
            rest: &self.bytes,
        }
    }
}

/// The records of a batch that are still to be looked at.
pub(super) struct Records<'a> {
    pub(super) batch: Context,
    pub(super) count: usize,
    pub(super) rest: &'a [u8],
}

impl<'a> Records<'a> {
    /// Checks that the count and the lengths agree, before any record is used.
    pub(super) fn checked(batch: Context, count: usize, body: &'a [u8]) -> Result<Self, Fault> {
        let mut rest = body;
        for _ in 0..count {
            if rest.is_empty() {
                return Err(WRONG_COUNT);
            }
            record::next(&mut rest)?;
        }
        if !rest.is_empty() {
            return Err(WRONG_COUNT);
        }
        Ok(Self {
            batch,
            count,
            rest: body,
        })
    }

    pub(super) fn peek(&self) -> Result<Option<Fields<'a>>, Fault> {
        if self.count == 0 {
            return Ok(None);
        }
        Fields::parse(record::next(&mut { self.rest })?, &self.batch).map(Some)
    }

    /// Drops the records before `offset`.
    pub(super) fn skip_to(&mut self, offset: i64) -> Result<(), Fault> {
        while self.peek()?.is_some_and(|record| record.offset < offset) {
            record::next(&mut self.rest)?;
            self.count -= 1;
        }
        Ok(())
    }

    /// Copies out as many records as cost no more than `budget`, and at least one.
    pub(super) fn cut(&mut self, budget: usize) -> Result<Option<Piece>, Fault> {
        let Some(first) = self.peek()? else {
            return Ok(None);
        };
        let headers = first.header_count.saturating_mul(size_of::<Header>());
        let overhead = headers.saturating_add(Fetch::<KafkaPosition>::RECORD_OVERHEAD);
        let cost =
            |count: usize, bytes: usize| overhead.saturating_mul(count).saturating_add(bytes);
        let all = self.rest;
        let (mut count, mut length) = (self.count, all.len());
        if cost(count, length) > budget {
            let mut rest = all;
            for taken in 1..=self.count {
                record::next(&mut rest)?;
                if taken > 1 && cost(taken, all.len() - rest.len()) > budget {
                    break;
                }
                (count, length) = (taken, all.len() - rest.len());
            }
        }
        self.count -= count;
        self.rest = &all[length..];
        Ok(Some(Piece {
            batch: self.batch,
            first_offset: first.offset,
            count,
            cost: cost(count, length),
            bytes: Bytes::copy_from_slice(&all[..length]),
        }))
    }
}
