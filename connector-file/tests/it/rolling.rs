//! Rolling files. Dropping a producer stands for a crash, since the sink then does nothing more.

mod changing;
mod files;
mod leftovers;
mod markers;
mod restoring;
#[cfg(feature = "s3")]
mod s3;

use std::{path::Path, time::Duration};

use connector_base::{
    Bytes, Pipeline, Producer, Record, Result, Stop, Timestamp, async_trait,
    checkpoint::Checkpoints,
};
use connector_file::{FileEncoder, Format, RollingFormat, RollingSink};
use connector_testing::MemoryStream;

const HOUR: i64 = 3_600_000;
const HOURLY: &str = "dt=%F/hour=%H";
const NEVER: Duration = Duration::from_secs(86_400);

/// Lines that are held until a flush, and then a line that counts them. A file has one key.
#[derive(Debug)]
struct Counted;

#[derive(Default)]
struct CountedEncoder {
    key: Option<Bytes>,
    held: Vec<u8>,
    lines: usize,
}

#[async_trait]
impl RollingFormat for Counted {
    fn extension(&self) -> &str {
        "txt"
    }

    async fn encoder(&self, first: &Record) -> Result<Box<dyn FileEncoder>> {
        Ok(Box::new(CountedEncoder {
            key: first.key().cloned(),
            ..CountedEncoder::default()
        }))
    }
}

impl FileEncoder for CountedEncoder {
    fn fits(&self, record: &Record) -> bool {
        record.key() == self.key.as_ref()
    }

    fn write(&mut self, record: &Record, _output: &mut Vec<u8>) -> Result<()> {
        Format::Lines.write(record, &mut self.held)?;
        self.lines += 1;
        Ok(())
    }

    fn flush(&mut self, output: &mut Vec<u8>) -> Result<()> {
        output.append(&mut self.held);
        Ok(())
    }

    fn trailer(&self) -> Result<Vec<u8>> {
        Ok(format!("end {}\n", self.lines).into_bytes())
    }

    fn unflushed_size(&self) -> usize {
        self.held.len()
    }

    fn memory(&self) -> usize {
        self.held.len()
    }
}

fn at(millis: i64, value: &str) -> Record {
    Record::new(value.to_owned()).with_timestamp(Timestamp::from_millis(millis))
}

/// Starts as a job does: from `state`, and with a checkpoint before the first record.
async fn try_start(sink: &RollingSink, state: Option<&[u8]>) -> Result<Producer> {
    let mut builder = Producer::builder(sink.clone());
    if let Some(state) = state {
        builder = builder.restore(state);
    }
    let producer = builder.open().await?;
    checkpoint(&producer).await;
    Ok(producer)
}

async fn start(sink: &RollingSink, state: Option<&[u8]>) -> Producer {
    try_start(sink, state).await.unwrap()
}

/// The state of a checkpoint that is stored, and that the sink hasn't been told of.
async fn store(producer: &Producer) -> Vec<u8> {
    let state = producer.prepare().await.unwrap();
    producer.sync().await.unwrap();
    state
}

async fn checkpoint(producer: &Producer) -> Vec<u8> {
    let state = store(producer).await;
    producer.publish(&state).await.unwrap();
    state
}

async fn send(producer: &Producer, records: impl IntoIterator<Item = Record>) {
    for record in records {
        producer.send(record).await.unwrap();
    }
    producer.flush().await.unwrap();
}

async fn send_lines(producer: &Producer, lines: &[&str]) {
    let records: Vec<_> = lines.iter().map(|line| at(0, line)).collect();
    send(producer, records).await;
}

async fn copy(input: &MemoryStream, checkpoints: Checkpoints, sink: RollingSink) -> Result<()> {
    let pipeline = Pipeline::new(input.source().stop(Stop::Latest));
    pipeline.checkpoints(checkpoints).run(sink).await.map(drop)
}

fn fixture(name: &str) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/fixtures/rolling-v1")
        .join(name)
}
