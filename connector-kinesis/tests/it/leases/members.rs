//! Joins, leaves, crashes and stalls.

use std::time::{Duration, Instant};

use connector_kinesis::base::{Pipeline, Sharing, Start};
use connector_testing::{DynamoDb, Kinesis, KinesisStandIn, eventually, unique_name};
use serde_json::json;

use super::group::{Group, Member, NEVER, Output};
use crate::rig::*;

const SHORT_LEASE: Duration = Duration::from_secs(3);

#[tokio::test]
async fn a_join_and_a_rolling_restart_lose_and_repeat_nothing() {
    let mut group = Group::new(4).await;
    let first = group.join();
    group.feed_until("a start", || first.count() == 4).await;
    let second = group.join();
    group.feed_until("a share", || second.count() == 2).await;
    let revoked = first.hooks.lock().unwrap().revoked;
    assert_eq!(revoked, 2, "the other shards were never stopped");

    let mut members = vec![first, second];
    for _ in 0..2 {
        let mut old = members.remove(0);
        old.ask_to_stop();
        group.feed_until("a leave", || old.has_ended()).await;
        assert_eq!(old.lost(), 0);
        old.end().await.unwrap();
        members.push(group.join());
        let is_balanced = || members.iter().all(|member| member.count() == 2);
        group.feed_until("a balance", is_balanced).await;
    }
    group.feed().await;
    assert_eq!(group.wait_for_all().await, 0);

    for member in members {
        member.leave().await;
    }
    for item in DynamoDb::shared().items(&group.name) {
        assert!(item["leaseOwner"].is_null(), "{item}");
    }
}

/// It prints how long that took. The simulation holds the bound, on a clock that no load slows.
#[tokio::test]
async fn a_killed_members_shards_are_taken_over() {
    let mut group = Group::new(4).await;
    let survivor = group.join();
    let victim = group.join();
    let is_balanced = || survivor.count() == 2 && victim.count() == 2;
    group.feed_until("a balance", is_balanced).await;
    drop(victim);
    let killed = Instant::now();
    group.feed().await;
    group.wait_for_all().await;
    println!("the shards flowed again after {:.1?}", killed.elapsed());
    assert_eq!(survivor.count(), 4);
}

#[tokio::test]
async fn a_start_at_latest_is_fixed_by_the_first_member() {
    let group = Group::new(1).await;
    let sink = sink_at(Kinesis::shared().endpoint(), &group.name);
    let producer = producer(sink).await;
    write(&producer, [keyed("key", "before")]).await;
    let source = group.source().start(Start::Latest);
    let join = || {
        group.join_with(
            source.clone().lease_duration(SHORT_LEASE),
            Sharing::new(&group.name),
        )
    };
    let first = join();
    eventually("a start", async || first.count() == 1).await;
    first.stall_sink(true);
    write(&producer, [keyed("key", "after")]).await;
    drop(first);
    let _second = join();
    eventually("a record", async || {
        !group.output.lock().unwrap().is_empty()
    })
    .await;
    assert_eq!(group.output.lock().unwrap()[0], "after");
}

#[tokio::test]
async fn a_stalled_member_keeps_its_lease_and_a_merged_child_waits_for_it() {
    let id = KinesisStandIn::shard_id;
    let mut group = Group::new(2).await;
    let stalled = group.join();
    let other = group.join();
    let is_balanced = || stalled.count() == 1 && other.count() == 1;
    group.feed_until("a balance", is_balanced).await;
    stalled.stall_sink(true);
    let parent = stalled.hooks.lock().unwrap().held.iter().next().cloned();
    let parent = parent.unwrap();
    let owner = group.row(&parent)["leaseOwner"].clone();
    group.feed().await;
    let merge = json!({"ShardToMerge": id(0), "AdjacentShardToMerge": id(1)});
    group.reshard("MergeShards", merge);
    group.feed().await;

    eventually("the child's row", async || !group.row(&id(2)).is_null()).await;
    // Five renewals take longer than a lease lasts.
    let renewed = group.counter(&parent) + 5;
    eventually("renewals", async || group.counter(&parent) >= renewed).await;
    assert_eq!(group.row(&parent)["leaseOwner"], owner);
    assert_ne!(group.row(&parent)["checkpoint"]["S"], "SHARD_END");
    assert_eq!(group.counter(&id(2)), 0, "the child was never taken");

    stalled.stall_sink(false);
    let middle = (HIGH / 2).to_string();
    let split = json!({"ShardToSplit": id(2), "NewStartingHashKey": middle});
    group.reshard("SplitShard", split);
    group.feed().await;
    assert_eq!(group.wait_for_all().await, 0);
    assert_eq!(stalled.lost(), 0);
    for shard in 0..3 {
        assert_eq!(group.row(&id(shard))["checkpoint"]["S"], "SHARD_END");
    }
}

#[tokio::test]
async fn a_frozen_member_that_wakes_stores_nothing() {
    let shard = KinesisStandIn::shard_id(0);
    let mut group = Group::new(1).await;
    let sharing = Sharing::new(&group.name).interval(NEVER);
    let mut frozen = group.join_with(group.source().lease_duration(SHORT_LEASE), sharing);
    group.feed().await;
    group.wait_for_all().await;
    let thaw = frozen.freeze().await;

    let successor = group.join();
    group.feed().await;
    group.wait_for_all().await;
    successor.leave().await;
    let stored = group.row(&shard)["checkpoint"].clone();
    assert_ne!(stored["S"], "TRIM_HORIZON");

    // Its last act would be to store a position from before the freeze.
    frozen.ask_to_stop();
    drop(thaw);
    frozen.end().await.unwrap();
    assert_eq!(group.row(&shard)["checkpoint"], stored);
}

#[tokio::test]
async fn a_member_that_cannot_reach_the_table_drops_its_shards_and_later_goes_on() {
    let mut group = Group::new(2).await;
    let proxy = DynamoDb::shared().start_proxy();
    let source = group.source().lease_duration(SHORT_LEASE);
    let source = source.lease_endpoint(format!("http://{}", proxy.address()));
    let member = group.join_with(source, Sharing::new(&group.name));
    group.feed_until("a start", || member.count() == 2).await;
    proxy.refuse();
    group.feed_until("the loss", || member.count() == 0).await;
    assert!(member.lost() >= 2);
    group.feed().await;
    proxy.heal();
    group.wait_for_all().await;
}

#[tokio::test]
async fn members_share_a_fan_out_consumer_which_outlasts_the_one_that_registered_it() {
    let rig = Rig::with(Mode::FanOut, 1);
    let table = unique_name("fanned");
    let output = Output::default();
    let join = || {
        let source = rig.source().lease_endpoint(DynamoDb::shared().endpoint());
        Member::start(Pipeline::new(source), Sharing::new(&table), &output)
    };
    let wait_for = async |count: usize| {
        eventually("a record", async || output.lock().unwrap().len() == count).await;
    };
    let first = join();
    rig.append(LOW, &["a"]);
    wait_for(1).await;
    first.leave().await;
    assert_eq!(rig.consumers(STREAM).len(), 1);

    let second = join();
    rig.append(LOW, &["b"]);
    wait_for(2).await;
    // This takes the subscription over, as a member does that hasn't yet noticed its loss.
    let mut intruder = open(rig.source()).await;
    take(&mut intruder, 1).await;
    drop(intruder);
    rig.append(LOW, &["c"]);
    wait_for(3).await;
    second.leave().await;
    assert_eq!(*output.lock().unwrap(), ["a", "b", "c"]);
}
