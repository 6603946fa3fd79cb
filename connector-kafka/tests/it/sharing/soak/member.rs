//! A process that is a member of two groups, and copies the input exactly once and at least once.

use std::{
    env,
    fs::{self, File},
    io::{self, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
    time::Duration,
};

use connector_kafka::{
    KafkaSink, KafkaSource,
    base::{Pipeline, Record, Result, Sharing},
};
use connector_testing::eventually;
use futures::FutureExt;
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};

use crate::{sharing::alignment::aligned, support::numbers};

const VARIABLE: &str = "KAFKA_SOAK_MEMBER";
/// In records' numbers. It is about eight seconds of the input.
pub(super) const DRIFT: i64 = 480;

#[derive(Serialize, Deserialize)]
pub(super) struct Job {
    pub(super) address: String,
    pub(super) input: String,
    pub(super) exact: Copying,
    pub(super) repeating: Copying,
    /// Where the members note what they hand out, and keep their logs.
    pub(super) folder: PathBuf,
    pub(super) source_options: Vec<(String, String)>,
    pub(super) sink_options: Vec<(String, String)>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Copying {
    pub(super) group: String,
    pub(super) output: String,
}

impl Job {
    /// The job that this process was started to run, if it was.
    pub(super) fn of_this_process() -> Option<Self> {
        let text = env::var(VARIABLE).ok()?;
        Some(serde_json::from_str(&text).unwrap())
    }

    /// Runs until the standard input ends.
    pub(super) async fn run(&self) -> Result<()> {
        let input = tokio::task::spawn_blocking(|| io::stdin().read_line(&mut String::new()));
        let signal = input.map(drop).shared();
        let mut exact =
            KafkaSink::new(&self.address, &self.exact.output).exactly_once(&self.exact.group);
        for (key, value) in &self.sink_options {
            exact = exact.option(key, value);
        }
        let repeating = KafkaSink::new(&self.address, &self.repeating.output);
        tokio::try_join!(
            self.pipeline(&self.exact.group)
                .shutdown_on(signal.clone())
                .run(exact),
            self.pipeline(&self.repeating.group)
                .shutdown_on(signal)
                .run(repeating),
        )?;
        Ok(())
    }

    fn pipeline(&self, group: &str) -> Pipeline {
        let mut source = KafkaSource::new(&self.address, [&self.input]);
        for (key, value) in &self.source_options {
            source = source.option(key, value);
        }
        // Each line is one write, so the file has all members' records in the order of time.
        let mut notes = appending(&self.folder.join(group));
        let note = move |record: Record| {
            let line = format!("{}\n", numbers(std::slice::from_ref(&record))[0]);
            notes.write_all(line.as_bytes()).unwrap();
            record
        };
        Pipeline::new(source)
            .watermarks(aligned(DRIFT))
            .share(Sharing::new(group).interval(Duration::from_millis(500)))
            .map(note)
    }

    /// The numbers of the records that the members of `group` have handed out, in that order.
    pub(super) fn handed_out(&self, group: &str) -> Vec<i64> {
        let notes = fs::read_to_string(self.folder.join(group)).unwrap();
        notes.lines().map(|line| line.parse().unwrap()).collect()
    }
}

fn appending(path: &Path) -> File {
    File::options()
        .create(true)
        .append(true)
        .open(path)
        .unwrap()
}

/// A member, in a copy of this test program. Dropping it is the kill.
pub(super) struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub(super) fn start(job: &Job, number: u64) -> Self {
        let log = job.folder.join(format!("member-{number}.log"));
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", super::ENTRY, "--nocapture"]);
        command.env(VARIABLE, serde_json::to_string(job).unwrap());
        command
            .stdin(Stdio::piped())
            .stdout(appending(&log))
            .stderr(appending(&log));
        // In a group of its own, a frozen member is hung up on when this process ends, and only then.
        command.process_group(0);
        let child = command.spawn().unwrap();
        Self { child, log }
    }

    pub(super) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub(super) fn assert_running(&mut self) {
        let status = self.child.try_wait().unwrap();
        assert_eq!(status, None, "the member stopped by itself");
    }

    pub(super) async fn leave(&mut self) {
        drop(self.child.stdin.take());
        eventually("a member to leave", async || {
            self.child.try_wait().unwrap().is_some()
        })
        .await;
        assert!(
            self.child.wait().unwrap().success(),
            "the member failed to leave"
        );
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
        if thread::panicking() {
            let log = fs::read_to_string(&self.log).unwrap_or_default();
            println!("{}:\n{log}", self.log.display());
        }
    }
}
