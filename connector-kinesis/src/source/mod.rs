//! Reading a stream, with a split for each shard.
//!
//! `discovery` lists the shards and their lineage. A shard's `cursor` takes pages from a `feed`,
//! which is `polling` or `fan_out`, and `progress` turns their records into ours and moves the
//! `position`. The cursor also notices when unread records have left the stream's `retention`.
//! While a shard isn't read, `lag` looks for its next record.
//!
//! A source that is shared has an `owner`, which keeps its splits in the `rows` of a lease table.
//!
//! # Quiet shards
//!
//! Kinesis searches only some minutes of a shard for each page, so a quiet day can take hundreds of
//! empty pages to cross. The reader keeps its iterator through throttles and failures. Once a shard
//! has been quiet for over five minutes, its position also stores how far the pages have come, by
//! their `MillisBehindLatest`, and a restart searches from five minutes before that.
//!
//! A reply with no next iterator and no children is asked for again. It ends the shard only if it
//! comes twice and the listing shows the shard closed. A shard that a checkpoint has as closed,
//! though it is open, is read on from its position.

mod builder;
mod client;
mod consumer;
mod cursor;
mod discovery;
mod fan_out;
mod feed;
mod lag;
mod options;
mod owner;
mod pace;
mod part;
mod polling;
mod position;
mod progress;
mod retention;
mod rows;
mod seek;
#[cfg(test)]
mod tests;
mod tip;

pub use builder::KinesisSource;
pub use position::{KinesisPosition, KinesisShard};
