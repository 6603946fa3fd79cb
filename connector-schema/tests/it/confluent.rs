//! Confluent's serializers and ours read each other's values, through the real registry.

use connector_base::{Record, decode::Decoder};
use connector_schema::{Definition, Encoder, Format, Protobuf, ToJson, Typed, prost};
use connector_testing::{SchemaRegistry, unique_name};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    apicurio, assert_bad, decode, decode_one,
    peer::{self, hex},
    text,
};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Order {
    customer: String,
    cents: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
}

fn order(customer: &str, cents: i64, note: Option<&str>) -> Order {
    Order {
        customer: customer.to_owned(),
        cents,
        note: note.map(str::to_owned),
    }
}

fn as_json(records: &[Record]) -> Vec<Value> {
    records
        .iter()
        .map(|record| record.json().unwrap())
        .collect()
}

#[tokio::test]
async fn avro_of_two_versions_is_read_both_ways() {
    let url = SchemaRegistry::shared().url();
    let registry = apicurio();
    let topic = unique_name("orders");
    let first = json!({"type": "record", "name": "Order", "fields": [
        {"name": "customer", "type": "string"},
        {"name": "cents", "type": "int"},
    ]});
    let second = json!({"type": "record", "name": "Order", "fields": [
        {"name": "note", "type": ["null", "string"], "default": null},
        {"name": "cents", "type": "long"},
        {"name": "customer", "type": "string"},
    ]});
    let key = json!({"type": "record", "name": "Key", "fields": [{"name": "id", "type": "long"}]});
    let orders = [order("ada", -1, None), order("böb", i64::MAX, Some("gift"))];
    let write = |schema: &Value, value: &Order| json!({"call": "write_avro", "registry": url, "topic": topic, "schema": schema, "values": [value]});
    let [old, new, keys] = peer::call([
        write(&first, &orders[0]),
        write(&second, &orders[1]),
        json!({"call": "write_avro", "registry": url, "topic": topic, "schema": key, "values": [{"id": 7}], "is_key": true}),
    ]);
    let theirs = peer::records(&[&old, &new]);
    assert_eq!(
        decode(&Typed::<Order>::new(&registry), &theirs).await,
        orders
    );
    let json = decode(&ToJson::new(&registry), &theirs).await;
    assert_eq!(
        text(&json[1]),
        r#"{"note":"gift","cents":9223372036854775807,"customer":"böb"}"#
    );

    let keyed = theirs[0].clone().with_key(peer::from_hex(&keys[0]));
    let both = Typed::<Order>::new(&registry).with_key(Typed::<Value>::new(&registry));
    let (key, value) = decode_one(&both, keyed).await.unwrap();
    assert_eq!(key, json!({"id": 7}));
    assert_eq!(value, orders[0]);

    let subject = format!("{topic}-value");
    let older = Encoder::new(registry.version(&subject, 1).await.unwrap());
    let latest = Encoder::new(registry.latest(&subject).await.unwrap());
    let ours = [
        older.encode(&orders[0]).unwrap(),
        latest.encode(&orders[1]).unwrap(),
    ];
    assert_eq!(ours.clone().map(Record::new), theirs[..]);
    let values = ours.each_ref().map(hex);
    let [read] = peer::call([
        json!({"call": "read_avro", "registry": url, "topic": topic, "schema": second, "values": values}),
    ]);
    assert_eq!(
        read,
        json!([{"customer": "ada", "cents": -1, "note": null}, orders[1]])
    );
}

#[tokio::test]
async fn confluent_reads_the_times_decimals_and_references_of_avro_that_we_register() {
    let url = SchemaRegistry::shared().url();
    let registry = apicurio();
    let topic = unique_name("sales");
    let price = json!({"type": "record", "name": "shop.Price", "doc": topic, "fields": [
        {"name": "net", "type": {"type": "bytes", "logicalType": "decimal", "precision": 25, "scale": 2}},
    ]});
    let sale = json!({"type": "record", "name": "shop.Sale", "doc": topic, "fields": [
        {"name": "price", "type": "shop.Price"},
        {"name": "day", "type": {"type": "int", "logicalType": "date"}},
        {"name": "at", "type": {"type": "long", "logicalType": "timestamp-micros"}},
    ]});
    let price_subject = format!("{topic}-price");
    let price = Definition::new(Format::Avro, price.to_string());
    registry.register(&price_subject, &price).await.unwrap();
    let sale =
        Definition::new(Format::Avro, sale.to_string()).reference("shop.Price", price_subject, 1);
    let schema = registry.register(&format!("{topic}-value"), &sale).await;
    let json = r#"{"price":{"net":-12345678901234567890123.45},"day":"2025-02-28","at":"2025-01-01T01:00:00.000001+01:00"}"#;
    let value = Encoder::new(schema.unwrap())
        .encode_json(json.as_bytes())
        .unwrap();
    let [read] = peer::call([
        json!({"call": "read_avro", "registry": url, "topic": topic, "values": [hex(&value)]}),
    ]);
    let price = json!({"net": "-12345678901234567890123.45"});
    assert_eq!(
        read,
        json!([{"price": price, "day": "2025-02-28", "at": "2025-01-01 00:00:00.000001+00:00"}])
    );
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(prost_path = "connector_schema::prost")]
struct ProtoOrder {
    #[prost(string, tag = "1")]
    customer: String,
    #[prost(message, optional, tag = "2")]
    price: Option<Money>,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(prost_path = "connector_schema::prost")]
