//! The lag metric of a partition that isn't being fetched.

use connector_pulsar::base::ByteSize;
use connector_testing::eventually;
use metrics_util::debugging::{DebugValue, DebuggingRecorder};

use crate::{
    reading::{Reading, builder},
    topic::{Sending, Topic, records},
};

fn pending(recorder: &DebuggingRecorder) -> Option<f64> {
    let reported = recorder.snapshotter().snapshot().into_vec();
    reported
        .into_iter()
        .find_map(|(key, _, _, value)| match value {
            DebugValue::Gauge(value) if key.key().name() == "connector_pending_records" => {
                Some(value.0)
            }
            _ => None,
        })
}

/// The test's runtime has one thread, so its recorder sees all of the reader's tasks.
#[tokio::test]
async fn with_batches_of_one_size_the_lag_of_a_reader_that_is_not_polled_is_exact() {
    let recorder = DebuggingRecorder::new();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let topic = Topic::plain();
    let batches = || Sending::batches(10);
    topic.send_as(batches(), &records(0..1000)).await;
    let small = builder(topic.source()).buffer(ByteSize::kib(64));
    let mut reading = Reading(small.batch_size(7).open().await.unwrap());
    let read = reading.records(1).await.len();

    topic.send_as(batches(), &records(1000..6000)).await;
    let behind = (6000 - read) as f64;
    eventually("the lag", async || pending(&recorder) == Some(behind)).await;
}
