//! How checkpoints are taken and kept.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;

use super::{CheckpointProperties, CompletedCheckpoint, JobEnd, format::Heartbeat};
use crate::{Error, ErrorKind, Result, config::Setting, state::AnyBackend};

/// Adds state that belongs to no operator to every checkpoint, such as a version in another system.
#[async_trait]
pub trait CheckpointHook: Send + Sync + 'static {
    /// Gives the state for checkpoint `id`. Records wait for it, and an error fails the checkpoint.
    async fn snapshot(&self, id: u64) -> Result<Bytes>;

    /// Called at every start, with the restored checkpoint's state if it has one for this hook.
    async fn restore(&self, state: Option<Bytes>) -> Result<()>;
}

type Notice = Arc<dyn Fn(&CompletedCheckpoint) + Send + Sync>;
type AbortNotice = Arc<dyn Fn(u64, &Error) + Send + Sync>;

/// Where checkpoints go, how often, and which are kept.
///
/// A start verifies every file of a checkpoint before it loads any, so it reads the state twice. If
/// the newest checkpoint is torn, corrupted or lacks a file, the start warns and restores the
/// newest whole one. It fails, and deletes nothing, in these cases:
///
/// - The storage can't be reached.
/// - No checkpoint is whole. The error gives each reason.
/// - A sink has committed or published the damaged checkpoint's records, which an older checkpoint
///   would repeat.
/// - A checkpoint has a newer format. Falling back to an older one would delete it.
#[derive(Clone)]
pub struct Checkpoints {
    backend: AnyBackend,
    interval: Duration,
    properties: CheckpointProperties,
    allow_dropped_state: bool,
    allow_changed_destination: bool,
    timeout: Duration,
    tolerated_failures: u32,
    retain: usize,
    restore_from: Option<String>,
    standby: Option<Duration>,
    hooks: BTreeMap<String, Arc<dyn CheckpointHook>>,
    on_complete: Notice,
    on_discard: Notice,
    on_abort: AbortNotice,
}

impl Checkpoints {
    /// The shortest silence that [`standby`](Self::standby) takes, which is three heartbeats.
    pub const SHORTEST_STANDBY: Duration = Heartbeat::INTERVAL.saturating_mul(3);

    /// Checkpoints to `backend`, with `interval` from the end of one to the start of the next.
    ///
    /// The backend may be given as a folder or a [URL](crate::state::BackendFactory).
    pub fn new(backend: impl Into<AnyBackend>, interval: Duration) -> Self {
        Self {
            backend: backend.into(),
            interval,
            properties: CheckpointProperties::default(),
            allow_dropped_state: false,
            allow_changed_destination: false,
            timeout: Duration::from_secs(600),
            tolerated_failures: 0,
            retain: 2,
            restore_from: None,
            standby: None,
            hooks: BTreeMap::new(),
            on_complete: Arc::new(|_| {}),
            on_discard: Arc::new(|_| {}),
            on_abort: Arc::new(|_, _| {}),
        }
    }

    /// How long storing a checkpoint may take, retries included. Default: 10 minutes.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// How many checkpoints in a row may fail before the job does. Default: 0.
    ///
    /// A job never tolerates a failure of its first or last one, or with a transactional sink.
    ///
    /// Nor does it tolerate a sink that fails to sync. A checkpoint that fails, as on a full disk
    /// or at the [timeout](Self::timeout), is discarded, and the last good one stays.
    #[must_use]
    pub fn tolerated_failures(mut self, failures: u32) -> Self {
        self.tolerated_failures = failures;
        self
    }

    /// How many checkpoints are kept. Default: 2, so that a damaged one has one to fall back to.
    ///
    /// Older ones are *subsumed*, and are discarded. A file that checkpoints share is deleted with
    /// the last one that needs it, and files of other programs are never touched.
    ///
    /// An error in discarding a subsumed checkpoint is only a warning. What it or a crash leaves
    /// behind is deleted once the next run has completed a checkpoint.
    #[must_use]
    pub fn retain(mut self, checkpoints: usize) -> Self {
        self.retain = checkpoints;
        self
    }

