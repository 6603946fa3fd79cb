//! Cleaning up after a crash, in a folder that other jobs write to.

use std::{fs, time::Duration};

use connector_base::{ByteSize, Producer};
use connector_testing::{eventually, in_time};

use super::{NEVER, checkpoint, fixture, send_lines, start, store};
use crate::lake::Lake;

#[tokio::test]
async fn cleaning_up_leaves_another_jobs_unfinished_files_alone() {
    for lake in Lake::each() {
        let sink = lake.sink().roll_size(ByteSize::b(4)).roll_age(NEVER);
        let other = start(&sink, None).await;
        send_lines(&other, &["x", "y", "z"]).await;
        let others_state = store(&other).await;
        let others_files = lake.unfinished();
        assert_eq!(others_files.len(), 2);

        let crashed = start(&sink, None).await;
        let state = checkpoint(&crashed).await;
        send_lines(&crashed, &["a", "b", "c"]).await;
        store(&crashed).await;
        drop(crashed);
        assert_eq!(lake.unfinished().len(), 4);
        start(&sink, Some(&state)).await;
        assert_eq!(lake.unfinished(), others_files);

        other.publish(&others_state).await.unwrap();
        other.close().await.unwrap();
        assert_eq!(lake.texts(), ["x\ny\n", "z\n"]);
    }
}

/// Opens a sink with no checkpoints, and has it stage a file whose last line is `name`.
async fn stage(lake: &Lake, name: &str) -> Producer {
    let builder = Producer::builder(lake.sink().roll_age(NEVER));
    let producer = builder.open().await.unwrap();
    // The first line fills a part in S3, and the next request uploads that.
    send_lines(&producer, &[&"x".repeat(5 << 20)]).await;
    send_lines(&producer, &[name]).await;
    producer
}

async fn run_briefly(lake: &Lake) {
    let producer = Producer::builder(lake.sink()).open().await.unwrap();
    send_lines(&producer, &["brief"]).await;
    producer.close().await.unwrap();
}

/// The name of the only lease.
fn lease(lake: &Lake) -> String {
    let mut names = lake.names();
    names.retain(|name| name.starts_with(".lease-"));
    assert_eq!(names.len(), 1, "{names:?}");
    names.remove(0)
}

/// Puts a lease that has lapsed in the place of the one called `name`.
fn lapse(lake: &Lake, name: &str) {
    let contents = match lake {
        Lake::Folder(_) => String::new(),
        Lake::S3(_) => fs::read_to_string(fixture("lease.json")).unwrap(),
    };
    lake.replace(name, &contents);
}

#[tokio::test]
async fn the_next_job_removes_what_one_with_no_checkpoints_left_at_a_crash() {
    for lake in Lake::each() {
        drop(stage(&lake, "crashed").await);
        assert_eq!(lake.unfinished().len(), 2);
        if let Lake::S3(_) = lake {
            lapse(&lake, &lease(&lake));
        }
        // A producer that was dropped lets go of its lock a moment later.
        eventually("the leftovers to go", async || {
            run_briefly(&lake).await;
            lake.unfinished().is_empty()
        })
        .await;
        assert!(lake.texts().iter().all(|text| text == "brief\n"));
    }
}

#[tokio::test]
async fn a_job_that_runs_on_renews_its_lease_and_removes_what_a_later_crash_leaves() {
    for lake in Lake::each() {
        let crashed = stage(&lake, "crashed").await;
        let lease_of_crashed = lease(&lake);
        let leftovers = lake.unfinished();
        let survivor = stage(&lake, "survivor").await;
        let mut own = lake.unfinished();
        own.retain(|name| !leftovers.contains(name));
        assert_eq!(own.len(), 2);
        drop(crashed);
        lapse(&lake, &lease_of_crashed);
        if let Lake::S3(_) = lake {
            let own_lease = own.iter().find(|name| name.starts_with(".lease-"));
            lapse(&lake, own_lease.unwrap());
        }

        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(601)).await;
        tokio::time::resume();
        eventually("the leftovers to go", async || lake.unfinished() == own).await;
        run_briefly(&lake).await;
        survivor.close().await.unwrap();
        assert!(lake.texts().concat().contains("survivor"));
        assert_eq!(lake.unfinished(), [""; 0]);
    }
}

#[tokio::test]
async fn a_lapsed_lease_costs_a_writer_that_has_begun_to_take_checkpoints_nothing() {
    for lake in Lake::each() {
        let crashed = stage(&lake, "covered").await;
        let old_lease = lease(&lake);
        let state = store(&crashed).await;
        drop(crashed);
        let staged = lake.unfinished();
        assert!(!staged.contains(&old_lease));

        // A renewal that was long under way brings the lease back.
        lapse(&lake, &old_lease);
        run_briefly(&lake).await;
        assert_eq!(lake.unfinished(), staged);
        start(&lake.sink(), Some(&state)).await;
        assert!(lake.texts().concat().contains("covered"));
    }
}

#[tokio::test]
async fn a_writer_that_was_taken_for_dead_fails_its_sync() {
    for lake in Lake::each() {
        let frozen = stage(&lake, "frozen").await;
        lapse(&lake, &lease(&lake));
        run_briefly(&lake).await;
        let error = in_time("the sync", frozen.sync()).await.unwrap_err();
        assert!(!error.is_retryable(), "{error:#}");
        assert_eq!(lake.texts(), ["brief\n"]);
    }
}
