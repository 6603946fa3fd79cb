//! Joins, leaves, crashes and stalls.

use connector_base::{ErrorKind, Stop};
use connector_testing::{MemoryGroup, eventually};

use super::{Rig, Running, pass};

#[tokio::test(start_paused = true)]
async fn a_join_and_a_leave_lose_nothing_and_repeat_nothing() {
    let rig = Rig::new(4, 300);
    let first = rig.start("a");
    pass(1550).await;
    let second = rig.start("b");
    rig.until_owns("b", 2).await;
    pass(1550).await;
    assert!(second.stop().await.records_in() > 100);
    rig.until_all_is_stored().await;
    first.stop().await;

    rig.assert_each_record_once();
    assert_eq!(rig.hooks("lost"), [""; 0]);
    let moves = [
        "a assigned 3",
        "a revoked 3",
        "b assigned 3",
        "b revoked 3",
        "a assigned 3",
        "a revoked 3",
    ];
    assert_eq!(rig.hooks(" 3"), moves);
    // A split that doesn't move is never given up.
    assert_eq!(rig.hooks(" 0"), ["a assigned 0", "a revoked 0"]);
}

#[tokio::test(start_paused = true)]
async fn a_rolling_restart_repeats_nothing_and_waits_for_no_session() {
    let rig = Rig::new(6, 500);
    let mut members = Vec::new();
    for name in ["a", "b", "c"] {
        members.push(rig.start(name));
    }
    let began = tokio::time::Instant::now();
    for name in ["d", "e", "f"] {
        pass(730).await;
        members.remove(0).stop().await;
        members.push(rig.start(name));
        rig.until_owns(name, 2).await;
    }
    assert!(began.elapsed() < MemoryGroup::SESSION);
    rig.until_all_is_stored().await;
    rig.assert_each_record_once();
}

#[tokio::test(start_paused = true)]
async fn the_splits_of_a_killed_member_go_on_from_what_it_had_synced() {
    let rig = Rig::new(4, 300);
    let _survivor = rig.start("a");
    let victim = rig.start("b");
    rig.until_owns("b", 2).await;
    pass(2500).await;
    victim.kill().await;
    assert!((1..300).contains(&rig.group.position(3).unwrap()));
    rig.until_all_is_stored().await;
    // What the victim hadn't synced is gone with it, so no row may have covered that.
    rig.assert_nothing_lost();
}

#[tokio::test(start_paused = true)]
async fn a_member_that_was_cut_off_drops_its_splits_and_moves_no_position_back() {
    let rig = Rig::new(2, 3000);
    let fast = rig.pipeline("a", rig.input.source()).rate(1000);
    let fast = Running::start(fast, rig.sink());
    let slow = rig.start("b");
    rig.until_owns("b", 1).await;
    pass(1500).await;
    let split = rig.group.splits_of("b")[0];
    rig.group.disconnect("b");
    rig.until_all_is_stored().await;

    rig.group.reconnect("b");
    rig.until_owns("b", 1).await;
    // The group fails a job that moves a position back.
    slow.stop().await;
    fast.stop().await;
    assert_eq!(rig.hooks("lost"), [format!("b lost {split}")]);
    assert_eq!(rig.group.position(split), Some(3000));
    rig.assert_nothing_lost();
}

#[tokio::test(start_paused = true)]
async fn a_member_with_a_stalled_sink_keeps_its_splits_until_it_has_flushed() {
    let rig = Rig::new(2, 400);
    let sink = rig.sink();
    let pipeline = rig.pipeline("a", rig.input.source()).rate(100);
    let _stalled = Running::start(pipeline, sink.clone());
    pass(1500).await;
    sink.is_stalled.send_replace(true);
    pass(200).await;
    let _joiner = rig.start("b");
    let position = rig.group.position(1);

    tokio::time::sleep(MemoryGroup::SESSION * 5).await;
    assert_eq!(rig.group.splits_of("a"), [0, 1]);
    assert_eq!(rig.group.position(1), position);

    sink.is_stalled.send_replace(false);
    rig.until_owns("b", 1).await;
    rig.until_all_is_stored().await;
    rig.assert_each_record_once();
    assert_eq!(rig.hooks("lost"), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_member_that_fails_stores_nothing_more_and_frees_its_splits_at_once() {
    let rig = Rig::new(1, 300);
    let mut count = 0;
    let failing = rig.pipeline("a", rig.input.source()).rate(100);
    let failing = failing.try_map(move |record| {
        count += 1;
        if count == 150 {
            return Err(connector_base::Error::other("a fault"));
        }
        Ok(record)
    });
    assert!(Running::start(failing, rig.sink()).end().await.is_err());
    assert_eq!(rig.hooks("a "), ["a assigned 0", "a lost 0"]);
    assert!(rig.group.splits_of("a").is_empty());
    assert!(rig.group.position(0) < Some(150));

    let _next = rig.start("b");
    rig.until_all_is_stored().await;
    rig.assert_nothing_lost();
}

#[tokio::test(start_paused = true)]
async fn a_stop_during_an_outage_of_the_group_ends_with_an_error() {
    let rig = Rig::new(1, 300);
    let member = rig.start("a");
    eventually("records", async || !rig.output().is_empty()).await;
    rig.group.disconnect("a");
    pass(500).await;
    member.handle.shutdown().await.unwrap();
    let error = member.end().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(error.to_string().contains("will repeat"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_bounded_read_ends_only_once_the_splits_of_a_dead_member_are_read_too() {
    let rig = Rig::new(4, 200);
    let start = |name: &str| {
        let pipeline = rig.pipeline(name, rig.input.source().stop(Stop::Latest));
        Running::start(pipeline.rate(100), rig.sink())
    };
    let survivor = start("a");
    let victim = start("b");
    rig.until_owns("b", 2).await;
    pass(500).await;
    victim.kill().await;
    assert!(survivor.end().await.unwrap().is_finished());
    rig.assert_nothing_lost();

    // The marks that the first run has left don't end the next before it has read what is new.
    for split in 0..4 {
        rig.append(split, 200..260);
    }
    for member in [start("c"), start("d")] {
        assert!(member.end().await.unwrap().is_finished());
        rig.assert_nothing_lost();
    }
}
