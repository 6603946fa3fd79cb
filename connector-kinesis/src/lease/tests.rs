//! The table's format and conditions, against an emulator of DynamoDB.

use std::{sync::Arc, time::Duration};

use aws_config::SdkConfig;
use aws_sdk_dynamodb::config::Credentials;
use connector_base::{ErrorKind, Result, Timestamp};
use connector_testing::{DynamoDb, Kinesis, unique_name};
use fastrand::Rng;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    Checkpoint, Holder, Lease, LeaseSettings, Progress, Table,
    machine::Leases,
    row::{Answer, Change, Leader, Scan, Write},
    simulation::table::{Rows, apply},
};
use crate::{
    api::Summary,
    connection::{Connection, Supplied},
    stream::StreamId,
};

const KCL_ROWS: &str = include_str!("../../tests/data/kcl-leases.jsonl");
const VERSION_1: &str = include_str!("../../tests/data/leases-v1.jsonl");
const SHARD: &str = "shardId-000000000002";

fn holder(name: &str) -> Holder {
    Holder::new(name, 0x5eed, Duration::from_secs(60))
}

async fn open(name: &str, me: Holder) -> Result<Table> {
    let credentials = Credentials::new(Kinesis::ACCESS_KEY, Kinesis::SECRET_KEY, None, None, "");
    let connection = Connection {
        region: Some(Kinesis::REGION.into()),
        credentials: Some(credentials),
        supplied: Some(Supplied::Config(Arc::new(SdkConfig::builder().build()))),
        ..Connection::default()
    };
    let settings = LeaseSettings {
        endpoint: Some(DynamoDb::shared().endpoint().into()),
        ..LeaseSettings::default()
    };
    let stream = StreamId::parse("orders")?;
    let summary = Summary {
        name: "orders".into(),
        arn: "arn:aws:kinesis:us-east-1:123456789012:stream/orders".into(),
        created: Timestamp::from_millis(9_000),
        creating: false,
        retention: Duration::ZERO,
        max_record_size: 0,
        ignores_keys: false,
    };
    let service = settings.service(&connection, &stream).await?;
    Table::open(service, name, &summary, me).await
}

fn items(lines: &str) -> Vec<Value> {
    let parse = |line| serde_json::from_str(line).unwrap();
    lines.lines().map(parse).collect()
}

/// Makes a table with another client, and gives its name.
fn table_of(items: &[Value]) -> String {
    let name = unique_name("leases");
    DynamoDb::shared().create_table(&name, "leaseKey");
    for item in items {
        DynamoDb::shared().put(&name, item);
    }
    name
}

async fn scan(items: &[Value]) -> Result<Scan> {
    let table = open(&table_of(items), holder("a")).await?;
    let mut scan = table.scan().await?;
    scan.leases.sort_by(|a, b| a.shard.cmp(&b.shard));
    Ok(scan)
}

fn write(change: Change) -> Write {
    Write {
        shard: SHARD.into(),
        change,
        sent: Instant::now(),
    }
}

fn after(sequence: &str, sub_record: u32) -> Checkpoint {
    Checkpoint::After {
        sequence: sequence.into(),
        sub_record,
    }
}

fn unread() -> Lease {
    let parents = vec!["shardId-000000000000".into()];
    let start = Progress::bare(Checkpoint::TrimHorizon);
    Lease::new(SHARD.into(), parents, start)
}

#[tokio::test]
async fn the_rows_that_kcl_wrote_are_read_and_its_other_rows_are_passed_over() {
    let scan = scan(&items(KCL_ROWS)).await.unwrap();
    let sequence = "49681598480240015950548863843514572561812262762353524770";
    let checkpoints = [
        Checkpoint::ShardEnd,
        Checkpoint::TrimHorizon,
        after(sequence, 1),
    ];
    let found: Vec<_> = scan.leases.iter().map(|row| row.progress.clone()).collect();
    assert_eq!(found, checkpoints.map(Progress::bare));
    assert_eq!(scan.leases[2].parents, ["shardId-000000000000"]);
    assert_eq!(scan.leases[2].kcl_worker(), Some("java-worker"));
    assert_eq!(scan.leases[2].counter, 4);
    assert_eq!(scan.leader.unwrap().worker, "java-worker");
}

