//! Shows readers what a state covers. Every step here may be repeated, by this run or by another.

use std::{cmp::Ordering, collections::BTreeSet};

use bytes::Bytes;
use connector_base::{Error, ErrorKind, Result, config::Setting};
use futures::future::join_all;

use super::{
    names::{self, Run},
    state::{self, Ledger, StagedFile, State},
    store::Store,
};

/// How many finished files are published at once.
const CONCURRENCY: usize = 8;

/// What becomes of the files that were open when a state was given.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OpenFiles {
    /// Their run goes on writing them.
    Leave,
    /// Their run has ended, so they are published as they were.
    Finish,
}

pub(super) async fn read_ledger(store: &dyn Store, run: &Run) -> Result<Option<Ledger>> {
    let name = run.ledger();
    let Some(bytes) = store.get(&name).await? else {
        return Ok(None);
    };
    state::decode(&bytes, &format!("{}/{name}", store.location())).map(Some)
}

pub(super) async fn write_ledger(store: &dyn Store, run: &Run, ledger: &Ledger) -> Result<()> {
    let contents = state::encode(ledger).into();
    store.put(&run.ledger(), contents, run).await
}

/// Refuses to go back to `state` if readers may have seen later records.
pub(super) async fn check_not_behind(store: &dyn Store, state: &State) -> Result<()> {
    let ledger = read_ledger(store, &state.run).await?.unwrap_or_default();
    if ledger.records <= state.records {
        return Ok(());
    }
    let message = format!(
        "this job has written {} records to {} since the checkpoint that is being restored, and \
         would write them again: resume from its last checkpoint, or write to another folder with {}",
        ledger.records - state.records,
        store.location(),
        Setting::new("allow_changed_destination")
    );
    Err(Error::new(ErrorKind::Config, message))
}

/// Refuses to leave `store` while it has files of `state` that only a restore there would publish.
pub(super) async fn check_nothing_left(store: &dyn Store, state: &State) -> Result<()> {
    let Some(ledger) = read_ledger(store, &state.run).await? else {
        return Ok(());
    };
    let is_left = match state.records.cmp(&ledger.records) {
        Ordering::Less => false,
        Ordering::Equal => !ledger.unpublished.is_empty(),
        Ordering::Greater => true,
    };
    if !is_left {
        return Ok(());
    }
    let message = format!(
        "the checkpoint covers records that are not yet published in {}, and another destination \
         would lose them: run the job into that folder once more and stop it cleanly, and then \
         change it. To go on without them, remove {} there",
        store.location(),
        state.run.ledger()
    );
    Err(Error::new(ErrorKind::Config, message))
}

/// Publishes the state of a stored checkpoint, and keeps the ledger.
pub(super) async fn publish(store: &dyn Store, state: &State, open: OpenFiles) -> Result<()> {
    let run = &state.run;
    let mut ledger = read_ledger(store, run).await?.unwrap_or_default();
    if open == OpenFiles::Leave && ledger.run > run.number() {
        let message = format!(
            "another copy of this job has taken over its files in {}",
            store.location()
        );
        return Err(Error::new(ErrorKind::Fenced, message));
    }
    match state.records.cmp(&ledger.records) {
        // A later state has been published, and with it all that this one names.
        Ordering::Less => return Ok(()),
        // A file begins with a record, so the ledger knows every file of this state.
        Ordering::Equal => {}
        Ordering::Greater => {
            let files = state.open.iter().chain(&state.finished);
            ledger = Ledger {
                run: run.number(),
                records: state.records,
                unpublished: files.map(|file| file.path.clone()).collect(),
            };
            write_ledger(store, run, &ledger).await?;
        }
    }

    let count_before = ledger.unpublished.len();
    let mut losses = Vec::new();
    let mut finished = state.finished.clone();
    finished.retain(|file| ledger.unpublished.remove(&file.path));
    for result in publish_finished(store, &finished).await {
        note_loss(result, &mut losses)?;
    }
    if open == OpenFiles::Finish {
        for file in &state.open {
            if ledger.unpublished.remove(&file.path) {
                note_loss(publish_open(store, file, run).await, &mut losses)?;
            }
        }
    }
    // The files that are still there have been published first, so that the way out loses no more.
    if let Some(first) = losses.first() {
        return Err(lost(store, run, first, losses.len()));
    }
    if ledger.unpublished.len() < count_before {
        write_ledger(store, run, &ledger).await?;
    }

    mark_complete(store, &state.complete, run).await?;
    for tail in &state.obsolete {
        store.delete(tail).await?;
    }
    Ok(())
}

