//! The lag of real servers' splits that are not being fetched, and health meanwhile.

use std::{
    io::{self, PipeReader, Write},
    process::{Child, Stdio},
    thread,
};

use connector_testing::{Kinesis, Proxy, Pulsar, Scraper, unique_name};
use rustix::fs::{OFlags, fcntl_setfl};
use serde_json::json;

use crate::{
    harness::{Folder, events},
    kafka, pulsar,
};

const PENDING: &str = "connector_pending_records";
const LAG: &str = "connector_lag_seconds";
const BACKPRESSURE: &str = "connector_backpressure_seconds_total";

/// A copy to a pipe that is full from the start.
struct Stalled {
    child: Child,
    output: Option<PipeReader>,
    scraper: Scraper,
    _folder: Folder,
}

impl Stalled {
    /// The source must have more records than the queue takes. It returns once the copy waits.
    fn start(source: &str, options: &str) -> Self {
        let (output, mut full) = io::pipe().unwrap();
        fcntl_setfl(&full, OFlags::NONBLOCK).unwrap();
        while full.write(b"x").is_ok() {}
        fcntl_setfl(&full, OFlags::empty()).unwrap();

        let folder = Folder::new();
        let scraper = Scraper::reserve();
        let address = scraper.address();
        let arguments = format!("copy {source} - {options} --metrics-addr {address}");
        let mut command = folder.command(&arguments);
        let child = command.stdout(full).stderr(Stdio::null()).spawn().unwrap();
        let stalled = Self {
            child,
            output: Some(output),
            scraper,
            _folder: folder,
        };
        stalled
            .scraper
            .wait_for(BACKPRESSURE, "", |time| time >= 2.0);
        stalled
    }

    /// Lets the copy go on, and waits until it has written `records` and shows no lag.
    fn catches_up(&mut self, records: f64) {
        let mut output = self.output.take().unwrap();
        thread::spawn(move || io::copy(&mut output, &mut io::sink()));
        let scraper = &self.scraper;
        scraper.wait_for("connector_records_out_total", "main", |n| n == records);
        scraper.wait_for(LAG, "", |lag| lag == 0.0);
        assert_eq!(scraper.value(PENDING, "").unwrap_or(0.0), 0.0);
    }

    fn records_in(&self) -> f64 {
        let count = self.scraper.value("connector_records_in_total", "");
        count.unwrap()
    }
}

