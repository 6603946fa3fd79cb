//! What every worker does: it reads its splits into the dataflow, and gives its share of each checkpoint.
//!
//! Each batch enters at a [`Time`] that makes none of its records late, and `flow` counts its bytes until
//! they have left. From here a record passes through the user's operators to a `sink`.

mod flow;
mod summary;

use std::{
    task::{Context as TaskContext, Poll},
    time::{Duration, Instant},
};

use connector_base::{
    Batch, Record, Result, SourceReader, Timestamp, source::Snapshot, watermark::AlignmentReport,
};
use futures::FutureExt;
use timely::{
    container::CapacityContainerBuilder,
    dataflow::operators::{ActivateCapability, core::unordered_input::UnorderedHandle},
};
use tokio::runtime::Handle;

use crate::{
    Context, Time,
    link::{Down, End, Link, Settled, Up},
    runtime::wait_for,
};
use flow::Flow;
pub use summary::Summary;

/// How long the dataflow may hold a reader or a checkpoint up, with no progress, before a warning.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

/// Where records enter the dataflow.
pub(crate) struct Input {
    pub(crate) handle: UnorderedHandle<Time, CapacityContainerBuilder<Vec<Record>>>,
    pub(crate) capability: ActivateCapability<Time>,
}

pub(crate) struct Member {
    reader: SourceReader,
    context: Context,
    /// `None` once the job has finished.
    input: Option<Input>,
    time: Time,
    flow: Flow,
    phase: Phase,
    /// How many `Down::Changes` have come.
    changes: u64,
    reported: Option<AlignmentReport>,
    /// The reader as of the cut, until the checkpoint is settled.
    snapshot: Option<Snapshot>,
    /// The epoch that must leave the dataflow before this worker's share is sent.
    draining: Option<u64>,
    /// Since when the dataflow's output has stood at this time, while we wait for it.
    stalled: Option<(Time, Instant)>,
    checkpoints: u64,
    are_checkpoints_gone: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// Nothing is read until the first checkpoint has fixed the start positions.
    Starting,
    Reading,
    Stopped,
    Over(End),
}

impl Member {
    pub(crate) fn new(reader: SourceReader, context: Context, input: Input, limit: usize) -> Self {
        Self {
            reader,
            context,
            time: *input.capability.time(),
            input: Some(input),
            flow: Flow::new(limit),
            phase: Phase::Starting,
            changes: 0,
            reported: None,
            snapshot: None,
            draining: None,
            stalled: None,
            checkpoints: 0,
            are_checkpoints_gone: false,
        }
    }

    /// Does what can be done now, and says whether there may be more to read.
    pub(crate) fn step(&mut self, cx: &mut TaskContext<'_>, link: &mut Link) -> Result<bool> {
        while let Some((message, _)) = link.next_down() {
            self.hear(message)?;
        }
        self.context.check(cx)?;
        // An empty frontier says that all windows may fire, so a job that will go on never shows one.
        // It also tells each worker that all the others have published the last checkpoint.
        if self.end() == Some(End::Finished) && !self.context.is_publishing() {
            self.input = None;
        }
        if let Some(output) = self.context.output() {
            self.flow.release(output.round());
            self.watch(output);
        }
        self.share(link);
        let mut has_more = false;
        if self.phase == Phase::Reading && self.flow.has_room() {
            match self.reader.poll_next(cx)? {
                Poll::Ready(Some(batch)) => {
                    self.emit(batch, link);
                    has_more = true;
                }
                Poll::Ready(None) => {
                    self.phase = Phase::Stopped;
                    self.advance(self.time.at_end_of_input());
                    // The leader takes the last watermark from the splits that have finished.
                    self.report(link);
                    link.tell_leader(Up::EndOfInput);
                }
                Poll::Pending => {}
            }
        }
        self.report(link);
        Ok(has_more)
    }

    fn hear(&mut self, message: Down) -> Result<()> {
        match message {
            Down::Load(_) | Down::Open | Down::Stop => unreachable!("a job starts only once"),
            Down::Changes { retire, assign } => {
                self.changes += 1;
                for split in &retire {
                    self.reader.retire(split)?;
                }
                for split in assign {
                    self.reader.assign(split)?;
                }
            }
            Down::NoMoreSplits => self.reader.no_more_splits(),
            Down::Limit(limit) => self.reader.set_alignment_limit(limit),
            Down::NextRound => self.advance(self.time.next_round()),
            Down::Cut {
                is_last,
                last_watermark,
            } => {
                self.snapshot = Some(self.reader.snapshot()?);
                self.draining = Some(self.time.epoch());
                self.advance(self.time.next_epoch());
                if is_last {
                    self.context.announce_last_cut(last_watermark);
                    self.phase = Phase::Stopped;
                }
            }
            Down::Settled(settled) => self.settle(settled),
        }
        Ok(())
    }

