//! Writing to a stream, with a lane for each shard.
//!
//! `routing` gives a record its stream and keys, and that `destination`'s `shard_map` gives its
//! lane. The `client` waits for the shard's `rate`, and packs a lane's records into a `request`.
//! `custody` notices a stream that was deleted after it had acknowledged them.
//!
//! The shard map is refreshed when an entry lands in an unexpected shard, and otherwise each minute.
//!
//! To notice a deletion, each checkpoint asks in turn for the creation time of at most 40 streams
//! with new records, and of four others. A call that fails is logged, and the next checkpoint asks
//! again. The close asks about all that are left.

mod builder;
mod client;
mod custody;
mod destination;
mod options;
mod rate;
mod request;
mod routing;
mod shard_map;
#[cfg(test)]
mod tests;
mod warnings;

pub use builder::KinesisSink;
