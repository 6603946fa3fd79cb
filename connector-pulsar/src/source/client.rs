//! Lists partitions, and passes checkpoints on to the subscription.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use connector_base::{
    Error, ErrorKind, Identity, Result, async_trait,
    source::{
        CursorReader, Discovery, Lag, LagSurvey, SeekTarget, SourceClient, SourceContext, Split,
        SplitReader,
    },
};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::{
    PulsarPartition, PulsarSource,
    builder::Topics,
    consumers::Consumers,
    cursor::Cursor,
    keeper::{self, Keeper},
    lag::{self, Backlogs},
    loss::Sightings,
    range::Range,
    seek,
};
use crate::{topic::Topic, wire::Cluster};

/// How many partitions are asked about at once.
pub(super) const CONCURRENCY: usize = 32;

/// What a source's client and cursors share.
pub(super) struct Session {
    pub source: Arc<PulsarSource>,
    pub topics: Topics,
    pub context: SourceContext,
    pub consumers: Arc<Consumers>,
    pub keeper: Keeper,
    pub sightings: Sightings,
    pub backlogs: Backlogs,
}

pub(super) struct Client {
    session: Arc<Session>,
    /// The topics that the job itself was found to write. They may since have moved to other brokers.
    outputs: Mutex<HashMap<Topic, Identity>>,
    _keep_alive: AbortOnDropHandle<()>,
}

impl Session {
    async fn partitions(&self) -> Result<BTreeSet<Topic>> {
        let topics: BTreeSet<_> = match &self.topics {
            Topics::Named(topics) => topics.iter().cloned().collect(),
            Topics::Matching(pattern) => {
                let all = self.consumers.cluster.topics(pattern.namespace()).await?;
                all.iter()
                    .filter(|topic| pattern.matches(topic))
                    .map(Topic::whole)
                    .collect()
            }
        };
        let lists = stream::iter(topics).map(|topic| async move {
            match self.consumers.cluster.partitions(&topic).await {
                Err(error) if self.is_deleted_match(&error) => Ok(Vec::new()),
                partitions => partitions,
            }
        });
        let lists: Vec<_> = lists.buffered(CONCURRENCY).try_collect().await?;
        let all = lists.into_iter().flatten();
        Ok(all
            .filter(|each| self.source.reads_partition(each))
            .collect())
    }

    /// Refuses a chosen partition that none of the named topics has.
    async fn check_chosen_partitions(&self) -> Result<()> {
        let (Some(chosen), Topics::Named(_)) = (&self.source.partitions, &self.topics) else {
            return Ok(());
        };
        let found: BTreeSet<_> = self.partitions().await?.iter().map(Topic::index).collect();
        let Some(missing) = chosen.difference(&found).next() else {
            return Ok(());
        };
        let message = format!(
            "no topic of {} has a partition {missing}",
            self.context.name()
        );
        Err(Error::new(ErrorKind::NotFound, message))
    }

    /// Whether `error` only says that a topic has left the pattern, as topics may.
    pub fn is_deleted_match(&self, error: &Error) -> bool {
        error.kind() == ErrorKind::NotFound && matches!(self.topics, Topics::Matching(_))
    }
}

impl Client {
    pub async fn connect(
        source: Arc<PulsarSource>,
        topics: Topics,
        context: SourceContext,
    ) -> Result<Self> {
        let cluster = Cluster::connect(&source.client).await?;
        // With subscription_auth_mode=Prefix, a reader's name must start as a subscription's does.
        let prefix = source.subscription.as_ref().unwrap_or(&source.name_prefix);
        let consumers = Arc::new(Consumers::new(cluster, prefix.clone()));
        let session = Arc::new(Session {
            keeper: Keeper::new(consumers.clone(), &source, &context),
            sightings: Sightings::default(),
            backlogs: Backlogs::default(),
            source,
            topics,
            context,
            consumers,
        });
        session.check_chosen_partitions().await?;
        let kept = session.clone();
        let keep_alive = tokio::spawn(async move { kept.keeper.keep_alive().await });
        Ok(Self {
            session,
            outputs: Mutex::default(),
            _keep_alive: AbortOnDropHandle::new(keep_alive),
        })
    }

