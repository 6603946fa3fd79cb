//! A sink behind a broken link.

use bytesize::ByteSize;
use connector_base::Producer;
use futures::FutureExt;

use super::source::struck;
use super::{FAULT, FaultFixture, assert_gave_up};
use crate::in_time;
use crate::suite::writing::{Output, open, succeed};

pub(super) const QUEUE_LIMIT: usize = 30;

/// A producer that has stored some records, and so has its connections.
pub(super) async fn under_way<F: FaultFixture>(rig: &F) -> (Output<F::Sink>, Producer) {
    let mut output = Output::new(rig.sink(2).await);
    let producer = open(output.producer().queue_limit(QUEUE_LIMIT)).await;
    output.send(&producer, 14).await;
    succeed("a flush", producer.flush()).await;
    (output, producer)
}

/// While the link is silent, the queue fills, and neither a send nor a flush returns.
pub async fn a_sink_outlasts_a_stall<F: FaultFixture>() {
    let rig = F::shared();
    let (mut output, producer) = under_way(&rig).await;

    rig.proxy().stall();
    output.send(&producer, QUEUE_LIMIT).await;
    struck(rig.proxy(), 0).await;
    let flush = tokio::time::timeout(FAULT, producer.flush()).await;
    assert!(
        flush.is_err(),
        "a flush returned {flush:?} with the server out of reach"
    );
    assert_eq!(
        producer.outstanding(),
        QUEUE_LIMIT,
        "records were acknowledged unsent"
    );
    assert!(
        producer.send(output.record()).now_or_never().is_none(),
        "a send passed a full queue"
    );

    rig.proxy().heal();
    output.send(&producer, 14).await;
    succeed("closing", producer.close()).await;
    output.assert_stored().await;
}

/// Three times, requests are lost on their way to the server.
pub async fn a_sink_outlasts_resets<F: FaultFixture>() {
    let rig = F::shared();
    let (mut output, producer) = under_way(&rig).await;
    for _ in 0..3 {
        let stalls = rig.proxy().stalls();
        rig.proxy().stall();
        output.send(&producer, 14).await;
        struck(rig.proxy(), stalls).await;
        rig.proxy().reset();
        rig.proxy().heal();
        // These must not overtake the ones that are sent again.
        output.send(&producer, 14).await;
        succeed("a flush", producer.flush()).await;
    }
    output.assert_stored().await;
}

/// The server stores records, and its replies are lost. Records may then be stored twice.
pub async fn a_sink_outlasts_lost_replies<F: FaultFixture>() {
    let rig = F::shared();
    let (mut output, producer) = under_way(&rig).await;

    rig.proxy().stall_replies();
    output.send(&producer, 14).await;
    struck(rig.proxy(), 0).await;
    rig.proxy().reset();
    rig.proxy().heal();
    output.send(&producer, 14).await;
    succeed("closing", producer.close()).await;
    output.assert_stored().await;
}

/// Requests leave in pieces of a few hundred bytes.
pub async fn a_sink_writes_over_a_slow_link<F: FaultFixture>() {
    let rig = F::shared();
    let (mut output, producer) = under_way(&rig).await;
    rig.proxy().slow(ByteSize::kb(70));
    output.padding = 1000;
    output.send(&producer, 70).await;
    succeed("closing", producer.close()).await;
    assert!(
        rig.proxy().forwarded() > ByteSize::kb(40),
        "the sink went round the proxy"
    );
    output.assert_stored().await;
}

/// The server stays out of reach. The checkpoint fails, and a restore writes the rest.
pub async fn a_sink_stops_at_its_retry_deadline<F: FaultFixture>() {
    let rig = F::shared();
    let (mut output, producer) = under_way(&rig).await;
    let state = succeed("a checkpoint", producer.prepare()).await;
    let checkpointed = output.sent;
    drop(producer);

    let producer = open(
        output
            .producer()
            .restore(state.clone())
            .retry_deadline(FAULT),
    )
    .await;
    rig.proxy().refuse();
    output.send(&producer, 1).await;
    let checkpoint = in_time("the sink to give up", producer.prepare()).await;
    assert_gave_up(&checkpoint.expect_err("a checkpoint passed with the server out of reach"));
    assert!(
        producer.send(output.record()).await.is_err(),
        "a send passed after the failure"
    );
    drop(producer);

    rig.proxy().heal();
    output.sent = checkpointed;
    let producer = open(output.producer().restore(state)).await;
    output.send(&producer, 14).await;
    succeed("closing", producer.close()).await;
    output.assert_stored().await;
}
