//! Counts the requests that a job with default settings makes to DynamoDB.

use std::{collections::BTreeMap, time::Duration};

use connector_kinesis::base::Pipeline;
use connector_testing::{DynamoDb, MemoryStream, unique_name};
use metrics_util::debugging::{DebugValue, DebuggingRecorder};

use crate::rig::*;

const SHARDS: usize = 4;

/// The requests by action since the last call.
fn requests(recorder: &DebuggingRecorder) -> BTreeMap<String, u64> {
    let mut requests = BTreeMap::new();
    for (key, _, _, value) in recorder.snapshotter().snapshot().into_vec() {
        if let DebugValue::Counter(count) = value
            && key.key().name() == "connector_kinesis_lease_requests_total"
        {
            let action = key.key().labels().next().unwrap().value();
            requests.insert(action.to_owned(), count);
        }
    }
    requests
}

/// The test's runtime has one thread, so its recorder sees all of the connector's tasks.
#[tokio::test]
#[ignore = "a measurement, which takes over a minute"]
async fn a_default_jobs_requests_are_counted() {
    let recorder = DebuggingRecorder::new();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let rig = Rig::new(SHARDS);
    let name = unique_name("counted");
    let source = rig.source().lease_endpoint(DynamoDb::shared().endpoint());
    let feed_for = async |seconds: usize| {
        let mut pace = tokio::time::interval(Duration::from_secs(1));
        for _ in 0..=seconds {
            pace.tick().await;
            for shard in 0..SHARDS {
                rig.append(hash_key_in(shard, SHARDS), &["record"]);
            }
        }
    };
    let counting = async {
        feed_for(15).await;
        println!("at the start: {:?}", requests(&recorder));
        feed_for(60).await;
        requests(&recorder)
    };
    let job = Pipeline::new(source).share(name.as_str());
    let in_a_minute = tokio::select! {
        ended = job.run(MemoryStream::new(1).sink()) => panic!("the job ended: {:?}", ended.err()),
        requests = counting => requests,
    };
    println!("in a minute, for {SHARDS} shards: {in_a_minute:?}");
    println!("a row: {}", DynamoDb::shared().items(&name)[0]);
    assert!(in_a_minute["UpdateItem"] >= 12 * SHARDS as u64);
}
