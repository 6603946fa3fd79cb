//! Inspecting a location, saving it and seeking in it, from outside its job.

use std::{ops::Range, path::Path};

use connector_base::{
    ErrorKind, Pipeline, Record, Result, Start,
    checkpoint::{self, CheckpointStorage, Checkpoints, Seek},
    sink::Sink,
    source::{HybridSource, SeekTarget},
    state::AnyBackend,
};
use connector_testing::{MemorySink, MemorySource, MemoryStream};
use futures::FutureExt;
use tokio::{sync::oneshot, time::sleep};

use crate::{
    checkpoint::{
        NEVER, assert_error,
        faults::{Fault, Faults, Faulty},
        files,
    },
    pipeline::{
        bounded, millis, number, numbered,
        sinks::{Log, Transactional},
        stream, text, texts,
    },
};

const RECORDS: i64 = 12;
const FIXTURE: &[u8] = include_bytes!("../fixtures/seek-v1");

/// Writes each record after the count of all before it, so the output shows that state was kept.
fn job(input: &MemoryStream, backend: impl Into<AnyBackend>) -> Pipeline {
    Pipeline::named("in", bounded(input))
        .reader(|reader| reader.batch_size(3))
        .map_async(1, |record| sleep(millis(10)).map(|()| Ok(record)))
        .stateful("count", |count: &mut i64, record| {
            *count += 1;
            Ok([Record::new(format!("{} {}", *count - 1, text(&record)))])
        })
        .checkpoints(Checkpoints::new(backend, millis(25)))
}

/// What `job` writes if it reads these runs of numbers.
fn written<const N: usize>(runs: [Range<i64>; N]) -> Vec<String> {
    let numbers = runs.into_iter().flatten().enumerate();
    numbers
        .map(|(count, number)| format!("{count} {number}"))
        .collect()
}

/// A sink with no state, for a run whose output isn't looked at.
fn nowhere() -> MemorySink {
    MemoryStream::new(1).sink()
}

fn seek(input: &MemoryStream, backend: impl Into<AnyBackend>) -> Seek {
    Seek::new(backend).source("in", input.source())
}

fn at(position: usize) -> SeekTarget {
    SeekTarget::Position(position.to_string())
}

async fn positions(backend: impl Into<AnyBackend>) -> Vec<String> {
    let inspection = checkpoint::inspect(backend).await.unwrap();
    let splits = inspection.splits().iter();
    splits
        .map(|split| split.next_position::<MemorySource>().unwrap())
        .collect()
}

/// A storage and a sink whose calls one rule counts.
fn parts() -> (Faulty, Transactional) {
    let backend = Faulty::new();
    let mut sink = Transactional::default();
    sink.faults = backend.faults.clone();
    (backend, sink)
}

/// Drops `work` before or after one of its calls, and says whether it got as far as that.
async fn crash<T>(faults: &Faults, point: usize, work: impl Future<Output = Result<T>>) -> bool {
    let (reached, frozen) = oneshot::channel();
    let freeze = Box::pin(async move {
        let _ = reached.send(());
        std::future::pending::<Result<()>>().await
    });
    let fault = if point.is_multiple_of(2) {
        Fault::Before(freeze)
    } else {
        Fault::After(freeze)
    };
    faults.once("", point / 2, fault);
    let has_crashed = tokio::select! {
        _ = frozen => true,
        result = work => {
            result.unwrap();
            false
        }
    };
    faults.heal();
    has_crashed
}

async fn finish(pipeline: Pipeline, sink: &(impl Sink + Clone)) {
    assert!(pipeline.run(sink.clone()).await.unwrap().is_finished());
}

