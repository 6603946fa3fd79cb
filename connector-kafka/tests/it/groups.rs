//! Consumer groups: starting from their offsets, and reporting to them.

use connector_kafka::{ReadPath, base::Start};
use connector_testing::{PATIENCE, eventually, unique_name};
use rdkafka::{
    Offset,
    consumer::{BaseConsumer, CommitMode, Consumer},
};

use crate::support::*;

on_both_paths!(
    a_start_from_a_group_falls_back_and_yields_to_a_checkpoint,
    offsets_reach_the_group_only_after_a_checkpoint,
);

fn member(topic: &Topic, group: &str) -> BaseConsumer {
    client(&topic.address)
        .set("group.id", group)
        .create()
        .unwrap()
}

async fn a_start_from_a_group_falls_back_and_yields_to_a_checkpoint(path: ReadPath) {
    let (topic, group) = (Topic::create(2).await, unique_name("group"));
    topic.append(0, &numbered(0..5)).await;
    topic.append(1, &numbered(5..7)).await;
    let (member, offsets) = (member(&topic, &group), topic.list([(0, Offset::Offset(3))]));
    eventually("a commit", async || {
        member.commit(&offsets, CommitMode::Sync).is_ok()
    })
    .await;

    let ignoring = topic.bounded(path).group(&group);
    let source = ignoring.clone().start_from_group(true);
    assert_eq!(
        sorted(&read(reader(source.clone())).await.unwrap()),
        [3, 4, 5, 6]
    );
    assert_eq!(
        sorted(
            &read(reader(source.clone().start(Start::Latest)))
                .await
                .unwrap()
        ),
        [3, 4]
    );
    let snapshot = open(ignoring).await.snapshot().unwrap();
    assert_eq!(
        read(reader(source).restore(snapshot)).await.unwrap().len(),
        7
    );
}

async fn offsets_reach_the_group_only_after_a_checkpoint(path: ReadPath) {
    let (topic, group) = (Topic::create(2).await, unique_name("group"));
    let member = member(&topic, &group);
    let committed = || {
        let both = topic.list([(0, Offset::Invalid), (1, Offset::Invalid)]);
        let found = member.committed_offsets(both, PATIENCE).unwrap();
        found
            .elements()
            .iter()
            .map(|it| it.offset())
            .collect::<Vec<_>>()
    };
    topic.append(0, &numbered(0..5)).await;
    let mut reader = open(topic.source(path).group(&group)).await;
    take(&mut reader, 5).await;
    let snapshot = reader.snapshot().unwrap();
    topic.append(0, &numbered([5])).await;
    take(&mut reader, 1).await;
    assert_eq!(committed(), [Offset::Invalid; 2]);
    reader.commit(&snapshot);
    reader.close().await;
    assert_eq!(committed(), [Offset::Offset(5), Offset::Offset(0)]);
}
