//! `--schema-registry`, `--decode` and `--encode`, with Confluent's serializers on the other side.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
};

use connector_testing::{Program, Pulsar, SchemaRegistry, eventually_blocking, unique_name};
use rdkafka::Message;
use serde_json::{Value, json};

use crate::{
    harness::{Folder, json_lines},
    kafka::Topic,
};

const PACKAGES: [&str; 2] = [
    "confluent-kafka[avro,json,protobuf]==2.16.2",
    "pulsar-client[avro]==3.13.0",
];

/// A Python program of another crate's tests, by its path in the workspace.
pub fn python(packages: &[&str], path: &str) -> Program {
    let path = format!("{}/../{path}", env!("CARGO_MANIFEST_DIR"));
    Program::python(packages, &std::fs::read_to_string(path).unwrap())
}

/// The reply to each request. They share one start of Python, which is slow.
fn peer<const N: usize>(requests: [Value; N]) -> [Value; N] {
    let program = python(&PACKAGES, "connector-schema/tests/it/programs/peer.py");
    let output = program.run_with_input([""; 0], &serde_json::to_vec(&requests[..]).unwrap());
    let replies = output.lines().rfind(|line| line.starts_with('['));
    let replies: Vec<Value> = serde_json::from_str(replies.unwrap()).unwrap();
    replies.try_into().unwrap()
}

pub fn from_hex(digits: &str) -> Vec<u8> {
    let byte = |at: usize| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
    (0..digits.len()).step_by(2).map(byte).collect()
}

/// The values that the peer has written.
fn values_in(reply: &Value) -> Vec<Vec<u8>> {
    let values = reply.as_array().unwrap().iter();
    values
        .map(|value| from_hex(value.as_str().unwrap()))
        .collect()
}

pub fn registry() -> &'static str {
    SchemaRegistry::shared().url()
}

pub fn order_schema() -> Value {
    let fields = json!([
        {"name": "customer", "type": "string"},
        {"name": "placed", "type": "string"},
        {"name": "cents", "type": "long"},
    ]);
    json!({"type": "record", "name": "Order", "fields": fields})
}

/// An order that was placed `hour` hours into 2025, with its time in a spelling that needs a pattern.
pub fn order(hour: i64) -> Value {
    let placed = format!("01/01/2025-{hour:02}");
    json!({"customer": format!("née-{hour}"), "placed": placed, "cents": (1 << 53) + hour})
}

pub const ORDER_TIME: &str = "--time-field placed --time-format %d/%m/%Y-%H";

/// Registers [`order_schema`] as `NAME-value`, and gives the orders of these hours in Avro.
pub fn avro_orders(name: &str, hours: &[i64]) -> Vec<Vec<u8>> {
    let orders: Vec<_> = hours.iter().copied().map(order).collect();
    let [reply] = peer([json!({
        "call": "write_avro", "registry": registry(), "topic": name,
        "schema": order_schema(), "values": orders,
    })]);
    values_in(&reply)
}

fn payloads(topic: &Topic) -> Vec<Vec<u8>> {
    let messages = topic.read();
    let payloads = messages.iter().map(|message| message.payload().unwrap());
    payloads.map(<[u8]>::to_vec).collect()
}

fn payloads_in_hex(topic: &Topic) -> Vec<String> {
    let hex = |value: Vec<u8>| String::from_iter(value.iter().map(|byte| format!("{byte:02x}")));
    payloads(topic).into_iter().map(hex).collect()
}

#[test]
fn avro_is_merged_by_a_time_in_its_values_as_json_or_unchanged() {
    let topic = Topic::new(2);
    let values = avro_orders(&topic.name, &[0, 1, 2, 3, 4, 5]);
    let partitions = [0, 1, 1, 0, 1, 0];
    topic.write_bytes(partitions.into_iter().zip(values.clone()));
    let folder = Folder::new();
    let copy = |rest: &str| {
        let merge = format!("--until latest --max-drift 0s {ORDER_TIME}");
        let registry = registry();
        let arguments = format!("{} {rest} {merge} --schema-registry {registry}", topic.url);
        folder.run(&format!("copy {arguments}")).success()
    };

    let records = json_lines(&copy("- --decode --key-field customer --format records"));
    assert_eq!(records.len(), 6);
    for (record, hour) in records.iter().zip(0..) {
        let value: Value = serde_json::from_str(record["value"].as_str().unwrap()).unwrap();
        assert_eq!(value, order(hour));
        assert_eq!(record["key"], value["customer"]);
        assert_eq!(record["timestamp"], 1_735_689_600_000 + hour * 3_600_000);
    }

    let merged = Topic::new(1);
    copy(&merged.url);
    assert_eq!(payloads(&merged), values);
}

