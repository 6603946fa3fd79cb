//! Finds the positions that a seek moves shards to, and spells a position for one.

use std::{collections::HashSet, sync::Arc, time::Duration};

use connector_base::{
    Error, ErrorKind, Result, Start, Timestamp,
    source::{SeekTarget, Split},
};
use futures::{StreamExt, TryStreamExt, stream};

use super::{
    KinesisPosition, KinesisSource,
    client::Shared,
    feed::{Feed, Then},
    polling::{MAX_REPLY_BYTES, Polling},
    position::{Place, numeric_order},
    tip,
};
use crate::{
    aggregate::Aggregate,
    api::{self, Code, Reply, Retries, Seek, Stored},
};

/// How many shards are asked at once.
const CONCURRENCY: usize = 32;
/// How far before a record's arrival the search for the one before it begins.
const LOOK_BACK: Duration = Duration::from_secs(2);

pub(super) fn next_position(position: &KinesisPosition) -> String {
    match position.place {
        Place::Oldest => "earliest".to_owned(),
        Place::Time(time) => time.to_string(),
        Place::After { .. } => format!("{}{position}", SeekTarget::AFTER),
    }
}

/// Gives those of `splits` that haven't expired, at `target`.
pub(super) async fn seek(
    shared: &Shared,
    splits: &[Split<KinesisSource>],
    target: &SeekTarget,
) -> Result<Vec<Split<KinesisSource>>> {
    let created = shared.describe().await?.created;
    if splits
        .iter()
        .any(|split| split.details().created != created)
    {
        let message = format!(
            "the Kinesis stream {} isn't the checkpoint's: it was made at another time",
            shared.stream
        );
        return Err(Error::new(ErrorKind::Config, message));
    }
    let listed = api::list_all_shards(&*shared.api, &shared.stream).await?;
    let listed: HashSet<_> = listed.into_iter().map(|shard| shard.id).collect();
    let mut seeks = Vec::new();
    for split in splits {
        if listed.contains(split.name()) {
            seeks.push(seek_shard(shared, split, target));
        }
    }
    stream::iter(seeks)
        .buffered(CONCURRENCY)
        .try_collect()
        .await
}

async fn seek_shard(
    shared: &Shared,
    split: &Split<KinesisSource>,
    target: &SeekTarget,
) -> Result<Split<KinesisSource>> {
    let shard = split.name();
    let now = shared.api.now();
    let mut position = match target {
        SeekTarget::Start(Start::Earliest) => Place::Oldest.known_to(now),
        SeekTarget::Start(Start::Latest) => tip::find(shared, shard).await?.place.known_to(now),
        SeekTarget::Start(Start::At(time)) => Place::Time(*time).known_to(now),
        SeekTarget::Start(other) => {
            let message = format!("Kinesis can't start at {other:?}");
            return Err(Error::new(ErrorKind::Config, message));
        }
        SeekTarget::Position(text) => find_record(shared, shard, text).await?,
    };
    position.retention_hours = Some(shared.retention().hours);
    Ok(Split::new(shard, split.details().clone(), position))
}

/// The position before the record that `text` names, or after it if `text` says so.
async fn find_record(shared: &Shared, shard: &str, text: &str) -> Result<KinesisPosition> {
    let last_read = text.strip_prefix(SeekTarget::AFTER);
    let named: KinesisPosition = last_read.unwrap_or(text).parse()?;
    let missing = || {
        let message =
            format!("record {named} doesn't exist: it has expired, or belongs to another shard");
        Error::new(ErrorKind::NotFound, message)
    };
    let sequence: Arc<str> = named.sequence_number().ok_or_else(missing)?.into();
    let found = match scan(shared, shard, Seek::At(sequence.clone()), &sequence).await {
        // The shard has just been listed, so these are about the sequence number.
        Err(failure) if matches!(failure.code, Code::InvalidArgument | Code::NotFound) => {
            return Err(missing());
        }
        scanned => scanned?.found,
    };
    let stored = found.ok_or_else(missing)?;
    let sub_record = named.sub_sequence_number();
    if let Some(number) = sub_record {
        let count = Aggregate::parse(&stored.data)?.map_or(0, |aggregate| aggregate.len());
        if number as usize >= count {
            return Err(missing());
        }
    }
    let arrival = stored.arrival.unwrap_or_else(|| shared.api.now());
    let place = match sub_record {
        _ if last_read.is_some() => Place::after(sequence, sub_record),
        Some(number @ 1..) => Place::after(sequence, Some(number - 1)),
        _ => place_before(shared, shard, &sequence, arrival).await?,
    };
    Ok(place.known_to(arrival))
}

/// A position can only follow a record or a time, so this looks for the record before `sequence`.
async fn place_before(
    shared: &Shared,
    shard: &str,
    sequence: &str,
    arrival: Timestamp,
) -> Result<Place> {
    let from = arrival - LOOK_BACK;
    let scanned = scan(shared, shard, Seek::Time(from), sequence).await?;
    Ok(match scanned.previous {
        Some(previous) => Place::after(previous, None),
        // A cursor starts a little before its time, and drops what arrived earlier.
        None => Place::Time(from),
    })
}

#[derive(Default)]
struct Scanned {
    /// The last record that was passed on the way.
    previous: Option<Arc<str>>,
    found: Option<Stored>,
}

/// Reads `shard` from `start` until it reaches or passes `sequence`.
async fn scan(shared: &Shared, shard: &str, start: Seek, sequence: &str) -> Reply<Scanned> {
    let mut feed = Polling::new(
        shared.api.clone(),
        shared.stream.clone(),
        shard.to_owned(),
        shared.quotas.clone(),
    );
    let mut scanned = Scanned::default();
    let mut retries = Retries::default();
    loop {
        let page = match feed.next(&start, MAX_REPLY_BYTES).await {
            Ok(page) => page,
            Err(failure) => {
                retries.wait(failure).await?;
                continue;
            }
        };
        for stored in page.records {
            let order = numeric_order(&stored.sequence, sequence);
            if order.is_ge() {
                scanned.found = order.is_eq().then_some(stored);
                return Ok(scanned);
            }
            scanned.previous = Some(stored.sequence);
        }
        if matches!(page.then, Then::Tip | Then::End(_)) {
            return Ok(scanned);
        }
    }
}
