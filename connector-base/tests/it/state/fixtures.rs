//! Checkpoints that an earlier build wrote must keep opening.

use std::path::{Path, PathBuf};

use connector_base::{
    Bytes, ErrorKind, Pipeline, Record, Result, Timestamp, async_trait,
    checkpoint::{self, CheckpointCoordinator, CheckpointHook, Checkpoints},
    state::KeyedContext,
};
use connector_testing::{MemorySource, eventually};
use tempfile::tempdir;

use super::*;
use crate::{
    checkpoint::{NEVER, assert_error, copy_folder, settings},
    pipeline::{bounded, millis, number, sinks::Transactional, stream},
};

struct Hook;

#[async_trait]
impl CheckpointHook for Hook {
    async fn snapshot(&self, _: u64) -> Result<Bytes> {
        Ok("hooked".into())
    }

    async fn restore(&self, state: Option<Bytes>) -> Result<()> {
        assert!(state.is_none_or(|state| state == "hooked"));
        Ok(())
    }
}

/// Uses every kind of state. One key group is in a file, and the others are inline.
fn job(source: MemorySource, settings: Checkpoints) -> Pipeline {
    type Context<'a> = KeyedContext<'a, String, Record>;
    let keep = |(index, number): (u32, i64), context: &mut Context| {
        context.value("index").set(&index)?;
        context.list("numbers").push(&number)?;
        let text = "x".repeat(if number == 0 { 2000 } else { 1 });
        context.map("texts").insert(&number, &text)?;
        context.emit(Record::new(number.to_string()));
        context.set_timer(Timestamp::from_millis(1000 + number % 2))
    };
    let tell = |_, context: &mut Context| {
        let index: Option<u32> = context.value("index").get()?;
        let numbers: Vec<i64> = context.list("numbers").values()?;
        let texts: Vec<(i64, String)> = context.map("texts").entries()?;
        let length: usize = texts.iter().map(|(_, text)| text.len()).sum();
        let key = context.key();
        context.emit(Record::new(format!("{key} {index:?} {numbers:?} {length}")));
        Ok(())
    };
    Pipeline::new(source)
        .stateful("index", |index: &mut u32, record| {
            *index += 1;
            Ok([(*index, number(&record))])
        })
        .key_by(|(_, number)| ["even", "odd"][*number as usize % 2].to_owned())
        .key_groups(5)
        .process_with_timers("kept", keep, tell)
        .checkpoints(settings.retain(1).hook("hook", Hook))
}

fn at(backend: impl Into<AnyBackend>) -> Checkpoints {
    Checkpoints::new(backend, millis(30_000))
}

async fn write(location: &Path) {
    let pipeline = job(stream(0..4).source(), at(location));
    let sink = Transactional::default();
    let handle = pipeline.handle();
    let run = tokio::spawn(pipeline.run(sink.clone()));
    tokio::time::sleep(millis(1000)).await;
    handle.savepoint().await.unwrap();
    eventually("four are committed", async || sink.committed().len() == 4).await;
    handle.shutdown().await.unwrap();
    run.await.unwrap().unwrap();
}

async fn open(fixture: &Path) {
    let expected = ["4", "even Some(5) [0, 2, 4] 2002", "odd Some(4) [1, 3] 2"];
    let listed = checkpoint::list(fixture).await.unwrap();
    let kinds: Vec<_> = listed
        .iter()
        .map(|checkpoint| (checkpoint.id(), checkpoint.is_savepoint()))
        .collect();
    assert_eq!(kinds, [(2, true), (3, false)]);

    let copy = tempdir().unwrap();
    copy_folder(fixture, copy.path());
    let sink = Transactional::default();
    let name = Path::new(listed[1].pointer().unwrap()).file_stem().unwrap();
    sink.server().marker = name.to_str().map(str::to_owned);
    let resumed = job(bounded(&stream(0..5)), at(copy.path()));
    resumed.run(sink.clone()).await.unwrap();
    assert_eq!(sink.committed(), expected);

    let folder = tempdir().unwrap();
    for backend in backends(&folder).into_iter().skip(1) {
        let sink = Transactional::default();
        let savepoint = listed[0].pointer().unwrap();
        let adopting = job(bounded(&stream(0..5)), at(backend).restore_from(savepoint));
        adopting.run(sink.clone()).await.unwrap();
        assert_eq!(sink.committed(), expected);
    }
}

#[tokio::test]
async fn version_1_opens() {
    open(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/checkpoints-v1")).await;
}

/// For a new format, keep what this writes by naming a new folder in `CONNECTOR_NEW_FIXTURE`.
#[tokio::test(start_paused = true)]
async fn the_current_version_opens() {
    let folder = tempdir().unwrap();
    let kept = std::env::var_os("CONNECTOR_NEW_FIXTURE").map(PathBuf::from);
    let location = kept.unwrap_or_else(|| folder.path().to_owned());
    write(&location).await;
    open(&location).await;
}

#[tokio::test]
async fn a_steps_state_in_an_unknown_form_is_refused() {
    let keyed = r#"{"version":1,"key_groups":5,"hash":"crc32c","codec":"msgpack"}"#;
    for (name, state, words) in [
        ("keyed:kept", keyed.replace(":1", ":3"), "version 3"),
        ("keyed:kept", keyed.replace("crc32c", "other"), "hash"),
        ("keyed:kept", keyed.to_owned(), "malformed"),
        ("keyed:kept", "[]".to_owned(), "malformed"),
        ("state:index", "{\"version\":2}\n1".to_owned(), "version 2"),
        ("state:index", "nonsense".to_owned(), "malformed"),
    ] {
        let backend = MemoryBackend::new();
        let (mut coordinator, _) = CheckpointCoordinator::open(settings(backend.clone()))
            .await
            .unwrap();
        let mut pending = coordinator.trigger().await;
        pending.add(name, state);
        coordinator.complete(pending).await.unwrap();
        let pipeline = job(bounded(&stream(0..1)), Checkpoints::new(backend, NEVER));
        let result = pipeline.run(stream(0..0).sink()).await;
        assert_error(result, ErrorKind::CorruptState, &["step", words]);
    }
}
