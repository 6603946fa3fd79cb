//! Flink's file sink, from Maven Central. One JVM warms up and then runs every round.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use crate::{
    contenders::Run,
    workload::{SCHEMA, Workload},
};

const POM: &str = include_str!("java/pom.xml");
const SOURCE: &str = include_str!("java/FlinkLake.java");

/// Round `N` writes to the subfolder `N` of `folder`.
pub fn measure(workload: &Workload, folder: &Path, rounds: usize) -> Vec<Run> {
    let mut java = Command::new("java");
    java.current_dir(build()).args(["-cp", ".:lib/*"]);
    java.args(["-Xmx1g", "-XX:+UseParallelGC", "FlinkLake"]);
    java.args([
        workload.kafka.as_str(),
        &workload.topic(),
        SCHEMA,
        &rounds.to_string(),
    ]);
    let printed = run(java.arg(folder));
    let runs = printed.lines().filter(|line| line.starts_with('{'));
    runs.map(|run| serde_json::from_str(run).unwrap()).collect()
}

/// Downloads and compiles it, unless that has been done.
fn build() -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("lake-peer");
    fs::create_dir_all(&folder).unwrap();
    let maven = [
        "mvn",
        "-q",
        "-B",
        "dependency:copy-dependencies",
        "-DoutputDirectory=lib",
    ];
    let javac = ["javac", "-proc:none", "-cp", "lib/*", "FlinkLake.java"];
    for (name, text, words) in [("pom.xml", POM, maven), ("FlinkLake.java", SOURCE, javac)] {
        let done = folder.join(format!("{name}.done"));
        if !fs::read_to_string(&done).is_ok_and(|built| built == text) {
            fs::write(folder.join(name), text).unwrap();
            run(Command::new(words[0])
                .args(&words[1..])
                .current_dir(&folder));
            fs::write(done, text).unwrap();
        }
    }
    folder
}

fn run(command: &mut Command) -> String {
    let output = command.stdin(Stdio::null()).output();
    let output = output.expect("Flink needs Java 17 and Maven");
    let printed = String::from_utf8_lossy(&output.stdout).into_owned();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success(),
        "{command:?} failed: {printed}{errors}"
    );
    printed
}