#[tokio::test]
async fn version_1_of_our_attributes_is_kept() {
    let stored = items(VERSION_1);
    let progress = Progress {
        checkpoint: after("495", 2),
        position: stored[0]["connectorPosition"]["S"].as_str().map(Into::into),
        note: Some("a note".into()),
    };
    let expected = Lease {
        progress: progress.clone(),
        owner: Some(holder("pod-0").id),
        counter: 2,
        duration: Some(Duration::from_secs(60)),
        wanted_by: Some(holder("pod-1").id),
        ..unread()
    };
    assert_eq!(scan(&stored).await.unwrap().leases, [expected]);

    let name = unique_name("leases");
    let owner = open(&name, holder("pod-0")).await.unwrap();
    let asker = open(&name, holder("pod-1")).await.unwrap();
    owner.create(&unread()).await.unwrap();
    let take = Change::Take {
        seen: 0,
        counter: 1,
        progress: None,
    };
    let store = Change::Renew {
        counter: 2,
        progress: Some(progress),
    };
    let ask = Change::Ask {
        owner: holder("pod-0").id,
    };
    for (table, change) in [(&owner, take), (&owner, store), (&asker, ask)] {
        table.write(&write(change)).await.unwrap();
    }
    assert_eq!(DynamoDb::shared().items(&name), stored);
}

#[tokio::test]
async fn our_position_and_watermark_are_dropped_once_another_writer_moves_the_checkpoint() {
    for (attribute, value, moved) in [
        ("checkpoint", json!({"S": "496"}), after("496", 2)),
        (
            "checkpointSubSequenceNumber",
            json!({"N": "3"}),
            after("495", 3),
        ),
    ] {
        let mut stored = items(VERSION_1);
        stored[0][attribute] = value;
        let scan = scan(&stored).await.unwrap();
        assert_eq!(scan.leases[0].progress, Progress::bare(moved));
    }
}

