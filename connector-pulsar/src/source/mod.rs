//! The source: a split, a temporary cursor and an exclusive consumer for each partition.
//!
//! The `client` lists partitions, and `range` finds where each starts and stops. A partition's
//! `cursor` grants the broker `credit`, and its `decoder` turns entries into records and positions,
//! through `chunks` and `messages`. The `keeper` holds the durable subscription that makes the
//! broker keep what is unread, and `loss` tells whether anything was deleted all the same. `lag`
//! estimates what is left to read.

mod builder;
mod chunks;
mod client;
mod consumers;
mod credit;
mod cursor;
mod decoder;
mod keeper;
mod lag;
mod loss;
mod messages;
mod options;
mod position;
mod provenance;
mod range;
mod seek;

pub use builder::PulsarSource;
pub use position::{PulsarPartition, PulsarPosition};
pub(crate) use provenance::{Encoding, SchemaLink, encoding, has_binary_key};
