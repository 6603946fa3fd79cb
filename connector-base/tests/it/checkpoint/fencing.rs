use connector_base::checkpoint::{CheckpointProperties, JobEnd};
use futures::{FutureExt, future::join_all};
use tempfile::tempdir;

use super::{
    faults::{Fault, Faulty},
    *,
};

#[tokio::test]
async fn the_earlier_of_two_jobs_is_fenced_and_deletes_nothing() {
    let folder = tempdir().unwrap();
    let settings = settings(folder.path()).tolerated_failures(9);
    let mut old = open(
        settings
            .clone()
            .properties(CheckpointProperties::NEVER_RETAIN),
    )
    .await;
    store(&mut old, large(1)).await;
    let mut new = open(settings.clone()).await;

    let fenced = try_store(&mut old, large(2)).await;
    assert_error(fenced, ErrorKind::Fenced, &["taken over"]);
    assert_error(old.close(JobEnd::Failed).await, ErrorKind::Fenced, &[]);
    assert_eq!(ids(folder.path()).await, [1]);
    store(&mut new, large(3)).await;
    assert_eq!(restored(settings).await.unwrap(), Some(large(3)));
}

#[tokio::test]
async fn a_takeover_at_any_call_leaves_the_new_job_whole_and_in_front() {
    for skipped in 0.. {
        let backend = Faulty::new();
        let theirs = settings(backend.elsewhere()).retain(1);
        let mut old = open(settings(backend.clone()).retain(1)).await;
        store(&mut old, large(1)).await;
        let (sender, mut taken) = tokio::sync::oneshot::channel();
        let takeover = CheckpointCoordinator::open(theirs.clone());
        let takeover = takeover.map(|opened| sender.send(opened).map_err(|_| unreachable!()));
        backend
            .faults
            .once("", skipped, Fault::Before(Box::pin(takeover)));

        let result = try_store(&mut old, large(2)).await;
        let Ok(opened) = taken.try_recv() else {
            assert!(skipped >= 7, "only {skipped} calls");
            return;
        };
        let (mut new, found) = opened.unwrap();
        let found = found.unwrap().state("state").await.unwrap().unwrap();
        match result {
            Ok(_) => assert_eq!(found, large(2), "call {skipped}"),
            Err(error) => assert_eq!(error.kind(), ErrorKind::Fenced),
        }
        store(&mut new, large(3)).await;
        assert_error(try_store(&mut old, "late").await, ErrorKind::Fenced, &[]);
        assert_eq!(restored(theirs).await.unwrap(), Some(large(3)));
    }
}

#[tokio::test]
async fn of_jobs_that_start_together_one_goes_on() {
    let folder = tempdir().unwrap();
    let start = |_| CheckpointCoordinator::open(settings(folder.path()));
    let mut advanced = 0;
    for opened in join_all((0..6).map(start)).await {
        let stored = async { try_store(&mut opened?.0, "state").await };
        match stored.await {
            Ok(_) => advanced += 1,
            Err(error) => assert_eq!(error.kind(), ErrorKind::Fenced, "{error:#}"),
        }
    }
    assert_eq!(advanced, 1);
}

#[tokio::test]
async fn a_job_stops_when_its_location_is_emptied_and_used_anew() {
    let folder = tempdir().unwrap();
    let location = folder.path().join("job");
    let mut old = open(settings(&location)).await;
    std::fs::remove_dir_all(&location).unwrap();
    assert_error(
        try_store(&mut old, "a").await,
        ErrorKind::Fenced,
        &["deleted"],
    );
    open(settings(&location)).await;
    assert_error(
        try_store(&mut old, "a").await,
        ErrorKind::Fenced,
        &["taken over"],
    );
}
