//! Exactly-once with no checkpoint location.

use connector_testing::{MemoryGroup, MemoryStream};

use super::{Rig, Running, number, pass};

#[tokio::test(start_paused = true)]
async fn each_record_is_committed_once_through_a_join_a_kill_and_a_lost_session() {
    let rig = Rig::new(6, 1500);
    let output = MemoryStream::new(1);
    let start = |name: &str| {
        let pipeline = rig.pipeline(name, rig.input.source());
        Running::start(pipeline.rate(100), output.group_sink())
    };
    let steady = start("a");
    pass(1500).await;
    let killed = start("b");
    let cut_off = start("c");
    rig.until_owns("c", 2).await;
    pass(1500).await;
    killed.kill().await;
    rig.group.disconnect("c");
    tokio::time::sleep(MemoryGroup::SESSION * 2).await;
    rig.group.reconnect("c");
    rig.until_all_is_stored().await;
    steady.stop().await;
    cut_off.stop().await;

    let mut committed: Vec<_> = output.records()[0].iter().map(number).collect();
    committed.sort_unstable();
    assert_eq!(committed, rig.expected());
    assert_eq!(rig.hooks("c lost").len(), 2);
}

#[tokio::test(start_paused = true)]
async fn after_an_aborted_transaction_a_member_reads_again_and_keeps_its_splits() {
    let rig = Rig::new(2, 300);
    let output = MemoryStream::new(1);
    let pipeline = rig.pipeline("a", rig.input.source());
    let member = Running::start(pipeline.rate(100), output.group_sink());
    pass(1500).await;
    rig.group.disconnect("a");
    pass(1500).await;
    rig.group.reconnect("a");
    rig.until_all_is_stored().await;
    assert!(member.stop().await.records_in() > 600);

    let mut committed: Vec<_> = output.records()[0].iter().map(number).collect();
    committed.sort_unstable();
    assert_eq!(committed, rig.expected());
    assert_eq!(rig.hooks("assigned").len(), 2);
}
