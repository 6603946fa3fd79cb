//! The part of a stream that a source reads: chosen shards, and all that descend from them.
//!
//! A reshard moves a shard's keys to its children, so without those the read would end unnoticed.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use connector_base::{Error, ErrorKind, Result, config::Setting, source::Split};

use super::KinesisSource;
use crate::{api::Shard, stream::shard_number};

/// The numbers of the shards that the user has chosen.
#[derive(Debug, Clone)]
pub(super) struct Part(BTreeSet<u32>);

impl Part {
    pub(super) fn new(numbers: BTreeSet<u32>) -> Self {
        Self(numbers)
    }

    fn has_chosen(&self, shard: &str) -> bool {
        shard_number(shard).is_some_and(|number| self.0.contains(&number))
    }

    /// Whether a stored split may be in the part. Only [`narrow`](Self::narrow) knows its ancestors.
    pub(super) fn may_cover(&self, split: &Split<KinesisSource>) -> bool {
        self.has_chosen(split.name()) || split.is_closed() || !split.parents().is_empty()
    }

    /// Refuses a chosen shard that the stream doesn't have. After the first listing, one may have expired.
    pub(super) fn check_exists(
        &self,
        listed: &HashMap<String, Shard>,
        is_first: bool,
    ) -> Result<()> {
        let listed: BTreeSet<_> = listed.keys().filter_map(|id| shard_number(id)).collect();
        let newest = listed.last().copied().unwrap_or_default();
        let mut missing = self.0.difference(&listed);
        let Some(number) = missing.find(|number| is_first || **number > newest) else {
            return Ok(());
        };
        let message = format!(
            "the Kinesis stream has no shard {number}: it has expired, or is beyond the newest, {newest}"
        );
        Err(Error::new(ErrorKind::NotFound, message))
    }

    /// Takes the other shards out of `listed`, and out of the parents of those that stay.
    pub(super) fn narrow(
        &self,
        listed: &mut HashMap<String, Shard>,
        known: &HashMap<String, Split<KinesisSource>>,
    ) -> Result<()> {
        let members = self.members(listed, known);
        let outside = known
            .values()
            .filter(|split| !split.is_closed() && !members.contains(split.name()));
        if let Some(shard) = outside.map(Split::name).min() {
            let message = format!(
                "the checkpoint has a position in {shard}, which {} doesn't cover: choose it too, \
                 or start a new job",
                Setting::option("shards")
            );
            return Err(Error::new(ErrorKind::Config, message));
        }
        listed.retain(|id, _| members.contains(id));
        for shard in listed.values_mut() {
            shard
                .parents
                .retain(|parent| members.contains(parent) || self.has_chosen(parent));
        }
        Ok(())
    }

    /// The ids of the shards that are in the part.
    fn members(
        &self,
        listed: &HashMap<String, Shard>,
        known: &HashMap<String, Split<KinesisSource>>,
    ) -> HashSet<String> {
        // In order of number, a parent comes before its children.
        let mut lineage = BTreeMap::new();
        for (id, shard) in listed {
            lineage.insert((shard_number(id), id), shard.parents.as_slice());
        }
        for (id, split) in known {
            lineage
                .entry((shard_number(id), id))
                .or_insert(split.parents());
        }
        let is_forgotten = |id: &String| !listed.contains_key(id) && !known.contains_key(id);
        let mut members = HashSet::new();
        for ((_, id), parents) in lineage {
            let descends = parents
                .iter()
                .any(|parent| members.contains(parent) || self.has_chosen(parent));
            // Only parents in the part are stored, so this holds after they have expired.
            let has_descended = known
                .get(id)
                .is_some_and(|split| split.parents().iter().any(is_forgotten));
            if self.has_chosen(id) || descends || has_descended {
                members.insert(id.clone());
            }
        }
        members
    }
}
