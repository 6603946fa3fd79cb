//! Which columns of a Parquet file get a dictionary.

use std::fs::{self, File};

use connector_arrow::{
    Columns, Parquet, RollingSink,
    base::{Producer, Record},
};
use parquet::file::metadata::ParquetMetaDataReader;
use serde_json::json;

const SCHEMA: &str = r#"{"type": "record", "name": "Row", "fields": [
    {"name": "nothing", "type": "null"},
    {"name": "id", "type": "long"},
    {"name": "tags", "type": {"type": "map", "values": "string"}},
    {"name": "shop", "type": {"type": "record", "name": "Shop", "fields": [
        {"name": "number", "type": "int"},
        {"name": "receipt", "type": "string"}]}},
    {"name": "page", "type": "string"}
]}"#;

/// Writes one file of this many `rows`, and names its columns that have a dictionary.
async fn columns_with_dictionaries(rows: u64) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    let sink = RollingSink::new(folder.path()).format(Parquet::new(Columns::json(SCHEMA).unwrap()));
    let producer = Producer::builder(sink).open().await.unwrap();
    for id in 0..rows {
        let row = json!({
            "nothing": null,
            "id": id,
            "tags": {"trace": format!("t{id}")},
            "shop": {"number": id % 7, "receipt": format!("r{id}")},
            "page": format!("/products/{}", id % 2000),
        });
        producer.send(Record::new(row.to_string())).await.unwrap();
    }
    producer.close().await.unwrap();

    let mut paths = fs::read_dir(&folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let path = paths.find(|path| path.extension().is_some_and(|ending| ending == "parquet"));
    let file = File::open(path.unwrap()).unwrap();
    let metadata = ParquetMetaDataReader::new()
        .parse_and_finish(&file)
        .unwrap();
    let columns = metadata.row_group(0).columns().iter();
    columns
        .filter(|column| column.dictionary_page_offset().is_some())
        .map(|column| column.column_path().string())
        .filter(|name| name != "nothing")
        .collect()
}

#[tokio::test]
async fn only_the_columns_that_repeat_have_a_dictionary() {
    let columns = columns_with_dictionaries(5000).await;
    assert_eq!(columns, ["tags.key_value.key", "shop.number", "page"]);
}

#[tokio::test]
async fn a_few_rows_cost_no_column_its_dictionary() {
    assert_eq!(columns_with_dictionaries(10).await.len(), 6);
}
