//! Works out one split's lag from what the reader and the server have said. It has no clock and
//! does no I/O.
//!
//! Places in the split are counts of the records that this reader has handed out. So an end that
//! the server has named stays valid while the reader moves toward it.

use std::{mem, time::Duration};

use crate::{
    Timestamp,
    source::{
        connector::{Lag, LagSurvey},
        schedule::Standing,
    },
};

/// For how long after the next news is due a split still counts as caught up.
const GRACE: Duration = Duration::from_secs(10);

/// The split had `end` records at the time `at`, or later.
#[derive(Debug, Clone, Copy)]
struct End {
    end: u64,
    at: Timestamp,
}

/// A question to the server, about the place after `handed_out` records.
#[derive(Debug, Clone, Copy)]
pub(super) struct Question {
    pub(super) handed_out: u64,
    pub(super) at: Timestamp,
}

#[derive(Debug)]
pub(super) struct Estimate {
    survey: LagSurvey,
    handed_out: u64,
    /// What the reader last said.
    standing: Standing,
    /// When the server last said anything, or else when the split came.
    heard_at: Timestamp,
    asked_at: Timestamp,
    /// The last end that the server counted to.
    counted: Option<End>,
    /// The end, if the server's latest word gave it.
    tip: Option<End>,
    /// All that the server had at this time has been handed out.
    caught_up_at: Option<Timestamp>,
    /// The time of the next record, or else of the last.
    record_time: Option<Timestamp>,
    /// Whether that came from a survey, and the reader hasn't moved since.
    has_found_next: bool,
}

impl Estimate {
    pub(super) fn new(survey: LagSurvey, now: Timestamp) -> Self {
        Self {
            survey,
            handed_out: 0,
            standing: Standing::default(),
            heard_at: now,
            asked_at: now,
            counted: None,
            tip: None,
            caught_up_at: None,
            record_time: None,
            has_found_next: false,
        }
    }

    pub(super) fn handed_out(&self) -> u64 {
        self.handed_out
    }

    /// Takes in how the split stands after `records` more were handed out. An answer that is new
    /// may have waited for the reader, and is only known to be from after `not_before`.
    pub(super) fn observe(&mut self, records: u64, standing: Standing, not_before: Timestamp) {
        self.handed_out += records;
        let earlier = mem::replace(&mut self.standing, standing);
        if records > 0 || standing.record_time != earlier.record_time {
            self.record_time = standing.record_time;
            self.has_found_next = false;
        }
        if standing.answers != earlier.answers {
            let to_end = standing.pending.or(standing.to_tip);
            let end = to_end.map(|records| self.handed_out.saturating_add(records));
            self.learn(end, standing.pending.is_some(), not_before);
        }
        self.note_catching_up();
    }

    /// Whether the server should be asked now. If so, it is taken to be.
    pub(super) fn ask(&mut self, now: Timestamp) -> bool {
        let due = match self.survey {
            _ if self.standing.is_finished => return false,
            LagSurvey::None => return false,
            LagSurvey::Time(_) if self.standing.has_next || self.has_found_next => return false,
            LagSurvey::Time(interval) => self.heard_at.max(self.asked_at) + interval,
            LagSurvey::Records(interval) => {
                let counted_at = self.counted.map_or(self.asked_at, |counted| counted.at);
                counted_at.max(self.asked_at) + interval
            }
        };
        if now < due {
            return false;
        }
        self.asked_at = now;
        true
    }

    pub(super) fn answer(&mut self, question: Question, lag: Lag) {
        let Question { handed_out, at } = question;
        match lag {
            Lag::Unknown => {}
            Lag::Records(records) => self.learn(Some(handed_out.saturating_add(records)), true, at),
            Lag::CaughtUp => self.learn(Some(handed_out), false, at),
            Lag::Since(arrival) => {
                self.learn(None, false, at);
                if handed_out == self.handed_out {
                    self.record_time = Some(arrival);
                    self.has_found_next = true;
                }
            }
        }
        self.note_catching_up();
    }

    /// Takes in the server's word at the time `at`, unless it has said something since.
    fn learn(&mut self, end: Option<u64>, is_counted: bool, at: Timestamp) {
        let end = end.map(|end| End { end, at });
        if is_counted && self.counted.is_none_or(|counted| counted.at <= at) {
            self.counted = end;
        }
        if self.heard_at <= at {
            self.heard_at = at;
            self.tip = end;
        }
    }

    fn reached_tip(&self) -> Option<End> {
        let tip = self.tip?;
        (self.handed_out >= tip.end && !self.standing.has_next).then_some(tip)
    }

    fn note_catching_up(&mut self) {
        if let Some(tip) = self.reached_tip() {
            self.caught_up_at = Some(tip.at);
        }
    }

    /// Says that nothing of the split is to be read here any more.
    pub(super) fn finish(&mut self) {
        self.standing.is_finished = true;
    }

    /// The lag in records, if the server has ever counted them.
    pub(super) fn records(&self) -> Option<u64> {
        let counted = self.counted?;
        if self.standing.is_finished {
            return Some(0);
        }
        Some(counted.end.saturating_sub(self.handed_out))
    }

