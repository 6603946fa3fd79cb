//! A connected sink: what it checks and promises, whichever path writes its records.

use std::{sync::Arc, time::Duration};

use connector_base::{
    Error, ErrorKind, Identity, Record, Result, async_trait,
    config::Setting,
    sink::{Lane, Outcome, Placements, SinkClient, SinkLimits, Transactions, kept_partition},
};
use tokio::task::coop::unconstrained;

#[cfg(feature = "librdkafka")]
use super::librdkafka::{LibrdkafkaPath, NativeTransactor};
use super::{
    KafkaSink,
    direct::DirectPath,
    member, path,
    producer::Tuning,
    progress::Output,
    router::Router,
    rules::check_size,
    sharing::SharedTransaction,
    topics::{Known, Topics},
    transactions::{DirectTransactor, ExactlyOnce, Transactor},
};
use crate::{
    Compression,
    client::Admin,
    settings::{Role, Settings, check_topic_name},
    topic::{identity, identity_at},
};

pub(super) struct Client {
    sink: KafkaSink,
    router: Router,
    path: Path,
    /// The largest record that is queued.
    max_size: u64,
    /// The transaction that the records are written in.
    transaction: Option<SharedTransaction>,
    /// Whether that is another output's, which recovers it, stores its state and commits it.
    has_joined: bool,
    identity: Identity,
    /// The topic, and the progress topic if there is one.
    outputs: Vec<Identity>,
}

#[derive(Clone)]
pub(super) enum Path {
    Direct(Arc<DirectPath>),
    #[cfg(feature = "librdkafka")]
    Librdkafka(Arc<LibrdkafkaPath>),
}

impl Path {
    #[cfg_attr(not(feature = "librdkafka"), allow(unused_variables))]
    async fn transactor(&self, id: &str, settings: &Settings) -> Result<Box<dyn Transactor>> {
        Ok(match self {
            Self::Direct(path) => {
                let producer = path.producer.clone();
                Box::new(DirectTransactor::new(id, producer, settings).await?)
            }
            #[cfg(feature = "librdkafka")]
            Self::Librdkafka(path) => {
                Box::new(NativeTransactor::new(path.writer().await, settings))
            }
        })
    }

    /// The largest record that is queued for the topic that is `own`.
    fn max_size(&self, router: &Router, own: &Known) -> u64 {
        match self {
            Self::Direct(_) if router.checks_sizes => u64::MAX,
            Self::Direct(_) => router.record_limit(router.batch_limit(own)),
            #[cfg(feature = "librdkafka")]
            Self::Librdkafka(path) => path.max_size,
        }
    }
}

/// Whether the producer judges a record by its size once compressed.
fn shrinks(admin: &Admin, settings: &Settings) -> bool {
    admin.cluster().is_some() && Compression::of(settings) != Compression::None
}

/// The sink's `own` topic, as the job's sources are told of it. A mirror that would change the
/// records' timestamps is refused.
fn own_output(sink: &KafkaSink, settings: &Settings, own: &Known) -> Result<Identity> {
    let output = identity_at(settings.address(), &sink.topic, own.info.id);
    if !sink.keep_partitions || sink.topic_by.is_some() {
        return Ok(output);
    }
    if own.rules.replaces_timestamps() && !sink.stamp_current_time {
        let message = format!(
            "{output} has message.timestamp.type=LogAppendTime, so with {} its timestamps would \
             still differ from the source's: set it to CreateTime, or use {}",
            Setting::option("keep_partitions"),
            Setting::option("stamp_current_time").value(true),
        );
        return Err(Error::new(ErrorKind::Config, message));
    }
    Ok(output.keeping_partitions(own.info.partitions.unsigned_abs()))
}

impl Client {
    pub(super) async fn connect(mut sink: KafkaSink) -> Result<Self> {
        check_topic_name(&sink.topic)?;
        let mut settings = sink.options.resolve(Role::Sink)?;
        let progress_topic = ExactlyOnce::topic_name(&sink, settings.take("progress.topic"))?;
        let job_id = sink.transactional_id.clone();
        member::adapt(&mut sink, &mut settings);
        let admin = path::connect(&sink, &mut settings).await?;
        if sink.member_suffix.is_some() {
            member::check_client(&admin)?;
        }

        let topics = Topics::connect(admin.clone(), &settings, &sink.topic).await?;
        let own = topics.known(&sink.topic).await?;
        let mut router = Router::new(&sink, &settings, topics, shrinks(&admin, &settings));

        let path = match &admin {
            Admin::Direct(cluster) => {
                let tuning = Tuning::new(&settings, cluster.network().config());
                Path::Direct(Arc::new(DirectPath::start(&sink, cluster.clone(), tuning)))
            }
            #[cfg(feature = "librdkafka")]
            Admin::Librdkafka(_) => {
                let path = LibrdkafkaPath::new(&sink, &settings, &router, &own)?;
                Path::Librdkafka(Arc::new(path))
            }
        };
        let mut transaction = None;
        if let (Some(id), Some(job_id)) = (&sink.transactional_id, job_id) {
            let output = Output {
                name: &sink.topic,
                replicas: own.info.replicas,
            };
            let transactor = path.transactor(id, &settings).await?;
            let exactly_once = ExactlyOnce::connect(
                id,
                progress_topic.clone(),
                output,
                &settings,
                admin.clone(),
                transactor,
            )
            .await?;
            router.watch = Some(exactly_once.watch());
            transaction = Some(SharedTransaction {
                exactly_once: Arc::new(exactly_once),
                path: path.clone(),
                admin,
                settings: settings.clone(),
                id: job_id,
                progress_topic,
            });
        }
        let mut outputs = vec![own_output(&sink, &settings, &own)?];
        if let Some(transaction) = &transaction {
            outputs.extend(transaction.exactly_once.progress_topic());
        }
        Ok(Self {
            identity: identity(&sink.topic, own.info.id),
            outputs,
            max_size: path.max_size(&router, &own),
            sink,
            router,
            path,
            transaction,
            has_joined: false,
        })
    }

