//! A job whose rolling output is moved, replaced or dropped.

use std::{fs, path::Path, time::Duration};

use connector_base::{
    ErrorKind, Pipeline, Producer, Record, Stop,
    checkpoint::Checkpoints,
    sink::{Destination, Sink},
};
use connector_file::{FileSource, Format, RollingSink};
use connector_testing::{MemoryStream, eventually};

use super::{HOUR, HOURLY, NEVER, at, checkpoint, copy, fixture, send_lines, start};
use crate::lake::Lake;

#[tokio::test]
async fn another_folder_is_refused_until_the_old_one_has_all_its_records() {
    for lake in Lake::each() {
        let sink = lake.sink().roll_age(NEVER);
        let crashed = start(&sink, None).await;
        send_lines(&crashed, &["a"]).await;
        let state = checkpoint(&crashed).await;
        drop(crashed);
        let elsewhere = Lake::folder();
        let new = Producer::builder(elsewhere.sink()).inspect().await.unwrap();
        let refused = new.check_resume(None, Some(state.clone()), true).await;
        let error = refused.unwrap_err();
        assert!(error.to_string().contains("not yet published"), "{error:#}");
        start(&sink, Some(&state)).await;
        new.check_resume(None, Some(state), true).await.unwrap();
    }
}

#[tokio::test]
async fn a_folder_that_was_moved_resumes_and_reads_back_as_its_records() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    let sink = |name| {
        RollingSink::new(path(name))
            .format(Format::Records)
            .bucket(HOURLY)
    };
    let settings = Checkpoints::new(path("checkpoints"), NEVER);
    let records = [
        at(0, "a\nb").with_key("k"),
        at(HOUR, "c"),
        at(2 * HOUR, "d"),
    ];
    let input = MemoryStream::new(1);
    input.append(0, records[..2].to_vec());
    copy(&input, settings.clone(), sink("old")).await.unwrap();
    fs::rename(path("old"), path("new")).unwrap();
    input.append(0, records[2..].to_vec());
    copy(&input, settings, sink("new")).await.unwrap();

    let source = FileSource::new(path("new")).format(Format::Records);
    let mut read = crate::read(source).await.unwrap();
    read.sort_by_key(Record::timestamp);
    assert_eq!(read, records);
}

/// Kills `pipeline` once a checkpoint covers a record that is still unpublished in `lake`.
async fn crash(pipeline: Pipeline, sink: impl Sink, lake: &Lake) {
    let handle = pipeline.handle();
    let running = tokio::spawn(pipeline.run(sink));
    eventually("a staged file", async || !lake.unfinished().is_empty()).await;
    handle.savepoint().await.unwrap();
    running.abort();
    assert!(running.await.unwrap_err().is_cancelled());
    assert!(lake.texts().is_empty());
}

/// Checkpoints that allow every change.
fn lenient(folder: &Path) -> Checkpoints {
    Checkpoints::new(folder, Duration::from_millis(20))
        .allow_changed_destination(true)
        .allow_dropped_state(true)
}

#[tokio::test]
async fn another_kind_of_sink_is_refused_after_a_crash_until_a_clean_stop() {
    let lake = Lake::folder();
    let folder = tempfile::tempdir().unwrap();
    let input = MemoryStream::new(1);
    let job = |stop: Option<Stop>| {
        Pipeline::new(input.source().stop(stop)).checkpoints(lenient(folder.path()))
    };
    let other = MemoryStream::new(1);
    // The crash is in a second run, which has a flag of its own.
    job(Some(Stop::Latest)).run(lake.sink()).await.unwrap();
    input.append(0, [at(0, "a")]);
    crash(job(None), lake.sink().roll_age(NEVER), &lake).await;

    let error = job(Some(Stop::Latest)).run(other.sink()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config);
    assert!(error.to_string().contains("stop it cleanly"), "{error:#}");

    input.append(0, [at(1, "b")]);
    job(Some(Stop::Latest)).run(lake.sink()).await.unwrap();
    input.append(0, [at(2, "c")]);
    job(Some(Stop::Latest)).run(other.sink()).await.unwrap();
    assert_eq!(lake.texts(), ["a\n", "b\n"]);
    assert_eq!(other.records(), [[at(2, "c")]]);
}

#[tokio::test]
async fn an_output_is_not_dropped_after_a_crash_unless_its_flag_is_removed() {
    let lake = Lake::folder();
    let folder = tempfile::tempdir().unwrap();
    let input = MemoryStream::new(1);
    input.append(0, [at(0, "a")]);
    let job = |stop: Option<Stop>| {
        Pipeline::new(input.source().stop(stop)).checkpoints(lenient(folder.path()))
    };
    let main = MemoryStream::new(1);
    let archiving = job(None)
        .output("archive", lake.sink().roll_age(NEVER))
        .route(|record, outbox| {
            outbox.emit_to("archive", record);
            Ok(None::<Record>)
        });
    crash(archiving, main.sink(), &lake).await;

    let error = job(Some(Stop::Latest)).run(main.sink()).await.unwrap_err();
    let message = format!("{error:#}");
    assert!(message.contains("output \"archive\""), "{message}");
    let flag = lake.names().into_iter().find(|name| message.contains(name));
    lake.remove(&flag.expect("the refusal names a file to remove"));
    job(Some(Stop::Latest)).run(main.sink()).await.unwrap();
}

#[tokio::test]
async fn the_flag_in_a_destination_of_version_1_is_looked_for() {
    let folder = tempfile::tempdir().unwrap();
    let stored = fs::read_to_string(fixture("destination.json")).unwrap();
    let stored = stored.replace("/data/lake", folder.path().to_str().unwrap());
    let destination = Destination::from_bytes(stored.as_bytes()).unwrap();
    destination.check_abandon().await.unwrap();
    let flag = ".part-0123456789abcdef-0002-unpublished";
    fs::write(folder.path().join(flag), "").unwrap();
    let error = destination.check_abandon().await.unwrap_err();
    assert!(error.to_string().contains(flag), "{error:#}");
}