    /// For how long the oldest record that isn't handed out can have waited, if anything shows it.
    pub(super) fn time(&mut self, now: Timestamp) -> Option<Duration> {
        // A record that is dated in the future has waited since it was first seen.
        self.record_time = self.record_time.map(|time| time.min(now));
        let since = self.record_time.max(self.caught_up_at)?;
        let trusted_for = GRACE.saturating_add(self.survey.interval().unwrap_or_default());
        let tip = self.reached_tip();
        if self.standing.is_finished || tip.is_some_and(|tip| now <= tip.at + trusted_for) {
            return Some(Duration::ZERO);
        }
        let millis = now.as_millis().saturating_sub(since.as_millis());
        Some(Duration::from_millis(millis.try_into().unwrap_or(0)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const COUNTING: LagSurvey = LagSurvey::Records(Duration::from_secs(3));
    const TIMING: LagSurvey = LagSurvey::Time(Duration::from_secs(10));

    fn at(seconds: i64) -> Timestamp {
        Timestamp::from_millis(seconds * 1000)
    }

    fn seconds(estimate: &mut Estimate, now: i64) -> Option<u64> {
        estimate.time(at(now)).map(|lag| lag.as_secs())
    }

    /// A split whose five records, the last from the time 10, were all handed out by the time 1000.
    fn caught_up(survey: LagSurvey) -> Estimate {
        let mut estimate = Estimate::new(survey, at(1000));
        let standing = Standing {
            answers: 1,
            pending: (survey == COUNTING).then_some(0),
            to_tip: Some(0),
            record_time: Some(at(10)),
            ..Standing::default()
        };
        estimate.observe(5, standing, at(1000));
        estimate
    }

    fn survey(estimate: &mut Estimate, now: i64, lag: Lag) {
        assert!(estimate.ask(at(now)), "no survey is due at {now}");
        let question = Question {
            handed_out: estimate.handed_out(),
            at: at(now),
        };
        estimate.answer(question, lag);
    }

    #[test]
    fn a_quiet_split_has_no_lag_however_old_its_last_record_is() {
        let mut estimate = caught_up(COUNTING);
        assert!(!estimate.ask(at(1002)));
        survey(&mut estimate, 5000, Lag::Records(0));
        assert_eq!(estimate.records(), Some(0));
        assert_eq!(seconds(&mut estimate, 5002), Some(0));
    }

    #[test]
    fn records_that_come_during_a_stall_have_waited_since_the_split_was_last_caught_up() {
        let mut estimate = caught_up(COUNTING);
        survey(&mut estimate, 5000, Lag::Records(0));
        survey(&mut estimate, 5003, Lag::Records(60_000));
        assert_eq!(estimate.records(), Some(60_000));
        assert_eq!(seconds(&mut estimate, 5060), Some(60));
    }

    #[test]
    fn an_answer_that_waited_out_a_stall_does_not_undo_a_survey() {
        let mut estimate = caught_up(COUNTING);
        survey(&mut estimate, 5000, Lag::Records(100));
        let stale = Standing {
            answers: 2,
            pending: Some(0),
            to_tip: Some(0),
            ..Standing::default()
        };
        estimate.observe(10, stale, at(1001));
        assert_eq!(estimate.records(), Some(90));
        assert_eq!(seconds(&mut estimate, 5001), Some(4001));
    }

    #[test]
    fn the_lag_in_time_grows_while_the_server_is_silent() {
        let mut estimate = caught_up(COUNTING);
        survey(&mut estimate, 1003, Lag::Unknown);
        assert_eq!(seconds(&mut estimate, 1013), Some(0));
        assert_eq!(seconds(&mut estimate, 1300), Some(300));
    }

    #[test]
    fn a_server_that_tells_times_is_asked_only_until_the_next_record_is_found() {
        let mut estimate = caught_up(TIMING);
        assert!(!estimate.ask(at(1009)));
        survey(&mut estimate, 1010, Lag::CaughtUp);
        assert_eq!(seconds(&mut estimate, 1025), Some(0));
        survey(&mut estimate, 1025, Lag::Since(at(1017)));
        assert!(!estimate.ask(at(2000)));
        assert_eq!(seconds(&mut estimate, 2000), Some(983));
        assert_eq!(estimate.records(), None);
    }

    #[test]
    fn a_held_record_needs_no_request_and_ages_even_if_it_is_dated_in_the_future() {
        let mut estimate = Estimate::new(TIMING, at(1000));
        assert_eq!(seconds(&mut estimate, 1000), None);
        let held = Standing {
            answers: 1,
            has_next: true,
            record_time: Some(at(9000)),
            ..Standing::default()
        };
        estimate.observe(0, held, at(1000));
        assert_eq!(seconds(&mut estimate, 1001), Some(0));
        estimate.observe(0, held, at(1100));
        assert_eq!(seconds(&mut estimate, 1101), Some(100));
        assert!(!estimate.ask(at(2000)));
        estimate.finish();
        assert_eq!(seconds(&mut estimate, 2000), Some(0));
    }
}