    /// Connects to write in another output's `transaction`, or gives `None` if the sink is to
    /// write by itself. It fences nobody.
    pub(super) async fn join(
        mut sink: KafkaSink,
        transaction: &SharedTransaction,
    ) -> Result<Option<Self>> {
        let Some(settings) = transaction.admit(&sink).await? else {
            return Ok(None);
        };
        // The router then holds back the records that would make a broker end the transaction.
        sink.transactional_id = Some(transaction.id.clone());
        let topics = Topics::connect(transaction.admin.clone(), &settings, &sink.topic).await?;
        let own = topics.known(&sink.topic).await?;
        let shrinks = shrinks(&transaction.admin, &transaction.settings);
        let mut router = Router::new(&sink, &settings, topics, shrinks);
        router.watch = Some(transaction.exactly_once.watch());
        let path = match &transaction.path {
            Path::Direct(path) => Path::Direct(path.clone()),
            #[cfg(feature = "librdkafka")]
            Path::Librdkafka(path) => {
                Path::Librdkafka(Arc::new(path.share(&sink, &router, &own).await))
            }
        };
        Ok(Some(Self {
            identity: identity(&sink.topic, own.info.id),
            outputs: vec![own_output(&sink, &settings, &own)?],
            max_size: path.max_size(&router, &own),
            sink,
            router,
            path,
            transaction: Some(transaction.clone()),
            has_joined: true,
        }))
    }

    fn exactly_once(&self) -> Option<&ExactlyOnce> {
        Some(&self.transaction.as_ref()?.exactly_once)
    }

    async fn write(&self, records: &[Record], placements: &mut Placements) -> Result<Vec<Outcome>> {
        match &self.path {
            Path::Direct(path) => {
                path.write(&self.sink, &self.router, records, placements)
                    .await
            }
            #[cfg(feature = "librdkafka")]
            Path::Librdkafka(path) => {
                path.write(&self.router, self.exactly_once(), records, placements)
                    .await
            }
        }
    }
}

#[async_trait]
impl SinkClient for Client {
    fn limits(&self) -> SinkLimits {
        let limits = match &self.path {
            Path::Direct(path) => path.limits(),
            #[cfg(feature = "librdkafka")]
            Path::Librdkafka(path) => path.limits(),
        };
        // Both paths time out and retry by themselves.
        limits.timeout(Duration::MAX)
    }

    fn check(&self, record: &Record) -> Result<()> {
        if self.sink.keep_partitions {
            kept_partition(record)?;
        }
        check_size(record, self.max_size)?;
        match self.sink.time_of(record) {
            Some(time) if time.as_millis() < 0 => Err(Error::new(
                ErrorKind::InvalidData,
                format!(
                    "Kafka can't store the timestamp {time}, before 1970; remove it or change it"
                ),
            )),
            _ => Ok(()),
        }
    }

    async fn send(&self, lane: Lane, records: &[Record]) -> Result<Vec<Outcome>> {
        self.send_and_place(lane, records, &mut Placements::default())
            .await
    }

    async fn send_and_place(
        &self,
        _: Lane,
        records: &[Record],
        placements: &mut Placements,
    ) -> Result<Vec<Outcome>> {
        let write = self.write(records, placements);
        // Tokio's budget could make the first poll yield before the request has its place in line.
        let outcomes = match self.exactly_once() {
            Some(exactly_once) => unconstrained(exactly_once.write(write)).await,
            None => unconstrained(write).await,
        };
        // A deleted topic may be the cause. Restoring after an aborted transaction would hide it.
        if outcomes.is_err() {
            self.router.topics.verify_if_reachable().await?;
        }
        outcomes
    }

    fn destination(&self) -> Option<Identity> {
        Some(self.identity.clone())
    }

    async fn outputs(&self) -> Result<Vec<Identity>> {
        Ok(self.outputs.clone())
    }

    async fn restore(&self, state: Option<Vec<u8>>) -> Result<()> {
        match self.exactly_once() {
            // A transaction that hangs in the topic holds its readers up, even if no record follows.
            Some(exactly_once) if self.has_joined => {
                exactly_once.watch().admit(&self.sink.topic).await
            }
            Some(exactly_once) => exactly_once.restore(state.as_deref()).await,
            None => Ok(()),
        }
    }

    async fn snapshot(&self) -> Result<Vec<u8>> {
        let Some(exactly_once) = self.exactly_once() else {
            return Ok(Vec::new());
        };
        // A transaction is committed with no call of `sync`.
        exactly_once.bound(self.router.topics.verify()).await?;
        if self.has_joined {
            return Ok(Vec::new());
        }
        exactly_once.snapshot()
    }

    async fn sync(&self) -> Result<()> {
        self.router.topics.verify().await
    }

    fn transactions(&self) -> Option<&dyn Transactions> {
        Some(self.transaction.as_ref().filter(|_| !self.has_joined)?)
    }
}
