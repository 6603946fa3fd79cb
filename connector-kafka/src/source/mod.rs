//! The source: its settings, the listing of partitions, and reading through librdkafka.

mod builder;
mod client;
mod loss;
mod plan;
mod split;

pub use builder::KafkaSource;
#[allow(unused_imports)]
pub(crate) use loss::Loss;
pub use plan::ReadPath;
#[allow(unused_imports)]
pub(crate) use plan::{End, ReadPlan};
pub(crate) use split::TopicId;
pub use split::{KafkaPartition, KafkaPosition};
