//! The source: a split, a temporary cursor and an exclusive consumer for each partition.

mod builder;
mod chunks;
mod client;
mod credit;
mod cursor;
mod decoder;
mod loss;
mod messages;
mod position;

pub use builder::PulsarSource;
pub use position::{PulsarPartition, PulsarPosition};
