//! Avro of two versions goes from Kafka to hourly Parquet, through SIGKILLs and outages.
//!
//! `LAKE_KILLS=50 scripts/test kills::` is the long run. The job is this executable, started again
//! with `LAKE_JOB` set.

use std::{
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
    sync::mpsc,
    time::Duration,
};

use connector_arrow::{
    Columns, Parquet, RollingSink,
    base::{ByteSize, Pipeline, Stop, Timestamp, Watermarks, checkpoint::Checkpoints},
    schema::{Checked, Format, Registry},
};
use connector_kafka::KafkaSource;
use connector_testing::{
    Kafka, PATIENCE, Program, Proxy, SchemaRegistry, SeaweedFs, eventually_blocking, unique_name,
};
use serde::{Deserialize, Serialize};

use crate::support::{Topic, register};

const PACKAGES: [&str; 3] = ["duckdb==2.0.1", "fastavro==1.15.0", "pyarrow==27.0.0"];
const JOB: &str = "LAKE_JOB";
const PARTITIONS: usize = 3;
const RECORDS_PER_ROUND: usize = 600;
/// The job reads this many a second, so that a kill finds it at work.
const RATE: u64 = 1000;
/// Longer than the S3 client retries by itself.
const OUTAGE: Duration = Duration::from_secs(3);

#[derive(Serialize, Deserialize)]
struct Job {
    kafka: String,
    topic: String,
    registry: String,
    lake: String,
    checkpoints: String,
    is_last: bool,
}

impl Job {
    /// Prints a line at each checkpoint.
    async fn run(self) {
        connector_testing::init_logging();
        let registry = Registry::new(&self.registry).unwrap();
        let lake = RollingSink::new(self.lake)
            .format(Parquet::new(Columns::registry(&registry)))
            .bucket("dt=%F/hour=%H")
            .roll_size(ByteSize::kib(16));
        let checkpoints = Checkpoints::new(self.checkpoints, Duration::from_millis(100))
            .on_complete(|_| println!("\ncheckpoint"));
        let source = KafkaSource::new(self.kafka, [self.topic]);
        let mut pipeline = Pipeline::new(source.stop(self.is_last.then_some(Stop::Latest)))
            .watermarks(Watermarks::monotonic().max_drift(Duration::from_secs(600)))
            .checkpoints(checkpoints);
        if !self.is_last {
            pipeline = pipeline.rate(RATE);
        }
        let decoder = Checked::new(&registry).time_field("placed");
        pipeline.decode(decoder).run(lake).await.unwrap();
    }

    fn start(&self, test: &str) -> Running {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", test, "--nocapture"]);
        command.env(JOB, serde_json::to_string(self).unwrap());
        command.env("AWS_EC2_METADATA_DISABLED", "true");
        command
            .env_remove("AWS_PROFILE")
            .env_remove("AWS_SESSION_TOKEN");
        for (key, value) in SeaweedFs::OPTIONS {
            command.env(key.to_uppercase(), value);
        }
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let (sender, checkpoints) = mpsc::channel();
        std::thread::spawn(move || {
            for _ in lines
                .map_while(Result::ok)
                .filter(|line| line == "checkpoint")
            {
                _ = sender.send(());
            }
        });
        Running { child, checkpoints }
    }
}

/// Dropping it is a SIGKILL.
struct Running {
    child: Child,
    checkpoints: mpsc::Receiver<()>,
}

impl Running {
    fn await_checkpoints(&self, count: usize) {
        self.checkpoints.try_iter().for_each(drop);
        for _ in 0..count {
            let next = self.checkpoints.recv_timeout(PATIENCE);
            next.expect("the job takes checkpoints");
        }
    }

