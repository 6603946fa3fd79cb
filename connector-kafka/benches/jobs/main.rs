//! Everyday jobs on a real broker, beside tuned Flink: revenue by minute over 10,000 keys, and the
//! join of orders with payments. Then what other keys' state adds to the cost of an element.
//!
//! ```text
//! cargo bench -p connector-kafka --bench jobs -- [OPTION...]
//!   --parts A,B   windows, join, scaling (all)
//!   --rounds N    (3)
//!   --scale X     multiplies the number of records (1)
//! ```

#[path = "../java/mod.rs"]
mod java;
mod ours;
mod scaling;
mod workload;

use std::process::{Command, Stdio};

use connector_testing::{Kafka, Spread};
use serde::{Deserialize, Serialize};
use workload::{Digest, Job, Workload};

/// Each job with its number of orders. The join has as many payments, and takes Flink far longer.
const JOBS: [(Job, f64); 2] = [(Job::Windows, 4e6), (Job::Join, 1.6e6)];
const FLINK_SOURCE: &str = include_str!("../java/Jobs.java");

/// One measurement. A contender prints it as a line of JSON.
#[derive(Serialize, Deserialize)]
struct Run {
    digest: Digest,
    cpu_seconds: f64,
    peak_bytes: u64,
}

fn option(name: &str) -> Option<String> {
    std::env::args().skip_while(|each| each != name).nth(1)
}

fn is_chosen(part: &str) -> bool {
    option("--parts").is_none_or(|list| list.split(',').any(|each| each == part))
}

fn main() {
    if let Some(task) = option("--child") {
        let (job, workload) = serde_json::from_str(&task).unwrap();
        let run = ours::measure(job, &workload);
        return println!("{}", serde_json::to_string(&run).unwrap());
    }
    let rounds = option("--rounds").map_or(3, |text| text.parse().expect("a number of rounds"));
    let scale = option("--scale").map_or(1.0, |text| text.parse().expect("a scale"));
    println!("Each cell is the median (least to most) of {rounds} runs.");
    for (job, orders) in JOBS {
        if is_chosen(job.name()) {
            let workload = Workload::load(Kafka::shared().address(), (orders * scale) as u64);
            compare(job, &workload, rounds);
        }
    }
    if is_chosen("scaling") {
        scaling::report(scale, rounds);
    }
}

fn compare(job: Job, workload: &Workload, rounds: usize) {
    let expected = workload.expected(job);
    let own_runs = (0..rounds).map(|_| run_ours(job, workload));
    let mut rows = vec![("Ours", own_runs.collect::<Vec<_>>())];
    rows.push((
        "Flink, tuned",
        run_flink(job.name(), workload, expected, rounds),
    ));
    if job == Job::Windows {
        let runs = run_flink("chained-windows", workload, expected, rounds);
        rows.push(("Flink, tuned, with no shuffle", runs));
    }

    let records = workload.records(job) as f64;
    let rate = |runs: &[Run]| Spread::of(runs.iter().map(|run| records / run.cpu_seconds / 1e6));
    let peak =
        |runs: &[Run]| Spread::of(runs.iter().map(|run| run.peak_bytes as f64 / 1_048_576.0));
    println!(
        "\n{}: {records} records, {} results\n",
        job.name(),
        expected.results
    );
    println!(
        "| Job | Million records a CPU second | Ours against it | Peak MiB | Ours against it |"
    );
    println!("|---|---|---|---|---|");
    let (_, ours) = &rows[0];
    for (name, runs) in &rows {
        assert_eq!(runs.len(), rounds, "{name} hasn't reported every run");
        for run in runs {
            assert_eq!(run.digest, expected, "{name} has given wrong results");
        }
        println!(
            "| {name} | {:.2} | {:.1} | {:.0} | {:.2} |",
            rate(runs),
            rate(ours).median / rate(runs).median,
            peak(runs),
            peak(ours).median / peak(runs).median,
        );
    }
}

/// Each run has a process of its own, all of whose CPU time and memory count.
fn run_ours(job: Job, workload: &Workload) -> Run {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--child", &serde_json::to_string(&(job, workload)).unwrap()]);
    let output = command.stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "our job failed");
    serde_json::from_slice(&output.stdout).unwrap()
}

/// One JVM warms up and then runs every round.
fn run_flink(job: &str, workload: &Workload, expected: Digest, rounds: usize) -> Vec<Run> {
    let checkpoints = tempfile::tempdir().unwrap();
    let mut flink = java::command("Jobs", FLINK_SOURCE);
    flink.args(["-Xms256m", "-Xmx256m", "-XX:+UseParallelGC", "Jobs", job]);
    flink.args([
        workload.address(),
        &workload.orders_topic(),
        &workload.payments_topic(),
    ]);
    flink.args([expected.results.to_string(), rounds.to_string()]);
    flink.arg(checkpoints.path());
    let output = java::run(&mut flink);
    let runs = output.lines().filter(|line| line.starts_with('{'));
    runs.map(|run| serde_json::from_str(run).unwrap()).collect()
}
