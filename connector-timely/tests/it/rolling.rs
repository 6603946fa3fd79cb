//! Workers that write rolling files to one folder.

use std::{fs, path::Path, time::Duration};

use connector_file::RollingSink;
use connector_testing::MemoryStream;
use connector_timely::{
    Job, Summary,
    base::{
        ErrorKind, Producer, Result, Watermarks,
        checkpoint::{CheckpointProperties, Checkpoints},
    },
};

use crate::support::{at, bounded, cluster, dealt, try_cluster};

/// Gives the outcome on worker 0.
fn run(
    workers: usize,
    input: &MemoryStream,
    folder: &Path,
    properties: CheckpointProperties,
) -> Result<Summary> {
    let sources = bounded(input, Watermarks::monotonic());
    let settings = Checkpoints::new(folder.join("checkpoints"), Duration::from_secs(600));
    let settings = settings.properties(properties);
    let sink = RollingSink::new(folder.join("lake"));
    let mut outcomes = try_cluster(workers, move |worker| {
        let job = Job::new(sources.clone()).checkpoints(settings.clone());
        job.run(worker, |records, context| {
            context.write("out", records, Producer::builder(sink.clone()))
        })
    });
    outcomes.remove(0).expect("no panic")
}

fn published(folder: &Path) -> Vec<i64> {
    let mut values = Vec::new();
    for entry in fs::read_dir(folder.join("lake")).unwrap().flatten() {
        let name = entry.file_name().into_string().unwrap();
        assert!(!name.starts_with('.'), "{name} is left over");
        if name.starts_with("part-") {
            let text = fs::read_to_string(entry.path()).unwrap();
            values.extend(text.lines().map(|line| line.parse::<i64>().unwrap()));
        }
    }
    values.sort_unstable();
    values
}

#[test]
fn each_record_is_published_once_as_workers_go_and_come_back() {
    let folder = tempfile::tempdir().unwrap();
    let input = dealt(2, 0);
    for (round, workers) in [(0, 2), (1, 1), (2, 2)] {
        input.append(0, [at(2 * round)]);
        input.append(1, [at(2 * round + 1)]);
        run(
            workers,
            &input,
            folder.path(),
            CheckpointProperties::default(),
        )
        .unwrap();
        assert_eq!(published(folder.path()), Vec::from_iter(0..2 * round + 2));
    }
}

#[test]
fn only_a_lone_worker_marks_a_bucket_as_complete() {
    for workers in [1, 2] {
        let folder = tempfile::tempdir().unwrap();
        let input = dealt(2, 2);
        input.append(0, [at(2000)]);
        input.append(1, [at(2001)]);
        let sources = bounded(&input, Watermarks::monotonic());
        let sink = RollingSink::new(folder.path()).bucket("%F-%H%M%S");
        cluster(workers, move |worker| {
            Job::new(sources.clone()).run(worker, |records, context| {
                context.write("out", records, Producer::builder(sink.clone()))
            })
        });
        let bucket = folder.path().join("1970-01-01-000000");
        assert!(bucket.exists());
        assert_eq!(bucket.join("_SUCCESS").exists(), workers == 1);
    }
}

#[test]
fn checkpoints_that_would_be_discarded_before_the_last_files_are_published_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let discarding = CheckpointProperties::RETAIN_ON_CANCELLATION;
    let error = run(2, &dealt(2, 4), folder.path(), discarding).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config);
    assert!(error.to_string().contains("default properties"), "{error}");
}
