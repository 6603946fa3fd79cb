//! Avro's bytes, its JSON form, and values that are damaged.

use apache_avro::types::Value as Theirs;
use connector_base::ErrorKind;
use connector_schema::Schema;
use serde_json::{Value, json};

use crate::{assert_bad, assert_error, body_of, json_of};

fn schema(definition: Value) -> Schema {
    Schema::avro(&definition.to_string()).unwrap()
}

fn logical(base: &str, name: &str) -> Value {
    json!({"type": base, "logicalType": name})
}

fn decimal(precision: u32, scale: u32) -> Value {
    json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale})
}

fn fixed_decimal(size: u32) -> Value {
    json!({"type": "fixed", "name": "D", "size": size, "logicalType": "decimal", "precision": 4})
}

fn linked_list() -> Value {
    json!({"type": "record", "name": "Link", "fields": [{"name": "next", "type": ["null", "Link"]}]})
}

fn everything() -> Value {
    json!({"type": "record", "name": "All", "namespace": "shop", "fields": [
        {"name": "flag", "type": "boolean"},
        {"name": "count", "type": "int"},
        {"name": "ratio", "type": "double"},
        {"name": "name", "type": ["null", "string"]},
        {"name": "raw", "type": "bytes"},
        {"name": "state", "type": {"type": "enum", "name": "State", "symbols": ["NEW", "PAID"]}},
        {"name": "earlier", "type": {"type": "array", "items": "shop.State"}},
        {"name": "tags", "type": {"type": "map", "values": "long"}},
        {"name": "list", "type": linked_list()},
    ]})
}

const EVERYTHING: &str = r#"{"flag":true,"count":-70,"ratio":0.1,"name":"é\n\"","raw":"AP8=","state":"PAID","earlier":["NEW","PAID"],"tags":{"a":9007199254740993},"list":{"next":{"next":null}}}"#;

#[test]
fn apaches_library_writes_the_same_bytes() {
    let field = |name: &str, value: Theirs| (name.to_owned(), value);
    let link = |index: u32, next: Theirs| {
        Theirs::Record(vec![field("next", Theirs::Union(index, Box::new(next)))])
    };
    let state = |index: u32, symbol: &str| Theirs::Enum(index, symbol.to_owned());
    let name = Theirs::String("é\n\"".to_owned());
    let tag = field("a", Theirs::Long(9_007_199_254_740_993));
    let value = Theirs::Record(vec![
        field("flag", Theirs::Boolean(true)),
        field("count", Theirs::Int(-70)),
        field("ratio", Theirs::Double(0.1)),
        field("name", Theirs::Union(1, Box::new(name))),
        field("raw", Theirs::Bytes(vec![0, 255])),
        field("state", state(1, "PAID")),
        field(
            "earlier",
            Theirs::Array(vec![state(0, "NEW"), state(1, "PAID")]),
        ),
        field("tags", Theirs::Map([tag].into())),
        field("list", link(1, link(0, Theirs::Null))),
    ]);
    let their_schema = apache_avro::Schema::parse_str(&everything().to_string()).unwrap();
    let writer = apache_avro::writer::datum::GenericDatumWriter::builder(&their_schema);
    let theirs = writer.build().unwrap().write_value_to_vec(value).unwrap();

    let ours = schema(everything());
    assert_eq!(body_of(&ours, EVERYTHING).unwrap(), theirs);
    assert_eq!(json_of(&ours, &theirs).unwrap(), EVERYTHING);
}

