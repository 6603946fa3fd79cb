//! The topics that are read. Each is loaded once, and reused for as long as the broker keeps it.

use std::{io::Write, time::Duration};

use rdkafka::{
    ClientConfig,
    admin::{AdminClient, AdminOptions, NewTopic, TopicReplication},
    client::DefaultClientContext,
    error::{KafkaError, RDKafkaErrorCode},
    producer::{BaseProducer, BaseRecord, Producer},
};
use serde::{Deserialize, Serialize};

const TIMEOUT: Duration = Duration::from_secs(120);
const FIRST_TIME: i64 = 1_700_000_000_000;
/// Records in each second of event time, over all partitions.
const DENSITY: u64 = 20_000;

/// Every partition covers the same stretch of event time, the densest with 8 times the records of
/// the sparsest. So a reader that takes equal bytes from each drifts far apart.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Workload {
    pub name: String,
    pub partitions: u64,
    pub size: usize,
    pub codec: String,
    /// The producer's limit on a batch, before compression.
    pub batch: usize,
    /// Roughly: see [`total`](Self::total).
    pub records: u64,
}

/// Where a contender reads.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Server {
    pub address: String,
    pub settings: Vec<(String, String)>,
}

impl Server {
    pub fn config(&self) -> ClientConfig {
        let mut config: ClientConfig = self.settings.iter().cloned().collect();
        config.set("bootstrap.servers", &self.address);
        config
    }

    /// Makes the topic if there is none.
    pub fn create(&self, topic: &str, partitions: u64) {
        let admin: AdminClient<DefaultClientContext> = self.config().create().unwrap();
        let new = NewTopic::new(topic, partitions as i32, TopicReplication::Fixed(1));
        let options = AdminOptions::new().request_timeout(Some(TIMEOUT));
        let new = [new.set("retention.ms", "-1")];
        let created = futures::executor::block_on(admin.create_topics(&new, &options));
        match created.unwrap().remove(0) {
            Ok(_) | Err((_, RDKafkaErrorCode::TopicAlreadyExists)) => {}
            Err(error) => panic!("can't create a topic: {error:?}"),
        }
    }
}

impl Workload {
    pub fn topic(&self) -> String {
        let (partitions, size, codec) = (self.partitions, self.size, &self.codec);
        format!(
            "read-{partitions}-{size}-{codec}-{}-{}",
            self.batch, self.records
        )
    }

    fn count(&self, partition: u64) -> u64 {
        self.records * (1 + partition % 8) * 2 / 9 / self.partitions
    }

    pub fn total(&self) -> u64 {
        (0..self.partitions).map(|each| self.count(each)).sum()
    }

    /// Writes whatever each partition still lacks.
    pub fn load(&self, server: &Server) {
        let topic = self.topic();
        server.create(&topic, self.partitions);
        let mut config = server.config();
        config
            .set("enable.idempotence", "true")
            .set("linger.ms", "200");
        config.set("compression.type", &self.codec);
        config.set("batch.size", self.batch.to_string());
        let producer: BaseProducer = config.create().unwrap();
        let (mut random, mut value) = (fastrand::Rng::with_seed(1), Vec::new());
        let span = self.records * 1000 / DENSITY;
        let end = |partition| {
            let mut end = None;
            connector_testing::eventually_blocking("a partition's leader", || {
                let client = producer.client();
                end = client.fetch_watermarks(&topic, partition, TIMEOUT).ok();
                end.is_some()
            });
            end.unwrap().1 as u64
        };
        let ends: Vec<_> = (0..self.partitions as i32).map(end).collect();
        for (partition, end) in (0..).zip(ends) {
            let count = self.count(partition);
            for index in end..count {
                fill(&mut value, (partition, index), self.size, &mut random);
                let time = FIRST_TIME + (index * span / count) as i64;
                let record = BaseRecord::<(), _>::to(&topic).partition(partition as i32);
                let mut record = record.payload(&value).timestamp(time);
                while let Err((error, back)) = producer.send(record) {
                    let full = KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull);
                    assert_eq!(error, full);
                    producer.poll(Duration::from_millis(5));
                    record = back;
                }
            }
        }
        producer.flush(TIMEOUT).unwrap();
    }
}

/// The record's partition and index, and then text that compresses about as well as JSON events.
fn fill(value: &mut Vec<u8>, place: (u64, u64), size: usize, random: &mut fastrand::Rng) {
    value.clear();
    value.extend((place.0 as u32).to_be_bytes());
    value.extend((place.1 as u32).to_be_bytes());
    while value.len() < size {
        let action = ["view", "click", "purchase", "refund"][random.usize(..4)];
        let (user, amount) = (random.u32(..1_000_000), random.u32(..10_000));
        let event = format_args!(r#""user":{user},"action":"{action}","amount":{amount}"#);
        write!(value, r#"{{{event},"currency":"EUR"}}"#).unwrap();
    }
    value.truncate(size);
}
