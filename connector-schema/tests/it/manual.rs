//! The typed job of the manual, against real Kafka and the real registry.

use connector_testing::{Kafka, SchemaRegistry, in_time, unique_name};
use serde_json::{Value, json};

use crate::peer;

// From here to the test, this is the sample in docs/schemas.md.
use std::time::Duration;

use connector_base::{Pipeline, Record, Result, Timestamp, Watermarks, decode::Decoder};
use connector_kafka::{KafkaSink, KafkaSource};
use connector_schema::{Encoder, Registry, Typed};

#[derive(serde::Deserialize, serde::Serialize)]
struct Order {
    customer: String,
    cents: i64,
    placed: Timestamp,
}

async fn large_orders(orders: KafkaSource, kafka: &str, registry: &str, topic: &str) -> Result<()> {
    let registry = Registry::new(registry)?;
    let encoder = Encoder::new(registry.latest(&format!("{topic}-value")).await?);
    Pipeline::new(orders)
        .watermarks(Watermarks::monotonic().max_drift(Duration::ZERO))
        .output("bad", KafkaSink::new(kafka, format!("{topic}-bad")))
        .decode_or(
            "bad",
            Typed::<Order>::new(&registry).event_time(|order| order.placed),
        )
        .filter(|order| order.cents >= 10_000)
        .try_map(move |order| Ok(Record::new(encoder.encode(&order)?).with_key(order.customer)))
        .run(KafkaSink::new(kafka, topic))
        .await?;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn the_typed_job_merges_two_versions_by_the_time_in_them_and_sets_a_bad_record_aside() {
    let kafka = Kafka::shared().address();
    let registry = SchemaRegistry::shared().url();
    let input = unique_name("orders");
    let output = unique_name("large");
    let bad = format!("{output}-bad");
    let mut fields = vec![
        json!({"name": "customer", "type": "string"}),
        json!({"name": "cents", "type": "long"}),
        json!({"name": "placed", "type": "long"}),
    ];
    let first = json!({"type": "record", "name": "Order", "fields": fields});
    fields.insert(
        0,
        json!({"name": "shop", "type": "string", "default": "main"}),
    );
    let second = json!({"type": "record", "name": "Order", "fields": fields});

    let start = Timestamp::now().as_millis() - 60_000;
    let order = |number: i64| {
        let cents = if number % 3 == 0 { 5 } else { 10_000 + number };
        json!({"customer": format!("c{number}"), "cents": cents, "placed": start + number})
    };
    let write = |topic: &str, schema: &Value, first_number: i64| {
        let values: Vec<_> = (first_number..600).step_by(2).map(order).collect();
        json!({"call": "write_avro", "registry": registry, "topic": topic, "schema": schema, "values": values})
    };
    let topics = json!({(input.as_str()): 2, (output.as_str()): 1, (bad.as_str()): 1});
    let [_, even, mut odd, _] = peer::call([
        json!({"call": "create_topics", "broker": kafka, "topics": topics}),
        write(&input, &first, 0),
        write(&input, &second, 1),
        write(&output, &first, 599),
    ]);
    odd.as_array_mut().unwrap().insert(100, json!("7b7d"));
    peer::call([
        json!({"call": "produce", "broker": kafka, "topic": input, "partitions": [even, odd]}),
    ]);

    let orders = KafkaSource::new(kafka, [&input]).stop(connector_base::Stop::Latest);
    in_time("the job", large_orders(orders, kafka, registry, &output))
        .await
        .unwrap();

    let consume = |topic: &str, count: usize| json!({"call": "consume", "broker": kafka, "topic": topic, "count": count});
    let [written, set_aside] = peer::call([consume(&output, 400), consume(&bad, 1)]);
    let written = written.as_array().unwrap().iter();
    let values: Vec<_> = written.map(|record| &record["value"]).collect();
    let [read] = peer::call([
        json!({"call": "read_avro", "registry": registry, "topic": output, "values": values}),
    ]);
    let large: Vec<_> = (0..600)
        .filter(|number| number % 3 != 0)
        .map(order)
        .collect();
    assert_eq!(read, json!(large));
    assert_eq!(set_aside[0]["value"], "7b7d");
    let cause = set_aside[0]["headers"][0][1].as_str().unwrap();
    assert!(cause.contains("at 100: the value has no frame"), "{cause}");
}
