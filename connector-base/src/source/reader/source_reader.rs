//! The reader that users poll.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt, mem,
    pin::Pin,
    task::{Context, Poll, Waker},
};

use tokio::runtime::Handle;

use super::{ReaderBuilder, meters::Meters, watchdog::Watchdog};
use crate::{
    Error, ErrorKind, Result, SplitId, Timestamp,
    host::{
        AlignmentLimit, AlignmentReport, Hold, Membership, SplitState,
        sharing::{GroupReader, Peers},
    },
    source::{
        discover::{Clients, Committer, Holdings, SplitChanges, SplitEnumerator},
        erased::NamedSource,
        fetch::Fetchers,
        schedule::{Batch, ReaderStatus, Scheduler},
        split::{RunState, Snapshot, SourceState},
    },
};

/// Reads one or more sources as one stream of records and watermarks.
///
/// One owner polls it, and takes snapshots between batches, so there is no lock. It is also a
/// [`Stream`](futures::Stream) of batches. Dropping it stops all its work promptly.
///
/// ```no_run
/// # async fn read(source: connector_base::source::AnySource) -> connector_base::Result<()> {
/// use connector_base::{Event, SourceReader, Watermarks};
/// use std::time::Duration;
///
/// let watermarks = Watermarks::monotonic().max_drift(Duration::from_secs(30));
/// let mut reader = SourceReader::builder().source("orders", source, watermarks).open().await?;
/// while let Some(batch) = reader.next().await? {
///     for event in batch {
///         if let Event::Record(record) = event {
///             println!("{:?}", record.value());
///         }
///     }
/// }
/// # Ok(()) }
/// ```
///
/// At the `debug` level, `connector_base::source` logs each split that is found, starts, goes idle,
/// wakes, ends or closes, each back-off, and each buffer or fetch that is dropped for want of
/// memory.
pub struct SourceReader {
    /// Each source's name and stored settings. Its index here is its number in the scheduler.
    sources: Vec<(String, SourceState)>,
    fetchers: Fetchers,
    scheduler: Scheduler,
    /// `None` when the host assigns the splits.
    enumerator: Option<SplitEnumerator>,
    membership: Option<Membership>,
    committer: Committer,
    holdings: Holdings,
    meters: Meters,
    watchdog: Watchdog,
    batch_size: usize,
    run: RunState,
    /// Whether more splits may come, so that having none isn't the end of input.
    expects_splits: bool,
    /// The splits that the user has paused, known yet or not.
    paused: BTreeSet<SplitId>,
    /// Whether fetchers have just been woken, and may be waiting for this thread.
    should_yield: bool,
    /// It is woken when a call other than a poll may have let the reader go on. A call that changes
    /// nothing must not wake it, or a host that repeats that call at every poll would spin.
    waker: Option<Waker>,
    failed: Option<Error>,
    /// Whether the reader, as a stream, has given its error and so has ended.
    has_stream_ended: bool,
}

/// What a [`ReaderBuilder`] makes a reader from.
pub(super) struct Parts<'a> {
    pub(super) sources: &'a [NamedSource],
    pub(super) scheduler: Scheduler,
    pub(super) fetchers: Fetchers,
    pub(super) enumerator: Option<SplitEnumerator>,
    pub(super) membership: Option<Membership>,
    pub(super) clients: Clients,
    pub(super) runtime: Handle,
    pub(super) batch_size: usize,
    pub(super) run: RunState,
}

impl SourceReader {
    pub(super) fn new(parts: Parts<'_>) -> Result<Self> {
        let stored = |named: &NamedSource| (named.name.to_string(), SourceState::of(&named.source));
        let mut reader = Self {
            sources: parts.sources.iter().map(stored).collect(),
            fetchers: parts.fetchers,
            scheduler: parts.scheduler,
            enumerator: parts.enumerator,
            membership: parts.membership,
            meters: Meters::new(parts.sources, &parts.clients, &parts.runtime),
            committer: Committer::new(parts.clients.clone()),
            holdings: Holdings::new(parts.clients),
            watchdog: Watchdog::new(&parts.runtime),
            batch_size: parts.batch_size,
            run: parts.run,
            expects_splits: true,
            paused: BTreeSet::new(),
            should_yield: false,
            waker: None,
            failed: None,
            has_stream_ended: false,
        };
        if let Some(enumerator) = &mut reader.enumerator {
            let first_splits = enumerator.take_changes();
            reader.apply(first_splits)?;
        }
        Ok(reader)
    }

    /// Starts on a reader's settings.
    pub fn builder() -> ReaderBuilder {
        ReaderBuilder::new()
    }

