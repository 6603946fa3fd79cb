//! Seeded odd logs on a real broker: both paths must read what Kafka's Java consumer does.

use std::sync::LazyLock;

use connector_kafka::{
    KafkaSource, ReadPath,
    base::{ByteSize, Bytes, Record, SourceReader, Stop},
};
use connector_testing::{Kafka, Logs, Program, unique_name};

use super::{Reading, offset};

struct Written {
    prefix: String,
    seed: u64,
    /// A line for each record: its topic, the isolation level, and then as in [`describe`].
    lines: String,
}

static WRITTEN: LazyLock<Written> = LazyLock::new(|| {
    let seed = std::env::var("ODD_LOGS_SEED").map_or(1, |seed| seed.parse().unwrap());
    let prefix = unique_name("odd");
    let program = Program::java_with_kafka("OddLogs", include_str!("OddLogs.java"));
    let lines = program.run([Kafka::shared().address(), &prefix, &seed.to_string()]);
    Written {
        prefix,
        seed,
        lines,
    }
});

fn describe(record: &Record) -> String {
    let digest = |bytes: Option<&Bytes>| {
        let Some(bytes) = bytes else {
            return " null".to_owned();
        };
        let mut checksum = flate2::Crc::new();
        checksum.update(bytes);
        format!(" {}:{}", bytes.len(), checksum.sum())
    };
    let headers = record.headers().iter();
    let parts = headers.flat_map(|header| [Some(header.key()), header.value()]);
    let parts = [record.key(), record.value()].into_iter().chain(parts);
    let (offset, time) = (offset(record), record.timestamp().unwrap().as_millis());
    format!("{offset} {time}{}", parts.map(digest).collect::<String>())
}

/// What the Java consumer read, each with its offset.
fn expected(topic: &str, isolation: &str) -> Vec<(i64, &'static str)> {
    let start = format!("{topic} {isolation} ");
    let lines = WRITTEN.lines.lines();
    let lines = lines.filter_map(|line| line.strip_prefix(&start));
    let offset = |line: &str| line.split(' ').next().unwrap().parse().unwrap();
    lines.map(|line| (offset(line), line)).collect()
}

async fn read(source: KafkaSource, buffer: ByteSize) -> Vec<String> {
    let builder = SourceReader::builder().buffer(buffer);
    let mut reading = Reading::with(builder, source.stop(Stop::Latest)).await;
    reading.rest().await.iter().map(describe).collect()
}

#[tokio::test]
async fn both_paths_read_what_javas_consumer_does_from_any_offset() {
    let mut random = fastrand::Rng::with_seed(WRITTEN.seed);
    for kind in ["plain", "appended", "compacted"] {
        let topic = format!("{}-{kind}", WRITTEN.prefix);
        let everything = expected(&topic, "read_uncommitted");
        let end = everything.last().unwrap().0 + 1;
        match kind {
            "compacted" => assert!(everything.len() < 1000 && end > 3000),
            _ => assert!(expected(&topic, "read_committed").len() < everything.len()),
        }
        // Half of the starts are among the small batches and transactions at the end.
        let starts = [0, 0, 0, end - 300, end - 300].map(|least| random.i64(least..=end));
        let starts = [0, 0].into_iter().chain(starts);
        let levels = ["read_committed", "read_uncommitted", "read_committed"];
        for (start, isolation) in starts.zip(levels.into_iter().cycle()) {
            let mut wanted = expected(&topic, isolation);
            wanted.retain(|(offset, _)| *offset >= start);
            let wanted: Vec<_> = wanted.into_iter().map(|(_, line)| line).collect();
            // The smaller budget is a fraction of the largest batches.
            for (path, buffer) in [
                (ReadPath::Direct, ByteSize::kib(128)),
                (ReadPath::Direct, ByteSize::mib(32)),
                (ReadPath::Librdkafka, ByteSize::mib(32)),
            ] {
                let source = KafkaSource::new(Kafka::shared().address(), [&topic])
                    .option("isolation.level", isolation)
                    .start_from(format!("{topic}-0"), start);
                let got = read(source.read_path(path), buffer).await;
                let case = format!("{path:?}, {buffer}, {topic} from {start}, {isolation}");
                let difference = got.iter().zip(&wanted).find(|(got, wanted)| got != wanted);
                assert_eq!((difference, got.len()), (None, wanted.len()), "{case}");
            }
        }
    }
}

#[tokio::test]
async fn a_quota_slows_a_read_and_loses_nothing() {
    let topic = format!("{}-plain", WRITTEN.prefix);
    let source = KafkaSource::new(Kafka::shared().address(), [&topic])
        .read_path(ReadPath::Direct)
        .option("client.id", &WRITTEN.prefix)
        .option("max.partition.fetch.bytes", "50000");
    let wanted = expected(&topic, "read_committed");
    let wanted: Vec<_> = wanted.into_iter().map(|(_, line)| line).collect();
    let logs = Logs::capture();
    // The broker allows a burst of ten seconds' worth.
    for _ in 0..5 {
        assert!(read(source.clone(), ByteSize::mib(32)).await == wanted);
        if !logs.lines_with("throttles us").is_empty() {
            return;
        }
    }
    panic!("the broker never throttled the reader");
}
