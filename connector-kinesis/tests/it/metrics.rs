//! What the connector reports.

use std::time::Instant;

use connector_testing::eventually;
use metrics_util::debugging::{DebugValue, DebuggingRecorder};

use crate::rig::*;

/// The test's runtime has one thread, so its recorder sees all of the connector's tasks.
#[tokio::test]
async fn entries_throttles_and_lag_are_reported() {
    let recorder = DebuggingRecorder::new();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let (rig, mut once) = (Rig::new(1), Some(THROTTLED));
    rig.on_entry(move |_| once.take());
    write(&producer(rig.sink()).await, numbered(0..3, 3)).await;
    rig.advance(hours(1));
    rig.configure(|behaviour| behaviour.empty_pages = usize::MAX);
    let mut reader = open(rig.source()).await;
    run_until(&mut reader, |_| rig.calls("GetRecords").len() > 1).await;

    let reported = recorder.snapshotter().snapshot().into_vec();
    let value = |name| {
        let found = reported.iter().find(|(key, ..)| key.key().name() == name);
        match &found.unwrap().3 {
            DebugValue::Counter(count) => *count as f64,
            DebugValue::Gauge(value) => value.0,
            other => panic!("{name} is {other:?}"),
        }
    };
    assert_eq!(value("connector_kinesis_entries_total"), 4.0);
    assert_eq!(value("connector_kinesis_throttled_entries_total"), 1.0);
    assert!((3600.0..4000.0).contains(&value("connector_kinesis_behind_latest_seconds")));
}

in_both_modes!(a_shard_that_is_not_read_is_asked_for_one_record_at_a_time_until_it_has_one);

async fn a_shard_that_is_not_read_is_asked_for_one_record_at_a_time_until_it_has_one(mode: Mode) {
    let recorder = DebuggingRecorder::new();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let lag = || {
        let reported = recorder.snapshotter().snapshot().into_vec();
        reported
            .into_iter()
            .find_map(|(key, _, _, value)| match value {
                DebugValue::Gauge(lag) if key.key().name() == "connector_lag_seconds" => {
                    Some(lag.0)
                }
                _ => None,
            })
    };
    let rig = Rig::with(mode, 1);
    let opened = Instant::now();
    let _unpolled = open(rig.source()).await;
    eventually("a first answer", async || lag() == Some(0.0)).await;
    rig.append(LOW, &["first", "second"]);
    let appended = opened.elapsed();
    // A third request would have been made by then.
    eventually("a lag", async || lag() > Some(25.0)).await;

    let calls = rig.calls("GetRecords");
    assert!(calls.iter().all(|call| call["Limit"] == 1), "{calls:?}");
    assert!(
        calls.len() as u64 <= appended.as_secs() / 10 + 1,
        "{calls:?}"
    );
    assert_eq!(rig.calls("GetShardIterator").len(), 1);
}
