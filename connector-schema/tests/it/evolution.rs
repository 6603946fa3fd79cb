//! Avro as serde types, across versions of a schema, and the time in a field.

use std::collections::BTreeMap;

use connector_base::{ErrorKind, Record, Result, Timestamp, decode::Decoder};
use connector_schema::{Checked, Encoder, Schema, ToJson, Typed};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    assert_bad, assert_error, body_of, decode, decode_one, decode_timed, framed, stand_in::StandIn,
};

fn record(name: &str, fields: Value) -> Value {
    json!({"type": "record", "name": name, "fields": fields})
}

fn schema(definition: &Value) -> Schema {
    Schema::avro(&definition.to_string()).unwrap()
}

fn written(id: u32, definition: &Value, json: &str) -> Record {
    framed(id, &body_of(&schema(definition), json).unwrap())
}

/// Reads `json`, written with `writer`, through the `reader`'s schema if there is one.
async fn read<T>(writer: Value, json: &str, reader: Option<Value>) -> Result<T>
where
    T: DeserializeOwned + Send + 'static,
{
    let record = written(1, &writer, json);
    let mut decoder = Typed::<T>::new(StandIn::with_avro(&[writer]).registry());
    if let Some(reader) = reader {
        decoder = decoder.reader_schema(schema(&reader))?;
    }
    decode_one(&decoder, record).await
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum State {
    New,
    Paid,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Payment {
    Card { number: String },
    Voucher(Voucher),
    Long(i64),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Voucher {
    number: String,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Rich {
    state: Option<State>,
    payments: Vec<Option<Payment>>,
    raw: Vec<u8>,
    hash: [u8; 2],
    limit: Option<f64>,
    counts: BTreeMap<String, u16>,
    placed: String,
    price: String,
}

#[tokio::test]
async fn a_serde_type_is_written_and_read_back() {
    let number = json!([{"name": "number", "type": "string"}]);
    let payment = json!([
        "null",
        record("Card", number.clone()),
        record("Voucher", number),
        "long"
    ]);
    let definition = record(
        "Rich",
        json!([
            {"name": "price", "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}},
            {"name": "state", "type": ["null", {"type": "enum", "name": "State", "symbols": ["NEW", "PAID"]}]},
            {"name": "payments", "type": {"type": "array", "items": payment}},
            {"name": "raw", "type": "bytes"},
            {"name": "hash", "type": {"type": "fixed", "name": "Hash", "size": 2}},
            {"name": "limit", "type": ["null", "double"]},
            {"name": "counts", "type": {"type": "map", "values": "int"}},
            {"name": "placed", "type": {"type": "long", "logicalType": "timestamp-micros"}},
        ]),
    );
    let rich = Rich {
        state: Some(State::Paid),
        payments: vec![
            Some(Payment::Voucher(Voucher { number: "7".into() })),
            Some(Payment::Card { number: "8".into() }),
            Some(Payment::Long(9)),
            None,
        ],
        raw: vec![0, 255],
        hash: [1, 2],
        limit: Some(f64::INFINITY),
        counts: [("a".to_owned(), 65_535)].into(),
        placed: "2025-01-01T00:00:00.000001Z".into(),
        price: "-0.05".into(),
    };
    let registry = StandIn::with_avro(&[definition]).registry();
    let value = Encoder::new(registry.schema(1).await.unwrap()).encode(&rich);
    let read = decode_one(&Typed::<Rich>::new(&registry), Record::new(value.unwrap())).await;
    assert_eq!(read.unwrap(), rich);
}

#[tokio::test]
async fn one_type_reads_every_version_by_its_fields_names() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Order {
        cents: u64,
        note: Option<String>,
    }

    let first = record(
        "Order",
        json!([
            {"name": "dropped", "type": {"type": "array", "items": "string"}},
            {"name": "cents", "type": "int"},
        ]),
    );
    let second = record(
        "Order",
        json!([
            {"name": "note", "type": "string"},
            {"name": "cents", "type": "long"},
        ]),
    );
    let records = [
        written(1, &first, r#"{"dropped":["x"],"cents":1}"#),
        written(2, &second, r#"{"note":"n","cents":2}"#),
    ];
    let negative = written(1, &first, r#"{"dropped":[],"cents":-1}"#);
    let decoder = Typed::<Order>::new(StandIn::with_avro(&[first, second]).registry());
    let order = |cents: u64, note: Option<&str>| Order {
        cents,
        note: note.map(str::to_owned),
    };
    assert_eq!(
        decode(&decoder, &records).await,
        [order(1, None), order(2, Some("n"))]
    );
    assert_bad(
        decode_one(&decoder, negative).await,
        r#"field "cents": invalid value"#,
    );
}

#[tokio::test]
async fn a_timestamp_is_converted_to_and_from_the_schemas_unit() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Placed(Timestamp);

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Times {
        micros: Box<Placed>,
        day: Option<Timestamp>,
        plain: Vec<Timestamp>,
        raw: i64,
    }

    let micros = json!({"type": "long", "logicalType": "timestamp-micros"});
    let fields = json!([
        {"name": "micros", "type": micros},
        {"name": "day", "type": ["null", {"type": "int", "logicalType": "date"}]},
        {"name": "plain", "type": {"type": "array", "items": "long"}},
        {"name": "raw", "type": micros},
    ]);
    let definition = record("Times", fields);
    let stored = r#"{"micros":5000,"day":2,"plain":[7],"raw":9}"#;
    let stored = written(1, &definition, stored);
    let mut times = Times {
        micros: Box::new(Placed(Timestamp::from_millis(5))),
        day: Some(Timestamp::from_millis(2 * 86_400_000)),
        plain: vec![Timestamp::from_millis(7)],
        raw: 9,
    };
    let registry = StandIn::with_avro(&[definition]).registry();
    let encoder = Encoder::new(registry.schema(1).await.unwrap());
    assert_eq!(Record::new(encoder.encode(&times).unwrap()), stored);
    let read = decode_one(&Typed::<Times>::new(&registry), stored).await;
    assert_eq!(read.unwrap(), times);

    times.day = Some(Timestamp::from_millis(1));
    assert_bad(encoder.encode(&times), "can't hold 1 ms after 1970");
}

#[tokio::test]
async fn a_time_that_serde_buffers_is_text_and_never_a_count_in_the_wrong_unit() {
    #[derive(Debug, PartialEq, Deserialize)]
    #[serde(untagged)]
    enum Buffered<T> {
        Only(T),
    }

    let micros = || json!({"type": "long", "logicalType": "timestamp-micros"});
    let as_text = read::<Buffered<String>>(micros(), "5000", None).await;
    assert_eq!(
        as_text.unwrap(),
        Buffered::Only("1970-01-01T00:00:00.005Z".to_owned())
    );
    let as_time = read::<Buffered<Timestamp>>(micros(), "5000", None).await;
    assert_eq!(as_time.unwrap(), Buffered::Only(Timestamp::from_millis(5)));
    let plain = read::<Buffered<Timestamp>>(json!("long"), "5", None).await;
    assert_eq!(plain.unwrap(), Buffered::Only(Timestamp::from_millis(5)));
}

#[tokio::test]
async fn a_timestamp_is_read_from_a_string_but_not_from_a_time_of_day() {
    let text = r#""1970-01-01T00:00:01Z""#;
    let time = read::<Timestamp>(json!(["null", "string"]), text, None).await;
    assert_eq!(time.unwrap(), Timestamp::from_millis(1000));

    let of_day = json!({"type": "int", "logicalType": "time-millis"});
    assert_bad(read::<Timestamp>(of_day, "5", None).await, "time of day");
}

#[test]
fn a_timestamp_is_a_bare_number_in_json() {
    let times = BTreeMap::from([(Timestamp::from_millis(-1), Timestamp::from_millis(2))]);
    let json = serde_json::to_string(&times).unwrap();
    assert_eq!(json, r#"{"-1":2}"#);
    assert_eq!(
        serde_json::from_str::<BTreeMap<Timestamp, Timestamp>>(&json).unwrap(),
        times
    );
}

#[tokio::test]
async fn an_event_time_reaches_each_record_in_the_output() {
    let registry = StandIn::with_avro(&[json!("long")]).registry();
    let record = framed(1, &[2]).with_timestamp(Timestamp::from_millis(999));
    let time = Timestamp::from_millis(5);
    let as_json = ToJson::new(&registry).event_time(move |_| time);
    assert_eq!(time_of(&as_json, &record).await.unwrap(), Some(time));
    let both = Checked::new(&registry).optional().with_record();
    let (checked, original) = decode_one(&both.event_time(move |_| time), record)
        .await
        .unwrap();
    assert_eq!(checked.unwrap().timestamp(), Some(time));
    assert_eq!(original.timestamp(), Some(time));
}

#[tokio::test]
async fn a_rust_type_never_rounds_or_cuts_a_value() {
    assert_bad(
        read::<f32>(json!("double"), "0.123456789", None).await,
        "an f32 can't hold",
    );
    assert_bad(
        read::<f64>(json!("long"), "9007199254740993", None).await,
        "an f64 can't hold",
    );
    assert_eq!(
        read::<f32>(json!("double"), "0.5", None).await.unwrap(),
        0.5
    );
    assert_eq!(read::<f64>(json!("long"), "3", None).await.unwrap(), 3.0);
    let longs = || json!({"type": "array", "items": "long"});
    assert_bad(
        read::<(i64, i64)>(longs(), "[1,2,3]", None).await,
        "more parts",
    );
    assert_eq!(
        read::<(i64, i64)>(longs(), "[1,2]", None).await.unwrap(),
        (1, 2)
    );
}

#[tokio::test]
async fn a_recursive_type_cannot_overflow_the_stack() {
    let list = record("Link", json!([{"name": "next", "type": ["null", "Link"]}]));
    let registry = StandIn::with_avro(std::slice::from_ref(&list)).registry();
    let links = |count: usize| framed(1, &[vec![2; count - 1], vec![0]].concat());
    let resolving = Typed::<Value>::new(&registry).reader_schema(schema(&list));
    for decoder in [Typed::<Value>::new(&registry), resolving.unwrap()] {
        decode_one(&decoder, links(100)).await.unwrap();
        assert_error(
            decode_one(&decoder, links(500_000)).await,
            ErrorKind::TooLarge,
            "deep",
        );
    }
}

#[tokio::test]
async fn a_readers_schema_gives_defaults_aliases_and_wider_types() {
    let state = |symbols: Value| json!({"type": "enum", "name": "State", "symbols": symbols, "default": "OTHER"});
    let writer = record(
        "old.Sale",
        json!([
            {"name": "gone", "type": "string"},
            {"name": "amount", "type": "int"},
            {"name": "states", "type": {"type": "array", "items": state(json!(["LOST", "NEW", "OTHER"]))}},
            {"name": "rates", "type": {"type": "map", "values": ["null", "float"]}},
        ]),
    );
    let reader = json!({"type": "record", "name": "Order", "aliases": ["old.Sale"], "fields": [
        {"name": "rates", "type": {"type": "map", "values": ["double", "null"]}},
        {"name": "states", "type": {"type": "array", "items": state(json!(["OTHER", "NEW"]))}},
        {"name": "cents", "aliases": ["amount"], "type": ["null", "long"]},
        {"name": "currency", "type": "string", "default": "EUR"},
    ]});
    let sale = r#"{"gone":"x","amount":5,"states":["NEW","LOST"],"rates":{"a":0.5,"b":null}}"#;
    assert_eq!(
        read::<Value>(writer, sale, Some(reader)).await.unwrap(),
        json!({"rates": {"a": 0.5, "b": null}, "states": ["NEW", "OTHER"], "cents": 5, "currency": "EUR"})
    );
}

#[tokio::test]
async fn a_value_that_the_readers_schema_would_change_is_a_bad_record() {
    let time = |unit: &str| json!({"type": "long", "logicalType": format!("timestamp-{unit}")});
    let needs_id = record("A", json!([{"name": "id", "type": "long"}]));
    let symbols = |symbol: &str| json!({"type": "enum", "name": "E", "symbols": [symbol]});
    for (writer, json, reader, cause) in [
        (
            json!("long"),
            "1",
            json!("int"),
            "long can't be read as the reader's int",
        ),
        (json!("int"), "16777217", json!("float"), "can't hold"),
        (
            json!(["null", "int"]),
            "null",
            json!("int"),
            "null can't be read",
        ),
        (
            json!("string"),
            r#""a""#,
            json!(["null", "int"]),
            "no branch for string",
        ),
        (time("micros"), "1", time("millis"), "another unit"),
        (symbols("A"), r#""A""#, symbols("B"), "no default"),
        (record("A", json!([])), "{}", needs_id, "it is missing"),
        (
            record("A", json!([])),
            "{}",
            record("B", json!([])),
            "can't be read as",
        ),
    ] {
        assert_bad(read::<Value>(writer, json, Some(reader)).await, cause);
    }
}

async fn time_of(
    decoder: &impl Decoder<Output = Record>,
    record: &Record,
) -> Result<Option<Timestamp>> {
    let (output, time) = decode_timed(decoder, std::slice::from_ref(record))
        .await
        .remove(0)?;
    assert_eq!(output.key(), record.key());
    assert!(time.is_none() || output.timestamp() == time);
    Ok(time)
}

#[tokio::test]
async fn a_time_field_gives_the_same_time_checked_or_as_json() {
    let logical = |base: &str, name: &str| json!({"type": base, "logicalType": name});
    let inner = record(
        "Inner",
        json!([{"name": "at", "type": logical("long", "timestamp-micros")}]),
    );
    let definition = record(
        "Times",
        json!([
            {"name": "day", "type": logical("int", "date")},
            {"name": "inner", "type": ["null", inner]},
            {"name": "millis", "type": "long"},
            {"name": "seconds", "type": "int"},
            {"name": "text", "type": "string"},
            {"name": "list", "type": {"type": "array", "items": "Inner"}},
            {"name": "never", "type": ["null", "long"]},
        ]),
    );
    let json = r#"{"day":2,"inner":{"at":1999},"millis":1735689600001,"seconds":1735689602,
        "text":"1970-01-01T00:00:03Z","list":[{"at":4000}]}"#;
    let record = written(1, &definition, json).with_key("k");
    let registry = StandIn::with_avro(&[definition]).registry();
    for (path, millis) in [
        ("day", 2 * 86_400_000),
        ("inner.at", 1),
        ("millis", 1_735_689_600_001),
        ("seconds", 1_735_689_602_000),
        ("text", 3000),
        ("list.0.at", 4),
    ] {
        let expected = Some(Timestamp::from_millis(millis));
        let checked = Checked::new(&registry).time_field(path);
        assert_eq!(
            time_of(&checked, &record).await.unwrap(),
            expected,
            "{path}"
        );
        assert_eq!(
            decode_one(&checked, record.clone()).await.unwrap().value(),
            record.value()
        );
        let as_json = ToJson::new(&registry).time_field(path);
        assert_eq!(
            time_of(&as_json, &record).await.unwrap(),
            expected,
            "{path}"
        );
    }
    let checked = |path: &str| Checked::new(&registry).time_field(path);
    assert_bad(time_of(&checked("nowhere"), &record).await, "no such field");
    assert_bad(time_of(&checked("never"), &record).await, "as a time");
    let longer = Record::new([record.value().unwrap().to_vec(), vec![0]].concat());
    assert_bad(time_of(&checked("day"), &longer).await, "left over");
    assert_bad(
        time_of(&Checked::new(&registry), &longer).await,
        "left over",
    );
}

#[tokio::test]
async fn a_tombstone_stays_one() {
    let registry = StandIn::with_avro(&[json!("long")]).registry();
    let tombstone = Record::default()
        .with_key("k")
        .with_timestamp(Timestamp::from_millis(5));
    let as_json = ToJson::new(&registry).time_field("at");
    assert_eq!(
        decode_one(&as_json, tombstone.clone()).await.unwrap(),
        tombstone
    );
    assert_eq!(time_of(&as_json, &tombstone).await.unwrap(), None);
    let checked = decode_one(&Checked::new(&registry), tombstone.clone()).await;
    assert_eq!(checked.unwrap(), tombstone);
    let encoder = Encoder::new(registry.schema(1).await.unwrap());
    assert_eq!(encoder.encode_record(&tombstone).unwrap(), tombstone);

    let typed = || Typed::<i64>::new(&registry);
    assert_eq!(
        decode_one(&typed().optional(), tombstone.clone())
            .await
            .unwrap(),
        None
    );
    assert_bad(decode_one(&typed(), tombstone).await, "tombstone");
}
