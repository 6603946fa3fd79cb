//! The loops that one would write with rdkafka alone: tuned, unaligned, and with no checkpoints.

use std::{
    collections::VecDeque,
    io::{BufWriter, Write},
};

use rdkafka::{
    ClientConfig, Message, Offset, TopicPartitionList,
    consumer::{Consumer, StreamConsumer},
    producer::{FutureProducer, FutureRecord},
};

use crate::PARTITIONS;

/// The same as the tool's default queue limit for Kafka.
const IN_FLIGHT: usize = 50_000;

pub fn consumer_config(address: &str) -> ClientConfig {
    let settings = [
        ("bootstrap.servers", address),
        ("group.id", "bench"),
        ("enable.auto.commit", "false"),
        ("enable.auto.offset.store", "false"),
        ("fetch.queue.backoff.ms", "10"),
        ("fetch.wait.max.ms", "10"),
    ];
    settings
        .into_iter()
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .collect()
}

pub fn producer_config(address: &str) -> ClientConfig {
    let settings = [
        ("bootstrap.servers", address),
        ("enable.idempotence", "true"),
        ("linger.ms", "20"),
    ];
    settings
        .into_iter()
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .collect()
}

pub fn partitions(topic: &str, offset: Offset) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for partition in 0..PARTITIONS as i32 {
        list.add_partition_offset(topic, partition, offset).unwrap();
    }
    list
}

/// Copies `count` records from one topic to another, or to standard output.
#[tokio::main(flavor = "current_thread")]
pub async fn run(address: &str, from: &str, to: &str, count: u64) {
    let consumer: StreamConsumer = consumer_config(address).create().unwrap();
    consumer
        .assign(&partitions(from, Offset::Beginning))
        .unwrap();
    if to == "-" {
        let mut output = BufWriter::with_capacity(512 << 10, std::io::stdout().lock());
        for _ in 0..count {
            let message = consumer.recv().await.unwrap();
            output.write_all(message.payload().unwrap()).unwrap();
            output.write_all(b"\n").unwrap();
        }
        return output.flush().unwrap();
    }
    let producer: FutureProducer = producer_config(address).create().unwrap();
    let mut deliveries = VecDeque::new();
    for _ in 0..count {
        let message = consumer.recv().await.unwrap();
        let record = FutureRecord::<(), _>::to(to).payload(message.payload().unwrap());
        let record = record.timestamp(message.timestamp().to_millis().unwrap());
        deliveries.push_back(
            producer
                .send_result(record)
                .map_err(|(error, _)| error)
                .unwrap(),
        );
        if deliveries.len() >= IN_FLIGHT {
            deliveries.pop_front().unwrap().await.unwrap().unwrap();
        }
    }
    for delivery in deliveries {
        delivery.await.unwrap().unwrap();
    }
}
