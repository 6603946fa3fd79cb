//! Listing the splits and reading the rows. A member begins with one read and then one listing.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use super::{GroupReader, Holding, Participant, Stage};
use crate::{
    Result, SplitId,
    host::{
        SplitState,
        sharing::{ListRequest, ReadRequest, RowsRead, Survey, Update, roster::Trust},
    },
};

/// The survey that is under way.
#[derive(Debug)]
pub(super) enum Surveying {
    Listing,
    Reading {
        began: Instant,
        /// The starting splits, each with the number of its grant.
        starting: BTreeMap<String, u64>,
    },
}

impl Participant {
    /// Begins the survey that has been due for longest, if none is under way.
    pub(crate) fn next_survey(&mut self, now: Instant) -> Option<Survey> {
        if self.survey.is_some() {
            return None;
        }
        let read_time = self.timetable.read_time(self.needs);
        if let Some(listing_time) = self.timetable.listing_time(self.needs)
            && listing_time <= now.min(read_time)
        {
            return Some(Survey::List(self.begin_listing()));
        }
        (read_time <= now).then(|| Survey::Read(self.begin_read(now)))
    }

    pub(crate) fn begin_listing(&mut self) -> ListRequest {
        self.survey = Some(Surveying::Listing);
        self.roster.begin_listing()
    }

    pub(crate) fn take_listing(
        &mut self,
        now: Instant,
        listed: Vec<SplitState>,
        retired: &[SplitId],
        reader: &mut impl GroupReader,
    ) -> Result<()> {
        debug_assert!(matches!(self.survey, Some(Surveying::Listing)));
        self.survey = None;
        self.needs_review = true;
        self.timetable.listed(now);
        for split in retired {
            self.roster.retire(split.name());
            if let Some(holding) = self.holdings.get_mut(split.name()) {
                reader.stop(split)?;
                holding.stage = Stage::Unsettled;
            }
        }
        self.roster.take_listing(listed);
        let roster = &self.roster;
        if !retired.is_empty() || roster.entries().any(|(_, entry)| roster.lacks_row(entry)) {
            // A lease can be taken only once its row exists, so that can't wait for the interval.
            self.has_rows_to_change = true;
            self.timetable.quicken();
        }
        Ok(())
    }

    pub(crate) fn begin_read(&mut self, now: Instant) -> ReadRequest {
        let mut starting = BTreeMap::new();
        for (name, holding) in &self.holdings {
            if matches!(holding.stage, Stage::Unsettled) && self.roster.get(name).is_some() {
                starting.insert(name.clone(), holding.grant.number);
            }
        }
        let is_founding = self.roster.awaited().is_some();
        let mut create = Vec::new();
        for (_, entry) in self.roster.entries() {
            if self.roster.lacks_row(entry) {
                create.push(Update {
                    state: entry.state().clone(),
                    note: self.note(entry.state(), is_founding, None),
                    grant: None,
                });
            }
        }
        let request = ReadRequest {
            forget: self.roster.dismissed(),
            create,
            starting: starting.keys().cloned().collect(),
        };
        self.survey = Some(Surveying::Reading {
            began: now,
            starting,
        });
        request
    }

    pub(crate) fn take_rows(&mut self, now: Instant, read: RowsRead) {
        let Some(Surveying::Reading { began, starting }) = self.survey.take() else {
            debug_assert!(false, "rows answer a read");
            return;
        };
        self.needs_review = true;
        self.has_rows_to_change = false;
        self.timetable.read(now);
        let postponed = BTreeSet::from_iter(read.postponed);
        let is_final = |name: &str, holding: &Holding| {
            starting.get(name) == Some(&holding.grant.number) && !postponed.contains(name)
        };
        let holdings = &self.holdings;
        self.roster
            .take_rows(read.rows, began, |name| match holdings.get(name) {
                None => Trust::MayBeStale,
                Some(holding) if !matches!(holding.stage, Stage::Unsettled) => Trust::Superseded,
                Some(holding) if is_final(name, holding) => Trust::Final,
                Some(_) => Trust::Unsettled,
            });
        for (name, holding) in &mut self.holdings {
            if is_final(name, holding) {
                holding.stage = Stage::Settled;
            }
        }
    }

    /// Has the survey under way tried again, no sooner than `retry_at`.
    pub(crate) fn survey_failed(&mut self, retry_at: Instant) {
        match self.survey.take() {
            Some(Surveying::Listing) => self.timetable.put_off_listing(retry_at),
            Some(Surveying::Reading { .. }) => self.timetable.put_off_read(retry_at),
            None => debug_assert!(false, "only a survey under way can fail"),
        }
    }
}
