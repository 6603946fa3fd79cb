//! The sink: its settings, its two write paths, and exactly-once.
//!
//! The base gives `client` a request of records, and `router` picks each one's topic and partition.
//! They leave through our own `producer`, by way of `direct`, or through `librdkafka`. With
//! exactly-once, `transactions` commits them together with a marker in the `progress` topic.
//! A job's other outputs may write in the same transaction, by `sharing` its producer.
//! In a consumer group, each `member` commits the group's offsets in place of a marker.
//!
//! # A commit with checkpoints
//!
//! 1. Sending stops, and the job waits until Kafka has every record.
//! 2. The checkpoint is stored under a name of its own, beside the one before.
//! 3. A marker with that name goes to the progress topic, in the same transaction, which is
//!    committed.
//! 4. The job checks that the transaction has ended in each of its partitions.
//! 5. Sending resumes. Only now are source offsets published, and the older checkpoint retired.
//!
//! A job restores if its transaction is lost, or if a write has had no answer 10 seconds after the
//! transaction's timeout.
//!
//! The direct path uses Kafka's second transaction protocol (KIP-890) where the cluster has it on, as
//! Kafka 4 does by default. Otherwise, and through librdkafka, it is the first. The difference shows
//! when the reply to a commit is lost. Under the second protocol the job asks again and goes on.
//! Under the first, the lost request could still end the next transaction, so the job restores.

mod builder;
mod client;
mod direct;
mod ledger;
#[cfg(feature = "librdkafka")]
mod librdkafka;
mod member;
mod options;
mod outage;
mod partitioner;
mod path;
mod patience;
mod places;
mod producer;
mod progress;
mod retention;
mod router;
mod rules;
mod sharing;
mod topics;
mod transactions;

pub use builder::{Compression, KafkaSink};
pub(crate) use member::MemberTransaction;
pub use path::WritePath;
