//! Copies from Kafka to the Kinesis emulator and back.

use std::{collections::BTreeMap, ops::Range};

use connector_testing::{Kinesis, KinesisStandIn, eventually_blocking, unique_name};
use rdkafka::Message;
use serde_json::{Value, json};

use crate::{harness::Folder, kafka::Topic};

const KEYS: u64 = 40;

pub struct Stream {
    pub name: String,
    pub url: String,
}

impl Stream {
    pub fn new(shards: usize) -> Self {
        let (kinesis, name) = (Kinesis::shared(), unique_name("copy"));
        kinesis.create_stream(&name, shards);
        let (region, endpoint) = (Kinesis::REGION, kinesis.endpoint());
        let url = format!("kinesis://{name}?region={region}&endpoint={endpoint}");
        Self { name, url }
    }

    pub fn call(&self, action: &str, mut request: Value) -> Value {
        request["StreamName"] = self.name.as_str().into();
        let reply = Kinesis::shared().call(action, &request).unwrap();
        Kinesis::shared().wait_until_active(&self.name);
        reply
    }

    /// A shard's records, as the service gives them.
    pub fn records(&self, shard: usize) -> Vec<Value> {
        let id = KinesisStandIn::shard_id(shard);
        let start = json!({"ShardId": id, "ShardIteratorType": "TRIM_HORIZON"});
        let iterator = self.call("GetShardIterator", start);
        let page = Kinesis::shared().call("GetRecords", &iterator).unwrap();
        page["Records"].as_array().unwrap().clone()
    }

    /// Writes a record of three digits to the shard that has `hash_key`.
    pub fn put(&self, hash_key: u128, digit: usize) {
        const BASE64: [&str; 6] = ["MDAw", "MTEx", "MjIy", "MzMz", "NDQ0", "NTU1"];
        let hash_key = hash_key.to_string();
        let record =
            json!({"Data": BASE64[digit], "PartitionKey": "k", "ExplicitHashKey": hash_key});
        self.call("PutRecord", record);
    }

    /// The Base64 data of a shard's records.
    fn stored(&self, shard: usize) -> Vec<String> {
        self.records(shard)
            .iter()
            .map(|it| it["Data"].as_str().unwrap().to_owned())
            .collect()
    }
}

/// Writes records whose times are `numbers`, over the keys in turn. A key keeps to one partition.
fn write(topic: &Topic, numbers: Range<u64>) {
    for partition in 0..2 {
        let own = numbers.clone().filter(|number| number % 2 == partition);
        let line = |number| {
            format!(
                "{}\n",
                json!({"id": format!("key-{}", number % KEYS), "ts": number + 1})
            )
        };
        topic.write(partition as i32, &own.map(line).collect::<String>());
    }
}

/// The numbers that each key has in `topic`, in the order of their first occurrences.
fn first_occurrences(topic: &Topic) -> BTreeMap<String, Vec<u64>> {
    let mut keys = BTreeMap::<_, Vec<_>>::new();
    for message in topic.read() {
        let value: Value = serde_json::from_slice(message.payload().unwrap()).unwrap();
        let key = String::from_utf8(message.key().unwrap().to_vec()).unwrap();
        let (numbers, number) = (
            keys.entry(key).or_default(),
            value["ts"].as_u64().unwrap() - 1,
        );
        if !numbers.contains(&number) {
            numbers.push(number);
        }
    }
    keys
}

fn there_and_back(sink_options: &str) -> Stream {
    let (input, stream, output) = (Topic::new(2), Stream::new(1), Topic::new(3));
    let folder = Folder::new();
    let often = "--checkpoint-interval 300ms --checkpoint-dir";
    let there = format!(
        "copy {} {} {sink_options} {often} there",
        input.url, stream.url
    );
    let back = format!("copy {} {} {often} back", stream.url, output.url);
    // Slowly, so that each reshard and each kill finds records on their way.
    let start = || [&there, &back].map(|call| folder.start(&format!("{call} --rate 100")));
    let arrived = |number| {
        let reached = || {
            first_occurrences(&output)
                .values()
                .flatten()
                .any(|it| *it >= number)
        };
        eventually_blocking("records to come back", reached);
    };
    let id = KinesisStandIn::shard_id;

    write(&input, 0..300);
    let running = start();
    arrived(0);
    let middle = (u128::MAX / 2).to_string();
    stream.call(
        "SplitShard",
        json!({"ShardToSplit": id(0), "NewStartingHashKey": middle}),
    );
    write(&input, 300..600);
    arrived(300);
    folder.wait_for_checkpoints("there", 1);
    running.into_iter().for_each(|call| drop(call.kill()));

    let running = start();
    write(&input, 600..900);
    arrived(600);
    stream.call(
        "MergeShards",
        json!({"ShardToMerge": id(1), "AdjacentShardToMerge": id(2)}),
    );
    write(&input, 900..1200);
    eventually_blocking("the merged shard to fill", || !stream.stored(3).is_empty());
    running.into_iter().for_each(|call| drop(call.kill()));

    for call in [there, back] {
        folder.run(&format!("{call} --until latest")).success();
    }
    let numbers = |key| (key..1200).step_by(KEYS as usize).collect();
    let expected = (0..KEYS).map(|key| (format!("key-{key}"), numbers(key)));
    assert_eq!(first_occurrences(&output), expected.collect());
    assert!((0..4).all(|shard| !stream.stored(shard).is_empty()));
    stream
}

/// The Base64 of an aggregate's first three bytes.
const AGGREGATE: &str = "84ma";

#[test]
fn keys_keep_their_order_through_a_split_a_merge_and_kills() {
    let stored = there_and_back("").stored(0);
    assert!(!stored.iter().any(|data| data.starts_with(AGGREGATE)));
}

#[test]
fn aggregates_keep_their_order_through_a_split_a_merge_and_kills() {
    let stored = there_and_back("--aggregate").stored(0);
    assert!(stored.iter().any(|data| data.starts_with(AGGREGATE)));
}
