//! Sources with their types erased, so that one reader can take several.

use std::{fmt, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::FutureExt;

use super::{
    connector::{
        Discovery, Fetching, Intakes, Lag, LagSurvey, SeekTarget, Source, SourceClient,
        SourceContext, Split, Stop,
    },
    fetch::{Fetcher, RunFetcher},
    share::{AnyOwner, Member, erase_owner},
};
use crate::{Result, SplitId, TopicPartition, Watermarks, host::SplitState};

/// Any [`Source`], for hosts that choose one at run time. Cloning shares the settings.
#[derive(Clone)]
pub struct AnySource(Arc<dyn ErasedSource>);

impl AnySource {
    /// The system's name, such as `kafka`.
    pub fn kind(&self) -> &'static str {
        self.0.kind()
    }

    pub(super) fn format_version(&self) -> u32 {
        self.0.format_version()
    }

    pub(super) fn stop(&self) -> Option<Stop> {
        self.0.stop()
    }

    /// How often to look for new splits. A bounded read looks only when a split closes.
    pub(super) fn discovery_interval(&self) -> Option<Duration> {
        match self.stop() {
            Some(_) => None,
            None => self.0.discovery_interval(),
        }
    }

    /// Whether a stored split belongs to the source's settings.
    pub(super) fn covers(&self, split: &SplitState) -> Result<bool> {
        self.0.covers(split)
    }

    pub(super) fn partition(&self, split: &SplitState) -> Result<TopicPartition> {
        self.0.partition(split)
    }

    pub(super) async fn connect(self, context: SourceContext) -> Result<AnyClient> {
        self.0.connect(context).await
    }
}

impl<S: Source> From<S> for AnySource {
    fn from(source: S) -> Self {
        Self(Arc::new(Erased(Arc::new(source))))
    }
}

impl fmt::Debug for AnySource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AnySource").field(&self.kind()).finish()
    }
}

/// A source as the user gave it to a reader.
#[derive(Debug, Clone)]
pub(crate) struct NamedSource {
    pub(crate) name: Arc<str>,
    pub(crate) source: AnySource,
    pub(crate) watermarks: Watermarks,
}

/// [`Source`], with stored splits in the place of its own types.
#[async_trait]
trait ErasedSource: Send + Sync {
    fn kind(&self) -> &'static str;
    fn format_version(&self) -> u32;
    fn stop(&self) -> Option<Stop>;
    fn discovery_interval(&self) -> Option<Duration>;
    fn covers(&self, split: &SplitState) -> Result<bool>;
    fn partition(&self, split: &SplitState) -> Result<TopicPartition>;
    async fn connect(&self, context: SourceContext) -> Result<AnyClient>;
}

struct Erased<S>(Arc<S>);

#[async_trait]
impl<S: Source> ErasedSource for Erased<S> {
    fn kind(&self) -> &'static str {
        self.0.kind()
    }

    fn format_version(&self) -> u32 {
        S::FORMAT_VERSION
    }

    fn stop(&self) -> Option<Stop> {
        self.0.stop()
    }

    fn discovery_interval(&self) -> Option<Duration> {
        self.0.discovery_interval()
    }

    fn covers(&self, split: &SplitState) -> Result<bool> {
        Ok(self.0.covers(&Split::from_state(split)?))
    }

    fn partition(&self, split: &SplitState) -> Result<TopicPartition> {
        Ok(S::partition(&Split::from_state(split)?))
    }

    async fn connect(&self, context: SourceContext) -> Result<AnyClient> {
        let name = context.name().into();
        let intakes = context.intakes();
        let client = self.0.clone().connect(context).await?.into();
        Ok(Arc::new(Client::<S> {
            name,
            source: self.0.clone(),
            intakes,
            client,
        }))
    }
}

/// What a round of discovery starts from.
#[derive(Debug)]
pub(crate) struct Known {
    pub(crate) is_first: bool,
    pub(crate) needs_bounds: bool,
    pub(crate) splits: Vec<SplitState>,
}

