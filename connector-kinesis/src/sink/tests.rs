//! The sink's client against a mock of the service, on a paused clock.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use connector_base::{
    ErrorKind, Record, Timestamp,
    sink::{Lane, Outcome, SinkClient},
};
use connector_testing::Logs;
use tokio::time::{Instant, advance};

use super::{KinesisSink, client::Client};
use crate::{
    api::{Failure, MockApi, Put, Shard, Summary},
    stream::StreamId,
};

/// A service with one shard, and a count of its listings.
fn service(ignores_keys: bool) -> (MockApi, Arc<AtomicUsize>) {
    let (mut api, listings) = (MockApi::new(), Arc::<AtomicUsize>::default());
    api.expect_describe().return_const(Ok(Summary {
        name: "s".into(),
        arn: "arn".into(),
        created: Timestamp::from_millis(0),
        creating: false,
        retention: Duration::from_secs(86_400),
        max_record_size: crate::MIB,
        ignores_keys,
    }));
    let counted = listings.clone();
    api.expect_list_shards().returning(move |_, _| {
        counted.fetch_add(1, SeqCst);
        let shard = Shard {
            id: "0".into(),
            parents: Vec::new(),
            hash_keys: 0..=u128::MAX,
            open: true,
        };
        Ok((vec![shard], None))
    });
    (api, listings)
}

fn stored_in(shard: &str) -> Put {
    Put {
        shard: shard.to_owned(),
        sequence: None,
    }
}

fn store_in(api: &mut MockApi, shard: &'static str) {
    let put = api.expect_put_records();
    put.returning(move |_, entries| Ok(vec![Ok(stored_in(shard)); entries.len()]));
}

async fn connect(sink: KinesisSink, api: MockApi) -> Client {
    let stream = StreamId::parse("s").unwrap();
    Client::connect(sink, Arc::new(api), stream).await.unwrap()
}

fn records(keys: impl IntoIterator<Item = impl ToString>, size: usize) -> Vec<Record> {
    let record = |key: String| Record::new(vec![0; size]).with_key(key);
    keys.into_iter()
        .map(|key| record(key.to_string()))
        .collect()
}

/// Which records a send stores, as `+` and `-`.
async fn send(client: &Client, records: &[Record]) -> String {
    let outcomes = client.send(Lane(0), records).await.unwrap();
    let sign = |outcome| {
        if matches!(outcome, Outcome::Stored) {
            '+'
        } else {
            '-'
        }
    };
    outcomes.into_iter().map(sign).collect()
}

#[tokio::test(start_paused = true)]
async fn a_key_is_in_one_entry_of_a_request() {
    for (aggregate, expected) in [(false, "++-+--"), (true, "++++--")] {
        let (mut api, _) = service(false);
        store_in(&mut api, "0");
        let client = connect(KinesisSink::new("s").aggregate(aggregate), api).await;
        advance(Duration::from_secs(1)).await;
        // The third "a" doesn't fit in its aggregate, so the small one after it must wait too.
        let mut offered = records(["a", "b", "a", "c", "a"], 15_000);
        offered.extend(records(["a"], 1));
        assert_eq!(send(&client, &offered).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_has_at_most_500_entries_and_the_rate_holds() {
    let (mut api, _) = service(false);
    store_in(&mut api, "0");
    let sink = KinesisSink::new("s").shard_records_per_second(10_000);
    let (client, offered) = (connect(sink, api).await, records(0..1000, 10));
    advance(Duration::from_secs(1)).await;
    let (start, mut stored) = (Instant::now(), 0);
    while stored < 20_000 {
        let sent = send(&client, &offered).await.matches('+').count();
        assert!(sent <= 500);
        stored += sent;
    }
    assert!((1850..2100).contains(&start.elapsed().as_millis()));
}

#[tokio::test(start_paused = true)]
async fn a_lagging_listing_is_asked_once_a_second() {
    let (mut api, listings) = service(false);
    store_in(&mut api, "a child");
    let client = connect(KinesisSink::new("s"), api).await;
    for _ in 0..30 {
        assert_eq!(send(&client, &records(["a"], 1)).await, "+");
        advance(Duration::from_millis(100)).await;
    }
    assert_eq!(listings.load(SeqCst), 4);
}

#[tokio::test(start_paused = true)]
async fn a_map_is_refreshed_each_minute_without_rerouting() {
    let (mut api, listings) = service(false);
    store_in(&mut api, "0");
    let client = connect(KinesisSink::new("s"), api).await;
    let version = client.routing_version();
    for _ in 0..5 {
        advance(Duration::from_secs(30)).await;
        assert_eq!(send(&client, &records(["a"], 1)).await, "+");
    }
    assert_eq!(
        (listings.load(SeqCst), client.routing_version()),
        (3, version)
    );
}

#[tokio::test(start_paused = true)]
async fn a_missing_stream_is_waited_for_and_then_given_up() {
    let (mut api, _) = service(false);
    let missing = Failure::from_code("put", "ResourceNotFoundException", "", None);
    api.expect_put_records().return_const(Err(missing));
    let client = connect(KinesisSink::new("s"), api).await;
    for retryable in [true, true, false] {
        let error = client.send(Lane(0), &records(["a"], 1)).await.unwrap_err();
        assert_eq!(
            (error.kind(), error.is_retryable()),
            (ErrorKind::NotFound, retryable)
        );
        advance(Duration::from_secs(20)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_is_short_of_entries_acknowledges_none() {
    let (mut api, _) = service(false);
    api.expect_put_records()
        .return_const(Ok(vec![Ok(stored_in("0"))]));
    let client = connect(KinesisSink::new("s"), api).await;
    let sent = client.send(Lane(0), &records(["a", "b"], 1)).await;
    assert!(sent.unwrap_err().is_retryable());
}

#[tokio::test(start_paused = true)]
async fn a_hot_key_and_a_stream_that_ignores_keys_are_warned_of_once() {
    for (ignores_keys, words) in [(false, "hot key"), (true, "aggregation is off")] {
        let logs = Logs::capture();
        let (mut api, _) = service(ignores_keys);
        store_in(&mut api, "0");
        let client = connect(KinesisSink::new("s").aggregate(ignores_keys), api).await;
        for _ in 0..250 {
            send(&client, &records(["a"; 120], 1)).await;
        }
        assert_eq!((logs.count(words), logs.count("WARN")), (1, 1));
    }
}
