//! A source and a sink together, as their server goes away.

use std::sync::Arc;
use std::time::Duration;

use super::FaultFixture;
use super::sink::{QUEUE_LIMIT, under_way};
use super::source::{BUDGET, append, input, read_during, struck};
use crate::suite::Tasks;
use crate::suite::reading::{Reading, unaligned};
use crate::suite::writing::{Output, open, succeed};

/// The server is restarted while a source is in its backlog and a sink is writing. Both go on by
/// themselves. They share one case because a restart is slow.
pub async fn a_job_outlasts_a_restart_of_the_server<F: FaultFixture>() {
    let rig = Arc::new(F::private());
    let mut input = input(&*rig).await;
    let mut reading =
        Reading::open(input.following(unaligned()).buffer(BUDGET).batch_size(5)).await;
    reading.until(|seen| seen.records.len() >= 20).await;
    let (mut output, producer) = under_way(&*rig).await;

    let server = rig.clone();
    let mut restart = tokio::task::spawn_blocking(move || server.restart());
    let write = async {
        loop {
            producer.send(output.record()).await.expect("a send");
            output.sent += 1;
            assert!(
                producer.outstanding() <= QUEUE_LIMIT,
                "{producer:?} is over its limit"
            );
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::select! {
        restarted = read_during(&mut reading, &mut restart) => restarted.expect("the restart"),
        () = write => {}
    }

    output.send(&producer, 14).await;
    succeed("closing", producer.close()).await;
    output.assert_stored().await;
    append::<F>(&mut input, 10).await;
    reading.through(&input.written).await;
}

/// Open connections never answer again, and are never closed. Only the connector's own timeouts
/// get it out, so the source and the sink wait for theirs side by side.
pub async fn a_job_outlasts_connections_that_go_silent<F: FaultFixture>() {
    let rig = F::shared();
    let mut input = input(&rig).await;
    let mut reading = Reading::open(input.following(unaligned()).buffer(BUDGET)).await;
    reading.through(&input.written).await;
    let (mut output, producer) = under_way(&rig).await;

    rig.proxy().silence();
    append::<F>(&mut input, 10).await;
    output.send(&producer, 14).await;
    tokio::join!(
        reading.through(&input.written),
        succeed("closing", producer.close())
    );
    output.assert_stored().await;
}

/// A reader and a producer are dropped while their requests hang, and leave no task behind.
pub async fn dropping_is_prompt_in_a_stall<F: FaultFixture>() {
    let rig = F::shared();
    let input = input(&rig).await;
    let mut output = Output::new(rig.sink(2).await);
    let tasks = Tasks::count();
    let mut reading = Reading::open(input.following(unaligned()).buffer(BUDGET)).await;
    reading.until(|seen| !seen.records.is_empty()).await;
    let producer = open(output.producer()).await;

    rig.proxy().stall();
    output.send(&producer, 14).await;
    read_during(&mut reading, struck(rig.proxy(), 0)).await;
    tasks.end_with((reading, producer)).await;
}
