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

/// The search of a cursor that has failed for a passing reason. The base then makes a new cursor,
/// which would otherwise start again from the position.
pub(super) struct Parked {
    created: Timestamp,
    position: KinesisPosition,
    quiet_since: Option<Timestamp>,
    feed: Box<dyn Feed>,
    approach: Approach,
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

fn new_feed(shared: &Shared, shard: &str) -> Box<dyn Feed> {
    let api = shared.api.clone();
    let shard = shard.to_owned();
    match &shared.consumer {
        Some(consumer) => Box::new(FanOut::new(api, consumer.clone(), shard)),
        None => {
            let stream = shared.stream.clone();
            Box::new(Polling::new(api, stream, shard, shared.quotas.clone()))
        }
    }
}

impl Cursor {
    pub(super) fn new(shared: Arc<Shared>, split: &Split<KinesisSource>) -> Self {
        let shard = split.name().to_owned();
        let lag = metrics::gauge!(
            "connector_kinesis_behind_latest_seconds",
            "connector" => crate::KIND,
            "source" => shared.context.name().to_owned(),
            "split" => shard.clone(),
        );
        let mut cursor = Self {
            progress: Progress {
                position: split.position().clone(),
                bound: split.bound().map(|bound| bound.place.clone()),
                deaggregate: shared.settings.deaggregate,
                quiet_since: None,
            },
            feed: new_feed(&shared, &shard),
            shared,
            shard,
            created: split.details().created,
            approach: Approach::Direct,
            kept: None,
            lag,
        };
        cursor.unpark();
        cursor
    }

    fn park(&mut self) {
        let unused = new_feed(&self.shared, &self.shard);
        let parked = Parked {
            created: self.created,
            position: self.progress.position.clone(),
            quiet_since: self.progress.quiet_since,
            feed: std::mem::replace(&mut self.feed, unused),
            approach: self.approach,
        };
        self.shared.parked().insert(self.shard.clone(), parked);
    }

    fn unpark(&mut self) {
        let parked = self.shared.parked().remove(&self.shard);
        if let Some(parked) = parked
            && parked.created == self.created
            && parked.position == self.progress.position
        {
            self.progress.quiet_since = parked.quiet_since;
            self.feed = parked.feed;
            self.approach = parked.approach;
        }
    }

    fn horizon(&self) -> Timestamp {
        self.shared.retention().horizon(self.shared.api.now())
    }

    /// The horizon by the present retention or by the position's own, whichever kept less.
    fn loss_horizon(&self) -> Timestamp {
        let stored = self.progress.position.retention_hours;
        self.shared
            .retention()
            .horizon_after(stored, self.shared.api.now())
    }

    fn seek(&self) -> Seek {
        match (self.approach, self.progress.position.sequence_number()) {
            (Approach::FromOldest, _) => Seek::Oldest,
            (Approach::Verifying, Some(sequence)) => Seek::At(sequence.into()),
            _ => self.progress.seek(self.shared.api.now()),
        }
    }

    /// Reports expired records. If they may be skipped, the position then stops saying so.
    fn lose_expired(&mut self, fetch: &mut Fetch<KinesisPosition>) -> Result<()> {
        let position = &self.progress.position;
        let hours = self.shared.retention().hours;
        let kept = match position.retention_hours {
            Some(earlier) if earlier < hours => {
                format!("were kept for {earlier} hours until that was raised to {hours}")
            }
            _ => format!("are kept for {hours} hours"),
        };
        let what = match position.complete_to {
            Some(time) => format!(
                "records {kept}, so any that reached {} between {time} and {} may have \
                 expired unread (position {position})",
                self.shard,
                self.loss_horizon().max(time),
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
        if self.approach != Approach::Verifying && self.progress.may_have_lost(self.loss_horizon())
        {
            self.feed.reset();
            match self.progress.position.place {
                Place::After { .. } => {
                    tracing::debug!(
                        "{}: checking that its last record read is still held",
                        self.shard
                    );
                    self.approach = Approach::Verifying;
                }
                Place::Oldest | Place::Time(_) => self.lose_expired(fetch)?,
            }
        }
        let delivery = match self.feed.next(&self.seek(), fetch.room()).await {
            Ok(delivery) => delivery,
            Err(failure) => return self.recover(failure, fetch).await.map(|()| None),
        };
        if let Some(behind) = delivery.behind {
            self.lag.set(behind.as_secs_f64());
        }
        if self.approach == Approach::Verifying {
            let first = delivery.records.front().map(|first| &*first.sequence);
            if first == self.progress.position.sequence_number() {
                self.approach = Approach::Direct;
                self.progress.found_intact(self.horizon());
            } else if first.is_some() || delivery.then != Then::More {
                self.lose_expired(fetch)?;
            }
        } else if self.progress.may_have_lost(self.loss_horizon()) {
            // The reply shows that much time has passed, as after the machine was suspended.
            self.feed.reset();
            return Ok(None);
        }
        if self.approach != Approach::Verifying {
            // Nothing is lost so far, so from here on the present retention is what counts.
            self.progress.position.retention_hours = Some(self.shared.retention().hours);
            if let Some(behind) = delivery.behind.filter(|_| delivery.records.is_empty()) {
                self.progress.pass_empty_page(delivery.asked - behind);
                fetch.advance(self.progress.position.clone());
            }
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
            Code::InUse | Code::ConditionFailed | Code::StaleSignature | Code::Other => {
                self.park();
                return Err(failure.error);
            }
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
        tracing::debug!(
            "{}: its position was refused, so it is sought from the start",
            self.shard
        );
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
            let may_pass = match &self.shared.consumer {
                Some(consumer) => consumer.forget().await,
                None => true,
            };
            return Err(failure.error.with_retryable(may_pass));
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
        let spare = if self.feed.keeps_excess() {
            0
        } else {
            MAX_REPLY_BYTES
        };
        let most = fetch.room().saturating_add(spare);
        let offered = delivery.records.len();
        let horizon = self.horizon();
        let mut bytes = 0;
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
