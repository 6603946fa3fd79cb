//! GetRecords: its iterators, its limits and its faults.

use std::time::Duration;

use connector_kinesis::base::{ByteSize, ErrorKind, Event, SourceReader, Start, Watermarks};
use connector_testing::{in_time, kinesis_stand_in::Fault};

use crate::rig::*;

const ITERATOR_LIFETIME: Duration = Duration::from_secs(301);

#[tokio::test]
async fn an_expired_iterator_is_renewed_with_no_gap_or_repeat() {
    let rig = Rig::new(1);
    rig.append(LOW, &["a", "b"]);
    let mut reader = open(rig.source()).await;
    assert_eq!(take(&mut reader, 2).await, ["a", "b"]);
    rig.advance(ITERATOR_LIFETIME);
    rig.append(LOW, &["c"]);
    assert_eq!(take(&mut reader, 1).await, ["c"]);
    assert_eq!(rig.calls("GetShardIterator").len(), 2);
}

#[tokio::test]
async fn an_expired_iterator_at_latest_misses_nothing() {
    let rig = Rig::new(1);
    let mut reader = open(rig.source().start(Start::Latest)).await;
    run_until(&mut reader, |_| rig.calls("GetRecords").len() > 2).await;
    rig.advance(ITERATOR_LIFETIME);
    rig.append(LOW, &["a"]);
    rig.advance(ITERATOR_LIFETIME);
    assert_eq!(take(&mut reader, 1).await, ["a"]);
}

#[tokio::test]
async fn empty_pages_while_behind_are_neither_idleness_nor_the_end() {
    let rig = Rig::new(1);
    rig.append(LOW, &["a"]);
    rig.advance(hours(1));
    rig.configure(|behaviour| behaviour.empty_pages = 4);
    let watermarks = Watermarks::monotonic().idle_after(Duration::from_millis(50));
    let builder = SourceReader::builder().source("kinesis", rig.bounded(), watermarks);
    let mut reader = builder.open().await.unwrap();
    let mut events = Vec::new();
    while let Some(batch) = in_time("a batch", reader.next()).await.unwrap() {
        events.extend(batch);
    }
    events.retain(|event| !matches!(event, Event::Watermark(_)));
    assert!(matches!(events[0], Event::Record(_)), "{events:?}");
}

#[tokio::test]
async fn passing_faults_lose_and_repeat_nothing() {
    let rig = Rig::new(1);
    let mut faults = vec![
        Fault::Refuse(THROTTLED),
        Fault::Refuse("InternalFailure"),
        Fault::LoseReply,
        Fault::Answer(200, "{}"),
        Fault::Answer(502, "<html>"),
    ];
    let mut healthy = false;
    rig.on_call(move |action, _| {
        healthy ^= action == "GetRecords";
        (action == "GetRecords" && !healthy).then(|| faults.pop())?
    });
    let mut reader = open(rig.source()).await;
    for number in 0..7 {
        rig.append(LOW, &[&number.to_string()]);
        assert_eq!(take(&mut reader, 1).await, [number.to_string()]);
    }
}

#[tokio::test]
async fn a_throttled_start_is_waited_out() {
    let rig = Rig::new(1);
    rig.append(LOW, &["a"]);
    let mut refusals = vec!["ListShards", "DescribeStreamSummary"];
    rig.on_call(move |action, _| {
        let refused = refusals.pop_if(|next| *next == action);
        refused.map(|_| Fault::Refuse("LimitExceededException"))
    });
    assert_eq!(read_all(rig.bounded()).await, ["a"]);
}

#[tokio::test]
async fn a_refusal_or_a_deleted_stream_ends_the_read() {
    let rig = Rig::new(1);
    let denied = Fault::Refuse("KMSAccessDeniedException");
    rig.on_call(move |action, _| (action == "GetRecords").then(|| denied.clone()));
    let error = drain(reader(rig.source())).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Authentication);
    assert!(error.to_string().contains("KMS key"), "{error}");

    rig.on_call(|_, _| None);
    let mut reader = open(rig.source()).await;
    rig.delete_stream(STREAM);
    let error = try_records(&mut reader, 1).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotFound);
}

/// Any of them might return 10 MiB, and the default budget of 32 MiB has room for three such.
#[tokio::test]
async fn few_shards_of_unknown_size_are_asked_at_once() {
    const SHARDS: usize = 60;
    let rig = Rig::new(SHARDS);
    rig.configure(|behaviour| behaviour.round_trip = Duration::from_millis(20));
    for shard in 0..SHARDS as u128 {
        rig.append(shard * (HIGH / SHARDS as u128) + 1000, &["a"]);
    }
    let source = rig.source().poll_interval(hours(1));
    assert_eq!(take(&mut open(source).await, SHARDS).await.len(), SHARDS);
    assert!((2..=3).contains(&rig.statistics().most_reads_at_once));
}

#[tokio::test]
async fn a_reply_larger_than_the_budget_is_read_in_parts() {
    let rig = Rig::new(1);
    rig.configure(|behaviour| behaviour.rate_limits = false);
    let expected: Vec<_> = (0..12).map(|n| format!("{n:20000}")).collect();
    rig.append(LOW, &expected.iter().map(|it| &**it).collect::<Vec<_>>());
    let budget = ByteSize::kib(128);
    let mut reader = reader(rig.source()).buffer(budget).open().await.unwrap();
    for value in expected {
        assert_eq!(take(&mut reader, 1).await, [value]);
        assert!(reader.status().buffered() <= budget);
    }
    let calls = rig.calls("GetRecords");
    assert!(calls[1..].iter().all(|it| it["Limit"].as_u64() < Some(7)));
}
