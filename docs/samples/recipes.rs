use connector_base::{Producer, Record};
use connector_pulsar::PulsarSink;
use connector_testing::{Pulsar, in_time, unique_name};

use crate::support::Topic;

use std::{io::Write, time::Duration};

use connector_kafka::KafkaSource;
use connector_kafka::base::{Event, Result, SourceReader, Stop, Watermarks};
use connector_pulsar::PulsarSource;

async fn merge(clicks: KafkaSource, views: PulsarSource, mut out: impl Write) -> Result<()> {
    let by_time = Watermarks::monotonic()
        .time_field("time")
        .max_drift(Duration::ZERO);
    let mut reader = SourceReader::builder()
        .source("clicks", clicks.stop(Stop::Latest), by_time.clone())
        .source("views", views.stop(Stop::Latest), by_time)
        .open()
        .await?;
    while let Some(batch) = reader.next().await? {
        for event in batch {
            match event {
                Event::Record(record) => {
                    let source = record.split().map_or("", |split| split.source());
                    writeln!(out, "{source} {}", record.json::<serde_json::Value>()?)?;
                }
                Event::Watermark(time) => writeln!(out, "watermark {}", time.as_millis())?,
                _ => {}
            }
        }
    }
    reader.close().await;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn kafka_and_pulsar_come_out_as_one_sorted_stream() {
    let event = |minute: u32| format!(r#"{{"time":"2025-01-01T09:{minute}:00Z"}}"#);
    let record = |minute: u32| Record::new(event(minute));
    let clicks = Topic::create(1).await;
    clicks.append(0, &[record(10), record(13)]).await;
    let pulsar = Pulsar::shared();
    let views = unique_name("views");
    pulsar.create_topic(&views);
    let sink = PulsarSink::new(pulsar.url(), &views).initial_subscription("keeper");
    let producer = Producer::builder(sink).open().await.unwrap();
    for minute in [11, 12, 14] {
        producer.send(record(minute)).await.unwrap();
    }
    producer.close().await.unwrap();

    let clicks = KafkaSource::new(&clicks.address, [&clicks.name]);
    let views = PulsarSource::new(pulsar.url(), [&views]);
    let mut out = Vec::new();
    let merging = merge(clicks, views, &mut out);
    in_time("the merge", merging).await.unwrap();

    let out = String::from_utf8(out).unwrap();
    let (watermarks, records): (Vec<_>, Vec<_>) =
        out.lines().partition(|line| line.starts_with("watermark"));
    let expected: Vec<_> = ["clicks", "views", "views", "clicks", "views"]
        .into_iter()
        .zip(10..)
        .map(|(source, minute)| format!("{source} {}", event(minute)))
        .collect();
    assert_eq!(records, expected);
    assert!(!watermarks.is_empty());
}