    /// When checkpoints are discarded. Default: only when subsumed.
    ///
    /// A crash, a refused start and a fenced job discard nothing, whatever the properties say.
    #[must_use]
    pub fn properties(mut self, properties: CheckpointProperties) -> Self {
        self.properties = properties;
        self
    }

    /// Whether the [properties](Self::properties) discard the checkpoints of a job that ends so.
    pub fn are_discarded_on(&self, end: JobEnd) -> bool {
        self.properties.is_discarded_on(end)
    }

    /// Starts from this [pointer](CompletedCheckpoint::pointer), or from the newest checkpoint of
    /// this other location.
    ///
    /// Once the job has a checkpoint of its own that descends from it, a rerun goes on from there.
    ///
    /// What the pointer names is only read. In S3 it has the region and the endpoint of the job's
    /// own location, unless it gives others. If it names a location, the
    /// [seeks](crate::checkpoint::Seek) that wait there apply. If it names one checkpoint, they
    /// don't.
    ///
    /// It may go back behind what a sink has published. Rolling files then refuse the checkpoint,
    /// and a publishing sink of your own should do the same. With a transactional sink it must name
    /// the sink's last commit, unless the sink has a new transactional id. That makes it a new job,
    /// which may have any destination.
    #[must_use]
    pub fn restore_from(mut self, pointer: impl Into<String>) -> Self {
        self.restore_from = Some(pointer.into());
        self
    }

    /// Waits while another copy of the job is alive on this location, and takes over at its
    /// checkpoint once it has ended, or has been silent for `silence`. Default: a start takes over
    /// at once.
    ///
    /// Give it to every copy: of those that start or wait together, exactly one runs. It needs at
    /// least [`SHORTEST_STANDBY`](Self::SHORTEST_STANDBY), and [properties](Self::properties) that
    /// keep the last checkpoint however the job ends.
    ///
    /// The running copy writes a heartbeat once a second. A standby looks once a second, and counts
    /// the silence on its own clock. It loads the job's state once to check it before it waits, and
    /// again at the takeover.
    ///
    /// | Event | Result |
    /// |---|---|
    /// | The running copy is killed, or cut off from the storage | A standby takes over after the silence, and a second or two more |
    /// | It is stopped, is cancelled or fails | Its last heartbeat says so, and a standby takes over at its next look |
    /// | It finishes a bounded input | Each standby in turn resumes as a rerun would, repeats nothing, and finishes too |
    /// | It was only frozen, and wakes | It stores no further checkpoint and fails as `Fenced`. Its open transaction is aborted |
    /// | It is frozen, and has an output file's lock | A standby takes the claim, and waits for the lock with a warning |
    /// | A standby can't read the storage, or the location has vanished | It warns and waits. The silence is counted afresh once it can read |
    /// | A standby has a mistake | It fails before it waits. An output file that is locked is compared with the checkpoint only at the takeover |
    /// | A server is down at the takeover | The standby keeps the claim and retries, up to the producer's `retry_deadline` |
    ///
    /// A copy that was frozen after storing a checkpoint may still commit that one transaction, if
    /// it wakes before the standby has reached the sink. The standby then restores that checkpoint,
    /// so each record is still there once.
    ///
    /// The location's owner has no heartbeat if it is an older release or a bare coordinator, or
    /// crashed just as it made its claim. A standby then warns, and waits for the silence plus its
    /// own checkpoint interval. So such an owner with a longer interval may be fenced while it is
    /// well.
    ///
    /// # Cost in S3
    ///
    /// | Copy | Requests a second | A day |
    /// |---|---|---|
    /// | A running job, with or without standbys | 1 PUT and 1 DELETE; every 10 s, 1 LIST and 1 GET | 95,040 PUT or LIST, 86,400 DELETE, 8,640 GET |
    /// | Each standby that waits | At most 2 LIST and 2 GET | 172,800 LIST, 172,800 GET |
    ///
    /// At $0.005 for 1,000 PUT or LIST and $0.0004 for 1,000 GET, that is $0.48 a day for a job and
    /// $0.93 for a standby. In a versioned bucket each heartbeat leaves a noncurrent version and a
    /// delete marker, so have a rule expire both.
    #[must_use]
    pub fn standby(mut self, silence: Duration) -> Self {
        self.standby = Some(silence);
        self
    }

