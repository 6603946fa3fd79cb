//! The source: one split for each partition.
//!
//! `builder` holds the user's settings, and `listing` finds the partitions and where each starts and
//! stops. `path` chooses who fetches them: our own client in `direct`, or `librdkafka`. Either one
//! fills the base's fetches, and the base hands the records out in event-time order. In a shared job,
//! `owner` has a consumer group decide which partitions this member reads.

mod builder;
mod client;
mod direct;
#[cfg(feature = "librdkafka")]
mod librdkafka;
mod listing;
mod loss;
mod options;
mod owner;
mod path;
mod plan;
mod seek;
mod split;
mod stop;

pub use builder::KafkaSource;
pub use plan::ReadPath;
use plan::ReadPlan;
pub use split::KafkaPartition;
