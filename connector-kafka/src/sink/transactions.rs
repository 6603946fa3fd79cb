//! Exactly-once: the commit of a transaction is the commit point of a checkpoint.
//!
//! Kafka can't resume a transaction after a crash, so a checkpoint can't count before its
//! transaction has committed. Instead each transaction carries a marker that names its checkpoint,
//! and a restore loads the checkpoint that the last committed marker names.
//!
//! A member of a group has no checkpoints and no marker. Its transactions carry the group's offsets.
//!
//! All of that is the same on both write paths. What differs is behind [`Transactor`].

mod coordinator;
mod direct;
mod hanging;
mod leaders;
mod past;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use connector_base::{
    Error, ErrorKind, Identity, Record, Result, async_trait, config::Setting, sink::Transactions,
};

pub(super) use self::{direct::DirectTransactor, hanging::Watch};
use super::{
    KafkaSink,
    progress::{self, LogEnd, Marker, Output, State, VERSION},
};
use crate::{
    client::{
        Admin,
        wire::{
            code::Code,
            groups::{Committed, Standing},
        },
    },
    settings::{Settings, check_topic_name, refuse},
    topic::{PartitionName, TopicId, identity_at},
};

/// librdkafka's and Java's default for `transaction.timeout.ms`.
const DEFAULT_TIMEOUT: u64 = 60_000;
/// How long each step of a recovery may take. That is enough for a broker to abort a transaction
/// that a dead writer has left open, which by default takes up to 70 s.
pub(super) const RECOVERY_TIMEOUT: Duration = Duration::from_secs(90);
/// How much longer than its transaction a write is waited for, so that Kafka's error comes first.
const MARGIN: Duration = Duration::from_secs(10);
/// How long the clean-up after a failure may take.
pub(super) const GRACE: Duration = Duration::from_secs(5);

/// A write path's transactional producer. After an error from it, it is of no more use.
#[async_trait]
pub(super) trait Transactor: Send + Sync {
    /// Fences older writers of the id, and aborts what they have left open.
    async fn take_over(&self) -> Result<()>;

    async fn begin(&self) -> Result<()>;

    /// Adds `marker` to the open transaction, in the first partition of `topic`.
    async fn write_marker(&self, topic: &str, marker: &Record) -> Result<()>;

    /// Sends a member's `offsets` for the open transaction, and gives the answer to each.
    async fn add_offsets(
        &self,
        _group: &str,
        _standing: &Standing,
        _offsets: &[(PartitionName, Committed)],
    ) -> Result<Vec<Code>> {
        Err(refuse(
            "only the direct write path commits a group's offsets",
        ))
    }

    /// Succeeds only if every record is committed, and no request of this transaction can still
    /// end the next one.
    async fn commit(&self) -> Result<()>;

    /// Stops writing because of `error`, to which it adds what it knows of the cause.
    fn give_up(&self, error: Error) -> Error {
        error
    }

    fn abort_in_background(&self);
}

pub(super) struct ExactlyOnce {
    id: String,
    transactor: Box<dyn Transactor>,
    admin: Admin,
    settings: Settings,
    watch: Arc<Watch>,
    /// A member of a group has none.
    progress: Option<ProgressTopic>,
    timeout: Duration,
    /// The number of the last transaction that committed.
    commits: AtomicU64,
    /// Whether a transaction is open and all is well with it.
    open: AtomicBool,
    /// Whether records or offsets were sent in that transaction.
    has_records: AtomicBool,
}

struct ProgressTopic {
    name: String,
    id: Option<TopicId>,
}

pub(super) fn transaction_timeout(settings: &Settings) -> Duration {
    let millis = settings.number("transaction.timeout.ms");
    Duration::from_millis(millis.unwrap_or(DEFAULT_TIMEOUT))
}

/// Being fenced, timing out and losing the coordinator look alike inside a transaction. All become
/// `Aborted`, and the host tells them apart. Any other error would come again after a restore.
fn ended(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Unavailable | ErrorKind::Throttled | ErrorKind::Other => {
            Error::new(ErrorKind::Aborted, format!("{error:#}"))
        }
        _ => error,
    }
}

