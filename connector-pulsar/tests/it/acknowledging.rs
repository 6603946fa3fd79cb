//! The durable subscription.

use connector_pulsar::base::{ErrorKind, Start};
use connector_testing::eventually;
use serde_json::json;

use crate::{
    reading::{Reading, assert_error, try_read},
    topic::{Sending, Topic, records, strings},
};

#[tokio::test]
async fn the_backlog_falls_only_when_a_checkpoint_completes() {
    let topic = Topic::plain();
    topic.send(0..100).await;
    let mut reading = Reading::open(topic.source().subscription("job")).await;
    reading.values(60).await;
    let at_60 = reading.checkpoint();
    reading.values(40).await;
    assert_eq!(topic.backlog("job"), 100);
    reading.0.commit(&at_60);
    eventually("the backlog to fall", async || topic.backlog("job") < 100).await;
    assert_eq!(topic.backlog("job"), 40);
    reading.finish().await;
    eventually("the backlog to empty", async || topic.backlog("job") == 0).await;
}

#[tokio::test]
async fn a_half_read_batch_is_not_acknowledged() {
    let topic = Topic::plain();
    topic.send_as(Sending::batches(10), &records(0..30)).await;
    let source = || topic.source().subscription("job");
    let mut reading = Reading::open(source()).await;
    let mut read = 0;
    for (until, backlog) in [(5, 3), (19, 2), (20, 1)] {
        assert_eq!(reading.values(until - read).await, strings(read..until));
        let checkpoint = reading.finish().await;
        eventually("the acknowledgement", async || {
            topic.backlog("job") <= backlog
        })
        .await;
        assert_eq!(topic.backlog("job"), backlog);
        (reading, read) = (Reading::restore(source(), &checkpoint).await, until);
    }
}

#[tokio::test]
async fn every_partition_is_acknowledged_from_a_start_at_latest() {
    let topic = Topic::partitioned(3);
    for index in 0..3 {
        topic.partition(index).send(["old"]).await;
    }
    Reading::open(
        topic
            .source()
            .start(Start::Latest)
            .option("subscription", "job"),
    )
    .await
    .finish()
    .await;
    for index in 0..3 {
        eventually("the backlog to empty", async || {
            topic.partition(index).backlog("job") == 0
        })
        .await;
    }
}

#[tokio::test]
async fn the_subscription_keeps_what_arrives_while_the_job_is_down() {
    let topic = Topic::without_retention();
    let checkpoint = Reading::open(topic.source().subscription("job"))
        .await
        .finish()
        .await;
    topic.send(0..3).await;
    topic.unload();
    topic.admin("POST", "/trim", None);
    let mut reading = Reading::restore(topic.bounded().subscription("job"), &checkpoint).await;
    assert_eq!(reading.rest_values().await, strings(0..3));
}

#[tokio::test]
async fn a_dropped_reader_leaves_no_cursor_behind() {
    let topic = Topic::plain();
    topic.send(["a"]).await;
    let at_epoch = Start::At(connector_pulsar::base::Timestamp::from_millis(1));
    let mut reading = Reading::open(topic.source().start(at_epoch)).await;
    reading.values(1).await;
    drop(reading);
    eventually("no subscriptions", async || {
        topic.stats()["subscriptions"] == json!({})
    })
    .await;
}

#[tokio::test]
async fn a_subscription_that_another_application_holds_is_refused() {
    let topic = Topic::plain();
    let client = pulsar::Pulsar::builder(topic.server.url(), pulsar::TokioExecutor)
        .build()
        .await
        .unwrap();
    let consumer = client
        .consumer()
        .with_topic(format!("persistent://{}", topic.name))
        .with_subscription("taken");
    let _held = consumer.build::<Vec<u8>>().await.unwrap();
    let result = try_read(topic.bounded().subscription("taken")).await;
    assert_error(result, ErrorKind::Throttled, "must be this job's alone");
}
