//! The names that outlast a run: an [`Identity`] for a topic, a stream or a file, and a [`SplitId`]
//! for one ordered part of a source. Errors, records, metrics and checkpoints all carry them.

mod partition;
mod split;
mod stream;

pub use partition::TopicPartition;
pub use split::SplitId;
pub use stream::Identity;
