//! Copies from and to a real Pulsar, with Apache's Python client on the other side.

use connector_testing::{Program, Pulsar, eventually_blocking, unique_name};
use rustix::process::Signal;

use crate::{
    harness::{Folder, events, json_lines, sorted},
    kafka,
};

const PEER: &str = include_str!("pulsar_peer.py");

pub struct Topic<'a> {
    server: &'a Pulsar,
    pub name: String,
    pub url: String,
}

impl<'a> Topic<'a> {
    pub fn new(server: &'a Pulsar, partitions: usize) -> Self {
        let name = unique_name("copy");
        server.create_partitioned_topic(&name, partitions);
        let url = format!("{}/{name}", server.url());
        Self { server, name, url }
    }

    pub fn peer(&self, action: &str, partition: u64, input: &str) -> String {
        let topic = format!("{}-partition-{partition}", self.name);
        let peer = Program::python(&["pulsar-client==3.13.0"], PEER);
        peer.run_with_input([action, self.server.url(), &topic], input.as_bytes())
    }

    /// Writes lines of [`events`] in batches, each with its `ts` as the event time.
    pub fn write(&self, partition: u64, text: &str) {
        self.peer("write", partition, text);
    }
}

#[test]
fn pulsar_and_kafka_are_one_alignment_group() {
    let (pulsar, kafka, folder) = (
        Topic::new(Pulsar::shared(), 2),
        kafka::Topic::new(2),
        Folder::new(),
    );
    let texts = [0, 1, 2, 3].map(|split| events(split, 0..3000));
    kafka.write(0, &texts[0]);
    pulsar.write(0, &texts[1]);
    kafka.write(1, &texts[2]);
    pulsar.write(1, &texts[3]);
    let copy = |options: &str| {
        // A buffer that holds a small part of the input, so that partitions are paused.
        let arguments = format!(
            "copy {} {} - --until latest --buffer 256KiB {options}",
            pulsar.url, kafka.url
        );
        folder.run(&arguments).success()
    };
    assert!(copy("--max-drift 0s") == sorted(&texts.concat()));

    let (mut watermark, mut values) = (None, String::new());
    for line in json_lines(&copy("--max-drift 5s --format records --watermarks")) {
        let Some(time) = line["timestamp"].as_i64() else {
            watermark = line["watermark"].as_i64();
            continue;
        };
        let watermark = watermark.expect("a record came before any watermark");
        assert!(
            (watermark..=watermark + 5001).contains(&time),
            "{line} at watermark {watermark}"
        );
        values += &format!("{}\n", line["value"].as_str().unwrap());
    }
    assert!(sorted(&values) == sorted(&texts.concat()));
}

#[test]
fn a_file_gets_each_record_once_across_kills_and_a_broker_restart() {
    let (server, folder) = (Pulsar::private().start(), Folder::new());
    let topic = Topic::new(&server, 2);
    let write = |numbers: std::ops::Range<u64>| {
        (0..2).for_each(|split| topic.write(split, &events(split, numbers.clone())))
    };
    let arguments = format!(
        "copy {} out --group job --checkpoint-dir state --checkpoint-interval 100ms",
        topic.url
    );
    write(0..10_000);
    for _ in 0..2 {
        let copied = folder.read("out").len();
        let running = folder.start(&format!("{arguments} --rate 130"));
        eventually_blocking("more records", || folder.read("out").len() > copied);
        folder.wait_for_checkpoints("state", 3);
        running.kill();
    }
    assert!(
        folder.read("out").lines().count() < 20_000,
        "the kills came too late"
    );

    // The small buffer leaves most of the backlog at the broker when that dies.
    let running = folder.start(&format!("{arguments} --rate 2000 --buffer 64KiB"));
    folder.wait_for_checkpoints("state", 1);
    server.kill();
    server.start();
    write(10_000..10_100);
    let expected = sorted(&[0, 1].map(|split| events(split, 0..10_100)).concat());
    eventually_blocking("every record", || {
        folder.read("out").len() >= expected.len()
    });
    let backlog =
        || server.partitioned_stats(&topic.name)["subscriptions"]["job"]["msgBacklog"].as_u64();
    eventually_blocking("the acknowledgements", || backlog() == Some(0));
    running.signal(Signal::TERM);
    running.wait().ends(0, &[]);
    assert!(sorted(&folder.read("out")) == expected);
}

#[test]
fn a_file_is_copied_to_pulsar_and_a_wrong_topic_or_option_is_named() {
    let (topic, folder) = (Topic::new(Pulsar::shared(), 1), Folder::new());
    folder.write("in", events(0, 0..100));
    folder
        .run(&format!(
            "copy in {} --sink-option compression=zstd",
            topic.url
        ))
        .success();
    assert_eq!(topic.peer("read", 0, ""), events(0, 0..100));

    folder
        .run(&format!("copy in {}-missing", topic.url))
        .ends(1, &["-missing"]);
    folder
        .run(&format!("copy {}-missing -", topic.url))
        .ends(1, &["-missing"]);
    folder
        .run(&format!("copy {}?tokn=x -", topic.url))
        .ends(1, &["tokn"]);
}
