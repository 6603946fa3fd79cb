//! A connected source: what discovery and the cursors share.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use async_trait::async_trait;
use connector_base::{
    Result,
    source::{
        CursorReader, Discovery, Lag, LagSurvey, Loss, Member, SeekTarget, SourceClient,
        SourceContext, Split, SplitOwner, SplitReader,
    },
};

use super::{
    KinesisSource,
    consumer::Consumer,
    cursor::{Cursor, Parked},
    discovery,
    lag::{self, Searches},
    owner::Owner,
    polling::Quotas,
    retention::Retention,
    seek,
};
use crate::{
    api::{self, Api, Shard, Summary},
    lock,
    stream::StreamId,
};

pub(super) struct Client(Arc<Shared>);

pub(super) struct Shared {
    pub(super) settings: Arc<KinesisSource>,
    pub(super) context: SourceContext,
    pub(super) api: Arc<dyn Api>,
    pub(super) stream: StreamId,
    pub(super) consumer: Option<Arc<Consumer>>,
    pub(super) quotas: Arc<Quotas>,
    retention: Mutex<Retention>,
    /// What cursors that failed have left for their successors, by shard.
    parked: Mutex<HashMap<String, Parked>>,
    searches: Searches,
    /// Children that their parents named at their end, kept until ListShards has them too.
    named: Mutex<HashMap<String, Shard>>,
}

impl Client {
    pub(super) async fn connect(
        settings: Arc<KinesisSource>,
        context: SourceContext,
    ) -> Result<Self> {
        let stream = StreamId::parse(&settings.stream)?;
        let api = settings.connection.open(&stream).await?;
        let summary = api::describe_ready(&*api, &stream).await?;
        let consumer = match &settings.consumer {
            Some(given) => Some(Arc::new(Consumer::new(api.clone(), &summary.arn, given)?)),
            None => None,
        };
        let retention = Retention::new(summary.retention, api.now());
        let shard_rate = settings.shard_bytes_per_second;
        Ok(Self(Arc::new(Shared {
            quotas: Arc::new(Quotas::new(
                context.buffer(),
                settings.poll_interval,
                shard_rate,
            )),
            settings,
            context,
            api,
            stream,
            consumer,
            retention: Mutex::new(retention),
            parked: Mutex::default(),
            searches: Searches::default(),
            named: Mutex::default(),
        })))
    }
}

#[async_trait]
impl SourceClient<KinesisSource> for Client {
    async fn discover(&self, discovery: &mut Discovery<KinesisSource>) -> Result<()> {
        discovery::discover(&self.0, discovery).await
    }

    async fn recognizes(&self, splits: &[Split<KinesisSource>]) -> Result<bool> {
        let created = self.0.describe().await?.created;
        Ok(splits
            .iter()
            .any(|split| split.details().created == created))
    }

    async fn seek(
        &self,
        splits: &[Split<KinesisSource>],
        target: &SeekTarget,
    ) -> Result<Vec<Split<KinesisSource>>> {
        seek::seek(&self.0, splits, target).await
    }

    async fn reader(&self) -> Result<Box<dyn SplitReader<KinesisSource>>> {
        let shared = self.0.clone();
        let reader = CursorReader::new(move |split| Cursor::new(shared.clone(), &split));
        // Each call has its own timeout, and waiting for a turn among many shards is no fault.
        Ok(Box::new(reader.timeout(Duration::MAX)))
    }

    async fn owner(&self, member: Member) -> Result<Box<dyn SplitOwner<KinesisSource>>> {
        if let Some(consumer) = &self.0.consumer {
            consumer.share();
        }
        Ok(Box::new(Owner::open(&self.0, &member).await?))
    }

    fn lag_survey(&self) -> LagSurvey {
        LagSurvey::Time(lag::INTERVAL.saturating_add(self.0.settings.poll_interval))
    }

    async fn lag(&self, splits: &[Split<KinesisSource>]) -> Result<Vec<Lag>> {
        Ok(self.0.searches.lag(&self.0, splits).await)
    }

    async fn close(&self) -> Result<()> {
        match &self.0.consumer {
            Some(consumer) => consumer.release().await,
            None => Ok(()),
        }
    }
}

impl Shared {
    /// Describes the stream again, and takes note of its retention.
    pub(super) async fn describe(&self) -> Result<Summary> {
        let summary = api::describe_ready(&*self.api, &self.stream).await?;
        lock(&self.retention).observe(summary.retention, self.api.now());
        Ok(summary)
    }

    pub(super) fn retention(&self) -> Retention {
        *lock(&self.retention)
    }

    pub(super) fn parked(&self) -> MutexGuard<'_, HashMap<String, Parked>> {
        lock(&self.parked)
    }

    pub(super) fn named(&self) -> MutexGuard<'_, HashMap<String, Shard>> {
        lock(&self.named)
    }

    /// Fails with a loss of records, unless the user allows skipping them.
    pub(super) fn lose(&self, shard: &str, what: &str) -> Result<()> {
        let loss = Loss::new(format!("Kinesis stream {}: {what}", self.stream));
        loss.skip_or_fail(self.settings.skip_lost_records, &self.context, shard)
    }
}

pub(super) const RECREATED: &str = "it was deleted and made again, so its unread records are gone";
