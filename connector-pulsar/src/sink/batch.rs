//! Packs records into an entry.

use bytes::{BufMut, Bytes};
use connector_base::{Error, ErrorKind, Record, Result};
use prost::Message;
use pulsar::proto::MessageMetadata;

use crate::{Compression, wire::MessageHead};

/// Room for what an entry's metadata adds: the producer's name, ids and times.
const ENTRY_OVERHEAD: usize = 256;
/// The most that a header's framing takes.
const HEADER_OVERHEAD: usize = 18;

/// Refuses a record that Pulsar can't store as it is.
#[inline]
pub(super) fn check(record: &Record, max_message_size: usize) -> Result<()> {
    for header in record.headers() {
        let is_text = |bytes: &Bytes| str::from_utf8(bytes).is_ok();
        if !is_text(header.key()) || !header.value().is_some_and(is_text) {
            let message = format!(
                "header {:?} is null or isn't UTF-8, and a Pulsar property must be text: encode or remove it",
                String::from_utf8_lossy(header.key())
            );
            return Err(Error::new(ErrorKind::InvalidData, message));
        }
    }
    // A key that isn't UTF-8 grows by a third.
    let growth = record
        .key()
        .filter(|key| str::from_utf8(key).is_err())
        .map_or(0, |key| key.len() / 3 + 4);
    let size = record.size() + growth + record.headers().len() * HEADER_OVERHEAD + ENTRY_OVERHEAD;
    if size > max_message_size {
        let message = format!(
            "a record of {} bytes takes {size} as a message, over the broker's limit of \
             {max_message_size}: make it smaller, or raise the broker's maxMessageSize",
            record.size()
        );
        return Err(Error::new(ErrorKind::TooLarge, message));
    }
    Ok(())
}

pub(super) struct Batch {
    pub records: usize,
    /// The size of the payload before compression.
    pub size: usize,
    pub metadata: MessageMetadata,
    pub payload: Bytes,
}

/// Packs the first of `records`, and as many more as keep the payload within `max_size`.
pub(super) fn pack(records: &[Record], max_size: usize, compression: Compression) -> Result<Batch> {
    let mut buffer = Vec::new();
    let mut count = 0;
    for record in records {
        let head = MessageHead::of_record(record);
        let (head_size, value) = (
            head.encoded_len(),
            record.value().map_or(&[][..], |value| value),
        );
        let size = 4 + head_size + value.len();
        if records.len() == 1 || buffer.len() + size + ENTRY_OVERHEAD > max_size {
            break;
        }
        if count == 0 {
            buffer.reserve(max_size.min(size.saturating_mul(records.len())));
        }
        buffer.put_u32(head_size as u32);
        head.encode(&mut buffer).expect("a Vec grows as needed");
        buffer.put_slice(value);
        count += 1;
    }
    let (mut metadata, mut payload) = if count > 1 {
        let metadata = MessageMetadata {
            num_messages_in_batch: Some(count as i32),
            ..MessageMetadata::default()
        };
        (metadata, Bytes::from(buffer))
    } else {
        let record = &records[0];
        (
            MessageHead::of_record(record).into_entry(),
            record.value().cloned().unwrap_or_default(),
        )
    };
    let size = payload.len();
    metadata.uncompressed_size = Some(size as u32);
    if let Some((codec, packed)) = compression.compress(&payload)? {
        metadata.set_compression(codec);
        payload = packed.into();
    }
    Ok(Batch {
        records: count.max(1),
        size,
        metadata,
        payload,
    })
}