    fn assert_alive(&mut self) {
        assert_eq!(self.child.try_wait().unwrap(), None, "the job has ended");
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// Waits until `proxy`, which is stalled, has caught a request. Then it is down for a while.
fn outage(proxy: &Proxy, stalls_before: u64) {
    eventually_blocking("a request to be caught", || proxy.stalls() > stalls_before);
    proxy.refuse();
    std::thread::sleep(OUTAGE);
    proxy.heal();
}

async fn archive(test: &str, is_in_s3: bool) {
    if let Ok(job) = std::env::var(JOB) {
        return serde_json::from_str::<Job>(&job).unwrap().run().await;
    }
    let kills = std::env::var("LAKE_KILLS").map_or(4, |kills| kills.parse::<usize>().unwrap());
    assert!(kills >= 3, "each server's outage takes a round");
    let count = ((kills + 1) * RECORDS_PER_ROUND).to_string();
    let python = Program::python(&PACKAGES, include_str!("programs/lake.py"));
    let subject = unique_name("orders");
    let mut frames = Vec::new();
    for version in ["1", "2"] {
        frames.push(register(&subject, Format::Avro, &python.run(["schema", version])).await);
    }
    let now = Timestamp::now().as_millis();
    let mut records = Vec::new();
    for (number, line) in python.run(["encode", &count]).lines().enumerate() {
        let (version, hex) = line.split_once(' ').unwrap();
        let mut value = frames[usize::from(version == "2")].clone();
        let digits = (0..hex.len())
            .step_by(2)
            .map(|start| &hex[start..start + 2]);
        value.extend(digits.map(|pair| u8::from_str_radix(pair, 16).unwrap()));
        records.push(((number % PARTITIONS) as i32, now, value));
    }
    let mut rounds = records.chunks(RECORDS_PER_ROUND);

    let topic = Topic::create(PARTITIONS as i32).await;
    let folder = tempfile::tempdir().unwrap();
    let mut root = folder.path().display().to_string();
    let mut proxies = vec![
        SchemaRegistry::shared().start_proxy(),
        Kafka::shared().start_proxy(),
    ];
    let mut job = Job {
        kafka: proxies[1].address().to_owned(),
        topic: topic.name.clone(),
        registry: SchemaRegistry::shared().url_through(&proxies[0]),
        lake: format!("{root}/lake/"),
        checkpoints: format!("{root}/checkpoints"),
        is_last: false,
    };
    if is_in_s3 {
        root = SeaweedFs::shared().create_bucket();
        proxies.push(SeaweedFs::shared().start_proxy());
        let query = format!("endpoint=http://{}", proxies[2].address());
        job.lake = format!("s3://{root}/lake/?{query}");
        job.checkpoints = format!("s3://{root}/checkpoints?{query}");
    }

    let mut random = fastrand::Rng::with_seed(24);
    for round in 0..kills {
        // The long run has each outage several times. The registry is asked only at a start.
        let failing = proxies.get(round % 15);
        let stalls = failing.map_or(0, Proxy::stalls);
        let is_down_at_start = round % 15 == 0;
        if is_down_at_start {
            proxies[0].stall();
        }
        let mut running = job.start(test);
        topic.write(rounds.next().unwrap().to_vec()).await;
        if let Some(proxy) = failing {
            if !is_down_at_start {
                running.await_checkpoints(1);
                proxy.stall();
            }
            outage(proxy, stalls);
            running.await_checkpoints(3);
        } else if round % 4 != 3 {
            running.await_checkpoints(random.usize(1..6));
        }
        // With no wait for a checkpoint, this falls in the restore.
        std::thread::sleep(Duration::from_millis(random.u64(..250)));
        running.assert_alive();
    }

    topic.write(rounds.next().unwrap().to_vec()).await;
    job.is_last = true;
    let mut last = job.start(test);
    eventually_blocking("the job to end", || {
        last.child.try_wait().unwrap().is_some()
    });
    assert!(last.child.wait().unwrap().success());
    let mut check = python.command();
    check.args(["check", &count, &format!("{root}/lake")]);
    check.env("AWS_EC2_METADATA_DISABLED", "true");
    if is_in_s3 {
        assert_eq!(SeaweedFs::shared().uploads(&root), []);
        check.arg(SeaweedFs::shared().endpoint());
    }
    assert!(check.status().unwrap().success());
}

#[tokio::test(flavor = "multi_thread")]
async fn each_row_is_once_in_its_hour_in_a_folder() {
    archive("kills::each_row_is_once_in_its_hour_in_a_folder", false).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn each_row_is_once_in_its_hour_in_s3() {
    archive("kills::each_row_is_once_in_its_hour_in_s3", true).await;
}
