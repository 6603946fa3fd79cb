//! Archives a topic of Avro as hourly Parquet: `lake KAFKA TOPIC REGISTRY TIME_FIELD FOLDER`.

use std::time::Duration;

use connector_arrow::{
    Columns, Parquet, RollingSink,
    base::{Pipeline, Result, Watermarks},
    schema::{Checked, Registry},
};
use connector_kafka::KafkaSource;

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [kafka, topic, registry, time_field, folder] = &arguments[..] else {
        eprintln!("usage: lake KAFKA TOPIC REGISTRY TIME_FIELD FOLDER");
        std::process::exit(2);
    };
    let registry = Registry::new(registry)?;
    let lake = RollingSink::new(folder)
        .format(Parquet::new(Columns::registry(&registry)))
        .bucket("dt=%F/hour=%H");
    Pipeline::new(KafkaSource::new(kafka, [topic]))
        .watermarks(Watermarks::out_of_order(Duration::from_secs(60)))
        .checkpoint("checkpoints", Duration::from_secs(10))
        .decode(Checked::new(&registry).time_field(time_field))
        .run(lake)
        .await?;
    Ok(())
}