impl Drop for Stalled {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

fn kafka_lag_is_exact_behind_a_stalled_sink(path: &str) {
    let topic = kafka::Topic::new(1);
    topic.write(0, &events(0, 0..600));
    let mut copy = Stalled::start(&topic.url, &format!("--queue-limit 500 --read-path {path}"));
    topic.write(0, &events(0, 600..20_600));
    let behind = 20_600.0 - copy.records_in();
    assert!(behind >= 20_000.0);
    copy.scraper.wait_for(PENDING, "", |n| n == behind);
    copy.scraper.wait_for(LAG, "", |lag| lag >= 3.0);
    assert_eq!(copy.scraper.probes_when("running"), [200, 200]);
    copy.catches_up(20_600.0);
}

#[test]
fn kafka_s_lag_is_exact_behind_a_stalled_sink() {
    kafka_lag_is_exact_behind_a_stalled_sink("direct");
}

#[cfg(feature = "librdkafka")]
#[test]
fn librdkafka_s_lag_is_exact_behind_a_stalled_sink() {
    kafka_lag_is_exact_behind_a_stalled_sink("librdkafka");
}

#[test]
fn a_held_partition_shows_all_that_waits_and_the_one_that_holds_it_shows_none() {
    let topic = kafka::Topic::new(2);
    topic.write(0, &events(0, 0..1));
    topic.write(1, &events(1, 10..5010));
    let folder = Folder::new();
    let scraper = Scraper::reserve();
    let _copy = folder.start(&format!(
        "copy {} out --max-drift 0s --buffer 64KiB --metrics-addr {}",
        topic.url,
        scraper.address()
    ));
    let holding = format!("split=\"{}-0\"", topic.name);
    let held = format!("split=\"{}-1\"", topic.name);
    scraper.wait_for("connector_split_paused", &held, |paused| paused == 1.0);
    scraper.wait_for(PENDING, &held, |n| n == 5000.0);
    topic.write(1, &events(1, 5010..8010));
    scraper.wait_for(PENDING, &held, |n| n == 8000.0);
    // The records are dated January 2025.
    scraper.wait_for(LAG, &held, |lag| lag > 30.0 * 86_400.0);
    scraper.wait_for(LAG, &holding, |lag| lag == 0.0);
    assert_eq!(scraper.value(PENDING, &holding), Some(0.0));
}

#[test]
fn pulsar_s_lag_is_estimated_behind_a_stalled_sink() {
    let topic = pulsar::Topic::new(Pulsar::shared(), 1);
    topic.write(0, &events(0, 0..970));
    let mut copy = Stalled::start(&topic.url, "--queue-limit 50");
    topic.write(0, &events(0, 970..20_970));
    // The client's batches differ in size, and the broker counts only batches.
    let is_near = |n: f64| (5000.0..80_000.0).contains(&n);
    copy.scraper.wait_for(PENDING, "", is_near);
    copy.scraper.wait_for(LAG, "", |lag| lag >= 3.0);
    copy.catches_up(20_970.0);
}

fn put_in_kinesis(stream: &str) {
    let record = json!({"StreamName": stream, "PartitionKey": "key", "Data": "eA=="});
    Kinesis::shared().call("PutRecord", &record).unwrap();
}

fn kinesis_url(stream: &str, endpoint: &str) -> String {
    let region = Kinesis::REGION;
    format!("kinesis://{stream}?region={region}&endpoint={endpoint}")
}

#[test]
fn behind_a_stalled_sink_a_quiet_shard_has_no_lag_until_a_record_comes() {
    let stream = unique_name("lag");
    Kinesis::shared().create_stream(&stream, 1);
    put_in_kinesis(&stream);
    put_in_kinesis(&stream);
    let url = kinesis_url(&stream, Kinesis::shared().endpoint());
    let mut copy = Stalled::start(&url, "--queue-limit 1");
    // What the last fetch said is no longer trusted by then.
    copy.scraper.wait_for(BACKPRESSURE, "", |time| time >= 25.0);
    copy.scraper.wait_for(LAG, "", |lag| lag == 0.0);
    put_in_kinesis(&stream);
    copy.scraper.wait_for(LAG, "", |lag| lag >= 1.0);
    assert_eq!(copy.scraper.value(PENDING, ""), None);
    copy.catches_up(3.0);
}

#[test]
fn through_an_outage_of_its_source_a_copy_is_alive_and_its_lag_grows() {
    let stream = unique_name("lag");
    Kinesis::shared().create_stream(&stream, 1);
    let proxy = Proxy::start(Kinesis::shared().endpoint().trim_start_matches("http://"));
    let url = kinesis_url(&stream, &format!("http://{}", proxy.address()));
    let folder = Folder::new();
    let scraper = Scraper::reserve();
    let address = scraper.address();
    let _copy = folder.start(&format!("copy {url} out --metrics-addr {address}"));
    scraper.wait_for(LAG, "", |lag| lag == 0.0);
    proxy.refuse();
    scraper.wait_for(LAG, "", |lag| lag >= 20.0);
    assert_eq!(scraper.probes_when("running"), [200, 200]);
    proxy.heal();
    scraper.wait_for(LAG, "", |lag| lag == 0.0);
}

#[test]
fn a_plain_file_s_lag_is_estimated_from_its_length_and_event_times_are_no_lag() {
    let folder = Folder::new();
    folder.write("in", "{\"ts\":1735689600}\n".repeat(200_000));
    let source = folder.path("in").display().to_string();
    let copy = Stalled::start(&source, "--queue-limit 10 --buffer 256KiB --time-field ts");
    let behind = 200_000.0 - copy.records_in();
    copy.scraper.wait_for(PENDING, "", |n| n == behind);
    assert_eq!(copy.scraper.value(LAG, ""), None);
}