#[tokio::test(start_paused = true)]
async fn a_seek_is_applied_once_wherever_the_next_runs_crash() {
    let input = stream(0..RECORDS);
    for point in 0.. {
        let (backend, sink) = parts();
        let job = || job(&input, backend.clone());
        finish(job(), &sink).await;
        seek(&input, backend.clone())
            .split("0", at(4))
            .run()
            .await
            .unwrap();
        if !crash(&backend.faults, point, job().run(sink.clone())).await {
            return assert!(point > 100, "only {point} points");
        }
        crash(&backend.faults, point * 7 % 90, job().run(sink.clone())).await;
        finish(job(), &sink).await;
        finish(job(), &sink).await;
        assert_eq!(
            sink.committed(),
            written([0..RECORDS, 4..RECORDS]),
            "point {point}"
        );
        let left = backend.names("checkpoints").await;
        assert!(!left.iter().any(|name| name.ends_with(".seek")), "{left:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_seek_after_any_crash_goes_on_top_of_the_checkpoint_that_the_sink_names() {
    let input = stream(0..RECORDS);
    let mut sink_was_ahead = 0;
    for point in 0.. {
        let (backend, sink) = parts();
        let job = || job(&input, backend.clone());
        if !crash(&backend.faults, point, job().run(sink.clone())).await {
            break;
        }
        let committed = sink.committed().len() as i64;
        let sought = seek(&input, backend.clone()).split("0", at(4)).run().await;
        let Ok(outcome) = sought else {
            assert_error(sought, ErrorKind::NotFound, &["no completed checkpoint"]);
            assert_eq!(committed, 0);
            continue;
        };
        let (before, _) = &outcome.splits()[0];
        if before.next_position::<MemorySource>() != Some(committed.to_string()) {
            sink_was_ahead += 1;
        }
        finish(job(), &sink).await;
        assert_eq!(
            sink.committed(),
            written([0..committed, 4..RECORDS]),
            "point {point}"
        );
    }
    assert!(
        sink_was_ahead > 0,
        "no crash came between a commit and its mark"
    );
}

#[tokio::test(start_paused = true)]
async fn a_seek_that_crashes_is_applied_as_an_inspection_says() {
    let input = stream(0..RECORDS);
    for point in 0.. {
        let (backend, sink) = parts();
        finish(job(&input, backend.clone()), &sink).await;
        let seeking = seek(&input, backend.clone()).split("0", at(4)).run();
        if !crash(&backend.faults, point, seeking).await {
            return assert!(point > 20, "only {point} points");
        }
        let next: i64 = positions(backend.clone()).await[0].parse().unwrap();
        assert!(next == 4 || next == RECORDS);
        finish(job(&input, backend.clone()), &sink).await;
        assert_eq!(
            sink.committed(),
            written([0..RECORDS, next..RECORDS]),
            "point {point}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_restore_that_falls_back_behind_a_seek_applies_it_again() {
    let input = stream(0..RECORDS);
    let backend = Faulty::new();
    let sink = Log::default();
    let settings = Checkpoints::new(backend.clone(), NEVER).retain(3);
    let job = || job(&input, backend.clone()).checkpoints(settings.clone());
    finish(job(), &sink).await;
    let before = backend.names("checkpoints").await;
    seek(&input, backend.clone())
        .split("0", at(4))
        .run()
        .await
        .unwrap();
    finish(job(), &sink).await;
    for name in backend.names("checkpoints").await {
        if name.ends_with(".meta") && !before.contains(&name) {
            backend.delete(&name).await.unwrap();
            backend.create(&name, "damaged".into()).await.unwrap();
        }
    }
    assert_eq!(job().run(sink.clone()).await.unwrap().records_in(), 8);
    assert_eq!(sink.texts(), written([0..RECORDS, 4..RECORDS]));
}

#[tokio::test(start_paused = true)]
async fn seeks_add_up_and_a_split_overrides_the_place_for_all() {
    let input = MemoryStream::new(3);
    (0..3).for_each(|split| input.append(split, numbered(0..5)));
    let backend = Faulty::new();
    finish(job(&input, backend.clone()), &nowhere()).await;
    let seek = || seek(&input, backend.clone());
    seek()
        .to(Start::Earliest)
        .split("1", at(2))
        .run()
        .await
        .unwrap();
    seek().split("2", Start::Latest).run().await.unwrap();
    assert_eq!(positions(backend.clone()).await, ["0", "2", "5"]);
    assert!(
        checkpoint::inspect(backend.clone())
            .await
            .unwrap()
            .has_pending_seek()
    );

    let rerun = job(&input, backend.clone()).run(nowhere()).await;
    assert_eq!(rerun.unwrap().records_in(), 8);
    assert!(
        !checkpoint::inspect(backend)
            .await
            .unwrap()
            .has_pending_seek()
    );
}

#[tokio::test(start_paused = true)]
async fn what_is_read_again_is_late_unless_the_watermarks_are_reset() {
    let input = stream(0..RECORDS);
    let backend = Faulty::new();
    let late = async || {
        let run = job(&input, backend.clone()).run(nowhere()).await;
        run.unwrap().late_records()
    };
    assert_eq!(late().await, 0);
    let rewind = seek(&input, backend.clone()).to(Start::Earliest);
    rewind.clone().run().await.unwrap();
    assert_eq!(late().await, RECORDS as u64 - 1);
    rewind.reset_watermarks(true).run().await.unwrap();
    assert_eq!(late().await, 0);

    let watermark = async || {
        checkpoint::inspect(backend.clone())
            .await
            .unwrap()
            .watermark()
    };
    assert!(watermark().await.is_some());
    seek(&input, backend.clone())
        .reset_watermarks(true)
        .run()
        .await
        .unwrap();
    assert_eq!(watermark().await, None);
    assert_eq!(positions(backend.clone()).await, [RECORDS.to_string()]);
}

#[tokio::test(start_paused = true)]
async fn a_seek_that_is_refused_changes_nothing() {
    let input = stream(0..RECORDS);
    let backend = Faulty::new();
    let seek = || seek(&input, backend.clone());
    let result = seek().to(Start::Earliest).run().await;
    assert_error(result, ErrorKind::NotFound, &["no completed checkpoint"]);
    finish(job(&input, backend.clone()), &nowhere()).await;
    backend.faults.set(|call| {
        assert!(
            !call.starts_with("create") && !call.starts_with("delete"),
            "{call}"
        );
        None
    });
    let other = Seek::new(backend.clone()).source("other", input.source());
    for (wrong, kind, words) in [
        (
            seek().split("0", at(13)),
            ErrorKind::NotFound,
            "13 doesn't exist",
        ),
        (
            seek().split("7", at(0)),
            ErrorKind::NotFound,
            "no split \"7\"",
        ),
        (
            seek().split("0", at(0)).split("0", at(1)),
            ErrorKind::Config,
            "two positions",
        ),
        (other.to(Start::Earliest), ErrorKind::Config, "[\"in\"]"),
        (seek(), ErrorKind::Config, "needs a place"),
    ] {
        assert_error(wrong.run().await, kind, &[words]);
    }
    backend.faults.heal();
    seek().split("0", at(12)).run().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_running_job_can_be_inspected_and_saved_but_not_moved() {
    let input = stream(0..RECORDS);
    let backend = Faulty::new();
    let sink = Log::default();
    let (stop, stopped) = oneshot::channel::<()>();
    let running = Pipeline::named("in", input.source())
        .checkpoints(Checkpoints::new(backend.clone(), millis(100)))
        .shutdown_on(stopped.map(drop))
        .run(sink.clone());
    let running = tokio::spawn(running);
    sleep(millis(1000)).await;

    let outside = backend.elsewhere();
    assert_eq!(positions(outside.clone()).await, [RECORDS.to_string()]);
    assert!(
        checkpoint::savepoint(outside.clone())
            .await
            .unwrap()
            .is_savepoint()
    );
    let rewind = seek(&input, outside).to(Start::Earliest);
    assert_error(
        rewind.clone().run().await,
        ErrorKind::Locked,
        &["is running"],
    );

    input.append(0, numbered(RECORDS..20));
    sleep(millis(20_000)).await;
    stop.send(()).unwrap();
    running.await.unwrap().unwrap();
    assert_eq!(sink.texts(), texts(0..20));
    rewind.run().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_savepoint_takes_a_newer_checkpoint_if_the_job_discards_its_own() {
    let input = stream(0..1);
    let backend = Faulty::new();
    let job = || {
        Pipeline::new(bounded(&input))
            .stateful("large", |state: &mut String, record| {
                *state = "x".repeat(100_000);
                Ok([record])
            })
            .checkpoints(Checkpoints::new(backend.clone(), NEVER).retain(1))
            .run(nowhere())
    };
    job().await.unwrap();
    let outside = backend.elsewhere();
    let rerun = tokio::spawn(sleep(millis(10)).then({
        let run = job();
        |()| run
    }));
    let wait = Box::pin(async { rerun.await.unwrap().map(drop) });
    outside.faults.once("read state/", 0, Fault::Before(wait));

    let savepoint = checkpoint::savepoint(outside).await.unwrap();
    let inspection = checkpoint::inspect(backend.clone()).await.unwrap();
    assert_eq!(savepoint.id(), inspection.checkpoint().id());
    let steps: Vec<_> = inspection.steps().collect();
    assert!(matches!(steps[..], [("state:large", size)] if size.as_u64() > 100_000));
}

#[tokio::test]
async fn the_checkpoint_before_a_seek_outlives_it_and_can_be_started_from() {
    let input = stream(0..RECORDS);
    let folder = tempfile::tempdir().unwrap();
    let state = folder.path().join("state");
    finish(job(&input, &state), &nowhere()).await;
    let outcome = seek(&input, &state)
        .to(Start::Earliest)
        .run()
        .await
        .unwrap();
    finish(job(&input, &state), &nowhere()).await;
    let kept = outcome.savepoint().location().unwrap();
    assert_eq!(positions(kept).await, [RECORDS.to_string()]);

    // A savepoint is a location too. Its seeks count unless the pointer names the checkpoint itself.
    seek(&input, kept).split("0", at(9)).run().await.unwrap();
    let pointer = outcome.savepoint().pointer().unwrap();
    for (name, from, expected) in [("moved", kept, 3), ("stored", pointer, 0)] {
        let settings = Checkpoints::new(folder.path().join(name), NEVER).restore_from(from);
        let run = job(&input, &state).checkpoints(settings).run(nowhere());
        assert_eq!(run.await.unwrap().records_in(), expected);
    }
}

fn seek_file(state: &Path) -> std::path::PathBuf {
    let mut all = files(state).into_iter();
    all.find(|path| path.extension() == Some("seek".as_ref()))
        .unwrap()
}

#[tokio::test]
async fn version_1_of_a_seek_is_kept_and_a_damaged_one_stops_the_start() {
    let input = stream(0..RECORDS);
    let folder = tempfile::tempdir().unwrap();
    let state = folder.path();
    finish(job(&input, state), &nowhere()).await;
    let moving = seek(&input, state).split("0", at(4)).reset_watermarks(true);
    moving.run().await.unwrap();
    let file = seek_file(state);
    assert_eq!(std::fs::read(&file).unwrap(), FIXTURE);

    let flipped = str::from_utf8(FIXTURE).unwrap().replace(":4}", ":5}");
    std::fs::write(&file, flipped).unwrap();
    let result = job(&input, state).run(nowhere()).await;
    assert_error(result, ErrorKind::CorruptState, &[".seek", "damaged"]);

    std::fs::write(&file, FIXTURE).unwrap();
    let summary = job(&input, state).run(nowhere()).await.unwrap();
    assert_eq!(summary.records_in(), 8);
    assert_eq!(summary.late_records(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_hybrid_is_moved_within_its_second_source_after_the_switch() {
    let archive = stream(0..3);
    let live = stream(3..8);
    let source = HybridSource::new(
        bounded(&archive),
        bounded(&live),
        |live, _| Ok(live.clone()),
    );
    let backend = Faulty::new();
    let sink = Log::default();
    let job = || Pipeline::new(source.clone()).checkpoint(backend.clone(), NEVER);
    finish(job(), &sink).await;
    let seek = Seek::new(backend.clone()).source("hybrid", source.clone());
    let result = seek.clone().split("first/0", at(0)).run().await;
    assert_error(result, ErrorKind::Config, &["first source"]);
    seek.to(Start::Earliest).run().await.unwrap();
    assert_eq!(positions(backend.clone()).await, ["3", "0"]);
    finish(job(), &sink).await;
    assert_eq!(sink.texts(), [texts(0..8), texts(3..8)].concat());
}

/// The runbook's way to give a state another type.
#[tokio::test(start_paused = true)]
async fn a_state_gets_another_type_under_a_new_name_as_each_key_comes() {
    let input = stream(1..4);
    let backend = Faulty::new();
    let sink = Log::default();
    let keyed = || {
        let pipeline = Pipeline::new(bounded(&input)).checkpoint(backend.clone(), NEVER);
        pipeline.key_by(|_| 0)
    };
    let old = keyed().process("sums", |record, context| {
        let sum = context.value::<i64>("sum").get()?.unwrap_or(0) + number(&record);
        context.emit(Record::new(sum.to_string()));
        context.value("sum").set(&sum)
    });
    finish(old, &sink).await;
    input.append(0, numbered(4..6));
    let new = keyed().process("sums", |record, context| {
        let mut terms = context
            .value::<Vec<i64>>("terms")
            .get()?
            .unwrap_or_default();
        if let Some(sum) = context.value::<i64>("sum").get()? {
            terms.push(sum);
            context.value::<i64>("sum").clear()?;
        }
        terms.push(number(&record));
        context.emit(Record::new(format!("{terms:?}")));
        context.value("terms").set(&terms)
    });
    finish(new, &sink).await;
    assert_eq!(sink.texts(), ["1", "3", "6", "[6, 4]", "[6, 4, 5]"]);
}
