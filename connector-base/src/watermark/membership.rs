//! A reader's side of an alignment group.

use std::task::Waker;

use super::{AlignmentGroup, AlignmentLimit, AlignmentReport, Gate, group::Arrival};
use crate::{Result, source::SplitState};

#[derive(Debug)]
pub(crate) struct Membership {
    /// `None` when the host carries reports and limits.
    group: Option<AlignmentGroup>,
    report: AlignmentReport,
    /// The report differs from the one that bears its sequence number.
    changed: bool,
}

impl Membership {
    pub(crate) fn new(group: Option<AlignmentGroup>, member: usize) -> Result<Self> {
        if let Some(group) = &group {
            group.join(member)?;
        }
        let report = AlignmentReport {
            member,
            ..AlignmentReport::default()
        };
        Ok(Self {
            group,
            report,
            changed: true,
        })
    }

    pub(crate) fn group(&self) -> Option<&AlignmentGroup> {
        self.group.as_ref()
    }

    pub(crate) fn arrived(&mut self, split: &SplitState) {
        self.changed = true;
        self.report.arrivals.push(Arrival {
            split: split.id.clone(),
            moves: split.moves,
            sequence: self.report.sequence + 1,
        });
    }

    /// The current report. Its sequence number moves only when it says something new.
    pub(crate) fn report(&mut self, gate: &Gate) -> &AlignmentReport {
        let (report, now) = (&mut self.report, (gate.hold(), gate.highest()));
        if std::mem::take(&mut self.changed) || (report.hold, report.highest) != now {
            (report.hold, report.highest) = now;
            report.sequence += 1;
        }
        report
    }

    /// Takes in a limit, and says whether it lets the reader go further.
    pub(crate) fn apply(&mut self, limit: AlignmentLimit, gate: &mut Gate) -> bool {
        let unseen = |arrival: &Arrival| arrival.sequence > limit.seen;
        self.report.arrivals.retain(unseen);
        gate.raise_group_watermark(limit.watermark)
    }

    /// Reports to a group in this process and takes its limit. `waker` is woken when that moves.
    pub(crate) fn exchange(&mut self, gate: &mut Gate, waker: Option<&Waker>) -> Result<()> {
        let sent = self.report.sequence;
        let Some(group) = self.group.clone() else {
            return Ok(());
        };
        if self.report(gate).sequence != sent {
            group.report(&self.report)?;
        }
        self.apply(group.watch(self.report.member, waker)?, gate);
        Ok(())
    }
}