    /// The job's own output that `partition` is, or is part of.
    async fn output_of(&self, partition: &Topic) -> Result<Option<Identity>> {
        let context = &self.session.context;
        let cluster = &self.session.consumers.cluster;
        let mut outputs = self.outputs.lock().await;
        for topic in [partition.whole(), partition.clone()] {
            // Only a topic with the name of an output is worth a lookup.
            if !outputs.contains_key(&topic) && context.is_output(&topic.identity()) {
                let located = cluster.locate(&topic).await?;
                if context.is_output(&located) {
                    outputs.insert(topic.clone(), located);
                }
            }
            if let Some(output) = outputs.get(&topic) {
                return Ok(Some(output.clone()));
            }
        }
        Ok(None)
    }

    /// The partitions to read. The job's own output is left out of a pattern, and refused by name.
    async fn inputs(&self, discovery: &mut Discovery<PulsarSource>) -> Result<BTreeSet<Topic>> {
        let mut inputs = BTreeSet::new();
        for partition in self.session.partitions().await? {
            match (self.output_of(&partition).await?, &self.session.topics) {
                (None, _) => {}
                (Some(output), Topics::Named(_)) => {
                    self.session.context.check_not_output(&output)?
                }
                (Some(_), Topics::Matching(_)) => {
                    tracing::debug!(
                        "leaving {partition} out of the pattern, since this job writes it"
                    );
                    discovery.retire(partition.short_name());
                    continue;
                }
            }
            inputs.insert(partition);
        }
        Ok(inputs)
    }

    /// Speaks up if a job starts on a pattern that has matched nothing. A broker lists a namespace
    /// that doesn't exist as an empty one, so nothing else would show a mistake in its name.
    fn report_no_match(&self) -> Result<()> {
        let Topics::Matching(pattern) = &self.session.topics else {
            return Ok(());
        };
        let message = format!(
            "no topic in namespace {} matches {:?}",
            pattern.namespace(),
            pattern.text()
        );
        if self.session.source.stop.is_some() {
            let message = message + "; check the namespace and the pattern";
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        tracing::warn!("{message} yet");
        Ok(())
    }

    /// A topic that a pattern has matched may be deleted before it is described.
    async fn describe_if_there(
        &self,
        partition: Topic,
        discovery: &Discovery<PulsarSource>,
    ) -> Result<Option<Split<PulsarSource>>> {
        match self.describe(partition, discovery).await {
            Err(error) if self.session.is_deleted_match(&error) => Ok(None),
            described => described,
        }
    }

    /// Describes a partition's split, if there is news of it.
    async fn describe(
        &self,
        partition: Topic,
        discovery: &Discovery<PulsarSource>,
    ) -> Result<Option<Split<PulsarSource>>> {
        let session = &self.session;
        let name = partition.short_name();
        let known = discovery.get(&name).filter(|split| !was_deleted(split));
        match known {
            Some(_) if !discovery.needs_bounds() => return Ok(None),
            Some(_) => {}
            None => session.keeper.create_named(&partition).await?,
        }
        let range = Range::ask(&session.consumers, &session.source, &partition).await?;
        let position = match known {
            Some(known) => known.position().clone(),
            None if discovery.is_first() => range.start().await?,
            None => range.earliest(),
        };
        let split = Split::new(name, PulsarPartition, position);
        Ok(Some(split.with_bound(range.bound().await?)))
    }

    /// Deals with the known splits whose topics matched the pattern and have been deleted.
    ///
    /// Only a split's cursor knows whether it had read everything. It reports a loss, or closes the
    /// split, which is then forgotten.
    async fn retire_deleted(
        &self,
        listed: &BTreeSet<Topic>,
        discovery: &mut Discovery<PulsarSource>,
    ) -> Result<()> {
        let session = &self.session;
        let known: Vec<_> = discovery.known().cloned().collect();
        for split in known {
            let partition = Topic::parse(split.name())?;
            if !was_deleted(&split) {
                if listed.contains(&partition) {
                    continue;
                }
                match session.consumers.cluster.partitions(&partition).await {
                    Err(error) if session.is_deleted_match(&error) => {}
                    Err(error) => return Err(error),
                    Ok(_) => continue,
                }
            }
            if split.is_closed() {
                session.keeper.forget(&partition);
                session.sightings.forget(&partition);
                session.backlogs.forget(split.name());
                discovery.retire(split.name());
            } else if discovery.needs_bounds() {
                // A split that is given no bound gets no cursor.
                let bound = split.position().clone();
                discovery.add(split.with_bound(bound));
            }
        }
        Ok(())
    }
}

/// Whether its cursor has closed `split` because the topic is gone. A terminated topic's split
/// closes too, but keeps its position.
fn was_deleted(split: &Split<PulsarSource>) -> bool {
    split.is_closed() && split.position().anchor().ledger < 0
}

#[async_trait]
impl SourceClient<PulsarSource> for Client {
    async fn discover(&self, discovery: &mut Discovery<PulsarSource>) -> Result<()> {
        let partitions = self.inputs(discovery).await?;
        if discovery.is_first() && partitions.is_empty() {
            self.report_no_match()?;
        }
        let mut starts = self.session.source.start_messages.iter();
        if discovery.is_first()
            && let Some((topic, _)) = starts.find(|(topic, _)| !partitions.contains(topic))
        {
            let message = format!(
                "a start message is set for {topic}, which is not a plain topic or a partition of \
                 this source: name one, like orders-partition-0"
            );
            return Err(Error::new(ErrorKind::Config, message));
        }
        self.retire_deleted(&partitions, discovery).await?;
        let splits: Vec<_> = partitions
            .into_iter()
            .map(|partition| self.describe_if_there(partition, discovery))
            .collect();
        let splits: Vec<_> = stream::iter(splits)
            .buffered(CONCURRENCY)
            .try_collect()
            .await?;
        for split in splits.into_iter().flatten() {
            discovery.add(split);
        }
        Ok(())
    }

