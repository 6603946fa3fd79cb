//! The manual's recipes for windows and joins, as processes that are killed and stopped. A process is
//! this test binary again, running an example's code. Its output is read with librdkafka's consumer.

#[path = "../../examples/outer_join.rs"]
mod outer_join;
#[path = "../../examples/revenue.rs"]
mod revenue;

use std::{
    path::Path,
    process::{Child, Command, Stdio},
};

use connector_kafka::base::{Record, Timestamp};
use connector_testing::{Kafka, Scraper, eventually};
use serde_json::{Value, json};

use crate::support::*;

/// Tells a child process which example to run.
const RECIPE: &str = "CONNECTOR_TEST_RECIPE";
const TEST: &str = "recipes::each_gives_its_results_once_through_a_kill_and_serves_its_health";
const MINUTE: i64 = 60_000;

/// It gets SIGKILL when it is dropped.
struct Process {
    child: Child,
    scraper: Scraper,
}

impl Process {
    fn start(recipe: &str, kafka: &str, folder: &Path) -> Self {
        let scraper = Scraper::reserve();
        let listen = scraper.address();
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", TEST, "--nocapture"]);
        command.envs([(RECIPE, recipe), ("KAFKA", kafka), ("LISTEN", &listen)]);
        command.env("RUST_LOG", "error").current_dir(folder);
        let child = command.stdout(Stdio::null()).spawn().unwrap();
        Self { child, scraper }
    }

    /// Waits until `topic` has `count` records that a reader with this isolation level sees.
    async fn run_until(&mut self, topic: &Topic, isolation: &'static str, count: usize) {
        eventually("the job's records", async || {
            assert_eq!(self.child.try_wait().unwrap(), None, "the job has ended");
            topic.records_as(isolation).await[0].len() >= count
        })
        .await;
    }

    fn get(&self, path: &str) -> String {
        let (status, body) = self.scraper.get(path).unwrap();
        assert_eq!(status, 200, "{body}");
        body
    }

