#[allow(dead_code, reason = "its `main` only passes the arguments on")]
#[path = "../../connector-arrow/examples/lake.rs"]
mod example;

use std::fs::{self, File};

use connector_base::{Record, Stop};
use connector_kafka::KafkaSource;
use connector_schema::{Definition, Encoder, Format, Registry};
use connector_testing::SchemaRegistry;
use parquet::file::reader::{FileReader, SerializedFileReader};
use serde_json::json;

use crate::support::{Topic, in_own_process, kafka_variable};

const ORDER: &str =
    r#"{"type": "record", "name": "Order", "fields": [{"name": "placed", "type": "long"}]}"#;
/// 2025-01-01T09:00:00Z.
const NINE: i64 = 1_735_722_000_000;
const HOUR: i64 = 3_600_000;

/// The number of rows in a folder's Parquet files.
fn rows_in(folder: &str) -> i64 {
    let mut rows = 0;
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.extension() == Some("parquet".as_ref()) {
            let file = SerializedFileReader::new(File::open(path).unwrap()).unwrap();
            rows += file.metadata().file_metadata().num_rows();
        }
    }
    rows
}

#[test]
fn a_topic_of_avro_becomes_hourly_parquet() {
    let url = SchemaRegistry::shared().url();
    let variables = [kafka_variable(), (SchemaRegistry::VARIABLE, url)];
    in_own_process(&variables, async {
        let topic = Topic::create(1).await;
        let registry = Registry::new(url).unwrap();
        let definition = Definition::new(Format::Avro, ORDER);
        let schema = registry.register(&topic.name, &definition).await.unwrap();
        let encoder = Encoder::new(schema);
        let orders = [NINE, NINE + 1, NINE + HOUR].map(|time| {
            let order = json!({"placed": time}).to_string();
            Record::new(encoder.encode_json(order.as_bytes()).unwrap())
        });
        topic.append(0, &orders).await;
        let source = KafkaSource::new(&topic.address, [&topic.name]).stop(Stop::Latest);

        let job = example::archive(source, url, "placed", "lake");
        job.await.unwrap();
        assert_eq!(rows_in("lake/dt=2025-01-01/hour=09"), 2);
        assert_eq!(rows_in("lake/dt=2025-01-01/hour=10"), 1);
    });
}
