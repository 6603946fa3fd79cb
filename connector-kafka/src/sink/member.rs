//! Exactly-once in a consumer group (KIP-447): the group's offsets commit with the records.
//!
//! Each member writes under a transactional id of its own, so no member fences another. The group's
//! coordinator does that instead, by refusing offsets from a member that it has expelled. There is no
//! progress topic, since the offsets say how far the output has got.

use std::{any::Any, sync::Arc};

use connector_base::{Result, config::Setting};

use super::{KafkaSink, sharing::SharedTransaction};
use crate::{
    client::{
        Admin,
        wire::{
            code::Code,
            groups::{Committed, Standing, TxnOffsetCommit},
        },
    },
    settings::{Settings, refuse},
    topic::PartitionName,
};

/// Kafka aborts a dead member's transaction within 10 s of this. That is before the default session
/// of 45 s ends, so the partitions' next owners don't wait for it.
const TRANSACTION_TIMEOUT_MS: &str = "30000";

/// What sets the transactional id of the member called `name` apart. The random part keeps two
/// members that were given one name from fencing each other.
pub(super) fn id_suffix(name: &str) -> String {
    format!("-{name}-{:08x}", fastrand::u32(..))
}

/// Gives the sink of a member its own id and its default timeout. Any other sink stays as it is.
pub(super) fn adapt(sink: &mut KafkaSink, settings: &mut Settings) {
    if let (Some(id), Some(suffix)) = (&mut sink.transactional_id, &sink.member_suffix) {
        id.push_str(suffix);
        settings.set_default("transaction.timeout.ms", TRANSACTION_TIMEOUT_MS);
    }
}

/// Refuses a client that can't commit a group's offsets safely.
pub(super) fn check_client(admin: &Admin) -> Result<()> {
    let need = match admin.cluster() {
        None => format!(
            "this connector's own producer, but {} or a setting that only librdkafka has selects \
             librdkafka's; remove that",
            Setting::option("write_path")
        ),
        Some(cluster) if cluster.version::<TxnOffsetCommit<'_>>().is_none() => {
            "Kafka 2.5 or later; upgrade the cluster".to_owned()
        }
        Some(_) => return Ok(()),
    };
    Err(refuse(format!(
        "exactly-once with {} needs {need}, or remove {} to write at least once",
        Setting::new("share"),
        Setting::option("exactly_once")
    )))
}

/// A member's transaction, as its group sees it.
pub(crate) struct MemberTransaction(Arc<SharedTransaction>);

impl MemberTransaction {
    /// Gives `None` for the transaction of another system's sink.
    pub(crate) fn of(shared: &Arc<dyn Any + Send + Sync>) -> Option<Self> {
        shared.clone().downcast().ok().map(Self)
    }

    /// Whether the producer is on the cluster on which `admin` finds `topic`.
    pub(crate) async fn reaches(&self, admin: &Admin, topic: &str) -> Result<bool> {
        self.0.is_on_our_cluster(admin, topic).await
    }

    /// Sends offsets once, and gives the coordinator's answer to each. After a retryable error, or
    /// such an answer, they may be sent again.
    pub(crate) async fn add_offsets(
        &self,
        group: &str,
        standing: &Standing,
        offsets: &[(PartitionName, Committed)],
    ) -> Result<Vec<Code>> {
        self.0
            .exactly_once
            .add_offsets(group, standing, offsets)
            .await
    }
}
