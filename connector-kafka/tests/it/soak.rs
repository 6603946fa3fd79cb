//! An exactly-once job that is killed at random moments, while its broker restarts.
//!
//! `KAFKA_SOAK_KILLS` sets the number of kills, and `KAFKA_SOAK_SEED` their moments.

use std::{
    collections::BTreeMap,
    env, fs,
    process::{Child, Command},
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    thread,
    time::Duration,
};

use connector_kafka::{
    KafkaSink, KafkaSource,
    base::{Pipeline, Record, Stop},
};
use connector_testing::{eventually, in_time, init_logging, unique_name};
use tempfile::NamedTempFile;

use crate::support::*;

const JOB: &str = "KAFKA_SOAK_JOB";
const KILLS_PER_RESTART: u64 = 20;
const PARTITIONS: i64 = 4;
const KEYS: i64 = 40;

/// The address, input, output, id and checkpoint folder.
type Job = [String; 5];

fn copy(job: &Job, stop: Option<Stop>) -> impl Future<Output = connector_kafka::base::Result<()>> {
    let [address, input, output, id, folder] = job;
    let source = stop
        .into_iter()
        .fold(KafkaSource::new(address, [input]), KafkaSource::stop);
    // Short enough for an outage to outlast it.
    let sink = KafkaSink::new(address, output).option("transaction.timeout.ms", "4000");
    let pipeline = Pipeline::new(source).checkpoint(folder.as_str(), Duration::from_millis(30));
    // The rate keeps a backlog, so that most transactions have records.
    let pipeline = if stop.is_none() {
        pipeline.rate(1000)
    } else {
        pipeline
    };
    let run = pipeline.run(sink.exactly_once(id));
    async { run.await.map(drop) }
}

/// The job, in a copy of this test program. Dropping it is the kill.
struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    fn start(job: &Job) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args([
            "--exact",
            "soak::every_record_arrives_once_and_in_order",
            "--nocapture",
        ]);
        command.env(JOB, serde_json::to_string(job).unwrap());
        let log = NamedTempFile::new().unwrap();
        let child = command.stdout(log.reopen().unwrap()).spawn().unwrap();
        Self { child, log }
    }

    fn assert_running(&mut self) {
        assert_eq!(
            self.child.try_wait().unwrap(),
            None,
            "the job stopped by itself"
        );
    }

    /// Waits until the job has committed more records.
    async fn advance(&mut self, output: &Topic) {
        // Markers take offsets too, and so may what the last process left in its transaction.
        let before = output.end("read_uncommitted").await + 20;
        let advanced = async || {
            self.assert_running();
            output.end("read_committed").await > before
        };
        eventually("committed records", advanced).await;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
        if thread::panicking() {
            println!(
                "the job's log:\n{}",
                fs::read_to_string(&self.log).unwrap_or_default()
            );
        }
    }
}

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().expect("a number"))
}

#[tokio::test]
async fn every_record_arrives_once_and_in_order() {
    if let Ok(job) = env::var(JOB) {
        init_logging();
        copy(&serde_json::from_str(&job).unwrap(), None)
            .await
            .unwrap();
        unreachable!("the job follows its input");
    }
    let kills = setting("KAFKA_SOAK_KILLS", 8);
    let mut random = fastrand::Rng::with_seed(setting("KAFKA_SOAK_SEED", 1));
    let kafka = exclusive().await;
    let input = Topic::on(kafka.address(), PARTITIONS as i32).await;
    let output = Topic::on(kafka.address(), 3).await;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().to_str().unwrap();
    let job: Job = [
        kafka.address(),
        &input.name,
        &output.name,
        &unique_name("soak"),
        path,
    ]
    .map(String::from);

    let done = AtomicBool::new(false);
    let feed = async {
        let mut written = 0;
        while !done.load(SeqCst) {
            for partition in 0..PARTITIONS {
                let ours = (written..written + 200).filter(|n| n % PARTITIONS == partition);
                let record = |n: i64| Record::new(n.to_string()).with_key((n % KEYS).to_string());
                input
                    .append(partition as i32, &Vec::from_iter(ours.map(record)))
                    .await;
            }
            written += 200;
        }
        written
    };
    let torment = async {
        // It goes on until enough kills have left a transaction open, or it would prove little.
        let (mut made, mut in_transaction) = (0, 0);
        while made < kills || in_transaction < kills.div_ceil(4) {
            let mut process = Process::start(&job);
            let restart = made % KILLS_PER_RESTART == 3;
            // Most kills come while records flow, and the rest during the start.
            let flowing = restart || random.u8(..4) > 0;
            if flowing {
                process.advance(&output).await;
            }
            if restart {
                kafka.kill();
                kafka.start();
                process.advance(&output).await;
            }
            tokio::time::sleep(Duration::from_millis(random.u64(..400))).await;
            process.assert_running();
            drop(process);
            let open = output.end("read_committed").await < output.end("read_uncommitted").await;
            in_transaction += u64::from(flowing && open);
            made += 1;
        }
        done.store(true, SeqCst);
        (made, in_transaction)
    };
    let (written, (kills, in_transaction)) = tokio::join!(feed, torment);
    in_time("the last run", copy(&job, Some(Stop::Latest)))
        .await
        .unwrap();

    let mut by_key = BTreeMap::<i64, Vec<i64>>::new();
    for number in numbers(&output.records().await.concat()) {
        by_key.entry(number % KEYS).or_default().push(number);
    }
    for key in 0..KEYS {
        let expected = Vec::from_iter((key..written).step_by(KEYS as usize));
        assert!(
            by_key[&key] == expected,
            "key {key} has {} records of {}",
            by_key[&key].len(),
            expected.len()
        );
    }
    let attempted = output.records_as("read_uncommitted").await.concat().len() as i64;
    println!(
        "{kills} kills, {in_transaction} in a transaction: {written} records, each once; {} more were aborted",
        attempted - written
    );
}