/// Publishes the finished files of a job that has no checkpoints, and so needs no ledger.
pub(super) async fn publish_at_once(store: &dyn Store, state: &State) -> Result<()> {
    store.sync(state.finished.clone()).await?;
    for result in publish_finished(store, &state.finished).await {
        result?;
    }
    mark_complete(store, &state.complete, &state.run).await
}

/// It stops after an error that isn't the loss of one file.
async fn publish_finished(store: &dyn Store, files: &[StagedFile]) -> Vec<Result<()>> {
    let mut results = Vec::new();
    for group in files.chunks(CONCURRENCY) {
        let mut publishing = Vec::new();
        for file in group {
            publishing.push(async move { confirm(store, file, store.publish(file).await).await });
        }
        let group_results = join_all(publishing).await;
        let mut errors = group_results.iter().filter_map(|each| each.as_ref().err());
        let is_stuck = errors.any(|error| error.kind() != ErrorKind::DataLoss);
        results.extend(group_results);
        if is_stuck {
            break;
        }
    }
    results
}

async fn publish_open(store: &dyn Store, file: &StagedFile, run: &Run) -> Result<()> {
    let mut tail = Bytes::new();
    let name = names::tail(&file.path, file.size());
    if file.tail_length > 0 {
        tail = store.get(&name).await?.unwrap_or_default();
    }
    let result = if store.size(&file.path).await?.is_some() {
        Err(Error::new(ErrorKind::NotFound, "it is published already"))
    } else if tail.len() as u64 != file.tail_length {
        let message = format!("{name} is missing or was changed");
        Err(Error::new(ErrorKind::NotFound, message))
    } else {
        store.publish_open(file, tail, run).await
    };
    confirm(store, file, result).await
}

/// A staged file is also gone if an earlier try has published it, so look before calling it lost.
async fn confirm(store: &dyn Store, file: &StagedFile, result: Result<()>) -> Result<()> {
    let cause = match result {
        Err(error) if error.kind() == ErrorKind::NotFound => error,
        result => return result.inspect(|()| tracing::debug!("published {}", file.path)),
    };
    let path = &file.path;
    let message = match store.size(path).await? {
        Some(size) if size == file.size() => return Ok(()),
        Some(size) => format!("{path} has {size} bytes, and should have {}", file.size()),
        None => format!("{path} is neither published nor staged ({cause:#})"),
    };
    Err(Error::new(ErrorKind::DataLoss, message))
}

fn note_loss(result: Result<()>, losses: &mut Vec<Error>) -> Result<()> {
    match result {
        Err(loss) if loss.kind() == ErrorKind::DataLoss => {
            losses.push(loss);
            Ok(())
        }
        result => result,
    }
}

fn lost(store: &dyn Store, run: &Run, first: &Error, count: usize) -> Error {
    let message = format!(
        "the records of {count} of the checkpoint's files in {} are lost: {first}. Keep rules and \
         programs that remove hidden files or unfinished uploads away from it. To go on without \
         those records, remove {} there and use {}",
        store.location(),
        run.ledger(),
        Setting::new("allow_changed_destination")
    );
    Error::new(ErrorKind::DataLoss, message)
}

async fn mark_complete(store: &dyn Store, folders: &BTreeSet<String>, run: &Run) -> Result<()> {
    for folder in folders {
        let marker = names::marker(folder);
        // Writing it again would start whatever waits for it a second time.
        if store.size(&marker).await?.is_none() {
            store.put(&marker, Bytes::new(), run).await?;
        }
    }
    Ok(())
}
