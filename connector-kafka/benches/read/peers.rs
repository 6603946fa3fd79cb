//! The readers written in Java, from Maven Central. One JVM warms up and then runs every round.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use crate::{
    tally::Run,
    workload::{Server, Workload},
};

const POM: &str = include_str!("java/pom.xml");
const SOURCE: &str = include_str!("java/Peers.java");

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Peer {
    Consumer,
    Flink,
    TunedFlink,
}

impl Peer {
    pub fn name(self) -> &'static str {
        match self {
            Self::Consumer => "java",
            Self::Flink => "flink",
            Self::TunedFlink => "flink-tuned",
        }
    }

    pub fn drift(self) -> Option<Duration> {
        (self != Self::Consumer).then_some(Duration::from_secs(1))
    }

    pub fn measure(self, server: &Server, workload: &Workload, rounds: usize) -> Vec<Run> {
        let folder = build();
        let mut java = Command::new("java");
        java.current_dir(folder).args(["-cp", ".:lib/*"]);
        if self != Self::Flink {
            java.args(["-Xmx256m", "-XX:+UseParallelGC"]);
        }
        // Flink's defaults are too slow to repeat.
        let rounds = if self == Self::Flink { 1 } else { rounds };
        java.args(["Peers", self.name(), &server.address, &workload.topic()]);
        let (size, total) = (workload.size as u64, workload.total());
        java.args([workload.partitions, size, total, rounds as u64].map(|it| it.to_string()));
        let lines = run(&mut java);
        let runs = lines.lines().filter(|line| line.starts_with('{'));
        runs.map(|run| serde_json::from_str(run).unwrap()).collect()
    }
}

/// Downloads and compiles the peers, unless that has been done.
fn build() -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("read-peers");
    fs::create_dir_all(&folder).unwrap();
    let step = |name: &str, text: &str, program: &str, arguments: &[&str]| {
        let done = folder.join(format!("{name}.done"));
        if fs::read_to_string(&done).is_ok_and(|built| built == text) {
            return;
        }
        fs::write(folder.join(name), text).unwrap();
        run(Command::new(program).args(arguments).current_dir(&folder));
        fs::write(done, text).unwrap();
    };
    let copy = "dependency:copy-dependencies";
    let maven = ["-q", "-B", copy, "-DoutputDirectory=lib"];
    step("pom.xml", POM, "mvn", &maven);
    let javac = ["-proc:none", "-cp", "lib/*", "Peers.java"];
    step("Peers.java", SOURCE, "javac", &javac);
    folder
}

fn run(command: &mut Command) -> String {
    let output = command.stdin(Stdio::null()).output();
    let output = output.expect("the Java peers need Java 17 and Maven");
    let [out, err] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success(), "{command:?} failed: {out}{err}");
    out.into_owned()
}
