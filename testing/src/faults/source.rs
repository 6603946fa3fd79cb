//! A source behind a broken link.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use bytesize::ByteSize;
use connector_base::Timestamp;
use connector_base::source::ReaderBuilder;

use super::{FAULT, FaultFixture, assert_gave_up};
use crate::suite::reading::{Input, Reading, unaligned};
use crate::{Proxy, in_time};

pub(super) const BUDGET: ByteSize = ByteSize::kib(64);

/// Two splits that together hold more than [`BUDGET`].
pub(super) async fn input<F: FaultFixture>(rig: &F) -> Input<F::Source> {
    let mut input = Input::new(rig.source(2).await, 2);
    input.padding = 1000;
    append::<F>(&mut input, 40).await;
    input
}

pub(super) async fn append<F: FaultFixture>(input: &mut Input<F::Source>, count: usize) {
    for split in 0..2 {
        let start = input.written[split];
        input
            .append(split, (start..start + count).map(|time| time as i64))
            .await;
    }
}

fn reader<F: FaultFixture>(input: &Input<F::Source>) -> ReaderBuilder {
    input.following(unaligned()).buffer(BUDGET).batch_size(5)
}

async fn halfway(builder: ReaderBuilder) -> Reading {
    let mut reading = Reading::open(builder).await;
    reading.until(|seen| seen.records.len() >= 20).await;
    reading
}

/// Reads whatever comes until `end` is ready.
pub(super) async fn read_during<T>(reading: &mut Reading, end: impl Future<Output = T>) -> T {
    let read = async {
        loop {
            let batch = reading.reader.next().await;
            let batch = batch.unwrap_or_else(|error| panic!("the read failed: {error:?}"));
            reading
                .seen
                .take(batch.expect("a fault was taken for the end of input"));
            let buffered = reading.reader.status().buffered();
            assert!(
                buffered <= BUDGET + ByteSize::kib(2),
                "{buffered} is buffered, of {BUDGET}"
            );
        }
    };
    tokio::select! {
        ended = end => ended,
        () = read => unreachable!(),
    }
}

/// Waits until the proxy has held bytes back more than `stalls` times.
pub(super) async fn struck(proxy: &Proxy, stalls: u64) {
    crate::eventually("traffic through the proxy", async || {
        proxy.stalls() > stalls
    })
    .await;
}

/// The link goes silent in the middle of a backlog, and comes back.
pub async fn a_source_outlasts_a_stall<F: FaultFixture>() {
    let rig = F::shared();
    let mut input = input(&rig).await;
    let mut reading = halfway(reader::<F>(&input)).await;

    rig.proxy().stall();
    append::<F>(&mut input, 10).await;
    read_during(&mut reading, struck(rig.proxy(), 0)).await;
    read_during(&mut reading, tokio::time::sleep(FAULT)).await;
    assert!(
        !reading.seen.has(&input.written),
        "the source went round the proxy"
    );
    rig.proxy().heal();
    reading.through(&input.written).await;
}

/// Connections are reset three times, each time with a reply on its way.
pub async fn a_source_outlasts_resets<F: FaultFixture>() {
    let rig = F::shared();
    let mut input = input(&rig).await;
    let mut reading = halfway(reader::<F>(&input)).await;
    for _ in 0..3 {
        let stalls = rig.proxy().stalls();
        rig.proxy().stall_replies();
        append::<F>(&mut input, 5).await;
        read_during(&mut reading, struck(rig.proxy(), stalls)).await;
        rig.proxy().reset();
        rig.proxy().heal();
        reading.through(&input.written).await;
    }
}

/// Replies come in pieces of a few hundred bytes.
pub async fn a_source_reads_over_a_slow_link<F: FaultFixture>() {
    let rig = F::shared();
    let input = input(&rig).await;
    rig.proxy().slow(ByteSize::kb(70));
    Reading::open(input.bounded(unaligned()))
        .await
        .finish(&input.written)
        .await;
    assert!(
        rig.proxy().forwarded() > ByteSize::kb(50),
        "the source went round the proxy"
    );
}

/// The server stays out of reach. The read fails, and a restore goes on from where it was.
pub async fn a_source_stops_at_its_retry_deadline<F: FaultFixture>() {
    let rig = F::shared();
    let mut input = input(&rig).await;
    let mut reading = halfway(reader::<F>(&input).retry_deadline(FAULT)).await;

    rig.proxy().refuse();
    append::<F>(&mut input, 10).await;
    let error = in_time("the read to give up", async {
        loop {
            match reading.reader.next().await {
                Ok(batch) => reading
                    .seen
                    .take(batch.expect("a fault was taken for the end of input")),
                Err(error) => break error,
            }
        }
    });
    assert_gave_up(&error.await);

    rig.proxy().heal();
    reading
        .crash()
        .restore(reader::<F>(&input))
        .await
        .through(&input.written)
        .await;
}

/// A source that is caught up loses its server for longer than the idle timeout. It can't know that
/// it is still caught up, so it goes idle only after the server is back.
pub async fn an_unreachable_source_is_not_idle<F: FaultFixture>() {
    let rig = F::shared();
    let input = input(&rig).await;
    // The reader's clock stands still until the last answers from before the fault are in.
    let (start, running) = (Timestamp::now(), Arc::new(AtomicBool::new(false)));
    let runs = running.clone();
    let clock = move || {
        if runs.load(SeqCst) {
            Timestamp::now()
        } else {
            start
        }
    };
    let watermarks = unaligned().idle_after(Duration::from_millis(200));
    let mut reading = Reading::open(input.following(watermarks).buffer(BUDGET).clock(clock)).await;
    reading.through(&input.written).await;

    rig.proxy().stall();
    read_during(&mut reading, struck(rig.proxy(), 0)).await;
    read_during(&mut reading, tokio::time::sleep(2 * FAULT)).await;
    running.store(true, SeqCst);
    read_during(&mut reading, tokio::time::sleep(FAULT)).await;
    assert!(
        !reading.seen.idle,
        "the source went idle while its server was out of reach"
    );

    rig.proxy().heal();
    reading.until(|seen| seen.idle).await;
}
