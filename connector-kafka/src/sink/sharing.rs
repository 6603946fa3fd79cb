//! One transaction for several outputs of a job.
//!
//! Kafka ties a transaction to one producer. So an output that joins it keeps its own topic, routing
//! and checks, and writes through the producer of the output that owns the transaction.

use std::{any::Any, sync::Arc, time::Duration};

use connector_base::{ErrorKind, Result, async_trait, config::Setting, sink::Transactions};

use super::{KafkaSink, client::Path, path, transactions::ExactlyOnce};
use crate::{
    client::Admin,
    settings::{Role, Settings, check_topic_name, refuse},
};

/// The starts of the settings that say who a client is.
const LOGIN: [&str; 4] = ["security.protocol", "sasl.", "ssl.certificate.", "ssl.key"];

/// An output's transaction, with all that another output needs to write in it.
#[derive(Clone)]
pub(super) struct SharedTransaction {
    pub(super) exactly_once: Arc<ExactlyOnce>,
    pub(super) path: Path,
    pub(super) admin: Admin,
    pub(super) settings: Settings,
    /// The id that the user gave. A member of a group writes under a longer one.
    pub(super) id: String,
    pub(super) progress_topic: Option<String>,
}

impl SharedTransaction {
    /// The settings with which `sink` joins, or `None` if it is to write by itself, at least once.
    /// A sink that must write exactly once and can't join is refused.
    pub(super) async fn admit(&self, sink: &KafkaSink) -> Result<Option<Settings>> {
        check_topic_name(&sink.topic)?;
        let mut settings = sink.options.resolve(Role::Sink)?;
        let progress_topic = settings.take("progress.topic");
        let topic = &sink.topic;
        let id = &self.id;

        if let Some(obstacle) = self.obstacle(sink, &mut settings).await? {
            if sink.transactional_id.is_none() {
                tracing::info!(
                    "topic {topic:?} is written at least once, outside the transaction of {id:?}, \
                     since {obstacle}"
                );
                return Ok(None);
            }
            return Err(refuse(format!(
                "topic {topic:?} can't be written exactly once: a job has one transaction, and it \
                 can't share that of {id:?} since {obstacle}; remove {} to write it at least once, \
                 or copy to it in a job of its own",
                Setting::option("exactly_once")
            )));
        }
        if let Some(own) = sink.transactional_id.as_ref().filter(|own| *own != id) {
            return Err(refuse(format!(
                "a job has one transaction, and its outputs have the ids {id:?} and {own:?}; give \
                 {} the same id for both",
                Setting::option("exactly_once")
            )));
        }
        if let Some(progress) = &self.progress_topic
            && (topic == progress || progress_topic.is_some_and(|own| own != *progress))
        {
            return Err(refuse(format!(
                "the job's progress topic is {progress:?}, so no output can write to that or have \
                 another; set {} on the first exactly-once output alone",
                Setting::option("progress_topic")
            )));
        }
        self.warn_of_unused_settings(topic, &settings);
        tracing::debug!("topic {topic:?} is written in the transaction of {id:?}");
        Ok(Some(settings))
    }

    /// Why the owner's producer can't write for `sink`, if it can't.
    async fn obstacle(
        &self,
        sink: &KafkaSink,
        settings: &mut Settings,
    ) -> Result<Option<&'static str>> {
        let has_tokens = settings.tokens().is_some();
        if !login(settings).eq(login(&self.settings))
            || has_tokens != self.settings.tokens().is_some()
        {
            return Ok(Some("it logs in differently"));
        }
        // Two sources of tokens can't be compared, so the user vouches for them by giving the id.
        if has_tokens && sink.transactional_id.is_none() {
            return Ok(Some("it logs in with tokens of its own"));
        }
        if settings.get("partitioner") != self.settings.get("partitioner") {
            return Ok(Some("it has another partitioner"));
        }
        let admin = path::connect(sink, settings).await?;
        if !self.is_on_our_cluster(&admin, &sink.topic).await? {
            return Ok(Some("it is on another cluster"));
        }
        Ok(None)
    }

    /// Whether the `topic` that `admin` reaches is the one that the owner would write to.
    ///
    /// Topic ids tell, since they are random. Cluster ids don't: many container images come with a
    /// fixed one. Brokers from before Kafka 2.8 have no topic ids, which leaves only the address.
    pub(super) async fn is_on_our_cluster(&self, admin: &Admin, topic: &str) -> Result<bool> {
        let theirs = admin.first(admin.require(topic)).await?;
        if admin.address() == self.admin.address() {
            return Ok(true);
        }
        match self.admin.require(topic).await {
            Ok(ours) => Ok(ours.id.is_some() && ours.id == theirs.id),
            // The same login has just described the topic, so it would be allowed to on one cluster.
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::NotFound | ErrorKind::Authentication
                ) =>
            {
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    fn warn_of_unused_settings(&self, topic: &str, settings: &Settings) {
        let unused: Vec<_> = settings
            .iter()
            .filter(|(key, value)| self.settings.get(key) != Some(value))
            .map(|(key, _)| key)
            .filter(|key| *key != "message.max.bytes")
            .collect();
        if !unused.is_empty() {
            tracing::warn!(
                "topic {topic:?} is written by the producer of the transaction {:?}, whose settings \
                 apply in place of its own {unused:?}",
                self.id
            );
        }
    }
}

fn login(settings: &Settings) -> impl Iterator<Item = (&str, &str)> {
    let is_login = |key: &str| LOGIN.iter().any(|start| key.starts_with(start));
    settings.iter().filter(move |(key, _)| is_login(key))
}

#[async_trait]
impl Transactions for SharedTransaction {
    fn shared(&self) -> Option<Arc<dyn Any + Send + Sync>> {
        Some(Arc::new(self.clone()))
    }

    fn id(&self) -> Option<String> {
        self.exactly_once.id()
    }

    fn timeout(&self) -> Option<Duration> {
        self.exactly_once.timeout()
    }

    async fn peek(&self) -> Result<Option<String>> {
        self.exactly_once.peek().await
    }

    async fn recover(&self) -> Result<Option<String>> {
        self.exactly_once.recover().await
    }

    async fn commit(&self, checkpoint: &str) -> Result<()> {
        self.exactly_once.commit(checkpoint).await
    }
}
