//! The contenders written in Rust. Each run has a process of its own.

use std::{
    fs::File,
    path::Path,
    time::{Duration, Instant},
};

use arrow_avro::{
    reader::ReaderBuilder,
    schema::{AvroSchema, Fingerprint, FingerprintAlgorithm, SchemaStore},
};
use connector_arrow::{
    Columns, Parquet, RollingSink,
    base::{Pipeline, Stop},
    schema::{Checked, Registry},
};
use connector_kafka::KafkaSource;
use connector_testing::Usage;
use parquet::{
    arrow::ArrowWriter,
    basic::Compression,
    file::properties::{EnabledStatistics, WriterProperties},
    schema::types::ColumnPath,
};
use serde::{Deserialize, Serialize};

use crate::workload::{SCHEMA, Workload};

/// Flink's is the same.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Debug, Serialize, Deserialize)]
pub struct Run {
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub peak_bytes: u64,
}

fn measure(work: impl FnOnce()) -> Run {
    let cpu_before = Usage::own().cpu();
    let began = Instant::now();
    work();
    let usage = Usage::own();
    Run {
        seconds: began.elapsed().as_secs_f64(),
        cpu_seconds: (usage.cpu() - cpu_before).as_secs_f64(),
        peak_bytes: usage.peak_memory().as_u64(),
    }
}

/// The whole job with its default settings, from connecting until the last file is published.
pub fn ours(workload: &Workload, folder: &Path, has_time_field: bool) -> Run {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let registry = Registry::new(&workload.registry).unwrap();
    let lake = RollingSink::new(folder.join("lake"))
        .format(Parquet::new(Columns::registry(&registry)))
        .bucket("dt=%F/hour=%H");
    let source = KafkaSource::new(&workload.kafka, [workload.topic()]).stop(Stop::Latest);
    let pipeline =
        Pipeline::new(source).checkpoint(folder.join("checkpoints"), CHECKPOINT_INTERVAL);
    measure(|| {
        let summary = if has_time_field {
            let decoder = Checked::new(&registry).time_field("placed");
            runtime.block_on(pipeline.decode(decoder).run(lake))
        } else {
            runtime.block_on(pipeline.run(lake))
        };
        summary.unwrap();
    })
}

/// The settings that our sink arrives at for these orders.
fn properties() -> WriterProperties {
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_data_page_size_limit(64 << 10)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .set_dictionary_enabled(false);
    for column in ["state", "coupon", "address.city"] {
        let path = ColumnPath::new(column.split('.').map(str::to_owned).collect());
        properties = properties.set_column_dictionary_enabled(path, true);
    }
    properties.build()
}

/// `arrow-avro` and `parquet` alone, with our settings for Parquet, from memory to one unsynced file.
pub fn bare(workload: &Workload, folder: &Path) -> Run {
    let mut framed = Vec::new();
    for number in 0..workload.records {
        workload.encode(number, &mut framed);
    }
    let mut schemas = SchemaStore::new_with_type(FingerprintAlgorithm::Id);
    let schema = AvroSchema::new(SCHEMA.to_owned());
    schemas
        .set(Fingerprint::Id(workload.schema_id), schema)
        .unwrap();
    let settings = ReaderBuilder::new().with_writer_schema_store(schemas);
    let mut decoder = settings.with_batch_size(4096).build_decoder().unwrap();
    measure(|| {
        let file = File::create(folder.join("bare.parquet")).unwrap();
        let mut writer = ArrowWriter::try_new(file, decoder.schema(), Some(properties())).unwrap();
        let mut rest = &framed[..];
        while !rest.is_empty() {
            rest = &rest[decoder.decode(rest).unwrap()..];
            writer.write(&decoder.flush().unwrap().unwrap()).unwrap();
        }
        writer.close().unwrap();
    })
}
