//! Reads one shard, and notices when records that it hasn't read are gone.

use std::sync::Arc;

use async_trait::async_trait;
use connector_base::{
    Result, Timestamp,
    source::{Fetch, FetchStatus, Split, SplitCursor},
};

use super::{
    KinesisPosition, KinesisSource,
    client::{RECREATED, Shared},
    fan_out::FanOut,
    feed::{Delivery, Feed, Then},
    polling::{MAX_REPLY_BYTES, Polling},
    position::{Place, numeric_order},
    progress::{Progress, Taken},
};
use crate::api::{self, Code, Failure, Seek};

pub(super) struct Cursor {
    shared: Arc<Shared>,
    shard: String,
    created: Timestamp,
    progress: Progress,
    feed: Box<dyn Feed>,
    approach: Approach,
    /// The rest of a page that didn't fit in the last fetch.
    kept: Option<Delivery>,
    lag: metrics::Gauge,
}

/// How the position is being sought.
#[derive(Clone, Copy, PartialEq)]
enum Approach {
    Direct,
    /// The position is older than retention. Nothing is lost if its own record is still there.
    Verifying,
    /// The service no longer takes the position's sequence number.
    FromOldest,
}

impl Cursor {
    pub(super) fn new(shared: Arc<Shared>, split: &Split<KinesisSource>) -> Self {
        let (api, shard) = (shared.api.clone(), split.name().to_owned());
        let feed: Box<dyn Feed> = match &shared.consumer_arn {
            Some(consumer) => Box::new(FanOut::new(api, consumer.clone(), shard.clone())),
            None => {
                let (stream, quotas) = (shared.stream.clone(), shared.quotas.clone());
                Box::new(Polling::new(api, stream, shard.clone(), quotas))
            }
        };
        let lag = metrics::gauge!(
            "connector_kinesis_behind_latest_seconds",
            "connector" => crate::KIND,
            "source" => shared.context.name().to_owned(),
            "split" => shard.clone(),
        );
        Self {
            progress: Progress {
                position: split.position().clone(),
                bound: split.bound().map(|bound| bound.place.clone()),
                deaggregate: shared.settings.deaggregate,
            },
            shared,
            shard,
            created: split.details().created,
            feed,
            approach: Approach::Direct,
            kept: None,
            lag,
        }
    }

    fn horizon(&self) -> Timestamp {
        self.shared.api.now() - self.shared.retention()
    }

    fn seek(&self) -> Seek {
        match (self.approach, self.progress.seek(self.shared.api.now())) {
            (Approach::FromOldest, _) => Seek::Oldest,
            (Approach::Verifying, Seek::After(sequence)) => Seek::At(sequence),
            (_, seek) => seek,
        }
    }

    /// Reports expired records. If they may be skipped, the position then stops saying so.
    fn lose_expired(&mut self, fetch: &mut Fetch<KinesisPosition>) -> Result<()> {
        let position = &self.progress.position;
        let hours = self.shared.retention().as_secs() / 3600;
        let what = match position.complete_to {
            Some(time) => format!(
                "records are kept for {hours} hours, so any that reached {} between {time} and {} \
                 expired unread (position {position})",
                self.shard,
                self.horizon().max(time),
            ),
            None => format!(
                "{} has no record {position}: it has expired, or belongs to another shard",
                self.shard
            ),
        };
        self.shared.lose(&self.shard, &what)?;
        self.approach = Approach::Direct;
        self.confirm(self.shared.api.now(), fetch);
        Ok(())
    }

    /// Stores that nothing unread arrived before `time`.
    fn confirm(&mut self, time: Timestamp, fetch: &mut Fetch<KinesisPosition>) {
        let complete_to = &mut self.progress.position.complete_to;
        *complete_to = Some(time).max(*complete_to);
        fetch.advance(self.progress.position.clone());
    }

    /// The next page, or `None` if this fetch is over without one.
    async fn receive(&mut self, fetch: &mut Fetch<KinesisPosition>) -> Result<Option<Delivery>> {
        if self.approach != Approach::Verifying && self.progress.may_have_lost(self.horizon()) {
            self.feed.reset();
            match self.progress.position.place {
                Place::After { .. } => self.approach = Approach::Verifying,
                Place::Oldest | Place::Time(_) => self.lose_expired(fetch)?,
            }
        }
        let delivery = match self.feed.next(&self.seek(), fetch.room()).await {
            Ok(delivery) => delivery,
            Err(failure) => return self.recover(failure, fetch).await.map(|()| None),
        };
        if let Some(seconds) = delivery.seconds_behind {
            self.lag.set(seconds);
        }
        if self.approach == Approach::Verifying {
            let first = delivery.records.front().map(|first| &*first.sequence);
            if first == self.progress.position.sequence_number() {
                self.approach = Approach::Direct;
                self.progress.found_intact(self.horizon());
            } else if first.is_some() || delivery.then != Then::More {
                self.lose_expired(fetch)?;
            }
        } else if self.progress.may_have_lost(self.horizon()) {
            // The reply shows that much time has passed, as after the machine was suspended.
            self.feed.reset();
            return Ok(None);
        }
        Ok(Some(delivery))
    }

