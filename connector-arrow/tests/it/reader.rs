//! A source as record batches.

use std::time::Duration;

use connector_arrow::{
    ArrowReader, Columns,
    base::{ErrorKind, Record, Result, SourceReader, Stop, Timestamp, Watermarks},
    schema::{Format, Registry},
};
use connector_kafka::KafkaSource;
use connector_testing::{Kafka, SchemaRegistry, eventually, unique_name};
use futures::TryStreamExt;
use serde_json::json;

use crate::support::{Topic, assert_causes, bytes, drain, long, open, register, registry, rows};

const NUMBER: &str =
    r#"{"type": "record", "name": "A", "fields": [{"name": "n", "type": "long"}]}"#;
const TEXT: &str =
    r#"{"type": "record", "name": "B", "fields": [{"name": "s", "type": "string"}]}"#;

/// The manual's sample.
async fn count(reader: SourceReader, registry: Registry) -> Result<usize> {
    let columns = Columns::registry(&registry).origin(true);
    let mut reader = ArrowReader::new(reader, columns);
    let mut rows = 0;
    while let Some(next) = reader.next().await? {
        for batch in next.batches {
            rows += batch.num_rows();
        }
    }
    Ok(rows)
}

#[tokio::test]
async fn kafkas_records_come_with_their_origin_and_a_watermark() {
    let frame = register(&unique_name("subject"), Format::Avro, NUMBER).await;
    let value = [frame, long(1)].concat();
    let topic = Topic::create(2).await;
    let now = Timestamp::now().as_millis() / 1000 * 1000 + 1;
    topic
        .write([(1, now, value.clone()), (1, now + 1, value.clone())])
        .await;
    let source = KafkaSource::new(Kafka::shared().address(), [&topic.name]).stop(Stop::Latest);
    let watermarks = Watermarks::monotonic()
        .event_time(|record| Ok(record.timestamp().map(|time| time - Duration::from_secs(1))));
    let settings = SourceReader::builder().source("in", source, watermarks);
    let reader = ArrowReader::new(settings.clone().open().await.unwrap(), Columns::bytes());
    let read: Vec<_> = reader.into_stream().try_collect().await.unwrap();

    let watermark = read.iter().filter_map(|next| next.watermark).max();
    // The split ends with its last record, which may then leave the watermark where it was.
    let behind = now - 1000 - watermark.unwrap().as_millis();
    assert!((0..=1).contains(&behind), "{behind}");
    let batches: Vec<_> = read.into_iter().flat_map(|next| next.batches).collect();
    let hex: String = value.iter().map(|byte| format!("{byte:02x}")).collect();
    let row = |offset: i64| {
        json!({
            "value": hex,
            "_topic": topic.name,
            "_partition": 1,
            "_offset": offset,
            "_server_time": Timestamp::from_millis(now + offset).to_string(),
            "_event_time": Timestamp::from_millis(now + offset - 1000).to_string(),
            "_headers": [],
        })
    };
    assert_eq!(rows(&batches), json!([row(0), row(1)]));
    assert_eq!(
        count(settings.open().await.unwrap(), registry())
            .await
            .unwrap(),
        2
    );
}

#[tokio::test]
async fn schemas_and_tombstones_come_in_order_in_batches_of_their_own() {
    let number = register(&unique_name("subject"), Format::Avro, NUMBER).await;
    let text = register(&unique_name("subject"), Format::Avro, TEXT).await;
    let records = vec![
        Record::new([&number[..], &long(1)].concat()),
        Record::new("no frame"),
        Record::new([0, 0x7f, 0, 0, 0, 2].to_vec()),
        Record::new([&text[..], &bytes("a")].concat()),
        Record::default().with_key("k").with_header("h", "v"),
        Record::new([&number[..], &long(2)].concat()),
    ];
    let reader = open(records, Columns::registry(&registry())).await;
    let read = drain(reader.keep_bad_records(true)).await.unwrap();
    assert_causes(&read, &["", "2130706432"]);
    let rows = rows(&read.batches);
    assert_eq!(
        [&rows[0], &rows[1], &rows[3]],
        [&json!({"n": 1}), &json!({"s": "a"}), &json!({"n": 2})]
    );
    assert_eq!(rows[2]["_tombstone"], true);
    assert_eq!(rows[2]["_key"], "6b");
    assert_eq!(rows[2]["_headers"], json!([{"key": "68", "value": "76"}]));
    assert!(read.batches[2].column_by_name("s").unwrap().is_null(0));
}

#[tokio::test]
async fn a_bad_record_is_an_error_that_no_snapshot_passes() {
    let mut reader = open(
        vec![Record::new("no frame")],
        Columns::registry(&registry()),
    )
    .await;
    let error = loop {
        if let Err(error) = reader.next().await {
            break error;
        }
    };
    assert_eq!(error.kind(), ErrorKind::InvalidData);
    assert!(error.split().is_some());
    assert!(reader.snapshot().is_err());
}

#[tokio::test]
async fn a_registry_that_knows_no_id_fails_the_read_and_sets_nothing_aside() {
    let records = vec![Record::new([0, 0x7f, 0, 0, 0, 2].to_vec())];
    let reader = open(records, Columns::registry(&registry())).await;
    let error = drain(reader.keep_bad_records(true)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotFound);
}

#[tokio::test]
async fn a_call_that_is_cancelled_in_an_outage_of_the_registry_loses_nothing() {
    let frame = register(&unique_name("subject"), Format::Avro, NUMBER).await;
    let proxy = SchemaRegistry::shared().start_proxy();
    let behind = Registry::new(&SchemaRegistry::shared().url_through(&proxy)).unwrap();
    let records = vec![Record::new([frame, long(1)].concat())];
    let mut reader = open(records, Columns::registry(&behind))
        .await
        .keep_bad_records(true);
    proxy.stall();
    let outage = async {
        for _ in 0..2 {
            let stalls = proxy.stalls();
            proxy.reset();
            eventually("another request", async || proxy.stalls() > stalls).await;
        }
    };
    tokio::select! {
        biased;
        () = outage => {}
        next = reader.next() => panic!("it gave {next:?} with no schema"),
    }
    proxy.heal();
    assert_eq!(
        rows(&drain(reader).await.unwrap().batches),
        json!([{"n": 1}])
    );
}
