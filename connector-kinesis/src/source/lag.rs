//! Finds when the next record of a shard that isn't being read arrived.
//!
//! Kinesis tells that only with the record itself, so this polls for one, within the same limits as
//! the shard's cursor. A shard that is quiet costs one call each time.
//!
//! That call is a `GetRecords`, so a job that uses fan-out needs its permission too.

use std::{collections::HashMap, sync::Mutex, time::Duration};

use connector_base::{
    Result,
    source::{Lag, Split},
};
use futures::{StreamExt, stream};
use tokio::time::Instant;

use super::{
    KinesisPosition, KinesisSource,
    client::Shared,
    feed::{Feed, Then},
    polling::Polling,
    progress::Progress,
};
use crate::lock;

/// How long a shard goes unasked, beyond its poll interval.
pub(super) const INTERVAL: Duration = Duration::from_secs(10);
/// How many shards are asked at once.
const CONCURRENCY: usize = 8;
/// How far one survey goes through a quiet stretch. The next goes on from there.
const MOST_PAGES: usize = 3;
/// An iterator expires after five minutes.
const KEPT_FOR: Duration = Duration::from_secs(240);
/// The room that makes a call ask for one record.
const ONE_RECORD: usize = 1;

/// The searches that have found no record yet, by shard.
#[derive(Default)]
pub(super) struct Searches(Mutex<HashMap<String, Search>>);

struct Search {
    from: KinesisPosition,
    feed: Polling,
    used: Instant,
}

impl Searches {
    pub(super) async fn lag(&self, shared: &Shared, splits: &[Split<KinesisSource>]) -> Vec<Lag> {
        lock(&self.0).retain(|_, search| search.used.elapsed() < KEPT_FOR);
        let mut searches = Vec::new();
        for split in splits {
            searches.push(async move {
                self.search(shared, split).await.unwrap_or_else(|error| {
                    tracing::debug!("{} didn't tell its lag: {error:#}", split.name());
                    Lag::Unknown
                })
            });
        }
        stream::iter(searches).buffered(CONCURRENCY).collect().await
    }

    async fn search(&self, shared: &Shared, split: &Split<KinesisSource>) -> Result<Lag> {
        let mut feed = self.feed_for(shared, split);
        let mut progress = Progress {
            position: split.position().clone(),
            bound: None,
            deaggregate: shared.settings.deaggregate,
            quiet_since: None,
        };
        let seek = progress.seek(shared.api.now());
        let mut lag = Lag::Unknown;
        for _ in 0..MOST_PAGES {
            let reply = feed.next(&seek, ONE_RECORD).await;
            let mut page = reply.map_err(|failure| failure.error)?;
            let horizon = shared.retention().horizon(page.asked);
            let mut next = None;
            progress.take(&mut page.records, horizon, |record, _| {
                next = Some(record);
                false
            })?;
            if let Some(record) = next {
                return Ok(record.timestamp().map_or(Lag::Unknown, Lag::Since));
            }
            match page.then {
                Then::End(_) => return Ok(Lag::CaughtUp),
                Then::More | Then::NearTip => {}
                Then::Tip => {
                    lag = Lag::CaughtUp;
                    break;
                }
            }
        }
        let search = Search {
            from: split.position().clone(),
            feed,
            used: Instant::now(),
        };
        lock(&self.0).insert(split.name().to_owned(), search);
        Ok(lag)
    }

    /// The feed of the last search from the same place, or else a new one.
    fn feed_for(&self, shared: &Shared, split: &Split<KinesisSource>) -> Polling {
        let earlier = lock(&self.0).remove(split.name());
        match earlier {
            Some(search) if search.from == *split.position() => search.feed,
            _ => Polling::new(
                shared.api.clone(),
                shared.stream.clone(),
                split.name().to_owned(),
                shared.quotas.clone(),
            ),
        }
    }
}