#[tokio::test]
async fn a_row_that_is_damaged_or_of_a_later_release_is_refused_by_name() {
    for (attribute, value, cause) in [
        ("connectorVersion", json!({"N": "2"}), "format version 2"),
        ("checkpoint", json!({"S": "SOON"}), "not a checkpoint"),
        ("leaseCounter", json!({"N": "-1"}), "leaseCounter"),
        ("leaseCounter", json!({"N": "1e30"}), "leaseCounter"),
        ("parentShardId", json!({"N": "1"}), "parentShardId"),
    ] {
        let mut stored = items(VERSION_1);
        stored[0][attribute] = value;
        let error = scan(&stored).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::CorruptState);
        let message = error.to_string();
        assert!(
            message.contains(SHARD) && message.contains(cause),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_table_of_several_streams_keeps_its_form_of_keys() {
    let row_of = |stream: &str, checkpoint: &str| {
        json!({
            "leaseKey": {"S": format!("123456789012:{stream}:shardId-000000000000")},
            "leaseCounter": {"N": "1"},
            "checkpoint": {"S": checkpoint},
        })
    };
    let name = table_of(&[row_of("orders:1", "7"), row_of("orders-eu:1", "8")]);
    let table = open(&name, holder("a")).await.unwrap();
    let leases = table.scan().await.unwrap().leases;
    assert_eq!(leases.len(), 1);
    assert_eq!(leases[0].progress.checkpoint, after("7", 0));
    table.create(&unread()).await.unwrap();
    let stored = DynamoDb::shared().items(&name);
    let added = stored.iter().find(|item| item["shardId"]["S"] == SHARD);
    let key = format!("123456789012:orders:1:{SHARD}");
    assert_eq!(added.unwrap()["leaseKey"]["S"], key);

    let remade = scan(&[row_of("orders:1", "7"), row_of("orders:9", "8")]).await;
    assert_eq!(remade.unwrap().leases[0].progress.checkpoint, after("8", 0));
    let unclear = scan(&[row_of("orders:1", "7"), row_of("orders:2", "8")]).await;
    assert_eq!(unclear.unwrap_err().kind(), ErrorKind::Config);
}

#[tokio::test]
async fn a_row_is_neither_made_again_nor_deleted_after_it_has_moved() {
    let table = open(&table_of(&items(VERSION_1)), holder("a"))
        .await
        .unwrap();
    let stored = table.scan().await.unwrap().leases;
    table.create(&unread()).await.unwrap();
    table.delete(&unread()).await.unwrap();
    assert_eq!(table.scan().await.unwrap().leases, stored);
    table.delete(&stored[0]).await.unwrap();
    assert_eq!(table.scan().await.unwrap().leases, []);
}

#[tokio::test]
async fn the_emulator_answers_every_write_as_the_simulations_model_does() {
    let name = unique_name("leases");
    let mut tables = Vec::new();
    for member in ["a", "b"] {
        tables.push(open(&name, holder(member)).await.unwrap());
    }
    tables[0].create(&unread()).await.unwrap();
    let mut rows = Rows::from([(SHARD.to_owned(), unread())]);
    let mut random = Rng::with_seed(1);
    let mut done = [0; 5];
    for round in 0..200 {
        let present = rows[SHARD].counter;
        let counter = (present + random.u64(..4)).saturating_sub(1);
        let progress = random.bool().then(|| Progress {
            checkpoint: after("495", round),
            position: Some(round.to_string()),
            note: random.bool().then(|| round.to_string()),
        });
        let kind = random.usize(..done.len());
        let change = match kind {
            0 => Change::Take {
                seen: present.saturating_sub(random.u64(..2)),
                counter: present + 1,
                progress,
            },
            1 => Change::Renew { counter, progress },
            2 => Change::Release { counter },
            3 => Change::Ask {
                owner: tables[random.usize(..2)].holder().id.clone(),
            },
            _ => Change::Withdraw,
        };
        let table = &tables[random.usize(..2)];
        let write = write(change);
        let expected = apply(&mut rows, table.holder(), &write);
        match (table.write(&write).await.unwrap(), expected) {
            (Answer::Done(row), Answer::Done(expected)) => {
                assert_eq!(row, expected, "{write:?}");
                done[kind] += 1;
            }
            (Answer::Refused, Answer::Refused) => {}
            answers => panic!("{write:?}: {answers:?}"),
        }
    }
    assert!(done.iter().all(|count| *count > 0), "{done:?}");
}

#[test]
fn a_kcl_leader_is_live_once_its_lock_changes() {
    let mut leases = Leases::new(holder("a"), Rng::with_seed(1));
    for (version, live) in [("1", None), ("1", None), ("2", Some("java-worker"))] {
        let leader = Leader {
            worker: "java-worker".into(),
            version: version.into(),
            duration: Duration::from_secs(120),
        };
        let scan = Scan {
            leases: Vec::new(),
            leader: Some(leader),
        };
        leases.scanned(scan, Instant::now());
        assert_eq!(leases.live_kcl_worker(), live);
    }
}

fn scan_at(leases: &mut Leases, scan: &Scan, now: Instant) {
    leases.begin_scan(now);
    leases.scanned(scan.clone(), now + Duration::from_millis(1));
}

#[tokio::test]
async fn kcl_3_is_watched_for_longer_than_its_leaders_heartbeat() {
    let scan = scan(&items(KCL_ROWS)).await.unwrap();
    let me = Holder::new("a", 0, Duration::from_secs(10));
    let mut leases = Leases::new(me, Rng::with_seed(1));
    let start = Instant::now();
    for (seconds, may_be_live) in [(0, true), (31, true), (41, false)] {
        scan_at(&mut leases, &scan, start + Duration::from_secs(seconds));
        assert_eq!(leases.kcl_may_be_live(), may_be_live, "{seconds}");
    }
}

#[test]
fn a_parent_is_taken_for_gone_only_once_a_second_scan_has_missed_it() {
    let scan = Scan {
        leases: vec![unread()],
        leader: None,
    };
    let mut leases = Leases::new(holder("a"), Rng::with_seed(1));
    let start = Instant::now();
    for (seconds, takes) in [(0, 0), (1, 1)] {
        let now = start + Duration::from_secs(seconds);
        scan_at(&mut leases, &scan, now);
        assert_eq!(leases.tick(now).len(), takes);
    }
}

#[tokio::test]
async fn a_scan_reads_every_page() {
    let mut rows = Vec::new();
    for shard in 0..5 {
        let mut row = items(VERSION_1).remove(0);
        row["leaseKey"]["S"] = format!("shardId-{shard}").into();
        row["padding"] = json!({"S": "x".repeat(390_000)});
        rows.push(row);
    }
    assert_eq!(scan(&rows).await.unwrap().leases.len(), 5);
}

#[tokio::test]
async fn a_table_that_is_being_deleted_is_made_anew() {
    let name = table_of(&items(VERSION_1));
    let request = json!({"TableName": name});
    DynamoDb::shared().call("DeleteTable", &request).unwrap();
    let table = open(&name, holder("a")).await.unwrap();
    assert_eq!(table.scan().await.unwrap().leases, []);
}
