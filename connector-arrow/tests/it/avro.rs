//! Avro as columns. The bodies are written out by hand from Avro's specification.

use connector_arrow::{
    Columns,
    arrow_schema::{DataType, TimeUnit},
    base::{ErrorKind, Record},
    schema::Format,
};
use serde_json::{Value, json};

use crate::support::{assert_causes, bytes, convert, drain, long, open, rows};

fn record(fields: &[(&str, Value)]) -> Value {
    let fields: Vec<_> = fields
        .iter()
        .map(|(name, kind)| json!({"name": name, "type": kind}))
        .collect();
    json!({"type": "record", "name": "Row", "namespace": "test", "fields": fields})
}

fn logical(kind: &str, name: &str) -> Value {
    json!({"type": kind, "logicalType": name})
}

fn decimal(precision: u8, scale: u8) -> Value {
    json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale})
}

fn fixed(name: &str, size: usize) -> Value {
    json!({"type": "fixed", "name": name.replace('-', "_"), "size": size, "logicalType": name})
}

#[tokio::test]
async fn logical_types_keep_their_meaning() {
    let utc = |unit| DataType::Timestamp(unit, Some("+00:00".into()));
    let cases = [
        (
            logical("int", "date"),
            long(-1),
            DataType::Date32,
            json!("1969-12-31"),
        ),
        (
            logical("int", "time-millis"),
            long(1500),
            DataType::Time32(TimeUnit::Millisecond),
            json!("00:00:01.500"),
        ),
        (
            logical("long", "time-micros"),
            long(7),
            DataType::Time64(TimeUnit::Microsecond),
            json!("00:00:00.000007"),
        ),
        (
            logical("long", "timestamp-millis"),
            long(1),
            utc(TimeUnit::Millisecond),
            json!("1970-01-01T00:00:00.001Z"),
        ),
        (
            logical("long", "timestamp-nanos"),
            long(1),
            utc(TimeUnit::Nanosecond),
            json!("1970-01-01T00:00:00.000000001Z"),
        ),
        (
            logical("long", "local-timestamp-micros"),
            long(0),
            DataType::Timestamp(TimeUnit::Microsecond, None),
            json!("1970-01-01T00:00:00"),
        ),
        (
            logical("long", "unheard-of"),
            long(i64::MIN),
            DataType::Int64,
            json!(i64::MIN),
        ),
        (
            decimal(4, 2),
            bytes([0xff, 0x6a]),
            DataType::Decimal128(4, 2),
            json!(-1.5),
        ),
        (
            decimal(19, 0),
            bytes(i64::MIN.to_be_bytes()),
            DataType::Decimal128(19, 0),
            json!(i64::MIN),
        ),
        (
            decimal(20, 0),
            bytes([0, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff]),
            DataType::Decimal128(20, 0),
            json!(u64::MAX),
        ),
        (
            decimal(50, 1),
            bytes([0x00, 0xff]),
            DataType::Decimal256(50, 1),
            json!(25.5),
        ),
        (
            logical("bytes", "big-decimal"),
            bytes([bytes([0x85]), long(2)].concat()),
            DataType::Utf8,
            json!("-123E-2"),
        ),
        (
            fixed("uuid", 16),
            (0..16).collect(),
            DataType::Utf8,
            json!("00010203-0405-0607-0809-0a0b0c0d0e0f"),
        ),
        (
            fixed("pair", 2),
            vec![1, 2],
            DataType::FixedSizeBinary(2),
            json!("0102"),
        ),
        (
            json!("float"),
            0.5_f32.to_le_bytes().into(),
            DataType::Float32,
            json!(0.5),
        ),
    ];
    let names: Vec<_> = (0..cases.len()).map(|index| format!("f{index}")).collect();
    let fields: Vec<_> = names
        .iter()
        .zip(&cases)
        .map(|(name, case)| (name.as_str(), case.0.clone()))
        .collect();
    let body: Vec<u8> = cases.iter().flat_map(|case| case.1.clone()).collect();
    let read = convert(Format::Avro, &record(&fields).to_string(), &[body])
        .await
        .unwrap();
    assert_causes(&read, &[]);
    let schema = read.batches[0].schema();
    let rows = rows(&read.batches);
    for (field, (_, _, data_type, value)) in schema.fields().iter().zip(&cases) {
        assert_eq!(field.data_type(), data_type);
        assert_eq!(&rows[0][field.name()], value, "{field}");
        assert!(!field.is_nullable());
    }
}

