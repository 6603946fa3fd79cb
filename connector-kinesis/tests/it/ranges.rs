//! Where a read starts and stops.

use std::time::Duration;

use connector_kinesis::{
    KinesisPosition,
    base::{ErrorKind, Start, Stop},
};
use connector_testing::KinesisStandIn;

use crate::rig::*;

in_both_modes!(
    latest_is_exact_and_survives_a_restart,
    a_bound_leaves_out_later_records_and_shards,
    a_time_range_spans_a_reshard,
    future_times_are_waited_for,
    given_positions_leave_out_their_ancestors,
);

/// The server's clock is hours from ours, which must not matter.
async fn latest_is_exact_and_survives_a_restart(mode: Mode) {
    let rig = Rig::with(mode, 1);
    rig.append(LOW, &["in a closed shard"]);
    rig.split(STREAM, 0);
    rig.advance(hours(3));
    rig.append(HIGH, &["a minute old"]);
    rig.advance(Duration::from_secs(60));
    rig.append(LOW, &["just before"]);
    let snapshot = checkpoint(open(rig.source().start(Start::Latest)).await);
    rig.append(LOW, &["low"]);
    rig.append(HIGH, &["high"]);
    rig.advance(hours(1));
    let rest = read_rest(rig.bounded().start(Start::Latest), &snapshot).await;
    assert_eq!(sorted(rest.unwrap()), ["high", "low"]);
    assert_eq!(rig.reads_of(0), 0);
}

async fn a_bound_leaves_out_later_records_and_shards(mode: Mode) {
    let rig = Rig::with(mode, 2);
    rig.append(HIGH, &["old"]);
    rig.advance(hours(1));
    rig.append(LOW, &["recent"]);
    let snapshot = checkpoint(open(rig.bounded()).await);
    rig.append(LOW, &["later"]);
    rig.split(STREAM, 1);
    rig.append(HIGH, &["in a later shard"]);

    let mut reader = restore(rig.bounded(), &snapshot).await;
    assert_eq!(sorted(take(&mut reader, 9).await), ["old", "recent"]);
    let rest = read_rest(rig.bounded(), &checkpoint(reader)).await;
    assert_eq!(sorted(rest.unwrap()), ["in a later shard", "later"]);
}

async fn a_time_range_spans_a_reshard(mode: Mode) {
    let rig = Rig::with(mode, 1);
    let put = |value: &'static str| {
        rig.advance(Duration::from_secs(1));
        rig.put_at(STREAM, LOW, "key", value).arrival
    };
    put("early");
    let start = put("first");
    rig.split(STREAM, 0);
    put("last");
    let stop = put("late");
    let source = rig.source().start(Start::At(start)).stop(Stop::At(stop));
    assert_eq!(read_all(source).await, ["first", "last"]);
}

async fn future_times_are_waited_for(mode: Mode) {
    let rig = Rig::with(mode, 1);
    let (start, stop) = (rig.now() + hours(1), rig.now() + hours(3));
    let source = rig.source().start(Start::At(start)).stop(Stop::At(stop));
    let mut reader = open(source).await;
    rig.append(LOW, &["early"]);
    rig.split(STREAM, 0);
    rig.append(LOW, &["early in a child"]);
    run_until(&mut reader, |_| rig.reads_of(1) > 0 && rig.reads_of(2) > 0).await;
    rig.advance(hours(2));
    rig.append(LOW, &["within"]);
    assert_eq!(take(&mut reader, 1).await, ["within"]);
    rig.advance(hours(2));
    assert_eq!(take(&mut reader, 1).await, [""; 0]);
}

async fn given_positions_leave_out_their_ancestors(mode: Mode) {
    let rig = Rig::with(mode, 2);
    rig.append(LOW, &["ancestor"]);
    rig.append(HIGH, &["unrelated"]);
    let (child, _) = rig.split(STREAM, 0);
    let last_read = rig.put_at(STREAM, LOW, "key", "read").sequence_number();
    rig.append(LOW, &["unread"]);
    rig.split(STREAM, child);
    rig.append(LOW, &["descendant"]);

    let position: KinesisPosition = last_read.parse().unwrap();
    let source = rig.bounded().start(Start::Latest);
    let read = read_all(source.start_after(KinesisStandIn::shard_id(child), position)).await;
    assert_eq!(read, ["unread", "descendant"]);
}

#[tokio::test]
async fn a_stop_time_that_passes_ends_a_quiet_read() {
    for mode in [Mode::Polling, Mode::FanOut] {
        let rig = Rig::with(mode, 1);
        rig.append(LOW, &["a"]);
        let stop = rig.now() + Duration::from_secs(1);
        assert_eq!(read_all(rig.source().stop(Stop::At(stop))).await, ["a"]);
        assert!(rig.now() >= stop);
    }
}

#[tokio::test]
async fn a_position_that_the_stream_lacks_is_refused() {
    let rig = Rig::new(2);
    let elsewhere = rig.put_at(STREAM, HIGH, "key", "a").sequence_number();
    let given = |shard| format!("{}={elsewhere}", KinesisStandIn::shard_id(shard));
    for (shard, kind, words) in [
        (7, ErrorKind::Config, "no such shard"),
        (0, ErrorKind::DataLoss, "belongs to another shard"),
    ] {
        let source = rig.bounded().option("start_after", given(shard));
        let error = drain(reader(source)).await.unwrap_err();
        assert_eq!(error.kind(), kind);
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[tokio::test]
async fn a_record_has_its_key_arrival_time_and_position() {
    let rig = Rig::new(1);
    let stored = rig.put(STREAM, "ключ", "value");
    let arn = KinesisStandIn::arn(STREAM);
    let mut reader = open(source_at(rig.endpoint(), &arn)).await;
    let record = try_records(&mut reader, 1).await.unwrap().remove(0);
    assert_eq!(
        record,
        keyed("ключ", "value").with_timestamp(stored.arrival)
    );
    assert_eq!(record.split().unwrap().name(), "shardId-000000000000");
    let position = record.position_as::<KinesisPosition>().unwrap();
    assert_eq!(position.sequence_number(), Some(&*stored.sequence_number()));
    assert_eq!(rig.calls("GetRecords")[0]["StreamARN"], arn);

    // The name and the ARN are one stream to a checkpoint, and another stream isn't.
    let snapshot = checkpoint(reader);
    assert_eq!(read_rest(rig.bounded(), &snapshot).await.unwrap(), [""; 0]);
    rig.create_stream("other", 1);
    let other = source_at(rig.endpoint(), "other").stop(Stop::Latest);
    assert!(read_rest(other, &snapshot).await.is_err());
}
