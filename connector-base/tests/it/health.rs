//! The phases that a pipeline reports. `tests/service.rs` has the probes that show them.

use std::pin::pin;

use connector_base::{
    ErrorKind, Pipeline,
    checkpoint::Checkpoints,
    health::{Health, Phase},
};
use futures::FutureExt;
use tokio::time::{sleep, timeout};

use crate::{
    checkpoint::faults::{Fault, Faulty},
    pipeline::{bounded, millis, sinks::Transactional, stream},
};

#[tokio::test(start_paused = true)]
async fn a_job_is_not_ready_while_it_restores_after_an_aborted_transaction() {
    let sink = Transactional::default();
    let abort = Fault::fail(ErrorKind::Aborted, "timed out");
    sink.faults.once("send", 0, abort);
    let health = Health::default();
    let run = Pipeline::new(bounded(&stream(0..3)))
        .map_async(1, |record| sleep(millis(10)).map(|()| Ok(record)))
        .checkpoints(Checkpoints::new(Faulty::new(), millis(1000)))
        .health(&health)
        .run(sink);

    let mut run = pin!(run);
    let mut phases = Vec::new();
    while timeout(millis(1), &mut run).await.is_err() {
        phases.push(health.phase());
    }
    phases.push(health.phase());
    phases.dedup();
    let expected = [
        Phase::Running,
        Phase::Starting,
        Phase::Running,
        Phase::Ended,
    ];
    assert!(phases.ends_with(&expected), "{phases:?}");
}
