//! An id that the registry lacks is the fault of its record, even if that record comes first.

use std::sync::{Arc, Mutex};

use connector_arrow::{
    Columns, Parquet, RollingSink,
    base::{ErrorKind, Producer, Record, Result},
    schema::Format,
};
use connector_testing::{in_time, unique_name};
use serde_json::json;

use crate::support::{assert_causes, drain, long, open, register, registry, rows};

const NUMBER: &str =
    r#"{"type": "record", "name": "Number", "fields": [{"name": "n", "type": "long"}]}"#;

fn unknown() -> Record {
    Record::new(vec![0_u8, 0x7f, 0, 0, 0, 2])
}

async fn known() -> Record {
    let frame = register(&unique_name("subject"), Format::Avro, NUMBER).await;
    Record::new([frame, long(1)].concat())
}

/// Writes `records` as Parquet, and puts those that are set aside in `refused`.
async fn write(records: Vec<Record>, refused: Arc<Mutex<Vec<Record>>>) -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let format = Parquet::new(Columns::registry(&registry()));
    let sink = RollingSink::new(folder.path()).format(format);
    let builder = Producer::builder(sink).on_error(move |record, _| {
        refused.lock().unwrap().push(record);
        Ok(())
    });
    let producer = builder.open().await?;
    // The runtime has one thread and these don't wait, so the records share a request.
    for record in records {
        producer.send(record).await?;
    }
    in_time("the close", producer.close()).await.map(drop)
}

#[tokio::test]
async fn a_known_id_later_in_the_batch_counts_for_a_reader() {
    let records = vec![unknown(), known().await];
    let reader = open(records, Columns::registry(&registry())).await;
    let read = drain(reader.keep_bad_records(true)).await.unwrap();
    assert_causes(&read, &["no schema with the id"]);
    assert_eq!(rows(&read.batches), json!([{"n": 1}]));
}

#[tokio::test]
async fn a_known_id_later_in_the_request_counts_for_parquet_and_none_fails_the_job() {
    let refused = Arc::<Mutex<Vec<Record>>>::default();
    let failed = write(vec![unknown(), unknown()], refused.clone()).await;
    assert_eq!(failed.unwrap_err().kind(), ErrorKind::NotFound);
    assert!(refused.lock().unwrap().is_empty());

    let records = vec![unknown(), known().await];
    write(records, refused.clone()).await.unwrap();
    assert_eq!(*refused.lock().unwrap(), [unknown()]);
}