    async fn stop(mut self) {
        let id = self.child.id().to_string();
        let sent = Command::new("kill").args(["-TERM", &id]).status();
        assert!(sent.unwrap().success());
        eventually("a clean stop", async || {
            self.child.try_wait().unwrap().is_some()
        })
        .await;
        assert!(self.child.wait().unwrap().success());
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

async fn topic(kafka: &str, name: &str) -> Topic {
    let topic = Topic::named(kafka, name);
    topic.make(1, &[]).await;
    topic
}

async fn values(topic: &Topic) -> Vec<Value> {
    let value = |record: &Record| record.json().unwrap();
    topic.records().await[0].iter().map(value).collect()
}

async fn causes(topic: &Topic) -> Vec<String> {
    let cause = |record: &Record| {
        let cause = record.headers().last().unwrap().value().unwrap();
        String::from_utf8_lossy(cause).into_owned()
    };
    topic.records().await[0].iter().map(cause).collect()
}

/// The start of a minute about an hour ago.
fn first_minute() -> i64 {
    time(0).as_millis() / MINUTE * MINUTE
}

async fn check_revenue(kafka: &str, folder: &Path) {
    let orders = topic(kafka, "orders").await;
    let results = topic(kafka, "revenue").await;
    let late = topic(kafka, "orders-late").await;
    let dead = topic(kafka, "orders-dead").await;
    let start = first_minute();
    let order =
        |shop: &str, cents: u32, time: i64| json!({"shop": shop, "cents": cents, "time": time});
    let record = |value: Value| Record::from_json(&value).unwrap();
    let minute = |shop: &str, index: i64, cents: u64| {
        let start = start + index * MINUTE;
        json!({"key": shop, "start": start, "end": start + MINUTE, "value": cents})
    };

    let first = [
        order("ada", 100, start + 59_000),
        order("ada", 20, start + 61_000),
        order("ada", 3, start + 58_000),
        order("ada", 4000, start + 70_000),
    ];
    orders.append(0, &first.map(record)).await;
    let mut job = Process::start("revenue", kafka, folder);
    job.run_until(&results, "read_committed", 1).await;
    job.get("/healthz");
    job.get("/readyz");

    let second = [
        order("ada", 5, start + 1000),
        json!("not an order"),
        order("ada", 6, i64::MAX),
        order("bob", 7, start + 130_000),
    ];
    orders.append(0, &second.clone().map(record)).await;
    job.run_until(&results, "read_uncommitted", 2).await;
    let metrics = job.get("/metrics");
    assert!(
        metrics.contains("connector_late_elements_total{step=\"revenue\"} 1"),
        "{metrics}"
    );
    drop(job);

    orders
        .append(0, &[record(order("bob", 8, start + 190_000))])
        .await;
    let mut job = Process::start("revenue", kafka, folder);
    job.run_until(&results, "read_committed", 3).await;
    job.stop().await;

    let expected = [
        minute("ada", 0, 103),
        minute("ada", 1, 4020),
        minute("bob", 2, 7),
    ];
    assert_eq!(values(&results).await, expected);
    assert_eq!(values(&late).await, second[..1]);
    assert_eq!(values(&dead).await, second[1..3]);
    let causes = causes(&dead).await;
    assert!(
        causes[0].contains("orders") && causes[0].contains('5'),
        "{causes:?}"
    );
    assert!(causes[1].contains("overflows"), "{causes:?}");
}

async fn check_outer_join(kafka: &str, folder: &Path) {
    let orders = topic(kafka, "placed").await;
    let payments = topic(kafka, "paid").await;
    let results = topic(kafka, "settled").await;
    let dead = topic(kafka, "settled-dead").await;
    let amount = |order: u64, cents: u32| json!({"order": order, "cents": cents});
    let at = |minute: i64, value: Value| {
        let time = Timestamp::from_millis(first_minute() + minute * MINUTE);
        Record::from_json(&value).unwrap().with_timestamp(time)
    };

    let placed = [
        at(0, amount(1, 100)),
        at(1, amount(2, 200)),
        at(2, amount(3, 300)),
    ];
    orders.append(0, &placed).await;
    payments.append(0, &[at(2, amount(1, 101))]).await;
    let mut job = Process::start("outer_join", kafka, folder);
    job.run_until(&results, "read_committed", 1).await;
    job.get("/healthz");

    // The payment for order 2 is a minute past its term.
    let paid = [
        at(0, amount(9, 900)),
        at(3, json!([])),
        at(12, amount(3, 301)),
        at(12, amount(2, 201)),
    ];
    payments.append(0, &paid).await;
    orders.append(0, &[at(14, amount(4, 400))]).await;
    job.run_until(&results, "read_uncommitted", 2).await;
    drop(job);

    payments.append(0, &[at(14, amount(4, 401))]).await;
    let mut job = Process::start("outer_join", kafka, folder);
    job.run_until(&results, "read_committed", 5).await;
    job.stop().await;

    let mut rows = values(&results).await;
    rows.sort_by_key(Value::to_string);
    let mut expected = [
        json!([amount(1, 100), amount(1, 101)]),
        json!([amount(2, 200), null]),
        json!([amount(3, 300), amount(3, 301)]),
        json!([amount(4, 400), amount(4, 401)]),
        json!([null, amount(2, 201)]),
    ];
    expected.sort_by_key(Value::to_string);
    assert_eq!(rows, expected);
    let causes = causes(&dead).await;
    assert_eq!(causes.len(), 2, "{causes:?}");
    for words in ["a right element", "isn't the expected JSON"] {
        assert!(
            causes.iter().any(|cause| cause.contains(words)),
            "{causes:?}"
        );
    }
}

/// The recipes name their topics, so they get a broker of their own.
#[test]
fn each_gives_its_results_once_through_a_kill_and_serves_its_health() {
    match std::env::var(RECIPE).as_deref() {
        Ok("revenue") => return revenue::main().unwrap(),
        Ok(_) => return outer_join::main().unwrap(),
        Err(_) => {}
    }
    let kafka = Kafka::private().start();
    let folder = tempfile::tempdir().unwrap();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        tokio::join!(
            check_revenue(kafka.address(), folder.path()),
            check_outer_join(kafka.address(), folder.path())
        )
    });
}

#[test]
fn the_manual_shows_them_as_they_are() {
    let manual = include_str!("../../../docs/recipes.md");
    for example in [
        include_str!("../../examples/revenue.rs"),
        include_str!("../../examples/outer_join.rs"),
    ] {
        let (_, program) = example.split_once("\n\n").unwrap();
        assert!(
            manual.contains(&program.replace("pub(crate) ", "")),
            "{program}"
        );
    }
}
