//! The programs of the README and the tutorial do what their pages say.

use std::path::{Path, PathBuf};
use std::{fs, process::Command};

use connector_testing::{Kafka, Program};

const TUTORIAL: &str = include_str!("../tutorial.md");

fn samples() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../samples")
}

/// Runs a command that must succeed, and gives what it printed.
fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{errors}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_first_program_sorts_the_samples_and_a_second_run_adds_nothing() {
    let mut lines = Vec::new();
    for file in fs::read_dir(samples()).unwrap() {
        let text = fs::read_to_string(file.unwrap().path()).unwrap();
        lines.extend(text.lines().map(str::to_owned));
    }
    // Each line starts with its time.
    lines.sort();

    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(samples(), folder.path().join("samples")).unwrap();
    for _ in 0..2 {
        run(Command::new(env!("CARGO_BIN_EXE_merge")).current_dir(&folder));
        let merged = fs::read_to_string(folder.path().join("merged.jsonl")).unwrap();
        assert_eq!(merged.lines().collect::<Vec<_>>(), lines);
    }
}

#[test]
fn the_window_program_prints_what_the_tutorial_shows() {
    // The topics have fixed names, so the broker can't be the shared one.
    let kafka = Kafka::private().start();
    let source = include_str!("../../scripts/Playground.java");
    let samples = samples();
    Program::java_with_kafka("Playground", source)
        .run([samples.to_str().unwrap(), kafka.address()]);

    let printed = run(Command::new(env!("CARGO_BIN_EXE_count")).env("KAFKA", kafka.address()));
    // Windows that end together may come in any order.
    let mut printed: Vec<_> = printed.lines().collect();
    printed.sort_unstable();
    let shown: Vec<_> = TUTORIAL
        .lines()
        .filter(|line| line.starts_with("2025-01-01T"))
        .collect();
    assert!(!shown.is_empty());
    assert_eq!(printed, shown);
}
