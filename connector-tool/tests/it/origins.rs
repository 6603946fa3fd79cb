//! Receipts and origins agree with an independent client of each system. These are calls of the
//! library, and are here since only this crate has all the connectors.

use connector_base::{
    Producer, Record, SourceReader, Stop, Timestamp, Watermarks,
    sink::{Placement, Sink},
    source::AnySource,
};
use connector_kafka::{KafkaSink, KafkaSource};
use connector_kinesis::{KinesisSink, KinesisSource};
use connector_pulsar::{PulsarSink, PulsarSource};
use connector_testing::{Kafka, Kinesis, Pulsar, in_time};
use rdkafka::Message;

use crate::{kafka, kinesis, pulsar};

const RECORDS: usize = 40;
const FIRST_TIME: i64 = 1_735_689_600_000;

/// Writes records whose values are their numbers. Only the even ones have receipts.
async fn write(sink: impl Sink) -> Vec<(usize, Placement)> {
    let producer = Producer::builder(sink).open().await.unwrap();
    let mut receipts = Vec::new();
    for number in 0..RECORDS {
        let record = Record::new(number.to_string())
            .with_key(format!("key-{}", number / 4))
            .with_timestamp(Timestamp::from_millis(FIRST_TIME + number as i64));
        if number % 2 == 0 {
            receipts.push((number, producer.send_with_receipt(record).await.unwrap()));
        } else {
            producer.send(record).await.unwrap();
        }
    }
    let mut placements = Vec::new();
    for (number, receipt) in receipts {
        let placement = in_time("a receipt", receipt.placement()).await;
        placements.push((number, placement.unwrap().unwrap()));
    }
    producer.close().await.unwrap();
    placements
}

/// The records in order of their numbers, each with a timestamp that isn't its own.
async fn read(source: impl Into<AnySource>) -> Vec<Record> {
    let builder = SourceReader::builder().source("in", source, Watermarks::monotonic());
    let mut reader = builder.open().await.unwrap();
    let mut records = Vec::new();
    while let Some(batch) = in_time("a batch", reader.next()).await.unwrap() {
        let batch = batch.into_records().into_iter();
        records.extend(batch.map(|record| record.with_timestamp(None)));
    }
    records.sort_by_key(|record| record.json::<usize>().unwrap());
    assert_eq!(records.len(), RECORDS);
    records
}

fn assert_agree(topic: &str, placements: &[(usize, Placement)], records: &[Record]) {
    for (number, placement) in placements {
        let origin = records[*number].origin().unwrap();
        assert_eq!([placement.topic(), origin.topic()], [topic, topic]);
        assert_eq!(placement.partition(), origin.partition());
        assert_eq!(placement.offset(), origin.offset());
        assert_eq!(placement.position().unwrap(), origin.position().to_string());
    }
}

fn server_millis(record: &Record) -> i64 {
    record
        .origin()
        .unwrap()
        .server_timestamp()
        .unwrap()
        .as_millis()
}

#[tokio::test]
async fn kafka_tells_the_partition_and_the_offset() {
    let address = Kafka::shared().address();
    for path in ["direct", "librdkafka"] {
        if path == "librdkafka" && !cfg!(feature = "librdkafka") {
            continue;
        }
        let topic = kafka::Topic::new(3);
        let placements =
            write(KafkaSink::new(address, &topic.name).option("write_path", path)).await;
        let source = KafkaSource::new(address, [&topic.name]).option("read_path", path);
        let records = read(source.stop(Stop::Latest)).await;
        assert_agree(&topic.name, &placements, &records);
        for message in topic.read() {
            let number: usize = message
                .payload_view::<str>()
                .unwrap()
                .unwrap()
                .parse()
                .unwrap();
            let origin = records[number].origin().unwrap();
            assert_eq!(origin.partition(), Some(message.partition().unsigned_abs()));
            assert_eq!(origin.offset(), Some(message.offset()));
            assert_eq!(server_millis(&records[number]), FIRST_TIME + number as i64);
        }
    }
}

#[tokio::test]
async fn kinesis_tells_the_shard_and_the_sequence_number() {
    let endpoint = Kinesis::shared().endpoint();
    for aggregate in [false, true] {
        let stream = kinesis::Stream::new(2);
        let sink = KinesisSink::new(&stream.name)
            .region(Kinesis::REGION)
            .endpoint(endpoint);
        let placements = write(
            sink.credentials(Kinesis::ACCESS_KEY, Kinesis::SECRET_KEY)
                .aggregate(aggregate),
        )
        .await;
        let source = KinesisSource::new(&stream.name)
            .region(Kinesis::REGION)
            .endpoint(endpoint);
        let records = read(
            source
                .credentials(Kinesis::ACCESS_KEY, Kinesis::SECRET_KEY)
                .stop(Stop::Latest),
        )
        .await;
        assert_agree(&stream.name, &placements, &records);
        let shards = [stream.records(0), stream.records(1)];
        for record in &records {
            let origin = record.origin().unwrap();
            let position = origin.position().to_string();
            let sequence = position.split(':').next().unwrap();
            let mut shard = shards[origin.partition().unwrap() as usize].iter();
            let stored = shard
                .find(|stored| stored["SequenceNumber"] == sequence)
                .unwrap();
            let arrival = stored["ApproximateArrivalTimestamp"].as_f64().unwrap() * 1000.0;
            assert!((server_millis(record) as f64 - arrival).abs() < 2.0);
        }
    }
}

#[tokio::test]
async fn pulsar_tells_the_partition_and_the_message_id() {
    let address = Pulsar::shared().url();
    let topic = pulsar::Topic::new(Pulsar::shared(), 2);
    let placements = write(PulsarSink::new(address, &topic.name)).await;
    let records = read(PulsarSource::new(address, [&topic.name]).stop(Stop::Latest)).await;
    assert_agree(&topic.name, &placements, &records);
    let mut seen = 0;
    for partition in 0..2_u32 {
        for line in topic.peer("ids", partition.into(), "").lines() {
            let (id, number) = line.split_once(' ').unwrap();
            let number: usize = number.parse().unwrap();
            let origin = records[number].origin().unwrap();
            assert_eq!(origin.partition(), Some(partition));
            assert_eq!(origin.position().to_string(), id);
            assert_eq!(server_millis(&records[number]), FIRST_TIME + number as i64);
            seen += 1;
        }
    }
    assert_eq!(seen, RECORDS);
}
