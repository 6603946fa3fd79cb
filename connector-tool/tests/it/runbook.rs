//! Runs the commands of `docs/runbook.md` as they are written there.

use connector_base::Timestamp;
use connector_testing::{Kafka, Proxy, Scraper, eventually_blocking, unique_name};
use rdkafka::admin::AdminOptions;
use rustix::process::Signal;

use crate::{
    harness::{Finished, Folder, events, sorted},
    kafka::{self, Topic},
};

/// The shell blocks under a heading of the runbook.
fn steps(heading: &str) -> Vec<String> {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/runbook.md");
    let page = std::fs::read_to_string(path).unwrap();
    let mut sections = page.split("\n## ");
    let section = sections
        .find(|section| section.starts_with(heading))
        .unwrap();
    let blocks = section.split("```sh\n").skip(1);
    blocks
        .map(|block| block.split("```").next().unwrap().to_owned())
        .collect()
}

/// An exactly-once copy between two topics, and what the runbook's variables stand for.
struct Job {
    from: Topic,
    to: Topic,
    folder: Folder,
}

impl Job {
    fn new(from: Topic) -> Self {
        let to = Topic::new(1);
        let folder = Folder::new().with_environment([
            ("SOURCE", from.url.clone()),
            ("SINK", to.url.clone()),
            ("STATE", "state".to_owned()),
            ("ID", unique_name("runbook")),
        ]);
        Self { from, to, folder }
    }

    /// Defines the runbook's `job`, with these further options, and then runs `step`.
    fn script(launcher: &str, options: &str, step: &str) -> String {
        let copy = r#""$0" copy "$SOURCE" "$SINK" --checkpoint-dir "$STATE" --exactly-once "$ID""#;
        format!("set -eu; job() {{ {launcher} {copy} {options} \"$@\"; }}\n{step}")
    }

    /// Runs a step in which the job ends once it has caught up.
    fn run(&self, options: &str, step: &str) -> Finished {
        self.folder.shell(&Self::script(
            "",
            &format!("--until latest {options}"),
            step,
        ))
    }

    /// Starts a step that ends in a job which runs on.
    fn start(&self, options: &str, step: &str) -> crate::harness::Running {
        let options = format!("--checkpoint-interval 100ms {options}");
        self.folder
            .start_shell(&Self::script("exec", &options, step))
    }
}

#[test]
fn a_job_that_lags_shows_it_and_is_divided_with_each_record_once() {
    let (from, all) = Topic::skewed(4, 2000);
    let job = Job::new(from);
    let steps = steps("The job lags");
    let scraper = Scraper::reserve();
    let address = scraper.address();
    let running = job.start(&format!("--rate 20 --metrics-addr {address}"), "job");
    job.folder.wait_for_checkpoints("state", 5);
    eventually_blocking("the lag", || {
        let shown = job
            .run("", &format!("METRICS={address}\n{}", steps[0]))
            .stdout;
        shown
            .lines()
            .any(|line| line.starts_with("connector_pending_records") && !line.ends_with(" 0"))
    });
    running.signal(Signal::TERM);
    running.wait().success();
    assert!(job.to.read().len() < 8000);

    job.run("", &steps[1]).success();
    assert!(sorted(&job.to.text()) == all);
}

#[test]
fn a_split_that_holds_the_rest_is_found_and_stops_holding_them() {
    let job = Job::new(Topic::new(2));
    job.from.write(0, &events(0, 0..50));
    let steps = steps("A split holds the rest");
    let running = job.start("--max-drift 0s", "job");
    job.folder.wait_for_checkpoints("state", 5);
    let shown = job.run("", &steps[0]).success();
    let holder = shown
        .lines()
        .find(|line| line.contains(&format!("{}-1 ", job.from.name)));
    assert!(holder.unwrap().ends_with(" -"), "{shown}");
    assert_eq!(job.to.text(), "");
    running.signal(Signal::TERM);
    running.wait().success();

    let _running = job.start("--max-drift 0s", &steps[1]);
    eventually_blocking("the records", || job.folder.positions("state") == [50, 0]);
    assert_eq!(job.to.text(), events(0, 0..50));
}

#[test]
fn a_poison_record_is_set_aside_and_no_other_is_lost() {
    let job = Job::new(Topic::new(1));
    let good =
        |number: u64| format!("{{\"ts\":1735689600000,\"id\":\"{number}\",\"at\":{number}}}\n");
    let poison = "{\"ts\":1735689600000,\"id\":\"poison\",\"at\":\"soon\"}\n";
    job.from.write(0, &(good(1) + poison + &good(2)));
    job.run("--time-field at", "job")
        .ends(1, &["offset 1", "--bad-records"]);
    let shown = job
        .run("--time-field at", &steps("A record is poison")[0])
        .success();
    assert!(
        shown.contains("poison") && shown.contains("connector.error"),
        "{shown}"
    );
    assert_eq!(job.to.text(), good(1) + &good(2));
}

#[test]
fn yesterday_is_replayed_once_with_no_record_late() {
    const DAY: i64 = 86_400_000;
    let job = Job::new(Topic::new(1));
    let now = Timestamp::now().as_millis();
    let line = |age: i64| format!("{{\"ts\":{},\"id\":\"k\"}}\n", now - age);
    let recent = line(DAY / 2) + &line(0);
    let all = line(3 * DAY) + &recent;
    job.from.write(0, &all);
    job.run("", "job").success();
    let replay = job.run("", &steps("Replay from yesterday")[0]).ends(0, &[]);
    assert!(!replay.stderr.contains(" late"), "{}", replay.stderr);
    job.run("", "job").success();
    assert_eq!(job.to.text(), all + &recent);
}

#[test]
fn a_job_follows_its_brokers_to_a_new_address_and_to_a_copy_of_its_topic() {
    let job = Job::new(Topic::new(1));
    let steps = steps("The brokers move");
    job.from.write(0, &events(0, 0..10));
    job.run("", "job").success();

    let first_address = Proxy::start(Kafka::shared().address());
    let second_address = Proxy::start(Kafka::shared().address());
    let url = |proxy: &Proxy| format!("kafka://{}/{}", proxy.address(), job.from.name);
    job.from.write(0, &events(0, 10..20));
    job.run("", &format!("NEW={}\n{}", url(&first_address), steps[0]))
        .success();
    assert_eq!(job.to.text(), events(0, 0..20));

    // A topic that is made again has another id and other offsets, like a copy on another cluster.
    let admin = kafka::admin();
    let deleting = admin.delete_topics(&[&job.from.name], &AdminOptions::new());
    futures::executor::block_on(deleting)
        .unwrap()
        .remove(0)
        .unwrap();
    let copy = Topic::named(job.from.name.clone(), 1);
    copy.write(0, &events(0, 15..30));
    let variables = format!(
        "SOURCE={} NEW={} TIME=2025-01-01T00:00:02Z",
        url(&first_address),
        url(&second_address)
    );
    job.run("", &format!("{variables}\n{}", steps[1]))
        .ends(0, &["another id"]);
    assert_eq!(job.to.text(), events(0, 0..30));
}

#[test]
fn a_savepoint_is_taken_before_the_states_type_changes() {
    let job = Job::new(Topic::skewed(1, 5).0);
    job.run("", "job").success();
    let shown = job.run("", &steps("The state's type changes")[0]).success();
    assert_eq!(job.folder.positions(shown.trim_end()), [5]);
}
