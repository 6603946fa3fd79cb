//! The traits that a source connector implements.

use std::{sync::Arc, task::Waker, time::Duration};

use async_trait::async_trait;
use serde::{Serialize, de::DeserializeOwned};

use super::{Discovery, Fetch, Lag, LagSurvey, SeekTarget, SourceContext, Split, SplitKey, Stop};
use crate::{
    Error, ErrorKind, Result, TopicPartition,
    config::Setting,
    record::Position,
    source::{Member, SplitOwner},
};

/// The settings of a source. For a small one, implement [`SimpleSource`](crate::source::SimpleSource).
///
/// The base does the buffering, pausing, watermarks, retries, metrics and snapshots. A connector
/// lists splits and fetches from them.
///
/// # What to use
///
/// The optional methods here and in [`SourceClient`] add seeking, sharing, lag and more. Other
/// needs are met elsewhere:
///
/// | Need | Use | An example is in |
/// |---|---|---|
/// | A connection or an open file for each split | [`CursorReader`](crate::source::CursorReader) | `connector-file` |
/// | One request for many splits | [`SplitReader`] itself | `connector-kafka` |
/// | Millions of records a second, from batches in memory | [`Fetch::push_encoded`] | `connector-kafka` |
/// | A start at the latest record or a time, or a stop that survives a crash | [`Discovery::is_first`], [`Discovery::needs_bounds`], [`Split::with_bound`] | `connector-testing` |
/// | Input that can't be read again, which a stop must not drop | [`Fetch::keep`], [`SourceContext::intake`] | `connector-file` |
/// | A split that gets another name | [`Discovery::replace`] | `connector-file` |
/// | Splits that must wait for others | [`Split::with_parents`] | `connector-kinesis` |
/// | A client that blocks | [`Fetching::own_thread`], or `blocking::offload` for a single call | `connector-file` |
/// | A client that can't pause single splits | [`Fetching::unpausable`] | This crate's test `unpausable` |
/// | Records that are gone before they were read | [`Loss::skip_or_fail`](crate::source::Loss::skip_or_fail) | `connector-kinesis` |
/// | Never reading the job's own output | [`SourceContext::check_not_output`], or `is_output` for a pattern's match | `connector-kafka` |
/// | Keeping unread records at the server between runs | [`SourceContext::job_id`] | `connector-pulsar` |
/// | Settings as text | `Table`, in [`config`](crate::config) | `connector-kinesis` |
/// | Waits and warnings in a client's own retries | [`retry`](crate::retry) | |
///
/// # Flink's names
///
/// | Flink | Here |
/// |---|---|
/// | `SourceSplit` | [`Split`] |
/// | `SplitEnumerator` | [`SourceClient::discover`] lists the splits, and the base keeps their lineage and state |
/// | `SourceReader`, `SourceReaderBase` | The base's one [`SourceReader`](crate::SourceReader) |
/// | `SplitReader`, `RecordsWithSplitIds` | [`SplitReader`], [`Fetch`] |
/// | `pauseOrResumeSplits`, `wakeUp` | [`SplitReader::resume`], [`SplitReader::interrupter`] |
/// | `SplitFetcher`, `SplitFetcherManager` | They are internal, and [`Fetching`] chooses how they run |
#[async_trait]
pub trait Source: Sized + Send + Sync + 'static {
    /// What is stored with a split and never changes, such as a topic's id. Never a secret.
    type Details: Clone + Serialize + DeserializeOwned + Send + Sync + 'static;

    /// A place in a split.
    type Position: Position;

    /// The word for a position in messages, such as `offset` or `line`.
    const POSITION_NAME: &'static str = "position";

    /// The version of the stored form of `Details` and `Position`.
    ///
    /// Both must still read every older form. A snapshot with a newer version is refused.
    const FORMAT_VERSION: u32 = 1;

    /// The system's name, such as `kafka`. It labels metrics, and a restore must find the same.
    fn kind(&self) -> &'static str;

    /// Where the read ends. With `None` it is followed for ever.
    fn stop(&self) -> Option<Stop>;

    /// How often an unbounded read looks for new splits. `None` looks only when a split closes.
    fn discovery_interval(&self) -> Option<Duration> {
        Some(Duration::from_secs(30))
    }

    /// Whether a stored split belongs to these settings. One that doesn't stops a restore, unless
    /// the user allows dropping state.
    fn covers(&self, _split: &Split<Self>) -> bool {
        true
    }

    /// The topic and the partition that `split` stands for, which each record's
    /// [origin](crate::Record::origin) tells. Default: the split's name, and no number.
    fn partition(split: &Split<Self>) -> TopicPartition {
        TopicPartition::new(split.name(), None)
    }

    /// The offset of the record that `position` follows, in a system that counts records.
    fn offset(_position: &Self::Position) -> Option<i64> {
        None
    }

    /// The next record to read from `position`, as an [inspection](crate::checkpoint::inspect) shows
    /// it and a [`SeekTarget`] reads it. Default: after the record that the position follows.
    fn next_position(position: &Self::Position) -> String {
        format!("{}{position}", SeekTarget::AFTER)
    }

    /// Checks the settings and connects. Errors here and in the first discovery aren't retried, so
    /// that a wrong address fails promptly.
    async fn connect(
        self: Arc<Self>,
        context: SourceContext,
    ) -> Result<Box<dyn SourceClient<Self>>>;
}

