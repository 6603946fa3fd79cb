//! `inspect`, `seek` and `savepoint` on each system.

use std::{
    fs::File,
    ops::Range,
    time::{Duration, SystemTime},
};

use connector_testing::{KinesisStandIn, Pulsar, unique_name};
use rustix::process::Signal;
use serde_json::json;

use crate::{
    harness::{Folder, events, sorted},
    kafka, kinesis, pulsar,
};

/// A bounded copy to standard output, which prints what each run reads.
struct Job {
    folder: Folder,
    source: String,
}

impl Job {
    fn new(source: &str) -> Self {
        Self {
            folder: Folder::new(),
            source: source.to_owned(),
        }
    }

    fn run(&self) -> String {
        let copy = format!(
            "copy {} - --until latest --checkpoint-dir state",
            self.source
        );
        self.folder.run(&copy).success()
    }

    fn seek(&self, options: &str) -> crate::harness::Finished {
        self.folder
            .run(&format!("seek state {} {options}", self.source))
    }

    /// What the next run reads after this seek.
    #[track_caller]
    fn read_after(&self, options: &str) -> String {
        self.seek(options).success();
        self.run()
    }
}

#[test]
fn kafka_is_moved_to_an_offset_a_time_or_either_end() {
    let (topic, all) = kafka::Topic::skewed(2, 10);
    let name = &topic.name;
    for path in ["direct", "librdkafka"] {
        if path == "librdkafka" && !cfg!(feature = "librdkafka") {
            continue;
        }
        let job = Job::new(&format!("{}?read_path={path}", topic.url));
        assert_eq!(sorted(&job.run()), all);
        let inspection = job.folder.inspect("state");
        assert_eq!(inspection["splits"][1]["source"], topic.url);
        assert_eq!(inspection["splits"][1]["split"], format!("{name}-1"));
        assert_eq!(inspection["splits"][1]["watermark"], 1_735_689_601_800_i64);
        assert_eq!(job.folder.positions("state"), [10, 10]);

        assert_eq!(
            job.read_after(&format!("--split {name}-1=7")),
            events(1, 7..10)
        );
        let from_time = job.read_after("--to 2025-01-01T00:00:00.800Z");
        assert_eq!(
            sorted(&from_time),
            sorted(&(events(0, 8..10) + &events(1, 4..10)))
        );
        job.seek("--to earliest").ends(0, &["--reset-watermarks"]);
        assert_eq!(job.folder.positions("state"), [0, 0]);
        assert_eq!(job.read_after("--to latest"), "");

        job.seek(&format!("--split {name}-0=11"))
            .ends(1, &["offset 11", "from 0 to 10"]);
        job.seek(&format!("--split {name}-0=x"))
            .ends(1, &["not an offset"]);
        job.seek(&format!("--split {name}-2=0"))
            .ends(1, &["no split"]);
        job.seek("").ends(2, &["--to"]);
        assert_eq!(job.read_after(&format!("--split {name}-0=10")), "");
    }
}

#[test]
fn an_exactly_once_copy_is_moved_once_through_kills_and_never_while_it_runs() {
    let (from, _) = kafka::Topic::skewed(1, 600);
    let to = kafka::Topic::new(1);
    let folder = Folder::new();
    let id = unique_name("seek");
    let copy = format!(
        "copy {} {} --exactly-once {id} --checkpoint-dir state --checkpoint-interval 100ms",
        from.url, to.url
    );
    let seek = format!("seek state {} --split {}-0=100", from.url, from.name);
    folder.run(&format!("{copy} --until latest")).success();

    let running = folder.start(&copy);
    folder.wait_for_checkpoints("state", 2);
    folder.run(&seek).ends(1, &["is running"]);
    assert_eq!(folder.inspect("state")["sinks"][0]["exactly_once"], id);
    let savepoint = folder.run("savepoint state").success();
    assert_eq!(folder.positions(savepoint.trim_end()), [600]);
    running.kill();

    folder.run(&seek).success();
    for _ in 0..2 {
        let running = folder.start(&format!("{copy} --rate 20"));
        folder.wait_for_checkpoints("state", 3);
        running.kill();
    }
    let running = folder.start(&copy);
    connector_testing::eventually_blocking("the replay", || folder.positions("state") == [600]);
    running.signal(Signal::TERM);
    running.wait().success();
    assert!(to.text() == events(0, 0..600) + &events(0, 100..600));
}

#[test]
fn kinesis_is_moved_to_a_record_and_back_across_a_reshard() {
    let stream = kinesis::Stream::new(1);
    let shard = KinesisStandIn::shard_id(0);
    (0..3).for_each(|digit| stream.put(0, digit));
    let records = stream.records(0);
    let sequence = |index: usize| records[index]["SequenceNumber"].as_str().unwrap();
    let job = Job::new(&stream.url);
    assert_eq!(job.run(), "000\n111\n222\n");
    assert_eq!(
        job.folder.positions("state"),
        [format!("after:{}", sequence(2))]
    );

    let move_to = |position: &str| format!("--split {shard}={position}");
    assert_eq!(job.read_after(&move_to(sequence(1))), "111\n222\n");
    assert_eq!(job.read_after(&move_to(sequence(0))), "000\n111\n222\n");
    assert_eq!(
        job.read_after(&move_to(&format!("after:{}", sequence(1)))),
        "222\n"
    );
    job.seek(&move_to("12345")).ends(1, &["doesn't exist"]);
    job.seek(&move_to(&format!("{}:1", sequence(1))))
        .ends(1, &["doesn't exist"]);

    let middle = (u128::MAX / 2).to_string();
    stream.call(
        "SplitShard",
        json!({"ShardToSplit": shard, "NewStartingHashKey": middle}),
    );
    stream.put(0, 3);
    assert_eq!(job.run(), "333\n");
    assert_eq!(job.read_after("--to earliest"), "000\n111\n222\n333\n");
    assert_eq!(job.read_after("--to 2025-01-01"), "000\n111\n222\n333\n");
    job.seek("--to earliest").success();
    stream.put(0, 4);
    job.seek("--to latest").success();
    stream.put(0, 5);
    assert_eq!(job.run(), "555\n");
}

