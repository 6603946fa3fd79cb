//! Packing records into an aggregate.

use std::collections::HashMap;

use bytes::Bytes;
use md5::{Digest, Md5};

use super::*;

/// An aggregate that is being filled.
#[derive(Default)]
pub(crate) struct AggregateBuilder {
    keys: Table,
    hash_keys: Table,
    sub_records: Vec<u8>,
}

impl AggregateBuilder {
    /// The size of the finished aggregate.
    pub(crate) fn size(&self) -> usize {
        let tables = self.keys.encoded.len() + self.hash_keys.encoded.len();
        MAGIC.len() + tables + self.sub_records.len() + DIGEST_SIZE
    }

    /// Adds a record, unless the aggregate would then be larger than `limit`.
    pub(crate) fn add(
        &mut self,
        key: &str,
        hash_key: Option<u128>,
        data: &[u8],
        limit: usize,
    ) -> bool {
        let hash_key = hash_key.map(|hash_key| hash_key.to_string());
        let (key_index, key_growth) = self.keys.find(key);
        let hash_place = hash_key.as_deref().map(|text| self.hash_keys.find(text));
        let message_size = 1
            + varint_size(key_index)
            + hash_place.map_or(0, |(index, _)| 1 + varint_size(index))
            + delimited_size(data.len());
        let table_growth = key_growth + hash_place.map_or(0, |(_, growth)| growth);
        if self.size() + table_growth + delimited_size(message_size) > limit {
            return false;
        }

        let out = &mut self.sub_records;
        put_field(out, SUB_RECORDS, DELIMITED, message_size);
        put_field(out, KEY_INDEX, VARINT, key_index);
        if key_growth > 0 {
            self.keys.insert(PARTITION_KEYS, key.to_owned());
        }
        if let Some(((index, growth), text)) = hash_place.zip(hash_key) {
            put_field(out, HASH_KEY_INDEX, VARINT, index);
            if growth > 0 {
                self.hash_keys.insert(HASH_KEYS, text);
            }
        }
        put_field(out, DATA, DELIMITED, data.len());
        out.extend_from_slice(data);
        true
    }

    pub(crate) fn finish(self) -> Bytes {
        let mut whole = Vec::with_capacity(self.size());
        whole.extend(MAGIC);
        whole.extend(self.keys.encoded);
        whole.extend(self.hash_keys.encoded);
        whole.extend(self.sub_records);
        let digest = Md5::digest(&whole[MAGIC.len()..]);
        whole.extend_from_slice(&digest);
        whole.into()
    }
}

/// Texts that sub-records refer to by index.
#[derive(Default)]
struct Table {
    indexes: HashMap<String, usize>,
    encoded: Vec<u8>,
}

impl Table {
    /// The index that `text` has or would get, and the bytes that adding it would take.
    fn find(&self, text: &str) -> (usize, usize) {
        match self.indexes.get(text) {
            Some(&index) => (index, 0),
            None => (self.indexes.len(), delimited_size(text.len())),
        }
    }

    fn insert(&mut self, field: u64, text: String) {
        put_field(&mut self.encoded, field, DELIMITED, text.len());
        self.encoded.extend_from_slice(text.as_bytes());
        self.indexes.insert(text, self.indexes.len());
    }
}

fn varint_size(number: usize) -> usize {
    (number | 1).ilog2() as usize / 7 + 1
}

fn delimited_size(len: usize) -> usize {
    1 + varint_size(len) + len
}

/// Writes a tag, and then a number or a length.
fn put_field(out: &mut Vec<u8>, field: u64, wire_type: u64, mut number: usize) {
    out.push((field << 3 | wire_type) as u8);
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}
