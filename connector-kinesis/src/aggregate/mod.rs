//! The Kinesis Producer Library's format for many records in one.
//!
//! An aggregate is four magic bytes, a protobuf body and the body's MD5. The body is read and
//! written by hand: a generated decoder would build every sub-record before any limit could be
//! checked, and the writer must know the exact size before it adds a record.

mod read;
#[cfg(test)]
mod tests;
mod write;

pub(crate) use read::Aggregate;
pub(crate) use write::AggregateBuilder;

const MAGIC: [u8; 4] = [0xF3, 0x89, 0x9A, 0xC2];
const DIGEST_SIZE: usize = 16;

// The fields of the body.
const PARTITION_KEYS: u64 = 1;
const HASH_KEYS: u64 = 2;
const SUB_RECORDS: u64 = 3;

// The fields of a sub-record.
const KEY_INDEX: u64 = 1;
const HASH_KEY_INDEX: u64 = 2;
const DATA: u64 = 3;

// Protobuf's wire types.
const VARINT: u64 = 0;
const FIXED_64: u64 = 1;
const DELIMITED: u64 = 2;
const FIXED_32: u64 = 5;