    /// Whether [`standby`](Self::standby) was set.
    pub fn is_standby(&self) -> bool {
        self.standby.is_some()
    }

    /// Lets a restore leave out the stored state of a source, step, output or hook that is gone.
    /// Default: off.
    ///
    /// A topic that has left a source's list needs it too. An output that is gone doesn't, if it
    /// had no state and no transaction, or if another output goes on with its transaction.
    #[must_use]
    pub fn allow_dropped_state(mut self, allow: bool) -> Self {
        self.allow_dropped_state = allow;
        self
    }

    /// What [`allow_dropped_state`](Self::allow_dropped_state) was set to. A host that matches
    /// stored state to its own parts should follow it.
    pub fn allows_dropped_state(&self) -> bool {
        self.allow_dropped_state
    }

    /// Lets a restore go on into another destination than the checkpoint's, or without its
    /// transactional id. The new destination gets only the records after the checkpoint. Default: off.
    ///
    /// A sink is known by its kind, and by what its server reports:
    ///
    /// | Sink | Known by | Not told apart |
    /// |---|---|---|
    /// | Kafka | The topic's name and id | Clusters whose topics have no ids; the topics that `topic_by` chooses |
    /// | Kinesis | The stream's ARN, and the time when it was made | The streams that a function chooses |
    /// | Pulsar | The topic's full name, and the cluster's name | Two clusters of one name; a topic that was made again |
    /// | A file | Its text, up to the checkpoint | |
    /// | Rolling files | The ledger in their folder | A copy of the folder |
    /// | Standard output, a pipe or a device | Being one of these | Where each leads |
    ///
    /// A checkpoint from a release that stored no destination is checked only for the sink's kind,
    /// its transactions and a file's text.
    #[must_use]
    pub fn allow_changed_destination(mut self, allow: bool) -> Self {
        self.allow_changed_destination = allow;
        self
    }

    /// What [`allow_changed_destination`](Self::allow_changed_destination) was set to.
    pub fn allows_changed_destination(&self) -> bool {
        self.allow_changed_destination
    }

    /// Adds a hook, or replaces the one of this name. A restore matches by name.
    #[must_use]
    pub fn hook(mut self, name: impl Into<String>, hook: impl CheckpointHook) -> Self {
        self.hooks.insert(name.into(), Arc::new(hook));
        self
    }

    /// Called when a checkpoint has completed.
    #[must_use]
    pub fn on_complete(
        mut self,
        notice: impl Fn(&CompletedCheckpoint) + Send + Sync + 'static,
    ) -> Self {
        self.on_complete = Arc::new(notice);
        self
    }

    /// Called with the id of a checkpoint that has failed, and the reason.
    #[must_use]
    pub fn on_abort(mut self, notice: impl Fn(u64, &Error) + Send + Sync + 'static) -> Self {
        self.on_abort = Arc::new(notice);
        self
    }

    /// Called once for each completed checkpoint that is discarded, even if some files remain.
    #[must_use]
    pub fn on_discard(
        mut self,
        notice: impl Fn(&CompletedCheckpoint) + Send + Sync + 'static,
    ) -> Self {
        self.on_discard = Arc::new(notice);
        self
    }

    pub(super) fn validate(&self) -> Result<()> {
        let wrong = if self.interval.is_zero() {
            "the checkpoint interval must be more than zero"
        } else if self.timeout.is_zero() {
            "the checkpoint timeout must be more than zero"
        } else if self.retain == 0 {
            "at least one checkpoint must be retained"
        } else {
            return self.check_standby();
        };
        Err(Error::new(ErrorKind::Config, wrong))
    }

    fn check_standby(&self) -> Result<()> {
        let Some(silence) = self.standby else {
            return Ok(());
        };
        let need = if silence < Self::SHORTEST_STANDBY {
            format!(
                "at least {:?}, not {silence:?}, since a running copy has a heartbeat only every {:?}",
                Self::SHORTEST_STANDBY,
                Heartbeat::INTERVAL
            )
        } else if !self.properties.outlives_every_end() {
            "the last checkpoint however the job ends, or the next copy would write every record \
             again: use the default properties"
                .to_owned()
        } else {
            return Ok(());
        };
        let message = format!("{} needs {need}", Setting::new("standby"));
        Err(Error::new(ErrorKind::Config, message))
    }

