//! Prepare, store, commit, as a host of its own drives them.

mod sinks;

use connector_base::{
    Producer, Record, Timestamp, async_trait,
    checkpoint::{
        CheckpointStorage, Checkpointer, JobEnd, Load, MAIN_OUTPUT, Outputs, PendingCheckpoint,
        RestorePoint,
    },
    sink::Sink,
};
use connector_testing::MemoryStream;
use tokio::time::timeout;

use super::{
    faults::{Fault, Faulty},
    *,
};
use crate::pipeline::{millis, sinks::Log, texts};
use sinks::{Cluster, Rolling, Watching};

/// A host whose input is the numbers from 0, and whose state is the next of them.
struct Counter;

#[async_trait]
impl Load for Counter {
    type Loaded = i64;

    async fn load(&mut self, from: &RestorePoint) -> Result<i64> {
        let Some(checkpoint) = from.checkpoint() else {
            return Ok(0);
        };
        assert!(from.state_names().eq(["next"]));
        let state = checkpoint.state("next").await?.unwrap();
        Ok(serde_json::from_slice(&state)?)
    }
}

fn add_next(pending: Option<&mut PendingCheckpoint>, next: i64) {
    pending.unwrap().add("next", next.to_string());
}

async fn start(checkpointer: &mut Checkpointer) -> Result<(i64, Outputs)> {
    let (next, mut first) = checkpointer.start(&mut Counter).await?;
    add_next(first.pending(), next);
    let (outputs, _) = first.store().await?;
    Ok((next, outputs))
}

/// Sends each number below `end` to every output, with a checkpoint after each. The next number is
/// sent while the last checkpoint is still being committed.
async fn count_to(checkpointer: &mut Checkpointer, end: i64) -> Result<()> {
    let (first, mut outputs) = start(checkpointer).await?;
    let mut committing = None;
    for number in first..end {
        for index in 0..outputs.iter().count() {
            outputs[index].send(Record::new(number.to_string())).await?;
        }
        if let Some(committing) = committing.take() {
            committing.await?;
        }
        let mut prepared = outputs.prepare().await?;
        add_next(prepared.pending(), number + 1);
        committing = Some(prepared.store().await?);
    }
    if let Some(committing) = committing {
        committing.await?;
    }
    outputs.close().await
}

async fn run(mut checkpointer: Checkpointer, end: i64) -> Result<()> {
    while let Err(error) = count_to(&mut checkpointer, end).await {
        tokio::time::sleep(checkpointer.restart_delay(error)?).await;
    }
    checkpointer.close(JobEnd::Finished).await.map(drop)
}

fn job(settings: Checkpoints, outputs: Vec<(&str, Box<dyn Sink>)>) -> Checkpointer {
    let mut checkpointer = Checkpointer::new(settings);
    for (name, sink) in outputs {
        checkpointer = checkpointer.output(name, Producer::builder(sink));
    }
    checkpointer
}

fn output(name: &str, sink: impl Sink) -> (&str, Box<dyn Sink>) {
    (name, Box::new(sink))
}

