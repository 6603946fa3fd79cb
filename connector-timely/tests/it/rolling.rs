//! Workers that write rolling files to one folder.

use std::{fs, path::Path, time::Duration};

use connector_file::RollingSink;
use connector_testing::{MemoryStream, eventually};
use connector_timely::{
    Context, Job, Stream, Summary,
    base::{
        ErrorKind, Producer, Record, Result, SourceReader, Watermarks,
        checkpoint::{CheckpointProperties, Checkpoints},
        source::ReaderBuilder,
    },
};

use crate::support::{Seen, at, bounded, cluster, dealt, try_cluster};

const SECONDS: &str = "%F-%H%M%S";
const FIRST_SECOND: &str = "1970-01-01-000000";

fn often(folder: &Path) -> Checkpoints {
    Checkpoints::new(folder.join("checkpoints"), Duration::from_millis(10))
}

fn endless(input: &MemoryStream) -> ReaderBuilder {
    SourceReader::builder().source("in", input.source(), Watermarks::monotonic())
}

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

fn published(lake: &Path) -> Vec<i64> {
    let mut values = Vec::new();
    for entry in fs::read_dir(lake).unwrap().flatten() {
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
        assert_eq!(
            published(&folder.path().join("lake")),
            Vec::from_iter(0..2 * round + 2)
        );
    }
}

/// The names in `folder`, if there is one.
fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let names = entries.map(|entry| entry.file_name().into_string().unwrap());
    names.collect()
}

/// The buckets that have a `_SUCCESS`.
fn marked(lake: &Path) -> Vec<String> {
    let mut buckets = names(lake);
    buckets.retain(|bucket| lake.join(bucket).join("_SUCCESS").exists());
    buckets
}

/// Two splits with records in the first second and in the third.
fn two_seconds() -> MemoryStream {
    let input = dealt(2, 2);
    input.append(0, [at(2000)]);
    input.append(1, [at(2001)]);
    input
}

#[test]
fn an_input_that_ends_marks_all_but_its_last_bucket() {
    for (workers, has_checkpoints) in [(1, false), (1, true), (2, false), (2, true)] {
        let folder = tempfile::tempdir().unwrap();
        let lake = folder.path().join("lake");
        let sources = bounded(&two_seconds(), Watermarks::monotonic());
        let settings = has_checkpoints.then(|| often(folder.path()));
        let sink = RollingSink::new(&lake).bucket(SECONDS);
        cluster(workers, move |worker| {
            let job = Job::new(sources.clone()).checkpoints(settings.clone());
            job.run(worker, |records, context| {
                context.write("out", records, Producer::builder(sink.clone()))
            })
        });
        assert_eq!(marked(&lake), [FIRST_SECOND], "{workers} workers");
    }
}

#[test]
fn workers_mark_a_bucket_while_the_job_runs() {
    let folder = tempfile::tempdir().unwrap();
    let lake = folder.path().join("lake");
    let sources = endless(&two_seconds());
    let settings = often(folder.path());
    cluster(2, move |worker| {
        let sink = RollingSink::new(&lake).bucket(SECONDS);
        let lake = lake.clone();
        let job = Job::new(sources.clone()).checkpoints(settings.clone());
        let job = job.shutdown_on(async move {
            eventually("a marker", async || marked(&lake) == [FIRST_SECOND]).await;
            assert_eq!(published(&lake.join(FIRST_SECOND)), [0, 1]);
        });
        job.run(worker, |records, context| {
            context.write("out", records, Producer::builder(sink))
        })
    });
}

#[test]
fn after_a_crash_the_sink_is_neither_dropped_nor_replaced_until_a_clean_stop() {
    let folder = tempfile::tempdir().unwrap();
    let input = dealt(2, 4);
    let settings = often(folder.path())
        .allow_changed_destination(true)
        .allow_dropped_state(true);
    let lake = folder.path().join("lake");
    let sources = endless(&input);
    let crashing = settings.clone();
    try_cluster(2, move |worker| {
        let sink = RollingSink::new(&lake);
        let lake = lake.clone();
        let job = Job::new(sources.clone()).checkpoints(crashing.clone());
        let job = job.shutdown_on(async move {
            let has_flag = async || {
                names(&lake)
                    .iter()
                    .any(|name| name.ends_with("-unpublished"))
            };
            eventually("a flag", has_flag).await;
            panic!("the job crashes");
        });
        job.run(worker, |records, context| {
            context.write("out", records, Producer::builder(sink))
        })
    });

    type Build = fn(Stream<'_, Record>, &mut Context) -> Result<()>;
    let changes: [Build; 3] = [
        |records, context| Seen::default().watch(records, context),
        |records, context| context.write("out", records, None),
        |records, context| {
            let other = Producer::builder(MemoryStream::new(1).sink());
            context.write("out", records, other)
        },
    ];
    let run_changed = |build: Build| {
        let sources = bounded(&input, Watermarks::monotonic());
        let settings = settings.clone();
        let mut outcomes = try_cluster(2, move |worker| {
            let job = Job::new(sources.clone()).checkpoints(settings.clone());
            job.run(worker, build)
        });
        outcomes.remove(0).expect("no panic")
    };
    for change in changes {
        let error = format!("{:#}", run_changed(change).unwrap_err());
        assert!(error.contains("may not be published yet"), "{error}");
    }

    run(2, &input, folder.path(), CheckpointProperties::default()).unwrap();
    assert_eq!(published(&folder.path().join("lake")), [0, 1, 2, 3]);
    run_changed(changes[0]).unwrap();
}

#[test]
fn checkpoints_that_would_be_discarded_before_the_last_files_are_published_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let discarding = CheckpointProperties::RETAIN_ON_CANCELLATION;
    let error = run(2, &dealt(2, 4), folder.path(), discarding).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config);
    assert!(error.to_string().contains("default properties"), "{error}");
}
