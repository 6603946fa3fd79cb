//! Reading a part of a topic, and keeping each record's partition.

use std::time::Duration;

use connector_testing::{KinesisStandIn, Pulsar, unique_name};
use rdkafka::{
    Message,
    message::{Header, Headers, OwnedHeaders},
    producer::{BaseProducer, BaseRecord, Producer},
};
use serde_json::json;

use crate::{
    harness::{Folder, events, sorted},
    kafka, kinesis, pulsar,
};

/// All that a mirror must keep of each record, by partition and offset.
fn contents(topic: &kafka::Topic) -> Vec<String> {
    let mut messages = topic.read();
    messages.sort_by_key(|message| (message.partition(), message.offset()));
    let describe = |message: &rdkafka::message::OwnedMessage| {
        let headers = message.headers().map(|all| Vec::from_iter(all.iter()));
        let parts = (
            message.key(),
            message.payload(),
            message.timestamp(),
            headers,
        );
        format!("{} {parts:?}", message.partition())
    };
    messages.iter().map(describe).collect()
}

/// One key in every partition, and records with no key, no value and repeated headers.
fn varied_topic() -> kafka::Topic {
    let topic = kafka::Topic::new(3);
    let producer: BaseProducer = kafka::config().create().unwrap();
    for number in 0..30_i64 {
        let header = |value| Header { key: "h", value };
        let headers = OwnedHeaders::new()
            .insert(header(Some("x")))
            .insert(header(None));
        let value = format!("{{\"ts\":{}}}", 1_600_000_000 + number);
        let mut record = BaseRecord::<str, str>::to(&topic.name)
            .partition((number % 3) as i32)
            .timestamp(1_700_000_000_000 + number)
            .headers(headers);
        if number % 2 == 0 {
            record = record.key("same");
        }
        if number % 5 != 0 {
            record = record.payload(&value);
        }
        producer.send(record).map_err(|(error, _)| error).unwrap();
    }
    producer.flush(Duration::from_secs(60)).unwrap();
    topic
}

#[test]
fn a_mirror_keeps_partitions_keys_headers_and_timestamps() {
    let from = varied_topic();
    let exactly_once = format!(
        "--exactly-once {} --checkpoint-dir state",
        unique_name("mirror")
    );
    let mut variants = vec!["", "--time-field ts --max-drift 0s", &exactly_once];
    if cfg!(feature = "librdkafka") {
        variants.push("--read-path librdkafka --sink-option write_path=librdkafka");
    }
    for options in variants {
        let to = kafka::Topic::new(4);
        let copy = format!(
            "copy {} {} --until latest --keep-partitions {options}",
            from.url, to.url
        );
        Folder::new().run(&copy).success();
        assert_eq!(contents(&to), contents(&from), "{options}");
    }
}

#[test]
fn a_mirror_that_could_not_be_true_is_refused_before_any_write() {
    // The partition that the sink lacks is empty, so only a check at the start can see it.
    let from = kafka::Topic::new(3);
    from.write(0, &events(0, 0..5));
    let small = kafka::Topic::new(2);
    let folder = Folder::new();
    let mirror = |to: &str, options: &str| {
        folder.run(&format!(
            "copy {} {to} --until latest --keep-partitions {options}",
            from.url
        ))
    };
    mirror(&small.url, "").ends(1, &["too few partitions", "it has 2", "needs 3"]);
    assert_eq!(small.text(), "");
    mirror(&small.url, "--partitions 0-1").success();
    assert_eq!(small.text(), events(0, 0..5));

    let settings = [("message.timestamp.type", "LogAppendTime")];
    let stamping = kafka::Topic::with_settings(unique_name("mirror"), 3, &settings);
    mirror(&stamping.url, "").ends(1, &["LogAppendTime"]);
    mirror(&stamping.url, "--sink-option stamp_current_time=true").success();

    mirror("-", "").ends(2, &["a Kafka or Pulsar sink"]);
    folder.write("in", "a\n");
    folder
        .run(&format!("copy in {} --keep-partitions", small.url))
        .ends(2, &["a file doesn't"]);
    folder
        .run(&format!(
            "copy in {}?keep_partitions=true --bad-records bad",
            small.url
        ))
        .ends(1, &["read from a partition"]);
}

#[test]
fn partitions_are_kept_from_kafka_to_pulsar_and_back() {
    let (from, _) = kafka::Topic::skewed(2, 20);
    let folder = Folder::new();
    let mirror = |from: &str, to: &str| {
        folder.run(&format!(
            "copy {from} {to} --until latest --keep-partitions"
        ))
    };
    let small = pulsar::Topic::new(Pulsar::shared(), 1);
    mirror(&from.url, &small.url).ends(1, &["too few partitions"]);
    let middle = pulsar::Topic::new(Pulsar::shared(), 2);
    mirror(&from.url, &middle.url).success();
    assert_eq!(middle.peer("read", 1, ""), events(1, 0..20));
    let back = kafka::Topic::new(2);
    mirror(&middle.url, &back.url).success();
    assert_eq!(contents(&back), contents(&from));

    let part = |numbers| {
        folder.run(&format!(
            "copy {} - --until latest --partitions {numbers}",
            middle.url
        ))
    };
    assert_eq!(part("1").success(), events(1, 0..20));
    part("1-2").ends(1, &["partition 2"]);
}

#[test]
fn a_part_of_a_kafka_topic_can_grow_but_not_shrink_unasked() {
    let (topic, _) = kafka::Topic::skewed(4, 5);
    let folder = Folder::new();
    let copy = |options: &str| {
        folder.run(&format!(
            "copy {} - --until latest --checkpoint-dir state {options}",
            topic.url
        ))
    };
    copy("--partitions 4").ends(1, &["no partition 4", "0 to 3"]);
    copy("--partitions 2-1").ends(2, &["0,2,5-7"]);
    let first = copy("--partitions 0,2").success();
    assert_eq!(
        sorted(&first),
        sorted(&(events(0, 0..5) + &events(2, 0..5)))
    );
    assert_eq!(
        copy("--source-option partitions=0,2-3").success(),
        events(3, 0..5)
    );
    copy("--partitions 0").ends(1, &["--allow-dropped-state"]);
    assert_eq!(copy("--partitions 0 --allow-dropped-state").success(), "");
}

#[test]
fn chosen_shards_are_followed_through_a_split_and_a_merge() {
    let stream = kinesis::Stream::new(2);
    let id = KinesisStandIn::shard_id;
    let folder = Folder::new();
    let copy = |options: &str| {
        folder.run(&format!(
            "copy {} - --until latest --checkpoint-dir state {options}",
            stream.url
        ))
    };
    stream.put(0, 0);
    stream.put(u128::MAX, 1);
    copy("--partitions 2").ends(1, &["no shard 2"]);
    assert_eq!(copy("--partitions 1").success(), "111\n");

    let middle = (u128::MAX / 4 * 3).to_string();
    stream.call(
        "SplitShard",
        json!({"ShardToSplit": id(1), "NewStartingHashKey": middle}),
    );
    stream.put(0, 2);
    stream.put(u128::MAX, 3);
    assert_eq!(
        copy(&format!("--source-option shards={}", id(1))).success(),
        "333\n"
    );

    stream.call(
        "MergeShards",
        json!({"ShardToMerge": id(0), "AdjacentShardToMerge": id(2)}),
    );
    stream.put(0, 4);
    assert_eq!(copy("--partitions 1").success(), "444\n");
    copy("--partitions 3").ends(1, &[&id(4), "doesn't cover"]);
}