#[test]
fn protobuf_and_json_schema_are_decoded() {
    let topic = Topic::new(1);
    let proto = "syntax = \"proto3\"; package shop; message Order { string customer = 1; }";
    let schema = json!({
        "$schema": "http://json-schema.org/draft-07/schema#", "title": "Order", "type": "object",
    });
    let replies = peer([
        json!({
            "call": "write_protobuf", "registry": registry(), "topic": unique_name("proto"),
            "files": {"order.proto": proto}, "message": "shop.Order",
            "values": [{"customer": "ada"}],
        }),
        json!({
            "call": "write_json", "registry": registry(), "topic": unique_name("json"),
            "schema": schema, "values": [{"customer": "bob"}],
        }),
    ]);
    let values = replies.iter().flat_map(values_in);
    topic.write_bytes(values.map(|value| (0, value)));
    let copied = Folder::new().run(&format!(
        "copy {} - --until latest --schema-registry {} --decode",
        topic.url,
        registry()
    ));
    assert_eq!(
        json_lines(&copied.success()),
        [json!({"customer": "ada"}), json!({"customer": "bob"})]
    );
}

#[test]
fn with_no_registry_pulsar_is_decoded_by_its_own_schemas() {
    let pulsar = Pulsar::shared();
    let name = format!("{}/{}", pulsar.retaining_namespace(), unique_name("copy"));
    let orders = [json!({"customer": "ada", "cents": 1})];
    peer([json!({
        "call": "write_pulsar", "url": pulsar.url(), "topic": name,
        "kind": "avro", "version": 0, "values": orders,
    })]);
    let copy = format!("copy {}/{name} - --until latest --decode", pulsar.url());
    assert_eq!(json_lines(&Folder::new().run(&copy).success()), orders);
}

#[test]
fn with_no_subject_values_are_encoded_in_a_pulsar_topics_own_schema_and_keep_their_partition() {
    let pulsar = Pulsar::shared();
    let output = crate::pulsar::Topic::new(pulsar, 2);
    let input = Topic::new(2);
    let gift = json!({"note": "gift", "cents": 1_735_689_600, "customer": "ada"});
    let misfit = json!({"cents": "many", "customer": "bob"});
    input.write_bytes([&misfit, &gift].map(|value| (1, value.to_string().into_bytes())));
    let folder = Folder::new();
    let options = "--until latest --keep-partitions --bad-records bad --encode";
    let copy = format!("copy {} {} {options}", input.url, output.url);
    folder.run(&copy).ends(1, &["has no schema"]);

    peer([0, 1].map(|version| {
        json!({
            "call": "write_pulsar", "url": pulsar.url(), "topic": output.name,
            "kind": "avro", "version": version, "values": [],
        })
    }));
    folder.run(&copy).ends(0, &["1 set aside"]);
    let [read] = peer([json!({
        "call": "read_pulsar", "url": pulsar.url(), "topic": format!("{}-partition-1", output.name),
        "kind": "avro", "version": 1, "count": 1,
    })]);
    assert_eq!(read, json!([gift]));

    let options = "--until latest --decode --time-field cents --key-field note --format records";
    let decoded = folder.run(&format!("copy {} - {options}", output.url));
    let records = json_lines(&decoded.success());
    assert_eq!(records.len(), 1);
    assert_eq!(records[0]["key"], "gift");
    assert_eq!(records[0]["timestamp"], 1_735_689_600_000_i64);
}

