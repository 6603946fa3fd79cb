use std::time::Duration;

use connector_base::{Start, Stop, Timestamp};
use connector_kafka::{KafkaSink, KafkaSource};

#[test]
fn a_setter_a_text_and_a_file_make_the_same_sink() -> serde_json::Result<()> {
    let sink = KafkaSink::new("localhost:9092", "invoices");
    let by_setter = sink.clone().linger(Duration::from_millis(20));
    let by_text = sink.clone().option("linger", "20ms");
    let file = r#"{"address": "localhost:9092", "topic": "invoices", "linger": "20ms"}"#;
    let from_a_file: KafkaSink = serde_json::from_str(file)?;

    let expected = format!("{by_setter:?}");
    assert_ne!(format!("{sink:?}"), expected);
    assert_eq!(format!("{by_text:?}"), expected);
    assert_eq!(format!("{from_a_file:?}"), expected);
    Ok(())
}

#[test]
fn a_file_makes_the_same_source_as_the_setters() -> serde_json::Result<()> {
    let source: KafkaSource = serde_json::from_str(
        r#"{"address": "localhost:9092", "topics": ["orders"],
            "start": {"at": 1735689600000}, "stop": "latest",
            "skip_lost_records": true, "options": {"security.protocol": "SSL"}}"#,
    )?;

    let by_setters = KafkaSource::new("localhost:9092", ["orders"])
        .start(Start::At(Timestamp::from_millis(1_735_689_600_000)))
        .stop(Stop::Latest)
        .skip_lost_records(true)
        .option("security.protocol", "SSL");
    assert_eq!(format!("{source:?}"), format!("{by_setters:?}"));
    Ok(())
}
