//! The read path through librdkafka's consumer.
//!
//! librdkafka prefetches into a queue for each partition. `reader` takes records from the queues
//! that the base wants, `partition` fills the base's fetch, and `checks` asks the cluster what has
//! become of a partition that fails.
//!
//! A partition is held by leaving its queue alone. The queues come on top of the reader's budget, so
//! these settings are scaled to a partition's share of it, unless the user sets them:
//!
//! | Setting | Value |
//! |---|---|
//! | `max.partition.fetch.bytes` | A quarter of the share, from 16 KiB to 1 MiB |
//! | `queued.min.messages` | One for each KiB of the share, from 16 to 8,192 |
//! | `queued.max.messages.kbytes` | Half the share, from 8 KiB to 4 MiB |
//! | `fetch.max.bytes` | A quarter of the whole budget, from 1 MiB to 50 MiB |
//! | `fetch.wait.max.ms` | 10 ms, and 1 ms more for each 50 partitions, up to 50 ms. If records that exist don't come for 2 s, as from tiered storage before Kafka 3.8, it is 500 ms for a minute, and doubles up to 8 s while they still don't |

mod checks;
mod partition;
mod reader;

pub(super) use reader::NativeReader;
