//! A group whose coordinator moves to another broker.

use connector_kafka::base::Pipeline;
use connector_testing::{Kafka, init_logging, unique_name};
use tokio::task::block_in_place;

use super::rig::{Feed, Group, PARTITIONS, balanced};
use crate::support::Topic;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn members_keep_their_partitions_when_the_coordinator_stops() {
    init_logging();
    let kafka = Kafka::private().brokers(3).start();
    let topic = async |partitions| {
        let topic = Topic::named(kafka.address(), &unique_name("topic"));
        topic.make_replicated(partitions, 3, &[]).await;
        topic
    };
    let input = topic(PARTITIONS as i32).await;
    let mut exact = Group::reading(input.clone()).await;
    exact.output = topic(2).await;
    let mut plain = Group::reading(input.clone()).await;
    plain.output = topic(2).await;

    let join_exact = |name| {
        let sink = exact.output.sink().exactly_once(&exact.name);
        exact.start(name, Pipeline::new(exact.source()), sink)
    };
    let join_plain = |name| {
        let source = plain.source().option("group.protocol", "classic");
        plain.start(name, Pipeline::new(source), plain.output.sink())
    };
    let mut a = join_exact("a");
    let mut b = join_exact("b");
    let mut c = join_plain("c");
    let mut d = join_plain("d");
    let feed = Feed::start(&input);
    balanced([&mut a, &mut b]).await;
    balanced([&mut c, &mut d]).await;
    let caught_up = async |count| {
        exact.caught_up(count).await;
        plain.caught_up(count).await;
    };
    caught_up(feed.count() + PARTITIONS).await;

    let offsets = Topic::named(kafka.address(), "__consumer_offsets");
    let coordinator = kafka.node(offsets.leader(0).unwrap());
    block_in_place(|| coordinator.stop());
    caught_up(feed.count() + PARTITIONS).await;
    for leaving in [a, c] {
        assert!(leaving.history().lost.is_empty());
        leaving.leave().await;
    }
    let count = feed.stop().await;
    caught_up(count).await;
    for staying in [b, d] {
        assert!(staying.history().lost.is_empty());
        staying.leave().await;
    }
    // The independent reader fails at a broker that is down.
    block_in_place(|| coordinator.start());
    exact.assert_each_once(count).await;
    plain.assert_each_once(count).await;
}
