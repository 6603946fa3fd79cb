//! Counts each kind of event in the topic `events`, by the half hour.

use std::{env, time::Duration};

use connector_file::FileSink;
use connector_kafka::KafkaSource;
use connector_kafka::base::decode::{Decoder, Json};
use connector_kafka::base::state::Windows;
use connector_kafka::base::{Error, Pipeline, Record, Result, Stop, Watermarks};

#[derive(serde::Deserialize, serde::Serialize)]
struct Event {
    time: String,
    event: String,
}

#[tokio::main]
async fn main() -> Result<()> {
    let kafka = env::var("KAFKA").map_err(Error::other)?;
    let events = Json::<Event>::new().try_event_time(|event| event.time.parse().map(Some));
    let half_hours = Windows::tumbling(Duration::from_secs(30 * 60));
    Pipeline::new(KafkaSource::new(kafka, ["events"]).stop(Stop::Latest))
        .watermarks(Watermarks::monotonic().max_drift(Duration::from_secs(60)))
        .decode(events)
        .key_by(|event| event.event.clone())
        .window("counts", half_hours, |count: &mut u64, _| *count += 1)
        .map(|window| {
            let start = window.start();
            Record::new(format!("{start} {} {}", window.key(), window.value()))
        })
        .run(FileSink::stdout())
        .await?;
    Ok(())
}
