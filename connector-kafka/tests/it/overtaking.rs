//! librdkafka can send a batch past one that the broker has refused. No record may be lost to that,
//! and each key must end on its newest record.

use std::{collections::HashSet, time::Duration};

use connector_kafka::{
    KafkaSink, WritePath,
    base::{ErrorKind, Producer, Record, sink::TransactionalProducer},
};
use connector_testing::{in_time, unique_name};

use crate::{
    rejections::{set_aside, with_future_records},
    support::*,
};

fn without_idempotence(sink: KafkaSink) -> KafkaSink {
    sink.option("enable.idempotence", "false")
        .option("max.in.flight.requests.per.connection", "1")
}

/// The numbers of `records`, each where it stands for the last time.
fn last_copies(records: &[Record]) -> Vec<i64> {
    let mut seen = HashSet::new();
    let mut numbers = numbers(records);
    numbers.reverse();
    numbers.retain(|number| seen.insert(*number));
    numbers.reverse();
    numbers
}

fn sink_through(relay: &Relay, topic: &Topic, batch_records: usize) -> KafkaSink {
    KafkaSink::new(relay.address(), &topic.name)
        .write_path(WritePath::Librdkafka)
        .option("batch.num.messages", batch_records.to_string())
}

/// Has the broker refuse a batch for a passing reason, and say so only when the next is ready to go.
fn refuse_next_batch(relay: &Relay, topic: &Topic) {
    let unknown_name = topic.name.to_uppercase();
    relay.swap_once(Relay::PRODUCE, &topic.name, &unknown_name);
    let mut delay = Some(Duration::from_millis(300));
    relay.edit_replies(move |api_key, _| {
        if let Some(delay) = delay.take_if(|_| api_key == Relay::PRODUCE) {
            std::thread::sleep(delay);
        }
    });
}

#[tokio::test]
async fn without_idempotence_the_last_copies_are_in_order() {
    // The batches before the refused one, if there are any, are stored only once.
    for bad in [50, 550] {
        let topic = Topic::rejecting_the_future(1, &[]).await;
        let sink = without_idempotence(topic.sink()).option("batch.num.messages", "100");
        let records = with_future_records(1000, |number| number == bad);
        let (failed, _) = set_aside(sink, records).await;
        assert_eq!(numbers(&failed), [bad]);
        let expected = Vec::from_iter((0..1000).filter(|number| *number != bad));
        assert_eq!(last_copies(&topic.records().await[0]), expected);
    }
}

#[tokio::test]
async fn without_idempotence_a_batch_that_overtakes_a_retry_is_repeated_behind_it() {
    let topic = Topic::create(1).await;
    let relay = Relay::start(&topic.address);
    refuse_next_batch(&relay, &topic);
    let sink = without_idempotence(sink_through(&relay, &topic, 100));
    write(sink, numbered(0..1000)).await.unwrap();
    assert!(!relay.will_swap(&topic.name));
    assert_eq!(
        last_copies(&topic.records().await[0]),
        Vec::from_iter(0..1000)
    );
}

#[tokio::test]
async fn a_first_batch_that_is_overtaken_is_not_taken_for_stored() {
    // librdkafka sends a second batch only while fewer than five records are in flight.
    for batch_records in [1, 4, 100] {
        let topic = Topic::create(1).await;
        let relay = Relay::start(&topic.address);
        refuse_next_batch(&relay, &topic);
        let sink = sink_through(&relay, &topic, batch_records);
        write(sink, numbered(0..200)).await.unwrap();
        assert!(!relay.will_swap(&topic.name));
        assert_eq!(
            last_copies(&topic.records().await[0]),
            Vec::from_iter(0..200)
        );
    }
}

#[tokio::test]
async fn a_transaction_does_not_commit_without_its_overtaken_batch() {
    let topic = Topic::create(1).await;
    let relay = Relay::start(&topic.address);
    let sink = sink_through(&relay, &topic, 1).exactly_once(unique_name("job"));
    let open = async || {
        let recovered = Producer::builder(sink.clone()).recover().await.unwrap();
        recovered.restore(None).await.unwrap()
    };
    let commit_all = async |mut producer: TransactionalProducer| {
        producer.feed(&mut numbered(0..200).into()).await?;
        producer.prepare().await?.commit("first").await
    };

    let producer = open().await;
    refuse_next_batch(&relay, &topic);
    if let Err(error) = in_time("the first try", commit_all(producer)).await {
        assert_error(&error, ErrorKind::Aborted, &["batch was refused"]);
        in_time("the second try", commit_all(open().await))
            .await
            .unwrap();
    }
    assert!(!relay.will_swap(&topic.name));
    assert_eq!(numbers(&topic.records().await[0]), Vec::from_iter(0..200));
}
