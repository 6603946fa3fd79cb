//! Copies from and to a real Kafka, with rdkafka on the other side.

use std::{collections::BTreeSet, time::Duration};

use connector_testing::{Kafka, eventually_blocking, unique_name};
use rdkafka::{
    ClientConfig, Message, Offset, TopicPartitionList,
    admin::{AdminClient, AdminOptions, NewTopic, TopicReplication},
    client::DefaultClientContext,
    consumer::{BaseConsumer, CommitMode, Consumer},
    error::KafkaError,
    message::OwnedMessage,
    producer::{BaseProducer, BaseRecord, Producer},
};
use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Folder, events, json_lines, sorted};

const PATIENCE: Duration = Duration::from_secs(60);

pub fn config() -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", Kafka::shared().address());
    config
}

pub fn admin() -> AdminClient<DefaultClientContext> {
    config().create().unwrap()
}

pub fn consumer(group: &str) -> BaseConsumer {
    let mut config = config();
    config
        .set("group.id", group)
        .set("enable.auto.commit", "false");
    config
        .set("enable.partition.eof", "true")
        .set("fetch.wait.max.ms", "20")
        .create()
        .unwrap()
}

pub struct Topic {
    pub name: String,
    pub url: String,
    partitions: i32,
}

impl Topic {
    pub fn new(partitions: i32) -> Self {
        Self::named(unique_name("copy"), partitions)
    }

    /// A topic that can hold [`events`], whose times are long past.
    pub fn named(name: String, partitions: i32) -> Self {
        Self::with_settings(name, partitions, &[("retention.ms", "-1")])
    }

    pub fn with_settings(name: String, partitions: i32, settings: &[(&str, &str)]) -> Self {
        let mut topic = NewTopic::new(&name, partitions, TopicReplication::Fixed(1));
        for (key, value) in settings {
            topic = topic.set(key, value);
        }
        let created =
            futures::executor::block_on(admin().create_topics([&topic], &AdminOptions::new()));
        created.unwrap().remove(0).unwrap();
        let consumer = consumer("unused");
        let is_led = |partition| {
            consumer
                .fetch_watermarks(&name, partition, PATIENCE)
                .is_ok()
        };
        eventually_blocking("the topic's leaders", || (0..partitions).all(is_led));
        let url = format!("kafka://{}/{name}", Kafka::shared().address());
        Self {
            name,
            url,
            partitions,
        }
    }

    /// A topic in which each partition has `count` of its [`events`], and all their text.
    pub fn skewed(partitions: i32, count: u64) -> (Self, String) {
        let topic = Self::new(partitions);
        let texts = (0..partitions).map(|partition| {
            let text = events(partition as u64, 0..count);
            topic.write(partition, &text);
            text
        });
        let all = sorted(&texts.collect::<String>());
        (topic, all)
    }

    /// Writes lines of [`events`], each with its `id` as the key and its `ts` as the timestamp.
    pub fn write(&self, partition: i32, text: &str) {
        let producer: BaseProducer = config().set("enable.idempotence", "true").create().unwrap();
        for (line, event) in text.lines().zip(json_lines(text)) {
            let record = BaseRecord::to(&self.name)
                .partition(partition)
                .payload(line);
            let record = record
                .key(event["id"].as_str().unwrap())
                .timestamp(event["ts"].as_i64().unwrap());
            producer.send(record).map_err(|(error, _)| error).unwrap();
        }
        producer.flush(PATIENCE).unwrap();
    }

    /// Writes each value to its partition, with no key and the time of writing.
    pub fn write_bytes(&self, values: impl IntoIterator<Item = (i32, Vec<u8>)>) {
        let producer: BaseProducer = config().set("enable.idempotence", "true").create().unwrap();
        for (partition, value) in values {
            let record = BaseRecord::<(), _>::to(&self.name)
                .partition(partition)
                .payload(&value);
            producer.send(record).map_err(|(error, _)| error).unwrap();
        }
        producer.flush(PATIENCE).unwrap();
    }

    /// Every committed record.
    pub fn read(&self) -> Vec<OwnedMessage> {
        let consumer = consumer("unused");
        consumer.assign(&self.at(Offset::Beginning)).unwrap();
        let (mut messages, mut ended) = (Vec::new(), BTreeSet::new());
        while ended.len() < self.partitions as usize {
            match consumer.poll(PATIENCE).expect("Kafka went quiet") {
                Err(KafkaError::PartitionEOF(partition)) => _ = ended.insert(partition),
                message => messages.push(message.unwrap().detach()),
            }
        }
        messages
    }