struct Money {
    #[prost(int64, tag = "1")]
    cents: i64,
}

fn proto_order(customer: &str, cents: Option<i64>) -> ProtoOrder {
    ProtoOrder {
        customer: customer.to_owned(),
        price: cents.map(|cents| Money { cents }),
    }
}

#[tokio::test]
async fn protobuf_of_two_versions_is_read_both_ways() {
    let url = SchemaRegistry::shared().url();
    let registry = apicurio();
    let topic = unique_name("orders");
    let money_file = format!("{topic}.proto");
    let head = r#"syntax = "proto3"; package shop;"#;
    let first = json!({"order.proto": format!("{head} message Order {{ string customer = 1; }}")});
    let second = json!({
        (money_file.as_str()): format!("{head} message Money {{ int64 cents = 1; }}"),
        "order.proto": format!(
            r#"{head} import "{money_file}"; import "google/protobuf/timestamp.proto";
            message Refund {{ string reason = 1; }}
            message Order {{ string customer = 1; Money price = 2; google.protobuf.Timestamp placed_at = 3; }}"#
        ),
    });
    let request = |call: &str, files: &Value, message: &str, values: Value| json!({"call": call, "registry": url, "topic": topic, "files": files, "message": message, "values": values});
    let full = json!({"customer": "bob", "price": {"cents": i64::MIN}, "placed_at": "2025-01-01T00:00:00Z"});
    let [old, new, refund] = peer::call([
        request(
            "write_protobuf",
            &first,
            "shop.Order",
            json!([{"customer": "ada"}]),
        ),
        request("write_protobuf", &second, "shop.Order", json!([full])),
        request(
            "write_protobuf",
            &second,
            "shop.Refund",
            json!([{"reason": "late"}]),
        ),
    ]);
    let theirs = peer::records(&[&old, &new]);
    let orders = [proto_order("ada", None), proto_order("bob", Some(i64::MIN))];
    let decoder = Protobuf::<ProtoOrder>::new(&registry, "shop.Order");
    assert_eq!(decode(&decoder, &theirs).await, orders);
    let refund = peer::records(&[&refund]).remove(0);
    assert_bad(decode_one(&decoder, refund).await, "is a shop.Refund");
    let expected = [json!({"customer": "ada"}), full.clone()];
    let json = decode(
        &ToJson::new(&registry).time_field("placed_at"),
        &theirs[1..],
    )
    .await;
    assert_eq!(as_json(&json), expected[1..]);
    assert_eq!(json[0].timestamp(), "2025-01-01".parse().ok());
    assert_eq!(
        decode(&Typed::<Value>::new(&registry), &theirs).await,
        expected
    );

    let subject = format!("{topic}-value");
    let older = Encoder::new(registry.version(&subject, 1).await.unwrap());
    let latest = Encoder::new(registry.latest(&subject).await.unwrap());
    let latest = latest.message("shop.Order").unwrap();
    assert_bad(older.encode_message(&orders[1]), "has a field 2");
    let ours = [
        older.encode_message(&orders[0]).unwrap(),
        latest.encode_message(&orders[1]).unwrap(),
        latest.encode(&full).unwrap(),
    ];
    assert_eq!(Some(&ours[2]), theirs[1].value());

    // This one is ours from the start. Apicurio can give it only as text, which Python can't take.
    let own = Definition::new(Format::Protobuf, first["order.proto"].as_str().unwrap());
    let own = registry
        .register(&format!("{topic}-own"), &own)
        .await
        .unwrap();
    let own = Encoder::new(own).encode_message(&orders[0]).unwrap();
    let mut read_own = request("read_protobuf", &second, "shop.Order", json!([hex(&own)]));
    read_own["registry"] = Value::Null;

    let values = json!(ours.each_ref().map(hex));
    let [read, read_own] = peer::call([
        request("read_protobuf", &second, "shop.Order", values),
        read_own,
    ]);
    let price = json!({"cents": i64::MIN.to_string()});
    let placed = json!({"customer": "bob", "price": price, "placed_at": "2025-01-01T00:00:00Z"});
    assert_eq!(
        read,
        json!([{"customer": "ada"}, {"customer": "bob", "price": price}, placed])
    );
    assert_eq!(read_own, json!([{"customer": "ada"}]));
}

#[tokio::test]
async fn json_under_a_schema_is_read_both_ways() {
    let url = SchemaRegistry::shared().url();
    let registry = apicurio();
    let topic = unique_name("orders");
    let schema = json!({"$schema": "http://json-schema.org/draft-07/schema#", "title": "Order", "required": ["cents"]});
    let sent = order("ada", 3, Some("gift"));
    let [theirs] = peer::call([
        json!({"call": "write_json", "registry": url, "topic": topic, "schema": schema, "values": [sent]}),
    ]);
    let theirs = peer::records(&[&theirs]).remove(0);
    assert_eq!(
        decode_one(&Typed::<Order>::new(&registry), theirs)
            .await
            .unwrap(),
        sent
    );

    let encoder = Encoder::new(registry.latest(&format!("{topic}-value")).await.unwrap());
    let ours = hex(&encoder.encode(&sent).unwrap());
    let [read] = peer::call([
        json!({"call": "read_json", "registry": url, "topic": topic, "values": [ours]}),
    ]);
    assert_eq!(read, json!([sent]));
}
