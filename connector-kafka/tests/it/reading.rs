//! What a source hands out.

use std::time::Duration;

use connector_kafka::{
    Compression, KafkaSource, ReadPath,
    base::{
        ByteSize, Bytes, ErrorKind, Header, Record, SourceReader, Stop, Timestamp, Watermarks,
        source::Snapshot,
    },
};
use connector_testing::{Kafka, PATIENCE, unique_name};
use rdkafka::producer::{FutureProducer, Producer};

use crate::support::*;

on_both_paths!(
    nulls_empty_values_and_repeated_headers_stay_distinct,
    a_header_key_need_not_be_utf8,
    a_record_with_no_timestamp_moves_no_watermark,
    several_topics_are_read_with_their_splits_and_offsets,
    every_codec_is_read,
    aborted_records_are_hidden_unless_asked_for,
    skewed_partitions_are_aligned_in_a_small_budget,
    lag_counts_the_records_not_yet_read,
    a_missing_topic_is_named_and_not_created,
    splits_and_positions_keep_the_form_of_version_1,
    a_job_can_switch_paths_at_a_restore,
    a_reader_closes_and_drops_while_the_broker_is_down,
);

pub(crate) fn odd_records() -> Vec<Record> {
    let some = |text: &'static str| Some(Bytes::from(text));
    let headers = [("a", None), ("a", some("")), ("b", some("x")), ("", None)];
    vec![
        Record::from_parts(None, None, Some(time(0))),
        Record::from_parts(some(""), some(""), Some(time(1))),
        Record::from_parts(some("k"), None, Some(time(2))),
        Record::from_parts(None, some("v"), Some(time(3)))
            .with_headers(headers.map(|(key, value)| Header::from_parts(key, value))),
    ]
}

async fn nulls_empty_values_and_repeated_headers_stay_distinct(path: ReadPath) {
    let topic = Topic::create(1).await;
    topic.append(0, &odd_records()).await;
    assert_eq!(
        read(reader(topic.bounded(path))).await.unwrap(),
        odd_records()
    );
}

async fn a_header_key_need_not_be_utf8(path: ReadPath) {
    let topic = Topic::create(1).await;
    let record = numbered([1])
        .remove(0)
        .with_headers([Header::from_parts(&b"\xff\xfe"[..], None)]);
    write(topic.sink(), [record.clone()]).await.unwrap();
    assert_eq!(read(reader(topic.bounded(path))).await.unwrap(), [record]);
}

async fn a_record_with_no_timestamp_moves_no_watermark(path: ReadPath) {
    let topic = Topic::create(1).await;
    topic.append(0, &numbered([10])).await;
    let mut reader = open(topic.source(path)).await;
    take(&mut reader, 1).await;
    while reader.status().watermark().is_none() {
        reader.next().await.unwrap();
    }
    let before = reader.status().watermark();
    let untimed = Record::new("x").with_timestamp(Timestamp::from_millis(-1));
    topic.append(0, &[untimed]).await;
    assert_eq!(take(&mut reader, 1).await, [Record::new("x")]);
    assert_eq!(reader.status().watermark(), before);
}

async fn several_topics_are_read_with_their_splits_and_offsets(path: ReadPath) {
    let (a, b) = (Topic::create(2).await, Topic::create(1).await);
    a.append(1, &numbered([0, 1])).await;
    b.append(0, &numbered([2])).await;
    let source = KafkaSource::new(&a.address, [&a.name, &b.name, &a.name]);
    let mut records = read(reader(source.read_path(path).stop(Stop::Latest)))
        .await
        .unwrap();
    records.sort_by_key(Record::timestamp);
    let place = |it: &Record| format!("{}@{}", it.split().unwrap().name(), it.position().unwrap());
    let expected = [
        format!("{}-1@0", a.name),
        format!("{}-1@1", a.name),
        format!("{}-0@0", b.name),
    ];
    assert_eq!(records.iter().map(place).collect::<Vec<_>>(), expected);
    assert_eq!(records.iter().map(offset).collect::<Vec<_>>(), [0, 1, 0]);
}

async fn every_codec_is_read(path: ReadPath) {
    let topic = Topic::create(1).await;
    let batch = |n: usize| numbered(n as i64 * 500..(n as i64 + 1) * 500);
    for (n, codec) in ["gzip", "snappy", "lz4", "zstd"].into_iter().enumerate() {
        let producer: FutureProducer = client(&topic.address)
            .set("compression.type", codec)
            .create()
            .unwrap();
        topic.append_with(&producer, 0, &batch(n)).await;
    }
    write(topic.sink().compression(Compression::Zstd), batch(4))
        .await
        .unwrap();
    assert_eq!(
        read(reader(topic.bounded(path))).await.unwrap(),
        numbered(0..2500)
    );
}

