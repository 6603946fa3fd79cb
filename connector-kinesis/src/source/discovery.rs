//! Turns the stream's shards into splits: their lineage, starts and bounds.

use std::collections::{HashMap, HashSet};

use connector_base::{
    Error, ErrorKind, Result, Start, Stop, Timestamp,
    source::{Discovery, Split},
};
use futures::{StreamExt, TryStreamExt};

use super::{
    KinesisPosition, KinesisShard, KinesisSource,
    client::{RECREATED, Shared},
    position::{Place, numeric_order},
    tip,
};
use crate::api::{self, Shard};

/// How many shards are asked for their tip at once, if the memory for replies allows.
const TIP_CONCURRENCY: usize = 32;

type Known = HashMap<String, Split<KinesisSource>>;

pub(super) async fn discover(
    shared: &Shared,
    discovery: &mut Discovery<KinesisSource>,
) -> Result<()> {
    let summary = shared.describe().await?;
    shared.context.check_not_output(&summary.identity())?;
    let details = KinesisShard {
        stream: summary.name.into(),
        created: summary.created,
    };
    let (known, outdated): (Known, Known) = discovery
        .known()
        .map(|split| (split.name().to_owned(), split.clone()))
        .partition(|(_, split)| split.details().created == details.created);
    if let Some(shard) = outdated.keys().min() {
        shared.lose(shard, RECREATED)?;
        shared.named().clear();
    }
    for id in outdated.into_keys() {
        discovery.retire(id);
    }

    let mut round = Round::list(shared, known, discovery).await?;
    let settings = &*shared.settings;
    let needs_tips = (round.first && settings.start == Start::Latest)
        || (round.resolves_stop && settings.stop == Some(Stop::Latest));
    round.ask_shards(needs_tips).await?;
    // The children that were named meanwhile may have parents that aren't read.
    if let Some(part) = &settings.part {
        part.narrow(&mut round.shards, &round.known)?;
    }
    for id in round.wrongly_closed() {
        tracing::warn!("{id} was taken for closed, but is open: reading on from its position");
        discovery.retire(id);
    }
    for split in round.splits(&details)? {
        discovery.add(split);
    }
    for id in round.expired() {
        tracing::debug!("forgetting {id}, which was read to its end and has expired");
        discovery.retire(id);
    }
    shared.quotas.retain(|id| round.shards.contains_key(id));
    shared
        .parked()
        .retain(|id, _| round.shards.contains_key(id));
    Ok(())
}

/// What one round has learnt about the stream.
struct Round<'a> {
    shared: &'a Shared,
    known: Known,
    first: bool,
    resolves_stop: bool,
    now: Timestamp,
    /// The shards that were listed, or named by their parents.
    shards: HashMap<String, Shard>,
    /// The highest id that was listed. One missing below it has expired; one above it is too new.
    newest_listed: String,
    tips: HashMap<String, Place>,
}

impl<'a> Round<'a> {
    async fn list(
        shared: &'a Shared,
        known: Known,
        discovery: &Discovery<KinesisSource>,
    ) -> Result<Self> {
        let listed = api::list_all_shards(&*shared.api, &shared.stream).await?;
        let ids = listed.iter().map(|shard| &shard.id);
        let newest_listed = ids.max_by(|a, b| numeric_order(a, b)).cloned();
        let listed = listed.into_iter().map(|shard| (shard.id.clone(), shard));
        let mut shards: HashMap<_, _> = listed.collect();
        let mut named = shared.named();
        named.retain(|id, _| !shards.contains_key(id) && !known.contains_key(id));
        shards.extend(named.clone());
        if let Some(part) = &shared.settings.part {
            part.check_exists(&shards, discovery.is_first())?;
            part.narrow(&mut shards, &known)?;
        }
        Ok(Self {
            shared,
            known,
            first: discovery.is_first(),
            resolves_stop: discovery.is_first() || discovery.needs_bounds(),
            now: shared.api.now(),
            shards,
            newest_listed: newest_listed.unwrap_or_default(),
            tips: HashMap::new(),
        })
    }