    async fn recover(
        &mut self,
        failure: Failure,
        fetch: &mut Fetch<KinesisPosition>,
    ) -> Result<()> {
        match failure.code {
            Code::ExpiredIterator => return Ok(()),
            Code::InvalidArgument | Code::NotFound => self.feed.reset(),
            Code::InUse | Code::Other => return Err(failure.error),
        }
        if self.shared.describe().await?.created != self.created {
            // Discovery reports the loss when it is skipped, and replaces the shards.
            if !self.shared.settings.skip_lost_records {
                self.shared.lose(&self.shard, RECREATED)?;
            }
            fetch.set_status(FetchStatus::Closed);
            return Ok(());
        }
        if failure.code == Code::NotFound {
            return self.shard_not_found(failure, fetch).await;
        }
        match self.approach {
            Approach::FromOldest => return Err(failure.error),
            Approach::Verifying => self.lose_expired(fetch)?,
            Approach::Direct => {}
        }
        self.approach = Approach::FromOldest;
        Ok(())
    }

    async fn shard_not_found(
        &mut self,
        failure: Failure,
        fetch: &mut Fetch<KinesisPosition>,
    ) -> Result<()> {
        let listed = api::list_all_shards(&*self.shared.api, &self.shared.stream).await?;
        if listed.iter().any(|shard| shard.id == self.shard) {
            // With fan-out, it is the consumer that is gone.
            let polling = self.shared.consumer_arn.is_none();
            return Err(failure.error.with_retryable(polling));
        }
        let is_later = |shard: &api::Shard| numeric_order(&shard.id, &self.shard).is_gt();
        if !listed.iter().any(is_later) {
            // Ids only grow, so this shard is too new to be listed.
            return Err(failure.error.with_retryable(true));
        }
        // One that hasn't been begun was only about to expire when the job started.
        let position = &self.progress.position;
        if position.sequence_number().is_some() {
            let shard = &self.shard;
            let what = format!("{shard} has expired, with any records after {position}");
            self.shared.lose(shard, &what)?;
        }
        self.confirm(self.shared.api.now(), fetch);
        fetch.set_status(FetchStatus::Closed);
        Ok(())
    }

    /// Moves records from `delivery` to `fetch`.
    fn fill(
        &mut self,
        delivery: &mut Delivery,
        fetch: &mut Fetch<KinesisPosition>,
    ) -> Result<Taken> {
        // What polling can't hand over must be fetched again, so it offers the base more than was
        // asked. The cap is for aggregates of tiny records, which grow manyfold.
        let spare = match self.feed.keeps_excess() {
            true => 0,
            false => MAX_REPLY_BYTES,
        };
        let most = fetch.room().saturating_add(spare);
        let (offered, horizon, mut bytes) = (delivery.records.len(), self.horizon(), 0);
        fetch.reserve(offered);
        let push = |record: connector_base::Record, position: KinesisPosition| {
            // The sub-records of an aggregate share one sequence number.
            let sequence = match position.sub_sequence_number() {
                None | Some(0) => position.sequence_number().map_or(0, str::len),
                Some(_) => 0,
            };
            bytes += record.size() + Fetch::<KinesisPosition>::RECORD_OVERHEAD + sequence;
            fetch.charge(sequence);
            fetch.push(record, position);
            bytes < most
        };
        let taken = self.progress.take(&mut delivery.records, horizon, push)?;
        let used = offered - delivery.records.len();
        self.feed.observe(used.max(1), bytes);
        if bytes > 0 {
            self.approach = Approach::Direct;
        }
        Ok(taken)
    }

    /// How a shard stands that had nothing more at some time after `asked`.
    fn at_tip(&mut self, asked: Timestamp) -> FetchStatus {
        match self.progress.bound {
            None => FetchStatus::CaughtUp,
            Some(Place::Time(bound)) if asked < bound => {
                // A subscription's event may have waited, so only a new one can show the end.
                if self.feed.keeps_excess() && self.shared.api.now() >= bound {
                    self.feed.reset();
                }
                FetchStatus::CaughtUp
            }
            Some(_) => FetchStatus::Ended,
        }
    }
}

#[async_trait]
impl SplitCursor<KinesisPosition> for Cursor {
    async fn fetch(&mut self, fetch: &mut Fetch<KinesisPosition>) -> Result<()> {
        if self.progress.is_at_bound() {
            fetch.set_status(FetchStatus::Ended);
            return Ok(());
        }
        let delivery = match self.kept.take() {
            Some(kept) => Some(kept),
            None => self.receive(fetch).await?,
        };
        let Some(mut delivery) = delivery else {
            return Ok(());
        };
        let status = match self.fill(&mut delivery, fetch)? {
            Taken::Bound => FetchStatus::Ended,
            Taken::Enough if self.feed.keeps_excess() => {
                self.kept = Some(delivery);
                FetchStatus::Behind
            }
            Taken::Enough => {
                self.feed.reset();
                FetchStatus::Behind
            }
            Taken::All => match delivery.then {
                Then::More => FetchStatus::Behind,
                Then::NearTip => FetchStatus::CaughtUp,
                Then::Tip => {
                    self.confirm(delivery.asked, fetch);
                    fetch.set_lag(0);
                    self.at_tip(delivery.asked)
                }
                Then::End(children) => {
                    let children = children.into_iter().map(|child| (child.id.clone(), child));
                    self.shared.named().extend(children);
                    self.confirm(delivery.asked, fetch);
                    FetchStatus::Closed
                }
            },
        };
        if matches!(status, FetchStatus::Ended | FetchStatus::Closed) {
            self.feed.reset();
        }
        fetch.set_status(status);
        Ok(())
    }
}
