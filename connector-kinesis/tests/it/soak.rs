//! A copy between two streams that is killed at random moments, while both streams reshard, calls
//! and entries are refused, connections break, and days pass so that records and shards expire.
//!
//! `KINESIS_SOAK_SECONDS` sets how long it goes on, and `KINESIS_SOAK_SEED` what happens.

use std::{
    collections::HashSet,
    env,
    path::Path,
    process::{Child, Command},
    time::{Duration, Instant},
};

use connector_kinesis::base::Pipeline;
use connector_testing::{Proxy, eventually, init_logging, kinesis_stand_in::Fault};
use fastrand::Rng;

use crate::rig::*;

const JOB: &str = "KINESIS_SOAK_JOB";
const TEST: &str = "soak::every_record_arrives_in_order";
const OUTPUT: &str = "copy";
const KEYS: usize = 200;
const MOST_SHARDS: usize = 8;

/// The endpoint, the checkpoint folder, and whether to read by fan-out.
type Job = (String, String, bool);

async fn copy((endpoint, folder, fan_out): Job) {
    init_logging();
    let timeout = Duration::from_secs(3);
    let mut source = source_at(&endpoint, STREAM).request_timeout(timeout);
    if fan_out {
        source = source.fan_out("soak");
    }
    Pipeline::new(source)
        .checkpoint(folder.as_str(), Duration::from_millis(200))
        .run(sink_at(&endpoint, OUTPUT).request_timeout(timeout))
        .await
        .unwrap();
}

/// The job, in a copy of this test program. Dropping it is the kill.
struct Process(Child);

impl Process {
    fn start(job: &Job, authority: &Path) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command
            .args(["--exact", TEST, "--ignored", "--nocapture", "--quiet"])
            .env(JOB, serde_json::to_string(job).unwrap())
            .env("SSL_CERT_FILE", authority)
            .env("AWS_EC2_METADATA_DISABLED", "true");
        Self(command.spawn().unwrap())
    }

    fn assert_running(&mut self) {
        let status = self.0.try_wait().unwrap();
        assert_eq!(status, None, "the job stopped by itself");
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// What has been written to the input, and what has been seen in the output before it expired.
#[derive(Default)]
struct Tally {
    written: usize,
    sequence_numbers: HashSet<String>,
    copied: Vec<String>,
    distinct: HashSet<String>,
}

impl Tally {
    fn feed(&mut self, rig: &Rig, count: usize) {
        for number in self.written..self.written + count {
            rig.put(STREAM, &(number % KEYS).to_string(), number.to_string());
        }
        self.written += count;
    }

    fn collect(&mut self, rig: &Rig) {
        for record in rig.records(OUTPUT) {
            if self.sequence_numbers.insert(record.sequence_number()) {
                self.copied.push(text(&record.data));
                self.distinct.insert(text(&record.data));
            }
        }
    }

    async fn wait_for_all(&mut self, rig: &Rig, process: &mut Process) {
        eventually("the copy to catch up", async || {
            process.assert_running();
            self.collect(rig);
            self.distinct.len() == self.written
        })
        .await;
    }
}

/// Splits a shard or merges two. `open` holds the open shards in order of hash key.
fn reshard(rig: &Rig, stream: &str, open: &mut Vec<usize>, random: &mut Rng) {
    let at = random.usize(..open.len());
    if at > 0 && (open.len() == MOST_SHARDS || random.bool()) {
        let upper = open.remove(at);
        open[at - 1] = rig.merge(stream, open[at - 1], upper);
    } else if open.len() < MOST_SHARDS {
        let (lower, upper) = rig.split(stream, open[at]);
        open[at] = lower;
        open.insert(at + 1, upper);
    }
}

fn refuse_at_random(rig: &Rig, random: &mut Rng) {
    let mut calls = random.fork();
    rig.on_call(move |_, _| match calls.u8(..100) {
        0..2 => Some(Fault::Refuse(THROTTLED)),
        2 => Some(Fault::Refuse("InternalFailure")),
        3 => Some(Fault::Refuse("ExpiredTokenException")),
        4 => Some(Fault::LoseReply),
        _ => None,
    });
    let mut entries = random.fork();
    rig.on_entry(move |_| (entries.u8(..100) < 3).then_some(THROTTLED));
}

pub fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().expect("a number"))
}

#[tokio::test]
#[ignore = "a soak, which runs by a command of its own"]
async fn every_record_arrives_in_order() {
    if let Ok(job) = env::var(JOB) {
        copy(serde_json::from_str(&job).unwrap()).await;
        unreachable!("the job follows its input");
    }
    let end = Instant::now() + Duration::from_secs(setting("KINESIS_SOAK_SECONDS", 60));
    let mut random = Rng::with_seed(setting("KINESIS_SOAK_SEED", 1));
    let rig = Rig::new(2);
    rig.create_stream(OUTPUT, 2);
    rig.configure(|behaviour| {
        behaviour.page_span = hours(2);
        behaviour.subscription_lifetime = Duration::from_secs(2);
    });
    refuse_at_random(&rig, &mut random);
    let (endpoint, certificates) = rig.tls_endpoint();
    let proxy = Proxy::start(endpoint.trim_start_matches("https://"));
    let folder = tempfile::tempdir().unwrap();
    let start = |fan_out| {
        let endpoint = format!("https://{}", proxy.address());
        let folder = folder.path().display().to_string();
        Process::start(&(endpoint, folder, fan_out), &certificates.ca())
    };

    let mut shards = [(STREAM, vec![0, 1]), (OUTPUT, vec![0, 1])];
    let mut tally = Tally::default();
    let mut kills = 0;
    // It goes on until records have expired, or it would prove little.
    while Instant::now() < end || rig.records(STREAM).len() == tally.written {
        let fan_out = random.bool();
        let mut process = start(fan_out);
        // Most kills come while records flow, and the rest during the start.
        let is_flowing = random.u8(..4) > 0;
        if is_flowing {
            tally.feed(&rig, 500);
            tally.wait_for_all(&rig, &mut process).await;
            for (stream, open) in &mut shards {
                tally.feed(&rig, 250);
                reshard(&rig, stream, open, &mut random);
            }
            // A silent subscription is given up only after 30 seconds.
            if fan_out || random.bool() {
                proxy.reset();
            } else {
                proxy.silence();
            }
            tally.feed(&rig, 500);
            tally.wait_for_all(&rig, &mut process).await;
            tally.feed(&rig, 1000);
        }
        tokio::time::sleep(Duration::from_millis(random.u64(..700))).await;
        process.assert_running();
        drop(process);
        kills += 1;
        tally.collect(&rig);
        if is_flowing {
            rig.advance(hours(4));
        }
    }
    tally.wait_for_all(&rig, &mut start(false)).await;
    let repeats = assert_complete_and_ordered(&tally.copied, tally.written, KEYS);
    let expired = tally.written - rig.records(STREAM).len();
    println!(
        "{kills} kills: {} records, none lost, in order for their keys; {repeats} repeats; \
         {expired} have since expired from the input",
        tally.written
    );
}
