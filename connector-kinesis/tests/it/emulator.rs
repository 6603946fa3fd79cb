//! End to end against the emulator, which was written by others.

use connector_kinesis::base::{Start, Stop};
use connector_testing::{Kinesis, KinesisStandIn, unique_name};
use serde_json::json;

use crate::rig::*;

#[tokio::test]
async fn keys_stay_in_order_through_a_split_and_a_merge() {
    let (kinesis, stream) = (Kinesis::shared(), unique_name("resharded"));
    kinesis.create_stream(&stream, 1);
    let reshard = |action, mut request: serde_json::Value| {
        request["StreamName"] = stream.as_str().into();
        kinesis.call(action, &request).unwrap();
        kinesis.wait_until_active(&stream);
    };
    let id = KinesisStandIn::shard_id;
    let source = source_at(kinesis.endpoint(), &stream);
    let mut following = open(source.clone().start(Start::Latest)).await;
    let sink = sink_at(kinesis.endpoint(), &stream);
    let (plain, packing) = (
        producer(sink.clone()).await,
        producer(sink.aggregate(true)).await,
    );

    write(&plain, numbered(0..50, 25)).await;
    let middle = (HIGH / 2).to_string();
    reshard(
        "SplitShard",
        json!({"ShardToSplit": id(0), "NewStartingHashKey": middle}),
    );
    write(&packing, numbered(50..100, 25)).await;
    write(&plain, numbered(100..150, 25)).await;
    reshard(
        "MergeShards",
        json!({"ShardToMerge": id(1), "AdjacentShardToMerge": id(2)}),
    );
    write(&packing, numbered(150..200, 25)).await;
    write(&plain, numbered(200..250, 25)).await;

    let all = read_all(source.clone().stop(Stop::Latest)).await;
    assert_complete_and_ordered(&all, 250, 25);
    let mut followed = take(&mut following, 70).await;
    let rest = read_rest(source.stop(Stop::Latest), &checkpoint(following)).await;
    followed.extend(rest.unwrap());
    assert_eq!(followed.len(), all.len());
    assert_complete_and_ordered(&followed, 250, 25);
}

#[tokio::test]
async fn fan_out_reads_and_restores() {
    let (kinesis, stream) = (Kinesis::shared(), unique_name("fanned"));
    kinesis.create_stream(&stream, 2);
    let producer = producer(sink_at(kinesis.endpoint(), &stream)).await;
    write(&producer, numbered(0..20, 10)).await;
    let source = source_at(kinesis.endpoint(), &stream).fan_out("billing");
    let mut reader = open(source.clone()).await;
    let mut read = take(&mut reader, 15).await;
    let mut reader = restore(source, &checkpoint(reader)).await;
    write(&producer, numbered(20..40, 10)).await;
    read.extend(take(&mut reader, 25).await);
    assert_eq!(assert_complete_and_ordered(&read, 40, 10), 0);
}
