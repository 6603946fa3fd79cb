//! Parquet files, read back with the `parquet` crate. `kills` has the independent readers.

use std::{fs::File, path::Path, time::Duration};

use connector_arrow::{
    Columns, Compression, Parquet, RollingSink,
    arrow_array::RecordBatch,
    base::{ByteSize, Producer, Record},
};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde_json::json;

use crate::support::rows;

const SCHEMA: &str =
    r#"{"type": "record", "name": "Row", "fields": [{"name": "id", "type": "long"}]}"#;

fn format() -> Parquet {
    Parquet::new(Columns::json(SCHEMA).unwrap())
}

fn row(id: u64) -> Record {
    Record::new(json!({"id": id}).to_string())
}

struct Published {
    length: u64,
    row_groups: usize,
    batches: Vec<RecordBatch>,
}

fn published(folder: &Path) -> Vec<Published> {
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(folder).sort_by_file_name() {
        let entry = entry.unwrap();
        if entry
            .path()
            .extension()
            .is_some_and(|ending| ending == "parquet")
        {
            let file = File::open(entry.path()).unwrap();
            let reader = ParquetRecordBatchReaderBuilder::try_new(file).unwrap();
            files.push(Published {
                length: entry.metadata().unwrap().len(),
                row_groups: reader.metadata().num_row_groups(),
                batches: reader.build().unwrap().map(Result::unwrap).collect(),
            });
        }
    }
    files
}

#[tokio::test]
async fn a_file_that_was_open_at_a_crash_ends_with_its_last_checkpoints_row_group() {
    let folder = tempfile::tempdir().unwrap();
    let sink = RollingSink::new(folder.path()).format(format().compression(Compression::Zstd));
    let sink = sink.roll_age(Duration::MAX);
    let crashed = Producer::builder(sink.clone()).open().await.unwrap();
    let mut states = Vec::new();
    for id in 0..4 {
        states.push(crashed.prepare().await.unwrap());
        crashed.send(row(id)).await.unwrap();
    }
    drop(crashed);
    assert!(published(folder.path()).is_empty());
    let restoring = Producer::builder(sink).restore(states.remove(2));
    restoring.open().await.unwrap();
    let files = published(folder.path());
    assert_eq!((files.len(), files[0].row_groups), (1, 2));
    assert_eq!(rows(&files[0].batches), json!([{"id": 0}, {"id": 1}]));
}

#[tokio::test]
async fn files_are_rolled_near_their_size_and_row_groups_at_theirs() {
    let folder = tempfile::tempdir().unwrap();
    let format = format().row_group_size(ByteSize::kib(16));
    let sink = RollingSink::new(folder.path())
        .format(format)
        .roll_size(ByteSize::kib(100));
    let producer = Producer::builder(sink).open().await.unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let ids: Vec<_> = (0..30_000).map(|_| random.u64(..1 << 62)).collect();
    producer
        .feed(&mut ids.iter().copied().map(row).collect())
        .await
        .unwrap();
    producer.close().await.unwrap();
    let files = published(folder.path());
    assert!(files.len() > 2);
    for file in &files[..files.len() - 1] {
        assert!((75_000..150_000).contains(&file.length), "{}", file.length);
        assert!(file.row_groups > 1);
    }
    let batches: Vec<_> = files.into_iter().flat_map(|file| file.batches).collect();
    let expected: Vec<_> = ids.iter().map(|id| json!({"id": id})).collect();
    assert!(rows(&batches) == json!(expected));
}

#[tokio::test]
async fn a_tombstone_is_a_row_with_its_key_and_a_bad_record_is_none() {
    let folder = tempfile::tempdir().unwrap();
    let sink = RollingSink::new(folder.path()).format(format());
    let producer = Producer::builder(sink)
        .fail_on_error(false)
        .open()
        .await
        .unwrap();
    let tombstone = Record::default().with_key("k");
    let records = [
        Record::new("{"),
        row(1),
        tombstone,
        Record::new("{}"),
        row(2),
    ];
    producer.feed(&mut records.into()).await.unwrap();
    producer.close().await.unwrap();
    let files = published(folder.path());
    assert_eq!(files.len(), 2);
    assert_eq!(rows(&files[0].batches), json!([{"id": 1}, {"id": 2}]));
    let tombstones = &files[1].batches[0];
    assert!(tombstones.column_by_name("id").unwrap().is_null(0));
    let kept = ["_tombstone", "_key"].map(|name| tombstones.schema().index_of(name).unwrap());
    let kept = tombstones.project(&kept).unwrap();
    assert_eq!(rows(&[kept]), json!([{"_tombstone": true, "_key": "6b"}]));
}
