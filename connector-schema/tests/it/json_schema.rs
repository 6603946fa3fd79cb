//! JSON under a JSON Schema.

use connector_base::ErrorKind;
use connector_schema::{Encoder, Format, Schema};
use serde_json::{Value, json};

use crate::{assert_bad, assert_error, body_of, json_of};

fn compile(definition: Value) -> connector_base::Result<Schema> {
    Schema::new(Format::Json, &definition.to_string())
}

#[test]
fn what_is_written_must_keep_the_rules_and_keeps_its_digits() {
    let order = compile(json!({"required": ["id"], "properties": {"id": {"minimum": 1}}})).unwrap();
    let exact =
        r#"{"id":123456789012345678901234567890123456789012345,"rate":0.10000000000000000001}"#;
    assert_eq!(body_of(&order, exact).unwrap(), exact.as_bytes());
    assert_bad(body_of(&order, r#"{"id":0}"#), "at '/id'");
    assert_bad(order.validate(b"{}"), "missing properties 'id'");
    let nan = std::collections::BTreeMap::from([("id", f64::NAN)]);
    assert_bad(Encoder::new(order).encode(&nan), "no number for NaN");
}

#[test]
fn what_is_read_must_only_be_json_and_comes_out_on_one_line() {
    let any = compile(json!({"type": "string"})).unwrap();
    assert_eq!(
        json_of(&any, b"{\r\n\"a\\n\": 1.10}\n").unwrap(),
        r#"{"a\n": 1.10}"#
    );
    for body in [&b""[..], b"{\"a\":", b"{} {}", b"\"\xff\""] {
        assert_bad(json_of(&any, body), "isn't JSON");
    }
}

#[test]
fn a_reference_reaches_no_file() {
    let own_file = format!("file://{}/Cargo.toml", env!("CARGO_MANIFEST_DIR"));
    assert_error(
        compile(json!({"$ref": own_file})),
        ErrorKind::Config,
        "among the schema's references",
    );
}
