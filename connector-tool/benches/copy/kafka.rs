//! Topics, written and checked with rdkafka.

use std::time::Duration;

use connector_testing::{Kafka, eventually_blocking, unique_name};
use futures::executor::block_on;
use rdkafka::{
    ClientConfig, Message, Offset,
    admin::{AdminClient, AdminOptions, NewTopic, TopicReplication},
    client::DefaultClientContext,
    consumer::{BaseConsumer, Consumer},
    producer::{BaseProducer, BaseRecord, Producer},
};

use crate::{Arrivals, PARTITIONS, event, peers};

const PATIENCE: Duration = Duration::from_secs(120);

/// A topic that is deleted on drop.
pub struct Topic {
    pub name: String,
    address: String,
    admin: AdminClient<DefaultClientContext>,
    consumer: BaseConsumer,
}

impl Topic {
    pub fn new() -> Self {
        let address = Kafka::shared().address();
        let topic = Self {
            name: unique_name("bench"),
            address: address.to_owned(),
            admin: ClientConfig::new()
                .set("bootstrap.servers", address)
                .create()
                .unwrap(),
            consumer: peers::consumer_config(address).create().unwrap(),
        };
        let new = NewTopic::new(&topic.name, PARTITIONS as i32, TopicReplication::Fixed(1));
        let new = new.set("retention.ms", "-1");
        block_on(topic.admin.create_topics([&new], &AdminOptions::new()))
            .unwrap()
            .remove(0)
            .unwrap();
        eventually_blocking("the topic's leaders", || topic.try_len().is_some());
        topic
    }

    pub fn url(&self) -> String {
        format!("kafka://{}/{}", self.address, self.name)
    }

    pub fn fill(&self, records: u64) {
        let producer: BaseProducer = peers::producer_config(&self.address).create().unwrap();
        for id in 0..records {
            let (partition, time, value) = event(id, PARTITIONS);
            let record = BaseRecord::<(), _>::to(&self.name).payload(&value);
            let mut record = record.partition(partition as i32).timestamp(time as i64);
            while let Err((_, refused)) = producer.send(record) {
                producer.poll(Duration::from_millis(10));
                record = refused;
            }
        }
        producer.flush(PATIENCE).unwrap();
        assert_eq!(self.len(), records);
    }

    pub fn len(&self) -> u64 {
        self.try_len().unwrap()
    }

    fn try_len(&self) -> Option<u64> {
        let ends = self
            .consumer
            .offsets_for_times(peers::partitions(&self.name, Offset::End), PATIENCE)
            .ok()?;
        let offsets = ends
            .elements()
            .into_iter()
            .map(|end| match (end.error(), end.offset()) {
                (Ok(()), Offset::Offset(offset)) => Some(offset as u64),
                _ => None,
            });
        offsets.sum()
    }

    pub fn arrivals(&self, records: u64) -> Arrivals {
        let (mut arrivals, stored) = (Arrivals::new(records), self.len());
        self.consumer
            .assign(&peers::partitions(&self.name, Offset::Beginning))
            .unwrap();
        while arrivals.total < stored {
            let message = self.consumer.poll(PATIENCE).unwrap().unwrap();
            arrivals.add(message.payload().unwrap());
        }
        arrivals
    }
}

impl Drop for Topic {
    fn drop(&mut self) {
        _ = block_on(
            self.admin
                .delete_topics(&[&self.name], &AdminOptions::new()),
        );
    }
}
