//! Keyed state of version 2, as an earlier build wrote it, must keep opening.

use std::{
    fs,
    path::{Path, PathBuf},
};

use connector_base::{
    Pipeline, Record, Timestamp,
    checkpoint::Checkpoints,
    state::{IntervalJoin, KeyedContext, Side, Windows},
};
use connector_testing::MemorySource;
use tempfile::tempdir;

use super::{
    everyday::run_until,
    host::{Stored, at},
    tags::{self, Action},
};
use crate::{
    checkpoint::{NEVER, copy_folder},
    pipeline::{bounded, millis, number, numbered, sinks::Log, stream},
};

type Context<'a> = KeyedContext<'a, (), Record>;

/// The last step has tags, the clock and a time to live, and the others each have state of their own.
fn job(source: MemorySource, location: &Path) -> Pipeline {
    let side = |number: i64| match number % 2 {
        0 => Side::Left(number),
        _ => Side::Right(number),
    };
    let sessions = Windows::sessions(millis(3), |sum: &mut i64, later| *sum += later);
    let keep = |sum: i64, context: &mut Context| {
        context.list("sums").push(&sum)?;
        context.emit(Record::new(sum.to_string()));
        context.set_tagged_timer(at(1000), &sum)?;
        context.set_clock_timer(at(i64::MAX), &-sum)
    };
    let tell = |_: Timestamp, context: &mut Context| {
        let tag: Option<i64> = context.tag()?;
        let sums: Vec<i64> = context.list("sums").values()?;
        context.emit(Record::new(format!("{tag:?} {sums:?}")));
        Ok(())
    };
    Pipeline::new(source)
        .map(|record| number(&record))
        .key_by(|number| number % 10)
        .key_groups(2)
        .deduplicate("repeats", millis(1000))
        .map(side)
        .key_by(|_| ())
        .key_groups(2)
        .outer_join("rows", IntervalJoin::new(millis(0), millis(1)))
        .map(|(left, right)| left.unwrap_or(0) + right.unwrap_or(0))
        .key_by(|sum| *sum)
        .key_groups(2)
        .window("sessions", sessions, |sum, row| *sum += row)
        .map(|session| *session.value())
        .key_by(|_| ())
        .key_groups(2)
        .window(
            "sums",
            Windows::tumbling(millis(4)),
            |sum: &mut i64, row| *sum += row,
        )
        .map(|window| *window.value())
        .key_by(|_| ())
        .key_groups(2)
        .time_to_live(millis(5000))
        .process_with_timers("kept", keep, tell)
        .checkpoints(Checkpoints::new(location, NEVER).retain(1))
}

/// The rows are 1 at time 1, 5 at 3, 9 at 5 and 13 at 7, and 8 still waits. So their sessions end
/// with the times 3, 5, 7 and 9, and only the first window of 4 ms has closed.
async fn write(location: &Path) {
    let sink = Log::default();
    run_until(job(stream(0..9).source(), location), 1, sink.clone())
        .await
        .unwrap();
    assert_eq!(sink.texts(), ["1"]);
}

async fn open(fixture: &Path) {
    let copy = tempdir().unwrap();
    copy_folder(fixture, copy.path());
    let sink = Log::default();
    let earlier = connector_base::Producer::builder(sink.clone())
        .open()
        .await
        .unwrap();
    earlier.send(Record::new("1")).await.unwrap();
    earlier.close().await.unwrap();

    // 9 finds 8, and 10 is a repeat of 0.
    let input = stream(0..9);
    input.append(0, numbered(9..11));
    job(bounded(&input), copy.path())
        .run(sink.clone())
        .await
        .unwrap();
    let mut expected = Vec::from(["1", "14", "30"].map(str::to_owned));
    // Timers of one time fire in the order of their encoded tags.
    let tags = [1, 14, 30, -30, -14, -1];
    expected.extend(tags.map(|tag| format!("Some({tag}) [1, 14, 30]")));
    assert_eq!(sink.texts(), expected);
}

#[tokio::test]
async fn version_2_opens() {
    open(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/keyed-v2")).await;
}

/// For a new format, keep what this writes by naming a new folder in `CONNECTOR_NEW_KEYED_FIXTURE`.
#[tokio::test]
async fn the_current_version_opens() {
    let folder = tempdir().unwrap();
    let kept = std::env::var_os("CONNECTOR_NEW_KEYED_FIXTURE").map(PathBuf::from);
    let location = kept.unwrap_or_else(|| folder.path().to_owned());
    write(&location).await;
    open(&location).await;
}

/// The files in which a fixture has the parts of a [`Stored`].
const PARTS: [&str; 5] = ["header.json", "group-0", "group-1", "group-2", "group-3"];

/// A step at the watermark 50, with a timer on the clock.
fn write_with_watermark(folder: &Path) {
    let set: Action = |context| context.set_clock_timer(at(100), "flush");
    let mut host = tags::host();
    host.element("a", set, 7).unwrap();
    host.watermark(50);
    fs::create_dir_all(folder).unwrap();
    for (name, bytes) in PARTS.iter().zip(host.store()) {
        fs::write(folder.join(name), bytes).unwrap();
    }
}

/// The timer fires before any watermark has come, so its event time can only be from the header.
fn open_with_watermark(folder: &Path) {
    let read = |name| fs::read(folder.join(name)).unwrap();
    let stored = Stored::from(PARTS.map(read));
    let mut host = tags::host();
    host.restore(&stored).unwrap();
    host.clock(100);
    let line = "a clock 100 Some(\"flush\")".to_owned();
    assert_eq!(host.emitted.results, [(line, Some(at(51)))]);
}

#[test]
fn version_2_with_a_watermark_opens() {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    open_with_watermark(&fixtures.join("keyed-v2-watermark"));
}

/// For a new format, keep what this writes by naming a new folder in `CONNECTOR_NEW_WATERMARK_FIXTURE`.
#[test]
fn the_current_version_with_a_watermark_opens() {
    let folder = tempdir().unwrap();
    let kept = std::env::var_os("CONNECTOR_NEW_WATERMARK_FIXTURE").map(PathBuf::from);
    let location = kept.unwrap_or_else(|| folder.path().to_owned());
    write_with_watermark(&location);
    open_with_watermark(&location);
}