    /// The next batch, or `None` at the end of input. Cancel-safe.
    ///
    /// After an error every call gives the same error, and [`snapshot`](Self::snapshot) still works.
    pub async fn next(&mut self) -> Result<Option<Batch>> {
        std::future::poll_fn(|cx| self.poll_next(cx)).await
    }

    /// [`next`](Self::next) for any waker, inside Tokio or not.
    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Batch>>> {
        if let Some(error) = &self.failed {
            return Poll::Ready(Err(error.clone()));
        }
        if self.run.completed {
            return Poll::Ready(Ok(None));
        }
        if mem::take(&mut self.should_yield) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        if let Err(error) = self.take_in(cx) {
            self.failed = Some(error.clone());
            return Poll::Ready(Err(error));
        }
        let batch = self.scheduler.fill(self.batch_size);
        self.meters.update(&mut self.scheduler);
        match self.follow_up(cx, &batch) {
            Ok(has_woken_fetchers) => self.should_yield = has_woken_fetchers && batch.has_events(),
            Err(error) => self.failed = Some(error),
        }
        // The positions already cover the batch, so it is handed out ahead of any error.
        if batch.has_events() {
            return Poll::Ready(Ok(Some(batch)));
        }
        if let Some(error) = &self.failed {
            return Poll::Ready(Err(error.clone()));
        }
        if !self.expects_splits && self.scheduler.is_empty() {
            tracing::debug!("every split has finished, so the input ends");
            self.run.completed = true;
            self.meters.publish(&mut self.scheduler);
            return Poll::Ready(Ok(None));
        }
        self.waker = Some(cx.waker().clone());
        Poll::Pending
    }

    /// For a clean stop: the next batch of the records that can't be read again, such as those
    /// taken from a pipe, or `None` when all are out. Most sources have none. Cancel-safe.
    ///
    /// The first call ends the taking of such input for good. The batches have no watermarks, and
    /// are not held to the drift. Resume any paused split first.
    pub async fn drain(&mut self) -> Result<Option<Batch>> {
        std::future::poll_fn(|cx| self.poll_drain(cx)).await
    }

    /// [`drain`](Self::drain) for any waker.
    pub fn poll_drain(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Batch>>> {
        let draining = self.fetchers.stop_intakes();
        if draining.is_empty() {
            return Poll::Ready(Ok(None));
        }
        if self.failed.is_none() {
            self.failed = self.take_in(cx).err();
        }
        let batch = self.scheduler.drain(&draining, self.batch_size);
        self.meters.update(&mut self.scheduler);
        if batch.has_events() {
            return Poll::Ready(Ok(Some(batch)));
        }
        if self.failed.is_none() {
            self.failed = self.scheduler.take_failure();
        }
        if let Some(error) = &self.failed {
            return Poll::Ready(Err(error.clone()));
        }
        if self.fetchers.may_hold_input() {
            self.request()?;
            return Poll::Pending;
        }
        // An intake closes during a fetch, whose answer may still be on its way.
        if self.scheduler.awaits_delivery(&draining) {
            return Poll::Pending;
        }
        Poll::Ready(Ok(None))
    }

    /// Takes in what fetchers, discovery and the group have brought, and waits for more of each.
    fn take_in(&mut self, cx: &mut Context<'_>) -> Result<()> {
        self.fetchers.receive(cx, &mut self.scheduler)?;
        self.discover(cx)?;
        self.align_with_group(Some(cx.waker()))
    }

    /// Acts on what a batch has changed, and says whether that woke a fetcher.
    fn follow_up(&mut self, cx: &mut Context<'_>, batch: &Batch) -> Result<bool> {
        if let Some(error) = self.scheduler.take_failure() {
            return Err(error);
        }
        let is_blocked = batch.records().is_empty();
        self.watchdog
            .poll(cx, &mut self.scheduler, &mut self.meters, is_blocked)?;
        // Others in the group go on while this batch is being processed.
        if batch.has_events() {
            self.align_with_group(None)?;
        }
        self.request()
    }

    /// Asks for more records, and says whether that woke a fetcher.
    fn request(&mut self) -> Result<bool> {
        self.scheduler.plan_fetches()?;
        self.fetchers.send(&mut self.scheduler)
    }

    /// Tells the reader's own enumerator of finished splits, and starts those that it gives out.
    fn discover(&mut self, cx: &mut Context<'_>) -> Result<()> {
        while let Some(enumerator) = &mut self.enumerator {
            for split in self.scheduler.take_finished() {
                enumerator.update(split);
            }
            match enumerator.poll_next(cx)? {
                Poll::Ready(Some(changes)) => self.apply(changes)?,
                Poll::Ready(None) => {
                    self.expects_splits = false;
                    break;
                }
                Poll::Pending => break,
            }
        }
        Ok(())
    }

    fn apply(&mut self, changes: SplitChanges) -> Result<()> {
        for split in &changes.retire {
            self.remove(split)?;
        }
        for split in changes.assign {
            self.add(split)?;
        }
        Ok(())
    }

    fn add(&mut self, split: SplitState) -> Result<()> {
        let mut sources = self.sources.iter();
        let Some(source) = sources.position(|(name, _)| name == split.id.source()) else {
            let error = Error::new(ErrorKind::Config, "this reader has no source of that name");
            return Err(error.in_split(&split.id));
        };
        let is_paused = self.paused.contains(&split.id);
        self.scheduler.add(source, split, is_paused)?;
        self.meters.update(&mut self.scheduler);
        Ok(())
    }

    fn remove(&mut self, split: &SplitId) -> Result<Option<SplitState>> {
        let removed = self.scheduler.remove(split)?;
        self.meters.update(&mut self.scheduler);
        Ok(removed)
    }

    /// Reports to a group in this process and takes its watermark. `waker` is woken when that moves.
    fn align_with_group(&mut self, waker: Option<&Waker>) -> Result<()> {
        if let Some(membership) = &mut self.membership
            && let Some(limit) = membership.exchange(self.scheduler.gate().standing(), waker)?
        {
            self.scheduler.raise_group_watermark(limit.level());
        }
        Ok(())
    }

    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }

