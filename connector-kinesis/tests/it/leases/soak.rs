//! Three aligned members, each a process, copy a stream that reshards. They are killed, frozen
//! past their leases, stopped and started at random.
//!
//! `KINESIS_SOAK_EVENTS` sets how many of those there are, and `KINESIS_SOAK_SEED` which.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    env,
    fs::{self, File},
    io::{Read, Write},
    path::Path,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use connector_kinesis::base::{Pipeline, Record, Sharing, Timestamp, Watermarks};
use connector_testing::{DynamoDb, PATIENCE, init_logging, unique_name};
use fastrand::Rng;
use rustix::process::{Pid, Signal, kill_process};

use crate::{rig::*, soak::setting};

const JOB: &str = "KINESIS_SOAK_MEMBER";
const TEST: &str = "leases::soak::members_come_and_go_and_nothing_is_lost";
const OUTPUT: &str = "copy";
const MEMBERS: usize = 3;
const KEYS: usize = 48;
const MOST_SHARDS: usize = 6;
const LEASE: Duration = Duration::from_secs(3);
/// Both the event time and the real time from one record to the next.
const SPACING: Duration = Duration::from_millis(20);
/// The drift, in records. It is less than a lease, so a member that dies holds the others.
const DRIFT: usize = 100;

/// The endpoints of Kinesis and DynamoDB, the table, and the log of what is handed out.
type Job = (String, String, String, String);

fn number(data: &[u8]) -> usize {
    text(data).parse().unwrap()
}

/// Runs a member until its standard input ends.
async fn copy((kinesis, dynamodb, table, log): Job) {
    init_logging();
    let source = source_at(&kinesis, STREAM).lease_endpoint(dynamodb);
    let watermarks = Watermarks::monotonic()
        .max_drift(SPACING * DRIFT as u32)
        .event_time(|record: &Record| {
            let time = SPACING * number(record.value().unwrap()) as u32;
            Ok(Some(Timestamp::from_millis(0) + time))
        });
    let mut log = File::options().append(true).open(log).unwrap();
    let (end, input_ends) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || end.send(std::io::stdin().read(&mut [0])));
    Pipeline::new(source.lease_duration(LEASE))
        .watermarks(watermarks)
        .share(Sharing::new(table).interval(Duration::from_secs(1)))
        .shutdown_on(input_ends)
        .map(move |record: Record| {
            // One write to a file that is open for appending doesn't mix with another process's.
            let line = format!("{}\n", number(record.value().unwrap()));
            log.write_all(line.as_bytes()).unwrap();
            record
        })
        .run(sink_at(&kinesis, OUTPUT))
        .await
        .unwrap();
}

/// A member, in a copy of this test program. Dropping it is the kill.
struct Process {
    child: Child,
    frozen_until: Option<Instant>,
}

impl Process {
    fn start(job: &Job) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command
            .args(["--exact", TEST, "--ignored", "--nocapture", "--quiet"])
            .env(JOB, serde_json::to_string(job).unwrap())
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .stdin(Stdio::piped());
        Self {
            child: command.spawn().unwrap(),
            frozen_until: None,
        }
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    fn is_leaving(&self) -> bool {
        self.child.stdin.is_none()
    }