    async fn seek(
        &self,
        splits: &[Split<PulsarSource>],
        target: &SeekTarget,
    ) -> Result<Vec<Split<PulsarSource>>> {
        let seeks: Vec<_> = splits
            .iter()
            .map(|split| seek::seek(&self.session, split, target))
            .collect();
        let moved: Vec<_> = stream::iter(seeks)
            .buffered(CONCURRENCY)
            .try_collect()
            .await?;
        Ok(moved.into_iter().flatten().collect())
    }

    async fn reader(&self) -> Result<Box<dyn SplitReader<PulsarSource>>> {
        let session = self.session.clone();
        // Each request has its own timeout. This one is for a broker that answers and sends no entries.
        let requests = session.consumers.cluster.timeout() * 4;
        let timeout = requests.saturating_add(session.context.max_wait());
        let reader = CursorReader::new(move |split| Cursor::new(session.clone(), &split));
        Ok(Box::new(reader.timeout(timeout)))
    }

    fn lag_survey(&self) -> LagSurvey {
        LagSurvey::Records(lag::INTERVAL)
    }

    async fn lag(&self, splits: &[Split<PulsarSource>]) -> Result<Vec<Lag>> {
        let session = &self.session;
        let mut lags = Vec::new();
        for split in splits {
            lags.push(session.backlogs.lag(&session.consumers, split));
        }
        Ok(stream::iter(lags).buffered(CONCURRENCY).collect().await)
    }

    async fn commit(&self, splits: &[Split<PulsarSource>]) -> Result<()> {
        let mut commits = Vec::new();
        for split in splits.iter().filter(|split| !was_deleted(split)) {
            let partition = Topic::parse(split.name())?;
            let keeper = &self.session.keeper;
            commits.push(async move { keeper.commit(&partition, split.position()).await });
        }
        keeper::each(commits).await
    }

    async fn release(&self) -> Result<()> {
        self.session.keeper.release().await
    }
}
