//! Taking over from the Kinesis Client Library, with the rows that its version 3.5.1 wrote.

use connector_kinesis::base::{ErrorKind, Record, Sharing, Stop};
use connector_testing::{DynamoDb, Kinesis, KinesisStandIn, eventually};
use serde_json::{Value, json};

use super::group::Group;
use crate::rig::*;

const ROWS: &str = include_str!("../../data/kcl-leases.jsonl");
/// The line of the shard in which the application stopped.
const STOPPED: usize = 5;
const PARENT: usize = 3;

/// A stream like the application's: it was split, and its upper half has a plain record, an
/// aggregate of four and another plain record. It gives the sequence numbers of that half.
async fn stream() -> (Group, Vec<String>) {
    let group = Group::new(1).await;
    let half = |record: &Record| Some(if record.key()? == "low" { LOW } else { HIGH });
    let sink = sink_at(Kinesis::shared().endpoint(), &group.name);
    let sink = sink.aggregate(true).hash_key_by(half);
    write(&producer(sink.clone()).await, [keyed("low", "parent")]).await;
    let shard = KinesisStandIn::shard_id(0);
    let middle = (HIGH / 2).to_string();
    let split = json!({"ShardToSplit": shard, "NewStartingHashKey": middle});
    group.reshard("SplitShard", split);
    let producer = producer(sink).await;
    write(&producer, [keyed("low", "lower")]).await;
    for values in [&["a"][..], &["b0", "b1", "b2", "b3"], &["c"]] {
        write(&producer, values.iter().map(|value| keyed("high", value))).await;
    }
    let start = json!({
        "StreamName": group.name,
        "ShardId": KinesisStandIn::shard_id(2),
        "ShardIteratorType": "TRIM_HORIZON",
    });
    let iterator = Kinesis::shared().call("GetShardIterator", &start).unwrap();
    let page = Kinesis::shared().call("GetRecords", &iterator).unwrap();
    let mut sequences = Vec::new();
    for record in page["Records"].as_array().unwrap() {
        sequences.push(record["SequenceNumber"].as_str().unwrap().to_owned());
    }
    assert_eq!(sequences.len(), 3);
    (group, sequences)
}

/// KCL's rows, with a sequence number of this stream in place of its own.
fn rows(sequence: &str) -> Vec<Value> {
    let parse = |line| serde_json::from_str(line).unwrap();
    let mut rows: Vec<Value> = ROWS.lines().map(parse).collect();
    rows[STOPPED]["checkpoint"]["S"] = sequence.into();
    // The leader's own two minutes would make the watch 40 seconds long.
    rows[0]["leaseDuration"]["S"] = "30000".into();
    rows
}

/// The rows of an application whose leases nobody holds, which spares the wait for their expiry.
fn released(mut rows: Vec<Value>) -> Vec<Value> {
    for row in &mut rows {
        row.as_object_mut().unwrap().remove("leaseOwner");
    }
    rows
}

fn store(group: &Group, rows: &[Value]) {
    DynamoDb::shared().create_table(&group.name, "leaseKey");
    for row in rows {
        DynamoDb::shared().put(&group.name, row);
    }
}

async fn read_what_is_left(group: &Group) -> Vec<String> {
    let source = group.source().stop(Stop::Latest);
    let member = group.join_with(source, Sharing::new(&group.name));
    member.end().await.unwrap();
    sorted(std::mem::take(&mut *group.output.lock().unwrap()))
}

#[tokio::test]
async fn a_stopped_application_is_taken_over_inside_an_aggregate() {
    let (group, sequences) = stream().await;
    let rows = rows(&sequences[1]);
    store(&group, &rows);
    assert_eq!(read_what_is_left(&group).await, ["b2", "b3", "c", "lower"]);

    let row = group.row(&KinesisStandIn::shard_id(2));
    assert_eq!(row["checkpoint"]["S"], sequences[2]);
    assert_eq!(row["checkpointSubSequenceNumber"]["N"], "0");
    assert_eq!(row["startingHashKey"], rows[STOPPED]["startingHashKey"]);
    assert_eq!(group.row("Leader"), rows[0]);
    assert_eq!(read_what_is_left(&group).await, [""; 0]);
}

#[tokio::test]
async fn sub_record_0_of_a_plain_record_is_the_whole_record_and_of_an_aggregate_its_first() {
    for (record, left) in [
        (0, &["b0", "b1", "b2", "b3", "c", "lower"][..]),
        (1, &["b1", "b2", "b3", "c", "lower"][..]),
    ] {
        let (group, sequences) = stream().await;
        let mut rows = released(rows(&sequences[record]));
        rows[STOPPED]["checkpointSubSequenceNumber"]["N"] = "0".into();
        store(&group, &rows);
        assert_eq!(read_what_is_left(&group).await, left);
    }
}

#[tokio::test]
async fn a_parent_whose_lease_kcl_has_deleted_is_not_read_again() {
    let (group, sequences) = stream().await;
    let mut rows = released(rows(&sequences[1]));
    rows.remove(PARENT);
    store(&group, &rows);
    assert_eq!(read_what_is_left(&group).await, ["b2", "b3", "c", "lower"]);
}

#[tokio::test]
async fn children_that_kcl_has_no_leases_for_yet_are_read_whole() {
    let (group, _) = stream().await;
    let mut rows = released(rows("1"));
    rows.truncate(PARENT + 1);
    rows[PARENT]["checkpoint"]["S"] = "LATEST".into();
    store(&group, &rows);
    let all = ["a", "b0", "b1", "b2", "b3", "c", "lower", "parent"];
    assert_eq!(read_what_is_left(&group).await, all);
}

#[tokio::test]
async fn a_live_application_is_refused_and_its_table_is_left_as_it_is() {
    let (group, sequences) = stream().await;
    let mut rows = rows(&sequences[1]);
    store(&group, &rows);
    let mut before = DynamoDb::shared().items(&group.name);
    let member = group.join();
    let mut counter = 4;
    eventually("a refusal", async || {
        counter += 1;
        rows[STOPPED]["leaseCounter"]["N"] = counter.to_string().into();
        DynamoDb::shared().put(&group.name, &rows[STOPPED]);
        member.has_ended()
    })
    .await;
    let error = member.end().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config);
    assert!(error.to_string().contains("java-worker"), "{error}");
    for item in &mut before {
        if item["leaseKey"] == rows[STOPPED]["leaseKey"] {
            item.clone_from(&rows[STOPPED]);
        }
    }
    assert_eq!(DynamoDb::shared().items(&group.name), before);
    assert!(group.output.lock().unwrap().is_empty());
}

#[tokio::test]
async fn a_member_stops_when_kcl_starts_beside_it() {
    let group = Group::new(1).await;
    let member = group.join();
    eventually("a start", async || member.count() == 1).await;
    let mut row = group.row(&KinesisStandIn::shard_id(0));
    row["leaseOwner"]["S"] = "java-worker".into();
    row["leaseCounter"]["N"] = "100".into();
    DynamoDb::shared().put(&group.name, &row);
    assert_eq!(member.end().await.unwrap_err().kind(), ErrorKind::Fenced);
    assert_eq!(DynamoDb::shared().items(&group.name), [row]);
}
