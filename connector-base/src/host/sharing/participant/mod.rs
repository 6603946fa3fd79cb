//! One member's own splits, from their assignment to their release.
//!
//! A split starts only from a row that was read after it was assigned. One that is revoked is
//! stopped at once, and released only when a commit that was cut after that has been stored. One
//! that is lost is dropped, and nothing more is written for it.

mod commits;
mod surveys;

use std::{collections::BTreeMap, mem, sync::Arc, time::Duration};

use tokio::time::Instant;

use self::{commits::Commit, surveys::Surveying};
use super::{
    Change, Grant, Grants, Holdup, Peers,
    roster::{Entry, Roster},
    timetable::{ListingNeed, Needs, Timetable},
};
use crate::{
    Error, ErrorKind, Result, SplitId,
    host::{Hold, Phase, SplitState, Standing},
    time::{Level, millis},
};

/// The reader whose splits a [`Participant`] decides.
pub(crate) trait GroupReader {
    fn start(&mut self, split: SplitState) -> Result<()>;

    /// Takes a split out, and gives it as of the last record handed out.
    fn stop(&mut self, split: &SplitId) -> Result<Option<SplitState>>;

    /// The splits that have ended or closed since the last call.
    fn take_finished(&mut self) -> Vec<SplitState>;

    /// Each split as of the last record handed out, and whether it is idle.
    fn progress(&self) -> Result<Vec<(SplitState, bool)>>;

    /// What the reader's own splits allow the watermark to be.
    fn hold(&self) -> Hold;

    /// Whether it has records, and none can pass until the peers have moved.
    fn waits_for_peers(&self) -> bool;

    fn set_peers(&mut self, peers: Peers);

    /// Says that every split of the group has finished.
    fn end_input(&mut self);
}

/// The settings that a [`Participant`] goes by.
#[derive(Debug, Clone)]
pub(crate) struct Terms {
    pub(crate) member: Arc<str>,
    /// The time between routine commits, and between routine reads.
    pub(crate) interval: Duration,
    /// The least time between two commits, and between two reads.
    pub(crate) pace: Duration,
    /// How long a row that hasn't changed may go unwritten, if not for ever.
    pub(crate) rewrite_after: Option<Duration>,
    pub(crate) listing_interval: Option<Duration>,
    pub(crate) drift: Option<Duration>,
    pub(crate) is_bounded: bool,
    /// Whether records and rows are committed in one transaction.
    pub(crate) is_transactional: bool,
}

#[derive(Debug)]
struct Holding {
    grant: Grant,
    stage: Stage,
    /// When this member last stored its row. It is unset once the split is about to be given up.
    written: Option<Instant>,
}

#[derive(Debug)]
enum Stage {
    /// Its final row is yet to be read.
    Unsettled,
    /// Its row is known. It waits for its parents or the group's founding, or has nothing to read.
    Settled,
    /// Its start is being written. A listing may meanwhile give it another, which it must not take.
    Claiming,
    Reading(SplitId),
    /// It was revoked, or has finished, at this state.
    Stopped(Box<SplitState>, LastWrite),
}

/// How far the write has come that covers all that a stopped split handed out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum LastWrite {
    Due,
    Cut,
    Stored,
}

/// One member of a group. Call [`advance`](Self::advance) after any other call, before the reader
/// hands out another record.
#[derive(Debug)]
pub(crate) struct Participant {
    terms: Terms,
    roster: Roster,
    holdings: BTreeMap<String, Holding>,
    timetable: Timetable,
    survey: Option<Surveying>,
    commit: Option<Commit>,
    changes: Vec<Change>,
    /// The last listing has left rows to be made or deleted, which the next read does.
    has_rows_to_change: bool,
    /// Whether anything has happened since the last review of all splits.
    needs_review: bool,
    /// When the first of the peers' marks expires, which calls for a review too.
    next_expiry: Option<Instant>,
    /// What the last review found.
    reviewed_needs: Needs,
    /// The same, with what the reader's present state adds.
    needs: Needs,
    peers: Hold,
    /// The reader's hold at the last cut, which is what the others know of.
    published: Hold,
    /// Counts the routine commits.
    beat: u64,
    has_ended: bool,
}

impl Participant {
    pub(crate) fn new(terms: Terms, now: Instant) -> Self {
        Self {
            roster: Roster::new(terms.is_bounded),
            holdings: BTreeMap::new(),
            timetable: Timetable::new(terms.interval, terms.pace, terms.listing_interval, now),
            survey: None,
            commit: None,
            changes: Vec::new(),
            has_rows_to_change: false,
            needs_review: true,
            next_expiry: None,
            reviewed_needs: Needs::default(),
            needs: Needs::default(),
            peers: Hold::At(Level::UNSET),
            published: Hold::Nothing,
            beat: 0,
            has_ended: false,
            terms,
        }
    }

