//! Topic patterns, and topics that appear while a job runs.

use std::time::Duration;

use connector_kafka::{
    KafkaSource, ReadPath,
    base::{ErrorKind, Start, Stop},
};
use connector_testing::{Kafka, unique_name};

use crate::support::*;

on_both_paths!(
    a_pattern_matches_whole_names_and_new_topics_from_their_beginning,
    a_topic_added_at_a_restore_is_read_from_its_beginning,
);

async fn made(name: &str, number: i64) -> Topic {
    let topic = Topic::named(Kafka::shared().address(), name);
    topic.make(1, &[]).await;
    topic.append(0, &numbered([number])).await;
    topic
}

async fn a_pattern_matches_whole_names_and_new_topics_from_their_beginning(path: ReadPath) {
    let prefix = unique_name("pattern");
    let first = made(&format!("{prefix}-1"), 0).await;
    made(&format!("{prefix}-1x"), 1).await;
    let source = KafkaSource::matching(&first.address, format!(r"{prefix}-\d"))
        .read_path(path)
        .discovery_interval(Duration::from_millis(200));
    let mut following = open(source.clone().start(Start::Latest)).await;
    made(&format!("{prefix}-2"), 2).await;
    first.append(0, &numbered([3])).await;
    assert_eq!(sorted(&take(&mut following, 2).await), [2, 3]);
    assert_eq!(
        sorted(&read(reader(source.stop(Stop::Latest))).await.unwrap()),
        [0, 2, 3]
    );
}

async fn a_topic_added_at_a_restore_is_read_from_its_beginning(path: ReadPath) {
    let (old, new) = (
        made(&unique_name("old"), 0).await,
        made(&unique_name("new"), 1).await,
    );
    let snapshot = open(old.source(path).start(Start::Latest))
        .await
        .snapshot()
        .unwrap();
    let source = |topics: &[&String]| {
        let source = KafkaSource::new(&old.address, topics.iter().copied()).read_path(path);
        reader(source.start(Start::Latest).stop(Stop::Latest)).restore(snapshot.clone())
    };
    assert_eq!(
        numbers(&read(source(&[&old.name, &new.name])).await.unwrap()),
        [1]
    );
    let dropped = read(source(&[&new.name])).await.unwrap_err();
    assert!(dropped.to_string().contains(&old.name), "{dropped}");
}

#[tokio::test]
async fn a_bad_pattern_or_a_bounded_one_with_no_topic_is_an_error() {
    let source = |pattern: &str| {
        KafkaSource::matching(Kafka::shared().address(), pattern).stop(Stop::Latest)
    };
    let error = read(reader(source("a)(b"))).await.unwrap_err();
    assert_error(&error, ErrorKind::Config, &["a)(b", "regular expression"]);
    let error = read(reader(source("__consumer_offsets|__transaction_state")))
        .await
        .unwrap_err();
    assert_error(&error, ErrorKind::NotFound, &["matches"]);
}