    fn settle(&mut self, settled: Settled) {
        debug_assert!(self.draining.is_none(), "the leader has had every share");
        let snapshot = self.snapshot.take();
        if settled.is_stored
            && let Some(snapshot) = snapshot
        {
            self.reader.commit(&snapshot);
            self.context.commit();
            self.checkpoints += 1;
        }
        self.are_checkpoints_gone = settled.are_checkpoints_gone;
        let end = settled.end;
        self.phase = match (end, self.phase) {
            (Some(end), _) => Phase::Over(end),
            (None, Phase::Starting) => Phase::Reading,
            (None, phase) => phase,
        };
        if end == Some(End::Finished) {
            self.context.stop_storing();
        }
    }

    fn advance(&mut self, time: Time) {
        if time != self.time
            && let Some(input) = &mut self.input
        {
            input.capability.downgrade(&time);
            self.time = time;
        }
    }

    fn advance_past(&mut self, watermark: Option<Timestamp>) {
        if let Some(watermark) = watermark {
            self.advance(self.time.past(watermark));
        }
    }

    /// A batch is one message, at the latest time that makes none of its records late.
    fn emit(&mut self, batch: Batch, link: &mut Link) {
        let watermark = batch.watermark();
        let mut records = batch.into_records();
        let mut bytes = size_of_val(&*records);
        let mut earliest = i64::MAX;
        for record in &records {
            bytes += record.size();
            earliest = earliest.min(record.timestamp().map_or(i64::MAX, Timestamp::as_millis));
        }
        let before = watermark.min(earliest.checked_sub(1).map(Timestamp::from_millis));
        self.advance_past(before);
        if !records.is_empty()
            && let Some(Input { handle, capability }) = &mut self.input
        {
            let mut output = handle.activate();
            output.session(&*capability).give_container(&mut records);
            if self.flow.emit(self.time.round(), bytes) {
                link.tell_leader(Up::EndRound(self.time.round()));
            }
        }
        self.advance_past(watermark);
    }

    fn report(&mut self, link: &mut Link) {
        let splits = self.reader.take_finished();
        let changes = self.changes;
        if !splits.is_empty() {
            link.tell_leader(Up::Finished { splits, changes });
        }
        if let Some(report) = self.reader.alignment_report()
            && self.reported.as_ref() != Some(&report)
        {
            self.reported = Some(report.clone());
            link.tell_leader(Up::Report { report, changes });
        }
    }

    fn share(&mut self, link: &mut Link) {
        if let Some(epoch) = self.draining
            && let Some(snapshot) = &self.snapshot
            && let Some(states) = self.context.take_states_after(epoch)
        {
            self.draining = None;
            link.send_up(Up::Share(snapshot.clone()), states);
        }
    }

    /// Warns if reading or a checkpoint has long been waiting for a dataflow whose `output` stands still.
    fn watch(&mut self, output: Time) {
        if self.flow.has_room() && self.draining.is_none() {
            self.stalled = None;
            return;
        }
        let position = |time: Time| (time.epoch(), time.round());
        let stalled = self
            .stalled
            .filter(|(at, _)| position(*at) == position(output));
        match stalled {
            Some((_, since)) if since.elapsed() < PATIENCE => return,
            Some(_) => tracing::warn!(
                "reading or a checkpoint has waited {PATIENCE:?} for the dataflow: a sink or a \
                 worker is stuck, or an operator keeps an old capability or doesn't save its state"
            ),
            None => {}
        }
        self.stalled = Some((output, Instant::now()));
    }

    pub(crate) fn end(&self) -> Option<End> {
        match self.phase {
            Phase::Over(end) => Some(end),
            Phase::Starting | Phase::Reading | Phase::Stopped => None,
        }
    }

    /// Closes the reader and the sinks of a job that has reached its [end](Self::end).
    pub(crate) fn close(self, runtime: &Handle) -> Result<Summary> {
        let is_finished = self.end() == Some(End::Finished);
        let summary = Summary::new(is_finished, &self.reader.status(), self.checkpoints);
        let holdings = self.reader.holdings();
        wait_for(runtime, self.reader.close().map(Ok))?;
        if self.are_checkpoints_gone {
            wait_for(runtime, holdings.release().map(Ok))?;
        }
        if is_finished {
            self.context.announce_all_published();
        }
        self.context.close()?;
        Ok(summary)
    }
}
