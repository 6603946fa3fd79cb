//! Finds the offsets that a seek moves partitions to.

use std::collections::BTreeSet;

use connector_base::{
    Error, ErrorKind, Result, config,
    source::{SeekTarget, Split},
};

use super::{KafkaPartition, KafkaSource, listing::Listing};
use crate::{
    client::{Admin, settled},
    topic::{KafkaPosition, OffsetQuery, PartitionName},
};

/// Gives those of `splits` that still exist, at `target`.
///
/// A topic that has another id than the stored one is taken as it is now. That is how a job goes on
/// in a topic that was made again, or in its copy on another cluster.
pub(super) async fn seek(
    admin: &Admin,
    listing: &Listing,
    splits: &[Split<KafkaSource>],
    target: &SeekTarget,
) -> Result<Vec<Split<KafkaSource>>> {
    let names = splits.iter().map(|split| split.details().topic.clone());
    let names = Vec::from_iter(names.collect::<BTreeSet<_>>());
    let topics = admin.describe(&names).await?;
    let mut partitions = Vec::new();
    let mut replaced = BTreeSet::new();
    for stored in splits.iter().map(Split::details) {
        let topic = topics.get(&stored.topic);
        let Some(topic) = topic.filter(|topic| stored.partition < topic.partitions) else {
            tracing::warn!("{stored} doesn't exist, so it isn't moved");
            continue;
        };
        if stored.is_replaced_by(topic.id) && replaced.insert(&stored.topic) {
            tracing::warn!(
                "topic {:?} at {} has another id than in the checkpoint; the partitions that are \
                 moved go on in this one",
                stored.topic,
                admin.address()
            );
        }
        partitions.push(KafkaPartition {
            topic_id: topic.id,
            ..stored.clone()
        });
    }
    let names: Vec<_> = partitions.iter().map(KafkaPartition::name).collect();
    let offsets = match target {
        SeekTarget::Start(start) => listing.offsets_of(&names, *start).await?,
        SeekTarget::Position(text) => {
            let offset = config::parse(text, "an offset")?;
            check_exists(admin, &names, offset).await?;
            vec![offset; names.len()]
        }
    };
    let moved = partitions
        .into_iter()
        .zip(offsets)
        .map(|(details, offset)| {
            Split::new(details.to_string(), details, KafkaPosition::before(offset))
        });
    Ok(moved.collect())
}

/// A partition can be read from any offset between its start and its end, and from both of those.
async fn check_exists(admin: &Admin, partitions: &[PartitionName], offset: i64) -> Result<()> {
    let read_committed = false;
    let starts = settled(|| admin.offsets(partitions, OffsetQuery::Earliest)).await?;
    let ends =
        settled(|| admin.offsets(partitions, OffsetQuery::Latest { read_committed })).await?;
    for (start, end) in starts.into_iter().zip(ends) {
        if !(start..=end).contains(&offset) {
            let message = format!("offset {offset} doesn't exist: give one from {start} to {end}");
            return Err(Error::new(ErrorKind::NotFound, message));
        }
    }
    Ok(())
}