/// A schema with every way of nesting, and a body with something in each place.
fn nested() -> (String, Vec<u8>, Value) {
    let point = json!({"type": "record", "name": "Point", "fields": [
        {"name": "x", "type": "int"},
        {"name": "label", "type": ["string", "null"]},
    ]});
    let schema = record(&[
        ("from", point),
        ("to", json!(["null", "Point"])),
        (
            "path",
            json!({"type": "array", "items": ["null", "test.Point"]}),
        ),
        ("tags", json!({"type": "map", "values": "boolean"})),
        ("either", json!(["long", "null", "Point"])),
        (
            "state",
            json!({"type": "enum", "name": "State", "symbols": ["NEW", "PAID"]}),
        ),
        ("span", fixed("duration", 12)),
        ("price", decimal(4, 0)),
        ("nothing", json!("null")),
    ]);
    let point = |x| [long(x), long(0), bytes("é")].concat();
    // This block has a negative count, and so its size.
    let block = [long(0), long(1), point(3)].concat();
    let body = [
        [long(1), long(1)].concat(),
        [long(1), point(2)].concat(),
        [long(-2), bytes(block), long(1), long(1), point(4), long(0)].concat(),
        [long(2), bytes("b"), vec![1], bytes("a"), vec![0], long(0)].concat(),
        [long(2), point(5)].concat(),
        long(1),
        [1_u32, 2, u32::MAX].map(u32::to_le_bytes).concat(),
        bytes([9]),
    ];
    let point = |x| json!({"x": x, "label": "é"});
    let row = json!({
        "from": {"x": 1},
        "to": point(2),
        "path": [null, point(3), point(4)],
        "tags": {"b": true, "a": false},
        "either": {"Point": point(5)},
        "state": "PAID",
        "span": {"months": 1, "days": 2, "milliseconds": u32::MAX},
        "price": 9,
    });
    (schema.to_string(), body.concat(), row)
}

#[tokio::test]
async fn nested_and_nullable_fields_keep_their_places() {
    let (schema, full, full_row) = nested();
    let sparse = [
        long(0),
        long(1),
        long(0),
        long(0),
        long(0),
        long(1),
        long(0),
        vec![0; 12],
        bytes(""),
    ];
    let read = convert(Format::Avro, &schema, &[sparse.concat(), full])
        .await
        .unwrap();
    assert_causes(&read, &[]);
    let span = json!({"months": 0, "days": 0, "milliseconds": 0});
    let sparse_row =
        json!({"from": {"x": 0}, "path": [], "tags": {}, "state": "NEW", "span": span, "price": 0});
    assert_eq!(rows(&read.batches), json!([sparse_row, full_row]));
}

#[tokio::test]
async fn a_record_that_is_cut_or_changed_anywhere_spoils_no_neighbour() {
    let (schema, body, row) = nested();
    let mut random = fastrand::Rng::with_seed(24);
    let mut spoiled: Vec<_> = (0..body.len())
        .map(|length| body[..length].to_vec())
        .collect();
    let cut = spoiled.len();
    for _ in 0..1000 {
        let mut changed = body.clone();
        changed[random.usize(..body.len())] = random.u8(..);
        // Even a change that is valid must then be refused, at the very end.
        changed.extend([0xff; 40]);
        spoiled.push(changed);
    }
    let bodies: Vec<_> = spoiled
        .into_iter()
        .flat_map(|bad| [bad, body.clone()])
        .collect();
    let read = convert(Format::Avro, &schema, &bodies).await.unwrap();
    assert_eq!(read.bad_records.len(), cut + 1000);
    assert_eq!(rows(&read.batches), Value::from(vec![row; cut + 1000]));
}

