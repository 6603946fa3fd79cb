//! The orders that are archived, and their topic, which is loaded once and then reused.

use std::time::Duration;

use connector_testing::eventually_blocking;
use rdkafka::{
    ClientConfig,
    admin::{AdminClient, AdminOptions, NewTopic, TopicReplication},
    error::{KafkaError, RDKafkaErrorCode},
    producer::{BaseProducer, BaseRecord, Producer},
};
use serde::{Deserialize, Serialize};

pub const SCHEMA: &str = r#"{"type": "record", "name": "Order", "fields": [
    {"name": "id", "type": "long"},
    {"name": "placed", "type": {"type": "long", "logicalType": "timestamp-millis"}},
    {"name": "customer", "type": "string"},
    {"name": "state", "type": {"type": "enum", "name": "State", "symbols": ["NEW", "PAID", "SENT"]}},
    {"name": "total", "type": {"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2}},
    {"name": "weight", "type": "double"},
    {"name": "coupon", "type": ["null", "string"]},
    {"name": "address", "type": {"type": "record", "name": "Address", "fields": [
        {"name": "city", "type": "string"},
        {"name": "zip", "type": "int"}]}},
    {"name": "skus", "type": {"type": "array", "items": "string"}}
]}"#;

const PARTITIONS: u64 = 8;
const FIRST_TIME: u64 = 1_700_002_800_000;
/// The event time that the orders cover.
const SPAN_MILLIS: u64 = 4 * 3_600_000;
const TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Workload {
    pub kafka: String,
    pub registry: String,
    pub schema_id: u32,
    pub records: u64,
}

impl Workload {
    pub fn topic(&self) -> String {
        format!("lake-{}-{}", self.schema_id, self.records)
    }

    fn time(&self, number: u64) -> i64 {
        (FIRST_TIME + number * SPAN_MILLIS / self.records) as i64
    }

    /// Appends the order with this number, in the registry's framing.
    pub fn encode(&self, number: u64, out: &mut Vec<u8>) {
        let mut random = fastrand::Rng::with_seed(number);
        out.push(0);
        out.extend(self.schema_id.to_be_bytes());
        long(number as i64, out);
        long(self.time(number), out);
        bytes(format!("customer-{}", random.u32(..1_000_000)), out);
        long(random.i64(0..3), out);
        bytes(&random.u32(..1_000_000).to_be_bytes()[1..], out);
        out.extend((f64::from(random.u32(..50_000)) / 1000.0).to_le_bytes());
        let has_coupon = random.u8(..4) == 0;
        long(has_coupon.into(), out);
        if has_coupon {
            bytes(format!("SAVE{}", random.u8(..50)), out);
        }
        bytes(format!("city-{}", random.u32(..500)), out);
        long(random.i64(10_000..100_000), out);
        let skus = random.i64(1..4);
        long(skus, out);
        for _ in 0..skus {
            bytes(format!("sku-{:05}", random.u32(..20_000)), out);
        }
        long(0, out);
    }

    /// Writes whatever each partition still lacks.
    pub fn load(&self) {
        let topic = self.topic();
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.kafka);
        let admin: AdminClient<_> = config.create().unwrap();
        let new = NewTopic::new(&topic, PARTITIONS as i32, TopicReplication::Fixed(1));
        let new = [new.set("retention.ms", "-1")];
        let options = AdminOptions::new().request_timeout(Some(TIMEOUT));
        let created = futures::executor::block_on(admin.create_topics(&new, &options));
        match created.unwrap().remove(0) {
            Ok(_) | Err((_, RDKafkaErrorCode::TopicAlreadyExists)) => {}
            Err(error) => panic!("can't create a topic: {error:?}"),
        }

        config
            .set("enable.idempotence", "true")
            .set("linger.ms", "200");
        let producer: BaseProducer = config.set("batch.size", "65536").create().unwrap();
        let mut value = Vec::new();
        for partition in 0..PARTITIONS {
            let mut ends = None;
            eventually_blocking("a partition's leader", || {
                let client = producer.client();
                ends = client
                    .fetch_watermarks(&topic, partition as i32, TIMEOUT)
                    .ok();
                ends.is_some()
            });
            let first = ends.unwrap().1 as u64 * PARTITIONS + partition;
            for number in (first..self.records).step_by(PARTITIONS as usize) {
                value.clear();
                self.encode(number, &mut value);
                let record = BaseRecord::<(), _>::to(&topic).partition(partition as i32);
                let mut record = record.payload(&value).timestamp(self.time(number));
                while let Err((error, refused)) = producer.send(record) {
                    assert_eq!(
                        error,
                        KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull)
                    );
                    producer.poll(Duration::from_millis(5));
                    record = refused;
                }
            }
        }
        producer.flush(TIMEOUT).unwrap();
    }
}

fn long(number: i64, out: &mut Vec<u8>) {
    let mut zigzag = ((number << 1) ^ (number >> 63)) as u64;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

fn bytes(contents: impl AsRef<[u8]>, out: &mut Vec<u8>) {
    let contents = contents.as_ref();
    long(contents.len() as i64, out);
    out.extend(contents);
}