    /// The state that covers exactly the batches handed out so far. It does no I/O.
    pub fn snapshot(&mut self) -> Result<Snapshot> {
        self.run.sequence += 1;
        self.run.watermark = self.scheduler.gate().watermark();
        let sources: BTreeMap<_, _> = self.sources.iter().cloned().collect();
        let own = Snapshot::new(self.run, sources, self.scheduler.snapshot()?);
        match &self.enumerator {
            Some(enumerator) => enumerator.snapshot().merge([own]),
            None => Ok(own),
        }
    }

    /// Says that `snapshot` is safely stored, so that the servers can be told in the background.
    ///
    /// This is optional, and a notice older than one already given is ignored.
    pub fn commit(&mut self, snapshot: &Snapshot) {
        self.committer.commit(snapshot);
    }

    /// What the sources keep at their servers for this job. It outlives the reader, so that it can
    /// be released after the job's checkpoints have been discarded.
    pub fn holdings(&self) -> Holdings {
        self.holdings.clone()
    }

    /// Stops handing out a split's records. It still holds the watermark, and doesn't go idle.
    ///
    /// A split that hasn't started yet starts paused.
    pub fn pause(&mut self, split: &SplitId) {
        if self.paused.insert(split.clone()) {
            tracing::debug!(%split, "pausing a split");
        }
        self.scheduler.set_paused(split, true);
    }

    /// Undoes [`pause`](Self::pause).
    pub fn resume(&mut self, split: &SplitId) {
        if self.paused.remove(split) {
            tracing::debug!(%split, "resuming a split");
            self.scheduler.set_paused(split, false);
            self.wake();
        }
    }

    /// Stops all fetching. What is already buffered is still handed out.
    pub fn pause_fetching(&mut self) {
        self.fetchers.set_paused(true);
    }

    /// Undoes [`pause_fetching`](Self::pause_fetching).
    pub fn resume_fetching(&mut self) {
        self.fetchers.set_paused(false);
    }

    /// The reader's progress. It takes time in proportion to the number of splits.
    pub fn status(&self) -> ReaderStatus {
        self.scheduler.status()
    }

    /// After the end of input: the watermark that the last records reached, unless a batch had it.
    /// A later snapshot has it too, so that the next run hands out none below it.
    pub(crate) fn last_watermark(&mut self) -> Option<Timestamp> {
        self.scheduler.last_watermark()
    }

    /// For a host that is waiting for something else: does what a poll would for the metrics.
    pub(crate) fn keep_metrics_current(&mut self, cx: &mut Context<'_>) {
        self.meters.publish_if_overdue(cx, &mut self.scheduler);
    }

    /// Stops fetching, and waits up to ten seconds for the last [`commit`](Self::commit) to reach
    /// the servers. Each source then gives back what it had set up there, such as a Kinesis
    /// consumer. No record is lost without it.
    pub async fn close(mut self) {
        self.meters.publish(&mut self.scheduler);
        drop(self.meters);
        drop(self.fetchers);
        drop(self.enumerator);
        self.committer.close().await;
    }

    /// Like [`close`](Self::close) for a job that has failed, which doesn't wait for a commit.
    pub async fn abandon(self) {
        drop(self.meters);
        drop(self.fetchers);
        drop(self.enumerator);
        self.committer.abandon().await;
    }
}

