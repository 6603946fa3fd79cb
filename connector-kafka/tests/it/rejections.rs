//! A broker refuses whole batches, but only the record at fault may fail.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use connector_kafka::{
    KafkaSink, WritePath,
    base::{Error, ErrorKind, Producer, Record, Timestamp},
};
use connector_testing::{in_time, unique_name};

use crate::support::*;

on_both_write_paths!(
    in_a_transaction_the_error_names_the_rejected_record,
    in_a_transaction_a_record_that_the_topic_would_reject_is_set_aside,
    a_record_dated_too_far_ahead_is_set_aside_alone,
    with_no_handler_the_error_names_the_rejected_record,
    a_chosen_topic_takes_records_up_to_its_own_limit,
    rejections_among_many_requests_neither_lose_repeat_nor_reorder_records,
    on_a_compacted_topic_only_records_with_no_key_are_set_aside,
    a_record_that_is_too_old_is_not_mistaken_for_one_that_is_ahead,
    a_batch_that_is_too_large_is_split_and_only_a_record_that_is_too_large_fails,
);

fn two_hours_ahead() -> Timestamp {
    Timestamp::now() + Duration::from_secs(2 * 3600)
}

/// Numbered records with 50 keys, of which those that `is_bad` picks are dated too far ahead.
pub(crate) fn with_future_records(count: i64, is_bad: impl Fn(i64) -> bool) -> Vec<Record> {
    let record = |number: i64| {
        let record = Record::new(number.to_string()).with_key((number % 50).to_string());
        match is_bad(number) {
            true => record.with_timestamp(two_hours_ahead()),
            false => record,
        }
    };
    (0..count).map(record).collect()
}

/// Writes `records`, and gives those that were set aside, with their errors.
pub(crate) async fn set_aside(sink: KafkaSink, records: Vec<Record>) -> (Vec<Record>, Vec<Error>) {
    let failed = Arc::new(Mutex::new(Vec::new()));
    let log = failed.clone();
    let producer = Producer::builder(sink).on_error(move |record, error| {
        log.lock().unwrap().push((record, error));
        Ok(())
    });
    let producer = producer.open().await.unwrap();
    let write = async {
        producer.feed(&mut records.into()).await?;
        producer.close().await
    };
    in_time("the write", write).await.unwrap();
    let mut failed = failed.lock().unwrap();
    failed.drain(..).unzip()
}

async fn a_record_dated_too_far_ahead_is_set_aside_alone(path: WritePath) {
    let topic = Topic::rejecting_the_future(1, &[]).await;
    let records = with_future_records(1000, |number| number == 500);
    let (failed, errors) = set_aside(topic.sink().write_path(path), records).await;
    assert_eq!(numbers(&failed), [500]);
    // Only the direct path has the broker's own words.
    let reason = match path {
        WritePath::Librdkafka => "Invalid timestamp",
        _ => "is out of range",
    };
    assert_error(&errors[0], ErrorKind::InvalidData, &[reason]);
    let expected = Vec::from_iter((0..1000).filter(|number| *number != 500));
    assert_eq!(numbers(&topic.records().await[0]), expected);
}

async fn with_no_handler_the_error_names_the_rejected_record(path: WritePath) {
    let topic = Topic::rejecting_the_future(1, &[]).await;
    let records = with_future_records(1000, |number| number == 500);
    let time = records[500].timestamp().unwrap().to_string();
    let error = write(topic.sink().write_path(path), records)
        .await
        .unwrap_err();
    assert_error(&error, ErrorKind::InvalidData, &[&time, &topic.name]);
}

async fn in_a_transaction_the_error_names_the_rejected_record(path: WritePath) {
    let topic = Topic::with_settings(&[("max.message.bytes", "262144")]).await;
    let sink = topic
        .sink()
        .option("message.max.bytes", "1000000")
        .option("batch.size", "16384")
        .write_path(path)
        .exactly_once(unique_name("job"));
    let mut records = numbered(0..20_000);
    records[9000] = Record::new(vec![0; 300_000]);
    let recovered = Producer::builder(sink).recover().await.unwrap();
    let mut producer = recovered.restore(None).await.unwrap();
    let write = async {
        producer.feed(&mut records.into()).await?;
        producer.prepare().await.map(drop)
    };
    let error = in_time("the write", write).await.unwrap_err();
    assert_error(&error, ErrorKind::TooLarge, &["300000 bytes", &topic.name]);
}