    /// The values of every committed record, a line each.
    pub fn text(&self) -> String {
        let line = |message: &OwnedMessage| {
            format!("{}\n", message.payload_view::<str>().unwrap().unwrap())
        };
        self.read().iter().map(line).collect()
    }

    pub fn at(&self, offset: Offset) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        for partition in 0..self.partitions {
            list.add_partition_offset(&self.name, partition, offset)
                .unwrap();
        }
        list
    }
}

/// Copies a skewed topic to a new one, through two SIGKILLs. Gives what was written and what arrived.
fn copy_through_kills(options: &str) -> (String, String) {
    let ((from, written), to, folder) = (Topic::skewed(4, 5000), Topic::new(1), Folder::new());
    let arguments = format!(
        "copy {} {} --until latest --max-drift 0s --checkpoint-dir state --checkpoint-interval 100ms {options}",
        from.url, to.url
    );
    for _ in 0..2 {
        let running = folder.start(&format!("{arguments} --rate 200"));
        folder.wait_for_checkpoints("state", 4);
        running.kill();
    }
    assert!(
        !folder
            .run(&arguments)
            .ends(0, &[])
            .stderr
            .contains("copied 20,000"),
        "it started again"
    );
    (written, to.text())
}

#[test]
fn a_killed_copy_loses_nothing_and_keeps_event_time_order() {
    let (written, arrived) = copy_through_kills("");
    let mut seen = BTreeSet::new();
    let firsts: String = arrived
        .split_inclusive('\n')
        .filter(|line| seen.insert(*line))
        .collect();
    assert!(firsts == written);
}

#[test]
fn a_killed_copy_with_exactly_once_repeats_nothing() {
    let (written, arrived) = copy_through_kills(&format!("--exactly-once {}", unique_name("job")));
    assert!(arrived == written);
}

#[test]
fn the_records_format_carries_all_of_a_record_through_kafka() {
    let (topic, folder) = (Topic::new(1), Folder::new());
    let (split, now) = (
        format!("{}-0", topic.name),
        connector_base::Timestamp::now(),
    );
    let records = [
        json!({"split": split, "position": "0", "timestamp": now, "key": "k", "value": null, "headers": [{"key": "a", "value": "b"}, {"key": "a", "value": null}]}),
        json!({"split": split, "position": "1", "timestamp": now, "key": null, "value_base64": "/wo=", "headers": []}),
        json!({"split": split, "position": "2", "timestamp": now, "key": "", "value": "", "headers": []}),
    ];
    folder.write(
        "in",
        records
            .iter()
            .map(|record| format!("{record}\n"))
            .collect::<String>(),
    );
    folder
        .run(&format!("copy in {} --format records", topic.url))
        .success();
    let stored = topic.read();
    let values: Vec<_> = stored.iter().map(Message::payload).collect();
    assert_eq!(values, [None, Some(&b"\xff\n"[..]), Some(b"")]);

    for path in ["direct", "librdkafka"] {
        let output = folder.run(&format!(
            "copy {} - --until latest --format records --read-path {path}",
            topic.url
        ));
        assert_eq!(json_lines(&output.success()), records, "{path}");
    }
    folder
        .run(&format!("copy {} - --until latest", topic.url))
        .ends(1, &[&split, "null value"]);
}

#[test]
fn a_backfill_that_kafka_would_delete_is_refused_with_ways_out_that_work() {
    let ((from, text), folder) = (Topic::skewed(1, 50), Folder::new());
    let to = Topic::with_settings(unique_name("default"), 1, &[]);
    let copy = |query: &str| {
        folder.run(&format!(
            "copy {} {}{query} --until latest --bad-records bad",
            from.url, to.url
        ))
    };
    let ways_out = ["?stamp_current_time=true", "?allow_expired_records=true"];
    copy("").ends(1, &["retention.ms", ways_out[0], ways_out[1]]);
    copy(ways_out[0]).success();
    assert_eq!(to.text(), text);
}

#[test]
fn from_and_until_take_the_servers_time() {
    let ((topic, _), folder) = (Topic::skewed(1, 50), Folder::new());
    let copy = |range: &str| {
        folder
            .run(&format!("copy {} - {range}", topic.url))
            .success()
    };
    assert_eq!(
        copy("--from 2025-01-01T00:00:01Z --until 1735689603"),
        events(0, 10..30)
    );
    assert_eq!(copy("--from latest --until latest"), "");
}

