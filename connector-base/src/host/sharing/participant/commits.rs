//! Writing the member's own rows.

use std::time::Duration;

use tokio::time::Instant;

use super::{GroupReader, LastWrite, Participant, Stage};
use crate::{
    Result,
    host::{
        Phase, SplitState,
        sharing::{
            Note, Update,
            note::{Cause, Rest},
        },
    },
    time::millis,
};

/// A mark lasts for this many intervals and a margin, so one late renewal doesn't end it.
const MARK_INTERVALS: u32 = 3;
const MARK_MARGIN: Duration = Duration::from_secs(5);

/// A cut that is yet to be stored.
#[derive(Debug)]
pub(super) struct Commit {
    updates: Vec<Update>,
    is_routine: bool,
}

impl Participant {
    pub(crate) fn is_commit_due(&self, now: Instant) -> bool {
        self.commit.is_none() && self.timetable.commit_time(self.needs) <= now
    }

    /// Says that the next cut may be the member's last.
    pub(crate) fn prepare_to_leave(&mut self) {
        for holding in self.holdings.values_mut() {
            holding.written = None;
        }
    }

    /// The rows that have changed or are due to be written again. All that the reader has handed out
    /// must be in the outputs, and must be durable there before the rows are written.
    pub(crate) fn cut(&mut self, now: Instant, reader: &impl GroupReader) -> Result<Vec<Update>> {
        debug_assert!(self.commit.is_none(), "commits are made one at a time");
        let is_routine = self.timetable.routine_commit_time() <= now;
        self.beat += u64::from(is_routine);
        self.published = reader.hold();

        let mut states = Vec::new();
        for (state, is_idle) in reader.progress()? {
            states.push((state, is_idle.then_some(Cause::Idle)));
        }
        for (name, holding) in &mut self.holdings {
            match &mut holding.stage {
                Stage::Unsettled | Stage::Claiming | Stage::Reading(_) => {}
                Stage::Settled => {
                    if let Some(entry) = self.roster.get(name) {
                        let is_founder = !self.roster.is_founded() && !entry.state().is_finished();
                        if is_founder || self.roster.lacks_row(entry) {
                            states.push((entry.state().clone(), None));
                            holding.stage = Stage::Claiming;
                        }
                    }
                }
                Stage::Stopped(state, write) => {
                    if *write == LastWrite::Due {
                        *write = LastWrite::Cut;
                    }
                    let cause = (state.phase == Phase::Ended).then_some(Cause::Ended);
                    states.push(((**state).clone(), cause));
                }
            }
        }

        let is_founding = self.roster.awaited().is_some();
        let mut updates = Vec::new();
        for (state, cause) in states {
            let name = state.id.name();
            let (Some(holding), Some(entry)) = (self.holdings.get(name), self.roster.get(name))
            else {
                debug_assert!(false, "the reader has only the member's own splits");
                continue;
            };
            let note = self.note(&state, is_founding, cause);
            let is_due = self.terms.rewrite_after.is_some_and(|longest| {
                holding
                    .written
                    .is_none_or(|written| now - written >= longest)
            });
            if is_due || !entry.has_stored(&state, &note) {
                let grant = Some(holding.grant.number);
                updates.push(Update { state, note, grant });
            }
        }
        self.commit = Some(Commit {
            updates: updates.clone(),
            is_routine,
        });
        Ok(updates)
    }

    pub(super) fn note(&self, state: &SplitState, is_founding: bool, cause: Option<Cause>) -> Note {
        let lasts = self.terms.interval * MARK_INTERVALS + MARK_MARGIN;
        let mut note = Note::new(self.terms.member.clone(), state.watermark);
        note.is_closed = state.phase == Phase::Closed;
        note.is_founding = is_founding;
        note.rest = cause.map(|cause| Rest {
            cause,
            beat: self.beat,
            millis: millis(lasts).unsigned_abs(),
        });
        note
    }

    /// Takes in that the last cut is stored. The grants must be current, since the row of a split
    /// that was lost meanwhile may not have been written.
    pub(crate) fn stored(&mut self, now: Instant) {
        let Some(commit) = self.commit.take() else {
            debug_assert!(false, "only a cut can be stored");
            return;
        };
        self.needs_review = true;
        self.timetable.committed(now, commit.is_routine);
        for update in commit.updates {
            if let Some(holding) = self.holdings.get_mut(update.state.id.name())
                && update.grant == Some(holding.grant.number)
            {
                holding.written = Some(now);
                self.roster.take_written(update.state, update.note);
            }
        }
        for (name, holding) in &mut self.holdings {
            match &mut holding.stage {
                Stage::Claiming if self.roster.get(name).is_some() => {
                    holding.stage = Stage::Settled
                }
                // A listing has dropped the split. If it comes back, it has a row.
                Stage::Claiming => holding.stage = Stage::Unsettled,
                Stage::Stopped(state, LastWrite::Cut) if state.phase == Phase::Closed => {
                    holding.stage = Stage::Settled;
                }
                Stage::Stopped(_, write) if *write == LastWrite::Cut => *write = LastWrite::Stored,
                _ => {}
            }
        }
    }
}
