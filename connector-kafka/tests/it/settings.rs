//! Wrong settings fail at the start, and say what is wrong.

use std::net::TcpListener;

use connector_kafka::{
    Compression, KafkaSink, KafkaSource,
    base::{Error, ErrorKind, sink::Sink},
};
use serde_json::json;

use crate::support::*;

async fn source_error(source: KafkaSource) -> Error {
    read(reader(source)).await.unwrap_err()
}

async fn sink_error(sink: KafkaSink) -> Error {
    sink.connect().await.err().expect("an error")
}

fn closed_port() -> String {
    TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .to_string()
}

#[tokio::test]
async fn a_wrong_address_is_named_with_the_reason() {
    let address = closed_port();
    let source = source_error(KafkaSource::new(&address, ["orders"]));
    let (source, sink) = tokio::join!(source, sink_error(KafkaSink::new(&address, "orders")));
    for error in [source, sink] {
        assert_error(
            &error,
            ErrorKind::Unavailable,
            &[&address, "refused", "check the address"],
        );
    }
}

#[tokio::test]
async fn a_bad_option_is_named_before_any_connection() {
    let source = || KafkaSource::new(closed_port(), ["orders"]);
    for (key, value) in [
        ("no.such.option", "1"),
        ("fetch.max.bytes", "many"),
        ("read.path", "fast"),
        ("isolation.level", "serializable"),
        ("skip_lost_records", "yes"),
        ("discovery_interval", "-1s"),
        ("group.id", ""),
        ("pattern", "a.*"),
        ("start_from", "orders=1"),
        ("start-from", "orders-0=first"),
    ] {
        assert_error(
            &source_error(source().option(key, value)).await,
            ErrorKind::Config,
            &[key],
        );
    }
    let error = source_error(source().start_from_group(true)).await;
    assert_error(&error, ErrorKind::Config, &["group.id"]);
    let error = source_error(source().properties_file("no-such.properties")).await;
    assert_error(&error, ErrorKind::Config, &["no-such.properties"]);

    for (key, value) in [
        ("no.such.option", "1"),
        ("compression.type", "rar"),
        ("linger", "soon"),
        ("acks", "1"),
        ("enable.idempotence", "false"),
        ("progress_topic", "progress"),
        ("compression", "rar"),
    ] {
        let sink = KafkaSink::new(closed_port(), "orders").option(key, value);
        assert_error(&sink_error(sink).await, ErrorKind::Config, &[key]);
    }
}

#[tokio::test]
async fn a_bad_topic_name_is_refused() {
    for name in ["", "a b", "a\0b", "..", &"a".repeat(250)] {
        let error = source_error(KafkaSource::new(closed_port(), [name])).await;
        assert_error(&error, ErrorKind::Config, &["not a topic name"]);
        let error = sink_error(KafkaSink::new(closed_port(), name)).await;
        assert_error(&error, ErrorKind::Config, &["not a topic name"]);
    }
    let error = source_error(KafkaSource::new(closed_port(), [""; 0])).await;
    assert_error(&error, ErrorKind::Config, &["at least one topic"]);
}

#[tokio::test]
async fn configs_become_a_working_source_and_sink() {
    let topic = Topic::create(1).await;
    let sink = json!({"address": topic.address, "topic": topic.name, "compression": "lz4", "linger": "20ms"});
    let sink: KafkaSink = serde_json::from_value(sink).unwrap();
    write(sink, numbered(0..3)).await.unwrap();
    let mut source = json!({
        "address": topic.address, "pattern": topic.name, "stop": "latest", "read_path": "librdkafka",
        "start_from": format!("{}-0=1", topic.name), "skip_lost_records": true,
        "options": {"client.id": "configured"},
    });
    let config: KafkaSource = serde_json::from_value(source.clone()).unwrap();
    assert_eq!(numbers(&read(reader(config)).await.unwrap()), [1, 2]);
    source["stopp"] = "latest".into();
    assert!(serde_json::from_value::<KafkaSource>(source).is_err());
}

#[test]
fn a_config_takes_native_settings_only_as_options() {
    let read = |rest: &str| {
        serde_json::from_str::<KafkaSink>(&format!(r#"{{"address": "a", "topic": "t", {rest}}}"#))
    };
    let sink = read(r#""options": {"sasl.password": "hunter2", "batch.size": 100}"#).unwrap();
    assert!(!format!("{sink:?}").contains("hunter2"));
    let error = read(r#""sasl.password": "hunter2""#)
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("`options`") && !error.contains("hunter2"),
        "{error}"
    );
}

#[test]
fn a_setter_an_option_and_a_config_key_are_the_same() {
    let sink = || KafkaSink::new("a", "t");
    let by_setter = sink()
        .exactly_once("job")
        .progress_topic("p")
        .compression(Compression::Zstd);
    let by_text = sink()
        .option("exactly-once", "job")
        .option("progress.topic", "p")
        .option("compression", "zstd");
    let config = r#"{"address": "a", "topic": "t", "exactly_once": "job", "progress_topic": "p", "compression": "zstd"}"#;
    for same in [by_text, serde_json::from_str(config).unwrap()] {
        assert_eq!(format!("{same:?}"), format!("{by_setter:?}"));
    }
}
