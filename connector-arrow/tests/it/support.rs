//! Schemas, values and topics that the tests share.

use std::time::Duration;

use connector_arrow::{
    ArrowReader, Batches, Columns,
    arrow_array::RecordBatch,
    base::{Record, Result, SourceReader, Stop, Watermarks},
    schema::{Definition, Format, Registry},
};
use connector_testing::{Kafka, MemoryStream, SchemaRegistry, in_time, unique_name};
use rdkafka::{
    ClientConfig,
    admin::{AdminClient, AdminOptions, NewTopic, TopicReplication},
    producer::{FutureProducer, FutureRecord},
};
use serde_json::Value;

pub(crate) fn registry() -> Registry {
    Registry::new(SchemaRegistry::shared().url()).unwrap()
}

/// Registers a schema, and gives the frame of its values.
pub(crate) async fn register(subject: &str, format: Format, text: &str) -> Vec<u8> {
    // Apicurio's database in memory fails registrations that overlap.
    static ONE_AT_A_TIME: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let _turn = ONE_AT_A_TIME.lock().await;
    let definition = Definition::new(format, text);
    let schema = registry().register(subject, &definition).await.unwrap();
    [&[0][..], &schema.id().unwrap().to_be_bytes()].concat()
}

/// An Avro `long`.
pub(crate) fn long(number: i64) -> Vec<u8> {
    let mut zigzag = ((number << 1) ^ (number >> 63)) as u64;
    let mut bytes = Vec::new();
    while zigzag >= 0x80 {
        bytes.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    bytes.push(zigzag as u8);
    bytes
}

/// Avro `bytes`, or a `string`.
pub(crate) fn bytes(contents: impl AsRef<[u8]>) -> Vec<u8> {
    let contents = contents.as_ref();
    [&long(contents.len() as i64)[..], contents].concat()
}

pub(crate) async fn open(records: Vec<Record>, columns: Columns) -> ArrowReader {
    let stream = MemoryStream::new(1);
    stream.append(0, records);
    let source = stream.source().stop(Stop::Latest);
    let settings = SourceReader::builder().source("in", source, Watermarks::monotonic());
    ArrowReader::new(settings.open().await.unwrap(), columns)
}

/// All that `reader` gives, as if it were one batch of the source.
pub(crate) async fn drain(mut reader: ArrowReader) -> Result<Batches> {
    let mut all = Batches::default();
    while let Some(next) = in_time("a batch", reader.next()).await? {
        all.batches.extend(next.batches);
        all.bad_records.extend(next.bad_records);
        all.watermark = next.watermark.or(all.watermark);
    }
    Ok(all)
}

/// Registers a schema and reads these bodies with it. Bad records are kept.
pub(crate) async fn convert(format: Format, schema: &str, bodies: &[Vec<u8>]) -> Result<Batches> {
    let frame = register(&unique_name("subject"), format, schema).await;
    let records = bodies
        .iter()
        .map(|body| Record::new([&frame[..], body].concat()));
    let reader = open(records.collect(), Columns::registry(&registry())).await;
    drain(reader.keep_bad_records(true)).await
}

/// The rows as Arrow's own JSON writer shows them, which leaves nulls out and gives binary in hex.
pub(crate) fn rows(batches: &[RecordBatch]) -> Value {
    let mut rows = Vec::new();
    for batch in batches {
        let mut writer = arrow_json::ArrayWriter::new(Vec::new());
        writer.write(batch).unwrap();
        writer.finish().unwrap();
        rows.extend(serde_json::from_slice::<Vec<Value>>(&writer.into_inner()).unwrap());
    }
    rows.into()
}

/// Each bad record must have been refused with the words at its place.
#[track_caller]
pub(crate) fn assert_causes(read: &Batches, causes: &[&str]) {
    let errors: Vec<_> = read
        .bad_records
        .iter()
        .map(|(_, error)| format!("{error:#}"))
        .collect();
    assert_eq!(errors.len(), causes.len(), "{errors:#?}");
    for (error, cause) in errors.iter().zip(causes) {
        assert!(error.contains(cause), "{error:?} lacks {cause:?}");
    }
}

/// A topic on the shared broker, written with librdkafka itself.
pub(crate) struct Topic {
    pub(crate) name: String,
    producer: FutureProducer,
}

impl Topic {
    pub(crate) async fn create(partitions: i32) -> Self {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", Kafka::shared().address());
        let name = unique_name("lake");
        let admin: AdminClient<_> = config.create().unwrap();
        let topic = NewTopic::new(&name, partitions, TopicReplication::Fixed(1));
        let options = AdminOptions::new().operation_timeout(Some(Duration::from_secs(60)));
        let created = admin.create_topics([&topic], &options).await;
        created.unwrap().remove(0).unwrap();
        let producer = config.set("enable.idempotence", "true").create().unwrap();
        Self { name, producer }
    }

    /// Writes each value to its partition, with the given timestamp.
    pub(crate) async fn write(&self, records: impl IntoIterator<Item = (i32, i64, Vec<u8>)>) {
        let mut deliveries = Vec::new();
        for (partition, time, value) in records {
            let record = FutureRecord::<(), _>::to(&self.name).payload(&value);
            let record = record.partition(partition).timestamp(time);
            deliveries.push(self.producer.send_result(record).unwrap());
        }
        for delivery in deliveries {
            delivery.await.unwrap().unwrap();
        }
    }
}
