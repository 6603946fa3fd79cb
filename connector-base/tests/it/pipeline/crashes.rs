//! A crash at each call that a job makes, before and after the call takes effect.

use connector_base::{Pipeline, checkpoint::Checkpoints, sink::Sink};
use futures::FutureExt;
use tokio::{sync::oneshot, time::sleep};

use super::{
    sinks::{Log, Transactional},
    *,
};
use crate::checkpoint::faults::{Fault, Faults, Faulty};

const RECORDS: i64 = 24;

/// Has work in every kind of step, and state in files, whenever a checkpoint is due.
pub(super) fn job(backend: &Faulty) -> Pipeline {
    Pipeline::new(bounded(&stream(0..RECORDS)))
        .reader(|reader| reader.batch_size(4))
        .producer(|producer| producer.queue_limit(3))
        .map_async(2, |record| sleep(millis(10)).map(|()| Ok(record)))
        .stateful("index", |index: &mut i64, _| {
            *index += 1;
            Ok([*index - 1])
        })
        .key_by(|index| index / 6)
        .key_groups(2)
        .process_with_timers(
            "sixes",
            |index, context| {
                context.list("held").push(&(index, "padding".repeat(150)))?;
                context.set_timer(Timestamp::from_millis(index / 6 * 6 + 5))
            },
            |_, context| {
                for (index, _) in context.list::<(i64, String)>("held").values()? {
                    context.emit(Record::new(index.to_string()));
                }
                context.list::<(i64, String)>("held").clear()
            },
        )
        .checkpoints(Checkpoints::new(backend.clone(), millis(25)).retain(1))
}

pub(super) fn expected() -> Vec<String> {
    texts(0..RECORDS)
}

/// Makes the call after `skipped` others hang, and tells when it does.
pub(crate) fn freeze(
    faults: &Faults,
    (words, skipped, after): (&'static str, usize, bool),
    until: impl Future + Send + 'static,
) -> oneshot::Receiver<()> {
    let (reached, frozen) = oneshot::channel();
    let wait = Box::pin(async move {
        let _ = reached.send(());
        until.await;
        Ok(())
    });
    let fault = if after { Fault::After } else { Fault::Before };
    faults.once(words, skipped, fault(wait));
    frozen
}

/// Says whether the job got as far as the call.
pub(super) async fn crash(
    backend: &Faulty,
    sink: impl Sink,
    at: (&'static str, usize, bool),
) -> bool {
    let frozen = freeze(&backend.faults, at, std::future::pending::<()>());
    let crashed = tokio::select! {
        _ = frozen => true,
        result = job(backend).run(sink) => !result.unwrap().is_finished(),
    };
    backend.faults.heal();
    crashed
}

pub(super) async fn assert_tidy(backend: &Faulty) {
    let mut checkpoints = backend.names("checkpoints").await;
    checkpoints.retain(|name| name.ends_with(".meta"));
    assert_eq!(checkpoints.len(), 1, "{checkpoints:?}");
    assert_eq!(backend.names("state").await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_sink_that_cuts_back_gets_each_record_once() {
    for point in 0.. {
        let (backend, mut sink) = (Faulty::new(), Log::default());
        sink.faults = backend.faults.clone();
        if !crash(&backend, sink.clone(), ("", point / 2, point % 2 == 1)).await {
            return assert!(point > 100, "only {point} points");
        }
        sink.lose_power();
        job(&backend).run(sink.clone()).await.unwrap();
        assert_eq!(sink.texts(), expected(), "point {point}");
        assert_tidy(&backend).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_transactional_sink_gets_each_record_once() {
    for point in 0.. {
        let (backend, mut sink) = (Faulty::new(), Transactional::default());
        sink.faults = backend.faults.clone();
        if !crash(&backend, sink.clone(), ("", point / 2, point % 2 == 1)).await {
            return assert!(point > 100, "only {point} points");
        }
        // The restore crashes too, somewhere else each time.
        crash(&backend, sink.clone(), ("", point * 7 % 45, point % 3 == 0)).await;
        job(&backend).run(sink.clone()).await.unwrap();
        assert_eq!(sink.committed(), expected(), "point {point}");
        assert_tidy(&backend).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_checkpoint_due_at_record_200_of_a_batch_of_500_waits_for_the_rest() {
    let (backend, sink) = (Faulty::new(), Log::default());
    let job = || {
        Pipeline::new(bounded(&stream(0..1000)))
            .reader(|reader| reader.batch_size(500))
            .producer(|producer| producer.queue_limit(200))
            .checkpoint(backend.clone(), millis(100))
            .run(sink.clone())
    };
    let _waiting = freeze(&sink.faults, ("send", 0, false), sleep(millis(1000)));
    let second = ("create checkpoints", 1, true);
    let stored = freeze(&backend.faults, second, std::future::pending::<()>());
    tokio::select! {
        _ = stored => {}
        result = job() => panic!("it ran past the crash: {result:?}"),
    }
    backend.faults.heal();
    sink.lose_power();
    assert_eq!(job().await.unwrap().records_in(), 500);
    assert_eq!(sink.texts(), texts(0..1000));
}
