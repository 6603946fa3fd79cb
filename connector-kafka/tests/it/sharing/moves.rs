//! Partitions that move between members, and those that don't.

use connector_kafka::{
    KafkaSource,
    base::{
        ErrorKind, Pipeline, Record, Result, Start, Stop, async_trait,
        sink::{Lane, Outcome, Sink, SinkClient, SinkLimits},
    },
};
use connector_testing::{PATIENCE, eventually};
use rdkafka::{Offset, consumer::Consumer, producer::Producer};
use tokio::{sync::watch, task::block_in_place};

use super::rig::{
    Feed, Group, Member, PARTITIONS, SHORT_SESSION_MS, Version, append, append_to, balanced,
};
use crate::support::{Topic, assert_error, numbered, sorted, transaction};

on_both_versions!(
    joins_leaves_and_a_rolling_restart_lose_and_repeat_nothing,
    partitions_that_stay_keep_flowing_while_the_group_waits_for_a_dead_member,
    a_member_with_a_stalled_sink_outlasts_a_session,
    new_partitions_and_topics_are_read_from_their_beginning,
    a_start_at_latest_is_fixed_once_and_a_bounded_read_ends,
    a_topic_made_again_is_a_loss_unless_skipped,
    a_quiet_partitions_offset_is_committed_again_in_time_and_when_it_is_given_up,
);

/// Goes from one member to three, restarts each, and goes back to one, while records keep coming.
pub(super) async fn roll(group: &Group, join: impl Fn(&str) -> Member) {
    let feed = Feed::start(&group.input);
    let mut a = join("a");
    balanced([&mut a]).await;
    let mut b = join("b");
    let mut c = join("c");
    balanced([&mut b, &mut c, &mut a]).await;
    let mut members = vec![a, b, c];
    for name in ["a", "b", "c"] {
        group.caught_up(feed.count() + PARTITIONS).await;
        let old = members.remove(0);
        assert!(old.history().lost.is_empty());
        assert!(old.leave().await.records_in() > 0);
        members.push(join(name));
        members[2].owns(2).await;
    }
    group.caught_up(feed.count() + PARTITIONS).await;
    let mut last = members.remove(0);
    for member in members {
        member.leave().await;
    }
    balanced([&mut last]).await;
    let count = feed.stop().await;
    group.caught_up(count).await;
    last.leave().await;
    group.assert_each_once(count).await;
}

async fn joins_leaves_and_a_rolling_restart_lose_and_repeat_nothing(version: Version) {
    let group = Group::on(version).await;
    roll(&group, |name| group.join(name)).await;
}

async fn partitions_that_stay_keep_flowing_while_the_group_waits_for_a_dead_member(
    version: Version,
) {
    let group = Group::on(version).await;
    let mut a = group.join("a");
    let mut dead = group.join("dead");
    balanced([&mut dead, &mut a]).await;
    // A new group reads nothing until every partition has its first offset.
    group.caught_up(0).await;
    let orphans = dead.owned();
    a.history().revoked.clear();
    dead.crash().await;

    let mut joiner = group.join("joiner");
    if version.is_classic() {
        eventually("a rebalance", async || {
            let list =
                block_in_place(|| group.observer.fetch_group_list(Some(&group.name), PATIENCE));
            list.unwrap().groups()[0].state() == "PreparingRebalance"
        })
        .await;
    } else {
        joiner.owns(1).await;
    }
    append(&group.input, 0..60).await;
    let kept = a.owned();
    group.committed(kept.clone(), 10).await;
    // The dead member's session hasn't ended yet.
    assert!(orphans.is_disjoint(&a.owned()) && orphans.is_disjoint(&joiner.owned()));

    group.caught_up(60).await;
    assert!(a.history().lost.is_empty());
    assert!(
        a.history()
            .revoked
            .iter()
            .all(|partition| !kept.contains(partition))
    );
    a.leave().await;
    joiner.leave().await;
    group.assert_each_once(60).await;
}

/// A sink that stores nothing until it is let go.
#[derive(Clone)]
struct Stalling {
    is_open: watch::Receiver<bool>,
    offered: watch::Sender<Vec<Record>>,
}

#[async_trait]
impl Sink for Stalling {
    fn kind(&self) -> &'static str {
        "stalling"
    }

    async fn connect(&self) -> Result<Box<dyn SinkClient>> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl SinkClient for Stalling {
    fn limits(&self) -> SinkLimits {
        SinkLimits::default().timeout(PATIENCE)
    }

    async fn send(&self, _: Lane, records: &[Record]) -> Result<Vec<Outcome>> {
        self.offered
            .send_modify(|offered| offered.extend_from_slice(records));
        self.is_open
            .clone()
            .wait_for(|is_open| *is_open)
            .await
            .unwrap();
        Ok(vec![Outcome::Stored; records.len()])
    }
}

