//! What the connector reports.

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