impl ExactlyOnce {
    /// The name of the progress topic, if the sink needs one.
    pub(super) fn topic_name(sink: &KafkaSink, given: Option<String>) -> Result<Option<String>> {
        let setting = Setting::option("progress_topic");
        let name = match (sink.transactional_id.as_deref(), given) {
            (None, None) => return Ok(None),
            (None, Some(_)) => {
                return Err(refuse(format!("{setting} is set, but exactly-once is off")));
            }
            (Some(""), _) => return Err(refuse("the id for exactly-once is empty; name the job")),
            (Some(_), None) if sink.member_suffix.is_some() => return Ok(None),
            (Some(_), Some(_)) if sink.member_suffix.is_some() => {
                return Err(refuse(format!(
                    "{setting} is set, but with {} the group's offsets are the progress; leave it out",
                    Setting::new("share")
                )));
            }
            (Some(id), given) => given.unwrap_or_else(|| format!("connector-progress-{id}")),
        };
        let advice = format!("choose another id for exactly-once, or set {setting}");
        check_topic_name(&name).map_err(|error| error.context(&advice))?;
        if name == sink.topic {
            return Err(refuse(format!(
                "{name:?} can't hold both the output and the progress; {advice}"
            )));
        }
        Ok(Some(name))
    }

    pub(super) async fn connect(
        id: &str,
        topic_name: Option<String>,
        output: Output<'_>,
        settings: &Settings,
        admin: Admin,
        transactor: Box<dyn Transactor>,
    ) -> Result<Self> {
        let mut progress = None;
        if let Some(name) = topic_name.clone() {
            let id = progress::prepare(&admin, &name, &output).await?.id;
            progress = Some(ProgressTopic { name, id });
        }
        let watch =
            Watch::connect(id, topic_name.as_deref(), output.name, settings, &admin).await?;
        Ok(Self {
            id: id.to_owned(),
            transactor,
            admin,
            settings: settings.clone(),
            watch: Arc::new(watch),
            progress,
            timeout: transaction_timeout(settings),
            commits: AtomicU64::new(0),
            open: AtomicBool::new(false),
            has_records: AtomicBool::new(false),
        })
    }

    pub(super) fn progress_topic(&self) -> Option<Identity> {
        let topic = self.progress.as_ref()?;
        Some(identity_at(self.admin.address(), &topic.name, topic.id))
    }

    /// What must see a chosen topic before the first write to it.
    pub(super) fn watch(&self) -> Arc<Watch> {
        self.watch.clone()
    }

    async fn last_marker(&self, end: LogEnd) -> Result<Option<Marker>> {
        let Some(topic) = &self.progress else {
            return Ok(None);
        };
        progress::last_marker(&self.admin, &self.settings, &topic.name, &self.id, end).await
    }

    /// Checks that `state` is the one that the output matches, and opens the first transaction.
    pub(super) async fn restore(&self, state: Option<&[u8]>) -> Result<()> {
        let Some(ProgressTopic {
            name: topic,
            id: topic_id,
        }) = &self.progress
        else {
            return self.begin().await;
        };
        let state = state.filter(|bytes| !bytes.is_empty());
        let state = state.map(|bytes| progress::decode::<State>("the Kafka sink's state", bytes));
        // What was stored under another id is a savepoint, from which this id starts afresh.
        let state = state.transpose()?.filter(|state| state.id == self.id);
        let id = &self.id;
        let commits = self.commits.load(SeqCst);
        // A topic that had no id gets one when its cluster is upgraded to Kafka 2.8.
        let is_another_topic = |state: &State| {
            state.progress_topic_id.is_some() && state.progress_topic_id != *topic_id
        };
        let problem = match state {
            Some(state) if is_another_topic(&state) => Some(format!(
                "its progress topic {topic:?} was deleted, or is another one"
            )),
            // The first checkpoint is cut before any record, and may be stored with no commit.
            Some(state) if state.commit == commits.max(1) => None,
            Some(state) => Some(format!(
                "the checkpoint belongs to commit {}, but the last one in {topic:?} is {commits}",
                state.commit
            )),
            None if commits == 0 => None,
            None => Some(format!(
                "it has committed {commits} times, but not this checkpoint"
            )),
        };
        if let Some(problem) = problem {
            let message = format!(
                "cannot go on exactly once under the id {id:?}: {problem}; restore the job's latest \
                 checkpoint, or take a new id, use {}, and accept that records may repeat",
                Setting::new("allow_changed_destination")
            );
            return Err(Error::new(ErrorKind::CorruptState, message));
        }
        self.begin().await
    }

    async fn begin(&self) -> Result<()> {
        let begun = self.transactor.begin().await;
        begun.map_err(|error| self.lost(error))?;
        self.has_records.store(false, SeqCst);
        self.open.store(true, SeqCst);
        Ok(())
    }