async fn tear_last_checkpoint(backend: &Faulty) {
    let mut names = backend.names("checkpoints").await;
    names.retain(|name| name.ends_with(".meta"));
    let last = names.last().unwrap();
    backend.delete(last).await.unwrap();
    backend.create(last, "torn".into()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn every_kind_of_output_has_each_record_once_after_a_crash_at_any_call() {
    for has_transaction in [false, true] {
        for point in 0.. {
            let backend = Faulty::new();
            let mut cluster = Cluster::default();
            let mut rolling = Rolling::default();
            let mut log = Log::default();
            cluster.faults = backend.faults.clone();
            rolling.faults = backend.faults.clone();
            log.faults = backend.faults.clone();
            let job = || {
                let mut outputs =
                    vec![output("files", rolling.clone()), output("log", log.clone())];
                if has_transaction {
                    outputs.push(output(MAIN_OUTPUT, cluster.topic("a")));
                    outputs.push(output("dead", cluster.topic("b")));
                }
                job(Checkpoints::new(backend.clone(), millis(100)), outputs)
            };
            let crash = match point % 2 {
                0 => Fault::hang(),
                _ => Fault::After(Box::pin(std::future::pending())),
            };
            backend.faults.once("", point / 2, crash);
            let has_crashed = timeout(millis(1000), run(job(), 3)).await.is_err();
            if has_transaction {
                assert_eq!(
                    cluster.committed("a"),
                    cluster.committed("b"),
                    "point {point}"
                );
                let is_ahead = rolling.published().len() > cluster.committed("a").len();
                assert!(!is_ahead, "published before the commit at point {point}");
            }

            backend.faults.heal();
            log.lose_power();
            run(job(), 3).await.unwrap();
            assert_eq!(rolling.published(), texts(0..3), "point {point}");
            assert_eq!(log.texts(), texts(0..3), "point {point}");
            if has_transaction {
                assert_eq!(cluster.committed("a"), texts(0..3), "point {point}");
                assert_eq!(cluster.committed("b"), texts(0..3), "point {point}");
            }
            if !has_crashed {
                assert!(point > 100, "only {point} points");
                break;
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_is_told_again_at_a_restore_before_any_new_checkpoint() {
    let backend = Faulty::new();
    let rolling = Rolling::default();
    let job = || {
        job(
            settings(backend.clone()),
            vec![output("files", rolling.clone())],
        )
    };
    rolling
        .faults
        .once("publish", 2, Fault::fail(ErrorKind::Io, "broken"));
    let words = ["publishing checkpoint 3", "output \"files\"", "broken"];
    assert_error(run(job(), 5).await, ErrorKind::Io, &words);
    assert_eq!(rolling.published(), texts(0..1));

    let (next, _first) = job().start(&mut Counter).await.unwrap();
    assert_eq!(next, 2);
    assert_eq!(rolling.published(), texts(0..2));
}

#[tokio::test(start_paused = true)]
async fn a_restore_falls_back_from_a_damaged_checkpoint_unless_that_was_published() {
    let backend = Faulty::new();
    let rolling = Rolling::default();
    let publishing = || {
        job(
            settings(backend.clone()),
            vec![output("out", rolling.clone())],
        )
    };
    run(publishing(), 3).await.unwrap();
    assert_eq!(
        backend.names("checkpoints").await.len(),
        4,
        "two are kept, with their marks"
    );
    tear_last_checkpoint(&backend).await;
    let words = ["damaged", "published its records"];
    assert_error(run(publishing(), 3).await, ErrorKind::CorruptState, &words);

    let backend = Faulty::new();
    let log = Log::default();
    let plain = || job(settings(backend.clone()), vec![output("out", log.clone())]);
    run(plain(), 3).await.unwrap();
    tear_last_checkpoint(&backend).await;
    run(plain(), 3).await.unwrap();
    assert_eq!(log.texts(), texts(0..3));
}

#[tokio::test(start_paused = true)]
async fn a_checkpoint_that_fails_publishes_nothing_and_the_next_makes_up_for_it() {
    let backend = Faulty::new();
    let rolling = Rolling::default();
    let settings = settings(backend.clone()).tolerated_failures(1);
    let mut checkpointer = job(settings, vec![output("files", rolling.clone())]);
    let (_, mut outputs) = start(&mut checkpointer).await.unwrap();
    backend
        .faults
        .once(".meta", 0, Fault::fail(ErrorKind::Io, "the disk is full"));
    for (number, published) in [(0, 0), (1, 2)] {
        outputs[0]
            .send(Record::new(number.to_string()))
            .await
            .unwrap();
        let prepared = outputs.prepare().await.unwrap();
        let outcome = prepared.store().await.unwrap().await.unwrap();
        assert_eq!(outcome.completed().is_some(), published > 0);
        assert_eq!(rolling.published(), texts(0..published));
    }
}

#[tokio::test(start_paused = true)]
async fn an_abort_in_a_joined_output_restores_all_outputs_within_the_process() {
    let cluster = Cluster::default();
    let log = Log::default();
    let outputs = vec![
        output("a", cluster.topic("a")),
        output("b", cluster.topic("b")),
        output("log", log.clone()),
    ];
    cluster
        .faults
        .once("send b", 1, Fault::fail(ErrorKind::Aborted, "timed out"));
    run(job(settings(Faulty::new()), outputs), 3).await.unwrap();
    assert_eq!(cluster.recoveries(), 2);
    assert_eq!(cluster.committed("a"), texts(0..3));
    assert_eq!(cluster.committed("b"), texts(0..3));
    assert_eq!(log.texts(), texts(0..3));
}

#[tokio::test(start_paused = true)]
async fn an_abandoned_transaction_logs_no_loss_but_one_that_is_only_dropped_does() {
    for is_abandoned in [true, false] {
        let logs = connector_testing::Logs::capture();
        let sinks = vec![output("a", Cluster::default().topic("a"))];
        let mut checkpointer = job(settings(Faulty::new()), sinks);
        let (_, outputs) = start(&mut checkpointer).await.unwrap();
        outputs[0].send(Record::new("0")).await.unwrap();
        assert_eq!(outputs[0].outstanding(), 1);
        if is_abandoned {
            outputs.abandon().await;
        } else {
            drop(outputs);
        }
        drop(checkpointer);
        assert_eq!(logs.count("was dropped with"), usize::from(!is_abandoned));
    }
}

#[tokio::test]
async fn a_second_transaction_or_a_name_used_twice_is_refused_before_the_claim() {
    let backend = Faulty::new();
    let cluster = Cluster::default();
    for (second, words) in [
        (
            output("b", Cluster::default().topic("b")),
            "output \"b\": it can't share the transaction",
        ),
        (
            output("a", cluster.topic("b")),
            "two outputs are named \"a\"",
        ),
    ] {
        let outputs = vec![output("a", cluster.topic("a")), second];
        let result = run(job(settings(backend.clone()), outputs), 1).await;
        assert_error(result, ErrorKind::Config, &[words]);
    }
    assert_eq!(cluster.recoveries(), 0);
    assert!(backend.names("owners").await.is_empty());
}

#[tokio::test]
async fn outputs_in_one_transaction_may_come_go_and_change_places() {
    let backend = Faulty::new();
    let cluster = Cluster::default();
    for (topics, end) in [
        (&["a"][..], 1),
        (&["b", "a"], 2),
        (&["a", "b"], 3),
        (&["b"], 4),
    ] {
        let outputs = topics.iter().map(|name| output(name, cluster.topic(name)));
        let outputs = outputs.collect();
        run(job(settings(backend.clone()), outputs), end)
            .await
            .unwrap();
    }
    assert_eq!(cluster.committed("a"), texts(0..3));
    assert_eq!(cluster.committed("b"), texts(1..4));

    let moved = vec![output("b", cluster.topic("c"))];
    let result = run(job(settings(backend.clone()), moved), 5).await;
    assert_error(
        result,
        ErrorKind::Config,
        &["output \"b\"", "the topic b", "the topic c"],
    );
    let without = vec![output("log", Log::default())];
    let result = run(job(settings(backend), without), 5).await;
    assert_error(
        result,
        ErrorKind::Config,
        &["the output \"b\"", "allow_dropped_state"],
    );
}

#[tokio::test]
async fn an_output_that_is_gone_is_refused_only_if_it_has_state() {
    let strict = settings(Faulty::new());
    let stateless = MemoryStream::new(1);
    let log = Log::default();
    let both = vec![
        output("log", log.clone()),
        output("stream", stateless.sink()),
    ];
    run(job(strict.clone(), both), 1).await.unwrap();
    run(job(strict.clone(), vec![output("log", log.clone())]), 2)
        .await
        .unwrap();
    let result = run(job(strict.clone(), Vec::new()), 3).await;
    assert_error(result, ErrorKind::Config, &["the output \"log\""]);
    run(job(strict.allow_dropped_state(true), Vec::new()), 3)
        .await
        .unwrap();
}

#[tokio::test]
async fn calls_that_would_lose_records_are_refused() {
    let cluster = Cluster::default();
    let mut checkpointer = job(
        settings(Faulty::new()),
        vec![output("a", cluster.topic("a"))],
    );
    let (_, outputs) = start(&mut checkpointer).await.unwrap();
    outputs[0].send(Record::new("0")).await.unwrap();
    assert_error(
        outputs.close().await,
        ErrorKind::Config,
        &["never be committed"],
    );

    let (_, mut stale) = start(&mut checkpointer).await.unwrap();
    let (_, mut outputs) = start(&mut checkpointer).await.unwrap();
    assert_error(stale.prepare().await, ErrorKind::Closed, &["started again"]);

    drop(outputs.prepare().await.unwrap());
    let committing = outputs.prepare().await.unwrap().store().await.unwrap();
    drop(committing);
    assert_error(outputs.prepare().await, ErrorKind::Closed, &["was dropped"]);
}

#[tokio::test(start_paused = true)]
async fn watermarks_reach_a_sink_that_asks_for_them_in_order_with_its_records() {
    let watching = Watching::default();
    let log = Log::default();
    let mut checkpointer = Checkpointer::new(None)
        .output(
            "watching",
            Producer::builder(watching.clone()).queue_limit(7),
        )
        .output("log", Producer::builder(log.clone()));
    let (_, first) = checkpointer.start(&mut Counter).await.unwrap();
    let (outputs, _) = first.store().await.unwrap();
    let mut expected = Vec::new();
    for number in 0..30 {
        let watermarks = number * 10..number * 10 + number % 3;
        for output in outputs.iter() {
            output.send(Record::new(number.to_string())).await.unwrap();
            for time in watermarks.clone() {
                output
                    .send_watermark(Timestamp::from_millis(time))
                    .await
                    .unwrap();
            }
        }
        expected.push(number.to_string());
        expected.extend(watermarks.map(|time| format!("watermark {time}")));
    }
    outputs.close().await.unwrap();
    assert_eq!(watching.0.all(), expected);
    assert_eq!(log.texts(), texts(0..30));
}

/// The fixture is of a job that counted to 2, with a main output and a named one that publishes.
#[tokio::test]
async fn a_stored_checkpoint_with_named_outputs_opens() {
    let fixture =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/checkpoints-v1-outputs");
    for is_damaged in [false, true] {
        let folder = tempfile::tempdir().unwrap();
        copy_folder(&fixture, folder.path());
        let rolling = Rolling::holding(texts(0..5));
        let outputs = vec![
            output(MAIN_OUTPUT, MemoryStream::new(1).named("out").sink()),
            output("files", rolling.clone()),
        ];
        let job = job(settings(folder.path()), outputs);
        if is_damaged {
            let mut metadata = files(folder.path().join("checkpoints"));
            metadata.retain(|path| path.extension().unwrap() == "meta");
            std::fs::remove_file(metadata.last().unwrap()).unwrap();
            assert_error(run(job, 3).await, ErrorKind::CorruptState, &["published"]);
        } else {
            run(job, 3).await.unwrap();
            assert_eq!(rolling.published(), texts(0..3));
        }
    }
}
