//! What a record tells of where it was read, and a receipt of where it was stored.

use connector_base::{
    Producer, Record, SourceReader, Timestamp, Watermarks,
    source::{AnySource, HybridSource},
};
use connector_testing::MemoryStream;

use crate::pipeline::{bounded, numbered, stream};

async fn read(source: impl Into<AnySource>, watermarks: Watermarks) -> Vec<Record> {
    let builder = SourceReader::builder().source("in", source, watermarks);
    let mut reader = builder.open().await.unwrap();
    let mut records = Vec::new();
    while let Some(batch) = reader.next().await.unwrap() {
        records.extend(batch.into_records());
    }
    records
}

/// The partition, the offset and the server's timestamp.
fn describe(record: &Record) -> (u32, i64, i64) {
    let origin = record.origin().unwrap();
    let time = origin.server_timestamp().unwrap().as_millis();
    (origin.partition().unwrap(), origin.offset().unwrap(), time)
}

#[tokio::test]
async fn the_servers_timestamp_outlasts_an_extractor_and_a_step() {
    let input = MemoryStream::new(2);
    input.append(1, numbered(10..13));
    let expected = [(1, 0, 10), (1, 1, 11), (1, 2, 12)];
    let other = Timestamp::from_millis(77);

    let extractor = Watermarks::monotonic().event_time(move |_| Ok(Some(other)));
    let extracted = read(bounded(&input), extractor).await;
    assert!(
        extracted
            .iter()
            .all(|record| record.timestamp() == Some(other))
    );
    assert_eq!(Vec::from_iter(extracted.iter().map(describe)), expected);

    let plain = read(bounded(&input), Watermarks::monotonic()).await;
    let change = |record: Record| describe(&record.with_timestamp(other).with_value("new"));
    assert_eq!(Vec::from_iter(plain.into_iter().map(change)), expected);
    assert!(Record::new("made").origin().is_none());
}

#[tokio::test]
async fn a_record_keeps_its_origin_when_it_is_copied_out_of_its_fetch() {
    let output = MemoryStream::new(1);
    connector_base::Pipeline::new(bounded(&stream(5..8)))
        .map_async(1, |record: Record| async {
            Ok(record.with_timestamp(None))
        })
        .run(output.sink())
        .await
        .unwrap();
    let origins = Vec::from_iter(output.records()[0].iter().map(describe));
    assert_eq!(origins, [(0, 0, 5), (0, 1, 6), (0, 2, 7)]);
}

#[tokio::test]
async fn a_hybrids_records_tell_of_the_source_that_they_came_from() {
    let live = MemoryStream::new(2);
    live.append(1, numbered(2..3));
    let source = HybridSource::new(bounded(&stream(0..2)), bounded(&live), |live, _| {
        Ok(live.clone())
    });
    let records = read(source, Watermarks::monotonic()).await;
    let origins = Vec::from_iter(records.iter().map(describe));
    assert_eq!(origins, [(0, 0, 0), (0, 1, 1), (1, 0, 2)]);
    assert_eq!(records[2].origin().unwrap().topic(), "memory");
}

#[tokio::test]
async fn a_sink_that_tells_no_placement_still_answers_the_receipt() {
    let output = MemoryStream::new(1);
    let producer = Producer::builder(output.sink()).open().await.unwrap();
    let receipt = producer.send_with_receipt(Record::new("a")).await.unwrap();
    assert_eq!(receipt.placement().await.unwrap(), None);
    assert_eq!(output.records(), [[Record::new("a")]]);
}
