//! Alignment across readers, in one process or many.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    task::Waker,
};

use super::{AlignmentLimit, AlignmentReport, Hold, SplitState, messages::ReportNumber};
use crate::{Error, ErrorKind, Result, SplitId, Timestamp, lock, time::Level};

/// Aligns several readers as one: each hands out the group's watermark, and keeps its drift from it.
///
/// Readers in this process join with [`group`](crate::source::ReaderBuilder::group), and need nothing
/// more. For readers [elsewhere](crate::source::ReaderBuilder::remote_group), the host carries
/// reports to [`report`](Self::report), and each one's [`limit`](Self::limit) back. Clones share one group.
#[derive(Debug, Clone)]
pub struct AlignmentGroup(Arc<Mutex<Group>>);

#[derive(Debug)]
struct Group {
    members: Vec<Member>,
    /// Splits that are on their way to a reader, so that no reader reports on them.
    moving: BTreeMap<SplitId, Move>,
    watermark: Level,
}

#[derive(Debug)]
struct Move {
    /// Tells this move of the split from its earlier ones.
    number: u64,
    watermark: Level,
}

#[derive(Debug, Clone)]
struct Member {
    seen: ReportNumber,
    hold: Hold,
    highest: Level,
    waker: Option<Waker>,
}

impl Member {
    /// An expected reader holds the group until it reports.
    const EXPECTED: Self = Self {
        seen: ReportNumber {
            incarnation: 0,
            sequence: 0,
        },
        hold: Hold::At(Level::UNSET),
        highest: Level::UNSET,
        waker: None,
    };
}

impl AlignmentGroup {
    /// A group of `members` readers, numbered from 0. It has no watermark until all have reported.
    pub fn new(members: usize) -> Self {
        Self(Arc::new(Mutex::new(Group {
            members: vec![Member::EXPECTED; members],
            moving: BTreeMap::new(),
            watermark: Level::UNSET,
        })))
    }

    /// The group's watermark. It never goes back.
    pub fn watermark(&self) -> Option<Timestamp> {
        lock(&self.0).watermark.time()
    }

    /// Holds the group at a split that is on its way to a reader, until that reader reports it.
    ///
    /// Call it for all new splits before assigning any. For a split revoked from a remote reader,
    /// call it before passing on that reader's next report; a reader in this process calls it itself.
    pub fn hold(&self, split: &SplitState) {
        let under_way = Move {
            number: split.moves,
            watermark: split.watermark,
        };
        lock(&self.0).moving.insert(split.id.clone(), under_way);
        tracing::debug!(split = %split.id, "the alignment group waits for a split to reach a reader");
    }

    /// Releases the hold of a split that will reach no reader.
    pub fn retire(&self, split: &SplitId) {
        self.change(|group| group.moving.remove(split));
    }

    /// Takes in a remote reader's report. A reader that was opened in the place of an earlier one
    /// takes over as that member, and the earlier one's reports are then stale.
    ///
    /// To replace a reader that has died, open another as the same member, and [`hold`](Self::hold)
    /// its splits before you pass on its first report.
    pub fn report(&self, report: &AlignmentReport) -> Result<()> {
        self.change(|group| group.report(report))
    }

    /// What to tell the reader numbered `member`.
    pub fn limit(&self, member: usize) -> Result<AlignmentLimit> {
        self.watch(member, None)
    }

    /// Gives a member's limit, and has `waker` woken when the watermark next moves.
    pub(super) fn watch(&self, member: usize, waker: Option<&Waker>) -> Result<AlignmentLimit> {
        let mut group = lock(&self.0);
        let watermark = group.watermark;
        let member = group.member(member)?;
        if let Some(waker) = waker {
            member.waker = Some(waker.clone());
        }
        let seen = member.seen;
        Ok(AlignmentLimit { watermark, seen })
    }

    /// Starts a member afresh, as when a reader is opened in the place of one that failed.
    pub(super) fn join(&self, member: usize) -> Result<()> {
        *lock(&self.0).member(member)? = Member::EXPECTED;
        Ok(())
    }

    /// Makes a change, and wakes the readers if that lets the watermark move.
    fn change<T>(&self, change: impl FnOnce(&mut Group) -> T) -> T {
        let mut group = lock(&self.0);
        let result = change(&mut group);
        let wakers = group.advance();
        drop(group);
        wakers.into_iter().for_each(Waker::wake);
        result
    }
}

impl Group {
    fn member(&mut self, number: usize) -> Result<&mut Member> {
        let count = self.members.len();
        self.members.get_mut(number).ok_or_else(|| {
            let message =
                format!("an alignment group of {count} has no member {number}; they count from 0");
            Error::new(ErrorKind::Config, message)
        })
    }

    fn report(&mut self, report: &AlignmentReport) -> Result<()> {
        let member = self.member(report.member)?;
        if report.number <= member.seen {
            // The report is a repeat, or was overtaken by a later one.
            return Ok(());
        }
        member.seen = report.number;
        member.hold = report.hold;
        member.highest = report.highest;
        for arrival in &report.arrivals {
            // An earlier arrival of a split says nothing about the move that it is making now.
            let moving = self.moving.get(&arrival.split);
            if moving.is_some_and(|under_way| under_way.number <= arrival.moves) {
                self.moving.remove(&arrival.split);
            }
        }
        Ok(())
    }

    /// Moves the watermark by the same rule as a reader's, and gives those who wait for it.
    fn advance(&mut self) -> Vec<Waker> {
        let allowed = self.allowed();
        if allowed <= self.watermark {
            return Vec::new();
        }
        self.watermark = allowed;
        let members = self.members.iter_mut();
        members.filter_map(|member| member.waker.take()).collect()
    }

    /// The lowest watermark of any active or moving split. If all are idle, it is the highest.
    fn allowed(&self) -> Level {
        let held = self.members.iter().filter_map(|member| match member.hold {
            Hold::At(level) => Some(level),
            Hold::Idle | Hold::Nothing => None,
        });
        let moving = self.moving.values().map(|under_way| under_way.watermark);
        if let Some(slowest) = held.chain(moving).min() {
            return slowest;
        }
        if !self.members.iter().any(|member| member.hold == Hold::Idle) {
            return Level::UNSET;
        }
        let highest = self.members.iter().map(|member| member.highest).max();
        highest.unwrap_or(Level::UNSET)
    }
}
