//! What goes on whatever the job is waiting for: signals, reports of progress, and checkpoints that
//! are due or being stored.

use std::{
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use tokio::{sync::oneshot, time::Sleep};

use super::{Progress, observers::Observers, progress::Counts, settings::OnProgress};
use crate::{
    Error, ErrorKind, Result, SourceReader,
    checkpoint::{CheckpointOutcome, Committing, CompletedCheckpoint},
    health,
    pipeline::steps::{Gate, Input},
    source::GroupMember,
};

pub(super) type SavepointReply = oneshot::Sender<Result<CompletedCheckpoint>>;

/// The part of a job that mail can reach.
pub(super) struct ControlState {
    /// There is none between a failure and the restore that follows it.
    input: Option<Input>,
    /// A shared job's place in its group, from its first start to its end.
    member: Option<GroupMember>,
    counts: Counts,
    has_checkpoints: bool,
    checkpoint: Phase,
    /// Those who wait for the next checkpoint to be made a savepoint.
    savepoints: Vec<SavepointReply>,
    shutdown: Vec<BoxFuture<'static, ()>>,
    /// Ready if another copy takes over while the outputs are open.
    fenced: Option<BoxFuture<'static, Error>>,
    is_stopping: bool,
    is_cancelled: bool,
    reporter: Option<Reporter>,
    observers: Observers,
}

/// Where the job stands in its round of checkpoints.
enum Phase {
    /// The job itself is starting, or is preparing a checkpoint.
    Busy,
    /// A checkpoint is being stored and committed, while records flow.
    Committing(Committing),
    /// The interval is running.
    Waiting(BoxFuture<'static, ()>),
    Due,
}

struct Reporter {
    interval: Duration,
    report: OnProgress,
    timer: Pin<Box<Sleep>>,
}

impl ControlState {
    pub(super) fn new(
        counts: Counts,
        has_checkpoints: bool,
        shutdown: Vec<BoxFuture<'static, ()>>,
        on_progress: Option<(Duration, OnProgress)>,
        observers: Observers,
    ) -> Self {
        let reporter = on_progress.map(|(interval, report)| Reporter {
            interval,
            report,
            timer: Box::pin(tokio::time::sleep(interval)),
        });
        Self {
            input: None,
            member: None,
            counts,
            has_checkpoints,
            checkpoint: Phase::Busy,
            savepoints: Vec::new(),
            shutdown,
            fenced: None,
            is_stopping: false,
            is_cancelled: false,
            reporter,
            observers,
        }
    }

    pub(super) fn counts(&mut self) -> &mut Counts {
        &mut self.counts
    }

    pub(super) fn stop(&mut self) {
        tracing::debug!("the job is asked to flush, take a last checkpoint and stop");
        self.is_stopping = true;
        self.begin_to_end();
        self.observers.set_phase(health::Phase::Stopping);
    }

    pub(super) fn observers(&self) -> &Observers {
        &self.observers
    }

    /// Reports what the job is doing, unless it is stopping.
    pub(super) fn report(&self, phase: health::Phase) {
        if !self.is_stopping {
            self.observers.set_phase(phase);
        }
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.is_stopping
    }

    pub(super) fn cancel(&mut self) {
        tracing::debug!("the job is asked to stop at once");
        self.is_cancelled = true;
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.is_cancelled
    }

    pub(super) fn ask_for_savepoint(&mut self, reply: SavepointReply) {
        if self.has_checkpoints {
            self.savepoints.retain(|waiting| !waiting.is_closed());
            self.savepoints.push(reply);
        } else {
            let message = "a savepoint needs a pipeline with checkpoints";
            // Whoever asked may have stopped waiting.
            let _ = reply.send(Err(Error::new(ErrorKind::Config, message)));
        }
    }

    pub(super) fn open(&mut self, input: Input) {
        debug_assert!(self.input.is_none(), "a job has one reader at a time");
        self.input = Some(input);
    }

    pub(super) fn set_member(&mut self, member: GroupMember) {
        self.member = Some(member);
    }

    pub(super) fn take_member(&mut self) -> Option<GroupMember> {
        self.member.take()
    }

    pub(super) fn is_shared(&self) -> bool {
        self.member.is_some()
    }

    /// The member of a shared job that is running, and its reader.
    pub(super) fn member(&mut self) -> (&mut GroupMember, &mut SourceReader) {
        let member = self.member.as_mut().expect("the job is shared");
        let input = self.input.as_mut().expect("the job has opened its reader");
        (member, input.reader())
    }

    /// Has a shared job wait only so long for its rows to be stored.
    pub(super) fn begin_to_end(&self) {
        if let Some(member) = &self.member {
            member.begin_to_end();
        }
    }

    /// Does a shared job's part in its group.
    pub(super) fn poll_member(&mut self, cx: &mut Context<'_>) -> Result<()> {
        match (&mut self.member, &mut self.input) {
            (Some(member), Some(input)) => member.poll(input.reader(), cx),
            _ => Ok(()),
        }
    }

    /// Has the job's waits fail with the error that `fenced` gives.
    pub(super) fn watch_fence(&mut self, fenced: BoxFuture<'static, Error>) {
        self.fenced = Some(fenced);
    }

    /// The input, with its gate shut if the steps should drain for a checkpoint or a stop.
    pub(super) fn input(&mut self) -> &mut Input {
        let wants_checkpoint = match self.checkpoint {
            Phase::Due => true,
            Phase::Waiting(_) => !self.savepoints.is_empty(),
            Phase::Busy | Phase::Committing(_) => false,
        };
        let wants_commit = self.member.as_ref().is_some_and(GroupMember::is_commit_due);
        let gate = if self.is_stopping {
            Gate::Stopping
        } else if wants_checkpoint || wants_commit {
            Gate::Shut
        } else {
            Gate::Open
        };
        let input = self.input.as_mut().expect("the job has opened its reader");
        input.set_gate(gate);
        input
    }

    /// Takes the reader out, and keeps its counts.
    pub(super) fn close(&mut self) -> Option<SourceReader> {
        self.checkpoint = Phase::Busy;
        self.fenced = None;
        if let Some(member) = &mut self.member {
            member.restart();
        }
        let reader = self.input.take()?.into_reader();
        self.counts.add_reader(&reader.status());
        Some(reader)
    }

    /// Notes that the job prepares a checkpoint, and gives those who want it as a savepoint.
    pub(super) fn begin_checkpoint(&mut self) -> Vec<SavepointReply> {
        debug_assert!(!self.is_committing(), "checkpoints are taken one at a time");
        self.checkpoint = Phase::Busy;
        std::mem::take(&mut self.savepoints)
    }

    pub(super) fn watch_checkpoint(&mut self, committing: Committing) {
        self.checkpoint = Phase::Committing(committing);
    }

    pub(super) fn is_committing(&self) -> bool {
        let writes_rows = self.member.as_ref().is_some_and(GroupMember::is_committing);
        writes_rows || matches!(self.checkpoint, Phase::Committing(_))
    }

    /// Tells the sources of a checkpoint that has completed, and starts the next interval.
    pub(super) fn end_checkpoint(&mut self, outcome: &CheckpointOutcome) {
        if let Some(positions) = outcome.positions()
            && let Some(input) = &mut self.input
        {
            input.reader().commit(positions);
        }
        self.counts.set_checkpoints(outcome.statistics().clone());
        self.checkpoint = Phase::Waiting(outcome.next_due().boxed());
    }

    /// Does the work that is ready. An error ends whatever the job is waiting for.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Result<()> {
        if self.is_cancelled {
            // This only unwinds the job, which then gives a summary.
            return Err(Error::new(ErrorKind::Closed, "the pipeline was stopped"));
        }
        if let Some(fenced) = &mut self.fenced
            && let Poll::Ready(error) = fenced.poll_unpin(cx)
        {
            self.fenced = None;
            return Err(error);
        }
        let mut signals = self.shutdown.iter_mut();
        if signals.any(|signal| signal.poll_unpin(cx).is_ready()) {
            self.shutdown.clear();
            self.stop();
        }
        if let Phase::Committing(committing) = &mut self.checkpoint
            && let Poll::Ready(outcome) = committing.poll_unpin(cx)
        {
            self.checkpoint = Phase::Busy;
            self.end_checkpoint(&outcome?);
        }
        if let Phase::Waiting(interval) = &mut self.checkpoint
            && interval.poll_unpin(cx).is_ready()
        {
            tracing::debug!("a checkpoint is due, so reading pauses until the steps have drained");
            self.checkpoint = Phase::Due;
        }
        self.poll_member(cx)?;
        if let Some(input) = &mut self.input {
            input.reader().keep_metrics_current(cx);
        }
        self.report_progress(cx);
        Ok(())
    }

    fn report_progress(&mut self, cx: &mut Context<'_>) {
        if let Some(reporter) = &mut self.reporter
            && let Some(input) = &mut self.input
            && reporter.timer.poll_unpin(cx).is_ready()
        {
            let progress = Progress::new(input.reader().status(), self.counts.clone());
            (reporter.report)(&progress);
            reporter.timer.set(tokio::time::sleep(reporter.interval));
            // The next poll registers the new timer.
            cx.waker().wake_by_ref();
        }
    }
}