#[test]
fn pulsar_is_moved_to_a_message_within_a_batch() {
    let topic = pulsar::Topic::new(Pulsar::shared(), 1);
    topic.write(0, &events(0, 0..200));
    let listed = topic.peer("ids", 0, "");
    let ids: Vec<_> = listed
        .lines()
        .map(|line| line.split(' ').next().unwrap())
        .collect();
    let job = Job::new(&topic.url);
    assert_eq!(job.run(), events(0, 0..200));
    assert_eq!(
        job.folder.positions("state"),
        [format!("after:{}", ids[199])]
    );

    let move_to = |position: &str| format!("--split {}-partition-0={position}", topic.name);
    let rest = |numbers: Range<u64>| events(0, numbers);
    assert_eq!(job.read_after(&move_to(ids[150])), rest(150..200));
    assert_eq!(job.read_after(&move_to(ids[0])), rest(0..200));
    assert_eq!(
        job.read_after(&move_to(&format!("after:{}", ids[96]))),
        rest(97..200)
    );
    assert_eq!(job.read_after("--to earliest"), rest(0..200));
    assert_eq!(job.read_after("--to 2025-01-01"), rest(0..200));
    job.seek("--to earliest").success();
    assert_eq!(job.read_after("--to latest"), "");

    let ledger: u64 = ids[0].split(':').next().unwrap().parse().unwrap();
    for missing in [
        format!("{ledger}:9999"),
        format!("{ledger}:0:9999"),
        format!("{}:0", ledger + 1_000_000),
    ] {
        job.seek(&move_to(&missing)).ends(1, &["doesn't exist"]);
    }
}

#[test]
fn a_file_is_moved_to_a_line() {
    let job = Job::new("in");
    job.folder.write("in/a=b", "one\r\n\ntwo\nthree\n");
    job.folder.write("in/c", "four\n");
    job.folder.shell("gzip in/c").success();
    assert_eq!(sorted(&job.run()), "four\none\nthree\ntwo\n");
    assert_eq!(job.folder.positions("state"), [5, 2]);
    let shown = job.folder.run("inspect state").success();
    assert!(
        shown.contains("a=b    5") && shown.contains("SINK"),
        "{shown}"
    );

    assert_eq!(job.read_after("--split a=b=3"), "two\nthree\n");
    assert_eq!(job.read_after("--split c.gz=earliest"), "four\n");
    job.seek("--split a=b=6").ends(1, &["line 6", "1 to 5"]);
    job.seek("--split a=b=0").ends(1, &["line 0"]);
    job.seek("--to 2025-01-01").ends(1, &["no times"]);

    // A file that was changed stops a copy, and a seek is a way to go on.
    job.folder.write("in/a=b", "other\n");
    job.seek("--to latest").success();
    job.folder.write("in/a=b", "other\nlater\n");
    assert_eq!(job.run(), "later\n");

    for command in [
        "inspect nowhere",
        "savepoint nowhere",
        "seek nowhere in --to latest",
    ] {
        job.folder.run(command).ends(1, &["nowhere"]);
    }
    assert!(!job.folder.path("nowhere").exists());
}

#[test]
fn a_seek_to_the_end_of_a_file_leaves_a_line_that_is_being_written_whole() {
    let job = Job::new("in");
    let write = |text: &str, modified: SystemTime| {
        job.folder.write("in", text);
        let file = File::open(job.folder.path("in")).unwrap();
        file.set_modified(modified).unwrap();
    };
    let long_ago = SystemTime::now() - Duration::from_secs(3600);
    // A file with this date has just been changed, however slowly the test runs.
    let ahead = SystemTime::now() + Duration::from_secs(3600);
    write("one\n", long_ago);
    assert_eq!(job.run(), "one\n");

    write("one\ntwo\nthr", ahead);
    job.seek("--to latest").success();
    write("one\ntwo\nthree\n", long_ago);
    assert_eq!(job.run(), "three\n");

    write("one\ntwo\nthree\nno newline", long_ago);
    assert_eq!(job.read_after("--to latest"), "");
}

#[cfg(feature = "s3")]
#[test]
fn a_location_in_s3_is_inspected_saved_and_moved() {
    let server = connector_testing::S3::shared();
    let bucket = server.create_bucket();
    let location = format!(
        "s3://{bucket}/job?region=us-east-1&endpoint={}",
        server.endpoint()
    );
    let folder = Folder::new();
    folder.write("in", "one\ntwo\n");
    let copy = format!("copy in - --checkpoint-dir {location}");
    folder.run(&copy).success();
    folder
        .run(&format!("seek {location} in --split in=2"))
        .success();
    assert_eq!(folder.positions(&location), [2]);
    assert_eq!(folder.run(&copy).success(), "two\n");
    let savepoint = folder.run(&format!("savepoint {location}")).success();
    assert!(savepoint.starts_with(&format!("s3://{bucket}/job/savepoints/")));
}
