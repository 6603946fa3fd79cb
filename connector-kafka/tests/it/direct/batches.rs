//! Writes record batches, sharing no code with the reader. The fuzz test uses it too.

use std::io::Write;

pub const EPOCH: i32 = 3;
/// A record's time is this plus its offset.
pub const TIME: i64 = 1_700_000_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Codec {
    None,
    Gzip,
    RawSnappy,
    XerialSnappy,
    Lz4,
    /// Blocks that refer to those before, with every optional field.
    LinkedLz4,
    /// A frame that doesn't state its size.
    Zstd,
}

impl Codec {
    pub const ALL: [Self; 7] = [
        Self::None,
        Self::Gzip,
        Self::RawSnappy,
        Self::XerialSnappy,
        Self::Lz4,
        Self::LinkedLz4,
        Self::Zstd,
    ];

    fn id(self) -> i16 {
        match self {
            Self::None => 0,
            Self::Gzip => 1,
            Self::RawSnappy | Self::XerialSnappy => 2,
            Self::Lz4 | Self::LinkedLz4 => 3,
            Self::Zstd => 4,
        }
    }

    fn compress(self, body: &[u8]) -> Vec<u8> {
        use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};
        let snappy = |block| snap::raw::Encoder::new().compress_vec(block).unwrap();
        match self {
            Self::None => body.to_vec(),
            Self::Gzip => {
                let mut out = flate2::write::GzEncoder::new(vec![], flate2::Compression::fast());
                out.write_all(body).unwrap();
                out.finish().unwrap()
            }
            Self::RawSnappy => snappy(body),
            Self::XerialSnappy => {
                // The versions are in the wrong byte order, as some writers have them.
                let mut out = b"\x82SNAPPY\0\x01\0\0\0\x01\0\0\0".to_vec();
                for block in body.chunks(32 << 10).map(snappy) {
                    out.extend((block.len() as u32).to_be_bytes());
                    out.extend(block);
                }
                out
            }
            Self::Lz4 | Self::LinkedLz4 => {
                let mut frame = FrameInfo::new().block_size(BlockSize::Max64KB);
                if self == Self::LinkedLz4 {
                    frame = frame.block_mode(BlockMode::Linked).block_checksums(true);
                    frame = frame.content_checksum(true);
                    frame = frame.content_size(Some(body.len() as u64));
                }
                let mut out = FrameEncoder::with_frame_info(frame, vec![]);
                out.write_all(body).unwrap();
                out.finish().unwrap()
            }
            Self::Zstd => zstd::stream::encode_all(body, 1).unwrap(),
        }
    }
}

#[derive(Debug, Clone)]
pub struct Entry {
    pub offset: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

/// The value of the record at `offset`: its digits, padded with dots to `size` bytes.
pub fn value(offset: i64, size: usize) -> Vec<u8> {
    let mut value = offset.to_string().into_bytes();
    value.resize(size.max(value.len()), b'.');
    value
}

#[derive(Debug, Clone)]
pub struct Batch {
    pub first: i64,
    pub last: i64,
    pub epoch: i32,
    pub codec: Codec,
    pub append_time: Option<i64>,
    pub producer: Option<i64>,
    pub control: bool,
    pub entries: Vec<Entry>,
}

impl Batch {
    pub fn of(offsets: std::ops::Range<i64>) -> Self {
        Self::sized(offsets, 0)
    }

    pub fn sized(offsets: std::ops::Range<i64>, size: usize) -> Self {
        let entry = |offset| Entry {
            offset,
            key: None,
            value: Some(value(offset, size)),
            headers: Vec::new(),
        };
        Self {
            first: offsets.start,
            last: offsets.end - 1,
            epoch: EPOCH,
            codec: Codec::None,
            append_time: None,
            producer: None,
            control: false,
            entries: offsets.map(entry).collect(),
        }
    }

    /// The marker that ends `producer`'s transaction.
    pub fn marker(offset: i64, producer: i64, commit: bool) -> Self {
        let mut batch = Self::of(offset..offset + 1).by(producer);
        batch.control = true;
        batch.entries[0].key = Some(vec![0, 0, 0, commit.into()]);
        batch.entries[0].value = Some(vec![0; 6]);
        batch
    }

    /// Makes it part of `producer`'s transaction.
    pub fn by(mut self, producer: i64) -> Self {
        self.producer = Some(producer);
        self
    }

    pub fn codec(mut self, codec: Codec) -> Self {
        self.codec = codec;
        self
    }

    pub fn epoch(mut self, epoch: i32) -> Self {
        self.epoch = epoch;
        self
    }

    /// Leaves only these records, as compaction does.
    pub fn keeping(mut self, offsets: &[i64]) -> Self {
        self.entries.retain(|entry| offsets.contains(&entry.offset));
        self
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut body = Vec::new();
        for entry in &self.entries {
            let mut record = vec![0];
            varint(&mut record, entry.offset - self.first);
            varint(&mut record, entry.offset - self.first);
            nullable(&mut record, entry.key.as_deref());
            nullable(&mut record, entry.value.as_deref());
            varint(&mut record, entry.headers.len() as i64);
            for (key, value) in &entry.headers {
                nullable(&mut record, Some(key));
                nullable(&mut record, value.as_deref());
            }
            nullable(&mut body, Some(&record));
        }
        let attributes = self.codec.id()
            | i16::from(self.append_time.is_some()) << 3
            | i16::from(self.producer.is_some()) << 4
            | i16::from(self.control) << 5;
        let mut out = self.first.to_be_bytes().to_vec();
        out.extend([0; 4]);
        out.extend(self.epoch.to_be_bytes());
        out.extend([2, 0, 0, 0, 0]);
        out.extend(attributes.to_be_bytes());
        out.extend(((self.last - self.first) as i32).to_be_bytes());
        out.extend((TIME + self.first).to_be_bytes());
        out.extend(self.append_time.unwrap_or(TIME + self.last).to_be_bytes());
        out.extend(self.producer.unwrap_or(-1).to_be_bytes());
        out.extend([0xff; 6]);
        out.extend((self.entries.len() as i32).to_be_bytes());
        if !body.is_empty() {
            out.extend(self.codec.compress(&body));
        }
        seal(&mut out);
        out
    }
}

/// Sets a batch's length and checksum to fit what it now holds.
pub fn seal(batch: &mut [u8]) {
    let (length, checksum) = (batch.len() as i32 - 12, crc32c::crc32c(&batch[21..]));
    batch[8..12].copy_from_slice(&length.to_be_bytes());
    batch[17..21].copy_from_slice(&checksum.to_be_bytes());
}

/// One record in message format 0 or 1.
pub fn old_message(format: u8, offset: i64) -> Vec<u8> {
    let mut message = vec![format, 0];
    if format == 1 {
        message.extend((TIME + offset).to_be_bytes());
    }
    let value = value(offset, 0);
    message.extend((-1i32).to_be_bytes());
    message.extend((value.len() as i32).to_be_bytes());
    message.extend(value);
    let mut checksum = flate2::Crc::new();
    checksum.update(&message);
    let mut out = offset.to_be_bytes().to_vec();
    out.extend((message.len() as i32 + 4).to_be_bytes());
    out.extend(checksum.sum().to_be_bytes());
    out.extend(message);
    out
}

fn varint(out: &mut Vec<u8>, value: i64) {
    let mut rest = ((value << 1) ^ (value >> 63)) as u64;
    while rest > 127 {
        out.push(rest as u8 | 128);
        rest >>= 7;
    }
    out.push(rest as u8);
}

fn nullable(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    varint(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.extend(bytes.unwrap_or_default());
}