async fn aborted_records_are_hidden_unless_asked_for(path: ReadPath) {
    let topic = Topic::create(1).await;
    let producer = transaction(&topic.address, &unique_name("writer")).await;
    topic.append_with(&producer, 0, &numbered(0..3)).await;
    producer.abort_transaction(PATIENCE).unwrap();
    producer.begin_transaction().unwrap();
    topic.append_with(&producer, 0, &numbered(3..5)).await;
    producer.commit_transaction(PATIENCE).unwrap();
    topic.records().await;
    assert_eq!(
        numbers(&read(reader(topic.bounded(path))).await.unwrap()),
        [3, 4]
    );
    let all = topic
        .bounded(path)
        .option("isolation.level", "read_uncommitted");
    assert_eq!(numbers(&read(reader(all)).await.unwrap()), [0, 1, 2, 3, 4]);
}

async fn skewed_partitions_are_aligned_in_a_small_budget(path: ReadPath) {
    let topic = Topic::create(9).await;
    for partition in 0..8 {
        let step = i64::from(partition) * 5 + 1;
        topic
            .append(partition, &numbered((0..3000).map(|n| n * step)))
            .await;
    }
    let aligned = Watermarks::monotonic().max_drift(Duration::ZERO);
    let builder = SourceReader::builder().source("in", topic.bounded(path), aligned);
    let records = read(builder.buffer(ByteSize::kib(256))).await.unwrap();
    assert_eq!(records.len(), 24_000);
    assert!(numbers(&records).is_sorted());
}

async fn lag_counts_the_records_not_yet_read(path: ReadPath) {
    let topic = Topic::create(1).await;
    topic.append(0, &numbered(0..20_000)).await;
    let builder = reader(topic.source(path)).buffer(ByteSize::kib(256));
    let mut reader = builder.open().await.unwrap();
    let first = take(&mut reader, 1).await.len();
    let pending = reader.status().pending_records().unwrap();
    assert!(
        (15_000..=20_000 - first as u64).contains(&pending),
        "{pending}"
    );
    take(&mut reader, 20_000 - first).await;
    assert_eq!(reader.status().pending_records(), Some(0));
}

async fn a_missing_topic_is_named_and_not_created(path: ReadPath) {
    let topic = Topic::named(Kafka::shared().address(), &unique_name("missing"));
    let error = read(reader(topic.source(path))).await.unwrap_err();
    assert_error(&error, ErrorKind::NotFound, &[&topic.name, &topic.address]);
    assert_eq!(topic.partitions(), 0);
}

async fn splits_and_positions_keep_the_form_of_version_1(path: ReadPath) {
    use connector_kafka::{KafkaPartition, KafkaPosition};
    let details = r#"{"topic":"orders","partition":3,"topic_id":"AQEBAQEBAQEBAQEBAQEBAQ"}"#;
    let parsed: KafkaPartition = serde_json::from_str(details).unwrap();
    assert_eq!(serde_json::to_string(&parsed).unwrap(), details);
    for position in [r#"{"next":42,"epoch":0}"#, r#"{"next":42}"#] {
        let parsed: KafkaPosition = serde_json::from_str(position).unwrap();
        assert_eq!((parsed.offset(), parsed.next_offset()), (41, 42));
        assert_eq!(serde_json::to_string(&parsed).unwrap(), position);
    }

    let topic = Topic::create(1).await;
    topic.append(0, &numbered(0..2)).await;
    let records = read(reader(topic.bounded(path))).await.unwrap();
    let position = records[1].position_as::<KafkaPosition>().unwrap();
    assert_eq!(
        serde_json::to_string(position).unwrap(),
        r#"{"next":2,"epoch":0}"#
    );
}

async fn a_job_can_switch_paths_at_a_restore(path: ReadPath) {
    let other = if path == ReadPath::Direct {
        ReadPath::Librdkafka
    } else {
        ReadPath::Direct
    };
    let topic = Topic::create(1).await;
    topic.append(0, &numbered(0..1000)).await;
    let mut first = reader(topic.bounded(path))
        .batch_size(7)
        .open()
        .await
        .unwrap();
    let mut records = take(&mut first, 100).await;
    let snapshot = Snapshot::from_bytes(&first.snapshot().unwrap().to_bytes()).unwrap();
    records.extend(
        read(reader(topic.bounded(other)).restore(snapshot))
            .await
            .unwrap(),
    );
    assert_eq!(records, numbered(0..1000));
}

async fn a_reader_closes_and_drops_while_the_broker_is_down(path: ReadPath) {
    let mut topic = Topic::create(1).await;
    topic.append(0, &numbered([0])).await;
    let relay = Relay::start(&topic.address);
    topic.address = relay.address().to_owned();
    let source = topic.source(path).group(unique_name("group"));
    let (mut closed, mut dropped) = (open(source.clone()).await, open(source).await);
    take(&mut closed, 1).await;
    take(&mut dropped, 1).await;
    relay.rule(|_| Action::Keep);
    connector_testing::eventually("a refused request", async || relay.kept() > 2).await;
    let snapshot = closed.snapshot().unwrap();
    closed.commit(&snapshot);
    drop(dropped);
    closed.close().await;
}
