//! Writes the numbers below 100 as the column `id` of Parquet files: FOLDER.

use connector_arrow::base::{Producer, Record, Result};
use connector_arrow::{Columns, Parquet, RollingSink};

const ROW: &str =
    r#"{"type": "record", "name": "Row", "fields": [{"name": "id", "type": "long"}]}"#;

#[tokio::main]
async fn main() -> Result<()> {
    let folder = std::env::args().nth(1).expect("a folder");
    let sink = RollingSink::new(folder).format(Parquet::new(Columns::json(ROW)?));
    let producer = Producer::builder(sink).open().await?;
    for id in 0..100 {
        let row = format!(r#"{{"id": {id}}}"#);
        producer.send(Record::new(row)).await?;
    }
    producer.close().await
}