    /// Asks shards where they end: the open ones if `all_open`, and any that has ended though its
    /// children aren't listed yet.
    async fn ask_shards(&mut self, all_open: bool) -> Result<()> {
        loop {
            let parents = self.shards.values().flat_map(|shard| &shard.parents);
            let known_parents = self.known.values().flat_map(Split::parents);
            let parents: HashSet<_> = parents.chain(known_parents).collect();
            let wanted = self.shards.values().filter(|shard| {
                let ended = !shard.open || self.known.get(&shard.id).is_some_and(Split::is_closed);
                let wanted = if ended {
                    !parents.contains(&shard.id)
                } else {
                    all_open
                };
                wanted && !self.tips.contains_key(&shard.id)
            });
            let wanted: Vec<_> = wanted.map(|shard| shard.id.clone()).collect();
            if wanted.is_empty() {
                return Ok(());
            }
            let shared = self.shared;
            let mut answers = futures::stream::iter(wanted)
                .map(|id| async move { tip::find(shared, &id).await.map(|tip| (id, tip)) })
                .buffer_unordered(TIP_CONCURRENCY);
            while let Some((id, tip)) = answers.try_next().await? {
                if let Some(shard) = self.shards.get_mut(&id) {
                    shard.open &= tip.children.is_none();
                }
                for child in tip.children.into_iter().flatten() {
                    self.shards.entry(child.id.clone()).or_insert(child);
                }
                self.tips.insert(id, tip.place);
            }
        }
    }

    fn splits(&self, details: &KinesisShard) -> Result<Vec<Split<KinesisSource>>> {
        let mut shards: Vec<_> = self.shards.values().collect();
        shards.sort_by(|a, b| numeric_order(&a.id, &b.id));
        let given = self.first.then(|| Given::new(self, &shards)).transpose()?;
        let mut splits: Vec<Split<_>> = Vec::new();
        let mut starts = HashMap::new();
        for shard in shards {
            let start = match (self.known.get(&shard.id), &given) {
                (Some(known), _) => Some(known.position().clone()),
                (None, _) if !self.has_lineage(shard, &starts)? => continue,
                (None, Some(given)) => self.first_start(shard, given),
                (None, None) => Some(self.later_start(shard, &starts)),
            };
            let left_out = start.is_none();
            let mut start = start.unwrap_or_else(|| Place::Oldest.known_to(self.now));
            start
                .retention_hours
                .get_or_insert(self.shared.retention().hours);
            starts.insert(&*shard.id, start.place.clone());
            let split = Split::new(&shard.id, details.clone(), start)
                .with_parents(&shard.parents)
                .with_bound(self.bound(shard));
            splits.push(if left_out { split.closed() } else { split });
        }
        // A stored shard that has expired needs a bound as well, to be read and found missing.
        let unlisted = self.known.values();
        let unlisted = unlisted.filter(|split| !self.shards.contains_key(split.name()));
        splits.extend(unlisted.filter(|split| !split.is_closed()).map(|split| {
            let bound = match self.shared.settings.stop {
                Some(Stop::At(time)) => Some(time),
                stop => stop.map(|_| self.now),
            };
            let bound = bound.map(|time| Place::Time(time).known_to(None));
            split.clone().with_bound(bound)
        }));
        Ok(splits)
    }

    /// Whether a new shard can be listed now. It can't before its parents, or it would overtake them.
    fn has_lineage(&self, shard: &Shard, listed: &HashMap<&str, Place>) -> Result<bool> {
        let missing = |id: &&String| !listed.contains_key(&***id) && !self.known.contains_key(*id);
        for parent in shard.parents.iter().filter(missing) {
            if self.shards.contains_key(parent)
                || numeric_order(parent, &self.newest_listed).is_gt()
            {
                return Ok(false);
            }
            if !self.first {
                let id = &shard.id;
                let what = format!("{parent}, a parent of {id}, expired before it was read");
                self.shared.lose(parent, &what)?;
            }
        }
        Ok(true)
    }

    /// Where a shard starts at the job's first listing, or `None` if it isn't read.
    fn first_start(&self, shard: &Shard, given: &Given) -> Option<KinesisPosition> {
        let settings = &self.shared.settings;
        let place = match settings.positions.get(&shard.id) {
            Some(position) if position.sequence_number().is_some() => {
                return Some(position.clone());
            }
            Some(position) => position.place.clone(),
            None if given.descendants.contains(&*shard.id) => Place::Oldest,
            None if given.ancestors.contains(&*shard.id) => return None,
            None => match settings.start {
                Start::Latest => self.tips.get(&shard.id).filter(|_| shard.open)?.clone(),
                Start::At(time) => Place::Time(time),
                _ => Place::Oldest,
            },
        };
        Some(place.known_to(self.now))
    }