/// A connected source. Each request that it makes must have a timeout.
#[async_trait]
pub trait SourceClient<S: Source>: Send + Sync + 'static {
    /// Lists the splits: at the start, periodically, and after a split closes.
    async fn discover(&self, discovery: &mut Discovery<S>) -> Result<()>;

    /// Whether the server confirms that stored `splits` are this source's, as by a topic's id.
    ///
    /// It is asked at a restore, about the splits that this source [covers](Source::covers) of a
    /// source whose name the job no longer has. With `true`, this source goes on from their
    /// positions. A name alone is no proof, since another server may have the same one.
    async fn recognizes(&self, _splits: &[Split<S>]) -> Result<bool> {
        Ok(false)
    }

    /// Gives stored `splits` as they stand at `target`, for a [seek](crate::checkpoint::Seek). It
    /// changes nothing on the server, and refuses a position that doesn't exist.
    ///
    /// Of each split that it gives, the details and the position count, and a closed one is read
    /// again. Those that it leaves out stay as they are. The default refuses.
    async fn seek(&self, _splits: &[Split<S>], _target: &SeekTarget) -> Result<Vec<Split<S>>> {
        let message = "this kind of source can't be moved by a seek";
        Err(Error::new(ErrorKind::Config, message))
    }

    /// Makes a reader with no splits. It is made again after one fails with a retryable error.
    async fn reader(&self) -> Result<Box<dyn SplitReader<S>>>;

    /// For a source that copies of a job can [share](crate::Pipeline::share): connects to the server
    /// that decides who owns a split, and doesn't join the group yet. By default sharing is refused.
    ///
    /// It is called once, before any discovery, and isn't retried. Then [`commit`](Self::commit) is
    /// never called, since the owner stores the positions.
    async fn owner(&self, _member: Member) -> Result<Box<dyn SplitOwner<S>>> {
        let message = format!(
            "this source has no server that could divide its splits among copies of a job: in \
             place of {}, use checkpoints and {} to have one copy take over from another",
            Setting::new("share"),
            Setting::new("standby")
        );
        Err(Error::new(ErrorKind::Config, message))
    }

    /// How readers are run.
    fn fetching(&self) -> Fetching {
        Fetching::default()
    }

    /// Whether [`lag`](Self::lag) is called, and how often.
    fn lag_survey(&self) -> LagSurvey {
        LagSurvey::None
    }

    /// What the server has after the position of each of `splits`, in their order.
    ///
    /// It is called only where metrics are recorded, for splits whose fetches have brought no such
    /// news, as while they are held or the sink is stalled. Calls never overlap. A failure is ignored.
    async fn lag(&self, splits: &[Split<S>]) -> Result<Vec<Lag>> {
        Ok(vec![Lag::Unknown; splits.len()])
    }

    /// Deletes what this client keeps on the server under the [job's id](SourceContext::job_id),
    /// since the job's checkpoints have been discarded. A failure is logged.
    async fn release(&self) -> Result<()> {
        Ok(())
    }

    /// Tells the server the positions of a completed checkpoint.
    ///
    /// Calls never overlap or go back, and some checkpoints may be left out. A failure is logged.
    async fn commit(&self, _splits: &[Split<S>]) -> Result<()> {
        Ok(())
    }

    /// Gives back what this client has set up on the server for reading, when a reader is closed.
    ///
    /// It has ten seconds, and a failure is logged. It isn't called for a reader that is dropped,
    /// nor for a client that only discovers.
    async fn close(&self) -> Result<()> {
        Ok(())
    }
}

