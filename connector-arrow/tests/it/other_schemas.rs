//! Protobuf and JSON Schema as columns.

use connector_arrow::{Columns, base::Record, schema::Format};
use connector_testing::unique_name;
use serde_json::json;

use crate::support::{assert_causes, convert, drain, open, register, registry, rows};

const PROTO: &str = r#"
syntax = "proto3";
package shop;
import "google/protobuf/timestamp.proto";
message Order {
  enum State { NEW = 0; PAID = 1; }
  uint64 id = 1;
  State state = 2;
  google.protobuf.Timestamp placed = 3;
  repeated Line lines = 4;
  map<string, int32> counts = 5;
  Order parent = 6;
  oneof payer { string card = 7; bool cash = 8; }
}
message Line { string sku = 1; }
"#;

/// A Protobuf field that has a length.
fn field(number: u8, contents: &[u8]) -> Vec<u8> {
    [&[number << 3 | 2, contents.len() as u8][..], contents].concat()
}

#[tokio::test]
async fn protobuf_keeps_its_types_and_refuses_a_field_with_no_column() {
    let order = [
        [&[0x08_u8][..], &[0xff; 9], &[1]].concat(),
        vec![0x10, 1],
        field(3, &[0x08, 1, 0x10, 2]),
        field(4, &field(1, b"pear")),
        field(5, &[field(1, b"k"), vec![0x10, 3]].concat()),
        field(6, &[0x08, 7]),
        vec![0x40, 0],
    ]
    .concat();
    let bodies = [
        [&[0][..], &order].concat(),
        [&[0][..], &order[..order.len() - 1]].concat(),
        [vec![0], field(4, &[0x48, 1])].concat(),
        vec![0, 0x10, 9],
        [vec![2, 2], field(1, b"fig")].concat(),
    ];
    let read = convert(Format::Protobuf, PROTO, &bodies).await.unwrap();
    assert_causes(
        &read,
        &[
            "not the schema's message",
            "field \"lines\": it has field number 9",
        ],
    );
    let full = json!({
        "id": u64::MAX,
        "state": "PAID",
        "placed": "1970-01-01T00:00:01.000000002Z",
        "lines": [{"sku": "pear"}],
        "counts": {"k": 3},
        "parent": "0807",
        "cash": false,
    });
    let bare = json!({"id": 0, "state": "9", "lines": [], "counts": {}});
    assert_eq!(rows(&read.batches), json!([full, bare, {"sku": "fig"}]));
}

#[tokio::test]
async fn json_schema_keeps_what_it_does_not_describe_as_text() {
    let schema = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "type": "object",
        "required": ["id"],
        "properties": {
            "id": {"type": "integer"},
            "at": {"type": "string", "format": "date-time"},
            "price": {"oneOf": [{"type": "null"}, {"type": "number"}]},
            "lines": {"type": "array", "items": {"$ref": "#/definitions/line"}},
            "free": {},
            "parent": {"$ref": "#"},
        },
        "definitions": {"line": {
            "type": "object",
            "additionalProperties": false,
            "properties": {"sku": {"type": ["string", "null"]}},
        }},
    });
    let values = [
        r#"{"id": 1.0, "at": "2025-01-01T01:00:00+01:00", "price": 0.10000000000000001, "lines": [{"sku": "a\n"}],
            "free": [1e400], "parent": {"id":0}, "more": 12345678901234567890123}"#,
        r#"{"id": 9223372036854775808}"#,
        r#"{"id": 1, "price": 9007199254740993}"#,
        r#"{"id": 1, "lines": [{"sku": "a"}, {"size": 2}]}"#,
        r#"{"id": 1, "id": 2}"#,
        r#"{"price": 1}"#,
        r#"{"id": 1} 2"#,
        r#"{"id": 2, "price": null}"#,
        r#"{"id": 1e3, "price": 5.960464477539063e-08}"#,
    ];
    let frame = register(&unique_name("subject"), Format::Json, &schema.to_string()).await;
    let records = values.map(|value| Record::new([&frame[..], value.as_bytes()].concat()));
    let reader = open(records.into(), Columns::registry(&registry())).await;
    let read = drain(reader.keep_bad_records(true)).await.unwrap();
    assert_causes(
        &read,
        &[
            "64 bits", "a double", "\"size\"", "twice", "missing", "trailing",
        ],
    );
    let full = json!({
        "id": 1,
        "at": "2025-01-01T00:00:00Z",
        "price": 0.1,
        "lines": [{"sku": "a\n"}],
        "free": "[1e400]",
        "parent": "{\"id\":0}",
        "_others": "{\"more\":12345678901234567890123}",
    });
    assert_eq!(
        rows(&read.batches),
        json!([full, {"id": 2}, {"id": 1000, "price": 2_f64.powi(-24)}])
    );
}

#[tokio::test]
async fn a_time_is_kept_in_the_unit_that_holds_it_and_refused_in_the_other() {
    let schema = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "type": "string",
        "format": "date-time",
    });
    let frame = register(&unique_name("subject"), Format::Json, &schema.to_string()).await;
    let times = ["9999-12-31T23:59:59Z", "2025-01-01T00:00:00.000000001Z"];
    let records =
        times.map(|time| Record::new([&frame[..], format!("{time:?}").as_bytes()].concat()));
    for (is_micro, kept) in [(true, times[0]), (false, times[1])] {
        let columns = Columns::registry(&registry()).microsecond_times(is_micro);
        let reader = open(records.to_vec(), columns).await;
        let read = drain(reader.keep_bad_records(true)).await.unwrap();
        assert_causes(&read, &["microsecond_times"]);
        assert_eq!(rows(&read.batches), json!([{"value": kept}]));
    }
}