#[tokio::test]
async fn a_value_that_would_change_or_that_only_claims_a_length_is_refused_with_its_cause() {
    let symbols = json!({"type": "enum", "name": "E", "symbols": ["A"]});
    let schema = record(&[(
        "v",
        json!(["int", "string", "boolean", decimal(2, 0), symbols, {"type": "array", "items": "null"}, {"type": "map", "values": "null"}]),
    )]);
    let branch = |index, parts: &[Vec<u8>]| [long(index), parts.concat()].concat();
    let cases = [
        (branch(0, &[long(1 << 31)]), "too large for an int"),
        (branch(0, &[vec![0xff; 9], vec![2]]), "more than 64 bits"),
        (branch(0, &[long(1), vec![0]]), "1 bytes are left over"),
        (branch(0, &[]), "cut short"),
        (branch(1, &[long(1 << 40)]), "claims a length"),
        (branch(1, &[long(-1)]), "claims a length"),
        (branch(1, &[bytes([0xc3])]), "not UTF-8"),
        (branch(2, &[vec![2]]), "not a boolean"),
        (branch(3, &[bytes([100])]), "more than its 2 digits"),
        (
            branch(3, &[bytes([&[1_u8][..], &[0; 16]].concat())]),
            "more than its 2 digits",
        ),
        (branch(4, &[long(1)]), "no symbol number 1"),
        (branch(5, &[long(i64::MAX)]), "would take more than"),
        (
            branch(6, &[long(2), bytes("k"), bytes("k"), long(0)]),
            "twice",
        ),
        (
            branch(7, &[]),
            "field \"v\": the schema has no branch number 7",
        ),
    ];
    let mut bodies: Vec<_> = cases.iter().map(|case| case.0.clone()).collect();
    bodies.push(branch(0, &[long(i32::MIN.into())]));
    bodies.push(branch(3, &[bytes([&[0xff_u8; 20][..], &[0x9d]].concat())]));
    bodies.push(branch(5, &[long(2), long(0)]));
    let read = convert(Format::Avro, &schema.to_string(), &bodies)
        .await
        .unwrap();
    assert_causes(&read, &cases.map(|case| case.1));
    let expected =
        json!([{"v": {"int": i32::MIN}}, {"v": {"bytes": -99}}, {"v": {"array": [null, null]}}]);
    assert_eq!(rows(&read.batches), expected);
}

#[test]
fn a_schema_that_columns_cannot_hold_is_refused_by_its_cause() {
    let mut doubling = json!("long");
    for level in 0..20 {
        let earlier = if level == 0 {
            "long".to_owned()
        } else {
            format!("L{}", level - 1)
        };
        let fields = json!([{"name": "a", "type": doubling}, {"name": "b", "type": earlier}]);
        doubling = json!({"type": "record", "name": format!("L{level}"), "fields": fields});
    }
    for (schema, cause) in [
        (
            record(&[("next", json!(["null", "Row"]))]),
            "contains itself",
        ),
        (record(&[("huge", decimal(77, 0))]), "77 digits"),
        (doubling, "more than 10000 fields"),
    ] {
        let error = Columns::json(&schema.to_string()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_value_that_is_no_record_is_one_column() {
    let read = convert(Format::Avro, "\"string\"", &[bytes("a")])
        .await
        .unwrap();
    assert_eq!(rows(&read.batches), json!([{"value": "a"}]));
}

#[tokio::test]
async fn json_gets_the_columns_of_a_schema_file_and_loses_no_field() {
    let schema = record(&[("id", json!("long")), ("note", json!(["null", "string"]))]);
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("row.avsc");
    std::fs::write(&path, format!("\u{feff}{schema:#}\r\n")).unwrap();
    let values = [
        r#"{"note": "a", "id": 9007199254740993}"#,
        r#"{"id": 1, "note": null, "extra": 2}"#,
        r#"{"id": 1.5, "note": null}"#,
        r#"{"id": 2, "note": null}"#,
    ];
    let reader = open(
        values.map(Record::new).into(),
        Columns::json_from_file(&path).unwrap(),
    )
    .await;
    let read = drain(reader.keep_bad_records(true)).await.unwrap();
    assert_causes(&read, &["extra", "id"]);
    assert_eq!(
        rows(&read.batches),
        json!([{"id": 9_007_199_254_740_993_i64, "note": "a"}, {"id": 2}])
    );
}