#[test]
fn a_line_that_is_no_record_is_set_aside_for_that_and_not_for_its_frame() {
    let folder = Folder::new();
    folder.write("in", "no record\n");
    let copy = "copy in - --source-format records --bad-records";
    folder.run(&format!("{copy} plain")).success();
    let decode = "--decode --schema-registry http://127.0.0.1:1";
    folder
        .run(&format!("{copy} decoded {decode}"))
        .ends(0, &["1 set aside"]);
    assert_eq!(folder.read("decoded"), folder.read("plain"));
}

#[test]
fn a_value_that_cant_be_decoded_stops_the_copy_or_is_set_aside() {
    let topic = Topic::new(1);
    let good = avro_orders(&topic.name, &[0, 1]);
    let unknown_id = vec![0, 0x7f, 0, 0, 0, 0];
    let cut = good[0][..good[0].len() - 1].to_vec();
    let values = [good[0].clone(), cut, b"{}".to_vec(), good[1].clone()];
    topic.write_bytes(values.map(|value| (0, value)));
    let folder = Folder::new();
    let decode = format!("- --until latest --schema-registry {} --decode", registry());

    let copy = format!("copy {} {decode} {ORDER_TIME}", topic.url);
    folder
        .run(&copy)
        .ends(1, &["-0: position 1", "--bad-records FILE"]);
    let finished = folder.run(&format!("{copy} --bad-records bad"));
    let finished = finished.ends(0, &["2 set aside"]);
    assert_eq!(json_lines(&finished.stdout), [order(0), order(1)]);
    assert_eq!(json_lines(&folder.read("bad"))[1]["value"], "{}");

    let foreign = Topic::new(1);
    foreign.write_bytes([(0, unknown_id)]);
    let copy = format!("copy {} {decode} --bad-records foreign", foreign.url);
    folder
        .run(&copy)
        .ends(1, &["wrong registry", "--allow-unknown-ids"]);
    assert_eq!(folder.read("foreign"), "");
    folder
        .run(&format!("{copy} --allow-unknown-ids"))
        .ends(0, &["1 set aside"]);
}

#[test]
fn confluent_reads_what_is_encoded_and_a_value_that_doesnt_fit_is_a_bad_record() {
    let topic = Topic::new(1);
    avro_orders(&topic.name, &[0]);
    let folder = Folder::new();
    let mut misfit = order(2);
    misfit["colour"] = "red".into();
    folder.write("misfit", format!("{misfit}\n"));
    folder.write("in", format!("{}\n{misfit}\n{}\n", order(1), order(3)));
    let encode = format!("{} --schema-registry {} --encode", topic.url, registry());
    let subject = format!("{}-value", topic.name);

    folder
        .run(&format!("copy in {encode} no-such-subject"))
        .ends(1, &["no-such-subject"]);
    folder
        .run(&format!("copy misfit {encode} {subject}"))
        .ends(1, &["line 1", "colour", "--bad-records FILE"]);
    let options = "--key-field customer --bad-records bad";
    folder
        .run(&format!("copy in {encode} {subject} {options}"))
        .ends(0, &["1 set aside"]);

    let messages = topic.read();
    assert_eq!(messages[0].key(), Some("née-1".as_bytes()));
    let values = payloads_in_hex(&topic);
    let [read] = peer([json!({
        "call": "read_avro", "registry": registry(), "topic": topic.name, "values": values,
    })]);
    assert_eq!(read, json!([order(1), order(3)]));
}

