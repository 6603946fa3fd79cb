//! A connected source.

use std::{sync::Arc, time::Duration};

use connector_base::{
    Result, async_trait,
    config::{Setting, quoted},
    source::{
        Discovery, Lag, LagSurvey, Member, SeekTarget, Source, SourceClient, SourceContext, Split,
        SplitOwner, SplitReader,
    },
};

use super::{KafkaSource, ReadPlan, listing::Listing, owner::GroupOwner, path::PathChoice, seek};
use crate::{
    client::Admin,
    settings::{Role, refuse},
};

/// How long a partition goes unfetched before its leader is asked for its end.
const LAG_INTERVAL: Duration = Duration::from_secs(3);

pub(super) struct Client {
    plan: Arc<ReadPlan>,
    readers: Arc<PathChoice>,
    admin: Admin,
    listing: Listing,
    group: Option<String>,
    has_chosen_partitions: bool,
}

impl Client {
    pub(super) async fn connect(source: Arc<KafkaSource>, context: SourceContext) -> Result<Self> {
        let mut settings = source.options.resolve(Role::Source)?;
        let group = settings.take("group.id");
        let setting = Setting::option("group");
        if group.as_deref() == Some("") {
            return Err(refuse(format!(
                "{setting} (group.id) is empty; name a group or leave it out"
            )));
        }
        let start_group = match (settings.take_flag("start_from_group")?, &group) {
            (true, None) => {
                let message = format!("starting from a group needs {setting} (group.id)");
                return Err(refuse(message));
            }
            (enabled, group) => group.clone().filter(|_| enabled),
        };
        let read_committed = match settings.take("isolation.level").as_deref() {
            None | Some("read_committed") => true,
            Some("read_uncommitted") => false,
            Some(other) => {
                return Err(refuse(format!(
                    "isolation.level is {}; use read_committed or read_uncommitted",
                    quoted(other)
                )));
            }
        };
        let path = settings.take("read.path");
        let plan = Arc::new(ReadPlan {
            path: path.as_deref().unwrap_or("auto").parse()?,
            read_committed,
            skip_lost_records: settings.take_flag("skip_lost_records")?,
            stop: Source::stop(&*source),
            partitions: 0.into(),
            settings,
            context,
        });
        Listing::check(&source.topics)?;
        let has_chosen_partitions = source.partitions.is_some();
        let readers = PathChoice::connect(plan.clone()).await?;
        let admin = readers.admin().clone();
        let listing = Listing::connect(source, plan.clone(), readers.clone(), start_group).await?;
        Ok(Self {
            plan,
            readers,
            admin,
            listing,
            group,
            has_chosen_partitions,
        })
    }
}

#[async_trait]
impl SourceClient<KafkaSource> for Client {
    async fn discover(&self, discovery: &mut Discovery<KafkaSource>) -> Result<()> {
        self.listing.discover(discovery).await
    }

    async fn recognizes(&self, splits: &[Split<KafkaSource>]) -> Result<bool> {
        self.listing.recognizes(splits).await
    }

    async fn seek(
        &self,
        splits: &[Split<KafkaSource>],
        target: &SeekTarget,
    ) -> Result<Vec<Split<KafkaSource>>> {
        seek::seek(&self.admin, &self.listing, splits, target).await
    }

    async fn reader(&self) -> Result<Box<dyn SplitReader<KafkaSource>>> {
        self.readers.reader().await
    }

    fn lag_survey(&self) -> LagSurvey {
        LagSurvey::Records(LAG_INTERVAL)
    }

    /// This costs one `ListOffsets` request to each leader.
    async fn lag(&self, splits: &[Split<KafkaSource>]) -> Result<Vec<Lag>> {
        let partitions: Vec<_> = splits.iter().map(|split| split.details().name()).collect();
        let latest = self.listing.latest();
        let ends = self.admin.offsets(&partitions, latest).await?;
        let lags = splits.iter().zip(ends).map(|(split, end)| {
            let offsets = end.saturating_sub(split.position().next_offset());
            Lag::Records(offsets.try_into().unwrap_or(0))
        });
        Ok(lags.collect())
    }

    async fn owner(&self, member: Member) -> Result<Box<dyn SplitOwner<KafkaSource>>> {
        if let Some(group) = self
            .group
            .as_deref()
            .filter(|group| *group != member.group())
        {
            return Err(refuse(format!(
                "{} names the group {:?}, but {} (group.id) names {group:?}, whose offsets would be \
                 ignored; name one group",
                Setting::new("share"),
                member.group(),
                Setting::option("group")
            )));
        }
        if self.has_chosen_partitions {
            return Err(refuse(format!(
                "with {} the group assigns every partition of a topic, and nobody would read those \
                 that {} leaves out; use one or the other",
                Setting::new("share"),
                Setting::option("partitions")
            )));
        }
        let topics = self.listing.subscribe();
        let owner = GroupOwner::connect(&member, &self.plan, &self.admin, topics).await?;
        Ok(Box::new(owner))
    }

    async fn commit(&self, splits: &[Split<KafkaSource>]) -> Result<()> {
        let open = splits.iter().filter(|split| !split.is_closed());
        let positions = open.map(|split| {
            let details = split.details();
            (details.topic(), details.partition, *split.position())
        });
        let positions: Vec<_> = positions.collect();
        match &self.group {
            Some(group) if !positions.is_empty() => {
                self.admin.commit_offsets(group, &positions).await
            }
            _ => Ok(()),
        }
    }
}
