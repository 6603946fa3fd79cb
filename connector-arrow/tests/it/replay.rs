//! An archive of records in S3, and then the live topic.

use std::time::Duration;

use connector_arrow::base::{
    Pipeline, SourceReader, Start, Stop, Timestamp, Watermarks, source::HybridSource,
};
use connector_file::{Format, RollingSink, S3Source};
use connector_kafka::KafkaSource;
use connector_testing::{Kafka, SeaweedFs, in_time};

use crate::support::Topic;

#[tokio::test]
async fn a_hybrid_source_replays_an_archive_in_s3_and_then_joins_the_live_topic() {
    let s3 = SeaweedFs::shared();
    let url = format!(
        "s3://{}/archive/?endpoint={}",
        s3.create_bucket(),
        s3.endpoint()
    );
    let mut sink = RollingSink::new(&url)
        .format(Format::Records)
        .bucket("%F/%H");
    let mut archive = S3Source::new(&url).format(Format::Records);
    for (key, value) in SeaweedFs::OPTIONS {
        sink = sink.option(key, value);
        archive = archive.option(key, value);
    }
    let topic = Topic::create(3).await;
    let first_time = (Timestamp::now() - Duration::from_secs(12 * 3600)).as_millis();
    let time = |number: i32| first_time + i64::from(number) * 600_000;
    let record = |number: i32| (number % 3, time(number), number.to_be_bytes().to_vec());
    let live = KafkaSource::new(Kafka::shared().address(), [&topic.name]).stop(Stop::Latest);
    let watermarks = Watermarks::monotonic().max_drift(Duration::ZERO);

    topic.write((0..30).map(record)).await;
    let archiving = Pipeline::new(live.clone()).watermarks(watermarks.clone());
    archiving.run(sink).await.unwrap();
    topic.write((30..45).map(record)).await;

    let source = HybridSource::new(archive, live, |live, switch| {
        let next = switch
            .last_event_time()
            .map(|last| last + Duration::from_millis(1));
        Ok(live.clone().start(next.map_or(Start::Earliest, Start::At)))
    });
    let settings = SourceReader::builder()
        .source("orders", source, watermarks)
        .batch_size(7);
    let mut reader = settings.clone().open().await.unwrap();
    let mut read = Vec::new();
    while let Some(batch) = in_time("a batch", reader.next()).await.unwrap() {
        for record in batch.records() {
            let is_archived = record.split().unwrap().name().starts_with("first/");
            let value = record.value().unwrap().to_vec();
            read.push((is_archived, record.timestamp().unwrap().as_millis(), value));
        }
        if !batch.records().is_empty() {
            let snapshot = reader.snapshot().unwrap();
            reader = settings.clone().restore(snapshot).open().await.unwrap();
        }
    }
    let expected = (0..45).map(|number| (number < 30, time(number), record(number).2));
    assert_eq!(read, expected.collect::<Vec<_>>());
}
