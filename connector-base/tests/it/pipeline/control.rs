use connector_base::{
    Error, ErrorKind, Pipeline,
    checkpoint::{CheckpointProperties, JobEnd},
    state::MemoryBackend,
};
use connector_testing::eventually;
use futures::FutureExt;
use tokio::time::{Instant, sleep};

use super::{sinks::Log, *};
use crate::checkpoint::{
    NEVER, Seen, assert_error,
    faults::{Fault, Faulty},
    ids, settings,
};

#[tokio::test(start_paused = true)]
async fn the_rate_is_kept() {
    for (rate, records) in [(3, 10), (150, 450), (20_000, 60_000)] {
        let (start, seen) = (Instant::now(), Seen::default());
        let times = seen.clone();
        Pipeline::new(bounded(&stream(0..records)))
            .rate(rate)
            .filter(move |_| {
                times.push(start.elapsed());
                false
            })
            .run(Log::default())
            .await
            .unwrap();
        let times = seen.all();
        let second = |pair: &[Duration]| pair[pair.len() - 1] - pair[0];
        let shortest = times.windows(rate as usize + 1).map(second).min().unwrap();
        assert!(shortest >= millis(980), "{rate}: {shortest:?}");
        assert!(
            second(&times) <= millis(3020),
            "{rate}: {:?}",
            second(&times)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_flushes_and_a_rerun_goes_on() {
    let (input, sink, backend) = (stream(0..100), Log::default(), MemoryBackend::new());
    let pipeline = || {
        let slow = |record| sleep(millis(30)).map(|()| Ok(record));
        let pipeline = Pipeline::new(bounded(&input)).rate(100).map_async(4, slow);
        pipeline.checkpoint(backend.clone(), NEVER)
    };
    let stopped = pipeline().shutdown_on(sleep(millis(500))).run(sink.clone());
    let summary = stopped.await.unwrap();
    let read = summary.records_in();
    assert_eq!(summary.end(), JobEnd::Suspended);
    assert!((40..60).contains(&read), "{read}");
    assert_eq!(sink.texts(), texts(0..read as i64));

    let summary = pipeline().run(sink.clone()).await.unwrap();
    assert_eq!(summary.records_in(), 100 - read);
    assert_eq!(summary.checkpoints().restored().unwrap().id(), 2);
    assert_eq!(sink.texts(), texts(0..100));
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_does_not_wait_for_a_start_that_hangs() {
    for call in ["connect", "list"] {
        let (backend, mut sink) = (Faulty::new(), Log::default());
        sink.faults = backend.faults.clone();
        sink.faults.once(call, 0, Fault::hang());
        let summary = Pipeline::new(stream(0..1).source())
            .checkpoint(backend, NEVER)
            .shutdown_on(sleep(millis(10)))
            .run(sink);
        assert_eq!(summary.await.unwrap().end(), JobEnd::Suspended);
    }
}

#[tokio::test(start_paused = true)]
async fn progress_and_mail_go_on_while_the_sink_is_stalled() {
    let (sink, reports) = (Log::default(), Seen::default());
    sink.faults.set(|call| (call == "send").then(Fault::hang));
    let seen = reports.clone();
    let pipeline = Pipeline::new(stream(0..100).source())
        .reader(|reader| reader.batch_size(10))
        .producer(|producer| producer.queue_limit(25))
        .checkpoint(MemoryBackend::new(), millis(100))
        .on_progress(millis(1000), move |it| {
            seen.push((it.records_in(), it.records_out(), it.reader().splits()));
        });
    let handle = pipeline.handle();
    let run = tokio::spawn(pipeline.run(sink));
    sleep(millis(3500)).await;
    assert_eq!(reports.all(), [(30, 20, 1); 3]);
    assert_eq!(handle.statistics().await.unwrap().completed(), 1);

    handle.cancel().await.unwrap();
    let summary = run.await.unwrap().unwrap();
    assert_eq!(summary.end(), JobEnd::Cancelled);
    assert_eq!(summary.checkpoints().completed(), 1);
    assert_error(handle.shutdown().await, ErrorKind::Closed, &[]);
}

#[tokio::test(start_paused = true)]
async fn records_flow_while_a_checkpoint_is_stored() {
    let (backend, sink) = (Faulty::new(), Log::default());
    backend.faults.once("create checkpoints", 1, Fault::hang());
    let pipeline = Pipeline::new(stream(0..100).source()).rate(100);
    let run = tokio::spawn(
        pipeline
            .checkpoint(backend.clone(), millis(50))
            .run(sink.clone()),
    );
    eventually("all is written", async || sink.texts() == texts(0..100)).await;
    assert_eq!(ids(backend).await, [1]);
    assert!(!run.is_finished());
}

#[tokio::test(start_paused = true)]
async fn how_the_job_ends_decides_what_is_kept() {
    use JobEnd::{Cancelled, Failed, Finished, Suspended};
    let ends = [Finished, Suspended, Cancelled, Failed];
    for (end, discarded_on) in ends.into_iter().flat_map(|end| ends.map(|on| (end, on))) {
        let backend = MemoryBackend::new();
        let properties = CheckpointProperties::default().discard_on(discarded_on, true);
        let pipeline = Pipeline::new(bounded(&stream(0..10)))
            .rate(10)
            .try_map(move |record| match (end, number(&record)) {
                (Failed, 5) => Err(Error::other("five")),
                _ => Ok(record),
            })
            .checkpoints(settings(backend.clone()).properties(properties));
        let handle = pipeline.handle();
        let run = tokio::spawn(pipeline.run(Log::default()));
        sleep(millis(300)).await;
        match end {
            Suspended => handle.shutdown().await.unwrap(),
            Cancelled => handle.cancel().await.unwrap(),
            _ => {}
        }
        assert_eq!(run.await.unwrap().map_or(Failed, |it| it.end()), end);
        assert_eq!(ids(backend).await.is_empty(), end == discarded_on);
    }
}

#[tokio::test(start_paused = true)]
async fn a_savepoint_is_taken_on_demand_and_restored() {
    let (input, sink, backend) = (stream(0..5), Log::default(), Faulty::new());
    let pipeline = Pipeline::new(input.source()).checkpoint(backend.clone(), NEVER);
    let handle = pipeline.handle();
    let run = tokio::spawn(pipeline.run(sink.clone()));
    eventually("five are written", async || sink.texts().len() == 5).await;
    let savepoint = handle.savepoint().await.unwrap();
    input.append(0, numbered(5..8));
    eventually("eight are written", async || sink.texts().len() == 8).await;
    handle.shutdown().await.unwrap();
    run.await.unwrap().unwrap();

    let back = settings(backend).restore_from(savepoint.pointer().unwrap());
    let rerun = Pipeline::new(bounded(&input))
        .checkpoints(back)
        .run(sink.clone());
    assert_eq!(rerun.await.unwrap().records_in(), 3);
    assert_eq!(sink.texts(), texts(0..8));
}

#[tokio::test]
async fn a_savepoint_needs_checkpoints() {
    let pipeline = Pipeline::new(stream(0..0).source());
    let handle = pipeline.handle();
    let run = tokio::spawn(pipeline.run(Log::default()));
    assert_error(
        handle.savepoint().await,
        ErrorKind::Config,
        &["checkpoints"],
    );
    assert!(!run.is_finished());
}