#[test]
fn the_protobuf_message_that_is_named_is_encoded() {
    let topic = Topic::new(1);
    let proto = "syntax = \"proto3\"; package shop; message Line { int32 count = 1; } \
                 message Order { string customer = 1; }";
    let files = json!({"order.proto": proto});
    peer([json!({
        "call": "write_protobuf", "registry": registry(), "topic": topic.name,
        "files": files, "message": "shop.Order", "values": [{}],
    })]);
    let folder = Folder::new();
    folder.write("in", r#"{"customer":"ada"}"#);
    let copy = format!(
        "copy in {} --schema-registry {} --encode {}-value",
        topic.url,
        registry(),
        topic.name
    );
    folder.run(&copy).ends(1, &["customer"]);
    folder
        .run(&format!("{copy} --encode-message shop.Order"))
        .success();
    let [read] = peer([json!({
        "call": "read_protobuf", "registry": null, "topic": topic.name,
        "files": files, "message": "shop.Order", "values": payloads_in_hex(&topic),
    })]);
    assert_eq!(read, json!([{"customer": "ada"}]));
}

/// Refuses one request as a registry would, and gives its head.
fn refuse_login(listener: &TcpListener) -> String {
    let mut accepted = None;
    eventually_blocking("a request", || {
        accepted = listener.accept().ok();
        accepted.is_some()
    });
    let (mut connection, _) = accepted.unwrap();
    connection.set_nonblocking(false).unwrap();
    let lines = BufReader::new(&connection).lines().map(Result::unwrap);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let reply = "HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";
    connection.write_all(reply.as_bytes()).unwrap();
    head.join("\n")
}

#[test]
fn credentials_reach_the_registry_and_no_message() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let folder = Folder::new();
    folder.write("token", "hunter2\n");
    let encode = "copy - - --format records --verbose --encode s --schema-registry";
    for (login, header) in [
        (
            format!("http://me:hunter2@{address}"),
            "Basic bWU6aHVudGVyMg==",
        ),
        (
            format!("http://{address} --registry-option token_file=token"),
            "Bearer hunter2",
        ),
    ] {
        let running = folder.start(&format!("{encode} {login}"));
        let head = refuse_login(&listener);
        assert!(head.contains(header), "{head}");
        let stderr = running.wait().ends(1, &[&address]).stderr;
        assert!(!stderr.contains("hunter2"), "{stderr}");
    }

    let tls = "https://127.0.0.1:1 --registry-option";
    for (login, why) in [
        ("http://me:hunter2@127.0.0.1:1".to_owned(), "127.0.0.1:1"),
        ("http://me:hunter2/x@127.0.0.1:1".to_owned(), "%2F"),
        ("http://me:hunter2?x@127.0.0.1:1".to_owned(), "%3F"),
        ("me:hunter2@127.0.0.1:1".to_owned(), "http://"),
        (format!("{tls} hunter2"), "KEY=VALUE"),
        (format!("{tls} ca_file=token"), "no PEM certificate"),
        (format!("{tls} key_file=token"), "certificate_file"),
        (
            format!("{tls} key_file=token --registry-option certificate_file=token"),
            "PKCS #8",
        ),
    ] {
        let finished = folder.run(&format!("{encode} {login}"));
        assert_ne!(finished.status, Some(0));
        assert!(finished.stderr.contains(why), "{}", finished.stderr);
        assert!(!finished.stderr.contains("hunter2"), "{}", finished.stderr);
    }
}

#[test]
fn a_schema_option_that_nothing_would_act_on_is_refused() {
    let folder = Folder::new();
    let kafka = "kafka://127.0.0.1:1/t";
    let pulsar = "pulsar://127.0.0.1:1/t";
    let registry = "--schema-registry http://127.0.0.1:1";
    for (arguments, why) in [
        (format!("{kafka} - --decode"), "needs --schema-registry"),
        (format!("in {kafka} --encode s"), "--schema-registry"),
        (format!("in {kafka} --encode"), "unless the sink is Pulsar"),
        (format!("in {pulsar} --encode s"), "with no subject"),
        (format!("in {pulsar}?schema=1 --encode"), "no ?schema="),
        (format!("in {pulsar} {registry} --encode"), "or a subject"),
        (
            format!("in {pulsar} --encode --encode-message M"),
            "needs --encode SUBJECT",
        ),
        (format!("{kafka} - {registry}"), "needs --decode"),
        (
            format!("{kafka} - {registry} --time-field t"),
            "needs --decode",
        ),
        (format!("in - {registry} --decode"), "a line can't hold"),
        (format!("in out {registry} --encode s"), "a line can't hold"),
        (
            format!("{kafka} {kafka}2 {registry} --time-field t --key-field k"),
            "--key-field needs JSON",
        ),
    ] {
        folder.run(&format!("copy {arguments}")).ends(2, &[why]);
        assert_eq!(std::fs::read_dir(folder.path("")).unwrap().count(), 0);
    }
}