    /// Waits for a write of records, within [`bound`](Self::bound).
    pub(super) async fn write<T>(&self, write: impl Future<Output = Result<T>>) -> Result<T> {
        self.has_records.store(true, SeqCst);
        self.bound(write).await
    }

    /// Sends a member's `offsets` for the open transaction, and gives the answer to each.
    pub(super) async fn add_offsets(
        &self,
        group: &str,
        standing: &Standing,
        offsets: &[(PartitionName, Committed)],
    ) -> Result<Vec<Code>> {
        self.write(self.transactor.add_offsets(group, standing, offsets))
            .await
    }

    /// Waits for `work`, but not long after the transaction that it is in has timed out.
    pub(super) async fn bound<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = self.in_time(work).await;
        outcome.unwrap_or_else(|overdue| Err(self.lost(overdue)))
    }

    async fn in_time<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let limit = self.timeout.saturating_add(MARGIN);
        tokio::time::timeout(limit, work).await.map_err(|_| {
            let message = format!("Kafka gave no answer in {limit:?}");
            self.transactor
                .give_up(Error::new(ErrorKind::Aborted, message))
        })
    }

    pub(super) fn snapshot(&self) -> Result<Vec<u8>> {
        Ok(serde_json::to_vec(&State {
            version: VERSION,
            id: self.id.clone(),
            commit: self.commits.load(SeqCst) + 1,
            progress_topic_id: self.progress.as_ref().and_then(|topic| topic.id),
        })?)
    }

    /// The error for a failure inside a transaction, after which nothing more is committed.
    pub(super) fn lost(&self, error: Error) -> Error {
        self.open.store(false, SeqCst);
        ended(error).context(format!("cannot complete the transaction of {:?}", self.id))
    }

    /// Commits the open transaction with `marker` in it, and sees that its partitions learn of it.
    async fn commit_with(&self, marker: &Marker) -> Result<()> {
        let write = async {
            let Some(topic) = &self.progress else {
                return Ok(());
            };
            let record = marker.record(&self.id)?;
            self.transactor.write_marker(&topic.name, &record).await
        };
        let prepare = async { tokio::try_join!(write, self.watch.before_commit()) };
        let ((), transaction) = self.in_time(prepare).await??;
        self.transactor.commit().await?;
        match transaction {
            Some(transaction) => self.watch.after_commit(transaction).await,
            None => Ok(()),
        }
    }
}

#[async_trait]
impl Transactions for ExactlyOnce {
    fn timeout(&self) -> Option<Duration> {
        Some(self.timeout)
    }

    fn id(&self) -> Option<String> {
        Some(self.id.clone())
    }

    async fn peek(&self) -> Result<Option<String>> {
        let marker = self.last_marker(LogEnd::Stable).await?;
        Ok(marker.map(|marker| marker.checkpoint))
    }

    async fn recover(&self) -> Result<Option<String>> {
        let take_over = async {
            self.watch.before_take_over().await?;
            self.transactor.take_over().await?;
            self.watch.after_take_over().await
        };
        take_over.await.map_err(|error| {
            error.context(format!(
                "cannot take over the transactional id {:?}",
                self.id
            ))
        })?;
        let marker = self.last_marker(LogEnd::Real).await?;
        let commits = marker.as_ref().map_or(0, |marker| marker.commit);
        self.commits.store(commits, SeqCst);
        Ok(marker.map(|marker| marker.checkpoint))
    }

    async fn commit(&self, checkpoint: &str) -> Result<()> {
        // If this call is dropped, the outcome is unknown, and nothing more may be committed.
        if !self.open.swap(false, SeqCst) {
            return Err(self.lost(Error::new(ErrorKind::Aborted, "no transaction is open")));
        }
        // With no marker a transaction may be empty, and Kafka refuses to commit such a one.
        if self.progress.is_none() && !self.has_records.load(SeqCst) {
            return self.begin().await;
        }
        let marker = Marker {
            version: VERSION,
            commit: self.commits.load(SeqCst) + 1,
            checkpoint: checkpoint.to_owned(),
        };
        let committed = self.commit_with(&marker).await;
        committed.map_err(|error| self.lost(error))?;
        self.commits.store(marker.commit, SeqCst);
        self.begin().await
    }
}

// An open transaction holds up readers of the output until it times out or the job starts again.
impl Drop for ExactlyOnce {
    fn drop(&mut self) {
        if *self.open.get_mut() && *self.has_records.get_mut() {
            self.transactor.abort_in_background();
        }
    }
}
