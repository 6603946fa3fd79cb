//! Archives a topic of Avro as hourly Parquet: `lake KAFKA TOPIC REGISTRY TIME_FIELD FOLDER`.

use std::time::Duration;

use connector_arrow::base::{Pipeline, Result, Watermarks};
use connector_arrow::schema::{Checked, Registry};
use connector_arrow::{Columns, Parquet, RollingSink};
use connector_kafka::KafkaSource;

pub(crate) async fn archive(
    topic: KafkaSource,
    registry: &str,
    time_field: &str,
    folder: &str,
) -> Result<()> {
    let registry = Registry::new(registry)?;
    let lake = RollingSink::new(folder)
        .format(Parquet::new(Columns::registry(&registry)))
        .bucket("dt=%F/hour=%H");
    Pipeline::new(topic)
        .watermarks(Watermarks::out_of_order(Duration::from_secs(60)))
        .checkpoint("checkpoints", Duration::from_secs(10))
        .decode(Checked::new(&registry).time_field(time_field))
        .run(lake)
        .await?;
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [kafka, topic, registry, time_field, folder] = &arguments[..] else {
        eprintln!("usage: lake KAFKA TOPIC REGISTRY TIME_FIELD FOLDER");
        std::process::exit(2);
    };
    let topic = KafkaSource::new(kafka, [topic]);
    archive(topic, registry, time_field, folder).await
}
