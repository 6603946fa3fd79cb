//! Revenue by shop and minute, exactly once. The recipes in the manual describe it.

use std::{env, time::Duration};

use connector_kafka::base::decode::{Decoder, Json};
use connector_kafka::base::{Error, Pipeline, Record, Result, Timestamp, Watermarks, state};
use connector_kafka::{KafkaSink, KafkaSource};

const MINUTE: Duration = Duration::from_secs(60);

#[derive(serde::Deserialize, serde::Serialize)]
struct Order {
    shop: String,
    cents: u32,
    time: Timestamp,
}

#[tokio::main]
pub(crate) async fn main() -> Result<()> {
    let kafka = env::var("KAFKA").map_err(Error::other)?;
    let watermarks = Watermarks::out_of_order(Duration::from_secs(5));
    let minutes = state::Windows::tumbling(MINUTE).late_to("late");
    Pipeline::new(KafkaSource::new(&kafka, ["orders"]))
        .watermarks(watermarks.max_drift(MINUTE).idle_after(MINUTE))
        .output("dead", KafkaSink::new(&kafka, "orders-dead"))
        .output("late", KafkaSink::new(&kafka, "orders-late"))
        .decode_or("dead", Json::<Order>::new().event_time(|order| order.time))
        .key_by(|order| order.shop.clone())
        .window("revenue", minutes.bad_to("dead"), |sum: &mut u64, order| {
            *sum += u64::from(order.cents);
        })
        .try_map(|minute| Ok(Record::from_json(&minute)?.with_key(minute.key().clone())))
        .checkpoint("checkpoints/revenue", Duration::from_secs(5))
        .serve(env::var("LISTEN").map_err(Error::other)?)
        .run(KafkaSink::new(&kafka, "revenue").exactly_once("revenue"))
        .await?;
    Ok(())
}