    /// Where a shard starts that has appeared since the job's first listing.
    fn later_start(&self, shard: &Shard, listed: &HashMap<&str, Place>) -> KinesisPosition {
        // A parent's end dates its children, in case the job has been down since.
        let ends = shard.parents.iter().map(|id| {
            let parent = self.known.get(id).filter(|parent| parent.is_closed());
            let end = parent.and_then(|parent| parent.position().complete_to);
            end.unwrap_or(self.now)
        });
        // A start time that the parents haven't reached holds for their children too.
        let place = match self.shared.settings.start {
            Start::At(time) => Some(Place::Time(time)),
            _ => None,
        };
        let place = place.filter(|place| {
            let waits = |id: &String| listed.get(&**id) == Some(place);
            !shard.parents.is_empty() && shard.parents.iter().all(waits)
        });
        let place = place.unwrap_or(Place::Oldest);
        let parents = shard.parents.iter().filter_map(|id| self.known.get(id));
        let closed = parents.filter(|parent| parent.is_closed());
        let retentions = closed.filter_map(|parent| parent.position().retention_hours);
        KinesisPosition {
            retention_hours: retentions.min(),
            ..place.known_to(ends.max().unwrap_or(self.now))
        }
    }

    fn bound(&self, shard: &Shard) -> Option<KinesisPosition> {
        let place = match self.shared.settings.stop? {
            Stop::At(time) => Place::Time(time),
            // The shard was made after the stop was resolved.
            _ if !self.resolves_stop => Place::Oldest,
            _ if shard.open => self.tips.get(&shard.id)?.clone(),
            _ => Place::Time(Timestamp::from_millis(i64::MAX)),
        };
        Some(place.known_to(None))
    }

    /// The shards that a checkpoint has as closed, though the listing and the shard itself say that
    /// they are open. Format version 1 took any reply with no next iterator for the end.
    fn wrongly_closed(&self) -> impl Iterator<Item = &str> {
        let parents: HashSet<_> = self
            .shards
            .values()
            .flat_map(|shard| &shard.parents)
            .collect();
        let wrongly_closed = self.tips.keys().filter(move |id| {
            let is_open = self.shards.get(*id).is_some_and(|shard| shard.open);
            is_open && !parents.contains(id) && self.known.get(*id).is_some_and(Split::is_closed)
        });
        wrongly_closed.map(String::as_str)
    }

    /// The shards that have been read to their end and can never be listed again.
    fn expired(&self) -> impl Iterator<Item = &str> {
        let horizon = Some(self.shared.retention().horizon(self.now));
        let expired = self.known.values().filter(move |split| {
            let unlisted = !self.shards.contains_key(split.name());
            split.is_closed() && unlisted && split.position().complete_to < horizon
        });
        expired.map(Split::name)
    }
}

/// The relatives of the shards for which the user gave positions.
struct Given<'a> {
    ancestors: HashSet<&'a str>,
    descendants: HashSet<&'a str>,
}

impl<'a> Given<'a> {
    /// `shards` is in order of id, so parents come before their children.
    fn new(round: &Round, shards: &[&'a Shard]) -> Result<Self> {
        let given = &round.shared.settings.positions;
        if let Some(id) = given.keys().find(|id| !round.shards.contains_key(*id)) {
            let message = format!(
                "a start position is given for {id:?}, but the Kinesis stream {} has no such \
                 shard: it has expired, or the id isn't like {}",
                round.shared.stream, round.newest_listed
            );
            return Err(Error::new(ErrorKind::Config, message));
        }
        let mut ancestors = HashSet::new();
        let mut descendants = HashSet::new();
        for shard in shards.iter().rev() {
            if given.contains_key(&shard.id) || ancestors.contains(&*shard.id) {
                ancestors.extend(shard.parents.iter().map(String::as_str));
            }
        }
        for shard in shards {
            let follows = |id: &String| given.contains_key(id) || descendants.contains(&**id);
            if shard.parents.iter().any(follows) {
                descendants.insert(&*shard.id);
            }
        }
        Ok(Self {
            ancestors,
            descendants,
        })
    }
}