    /// Takes in which splits are the member's now. The error [`Aborted`](ErrorKind::Aborted) says
    /// that the open transaction has records of a lost split, and calls for a [`restart`](Self::restart).
    pub(crate) fn set_grants(
        &mut self,
        grants: Grants,
        reader: &mut impl GroupReader,
    ) -> Result<()> {
        self.needs_review = true;
        let mut uncommitted = None;
        for (name, holding) in mem::take(&mut self.holdings) {
            let number = grants.get(&name).map(|grant| grant.number);
            if number == Some(holding.grant.number) {
                self.holdings.insert(name, holding);
                continue;
            }
            match holding.stage {
                Stage::Reading(split) => {
                    reader.stop(&split)?;
                    uncommitted = Some(split);
                }
                Stage::Stopped(state, LastWrite::Due | LastWrite::Cut) => {
                    uncommitted = Some(state.id);
                }
                _ => {}
            }
            self.changes.push(Change::Lost(name));
        }
        for (name, grant) in grants {
            let Some(holding) = self.holdings.get_mut(&name) else {
                self.changes.push(Change::Assigned(name.clone()));
                let holding = Holding {
                    grant,
                    stage: Stage::Unsettled,
                    written: None,
                };
                self.holdings.insert(name, holding);
                self.timetable.quicken();
                continue;
            };
            holding.grant = grant;
            if grant.is_revoked {
                holding.stop(reader)?;
            }
        }
        match uncommitted {
            Some(split) if self.terms.is_transactional => {
                let message = "this member lost it while a transaction was open";
                Err(Error::new(ErrorKind::Aborted, message).in_split(&split))
            }
            _ => Ok(()),
        }
    }

    /// Goes back to the rows, for a new reader. The survey and the commit under way are forgotten.
    pub(crate) fn restart(&mut self) {
        for holding in self.holdings.values_mut() {
            holding.stage = Stage::Unsettled;
        }
        self.survey = None;
        self.commit = None;
        self.published = Hold::Nothing;
        self.has_ended = false;
        self.needs_review = true;
        self.timetable.quicken();
    }

    /// Acts on all that has happened. It costs little when nothing has.
    pub(crate) fn advance(&mut self, now: Instant, reader: &mut impl GroupReader) -> Result<()> {
        for finished in reader.take_finished() {
            if let Some(holding) = self.holdings.get_mut(finished.id.name()) {
                holding.stop(reader)?;
                self.needs_review = true;
            }
        }
        let has_expired = self.next_expiry.is_some_and(|expiry| expiry <= now);
        if mem::take(&mut self.needs_review) || has_expired {
            self.release();
            self.start_splits(reader)?;
            self.review_peers(now, reader);
            self.reviewed_needs = self.review_needs();
        }
        let is_held = reader.waits_for_peers();
        let hold = reader.hold();
        let awaits_end = self.terms.is_bounded && hold == Hold::Nothing && !self.has_ended;
        self.needs = self.reviewed_needs;
        self.needs.commit |= self.would_help_peers(hold, is_held);
        self.needs.read |= is_held || awaits_end;
        Ok(())
    }

    /// Gives up the revoked splits whose rows are final.
    fn release(&mut self) {
        if self.commit.is_some() {
            // A write that is under way could land after the next owner's.
            return;
        }
        self.holdings.retain(|name, holding| {
            let is_final = matches!(
                holding.stage,
                Stage::Unsettled | Stage::Settled | Stage::Stopped(_, LastWrite::Stored)
            );
            let is_released = holding.grant.is_revoked && is_final;
            if is_released {
                let number = holding.grant.number;
                self.changes.push(Change::Released(name.clone(), number));
            }
            !is_released
        });
    }

    fn start_splits(&mut self, reader: &mut impl GroupReader) -> Result<()> {
        if self.has_ended {
            return Ok(());
        }
        for (name, holding) in &mut self.holdings {
            if matches!(holding.stage, Stage::Settled)
                && !holding.grant.is_revoked
                && let Some(entry) = self.roster.get(name)
                && let Some(split) = self.roster.startable(entry)
            {
                holding.stage = Stage::Reading(split.id.clone());
                reader.start(split)?;
            }
        }
        Ok(())
    }

