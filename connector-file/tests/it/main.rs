//! The file connector, through the base's public API.

mod contents;
mod formats;
mod identity;
mod lake;
#[cfg(feature = "s3")]
mod objects;
mod ordinary;
mod overwriting;
mod resuming;
mod rolling;
mod sink;
mod suite;

use std::io::Write;

use connector_base::{
    Record, Result, SourceReader, Watermarks,
    source::{ReaderBuilder, Snapshot},
};
use connector_file::FileSource;
use connector_testing::in_time;
use flate2::{Compression, write::GzEncoder};

fn reader(source: FileSource) -> ReaderBuilder {
    SourceReader::builder().source("files", source, Watermarks::monotonic())
}

/// Reads to the end, and gives the records and the snapshot after them, as it would be stored.
async fn drain(builder: ReaderBuilder) -> Result<(Vec<Record>, Snapshot)> {
    in_time("the end of the files", async {
        let mut reader = builder.open().await?;
        let mut records = Vec::new();
        while let Some(batch) = reader.next().await? {
            records.extend(batch.into_records());
        }
        Ok((
            records,
            Snapshot::from_bytes(&reader.snapshot()?.to_bytes())?,
        ))
    })
    .await
}

async fn read(source: FileSource) -> Result<Vec<Record>> {
    Ok(drain(reader(source)).await?.0)
}

/// Each record as `split:line:value`, sorted.
fn describe(records: &[Record]) -> Vec<String> {
    let describe = |record: &Record| {
        let (split, line) = (record.split().unwrap().name(), record.position().unwrap());
        format!(
            "{split}:{line}:{}",
            String::from_utf8_lossy(record.value().unwrap())
        )
    };
    let mut described: Vec<_> = records.iter().map(describe).collect();
    described.sort();
    described
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    std::iter::once(0xfeff)
        .chain(text.encode_utf16())
        .flat_map(to_bytes)
        .collect()
}

fn append(path: &std::path::Path, bytes: impl AsRef<[u8]>) {
    let file = std::fs::File::options()
        .append(true)
        .create(true)
        .open(path);
    file.unwrap().write_all(bytes.as_ref()).unwrap();
}
