//! The Kinesis Producer Library's aggregates, in both directions.

use base64::{Engine, engine::general_purpose::STANDARD};
use connector_kinesis::base::{ByteSize, Record};
use connector_testing::{KinesisStandIn, Program};
use md5::{Digest, Md5};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::rig::*;

in_both_modes!(
    a_restore_resumes_inside_an_aggregate,
    an_aggregate_larger_than_the_budget_is_read_whole,
);

fn aws<T: DeserializeOwned>(action: &str, input: Value) -> T {
    let program = Program::python(
        &["aws-kinesis-agg==1.2.3", "six==1.17.0"],
        include_str!("kpl.py"),
    );
    let output = program.run_with_input([action], input.to_string().as_bytes());
    serde_json::from_str(&output).unwrap()
}

fn pairs(records: &[Record]) -> Vec<(String, String)> {
    let keys = records.iter().map(|record| text(record.key().unwrap()));
    keys.zip(values(records)).collect()
}

#[tokio::test]
async fn reads_what_aws_aggregates() {
    let records = (0..300).map(|n| keyed(&format!("ключ-{}", n % 200), "é".repeat(n)));
    let records = pairs(&records.collect::<Vec<_>>());
    let input = records.iter().enumerate().map(|(n, (key, value))| {
        json!([
            key,
            value,
            (n % 3 == 0).then(|| (HIGH - n as u128).to_string())
        ])
    });
    let aggregate = STANDARD
        .decode(aws::<String>("pack", input.collect()))
        .unwrap();
    let rig = Rig::new(2);
    // Many of its records belong to the other shard, and none is dropped for that.
    rig.put_at(STREAM, LOW, "outer", aggregate.clone());
    assert_eq!(pairs(&drain(reader(rig.bounded())).await.unwrap()), records);

    let whole = drain(reader(rig.bounded().deaggregate(false))).await;
    assert_eq!(whole.unwrap()[0].value().unwrap(), &aggregate);
}

#[tokio::test]
async fn aws_reads_what_we_aggregate() {
    let rig = Rig::new(1);
    let some = |record: &Record| (record.size().is_multiple_of(2)).then_some(record.size() as u128);
    let sink = rig.sink().aggregate(true).hash_key_by(some);
    let mut records: Vec<_> = (0..600)
        .map(|n| keyed(&format!("ключ-{n}"), "é".repeat(n)))
        .collect();
    records.push(keyed("large", "x".repeat(60_000)));
    write(&producer(sink).await, records.clone()).await;

    let stored = rig.records(STREAM);
    let plain = stored.iter().filter(|it| it.data.len() > 51_200);
    assert_eq!(
        plain.map(|it| it.key.as_deref()).collect::<Vec<_>>(),
        [Some("large")]
    );
    assert!(stored.len() < 30, "{} entries", stored.len());
    let input = stored
        .iter()
        .map(|it| json!([it.key, STANDARD.encode(&it.data)]));
    let mut unpacked: Vec<(String, String)> = aws("unpack", input.collect());
    unpacked.sort_by_key(|(_, value)| value.len());
    assert_eq!(unpacked, pairs(&records));
}

async fn a_restore_resumes_inside_an_aggregate(mode: Mode) {
    let rig = Rig::with(mode, 1);
    let producer = producer(rig.sink().aggregate(true)).await;
    for numbers in [0..3, 3..4, 4..6] {
        write(&producer, numbered(numbers, 2)).await;
    }
    assert_eq!(rig.stored()[1], "3", "a lone record goes plain");
    let (mut snapshot, mut read) = (checkpoint(open(rig.bounded()).await), Vec::new());
    for _ in 0..7 {
        let mut reader = restore(rig.bounded(), &snapshot).await;
        read.extend(try_records(&mut reader, 1).await.unwrap());
        snapshot = checkpoint(reader);
    }
    assert_eq!(values(&read), ["0", "1", "2", "3", "4", "5"]);
    let position = read[2].position().unwrap().to_string();
    assert_eq!(position, rig.records(STREAM)[0].sequence_number() + ":2");
}

/// As records in memory, these 480 kB take more than one fetch may.
async fn an_aggregate_larger_than_the_budget_is_read_whole(mode: Mode) {
    const COUNT: usize = 70_000;
    let sub_records = (0..COUNT).flat_map(|n| [0x1A, 5, 0x08, 0, 0x1A, 1, n as u8]);
    let body: Vec<_> = b"\x0a\x01k".iter().copied().chain(sub_records).collect();
    let rig = Rig::with(mode, 1);
    let aggregate = [b"\xf3\x89\x9a\xc2", &body[..], &Md5::digest(&body)].concat();
    rig.put(STREAM, "outer", aggregate);
    let builder = reader(rig.bounded()).batch_size(1024);
    let records = drain(builder.buffer(ByteSize::mib(4))).await.unwrap();
    let read = records.iter().map(|record| record.value().unwrap()[0]);
    assert!(read.eq((0..COUNT).map(|n| n as u8)));
}

/// The Kinesis Client Library would drop the first aggregate, which straddles the children.
#[tokio::test]
async fn an_aggregate_that_lands_astride_a_split_is_resent() {
    for lagging in [false, true] {
        let rig = Rig::new(1);
        let by_value = |record: &Record| Some(if record.value()? == "low" { LOW } else { HIGH });
        let producer = producer(rig.sink().aggregate(true).hash_key_by(by_value)).await;
        rig.freeze_listing(STREAM, lagging);
        rig.split(STREAM, 0);
        write(&producer, [keyed("a", "low"), keyed("b", "high")]).await;
        let stored = rig.records(STREAM);
        let resent = stored[1..]
            .iter()
            .map(|it| format!("{} {}", it.shard, text(&it.data)));
        assert_eq!(sorted(resent.collect()), ["1 low", "2 high"]);
    }
}

#[tokio::test]
async fn an_aggregate_that_a_merged_shard_covers_is_not_resent() {
    let rig = Rig::new(2);
    let producer = producer(rig.sink().aggregate(true)).await;
    let child = KinesisStandIn::shard_id(rig.merge(STREAM, 0, 1));
    write(&producer, numbered(0..40, 10)).await;
    let records = drain(reader(rig.bounded())).await.unwrap();
    assert_eq!(assert_complete_and_ordered(&values(&records), 40, 10), 0);
    assert!(records.iter().all(|it| it.split().unwrap().name() == child));
}

#[tokio::test]
async fn a_stream_that_ignores_keys_gets_plain_records() {
    let rig = Rig::new(3);
    rig.configure(|behaviour| behaviour.ignore_keys = true);
    write(
        &producer(rig.sink().aggregate(true)).await,
        numbered(0..30, 1),
    )
    .await;
    let expected = sorted((0..30).map(|n| n.to_string()).collect());
    assert_eq!(sorted(rig.stored()), expected);
    assert_eq!(rig.calls("ListShards").len(), 1);
}
