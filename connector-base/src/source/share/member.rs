//! Feeds a [`Participant`] from the connector, and does what it decides.

use std::{
    convert::Infallible,
    mem,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures::FutureExt;
use tokio::{
    runtime::Handle,
    time::{Instant, Sleep},
};
use tokio_util::sync::CancellationToken;

use super::{
    Assignment, Member, Sharing,
    commit::RowCommit,
    erased::{AnyOwner, Transaction, in_time},
};
use crate::{
    Result, SplitId,
    host::sharing::{Change, ListRequest, Participant, ReadRequest, RowsRead, Survey, Terms},
    runtime::{
        retry::{Retry, WarningRate},
        task::Task,
    },
    source::{
        SourceReader,
        erased::{AnyClient, Known, Listing, NamedSource},
        fetch::Clock,
    },
    time::Level,
};

const LEAVE_TIMEOUT: Duration = Duration::from_secs(10);
/// A membership that has been kept this long has recovered from the faults before it.
const STEADY_MEMBERSHIP: Duration = Duration::from_secs(60);
/// How often a new group that can't begin says so.
const FOUNDING_WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// What a reader's builder makes a [`GroupMember`] from.
pub(crate) struct Joining {
    pub(crate) sharing: Sharing,
    pub(crate) source: NamedSource,
    pub(crate) client: AnyClient,
    pub(crate) runtime: Handle,
    pub(crate) clock: Clock,
    pub(crate) retry_deadline: Option<Duration>,
    pub(crate) is_transactional: bool,
}

/// Makes another reader on the same connection, after an aborted transaction.
pub(crate) type Reopen = Box<dyn Fn() -> Result<SourceReader> + Send + Sync>;

/// The survey under way.
enum Surveying {
    Listing(Task<Listing>),
    Reading(Task<RowsRead>),
}

/// A job's place in its group. It outlives the job's readers, and dropping it is like a crash.
pub(crate) struct GroupMember {
    participant: Participant,
    sharing: Sharing,
    source: NamedSource,
    client: AnyClient,
    owner: AnyOwner,
    assignment: Assignment,
    runtime: Handle,
    clock: Clock,
    retry_deadline: Option<Duration>,
    has_joined: bool,
    /// The task that keeps the membership, from the join until it fails.
    membership: Option<Task<Infallible>>,
    survey: Option<Surveying>,
    commit: Option<Task<()>>,
    is_commit_due: bool,
    timer: Pin<Box<Sleep>>,
    listing_retry: Retry,
    read_retry: Retry,
    warnings: WarningRate,
    founding_warnings: WarningRate,
    ending: CancellationToken,
}

impl GroupMember {
    /// Reads the rows and lists the splits, and doesn't join yet. Nothing is retried, so a wrong
    /// address fails promptly.
    pub(crate) async fn open(joining: Joining, reader: &mut SourceReader) -> Result<Self> {
        let Joining {
            sharing,
            source,
            client,
            runtime,
            clock,
            retry_deadline,
            is_transactional,
        } = joining;
        let member = Member::new(
            sharing.group.clone(),
            sharing.member.clone(),
            sharing.interval,
        );
        let assignment = member.assignment().clone();
        let asked = client.clone();
        let owner = Task::spawn(&runtime, async move { asked.owner(member).await }).await?;
        let terms = Terms {
            member: sharing.member.clone(),
            interval: sharing.interval,
            pace: owner.pace(),
            rewrite_after: owner.rewrite_after(),
            listing_interval: source.source.discovery_interval(),
            drift: source.watermarks.drift(),
            is_bounded: source.source.stop().is_some(),
            is_transactional,
        };
        let now = Instant::now();
        // A new group is given one interval to begin in before the first warning.
        let mut founding_warnings = WarningRate::every(FOUNDING_WARNING_INTERVAL);
        founding_warnings.allows(now);
        let mut member = Self {
            participant: Participant::new(terms, now),
            sharing,
            source,
            client,
            owner,
            assignment,
            runtime,
            clock,
            retry_deadline,
            has_joined: false,
            membership: None,
            survey: None,
            commit: None,
            is_commit_due: false,
            timer: Box::pin(tokio::time::sleep_until(now)),
            listing_retry: Retry::default(),
            read_retry: Retry::default(),
            warnings: WarningRate::default(),
            founding_warnings,
            ending: CancellationToken::new(),
        };
        let request = member.participant.begin_read(now);
        let reading = member.read(request);
        let rows = reading.await?;
        member.take_rows(Instant::now(), rows);
        let request = member.participant.begin_listing();
        let listing = member.list(request);
        let Listing { listed, retired } = listing.await?;
        let participant = &mut member.participant;
        participant.take_listing(Instant::now(), listed, &retired, reader)?;
        Ok(member)
    }

    /// How often positions are stored, at the least.
    pub(crate) fn interval(&self) -> Duration {
        self.sharing.interval
    }

    /// Refuses a transaction in which the rows can't be written.
    pub(crate) fn check_transaction(&self, transaction: Transaction) -> Task<()> {
        let owner = self.owner.clone();
        Task::spawn(&self.runtime, async move {
            owner.check_transaction(&transaction).await
        })
    }

    /// Joins the group, unless it has.
    pub(crate) fn join(&mut self) {
        if !mem::replace(&mut self.has_joined, true) {
            tracing::info!(
                "joining the group {:?} as {:?}",
                self.sharing.group,
                self.sharing.member
            );
            let keeping = keep_membership(self.owner.clone());
            self.membership = Some(Task::spawn(&self.runtime, keeping));
        }
    }

    /// Does the work that is ready. Call it before each poll of `reader`, and again after one that
    /// is pending, since the reader may then be held.
    pub(crate) fn poll(&mut self, reader: &mut SourceReader, cx: &mut Context<'_>) -> Result<()> {
        let now = Instant::now();
        let taken = self.take_in(now, reader, cx);
        self.announce_changes();
        taken?;
        if let Some(survey) = self.participant.next_survey(now) {
            self.survey = Some(match survey {
                Survey::List(request) => Surveying::Listing(self.list(request)),
                Survey::Read(request) => Surveying::Reading(self.read(request)),
            });
            // The next poll registers for its answer.
            cx.waker().wake_by_ref();
        }
        let was_due = mem::replace(&mut self.is_commit_due, self.participant.is_commit_due(now));
        if self.is_commit_due && !was_due {
            cx.waker().wake_by_ref();
        }
        if let Some(time) = self.participant.next_wake(now) {
            if self.timer.deadline() != time {
                self.timer.as_mut().reset(time);
            }
            if self.timer.poll_unpin(cx).is_ready() {
                cx.waker().wake_by_ref();
            }
        }
        Ok(())
    }

    fn take_in(
        &mut self,
        now: Instant,
        reader: &mut SourceReader,
        cx: &mut Context<'_>,
    ) -> Result<()> {
        if let Some(membership) = &mut self.membership
            && let Poll::Ready(Err(error)) = membership.poll_unpin(cx)
        {
            self.membership = None;
            return Err(error);
        }
        let mut is_stored = false;
        if let Some(commit) = &mut self.commit
            && let Poll::Ready(written) = commit.poll_unpin(cx)
        {
            self.commit = None;
            written?;
            is_stored = true;
        }
        // The grants are taken after the commit's answer, so they show each loss that it met with.
        if let Some(grants) = self.assignment.take_grants(cx) {
            self.participant.set_grants(grants, reader)?;
        }
        if is_stored {
            self.participant.stored(now);
        }
        self.poll_survey(now, reader, cx)?;
        self.participant.advance(now, reader)
    }

    fn poll_survey(
        &mut self,
        now: Instant,
        reader: &mut SourceReader,
        cx: &mut Context<'_>,
    ) -> Result<()> {
        let (error, retry, what) = match &mut self.survey {
            None => return Ok(()),
            Some(Surveying::Listing(task)) => match task.poll_unpin(cx) {
                Poll::Pending => return Ok(()),
                Poll::Ready(Ok(Listing { listed, retired })) => {
                    self.survey = None;
                    self.listing_retry.succeeded();
                    return self.participant.take_listing(now, listed, &retired, reader);
                }
                Poll::Ready(Err(error)) => (error, &mut self.listing_retry, "listing the splits"),
            },
            Some(Surveying::Reading(task)) => match task.poll_unpin(cx) {
                Poll::Pending => return Ok(()),
                Poll::Ready(Ok(rows)) => {
                    self.survey = None;
                    self.read_retry.succeeded();
                    self.take_rows(now, rows);
                    return Ok(());
                }
                Poll::Ready(Err(error)) => (error, &mut self.read_retry, "reading the positions"),
            },
        };
        self.survey = None;
        let delay = retry.delay(&error, now, self.retry_deadline)?;
        if self.warnings.allows(now) {
            let group = &self.sharing.group;
            tracing::warn!("{what} of the group {group:?} failed, and will be retried: {error:#}");
        }
        self.participant.survey_failed(now + delay);
        Ok(())
    }

    fn list(&self, request: ListRequest) -> Task<Listing> {
        let client = self.client.clone();
        let known = Known {
            is_first: request.is_first,
            needs_bounds: request.needs_bounds,
            splits: request.known,
        };
        Task::spawn(&self.runtime, async move {
            in_time("listing the splits", client.discover(known)).await
        })
    }

    fn read(&self, request: ReadRequest) -> Task<RowsRead> {
        let owner = self.owner.clone();
        Task::spawn(&self.runtime, async move {
            in_time("reading the group's positions", owner.read(request)).await
        })
    }

    fn take_rows(&mut self, now: Instant, mut read: RowsRead) {
        let horizon = Level::from(Some(self.source.watermarks.horizon(self.clock.now())));
        for note in read.rows.iter_mut().filter_map(|row| row.note.as_mut()) {
            note.discard_watermark_past(horizon);
        }
        self.participant.take_rows(now, read);
        if let Some(split) = self.participant.awaited()
            && self.founding_warnings.allows(now)
        {
            tracing::warn!(
                "the new group {:?} reads nothing until every split has a stored start, and no \
                 member has stored one for {split}; check that all members read the same source",
                self.sharing.group
            );
        }
    }

    /// Runs the hooks, and only then lets the connector acknowledge what was released.
    fn announce_changes(&mut self) {
        let changes = self.participant.take_changes();
        let is_alike =
            |one: &Change, other: &Change| mem::discriminant(one) == mem::discriminant(other);
        for alike in changes.chunk_by(is_alike) {
            self.announce(alike);
            for change in alike {
                if let Change::Released(name, number) = change {
                    self.assignment.release(name, *number);
                }
            }
        }
    }

    /// Logs changes of one kind, and runs the hook for them.
    fn announce(&mut self, changes: &[Change]) {
        let names: Vec<&str> = changes.iter().map(Change::split).collect();
        let sharing = &mut self.sharing;
        let hook = match changes.first() {
            None => return,
            Some(Change::Assigned(_)) => {
                tracing::info!("the group has assigned {names:?} to this member");
                &mut sharing.on_assigned
            }
            Some(Change::Released(..)) => {
                tracing::info!("handing {names:?} back to the group");
                &mut sharing.on_revoked
            }
            Some(Change::Lost(_)) => {
                tracing::warn!(
                    "this member has lost {names:?}, which go on from their stored positions"
                );
                &mut sharing.on_lost
            }
        };
        if let Some(hook) = hook {
            let source: &Arc<str> = &self.source.name;
            let splits: Vec<_> = names
                .iter()
                .map(|name| SplitId::new(source.clone(), *name))
                .collect();
            hook(&splits);
        }
    }

    /// Whether the job should flush its outputs and [`cut`](Self::cut).
    pub(crate) fn is_commit_due(&self) -> bool {
        self.is_commit_due
    }

    /// The rows that cover all that `reader` has handed out. The work that writes them must go to
    /// [`watch_commit`](Self::watch_commit).
    pub(crate) fn cut(&mut self, reader: &SourceReader) -> Result<RowCommit> {
        self.is_commit_due = false;
        if self.ending.is_cancelled() {
            self.participant.prepare_to_leave();
        }
        let updates = self.participant.cut(Instant::now(), reader)?;
        tracing::debug!(rows = updates.len(), "committing the member's rows");
        Ok(RowCommit {
            owner: self.owner.clone(),
            updates,
            retry_deadline: self.retry_deadline,
            ending: self.ending.clone(),
        })
    }

    pub(crate) fn watch_commit(&mut self, work: impl Future<Output = Result<()>> + Send + 'static) {
        self.commit = Some(Task::spawn(&self.runtime, work));
    }

    pub(crate) fn is_committing(&self) -> bool {
        self.commit.is_some()
    }

    /// Says that the job is ending, so that it doesn't wait for ever to store its rows.
    pub(crate) fn begin_to_end(&self) {
        self.ending.cancel();
    }

    /// Forgets what the last reader handed out, so that the next starts from the rows.
    pub(crate) fn restart(&mut self) {
        self.survey = None;
        self.commit = None;
        self.is_commit_due = false;
        self.participant.restart();
    }

    /// Stops all work, and runs the last hook. `is_stored` says that the rows cover all that was read.
    pub(crate) fn stop(&mut self, is_stored: bool) {
        self.survey = None;
        self.commit = None;
        let mut changes = Vec::new();
        for name in self.participant.splits().cloned() {
            changes.push(if is_stored {
                Change::Released(name, 0)
            } else {
                Change::Lost(name)
            });
        }
        self.announce(&changes);
    }

    /// Leaves the group, after [`stop`](Self::stop). Without it, the others wait for the session to end.
    pub(crate) async fn leave(self) {
        if !self.has_joined {
            return;
        }
        if let Some(membership) = self.membership {
            membership.stop().await;
        }
        let owner = self.owner;
        let leaving = Task::spawn(&self.runtime, async move { owner.leave().await });
        let consequence = "the others take over once this member's session has ended";
        match tokio::time::timeout(LEAVE_TIMEOUT, leaving).await {
            Ok(Ok(())) => tracing::debug!("this member has left its group"),
            Ok(Err(error)) => {
                tracing::warn!("leaving the group failed, so {consequence}: {error:#}")
            }
            Err(_) => tracing::warn!("leaving the group timed out, so {consequence}"),
        }
    }
}

/// It has no retry deadline of its own, since the reads of the same server have.
async fn keep_membership(owner: AnyOwner) -> Result<Infallible> {
    let mut retry = Retry::default();
    let mut warnings = WarningRate::default();
    loop {
        let began = Instant::now();
        let Err(error) = owner.run().await;
        let now = Instant::now();
        if now - began >= STEADY_MEMBERSHIP {
            retry.succeeded();
        }
        let delay = retry.delay(&error, now, None)?;
        if warnings.allows(now) {
            tracing::warn!("keeping the group's membership failed, and will be retried: {error:#}");
        }
        tokio::time::sleep(delay).await;
    }
}