#[test]
fn times_and_decimals_keep_their_meaning_both_ways() {
    let long = |number: i64| body_of(&schema(json!("long")), &number.to_string()).unwrap();
    for (definition, body, json) in [
        (logical("int", "date"), long(-1), r#""1969-12-31""#),
        (logical("int", "date"), long(2_932_896), r#""9999-12-31""#),
        (
            logical("int", "time-millis"),
            long(61_001),
            r#""00:01:01.001""#,
        ),
        (logical("long", "time-micros"), long(-1), "-1"),
        (
            logical("long", "timestamp-millis"),
            long(1_735_689_600_123),
            r#""2025-01-01T00:00:00.123Z""#,
        ),
        (
            logical("long", "timestamp-micros"),
            long(-1),
            r#""1969-12-31T23:59:59.999999Z""#,
        ),
        (
            logical("long", "timestamp-nanos"),
            long(1),
            r#""1970-01-01T00:00:00.000000001Z""#,
        ),
        (
            logical("long", "local-timestamp-millis"),
            long(1000),
            r#""1970-01-01T00:00:01""#,
        ),
        (
            logical("long", "timestamp-millis"),
            long(i64::MAX),
            "9223372036854775807",
        ),
        (logical("long", "no-such-type"), long(7), "7"),
        (decimal(6, 2), vec![4, 0xfb, 0x32], r#""-12.30""#),
        (decimal(6, 2), vec![4, 0x00, 0x80], r#""1.28""#),
        (decimal(6, 2), vec![2, 0x80], r#""-1.28""#),
        (decimal(6, 3), vec![2, 0], r#""0.000""#),
        (fixed_decimal(3), vec![0xff, 0xff, 0xfe], r#""-2""#),
    ] {
        let schema = schema(definition);
        assert_eq!(json_of(&schema, &body).unwrap(), json);
        assert_eq!(body_of(&schema, json).unwrap(), body, "{json}");
    }
}

#[test]
fn a_number_is_written_if_its_type_holds_all_its_digits() {
    let wide = "123456789012345678901234567890123456789012345.67";
    let quoted_wide = format!("\"{wide}\"");
    for (definition, given, read_back) in [
        (
            json!("long"),
            "-9223372036854775808",
            "-9223372036854775808",
        ),
        (json!("long"), "9007199254740993.0", "9007199254740993"),
        (json!("int"), "12e2", "1200"),
        (json!("float"), "0.1", "0.1"),
        (json!("float"), "0.10000000149011612", "0.1"),
        (json!("float"), "16777216", "16777216.0"),
        (json!("double"), "0.10000000000000001", "0.1"),
        (json!("double"), "-0", "-0.0"),
        (json!("double"), "5e-324", "5e-324"),
        (json!("double"), r#""-Infinity""#, r#""-Infinity""#),
        (json!("float"), r#""NaN""#, r#""NaN""#),
        (
            json!(["double", "long"]),
            "9007199254740993",
            "9007199254740993",
        ),
        (json!(["float", "double"]), "0.123456789", "0.123456789"),
        (json!(["bytes", "string"]), r#""abc""#, r#""abc""#),
        (decimal(50, 2), wide, &quoted_wide),
        (decimal(3, 1), "1.50", r#""1.5""#),
        (
            logical("long", "timestamp-millis"),
            "1000",
            r#""1970-01-01T00:00:01Z""#,
        ),
        (
            logical("long", "timestamp-millis"),
            r#""1970-01-01T01:00:00+01:00""#,
            r#""1970-01-01T00:00:00Z""#,
        ),
    ] {
        let schema = schema(definition);
        let body = body_of(&schema, given).unwrap();
        assert_eq!(json_of(&schema, &body).unwrap(), read_back);
    }
}

#[test]
fn a_number_that_would_change_is_refused() {
    for (definition, given) in [
        (json!("int"), "2147483648"),
        (json!("long"), "9223372036854775808"),
        (json!("long"), "1.5"),
        (json!("long"), "1e999999999"),
        (json!("long"), r#""1""#),
        (json!("float"), "16777217"),
        (json!("float"), "0.123456789"),
        (json!("float"), "1e39"),
        (json!("double"), "9007199254740993"),
        (json!("double"), "1e400"),
        (json!("double"), "1e-400"),
        (json!(["null", "int"]), "0.5"),
        (decimal(4, 2), "1.005"),
        (decimal(4, 2), "100"),
        (fixed_decimal(1), "128"),
        (
            logical("long", "timestamp-millis"),
            r#""2025-01-01T00:00:00.0001Z""#,
        ),
        (
            logical("long", "local-timestamp-millis"),
            r#""2025-01-01T00:00:00+01:00""#,
        ),
        (logical("int", "date"), r#""2025-01-01T12:00:00""#),
    ] {
        assert_bad(body_of(&schema(definition), given), "can't hold");
    }
}

#[test]
fn a_field_is_never_dropped_and_a_missing_one_needs_a_default_or_null() {
    let order = schema(json!({"type": "record", "name": "Order", "fields": [
        {"name": "id", "type": "long"},
        {"name": "note", "type": ["null", "string"]},
        {"name": "tag", "type": "bytes", "default": "\u{ff}"},
        {"name": "rate", "type": ["float", "null"], "default": 0.123456789},
    ]}));
    let filled = json_of(&order, &body_of(&order, r#"{"id":1}"#).unwrap()).unwrap();
    assert_eq!(
        filled,
        r#"{"id":1,"note":null,"tag":"/w==","rate":0.12345679}"#
    );
    assert_bad(
        body_of(&order, r#"{"id":1,"idd":2}"#),
        r#"has no field "idd""#,
    );
    assert_bad(body_of(&order, r#"{"id":1,"id":2}"#), "given twice");
    assert_bad(body_of(&order, "{}"), r#"field "id": it is missing"#);
    assert_bad(body_of(&order, r#"{"id":1} x"#), "isn't JSON");
}

#[test]
fn a_body_that_is_cut_anywhere_or_goes_on_is_refused() {
    let schema = schema(everything());
    let mut body = body_of(&schema, EVERYTHING).unwrap();
    for end in 0..body.len() {
        assert_bad(schema.check(&body[..end]), "cut off");
        assert_bad(json_of(&schema, &body[..end]), "cut off");
    }
    body.extend([0, 0]);
    assert_bad(schema.check(&body), "2 bytes are left over");
    assert_bad(json_of(&schema, &body), "2 bytes are left over");
}

#[test]
fn a_length_that_is_only_claimed_is_refused() {
    let huge = body_of(&schema(json!("long")), "1000000000000000").unwrap();
    let array = |items: Value| json!({"type": "array", "items": items});
    for (definition, body, cause) in [
        (json!("string"), &huge[..], "claims 1000000000000000 bytes"),
        (json!("bytes"), &[1], "claims -1 bytes"),
        (array(json!("long")), &huge, "claims 1000000000000000 items"),
        (array(json!("null")), &huge, "claims 1000000000000000 items"),
        (array(json!("long")), &[1, 4, 2, 0], "don't take the bytes"),
        (json!("string"), &[2, 0xff], "isn't UTF-8"),
        (json!("boolean"), &[2], "a boolean is the byte 2"),
        (json!("int"), &huge, "too large for an int"),
        (json!("long"), &[0xff; 11], "more than 64 bits"),
        (json!(["null", "int"]), &[4], "the index 2"),
    ] {
        let schema = schema(definition);
        assert_bad(schema.check(body), cause);
        assert_bad(json_of(&schema, body), cause);
    }
    let with_size = json_of(&schema(array(json!("long"))), &[1, 2, 2, 2, 4, 0]);
    assert_eq!(with_size.unwrap(), "[1,2]");

    // Each block claims 8,191 nulls, which take no bytes.
    let nulls = schema(array(json!("null")));
    let blocks = |count: usize| [[0xfe, 0x7f].repeat(count), vec![0]].concat();
    nulls.check(&blocks(8)).unwrap();
    assert_bad(nulls.check(&blocks(9)), "claims 8191 items");
}

#[test]
fn nesting_is_taken_up_to_the_limit_and_refused_past_it() {
    let list = schema(linked_list());
    let body = |links: usize| [vec![2; links - 1], vec![0]].concat();
    let json = json_of(&list, &body(100)).unwrap();
    assert_eq!(body_of(&list, &json).unwrap(), body(100));
    for links in [101, 1_000_000] {
        assert_error(list.check(&body(links)), ErrorKind::TooLarge, "100 deep");
        assert_error(
            json_of(&list, &body(links)),
            ErrorKind::TooLarge,
            "100 deep",
        );
    }
    let deep = format!("{}null{}", r#"{"next":"#.repeat(2000), "}".repeat(2000));
    assert_error(body_of(&list, &deep), ErrorKind::TooLarge, "100 deep");
}

#[test]
fn nested_unions_cannot_make_writing_take_for_ever() {
    let inner =
        json!({"type": "record", "name": "B", "fields": [{"name": "x", "type": ["A", "B"]}]});
    let either = schema(
        json!({"type": "record", "name": "A", "fields": [{"name": "x", "type": ["A", inner]}]}),
    );
    let json = format!("{}1{}", r#"{"x":"#.repeat(60), "}".repeat(60));
    assert_error(
        body_of(&either, &json),
        ErrorKind::TooLarge,
        "too many tries",
    );
}

#[test]
fn a_damaged_body_is_refused_by_every_walk_or_survives_a_round_trip() {
    let schema = schema(everything());
    let whole = body_of(&schema, EVERYTHING).unwrap();
    let mut random = fastrand::Rng::with_seed(24);
    let mut accepted = 0;
    for _ in 0..5000 {
        let mut body = whole.clone();
        let at = random.usize(..body.len());
        match random.u8(..3) {
            0 => body[at] = random.u8(..),
            1 => body.insert(at, random.u8(..)),
            _ => drop(body.remove(at)),
        }
        let json = json_of(&schema, &body);
        assert_eq!(schema.check(&body).is_ok(), json.is_ok(), "{body:?}");
        if let Ok(json) = json {
            accepted += 1;
            assert_eq!(
                json_of(&schema, &body_of(&schema, &json).unwrap()).unwrap(),
                json
            );
        }
    }
    assert!((300..4000).contains(&accepted), "{accepted}");
}

#[test]
fn a_wrong_schema_is_refused_with_its_fault() {
    for (text, fault) in [
        ("{", "isn't JSON"),
        (r#""Missing""#, "isn't defined"),
        (r#"{"type":"record","name":"A"}"#, r#"no "fields""#),
        (r#"["null",["int"]]"#, "branch of another"),
        (r#"{"type":"fixed","name":"F","size":-1}"#, "malformed"),
    ] {
        assert_error(Schema::avro(text), ErrorKind::Config, fault);
    }
    Schema::avro("\u{feff}\"long\"\r\n").unwrap();
}