    /// Thaws it when that is due, and gives whether it is still there.
    fn tend(&mut self) -> bool {
        if self.frozen_until.is_some_and(|end| Instant::now() >= end) {
            self.frozen_until = None;
            self.signal(Signal::CONT);
        }
        let Some(status) = self.child.try_wait().unwrap() else {
            return true;
        };
        assert!(self.is_leaving() && status.success(), "a member failed");
        false
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

struct Soak {
    rig: Rig,
    job: Job,
    random: Rng,
    members: Vec<Process>,
    /// The open shards in order of hash key, each with its part of the keys.
    open: Vec<(usize, f64)>,
    started: Instant,
    written: usize,
    /// The last checkpoint seen in each row, in a form that sorts.
    checkpoints: HashMap<String, (usize, String)>,
    events: BTreeMap<&'static str, usize>,
}

impl Soak {
    fn feed(&mut self) {
        while SPACING * (self.written as u32) < self.started.elapsed() {
            let key = self.written % KEYS;
            let data = self.written.to_string();
            let hash_key = hash_key_in(key, KEYS);
            self.rig.put_at(STREAM, hash_key, &key.to_string(), data);
            self.written += 1;
        }
    }

    /// Lets a moment pass, and requires that no stored position has gone back.
    async fn watch(&mut self) {
        tokio::time::sleep(Duration::from_millis(100)).await;
        self.members.retain_mut(Process::tend);
        for item in DynamoDb::shared().items(&self.job.2) {
            let shard = item["leaseKey"]["S"].as_str().unwrap();
            let checkpoint = item["checkpoint"]["S"].as_str().unwrap();
            let rank = match checkpoint {
                "TRIM_HORIZON" => 0,
                "SHARD_END" => usize::MAX,
                sequence => sequence.len(),
            };
            let now = (rank, checkpoint.to_owned());
            let before = self.checkpoints.insert(shard.to_owned(), now.clone());
            assert!(before <= Some(now), "{item} went back from {before:?}");
        }
    }

    fn copied(&self) -> usize {
        let records = self.rig.records(OUTPUT);
        let numbers: HashSet<_> = records.iter().map(|record| &record.data).collect();
        numbers.len()
    }

    /// Waits until the output has `count` records, while more are written if `is_fed`.
    async fn wait_for(&mut self, count: usize, is_fed: bool) {
        let give_up = Instant::now() + PATIENCE;
        while self.copied() < count {
            let rows = || DynamoDb::shared().items(&self.job.2);
            assert!(Instant::now() < give_up, "the group is stuck: {:?}", rows());
            for _ in 0..3 {
                if is_fed {
                    self.feed();
                }
                self.watch().await;
            }
        }
    }

    fn count(&mut self, event: &'static str) {
        *self.events.entry(event).or_default() += 1;
    }

    fn make_trouble(&mut self) {
        let mut running = Vec::new();
        for (index, member) in self.members.iter().enumerate() {
            if member.frozen_until.is_none() && !member.is_leaving() {
                running.push(index);
            }
        }
        let has_room = self.members.len() < MEMBERS;
        if running.len() < 2 && !has_room {
            return;
        }
        if has_room && (running.len() < 2 || self.random.u8(..4) > 0) {
            self.members.push(Process::start(&self.job));
            return self.count("joins");
        }
        let index = running[self.random.usize(..running.len())];
        match self.random.u8(..7) {
            0..3 => {
                self.members.remove(index);
                self.count("kills");
            }
            3..6 => {
                let length = LEASE.mul_f64(1.2 + self.random.f64() * 1.3);
                self.members[index].frozen_until = Some(Instant::now() + length);
                self.members[index].signal(Signal::STOP);
                self.count("freezes");
            }
            _ => {
                self.members[index].child.stdin = None;
                self.count("leaves");
            }
        }
    }

    /// Merges two shards, or splits the widest. So every shard has some keys, and none is quiet.
    fn reshard(&mut self) {
        if self.open.len() == MOST_SHARDS || (self.open.len() > 3 && self.random.bool()) {
            let at = self.random.usize(1..self.open.len());
            let (upper, part) = self.open.remove(at);
            let lower = &mut self.open[at - 1];
            *lower = (self.rig.merge(STREAM, lower.0, upper), lower.1 + part);
            return;
        }
        let widest =
            (0..self.open.len()).max_by(|a, b| self.open[*a].1.total_cmp(&self.open[*b].1));
        let at = widest.unwrap();
        let (shard, part) = self.open[at];
        let (lower, upper) = self.rig.split(STREAM, shard);
        self.open[at] = (lower, part / 2.0);
        self.open.insert(at + 1, (upper, part / 2.0));
    }
}

/// The most records by which one was handed out ahead of the oldest that no member had handed out.
fn greatest_lead(log: &Path, count: usize) -> usize {
    let mut is_handed_out = vec![false; count + 1];
    let mut oldest = 0;
    let mut greatest = 0;
    for line in fs::read_to_string(log).unwrap().lines() {
        let number = number(line.as_bytes());
        greatest = greatest.max(number.saturating_sub(oldest));
        is_handed_out[number] = true;
        while is_handed_out[oldest] {
            oldest += 1;
        }
    }
    assert_eq!(oldest, count);
    greatest
}

#[tokio::test]
#[ignore = "a soak, which runs by a command of its own"]
async fn members_come_and_go_and_nothing_is_lost() {
    if let Ok(job) = env::var(JOB) {
        return copy(serde_json::from_str(&job).unwrap()).await;
    }
    let rig = Rig::new(4);
    rig.create_stream(OUTPUT, 1);
    let log = tempfile::NamedTempFile::new().unwrap();
    let job = (
        rig.endpoint().to_owned(),
        DynamoDb::shared().endpoint().to_owned(),
        unique_name("soak"),
        log.path().display().to_string(),
    );
    let mut soak = Soak {
        members: (0..MEMBERS).map(|_| Process::start(&job)).collect(),
        rig,
        job,
        random: Rng::with_seed(setting("KINESIS_SOAK_SEED", 1)),
        open: (0..4).map(|shard| (shard, 0.25)).collect(),
        started: Instant::now(),
        written: 0,
        checkpoints: HashMap::new(),
        events: BTreeMap::new(),
    };
    let events = setting("KINESIS_SOAK_EVENTS", 100) as usize;
    let mut reshards = 0;
    while soak.events.values().sum::<usize>() < events {
        // Half the events come while the group is still mending after the last.
        if soak.random.bool() {
            soak.feed();
            soak.wait_for(soak.written, true).await;
        }
        for _ in 0..soak.random.usize(5..35) {
            soak.feed();
            soak.watch().await;
        }
        if soak.random.u8(..4) == 0 {
            soak.reshard();
            reshards += 1;
        }
        soak.make_trouble();
        println!("{:.0?}: {:?}", soak.started.elapsed(), soak.events);
    }
    // A shard with no record yet would hold the others.
    let enough = soak.written + 2 * KEYS;
    while soak.written < enough {
        soak.feed();
        soak.watch().await;
    }
    soak.wait_for(soak.written, false).await;
    soak.members.clear();

    let records = soak.rig.records(OUTPUT);
    let copied: Vec<_> = records.iter().map(|record| text(&record.data)).collect();
    let repeats = assert_complete_and_ordered(&copied, soak.written, KEYS);
    let lead = greatest_lead(log.path(), soak.written);
    println!(
        "{:?} and {reshards} reshards: {} records, none lost, in order for their keys; {repeats} \
         repeats; a lead of at most {lead} records, with a drift of {DRIFT}",
        soak.events, soak.written
    );
    assert!(lead <= DRIFT);
}
