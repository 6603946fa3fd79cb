//! Records that are gone before they are read.

use connector_kafka::{
    ReadPath,
    base::{ErrorKind, Stop, source::Snapshot},
};
use connector_testing::{PATIENCE, unique_name};
use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use rdkafka::producer::Producer;

use crate::support::*;

on_both_paths!(
    deleted_records_are_an_error_with_the_range_unless_skipped_and_counted,
    a_topic_made_again_while_the_job_is_down_is_an_error_unless_skipped,
    a_topic_made_again_under_a_running_job_is_an_error_unless_skipped,
    a_topic_deleted_under_a_running_job_is_an_error,
);

async fn snapshot_at_end(topic: &Topic, path: ReadPath) -> Snapshot {
    let mut reader = open(topic.bounded(path)).await;
    drain(&mut reader).await.unwrap();
    reader.snapshot().unwrap()
}

fn losses(recorder: &DebuggingRecorder) -> u64 {
    let metrics = recorder.snapshotter().snapshot().into_vec().into_iter();
    let losses = metrics.filter(|(key, ..)| key.key().name() == "connector_data_loss_total");
    let count = |(.., value): (_, _, _, DebugValue)| {
        if let DebugValue::Counter(count) = value {
            count
        } else {
            0
        }
    };
    losses.map(count).sum()
}

async fn deleted_records_are_an_error_with_the_range_unless_skipped_and_counted(path: ReadPath) {
    let recorder = DebuggingRecorder::new();
    let _recording = metrics::set_default_local_recorder(&recorder);
    let topic = Topic::create(1).await;
    topic.append(0, &numbered(0..5)).await;
    let snapshot = snapshot_at_end(&topic, path).await;
    topic.append(0, &numbered(5..12)).await;
    topic.delete_before(0, 10).await;

    let error = read(reader(topic.bounded(path)).restore(snapshot.clone()))
        .await
        .unwrap_err();
    assert_error(
        &error,
        ErrorKind::DataLoss,
        &["offset 5", "starts at 10", "skip_lost_records"],
    );
    assert_eq!(error.split().unwrap().name(), format!("{}-0", topic.name));
    assert_eq!(losses(&recorder), 0);

    let skipping = reader(topic.bounded(path).skip_lost_records(true)).restore(snapshot);
    assert_eq!(numbers(&read(skipping).await.unwrap()), [10, 11]);
    assert_eq!(losses(&recorder), 1);
}

async fn a_topic_made_again_while_the_job_is_down_is_an_error_unless_skipped(path: ReadPath) {
    let mut topic = Topic::create(2).await;
    topic.append(0, &numbered(0..2)).await;
    let snapshot = snapshot_at_end(&topic, path).await;
    topic.recreate(1).await;
    topic.append(0, &numbered(10..14)).await;

    let error = read(reader(topic.bounded(path)).restore(snapshot.clone()))
        .await
        .unwrap_err();
    assert_error(&error, ErrorKind::DataLoss, &[&topic.name, "made again"]);
    let skipping = reader(topic.bounded(path).skip_lost_records(true)).restore(snapshot);
    assert_eq!(numbers(&read(skipping).await.unwrap()), [10, 11, 12, 13]);
}

async fn a_topic_made_again_under_a_running_job_is_an_error_unless_skipped(path: ReadPath) {
    let mut topic = Topic::create(1).await;
    topic.append(0, &numbered(0..2)).await;
    // Discovery would notice too, so it is kept out of the way.
    let source = topic.source(path).option("discovery_interval", "1h");
    let (mut strict, mut skipping) = (
        open(source.clone()).await,
        open(source.skip_lost_records(true)).await,
    );
    take(&mut strict, 2).await;
    take(&mut skipping, 2).await;
    topic.recreate(1).await;
    topic.append(0, &numbered(10..14)).await;

    let error = loop {
        match strict.next().await {
            Ok(batch) => assert_eq!(batch.unwrap().records(), []),
            Err(error) => break error,
        }
    };
    assert_error(&error, ErrorKind::DataLoss, &[&topic.name, "deleted"]);
    assert_eq!(numbers(&take(&mut skipping, 4).await), [10, 11, 12, 13]);
}

async fn a_topic_deleted_under_a_running_job_is_an_error(path: ReadPath) {
    let topic = Topic::create(1).await;
    topic.append(0, &numbered([0])).await;
    let mut reader = open(topic.source(path)).await;
    take(&mut reader, 1).await;
    topic.delete().await;
    assert_error(
        &drain(&mut reader).await.unwrap_err(),
        ErrorKind::DataLoss,
        &[&topic.name, "deleted"],
    );
    assert_eq!(topic.partitions(), 0);
}

/// One broker can't lose the end of its log, so the snapshot is made to have read further.
fn moved(snapshot: &Snapshot, from: &str, to: &str) -> Snapshot {
    let text = String::from_utf8(snapshot.to_bytes()).unwrap();
    assert!(text.contains(from), "{text}");
    Snapshot::from_bytes(text.replace(from, to).as_bytes()).unwrap()
}

#[tokio::test]
async fn a_change_of_leader_is_a_loss_only_if_the_log_was_truncated() {
    const PATHS: [ReadPath; 2] = [ReadPath::Direct, ReadPath::Librdkafka];
    let kafka = exclusive().await;
    let (truncated, whole) = (
        Topic::on(kafka.address(), 1).await,
        Topic::on(kafka.address(), 1).await,
    );
    truncated.append(0, &numbered(0..3)).await;
    let before = snapshot_at_end(&truncated, ReadPath::Auto).await;
    let producer = transaction(kafka.address(), &unique_name("writer")).await;
    whole.append_with(&producer, 0, &numbered(0..3)).await;
    kafka.restart();
    truncated.append(0, &numbered(3..8)).await;
    // The marker is the first offset of the new epoch.
    producer.commit_transaction(PATIENCE).unwrap();
    whole.records().await;

    for (path, number) in PATHS.into_iter().zip(3..) {
        let too_far = moved(&before, r#""next":3"#, r#""next":5"#);
        let restored =
            |skip| reader(truncated.bounded(path).skip_lost_records(skip)).restore(too_far.clone());
        let error = read(restored(false)).await.unwrap_err();
        assert_error(
            &error,
            ErrorKind::DataLoss,
            &["truncated to offset 3", "up to 5"],
        );
        assert_eq!(
            numbers(&read(restored(true)).await.unwrap()),
            [3, 4, 5, 6, 7]
        );
        let exact = read(reader(truncated.bounded(path)).restore(before.clone())).await;
        assert_eq!(numbers(&exact.unwrap()), [3, 4, 5, 6, 7]);

        let source = whole.source(path).stop(Stop::At(time(3)));
        let mut to_marker = open(source).await;
        assert_eq!(numbers(&drain(&mut to_marker).await.unwrap()), [0, 1, 2]);
        whole.append(0, &numbered([number])).await;
        let rest = read(reader(whole.bounded(path)).restore(to_marker.snapshot().unwrap())).await;
        assert_eq!(numbers(&rest.unwrap()), Vec::from_iter(3..=number));
    }
}
