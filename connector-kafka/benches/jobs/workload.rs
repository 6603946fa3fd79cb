//! The orders and payments that the jobs read, and the results that they must give.
//!
//! The topics are loaded once, and reused for as long as the broker keeps them.

use std::{collections::HashMap, time::Duration};

use connector_testing::{PATIENCE, eventually_blocking};
use rdkafka::{
    ClientConfig,
    admin::{AdminClient, AdminOptions, NewTopic, TopicReplication},
    client::DefaultClientContext,
    error::{KafkaError, RDKafkaErrorCode},
    producer::{BaseProducer, BaseRecord, Producer},
};
use serde::{Deserialize, Serialize};

pub const WINDOW: Duration = Duration::from_secs(60);
/// How long after its order a payment still belongs to it.
pub const PAYMENT_TERM: Duration = Duration::from_secs(5);
/// The shop of each partition's last order, which is an hour later than the others. It closes the
/// last windows of a job that doesn't know that its input ends, and is in no result.
pub const CLOSING_SHOP: u32 = SHOPS;

const SHOPS: u32 = 10_000;
const PARTITIONS: u64 = 4;
const FIRST_TIME: i64 = 1_700_000_040_000;
/// The orders in each millisecond of event time. There are as many payments.
const DENSITY: u64 = 10;
/// A payment is for one of this many orders before it, so five in six are within the term.
const LONGEST_LAG: u64 = 6000 * DENSITY;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Job {
    Windows,
    Join,
}

impl Job {
    pub fn name(self) -> &'static str {
        match self {
            Self::Windows => "windows",
            Self::Join => "join",
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Order {
    pub id: u64,
    pub shop: u32,
    pub cents: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Payment {
    pub order: u64,
    pub cents: u64,
}

/// Stands for all of a job's results, in any order. `Jobs.java` computes the same.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest {
    pub results: u64,
    sum: i64,
}

impl Digest {
    #[inline]
    pub fn add(&mut self, fields: [u64; 3]) {
        let hash = fields.into_iter().fold(0, |hash, field| mix(hash ^ field));
        self.results += 1;
        self.sum = self.sum.wrapping_add(hash as i64);
    }
}

#[inline]
fn mix(number: u64) -> u64 {
    let product = number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ (product >> 32)
}

fn time(index: u64) -> i64 {
    FIRST_TIME + (index / DENSITY) as i64
}

fn order(id: u64) -> Order {
    let mut random = fastrand::Rng::with_seed(2 * id);
    Order {
        id,
        shop: random.u32(..SHOPS),
        cents: random.u64(..10_000),
    }
}

fn payment(index: u64) -> Payment {
    let mut random = fastrand::Rng::with_seed(2 * index + 1);
    Payment {
        order: index - random.u64(..=LONGEST_LAG.min(index)),
        cents: random.u64(..10_000),
    }
}

#[derive(Serialize, Deserialize)]
pub struct Workload {
    address: String,
    /// There are as many payments.
    orders: u64,
}

impl Workload {
    /// Writes whatever the topics still lack.
    pub fn load(address: &str, orders: u64) -> Self {
        let address = address.to_owned();
        let workload = Self { address, orders };
        workload.fill(&workload.orders_topic(), orders + PARTITIONS, |id| {
            let mut order = order(id);
            let mut time = time(id);
            if id >= orders {
                order.shop = CLOSING_SHOP;
                time += 3_600_000;
            }
            (serde_json::to_vec(&order).unwrap(), time)
        });
        workload.fill(&workload.payments_topic(), orders, |index| {
            (serde_json::to_vec(&payment(index)).unwrap(), time(index))
        });
        workload
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    pub fn orders_topic(&self) -> String {
        format!("jobs-orders-{}", self.orders)
    }

    pub fn payments_topic(&self) -> String {
        format!("jobs-payments-{}", self.orders)
    }

    pub fn records(&self, job: Job) -> u64 {
        match job {
            Job::Windows => self.orders,
            Job::Join => 2 * self.orders,
        }
    }

    pub fn expected(&self, job: Job) -> Digest {
        let mut digest = Digest::default();
        match job {
            Job::Windows => {
                let mut revenue = HashMap::new();
                for order in (0..self.orders).map(order) {
                    let start = time(order.id) - time(order.id) % WINDOW.as_millis() as i64;
                    *revenue.entry((order.shop, start)).or_insert(0) += order.cents;
                }
                for ((shop, start), cents) in revenue {
                    digest.add([shop.into(), start as u64, cents]);
                }
            }
            Job::Join => {
                for index in 0..self.orders {
                    let payment = payment(index);
                    let order = order(payment.order);
                    if time(index) - time(order.id) <= PAYMENT_TERM.as_millis() as i64 {
                        digest.add([order.id, order.cents, payment.cents]);
                    }
                }
            }
        }
        digest
    }

    /// Deals `count` records out to the partitions in turn. `record` gives each one's value and time.
    fn fill(&self, topic: &str, count: u64, record: impl Fn(u64) -> (Vec<u8>, i64)) {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.address);
        create(&config, topic);
        config.set("enable.idempotence", "true");
        config.set("linger.ms", "200");
        config.set("batch.size", "16384");
        let producer: BaseProducer = config.create().unwrap();
        for partition in 0..PARTITIONS {
            let mut written = 0;
            eventually_blocking("a partition's leader", || {
                let ends = producer
                    .client()
                    .fetch_watermarks(topic, partition as i32, PATIENCE);
                ends.map(|(_, end)| written = end as u64).is_ok()
            });
            let first = partition + written * PARTITIONS;
            for index in (first..count).step_by(PARTITIONS as usize) {
                let (value, time) = record(index);
                let message = BaseRecord::<(), _>::to(topic).partition(partition as i32);
                let mut message = message.payload(&value).timestamp(time);
                while let Err((error, back)) = producer.send(message) {
                    assert_eq!(
                        error,
                        KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull)
                    );
                    producer.poll(Duration::from_millis(5));
                    message = back;
                }
            }
        }
        producer.flush(PATIENCE).unwrap();
    }
}

fn create(config: &ClientConfig, topic: &str) {
    let admin: AdminClient<DefaultClientContext> = config.create().unwrap();
    let new = NewTopic::new(topic, PARTITIONS as i32, TopicReplication::Fixed(1));
    let new = [new.set("retention.ms", "-1")];
    let options = AdminOptions::new().request_timeout(Some(PATIENCE));
    let created = futures::executor::block_on(admin.create_topics(&new, &options));
    match created.unwrap().remove(0) {
        Ok(_) | Err((_, RDKafkaErrorCode::TopicAlreadyExists)) => {}
        Err(error) => panic!("can't create a topic: {error:?}"),
    }
}