    /// Refuses to lose the stored state of `owners`, unless that is allowed.
    pub(super) fn drop_state(&self, owners: &[String]) -> Result<()> {
        if owners.is_empty() {
            return Ok(());
        }
        let owners = owners.join(", ");
        if self.allow_dropped_state {
            tracing::warn!("dropping the stored state of {owners}");
            return Ok(());
        }
        let allow = Setting::new("allow_dropped_state");
        let message = format!(
            "the checkpoint has state for {owners}, which this job doesn't have: if that was only \
             renamed, give it its old name; if it is gone, use {allow}, which loses the state for good"
        );
        Err(Error::new(ErrorKind::Config, message))
    }

    /// Refuses to lose the state of hooks that are gone, unless that is allowed.
    pub(super) fn check_hooks(&self, checkpoint: &CompletedCheckpoint) -> Result<()> {
        let stored = checkpoint.hook_states();
        let gone =
            stored.filter(|(name, size)| size.as_u64() > 0 && !self.hooks.contains_key(*name));
        let gone: Vec<_> = gone.map(|(name, _)| format!("the hook {name:?}")).collect();
        self.drop_state(&gone)
    }

    /// Refuses settings with which a transactional sink couldn't write exactly once.
    pub(super) fn check_exactly_once(&self, transaction_timeout: Option<Duration>) -> Result<()> {
        let need = if !self.backend.storage()?.is_durable() {
            "checkpoints that outlive the process: keep them in a folder or in S3".to_owned()
        } else if !self.properties.outlives_every_end() {
            "its last checkpoint however the job ends: use the default properties".to_owned()
        } else if let Some(timeout) = transaction_timeout
            && self.interval > timeout / 2
        {
            format!(
                "a checkpoint interval of at most half the transaction timeout, {timeout:?}, not \
                 {:?}: lower {} or raise the timeout",
                self.interval,
                Setting::new("interval")
            )
        } else {
            return Ok(());
        };
        let message = format!("a sink that writes exactly once needs {need}");
        Err(Error::new(ErrorKind::Config, message))
    }

    /// The backend, which also says how keyed state is held.
    pub fn backend(&self) -> &AnyBackend {
        &self.backend
    }

    pub(super) fn interval(&self) -> Duration {
        self.interval
    }

    /// What [`standby`](Self::standby) was set to.
    pub(super) fn standby_silence(&self) -> Option<Duration> {
        self.standby
    }

    pub(super) fn chosen_properties(&self) -> CheckpointProperties {
        self.properties
    }

    pub(super) fn retained_count(&self) -> usize {
        self.retain
    }

    pub(super) fn tolerates(&self, failures_in_a_row: u32) -> bool {
        failures_in_a_row <= self.tolerated_failures
    }

    /// What [`restore_from`](Self::restore_from) was set to.
    pub(super) fn pointer_to_restore(&self) -> Option<&str> {
        self.restore_from.as_deref()
    }

    pub(super) fn hooks(&self) -> &BTreeMap<String, Arc<dyn CheckpointHook>> {
        &self.hooks
    }

    pub(super) fn notify_completed(&self, checkpoint: &CompletedCheckpoint) {
        (self.on_complete)(checkpoint);
    }

    pub(super) fn notify_discarded(&self, checkpoint: &CompletedCheckpoint) {
        (self.on_discard)(checkpoint);
    }

    pub(super) fn notify_aborted(&self, id: u64, error: &Error) {
        (self.on_abort)(id, error);
    }

    /// Limits `work` to the timeout.
    pub(super) async fn in_time<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let result = tokio::time::timeout(self.timeout, work).await;
        result.unwrap_or_else(|_| {
            let message = format!("not done within the checkpoint timeout, {:?}", self.timeout);
            Err(Error::new(ErrorKind::Unavailable, message))
        })
    }
}

impl fmt::Debug for Checkpoints {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Checkpoints")
            .field("interval", &self.interval)
            .field("timeout", &self.timeout)
            .field("tolerated_failures", &self.tolerated_failures)
            .field("retain", &self.retain)
            .field("standby", &self.standby)
            .field("properties", &self.properties)
            .finish_non_exhaustive()
    }
}