    /// Tells the reader how the splits stand that it doesn't have.
    fn review_peers(&mut self, now: Instant, reader: &mut impl GroupReader) {
        let mut slowest: Option<(Level, &Entry, bool)> = None;
        let mut highest = Level::UNSET;
        let mut has_idle = false;
        let mut is_reading = false;
        self.next_expiry = None;
        for (name, entry) in self.roster.entries() {
            let stage = self.holdings.get(name).map(|holding| &holding.stage);
            let hold = match stage {
                Some(Stage::Reading(_)) => {
                    is_reading = true;
                    Hold::Nothing
                }
                Some(Stage::Stopped(state, _)) if state.phase == Phase::Ended => Hold::Nothing,
                Some(Stage::Stopped(state, _)) => Hold::At(state.watermark),
                _ => self.roster.hold(entry, stage.is_some(), now),
            };
            highest = highest.max(entry.state().watermark);
            has_idle |= hold == Hold::Idle;
            if let Hold::At(level) = hold
                && slowest.is_none_or(|(lowest, _, _)| level < lowest)
            {
                slowest = Some((level, entry, stage.is_some()));
            }
            if let Some(expiry) = entry.expiry(now) {
                self.next_expiry = Some(self.next_expiry.map_or(expiry, |next| next.min(expiry)));
            }
        }
        let hold = match slowest {
            Some((level, _, _)) => Hold::At(level),
            None if has_idle => Hold::Idle,
            None => Hold::Nothing,
        };
        if hold != self.peers {
            self.peers = hold;
            self.timetable.quicken();
        }
        let member = &self.terms.member;
        let slowest = slowest.map(|(_, entry, is_own)| {
            let Holdup {
                split,
                member: last,
            } = entry.holdup();
            let member = if is_own { Some(member.clone()) } else { last };
            Holdup { split, member }
        });
        reader.set_peers(Peers {
            standing: Standing { hold, highest },
            slowest,
            member: member.clone(),
        });
        if self.terms.is_bounded && hold == Hold::Nothing && !is_reading {
            self.has_ended = true;
            reader.end_input();
        }
    }

    fn review_needs(&self) -> Needs {
        let mut needs = Needs {
            read: self.has_rows_to_change,
            ..Needs::default()
        };
        let is_founded = self.roster.is_founded();
        let can_found = !is_founded && self.roster.awaited().is_none();
        for (name, holding) in &self.holdings {
            let Some(entry) = self.roster.get(name) else {
                needs.listing = ListingNeed::Search;
                continue;
            };
            let is_open = !entry.state().is_finished();
            match holding.stage {
                Stage::Unsettled => needs.read = true,
                Stage::Settled => {
                    needs.read |= is_open;
                    needs.commit |= self.roster.lacks_row(entry) || (can_found && is_open);
                }
                Stage::Claiming | Stage::Reading(_) => {}
                Stage::Stopped(_, write) => needs.commit |= write == LastWrite::Due,
            }
        }
        if self.roster.needs_listing() {
            needs.listing = ListingNeed::Now;
        }
        needs
    }

    /// Whether other members may be waiting to hear that the reader's splits have come to `hold`.
    fn would_help_peers(&self, hold: Hold, is_held: bool) -> bool {
        let Some(drift) = self.terms.drift else {
            return false;
        };
        if self.peers == Hold::Nothing || hold == self.published {
            return false;
        }
        let (Hold::At(published), Hold::At(level)) = (self.published, hold) else {
            return true;
        };
        // Without this, two members can fall into turns, in which each waits while the other reads.
        let has_overtaken = matches!(self.peers, Hold::At(peers) if level >= peers);
        let has_covered_drift = level > published.shifted(millis(drift));
        is_held || published == Level::UNSET || (has_overtaken && has_covered_drift)
    }

    /// What has become of the member's splits since the last call, in order.
    pub(crate) fn take_changes(&mut self) -> Vec<Change> {
        mem::take(&mut self.changes)
    }

    /// The names of the member's splits.
    pub(crate) fn splits(&self) -> impl Iterator<Item = &String> {
        self.holdings.keys()
    }

    /// A split for whose first row a new group waits.
    pub(crate) fn awaited(&self) -> Option<&SplitId> {
        self.roster.awaited()
    }

    /// The next time after `now` at which something falls due.
    pub(crate) fn next_wake(&self, now: Instant) -> Option<Instant> {
        let times = [
            Some(self.timetable.commit_time(self.needs)),
            Some(self.timetable.read_time(self.needs)),
            self.timetable.listing_time(self.needs),
            self.next_expiry,
        ];
        times.into_iter().flatten().filter(|time| *time > now).min()
    }
}

impl Holding {
    /// Takes the split out of the reader, if it is being read.
    fn stop(&mut self, reader: &mut impl GroupReader) -> Result<()> {
        let Stage::Reading(split) = &self.stage else {
            return Ok(());
        };
        let stopped = reader.stop(split)?;
        debug_assert!(
            stopped.is_some(),
            "the reader has each split that was started"
        );
        if let Some(state) = stopped {
            self.stage = Stage::Stopped(Box::new(state), LastWrite::Due);
            self.written = None;
        }
        Ok(())
    }
}
