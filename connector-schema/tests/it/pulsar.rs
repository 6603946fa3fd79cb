//! Pulsar's own schemas, with Apache's client on the other side.

use connector_base::{ErrorKind, Pipeline, Producer, Record, Stop};
use connector_pulsar::{PulsarPosition, PulsarSink, PulsarSource};
use connector_schema::{Encoder, Schemas, ToJson, Typed};
use connector_testing::{MemoryStream, Pulsar, in_time, unique_name};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{assert_bad, assert_error, peer, text};

#[derive(Debug, Serialize, Deserialize)]
struct Order {
    customer: String,
    cents: i64,
    note: Option<String>,
}

fn new_topic() -> String {
    let server = Pulsar::shared();
    let topic = format!("{}/{}", server.retaining_namespace(), unique_name("orders"));
    server
        .admin("PUT", &format!("persistent/{topic}"), None)
        .unwrap();
    topic
}

fn source(topic: &str) -> PulsarSource {
    PulsarSource::new(Pulsar::shared().url(), [topic]).stop(Stop::Latest)
}

fn sink(topic: &str) -> PulsarSink {
    PulsarSink::new(Pulsar::shared().url(), topic)
}

async fn both_ways(kind: &str) {
    let url = Pulsar::shared().url();
    let input = new_topic();
    let output = new_topic();
    let write = |topic: &str, version: u32, values: Value| json!({"call": "write_pulsar", "url": url, "topic": topic, "kind": kind, "version": version, "values": values});
    peer::call([
        write(&input, 0, json!([{"customer": "ada", "cents": 1}])),
        write(
            &input,
            1,
            json!([{"customer": "bob", "cents": 2, "note": "gift"}]),
        ),
        write(&output, 0, json!([])),
        write(&output, 1, json!([])),
    ]);

    let copies = MemoryStream::new(1);
    let as_json = Pipeline::new(source(&input)).decode(ToJson::new(Schemas::pulsar()));
    in_time("the job", as_json.run(copies.sink()))
        .await
        .unwrap();
    let first: Value = copies.records()[0][0].json().unwrap();
    assert_eq!(first, json!({"customer": "ada", "cents": 1}));

    let (encoder, sink) = Encoder::for_pulsar(sink(&output)).await.unwrap();
    assert_bad(
        encoder.encode_json(br#"{"customer":"a","cents":"1"}"#),
        "can't hold",
    );
    let doubling = Pipeline::new(source(&input))
        .decode(Typed::<Order>::new(Schemas::pulsar()))
        .try_map(move |mut order| {
            order.cents *= 2;
            Ok(Record::new(encoder.encode(&order)?))
        });
    in_time("the job", doubling.run(sink)).await.unwrap();

    let read = |version: u32| json!({"call": "read_pulsar", "url": url, "topic": output, "kind": kind, "version": version, "count": 2});
    let [as_first, as_second] = peer::call([read(0), read(1)]);
    assert_eq!(
        as_first,
        json!([{"customer": "ada", "cents": 2}, {"customer": "bob", "cents": 4}])
    );
    assert_eq!(
        as_second[1],
        json!({"customer": "bob", "cents": 4, "note": "gift"})
    );
}

#[tokio::test]
async fn avro_of_two_versions_is_read_both_ways() {
    both_ways("avro").await;
}

#[tokio::test]
async fn json_of_two_versions_is_read_both_ways() {
    both_ways("json").await;
}

#[tokio::test]
async fn a_message_with_no_schema_is_a_bad_record_and_a_topic_with_none_gives_no_encoder() {
    let topic = new_topic();
    let producer = Producer::builder(sink(&topic)).open().await.unwrap();
    producer.send(Record::new("plain")).await.unwrap();
    producer.close().await.unwrap();

    let dead = MemoryStream::new(1);
    let pipeline = Pipeline::new(source(&topic))
        .output("dead", dead.sink())
        .decode_or("dead", ToJson::new(Schemas::pulsar()));
    in_time("the job", pipeline.run(MemoryStream::new(1).sink()))
        .await
        .unwrap();
    assert_eq!(text(&dead.records()[0][0]), "plain");
    assert_error(
        Encoder::for_pulsar(sink(&topic)).await,
        ErrorKind::Config,
        "has no schema",
    );
}

#[tokio::test]
async fn an_encoders_sink_names_its_version_even_for_bytes_that_were_read_in_another() {
    let url = Pulsar::shared().url();
    let input = new_topic();
    let output = new_topic();
    let write = |topic: &str, version: u32, values: Value| json!({"call": "write_pulsar", "url": url, "topic": topic, "kind": "json", "version": version, "values": values});
    peer::call([
        write(&input, 0, json!([{"customer": "ada", "cents": 1}])),
        write(&output, 0, json!([])),
        write(&output, 1, json!([])),
    ]);
    let (_, sink) = Encoder::for_pulsar(sink(&output)).await.unwrap();
    let copy = Pipeline::new(source(&input)).run(sink);
    in_time("the copy", copy).await.unwrap();

    let versions = MemoryStream::new(1);
    let reading = Pipeline::new(source(&output)).map(|record: Record| {
        let position = record.position_as::<PulsarPosition>().unwrap();
        Record::new(position.schema_version().unwrap().to_string())
    });
    in_time("the job", reading.run(versions.sink()))
        .await
        .unwrap();
    assert_eq!(text(&versions.records()[0][0]), "1");
}
