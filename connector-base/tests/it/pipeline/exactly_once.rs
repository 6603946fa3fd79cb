//! The host's side of writing to a transactional sink.

use connector_base::{
    ErrorKind, Pipeline, Start,
    checkpoint::{self, CheckpointProperties, CheckpointStorage, Checkpoints},
    state::MemoryBackend,
};
use connector_testing::eventually;
use tokio::{
    sync::oneshot,
    time::{sleep, timeout},
};

use super::{
    crashes::{assert_tidy, crash, expected, freeze, job},
    sinks::Transactional,
    *,
};
use crate::checkpoint::{
    assert_error,
    faults::{Fault, Faulty},
    ids,
};

/// One rule decides the faults of both.
fn parts() -> (Faulty, Transactional) {
    let (backend, mut sink) = (Faulty::new(), Transactional::default());
    sink.faults = backend.faults.clone();
    (backend, sink)
}

#[tokio::test(start_paused = true)]
async fn an_abort_at_any_call_is_restored_within_the_process() {
    for call in ["recover", "restore", "send", "snapshot", "end transaction"] {
        for (skipped, took_effect) in (0..5).flat_map(|it| [(it, false), (it, true)]) {
            let (backend, sink) = (Faulty::new(), Transactional::default());
            let fault = match took_effect {
                true => Fault::lose_reply(ErrorKind::Aborted),
                false => Fault::fail(ErrorKind::Aborted, "timed out"),
            };
            sink.faults.once(call, skipped, fault);
            job(&backend).run(sink.clone()).await.unwrap();
            assert_eq!(
                sink.committed(),
                expected(),
                "{call} {skipped} {took_effect}"
            );
            assert_tidy(&backend).await;
            if skipped == 0 || call == "end transaction" {
                assert_eq!(
                    sink.server().epoch,
                    1 + u64::from(call != "recover" || took_effect)
                );
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn any_other_failure_at_any_call_leaves_a_job_that_reruns() {
    for point in 0..200 {
        let (backend, sink) = parts();
        let fault = match point % 2 {
            0 => Fault::fail(ErrorKind::Io, "broken"),
            _ => Fault::lose_reply(ErrorKind::Io),
        };
        backend.faults.once("", point / 2, fault);
        if let Err(error) = job(&backend).run(sink.clone()).await {
            assert_eq!(error.kind(), ErrorKind::Io, "point {point}: {error:#}");
        }
        backend.faults.heal();
        job(&backend).run(sink.clone()).await.unwrap();
        assert_eq!(sink.committed(), expected(), "point {point}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_old_instance_that_wakes_at_any_call_does_no_harm() {
    // It wakes while the new one runs, or after that has finished.
    for (point, lead) in (0..).flat_map(|point| [(point, 60), (point, 5000)]) {
        let (backend, sink) = parts();
        let (wake, woken) = oneshot::channel::<()>();
        let frozen = freeze(&backend.faults, ("", point / 2, point % 2 == 1), woken);
        let mut old = tokio::spawn(job(&backend).run(sink.clone()));
        tokio::select! {
            _ = frozen => {}
            _ = &mut old => return assert!(point > 100, "only {point} points"),
        }
        let new = tokio::spawn(job(&backend.elsewhere()).run(sink.elsewhere()));
        sleep(millis(lead)).await;
        wake.send(()).unwrap();
        let results = [old.await.unwrap(), new.await.unwrap()];
        for error in results.iter().filter_map(|result| result.as_ref().err()) {
            assert_eq!(error.kind(), ErrorKind::Fenced, "point {point}: {error:#}");
        }
        assert!(
            results.iter().any(Result::is_ok),
            "point {point}: {results:?}"
        );
        assert_eq!(sink.committed(), expected(), "point {point}");
        // The live checkpoint has survived the old one's cleaning.
        let rerun = job(&backend).run(sink.clone()).await.unwrap();
        assert_eq!(rerun.records_in(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_longer_than_the_transaction_loses_nothing() {
    for deadline in [Duration::MAX, millis(20_000)] {
        let (backend, sink) = parts();
        let job = job(&backend).producer(move |it| it.retry_deadline(deadline));
        let run = tokio::spawn(job.run(sink.clone()));
        sleep(millis(50)).await;
        sink.server().epoch += 1;
        let down = || Fault::fail(ErrorKind::Unavailable, "down");
        sink.faults.set(move |call| (call == "connect").then(down));
        sleep(millis(600_000)).await;
        sink.faults.heal();
        let result = run.await.unwrap();
        if deadline == Duration::MAX {
            assert!(result.unwrap().is_finished());
            assert_eq!(sink.committed(), expected());
        } else {
            assert_error(result, ErrorKind::Unavailable, &["down"]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_whose_every_transaction_aborts_stops() {
    let (backend, sink) = parts();
    let aborted = || Fault::fail(ErrorKind::Aborted, "timed out");
    sink.faults
        .set(move |call| (call == "end transaction").then(aborted));
    let result = job(&backend).run(sink).await;
    assert_error(result, ErrorKind::Aborted, &["no progress", "timed out"]);
}

#[tokio::test(start_paused = true)]
async fn a_marker_that_does_not_match_the_store_is_refused() {
    let (backend, sink) = parts();
    assert!(crash(&backend, sink.clone(), ("end transaction", 1, false)).await);
    let older = sink.server().marker.clone();
    job(&backend).run(sink.clone()).await.unwrap();
    let last = sink.server().marker.clone().unwrap();
    let foreign = format!("{}ffff", &last[..last.len() - 4]).replacen("00", "01", 1);

    for (marker, words) in [
        (None, "knows of no commit"),
        (older, "the later"),
        (Some(foreign), "missing"),
        (Some("../anything".to_owned()), "missing"),
    ] {
        sink.server().marker = marker;
        let result = job(&backend).run(sink.clone()).await;
        assert_error(result, ErrorKind::CorruptState, &[words]);
    }
    sink.server().marker = Some(last);
    let elsewhere = job(&Faulty::new()).run(sink.clone()).await;
    assert_error(elsewhere, ErrorKind::CorruptState, &["missing"]);
    job(&backend).run(sink.clone()).await.unwrap();
    assert_eq!(sink.committed(), expected());
}

#[tokio::test(start_paused = true)]
async fn a_damaged_checkpoint_has_no_fallback() {
    let ((backend, sink), input) = (parts(), stream(0..3));
    let run = || {
        let pipeline = Pipeline::new(bounded(&input)).checkpoint(backend.clone(), millis(1000));
        pipeline.run(sink.clone())
    };
    run().await.unwrap();
    assert_eq!(ids(backend.clone()).await, [1, 2]);
    let last = backend.names("checkpoints").await.pop().unwrap();
    backend.delete(&last).await.unwrap();
    backend.create(&last, "torn".into()).await.unwrap();
    assert_error(
        run().await,
        ErrorKind::CorruptState,
        &["exactly once", "damaged"],
    );
    assert_eq!(sink.committed(), texts(0..3));
}

#[tokio::test(start_paused = true)]
async fn an_uncommitted_checkpoint_is_not_listed() {
    let (backend, sink) = parts();
    assert!(crash(&backend, sink, ("end transaction", 1, false)).await);
    assert_eq!(backend.names("checkpoints").await.len(), 3);
    assert_eq!(ids(backend).await, [1]);
}

#[tokio::test(start_paused = true)]
async fn the_sinks_state_is_restored_even_when_it_names_no_commit() {
    for committed in [false, true] {
        let (backend, sink) = parts();
        assert!(crash(&backend, sink.clone(), ("end transaction", 0, committed)).await);
        sink.server().marker = None;
        sink.server().progress_id += 1;
        let result = job(&backend).run(sink).await;
        assert_error(result, ErrorKind::DataLoss, &["made again"]);
    }
}

#[tokio::test(start_paused = true)]
async fn latest_is_fixed_before_the_first_commit() {
    let ((backend, sink), input) = (parts(), stream(0..10));
    let run = |source: MemorySource| {
        let pipeline = Pipeline::new(source.start(Start::Latest));
        pipeline
            .checkpoint(backend.clone(), millis(1000))
            .run(sink.clone())
    };
    sink.faults.once("end transaction", 0, Fault::hang());
    timeout(millis(100), run(input.source())).await.unwrap_err();
    input.append(0, numbered(10..15));
    run(bounded(&input)).await.unwrap();
    assert_eq!(sink.committed(), texts(10..15));
}

#[tokio::test(start_paused = true)]
async fn an_older_savepoint_needs_a_new_id() {
    let ((backend, sink), input) = (parts(), stream(0..5));
    let settings = Checkpoints::new(backend.clone(), millis(100));
    let pipeline = Pipeline::new(input.source()).checkpoints(settings.clone());
    let handle = pipeline.handle();
    let run = tokio::spawn(pipeline.run(sink.clone()));
    eventually("five are committed", async || sink.committed().len() == 5).await;
    let savepoint = handle.savepoint().await.unwrap();
    input.append(0, numbered(5..8));
    eventually("eight are committed", async || sink.committed().len() == 8).await;
    handle.shutdown().await.unwrap();
    run.await.unwrap().unwrap();

    let back = settings.restore_from(savepoint.pointer().unwrap());
    let rerun = |sink| {
        Pipeline::new(bounded(&input))
            .checkpoints(back.clone())
            .run(sink)
    };
    assert_error(
        rerun(sink).await,
        ErrorKind::Config,
        &["new transactional id"],
    );
    let renamed = Transactional::default();
    renamed.server().progress_id = 7;
    for _ in 0..2 {
        rerun(renamed.clone()).await.unwrap();
        assert_eq!(renamed.committed(), texts(5..8));
    }
}

#[tokio::test]
async fn settings_that_cannot_keep_the_promise_are_refused_before_any_fencing() {
    let (backend, sink) = parts();
    let new = || Pipeline::new(bounded(&stream(0..1)));
    let discarding = Checkpoints::new(backend.clone(), millis(1000))
        .properties(CheckpointProperties::RETAIN_ON_CANCELLATION);
    for (pipeline, words) in [
        (new(), "needs checkpoints"),
        (
            new().checkpoint(MemoryBackend::new(), millis(1000)),
            "outlive",
        ),
        (new().checkpoints(discarding), "however the job ends"),
        (new().checkpoint(backend.clone(), millis(31_000)), "60s"),
    ] {
        assert_error(
            pipeline.run(sink.clone()).await,
            ErrorKind::Config,
            &[words],
        );
    }
    assert_eq!(sink.server().epoch, 0);
    assert_eq!(backend.names("owners").await, [""; 0]);
    assert!(checkpoint::list(backend).await.unwrap().is_empty());
}