#[test]
fn a_backfill_is_followed_live_until_a_signal() {
    let ((topic, _), folder) = (Topic::skewed(1, 5), Folder::new());
    let arguments = format!("copy {} out --checkpoint-dir state", topic.url);
    folder.run(&format!("{arguments} --until latest")).success();
    let running = folder.start(&arguments);
    topic.write(0, &events(0, 5..9));
    eventually_blocking("the new records", || folder.read("out") == events(0, 0..9));
    running.signal(Signal::INT);
    running.wait().ends(0, &["copied 4 records"]);
}

#[test]
fn a_pattern_and_a_file_are_one_alignment_group() {
    let (prefix, folder) = (unique_name("pattern"), Folder::new());
    for split in 0..2 {
        Topic::named(format!("{prefix}-{split}"), 1).write(0, &events(split, 0..200));
    }
    folder.write("in", events(2, 0..200));
    let source = format!("kafka://{}?pattern={prefix}-.+", Kafka::shared().address());
    let output = folder.run(&format!(
        "copy {source} in - --until latest --time-field ts --max-drift 0s"
    ));
    assert_eq!(
        output.success(),
        sorted(&[0, 1, 2].map(|split| events(split, 0..200)).concat())
    );
}

#[test]
fn a_group_gives_the_start_and_is_told_the_progress() {
    let ((topic, _), folder, group) = (Topic::skewed(1, 10), Folder::new(), unique_name("group"));
    let consumer = consumer(&group);
    let commit = || {
        consumer
            .commit(&topic.at(Offset::Offset(6)), CommitMode::Sync)
            .is_ok()
    };
    eventually_blocking("the group's coordinator", commit);
    let arguments = format!(
        "copy {} - --from group --group {group} --until latest --checkpoint-dir state",
        topic.url
    );
    assert_eq!(folder.run(&arguments).success(), events(0, 6..10));
    let committed = consumer
        .committed_offsets(topic.at(Offset::Invalid), PATIENCE)
        .unwrap();
    assert_eq!(committed.elements()[0].offset(), Offset::Offset(10));
}

#[test]
fn lost_records_stop_the_copy_unless_they_may_be_skipped() {
    let ((topic, _), folder) = (Topic::skewed(1, 5), Folder::new());
    let arguments = format!("copy {} - --until latest --checkpoint-dir state", topic.url);
    folder.run(&arguments).success();
    topic.write(0, &events(0, 5..10));
    futures::executor::block_on(
        admin().delete_records(&topic.at(Offset::Offset(8)), &AdminOptions::new()),
    )
    .unwrap();

    folder.run(&arguments).ends(1, &[&topic.name]);
    let skipped = folder.run(&format!("{arguments} --skip-lost-records"));
    assert_eq!(
        skipped.ends(0, &["warning", "lost"]).stdout,
        events(0, 8..10)
    );
}

#[test]
fn a_wrong_address_topic_or_setting_is_named_and_leaves_the_job_usable() {
    let ((topic, written), folder) = (Topic::skewed(1, 5), Folder::new());
    let closed = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .to_string();
    let (nowhere, missing) = (
        format!("kafka://{closed}/t"),
        format!("{}-missing", topic.url),
    );
    folder.write("in", "a\n");
    folder.write(
        "client.properties",
        "# as Java has it\nno.such.setting = 1\n",
    );
    let job = "out --until latest --checkpoint-dir state";
    for (arguments, cause) in [
        (format!("{nowhere} {job}"), &*closed),
        (format!("in {nowhere}"), &closed),
        (format!("{missing} {job}"), "-missing"),
        (format!("in {missing}"), "-missing"),
        (
            format!("{} {job} --source-option no.such.setting=1", topic.url),
            "no.such.setting",
        ),
        (
            format!("{}?no.such.setting=1 {job}", topic.url),
            "no.such.setting",
        ),
        (
            format!("{} {job} --source-properties client.properties", topic.url),
            "no.such.setting",
        ),
        (
            format!("in {} --sink-option no.such.setting=1", topic.url),
            "no.such.setting",
        ),
        (
            format!("in {} --sink-properties absent.properties", topic.url),
            "absent.properties",
        ),
        (
            format!("{} {job} --time-field absent", topic.url),
            "offset 0",
        ),
    ] {
        folder.run(&format!("copy {arguments}")).ends(1, &[cause]);
    }
    folder.run(&format!("copy {} {job}", topic.url)).success();
    assert_eq!(folder.read("out"), written);
}