/// What one round of discovery found.
#[derive(Debug)]
pub(crate) struct Listing {
    pub(crate) listed: Vec<SplitState>,
    pub(crate) retired: Vec<SplitId>,
}

pub(crate) type AnyClient = Arc<dyn ErasedClient>;

/// [`SourceClient`], with stored splits in the place of its source's types.
#[async_trait]
pub(crate) trait ErasedClient: Send + Sync {
    async fn discover(&self, known: Known) -> Result<Listing>;
    async fn recognizes(&self, splits: &[SplitState]) -> Result<bool>;
    async fn owner(&self, member: Member) -> Result<AnyOwner>;
    async fn seek(&self, splits: &[SplitState], target: &SeekTarget) -> Result<Vec<SplitState>>;
    /// Commits those of `splits` that are this source's.
    async fn commit(&self, splits: &[SplitState]) -> Result<()>;
    fn lag_survey(&self) -> LagSurvey;
    async fn lag(&self, splits: &[SplitState]) -> Result<Vec<Lag>>;
    async fn release(&self) -> Result<()>;
    async fn close(&self) -> Result<()>;
    fn fetching(&self) -> Fetching;
    fn intakes(&self) -> Arc<Intakes>;
    fn run_fetcher(&self) -> RunFetcher;
}

struct Client<S: Source> {
    name: Arc<str>,
    source: Arc<S>,
    intakes: Arc<Intakes>,
    client: Arc<dyn SourceClient<S>>,
}

#[async_trait]
impl<S: Source> ErasedClient for Client<S> {
    async fn discover(&self, known: Known) -> Result<Listing> {
        let splits = decode(&known.splits)?;
        let mut discovery = Discovery::new(known.is_first, known.needs_bounds, splits);
        self.client.discover(&mut discovery).await?;
        let mut retired = Vec::new();
        for name in discovery.retired() {
            retired.push(SplitId::new(self.name.clone(), name.as_str()));
        }
        let mut listed = Vec::new();
        for split in discovery.into_listed() {
            listed.push(split.into_state(&self.name)?);
        }
        Ok(Listing { listed, retired })
    }

    async fn recognizes(&self, splits: &[SplitState]) -> Result<bool> {
        let splits = decode(splits)?;
        self.client.recognizes(&splits).await
    }

    async fn owner(&self, member: Member) -> Result<AnyOwner> {
        let assignment = member.assignment().clone();
        let owner = self.client.owner(member).await?;
        let source = self.source.clone();
        Ok(erase_owner(self.name.clone(), source, owner, assignment))
    }

    async fn seek(&self, splits: &[SplitState], target: &SeekTarget) -> Result<Vec<SplitState>> {
        let splits = decode(splits)?;
        let moved = self.client.seek(&splits, target).await?;
        let stored = moved.into_iter().map(|split| split.into_state(&self.name));
        stored.collect()
    }

    async fn commit(&self, splits: &[SplitState]) -> Result<()> {
        let own = decode(
            splits
                .iter()
                .filter(|split| split.id.source() == &*self.name),
        )?;
        if own.is_empty() {
            return Ok(());
        }
        self.client.commit(&own).await
    }

    fn lag_survey(&self) -> LagSurvey {
        self.client.lag_survey()
    }

    async fn lag(&self, splits: &[SplitState]) -> Result<Vec<Lag>> {
        let splits = decode(splits)?;
        self.client.lag(&splits).await
    }

    async fn release(&self) -> Result<()> {
        self.client.release().await
    }

    async fn close(&self) -> Result<()> {
        self.client.close().await
    }

    fn fetching(&self) -> Fetching {
        self.client.fetching()
    }

    fn intakes(&self) -> Arc<Intakes> {
        self.intakes.clone()
    }

    fn run_fetcher(&self) -> RunFetcher {
        let client = self.client.clone();
        Box::new(move |link| Fetcher::new(client.clone(), link).run().boxed())
    }
}

fn decode<'a, S: Source>(
    splits: impl IntoIterator<Item = &'a SplitState>,
) -> Result<Vec<Split<S>>> {
    splits.into_iter().map(Split::from_state).collect()
}