async fn in_a_transaction_a_record_that_the_topic_would_reject_is_set_aside(path: WritePath) {
    let topic = Topic::rejecting_the_future(1, &[("cleanup.policy", "compact")]).await;
    let mut records = with_future_records(50, |number| number == 20);
    records[30] = Record::new("30");
    let failed = Arc::new(Mutex::new(Vec::new()));
    let log = failed.clone();
    let sink = topic
        .sink()
        .write_path(path)
        .exactly_once(unique_name("job"));
    let producer = Producer::builder(sink).on_error(move |record, _| {
        log.lock().unwrap().push(record);
        Ok(())
    });
    let recovered = producer.recover().await.unwrap();
    let mut producer = recovered.restore(None).await.unwrap();
    producer.feed(&mut records.into()).await.unwrap();
    let prepared = producer.prepare().await.unwrap();
    prepared.commit("first").await.unwrap();
    assert_eq!(sorted(&failed.lock().unwrap()), [20, 30]);
    let expected = Vec::from_iter((0..50).filter(|number| ![20, 30].contains(number)));
    assert_eq!(numbers(&topic.records().await[0]), expected);
}

async fn a_chosen_topic_takes_records_up_to_its_own_limit(path: WritePath) {
    let own = Topic::with_settings(&[("max.message.bytes", "5000")]).await;
    let chosen = Topic::create(1).await;
    let name = chosen.name.clone();
    let sink = own
        .sink()
        .write_path(path)
        .topic_by(move |_| Some(name.clone()));
    let record =
        |(number, size): (i64, usize)| Record::new(number.to_string()).with_key(vec![0; size]);
    let records = [(0, 1_040_000), (1, 1_050_000), (2, 10)].map(record);
    let (failed, _) = set_aside(sink, records.into()).await;
    assert_eq!(numbers(&failed), [1]);
    assert_eq!(numbers(&chosen.records().await[0]), [0, 2]);
}

async fn rejections_among_many_requests_neither_lose_repeat_nor_reorder_records(path: WritePath) {
    let topic = Topic::rejecting_the_future(4, &[]).await;
    let is_bad = |number: i64| number % 7001 == 3000 || number == 3050;
    let sink = topic
        .sink()
        .write_path(path)
        .option("batch.num.messages", "500");
    let (failed, _) = set_aside(sink, with_future_records(60_000, is_bad)).await;
    let (bad, good): (Vec<_>, Vec<_>) = (0..60_000).partition(|number| is_bad(*number));
    assert_eq!(sorted(&failed), bad);
    let stored = topic.records().await;
    assert!(stored.iter().all(|records| numbers(records).is_sorted()));
    assert!(sorted(&stored.concat()) == good);
}

async fn on_a_compacted_topic_only_records_with_no_key_are_set_aside(path: WritePath) {
    for keyless in [vec![7], vec![7, 8, 150], Vec::from_iter(0..200)] {
        let topic = Topic::with_settings(&[("cleanup.policy", "compact")]).await;
        let record = |number: i64| match keyless.contains(&number) {
            true => Record::new(number.to_string()),
            false => Record::new(number.to_string()).with_key(number.to_string()),
        };
        let (failed, errors) = set_aside(
            topic.sink().write_path(path),
            (0..200).map(record).collect(),
        )
        .await;
        assert_eq!(sorted(&failed), keyless);
        assert_error(&errors[0], ErrorKind::InvalidData, &["with no key"]);
        let expected = Vec::from_iter((0..200).filter(|number| !keyless.contains(number)));
        assert_eq!(numbers(&topic.records().await[0]), expected);
    }
}

async fn a_record_that_is_too_old_is_not_mistaken_for_one_that_is_ahead(path: WritePath) {
    let topic = Topic::with_settings(&[
        ("message.timestamp.before.max.ms", "86400000"),
        ("message.timestamp.after.max.ms", "86400000"),
    ])
    .await;
    let mut records = with_future_records(100, |number| number == 20);
    let two_days_ago = Timestamp::now() - Duration::from_secs(2 * 86_400);
    records[70] = Record::new("70").with_timestamp(two_days_ago);
    let (failed, _) = set_aside(topic.sink().write_path(path), records).await;
    assert_eq!(numbers(&failed), [70]);
    let expected = Vec::from_iter((0..100).filter(|number| *number != 70));
    assert_eq!(numbers(&topic.records().await[0]), expected);
}

async fn a_batch_that_is_too_large_is_split_and_only_a_record_that_is_too_large_fails(
    path: WritePath,
) {
    let topic = Topic::with_settings(&[("max.message.bytes", "262144")]).await;
    let record = |number: i64| {
        let size = if number == 2500 { 300_000 } else { 1000 };
        Record::new(number.to_string()).with_key(vec![b'k'; size])
    };
    // This is the limit of a user who may not read the topic's settings.
    let sink = topic
        .sink()
        .write_path(path)
        .option("message.max.bytes", "1000000");
    let (failed, errors) = set_aside(sink, (0..5000).map(record).collect()).await;
    assert_eq!(numbers(&failed), [2500]);
    assert_error(&errors[0], ErrorKind::TooLarge, &["300004 bytes"]);
    let expected = Vec::from_iter((0..5000).filter(|number| *number != 2500));
    assert!(numbers(&topic.records().await[0]) == expected);
}
