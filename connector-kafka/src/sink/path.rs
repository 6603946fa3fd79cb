//! Chooses which client writes a sink's records.

use std::{str::FromStr, sync::Arc};

use connector_base::{Error, Result};
use serde::Deserialize;

use super::KafkaSink;
use crate::{
    Compression,
    client::{
        Admin, Cluster, HAS_LIBRDKAFKA, config::Config, is_unsupported, suggest_auto, unsupported,
        wire::produce::Produce,
    },
    settings::{ClientPath, Settings},
};

/// The first version of Produce that may carry zstd.
const ZSTD_FROM: i16 = 7;

/// Which client writes records. Both store the same state, so a job can switch at a restore.
///
/// # The direct path
///
/// It takes the connection and security settings of [the direct read path](crate::ReadPath), and
/// these:
///
/// | Setting | Default | Meaning |
/// |---|---|---|
/// | `batch.size` | 1,000,000 | The most bytes in a batch of several records, before compression. The topic's limit applies too |
/// | `batch.num.messages` | None | The most records in a batch |
/// | `message.max.bytes` | | Overrides the topic's limit, and is the most bytes in a request of several batches, which is otherwise 5 MiB |
/// | `linger.ms` | | Overrides the sink's `linger` |
/// | `compression.level` | The codec's | For gzip and zstd |
/// | `max.in.flight.requests.per.connection` | 5 | From 1 to 5 |
/// | `request.timeout.ms` | 25 s | How long a broker waits for its replicas. It is at most five sixths of `socket.timeout.ms` |
/// | `metadata.max.age.ms` | 5 min | How soon keys are spread over added partitions |
/// | `delivery.timeout.ms` | None | Fails the producer once a record has waited this long. It is checked each second |
/// | `retries`, `buffer.memory`, `queue.buffering.max.messages` | | No effect. The producer's queue bounds what is outstanding |
///
/// Compression runs on the producer's runtime, and so uses one core. If an acknowledged batch has
/// vanished from the log, as after an unclean election, the producer fails as `DataLoss`.
///
/// # Through librdkafka
///
/// Any `partitioner` but `murmur2_random` selects librdkafka. So does `enable.idempotence=false`,
/// which is allowed only with `max.in.flight.requests.per.connection=1`, and lets retries repeat
/// records. These things differ:
///
/// - A timestamp of 0 is stored as 1 ms, since librdkafka takes 0 for the current time.
/// - A record must fit the size limit before compression under exactly-once, with `topic_by`, or if
///   `message.max.bytes` is set.
/// - Outside a transaction, a failure can repeat records that are over a day old, since the broker
///   forgets their producer.
/// - Each silent connection is replaced only after a timeout of its own.
/// - The error for a rejected record lacks the broker's reason. The sink sends the other records
///   again over new connections, and up to 4,096 of them one at a time if it can't tell which was
///   meant.
/// - Under exactly-once, a record that the broker rejects ends its transaction and fails the job.
///   Only one that the topic's settings rule out can be set aside.
/// - A batch that was stored ahead of a refused one is repeated behind it, so that each key ends on
///   its newest record. That happens only without idempotence, or if fewer than five records were
///   in flight to the partition. Under exactly-once the transaction ends as `Aborted` instead.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum WritePath {
    /// The direct path, unless it doesn't support a setting or the broker.
    #[default]
    Auto,
    /// This crate's own producer, which is the faster one.
    Direct,
    /// librdkafka's producer.
    Librdkafka,
}

impl ClientPath for WritePath {
    const WHAT: &str = "a write path";
    const AUTO: Self = Self::Auto;
    const DIRECT: Self = Self::Direct;
    const LIBRDKAFKA: Self = Self::Librdkafka;
}

impl FromStr for WritePath {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::from_name(text)
    }
}

/// Connects the client of the path that the sink is to use.
pub(super) async fn connect(sink: &KafkaSink, settings: &mut Settings) -> Result<Admin> {
    let path = match settings.take("write.path") {
        Some(text) => text.parse()?,
        None => WritePath::Auto,
    };
    let may_hand_over = HAS_LIBRDKAFKA && path == WritePath::Auto;
    let mut obstacle = None;
    if path != WritePath::Librdkafka {
        match connect_directly(settings).await {
            Ok(cluster) => return Ok(Admin::Direct(cluster)),
            Err(why) if may_hand_over && is_unsupported(&why) => obstacle = Some(why),
            Err(error) => return Err(suggest_auto(error, "write_path")),
        }
    }
    #[cfg(feature = "librdkafka")]
    super::librdkafka::configure(sink, settings)?;
    if let Some(why) = obstacle {
        let topic = &sink.topic;
        tracing::warn!("writing to topic {topic:?} through librdkafka, which is slower: {why}");
    }
    Admin::librdkafka(settings)
}

async fn connect_directly(settings: &Settings) -> Result<Cluster> {
    let config = Arc::new(Config::new(settings)?);
    let is_zstd = Compression::of(settings) == Compression::Zstd;
    let cluster = Cluster::connect(config, settings.address()).await?;
    match cluster.version::<Produce>() {
        None => Err(unsupported("the broker has no idempotent writes")),
        Some(..ZSTD_FROM) if is_zstd => Err(unsupported("the broker has no zstd")),
        Some(_) => Ok(cluster),
    }
}
