//! Protobuf's indexes, its JSON form, and values that are damaged.

use connector_base::ErrorKind;
use connector_schema::{Encoder, Format, Schema, prost::encode_length_delimiter};

use crate::{assert_bad, assert_error, body_of, json_of};

fn schema(content: &str) -> Schema {
    let text = format!(r#"syntax = "proto3"; package shop; {content}"#);
    Schema::new(Format::Protobuf, &text).unwrap()
}

fn numbers() -> Schema {
    schema(
        r#"import "google/protobuf/struct.proto"; import "google/protobuf/wrappers.proto";
        message Numbers {
            int64 big_count = 1;
            float ratio = 2;
            map<string, double> rates = 3;
            google.protobuf.DoubleValue limit = 4;
            google.protobuf.Struct free = 5;
            repeated Numbers more = 6;
        }"#,
    )
}

/// `content` as the length-delimited field of this `number`.
fn field(number: u8, content: &[u8]) -> Vec<u8> {
    let mut bytes = vec![(number << 3) | 2];
    encode_length_delimiter(content.len(), &mut bytes).unwrap();
    bytes.extend(content);
    bytes
}

#[test]
fn json_keeps_names_defaults_and_every_digit() {
    let json = r#"{"big_count":9007199254740993,"ratio":0.1,"rates":{"a":"NaN"},"limit":2.5,"more":[{"big_count":0,"ratio":0.0,"rates":{},"more":[]}]}"#;
    let numbers = numbers();
    assert_eq!(
        json_of(&numbers, &body_of(&numbers, json).unwrap()).unwrap(),
        json
    );
    assert_eq!(body_of(&numbers, r#"{"bigCount":"3"}"#).unwrap(), [0, 8, 3]);
    assert_eq!(
        body_of(&numbers, r#"{"big_count":3.0}"#).unwrap(),
        [0, 8, 3]
    );
}

#[test]
fn json_that_would_be_changed_or_dropped_is_refused() {
    let numbers = numbers();
    for json in [
        r#"{"big_count":9007199254740993.0}"#,
        r#"{"big_count":-9223372036854775809}"#,
        r#"{"ratio":16777217}"#,
        r#"{"rates":{"a":9007199254740993}}"#,
        r#"{"limit":9007199254740993}"#,
        r#"{"free":{"a":[9007199254740993]}}"#,
        r#"{"more":[{"ratio":0.123456789}]}"#,
    ] {
        assert_bad(body_of(&numbers, json), "can't hold");
    }
    assert_bad(body_of(&numbers, r#"{"other":1}"#), "other");
}

#[test]
fn a_damaged_body_is_refused_with_its_cause() {
    let numbers = numbers();
    let wrapped_nan = field(4, &[&[9][..], &f64::NAN.to_le_bytes()].concat());
    for (body, cause) in [
        (vec![], "indexes are cut off"),
        (vec![1], "negative"),
        (vec![2, 8], "no message"),
        (vec![0xfe, 0xff, 0xff, 0xff, 0x0f, 0], "indexes are cut off"),
        (vec![0, 8], "cut off or damaged"),
        (
            vec![0, 50, 0xff, 0xff, 0xff, 0xff, 0x07],
            "cut off or damaged",
        ),
        (vec![0, 8, 1, 72, 1], "has a field 9"),
        (vec![0, 50, 2, 72, 1], "has a field 9"),
        ([vec![0], wrapped_nan].concat(), "would be null"),
    ] {
        assert_bad(numbers.check(&body), cause);
        assert_bad(json_of(&numbers, &body), cause);
    }
}

#[test]
fn deep_nesting_is_refused_also_through_any() {
    let nested = |depth: usize| {
        let message = (0..depth).fold(Vec::new(), |inner, _| field(6, &inner));
        [vec![0], message].concat()
    };
    json_of(&numbers(), &nested(90)).unwrap();
    assert_bad(json_of(&numbers(), &nested(5000)), "recursion limit");

    let wrapper = schema(
        r#"import "google/protobuf/any.proto"; message Box { google.protobuf.Any inner = 1; }"#,
    );
    let boxed = |depth: usize| {
        let any =
            |inner: &[u8]| [field(1, b"type.googleapis.com/shop.Box"), field(2, inner)].concat();
        let message = (0..depth).fold(Vec::new(), |inner, _| field(1, &any(&inner)));
        [vec![0], message].concat()
    };
    assert!(json_of(&wrapper, &boxed(3)).unwrap().contains("@type"));
    assert_error(json_of(&wrapper, &boxed(3000)), ErrorKind::TooLarge, "deep");
}

#[test]
fn the_indexes_lead_to_any_message_of_the_file() {
    let file =
        schema("message A {} message B {} message C { int32 c = 1; message D { int32 d = 1; } }");
    let write = |name: &str, json: &str| {
        let encoder = Encoder::new(file.clone()).message(name).unwrap();
        encoder.encode_json(json.as_bytes()).unwrap().to_vec()
    };
    assert_eq!(write("shop.A", "{}"), [0]);
    assert_eq!(write("shop.C", r#"{"c":1}"#), [2, 4, 8, 1]);
    assert_eq!(write("shop.C.D", r#"{"d":1}"#), [4, 4, 0, 8, 1]);
    assert_eq!(json_of(&file, &[4, 4, 0, 8, 1]).unwrap(), r#"{"d":1}"#);
    assert_error(
        Encoder::new(file).message("C"),
        ErrorKind::Config,
        "with its package",
    );
}

#[test]
fn a_schema_imports_what_confluent_builds_in_and_no_file() {
    let money = schema(
        r#"import "confluent/meta.proto"; import "google/type/money.proto";
        message Sale { google.type.Money price = 1 [(confluent.field_meta) = { doc: "net" }]; }"#,
    );
    assert_eq!(
        body_of(&money, r#"{"price":{"units":2}}"#).unwrap(),
        [0, 10, 2, 16, 2]
    );
    let compile = |text: &str| Schema::new(Format::Protobuf, text);
    assert_error(
        compile(r#"import "Cargo.toml";"#),
        ErrorKind::Config,
        "not found",
    );
    assert_error(
        compile(&"message A {".repeat(100_000)),
        ErrorKind::Config,
        "deep",
    );
}