/// Fetches from any number of splits. With one cursor per split, use
/// [`CursorReader`](crate::source::CursorReader).
///
/// A split is paused except while the reader holds a [`Fetch`] for it, and it holds at most one per
/// split. So the base decides what is fetched and how much, and a pause costs nothing.
#[async_trait]
pub trait SplitReader<S: Source>: Send + 'static {
    /// Adds a paused split, to be read from its position. Don't wait for a server here.
    fn add(&mut self, key: SplitKey, split: Split<S>) -> Result<()>;

    /// Forgets a split and its unanswered fetch. The same split may come back under a new key, at
    /// an earlier position.
    fn remove(&mut self, key: SplitKey);

    /// Resumes a split until `fetch` is handed back.
    fn resume(&mut self, fetch: Fetch<S::Position>);

    /// Waits until some fetches can be answered, and hands them back.
    ///
    /// Answer as soon as there are records. Answer a split that has none as
    /// [`CaughtUp`](crate::source::FetchStatus::CaughtUp) about every [`SourceContext::max_wait`].
    ///
    /// **This must be cancel-safe:** the future is dropped whenever a command arrives, so keep
    /// work in progress in `self`. After a retryable error the base drops this reader, backs off,
    /// and adds the splits to a new one. To fail one split alone, use [`Fetch::fail`].
    async fn fetch(&mut self) -> Result<Vec<Fetch<S::Position>>>;

    /// For a reader whose `fetch` blocks its own thread: a waker that makes the current call, or
    /// else the next, return early with whatever it has.
    fn interrupter(&self) -> Option<Waker> {
        None
    }
}

/// How a source's readers are run. The default is one reader for all splits, on a Tokio task.
#[derive(Debug, Clone, Copy, Default)]
pub struct Fetching {
    per_split: bool,
    own_thread: bool,
    unpausable: bool,
}

impl Fetching {
    /// Makes one reader for each split.
    #[must_use]
    pub fn per_split(mut self) -> Self {
        self.per_split = true;
        self
    }

    /// Gives each reader its own thread, on which `fetch` may block.
    #[must_use]
    pub fn own_thread(mut self) -> Self {
        self.own_thread = true;
        self
    }

    /// Declares that the reader can't pause single splits, and answers with fetches of its own
    /// making. It is never asked to [`resume`](SplitReader::resume), and is fetched from only while
    /// fewer than two of its calls' records wait to be handed out. Aligning such a source needs
    /// [`allow_unaligned_source_splits`](crate::source::ReaderBuilder::allow_unaligned_source_splits).
    #[must_use]
    pub fn unpausable(mut self) -> Self {
        self.unpausable = true;
        self
    }

    pub(crate) fn is_per_split(self) -> bool {
        self.per_split
    }

    pub(crate) fn has_own_thread(self) -> bool {
        self.own_thread
    }

    pub(crate) fn can_pause(self) -> bool {
        !self.unpausable
    }

    /// The way to run a reader that stands for readers of both kinds.
    pub(crate) fn union(self, other: Self) -> Self {
        Self {
            per_split: self.per_split || other.per_split,
            own_thread: self.own_thread || other.own_thread,
            unpausable: self.unpausable || other.unpausable,
        }
    }
}
