//! Orders with their payments, exactly once. The recipes in the manual describe it.

use std::{env, time::Duration};

use connector_kafka::base::state::{IntervalJoin, Side};
use connector_kafka::base::{Error, Pipeline, Record, Result, SplitId, Watermarks};
use connector_kafka::{KafkaSink, KafkaSource};

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Clone, serde::Deserialize, serde::Serialize)]
struct Amount {
    order: u64,
    cents: u32,
}

#[tokio::main]
pub(crate) async fn main() -> Result<()> {
    let kafka = env::var("KAFKA").map_err(Error::other)?;
    let source = |topic: &str| KafkaSource::new(&kafka, [topic]);
    let watermarks = Watermarks::out_of_order(Duration::from_secs(5));
    let watermarks = watermarks.max_drift(MINUTE).idle_after(MINUTE);
    let term = IntervalJoin::new(Duration::ZERO, 10 * MINUTE);
    Pipeline::named("orders", source("placed"))
        .watermarks(watermarks.clone())
        .source("payments", source("paid"), watermarks)
        .output("dead", KafkaSink::new(&kafka, "settled-dead"))
        .try_map_or("dead", |record| match record.split().map(SplitId::source) {
            Some("orders") => record.json::<Amount>().map(Side::Left),
            _ => record.json::<Amount>().map(Side::Right),
        })
        .key_by(|(Side::Left(amount) | Side::Right(amount))| amount.order)
        .outer_join("settled", term.late_to("dead").bad_to("dead"))
        .try_map(|order_and_payment| Record::from_json(&order_and_payment))
        .checkpoint("checkpoints/settled", Duration::from_secs(5))
        .serve(env::var("LISTEN").map_err(Error::other)?)
        .run(KafkaSink::new(&kafka, "settled").exactly_once("settled"))
        .await?;
    Ok(())
}