async fn a_member_with_a_stalled_sink_outlasts_a_session(version: Version) {
    let group = Group::on(version).await;
    let pipeline = || {
        Pipeline::new(
            group
                .source()
                .option("session.timeout.ms", SHORT_SESSION_MS),
        )
    };
    let (open, is_open) = watch::channel(false);
    let (offered, received) = watch::channel(Vec::new());
    let mut stalled = group.start("stalled", pipeline(), Stalling { is_open, offered });
    let mut clock = group.start("clock", pipeline(), group.output.sink());
    balanced([&mut clock, &mut stalled]).await;
    group.caught_up(0).await;
    let own = stalled.owned();
    append_to(&group.input, own.clone(), 0..60).await;
    eventually("the stall", async || !received.borrow().is_empty()).await;

    // The other's partitions come over once a whole session has passed.
    clock.crash().await;
    balanced([&mut stalled]).await;
    assert!(stalled.history().lost.is_empty());

    open.send(true).unwrap();
    group.committed(own.clone(), 10).await;
    stalled.leave().await;
    let expected = Vec::from_iter((0..60).filter(|number| own.contains(&(number % PARTITIONS))));
    assert_eq!(sorted(&received.borrow()), expected);
}

async fn new_partitions_and_topics_are_read_from_their_beginning(version: Version) {
    let group = Group::on(version).await;
    let source = KafkaSource::matching(&group.input.address, format!("{}.*", group.input.name))
        .start(Start::Latest)
        .option("discovery_interval", "1s");
    let mut member = group.start("a", Pipeline::new(source), group.output.sink());
    balanced([&mut member]).await;
    group.caught_up(0).await;

    group.input.grow(7).await;
    Topic::named(&group.input.address, &group.input.name)
        .append(6, &numbered([1]))
        .await;
    eventually("the new partition", async || {
        group.output.end("read_committed").await == 1
    })
    .await;

    let second = Topic::named(
        &group.input.address,
        &format!("{}-second", group.input.name),
    );
    second.make(1, &[]).await;
    second.append(0, &numbered([2])).await;
    eventually("the new topic", async || {
        group.output.end("read_committed").await == 2
    })
    .await;
    member.leave().await;
    assert_eq!(group.written().await, [1, 2]);
}

async fn a_start_at_latest_is_fixed_once_and_a_bounded_read_ends(version: Version) {
    let group = Group::on(version).await;
    let run = async || {
        let source = group.source().start(Start::Latest).stop(Stop::Latest);
        let member = group.start("a", Pipeline::new(source), group.output.sink());
        assert!(member.end().await.unwrap().is_finished());
    };
    append(&group.input, 0..12).await;
    run().await;
    append(&group.input, 12..24).await;
    run().await;
    run().await;
    assert_eq!(group.written().await, Vec::from_iter(12..24));
}

async fn a_topic_made_again_is_a_loss_unless_skipped(version: Version) {
    let mut strict = Group::on(version).await;
    let skipping = Group::reading(strict.input.clone()).await;
    let failing = strict.join("a");
    let source = skipping.source().skip_lost_records(true);
    let going_on = skipping.start("a", Pipeline::new(source), skipping.output.sink());
    append(&strict.input, 0..12).await;
    strict.caught_up(12).await;
    skipping.caught_up(12).await;

    strict.input.recreate(PARTITIONS as i32).await;
    assert_error(
        &failing.end().await.unwrap_err(),
        ErrorKind::DataLoss,
        &["deleted"],
    );
    append(&strict.input, 12..48).await;
    skipping.caught_up(36).await;
    going_on.leave().await;
    skipping.assert_each_once(48).await;
}

async fn a_quiet_partitions_offset_is_committed_again_in_time_and_when_it_is_given_up(
    version: Version,
) {
    let group = Group::on(version).await;
    // This stands for a commit that arrives late. Kafka takes it since it names no member.
    let move_back = async || {
        let late = transaction(version.address(), &group.name).await;
        let offsets = group
            .input
            .list((0..PARTITIONS as i32).map(|number| (number, Offset::Offset(3))));
        let metadata = group.observer.group_metadata().unwrap();
        block_in_place(|| {
            late.send_offsets_to_transaction(&offsets, &metadata, PATIENCE)
                .unwrap();
            late.commit_transaction(PATIENCE).unwrap();
            // This waits until the coordinator has applied the commit.
            late.begin_transaction().unwrap();
            let unread = group.output.list([(0, Offset::Offset(0))]);
            late.send_offsets_to_transaction(&unread, &metadata, PATIENCE)
                .unwrap();
            late.abort_transaction(PATIENCE).unwrap();
        });
    };
    append(&group.input, 0..60).await;
    let member = group.join("a");
    group.caught_up(60).await;
    move_back().await;
    group.caught_up(60).await;

    move_back().await;
    member.leave().await;
    group.caught_up(60).await;
    group.assert_each_once(60).await;
}
