//! Members that commit the group's offsets in their transactions.

use connector_kafka::{KafkaSink, KafkaSource, base::Pipeline};
use connector_testing::{PATIENCE, eventually};
use rdkafka::{Offset, consumer::Consumer, producer::Producer};
use tokio::task::block_in_place;

use super::{
    java::Java,
    moves::roll,
    rig::{Feed, Group, PARTITIONS, SHORT_SESSION_MS, Version, append, balanced},
};
use crate::support::{Topic, numbers, sorted, transaction};

on_both_versions!(
    a_rolling_restart_aborts_nothing_and_needs_no_progress_topic,
    a_partition_waits_for_offsets_in_an_open_transaction_and_the_others_flow,
    a_member_that_is_cut_off_commits_nothing_and_joins_again,
    kafka_refuses_the_commit_of_a_member_that_does_not_know_it_is_expelled,
    members_of_one_name_with_two_outputs_each_write_exactly_once,
);

fn sink(group: &Group) -> KafkaSink {
    group.output.sink().exactly_once(&group.name)
}

async fn a_rolling_restart_aborts_nothing_and_needs_no_progress_topic(version: Version) {
    let group = Group::on(version).await;
    roll(&group, |name| {
        group.start(name, Pipeline::new(group.source()), sink(&group))
    })
    .await;
    let attempted = group.output.records_as("read_uncommitted").await;
    assert_eq!(sorted(&attempted.concat()), group.written().await);
    let progress = Topic::named(
        version.address(),
        &format!("connector-progress-{}", group.name),
    );
    assert_eq!(progress.partitions(), 0);
}

async fn a_partition_waits_for_offsets_in_an_open_transaction_and_the_others_flow(
    version: Version,
) {
    let group = Group::on(version).await;
    let mut first = group.start("a", Pipeline::new(group.source()), sink(&group));
    balanced([&mut first]).await;
    group.caught_up(0).await;
    first.leave().await;
    append(&group.input, 0..60).await;

    // This stands for an owner that has copied three records, and left before its commit.
    let last_owner = transaction(version.address(), &format!("{}-last", group.name)).await;
    let offsets = group.input.list([(0, Offset::Offset(3))]);
    let metadata = group.observer.group_metadata().unwrap();
    block_in_place(|| last_owner.send_offsets_to_transaction(&offsets, &metadata, PATIENCE))
        .unwrap();

    let next = group.start("b", Pipeline::new(group.source()), sink(&group));
    group.committed(1..PARTITIONS, 10).await;
    let written = group.written().await;
    assert!(written.iter().all(|number| number % PARTITIONS != 0));

    block_in_place(|| last_owner.commit_transaction(PATIENCE)).unwrap();
    group.caught_up(60).await;
    next.leave().await;
    let expected = Vec::from_iter((0..60).filter(|number| ![0, 6, 12].contains(number)));
    assert_eq!(group.written().await, expected);
}

async fn a_member_that_is_cut_off_commits_nothing_and_joins_again(version: Version) {
    let group = Group::on(version).await;
    let proxy = version.kafka().start_proxy();
    let start = |name, address: &str| {
        let source = KafkaSource::new(address, [&group.input.name])
            .option("session.timeout.ms", SHORT_SESSION_MS);
        group.start(name, Pipeline::new(source), sink(&group))
    };
    // Only its source is behind the proxy, so its producer could still commit.
    let mut cut_off = start("cut-off", proxy.address());
    let mut other = start("other", version.address());
    let feed = Feed::start(&group.input);
    balanced([&mut other, &mut cut_off]).await;
    group.caught_up(feed.count() + PARTITIONS).await;

    proxy.stall();
    balanced([&mut other]).await;
    eventually("the loss", async || cut_off.history().lost.len() == 3).await;
    group.caught_up(feed.count() + PARTITIONS).await;

    proxy.heal();
    balanced([&mut cut_off, &mut other]).await;
    let count = feed.stop().await;
    group.caught_up(count).await;
    cut_off.leave().await;
    other.leave().await;
    group.assert_each_once(count).await;
}

async fn kafka_refuses_the_commit_of_a_member_that_does_not_know_it_is_expelled(version: Version) {
    const COUNT: i64 = 6000;
    let group = Group::on(version).await;
    append(&group.input, 0..COUNT).await;
    let proxy = version.kafka().start_proxy();
    let source = KafkaSource::new(proxy.address(), [&group.input.name]);
    let zombie = group.start("zombie", Pipeline::new(source).rate(10), sink(&group));
    eventually("a commit", async || {
        group.output.end("read_committed").await > 0
    })
    .await;

    let admin = Java::ready_to_expel(&group).await;

    // It goes on copying what it has fetched, and no answer to a heartbeat reaches it.
    proxy.stall();
    admin.finish().await;
    let successor = group.start("successor", Pipeline::new(group.source()), sink(&group));
    group.caught_up(COUNT).await;
    proxy.heal();
    eventually("the loss", async || !zombie.history().lost.is_empty()).await;
    zombie.leave().await;
    successor.leave().await;

    group.assert_each_once(COUNT).await;
    let attempted = group.output.records_as("read_uncommitted").await;
    assert!(attempted.concat().len() as i64 > COUNT);
}

async fn members_of_one_name_with_two_outputs_each_write_exactly_once(version: Version) {
    let group = Group::on(version).await;
    let odd = Topic::on(version.address(), 1).await;
    let start = || {
        let pipeline = Pipeline::new(group.source())
            .output("odd", odd.sink().exactly_once(&group.name))
            .divert("odd", |record| {
                numbers(std::slice::from_ref(record))[0] % 2 == 1
            });
        group.start("twin", pipeline, sink(&group))
    };
    let mut a = start();
    let mut b = start();
    balanced([&mut a, &mut b]).await;
    append(&group.input, 0..60).await;
    group.caught_up(60).await;
    // Members that fenced each other would read some records again.
    assert_eq!(
        a.leave().await.records_in() + b.leave().await.records_in(),
        60
    );
    assert_eq!(group.written().await, Vec::from_iter((0..60).step_by(2)));
    assert_eq!(
        sorted(&odd.records().await.concat()),
        Vec::from_iter((1..60).step_by(2))
    );
}