/// For readers from [`open_assigned`](crate::source::ReaderBuilder::open_assigned).
impl SourceReader {
    /// Starts reading a split, from an enumerator or revoked from another reader.
    pub fn assign(&mut self, split: SplitState) -> Result<()> {
        self.check_hosted()?;
        if self.run.completed {
            let message = "it was assigned to a reader that has delivered the end of input";
            return Err(Error::new(ErrorKind::Closed, message).in_split(&split.id));
        }
        self.add(split.clone())?;
        if let Some(membership) = &mut self.membership {
            membership.arrived(&split);
        }
        self.wake();
        Ok(())
    }

    /// Stops reading a split, and gives its position and watermark, or `None` if it isn't here.
    ///
    /// Pass it to the enumerator's [`update`](crate::source::SplitEnumerator::update), so that a
    /// snapshot has it while it moves. It holds a group in this process until another reader has
    /// it, or the group [retires](crate::watermark::AlignmentGroup::retire) it.
    pub fn revoke(&mut self, split: &SplitId) -> Result<Option<SplitState>> {
        self.check_hosted()?;
        let Some(mut split) = self.remove(split)? else {
            return Ok(None);
        };
        split.moves += 1;
        if let Some(membership) = &self.membership {
            membership.departed(&split);
        }
        self.wake();
        Ok(Some(split))
    }

    /// Forgets a split, and releases its hold on the watermark. An unknown one is ignored.
    pub fn retire(&mut self, split: &SplitId) -> Result<()> {
        self.check_hosted()?;
        if self.remove(split)?.is_some() {
            self.wake();
        }
        Ok(())
    }

    /// The splits that have finished since the last call, for the enumerator's
    /// [`update`](crate::source::SplitEnumerator::update). Call it after every poll, pending or not.
    ///
    /// A closed split holds the watermark for its children until it is [retired](Self::retire).
    pub fn take_finished(&mut self) -> Vec<SplitState> {
        if self.enumerator.is_some() {
            return Vec::new();
        }
        self.scheduler.take_finished()
    }

    /// Lets the reader deliver the end of input once its splits have finished.
    pub fn no_more_splits(&mut self) {
        if self.enumerator.is_none() && mem::take(&mut self.expects_splits) {
            self.wake();
        }
    }

    fn check_hosted(&self) -> Result<()> {
        if self.enumerator.is_none() {
            return Ok(());
        }
        let message =
            "this reader finds its own splits; open it with `open_assigned` to assign them";
        Err(Error::new(ErrorKind::Config, message))
    }
}

/// For members of a [`remote_group`](crate::source::ReaderBuilder::remote_group).
impl SourceReader {
    /// What the group should know now, or `None` outside a group. Ask after every poll, pending or
    /// not. A report equal to the last needn't be sent again.
    pub fn alignment_report(&mut self) -> Option<AlignmentReport> {
        let membership = self.membership.as_mut()?;
        if !membership.is_remote() {
            return None;
        }
        Some(membership.report(self.scheduler.gate().standing()).clone())
    }

    /// Takes in this reader's [limit](crate::watermark::AlignmentGroup::limit).
    pub fn set_alignment_limit(&mut self, limit: AlignmentLimit) {
        let Some(membership) = &mut self.membership else {
            return;
        };
        let must_report = membership.acknowledge(&limit);
        let has_risen = self.scheduler.raise_group_watermark(limit.level());
        if must_report || has_risen {
            self.wake();
        }
    }
}

impl GroupReader for SourceReader {
    fn start(&mut self, split: SplitState) -> Result<()> {
        self.assign(split)
    }

    fn stop(&mut self, split: &SplitId) -> Result<Option<SplitState>> {
        self.revoke(split)
    }

    fn take_finished(&mut self) -> Vec<SplitState> {
        self.scheduler.take_finished()
    }

    fn progress(&self) -> Result<Vec<(SplitState, bool)>> {
        self.scheduler.progress()
    }

    fn hold(&self) -> Hold {
        self.scheduler.gate().standing().hold
    }

    fn waits_for_peers(&self) -> bool {
        self.scheduler.gate().waits_for_group()
    }

    fn set_peers(&mut self, peers: Peers) {
        self.scheduler.set_peers(peers);
        self.wake();
    }

    fn end_input(&mut self) {
        self.no_more_splits();
    }
}

impl futures::Stream for SourceReader {
    type Item = Result<Batch>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Batch>>> {
        let reader = self.get_mut();
        if reader.has_stream_ended {
            return Poll::Ready(None);
        }
        let next = std::task::ready!(SourceReader::poll_next(reader, cx));
        reader.has_stream_ended = next.is_err();
        Poll::Ready(next.transpose())
    }
}

impl fmt::Debug for SourceReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SourceReader").field(&self.status()).finish()
    }
}
