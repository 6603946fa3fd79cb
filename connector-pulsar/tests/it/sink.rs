//! Routing, batching, limits and recovery of the sink.

use std::{collections::HashSet, time::Duration};

use connector_pulsar::{
    Hashing,
    base::{ErrorKind, Header, Producer, Record},
};
use connector_testing::{Pulsar, eventually, in_time};
use serde_json::json;

use crate::{
    reading::{assert_error, try_write, write},
    topic::{Topic, namespace, records, strings, values},
};

fn entries(topic: &Topic) -> u64 {
    topic.admin("GET", "/internalStats", None)["numberOfEntries"]
        .as_u64()
        .unwrap()
}

#[tokio::test]
async fn keys_go_to_the_partitions_that_java_chooses() {
    let keys = ["a", "user-42", "Zürich", "key😀"];
    let keyed = keys.map(|key| Record::new(key).with_key(key));
    for (hashing, expected) in [
        (Hashing::JavaString, [6, 4, 0, 4]),
        (Hashing::Murmur3, [4, 0, 2, 5]),
    ] {
        let topic = Topic::partitioned(7);
        write(topic.sink().hashing(hashing), &keyed).await;
        for partition in 0..7 {
            let wanted = keys
                .into_iter()
                .zip(expected)
                .filter(|(_, index)| *index == partition);
            assert_eq!(
                values(&topic.partition(partition).stored().await),
                strings(wanted.map(|(key, _)| key))
            );
        }
    }
}

#[tokio::test]
async fn a_trickle_with_no_keys_reaches_every_partition() {
    let topic = Topic::partitioned(3);
    let producer = Producer::builder(topic.sink()).open().await.unwrap();
    for record in records(0..6) {
        producer.send(record).await.unwrap();
        producer.flush().await.unwrap();
    }
    for partition in 0..3 {
        assert_eq!(topic.partition(partition).stored().await.len(), 2);
    }
}

#[tokio::test]
async fn new_partitions_are_used() {
    let topic = Topic::partitioned(1);
    let sink = topic.sink().discovery_interval(Duration::from_millis(50));
    let producer = Producer::builder(sink).open().await.unwrap();
    topic.admin("POST", "/partitions", Some(json!(2)));
    let mut sent = 0;
    eventually("a record in the new partition", async || {
        producer
            .send(Record::new(sent.to_string()).with_key("a"))
            .await
            .unwrap();
        producer.flush().await.unwrap();
        sent += 1;
        !topic.partition(1).stored().await.is_empty()
    })
    .await;
    let all = [
        topic.partition(0).stored().await,
        topic.partition(1).stored().await,
    ]
    .concat();
    assert_eq!(values(&all), strings(0..sent));
}

#[tokio::test]
async fn records_are_batched_and_a_timer_sends_the_rest() {
    let topic = Topic::plain();
    let config = json!({"address": topic.server.url(), "topic": topic.name, "linger": "1h", "batch_records": 100});
    write(serde_json::from_value(config).unwrap(), &records(0..250)).await;
    assert_eq!(entries(&topic), 3);

    let producer = Producer::builder(topic.sink()).open().await.unwrap();
    producer.send(Record::new("250")).await.unwrap();
    eventually("the timer", async || entries(&topic) == 4).await;
    assert_eq!(values(&topic.stored().await), strings(0..251));
}

#[tokio::test]
async fn an_unload_among_sends_loses_nothing_and_keeps_first_occurrences_in_order() {
    let topic = Topic::plain();
    let producer = Producer::builder(topic.sink().batch_records(3))
        .queue_limit(30)
        .open()
        .await
        .unwrap();
    let mut unloads = Vec::new();
    for (index, record) in records(0..1000).into_iter().enumerate() {
        if index == 500 {
            let topic = topic.clone();
            unloads.push(tokio::task::spawn_blocking(move || topic.unload()));
        }
        if index == 990 {
            unloads.pop().unwrap().await.unwrap();
        }
        producer.send(record).await.unwrap();
    }
    in_time("the sink to close", producer.close())
        .await
        .unwrap();
    let mut seen = HashSet::new();
    let mut stored = values(&topic.stored().await);
    stored.retain(|value| seen.insert(value.clone()));
    assert_eq!(stored, strings(0..1000));
}

#[tokio::test]
async fn a_restart_loses_nothing_to_the_brokers_deduplication() {
    let topic = Topic::missing(
        Pulsar::shared(),
        &namespace(json!({"deduplicationEnabled": true})),
    )
    .create(0);
    write(topic.sink().batch_records(4), &records(0..10)).await;
    write(topic.sink().batch_records(4), &records(10..15)).await;
    assert_eq!(topic.stats()["deduplicationStatus"], "Enabled");
    assert_eq!(values(&topic.stored().await), strings(0..15));
}

#[tokio::test]
async fn a_record_that_cannot_be_stored_is_refused_alone_before_it_is_queued() {
    let topic = Topic::plain();
    let producer = Producer::builder(topic.sink()).open().await.unwrap();
    let limit = 5 << 20;
    assert_error(
        producer.send(Record::new(vec![0; limit])).await,
        ErrorKind::TooLarge,
        "5242880",
    );
    for value in [None, Some(vec![255].into())] {
        let record = Record::new("x").with_headers([Header::from_parts("trace", value)]);
        assert_error(
            producer.send(record).await,
            ErrorKind::InvalidData,
            "\"trace\"",
        );
    }
    producer.send(Record::new("small")).await.unwrap();
    producer
        .send(Record::new(vec![0; limit - 256]))
        .await
        .unwrap();
    producer.close().await.unwrap();
    let sizes: Vec<_> = topic.stored().await.iter().map(Record::size).collect();
    assert_eq!(sizes, [5, limit - 256]);
}

#[tokio::test]
async fn batches_shrink_to_a_topics_own_size_limit() {
    let topic = Topic::plain();
    topic.admin("POST", "/maxMessageSize", Some(json!(2000)));
    let large = [Record::new(vec![b'x'; 3000])];
    eventually("the policy", async || {
        try_write(topic.sink(), &large)
            .await
            .is_err_and(|error| error.kind() == ErrorKind::TooLarge)
    })
    .await;
    write(topic.sink(), &records(0..3000)).await;
    let mut stored = values(&topic.stored().await);
    stored.retain(|value| value.len() < 3000);
    assert_eq!(stored, strings(0..3000));
}

#[tokio::test]
async fn a_missing_or_terminated_topic_is_an_error() {
    let missing = Topic::missing(Pulsar::shared(), "public/default");
    assert_error(
        try_write(missing.sink(), &records(["a"])).await,
        ErrorKind::NotFound,
        &missing.name,
    );
    assert!(missing.try_admin("GET", "/stats", None).is_err());

    let topic = Topic::plain();
    let producer = Producer::builder(topic.sink()).open().await.unwrap();
    topic.admin("POST", "/terminate", None);
    producer.send(Record::new("a")).await.unwrap();
    assert_error(
        in_time("the failure", producer.flush()).await,
        ErrorKind::Closed,
        "Terminated",
    );
}
