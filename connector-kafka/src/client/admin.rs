//! Requests about topics and offsets, through our own client or through librdkafka.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use connector_base::{ErrorKind, Result};
use tokio::time::{Instant, sleep};

use super::{Cluster, config::Config};
#[cfg(feature = "librdkafka")]
use crate::librdkafka;
use crate::{
    settings::{Settings, missing_topic},
    topic::{KafkaPosition, OffsetQuery, PartitionName, TopicInfo},
};

/// A partition that was just made, or whose leader is changing, can't answer for a moment.
const SETTLING: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(100);

/// Either client. It is cheap to clone.
#[derive(Clone)]
pub(crate) enum Admin {
    Direct(Cluster),
    #[cfg(feature = "librdkafka")]
    Librdkafka(Arc<librdkafka::Client>),
}

/// Evaluates `$call` with `$client` as whichever client `$admin` holds.
macro_rules! with_either {
    ($admin:expr, $client:ident => $call:expr) => {
        match $admin {
            Admin::Direct($client) => $call,
            #[cfg(feature = "librdkafka")]
            Admin::Librdkafka($client) => $call,
        }
    };
}

impl Admin {
    /// Makes a librdkafka consumer that serves these requests alone. It connects at the first.
    #[cfg(feature = "librdkafka")]
    pub(crate) fn librdkafka(settings: &Settings) -> Result<Self> {
        let config = librdkafka::Config::consumer(settings, true);
        let client = librdkafka::Client::new(&config, librdkafka::Kind::Consumer)?;
        Ok(Self::Librdkafka(client.into()))
    }

    #[cfg(not(feature = "librdkafka"))]
    pub(crate) fn librdkafka(_: &Settings) -> Result<Self> {
        Err(super::no_librdkafka())
    }

    pub(crate) fn cluster(&self) -> Option<&Cluster> {
        match self {
            Self::Direct(cluster) => Some(cluster),
            #[cfg(feature = "librdkafka")]
            Self::Librdkafka(_) => None,
        }
    }

    /// Our own client, for what only it can ask. Beside librdkafka's it is connected now, and fails
    /// as [`unsupported`](super::unsupported) if only librdkafka can log in.
    pub(crate) async fn own_client(&self, settings: &Settings) -> Result<Cluster> {
        if let Some(cluster) = self.cluster() {
            return Ok(cluster.clone());
        }
        Cluster::connect(Arc::new(Config::for_admin(settings)?), settings.address()).await
    }

    pub(crate) fn address(&self) -> &str {
        with_either!(self, client => client.address())
    }

    /// Runs the first request, and gives up as soon as the cluster proves unreachable.
    pub(crate) async fn first<T>(&self, request: impl Future<Output = Result<T>>) -> Result<T> {
        match self {
            // It has reached the cluster already.
            Self::Direct(_) => request.await,
            #[cfg(feature = "librdkafka")]
            Self::Librdkafka(client) => client.first(request).await,
        }
    }

    /// Describes topics with distinct names, and leaves out those that don't exist.
    pub(crate) async fn describe(&self, topics: &[String]) -> Result<BTreeMap<String, TopicInfo>> {
        with_either!(self, client => client.describe(topics).await)
    }

    /// Describes one topic, if it exists.
    pub(crate) async fn describe_one(&self, topic: &str) -> Result<Option<TopicInfo>> {
        Ok(self.describe(&[topic.to_owned()]).await?.remove(topic))
    }

    /// Describes a topic that must exist. One that was just made may take a moment to show.
    pub(crate) async fn require(&self, topic: &str) -> Result<TopicInfo> {
        for _ in 0..10 {
            if let Some(info) = self.describe_one(topic).await? {
                return Ok(info);
            }
            sleep(PAUSE).await;
        }
        Err(missing_topic(topic, self.address()))
    }

    /// The name of every topic that we may see.
    pub(crate) async fn topic_names(&self) -> Result<Vec<String>> {
        with_either!(self, client => client.topic_names().await)
    }

    pub(crate) async fn topic_settings(&self, topic: &str) -> Result<BTreeMap<String, String>> {
        with_either!(self, client => client.topic_settings(topic).await)
    }

    /// Makes a topic of one partition, unless one of that name exists.
    pub(crate) async fn create_topic(
        &self,
        topic: &str,
        replicas: i32,
        settings: &[(&str, &str)],
    ) -> Result<()> {
        with_either!(self, client => client.create_topic(topic, replicas, settings).await)
    }

    /// Asks the leaders of distinct `partitions` for an offset each, and gives them in that order.
    pub(crate) async fn offsets(
        &self,
        partitions: &[PartitionName],
        query: OffsetQuery,
    ) -> Result<Vec<i64>> {
        with_either!(self, client => client.offsets(partitions, query).await)
    }

    /// The offsets that `group` has committed, for those of `partitions` that have one.
    pub(crate) async fn committed(
        &self,
        group: &str,
        partitions: &[PartitionName],
    ) -> Result<BTreeMap<PartitionName, i64>> {
        with_either!(self, client => client.committed(group, partitions).await)
    }

    /// Commits offsets for `group`, which must have no members.
    pub(crate) async fn commit_offsets(
        &self,
        group: &str,
        positions: &[(&str, i32, KafkaPosition)],
    ) -> Result<()> {
        with_either!(self, client => client.commit_offsets(group, positions).await)
    }
}

/// Repeats a request about a topic that is known to exist, while the cluster settles.
pub(crate) async fn settled<T, F>(request: impl Fn() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let deadline = Instant::now() + SETTLING;
    loop {
        let error = match request().await {
            Err(error) if error.is_retryable() || error.kind() == ErrorKind::NotFound => error,
            result => return result,
        };
        if Instant::now() >= deadline {
            return Err(error.with_retryable(true));
        }
        sleep(PAUSE).await;
    }
}
