//! Forms requests from queued records, and puts back those to be sent again.

use std::{
    collections::BTreeMap,
    ops::Bound::{Excluded, Unbounded},
    time::Duration,
};

use prefetch_index::prefetch_index;
use tokio::time::Instant;

use super::{Entries, Tag};
use crate::{
    Error, Record, Result,
    runtime::retry::Retry,
    sink::{Element, Lane, Outcome, Placements, SinkLimits},
};

/// The wait after a request in which the sink sent nothing, so that asking again doesn't spin.
const UNSENT_DELAY: Duration = Duration::from_millis(5);
/// How many records before its turn a key starts to be loaded.
const LOOK_AHEAD: usize = 12;
/// A longer linger could overflow the clock.
const LONGEST_LINGER: Duration = Duration::from_secs(86_400);

/// The oldest records of one lane, on their way to the sink.
#[derive(Debug)]
pub(in crate::sink) struct Request {
    lane: Lane,
    records: Vec<Record>,
    tags: Vec<Tag>,
}

impl Request {
    pub(in crate::sink) fn lane(&self) -> Lane {
        self.lane
    }

    pub(in crate::sink) fn records(&self) -> &[Record] {
        &self.records
    }

    /// Asks for the placement of each record that has a receipt.
    pub(in crate::sink) fn wanted_placements(&self) -> Placements {
        let indexes = 0..self.tags.len();
        Placements::wanted_for(indexes.filter(|index| self.tags[*index].has_receipt()))
    }

    /// Keeps the sink's answers for the records' receipts.
    pub(in crate::sink) fn keep_placements(&mut self, placements: Placements) {
        for (index, placement) in placements.into_answers() {
            self.tags[index].set_placement(placement);
        }
    }

    /// The same entries, for a sink that gets watermarks.
    pub(in crate::sink) fn elements(&self) -> Vec<Element<'_>> {
        let entries = self.records.iter().zip(&self.tags);
        let elements = entries.map(|(record, tag)| match record.timestamp() {
            Some(watermark) if tag.is_watermark() => Element::Watermark(watermark),
            _ => Element::Record(record),
        });
        elements.collect()
    }
}

/// What the dispatcher should do now.
pub(in crate::sink) enum Next {
    Send(Request),
    /// Wait until this time. With none, only an answer or a new record can make a request due.
    Wait(Option<Instant>),
}

/// What a request's outcomes came to.
#[derive(Debug, Default)]
pub(in crate::sink) struct Settled {
    pub(in crate::sink) stored: Vec<Tag>,
    pub(in crate::sink) failed: Vec<Failed>,
    /// How many records will be tried again after an error.
    pub(in crate::sink) retried: usize,
    /// The first such error.
    pub(in crate::sink) retry_cause: Option<Error>,
}

/// A record that will not be tried again.
#[derive(Debug)]
pub(in crate::sink) struct Failed {
    pub(in crate::sink) record: Record,
    pub(in crate::sink) tag: Tag,
    pub(in crate::sink) error: Error,
}

/// The queue of each lane that has records waiting or in flight.
#[derive(Debug)]
pub(in crate::sink) struct Lanes {
    limits: SinkLimits,
    retry_deadline: Option<Duration>,
    queues: BTreeMap<Lane, LaneQueue>,
    in_flight: usize,
    /// The lane served last. The search goes on after it, so that none starves.
    last: Lane,
    /// The lane of each record that is being routed. It is kept to save allocating it again.
    chosen: Vec<Lane>,
}

impl Lanes {
    pub(in crate::sink) fn new(limits: SinkLimits, retry_deadline: Option<Duration>) -> Self {
        Self {
            limits,
            retry_deadline,
            queues: BTreeMap::new(),
            in_flight: 0,
            last: Lane::default(),
            chosen: Vec::new(),
        }
    }

    /// Moves `arrivals` to their lanes.
    pub(in crate::sink) fn route(
        &mut self,
        arrivals: &mut Entries,
        lane: impl Fn(&Record) -> Lane,
        now: Instant,
    ) {
        let mut lanes = std::mem::take(&mut self.chosen);
        lanes.clear();
        let mut ahead = arrivals.records().skip(LOOK_AHEAD);
        lanes.extend(arrivals.records().map(move |record| {
            // A key most often decides the lane, and is still in the cache of the sender's core.
            if let Some(key) = ahead.next().and_then(Record::key) {
                prefetch_index(key, 0);
            }
            lane(record)
        }));
        match lanes.first() {
            Some(first) if lanes.iter().all(|lane| lane == first) => {
                self.back_of(*first, now).append(arrivals);
            }
            _ => {
                for (lane, (record, tag)) in lanes.iter().zip(arrivals.drain()) {
                    self.back_of(*lane, now).push(record, tag);
                }
            }
        }
        self.chosen = lanes;
    }

    /// A lane's entries, which are about to be added to.
    #[inline]
    fn back_of(&mut self, lane: Lane, now: Instant) -> &mut Entries {
        let queue = self.queues.entry(lane).or_default();
        if queue.entries.is_empty() {
            queue.linger_until = Some(now + self.limits.linger.min(LONGEST_LINGER));
        }
        &mut queue.entries
    }

    /// Routes every queued record again, in order. Gives `false` while a request is in flight.
    pub(in crate::sink) fn reroute(
        &mut self,
        lane: impl Fn(&Record) -> Lane,
        now: Instant,
    ) -> bool {
        if self.in_flight > 0 {
            return false;
        }
        let mut entries = Entries::default();
        for queue in self.queues.values_mut() {
            entries.append(&mut queue.entries);
        }
        entries.sort();
        self.route(&mut entries, lane, now);
        self.queues.retain(|_, queue| {
            queue.linger_until = None;
            !queue.entries.is_empty()
        });
        true
    }

    /// The next request that is due. If `is_urgent`, records don't linger.
    pub(in crate::sink) fn next(&mut self, now: Instant, is_urgent: bool) -> Next {
        if self.in_flight >= self.limits.requests {
            return Next::Wait(None);
        }
        let later_lanes = self.queues.range((Excluded(self.last), Unbounded));
        let earlier_lanes = self.queues.range(..=self.last);
        let mut soonest: Option<Instant> = None;
        for (&lane, queue) in later_lanes.chain(earlier_lanes) {
            let Some(due_at) = queue.due_at(&self.limits, is_urgent, now) else {
                continue;
            };
            if due_at <= now {
                return Next::Send(self.take_request(lane));
            }
            if soonest.is_none_or(|soonest| due_at < soonest) {
                soonest = Some(due_at);
            }
        }
        Next::Wait(soonest)
    }

    fn take_request(&mut self, lane: Lane) -> Request {
        self.in_flight += 1;
        self.last = lane;
        let queue = self.queues.entry(lane).or_default();
        let (records, tags) = queue.take(&self.limits);
        debug_assert!(!records.is_empty(), "only a lane with records is due");
        Request {
            lane,
            records,
            tags,
        }
    }

    /// Takes in one outcome for each record of a request.
    pub(in crate::sink) fn settle(
        &mut self,
        request: Request,
        outcomes: Vec<Outcome>,
        now: Instant,
    ) -> Settled {
        debug_assert_eq!(outcomes.len(), request.records.len());
        self.in_flight -= 1;
        let lane = request.lane;
        let queue = self.queues.entry(lane).or_default();
        let settled = queue.settle(request, outcomes, now, self.retry_deadline);
        if queue.entries.is_empty() && queue.in_flight == 0 {
            self.queues.remove(&lane);
        }
        settled
    }

    /// Takes out every queued record's tag.
    pub(in crate::sink) fn abandon(&mut self) -> impl Iterator<Item = Tag> {
        let queues = self.queues.values_mut();
        queues.flat_map(|queue| queue.entries.drain().map(|(_, tag)| tag))
    }
}

#[derive(Debug, Default)]
struct LaneQueue {
    /// In the order in which they were accepted.
    entries: Entries,
    /// When the oldest entry has lingered long enough. `None` is at once.
    linger_until: Option<Instant>,
    backoff_until: Option<Instant>,
    in_flight: usize,
    /// Records have come back. The requests still in flight may bring back others that go before
    /// the rest of the queue, so the lane sends nothing until all of them are answered.
    is_draining: bool,
    retry: Retry,
}

impl LaneQueue {
    fn due_at(&self, limits: &SinkLimits, is_urgent: bool, now: Instant) -> Option<Instant> {
        let must_drain = self.is_draining && self.in_flight > 0;
        if self.entries.is_empty() || must_drain || self.in_flight >= limits.lane_requests {
            return None;
        }
        let is_full = self.entries.len() >= limits.records || self.entries.bytes() >= limits.bytes;
        let mut due_at = self.backoff_until;
        if !is_full && !is_urgent {
            due_at = due_at.max(self.linger_until);
        }
        Some(due_at.unwrap_or(now))
    }

    fn take(&mut self, limits: &SinkLimits) -> (Vec<Record>, Vec<Tag>) {
        self.in_flight += 1;
        self.is_draining = false;
        self.entries.take(limits.records, limits.bytes)
    }

    fn settle(
        &mut self,
        mut request: Request,
        mut outcomes: Vec<Outcome>,
        now: Instant,
        retry_deadline: Option<Duration>,
    ) -> Settled {
        self.in_flight -= 1;
        let is_stored = |outcome: &Outcome| matches!(outcome, Outcome::Stored);
        let is_any_stored = outcomes.iter().any(is_stored);
        if is_any_stored {
            self.retry.succeeded();
        }

        // Nearly always all records are stored. Those before the first that isn't move in bulk.
        let leading = outcomes
            .iter()
            .take_while(|outcome| is_stored(outcome))
            .count();
        let rest = request
            .records
            .drain(leading..)
            .zip(request.tags.split_off(leading));
        let mut settled = Settled {
            stored: request.tags,
            ..Settled::default()
        };
        let mut returned = Vec::new();
        // A request counts as one failure, however many of its records fail.
        let mut backoff: Option<Result<Duration>> = None;
        for ((record, tag), outcome) in rest.zip(outcomes.drain(leading..)) {
            match outcome {
                Outcome::Stored => settled.stored.push(tag),
                Outcome::Unsent => returned.push((record, tag)),
                Outcome::Failed(error) if !error.is_retryable() => {
                    settled.failed.push(Failed { record, tag, error });
                }
                Outcome::Failed(error) => {
                    let backoff = backoff
                        .get_or_insert_with(|| self.retry.delay(&error, now, retry_deadline));
                    if let Err(gave_up) = backoff {
                        let error = gave_up.clone();
                        settled.failed.push(Failed { record, tag, error });
                    } else {
                        settled.retried += 1;
                        settled.retry_cause.get_or_insert(error);
                        returned.push((record, tag));
                    }
                }
            }
        }

        if let Some(Ok(delay)) = backoff {
            self.back_off_until(now + delay);
        } else if !is_any_stored && settled.failed.is_empty() {
            self.back_off_until(now + UNSENT_DELAY);
        }
        self.put_back(returned);
        settled
    }

    fn back_off_until(&mut self, time: Instant) {
        self.backoff_until = self.backoff_until.max(Some(time));
    }

    fn put_back(&mut self, entries: Vec<(Record, Tag)>) {
        if entries.is_empty() {
            return;
        }
        self.entries.prepend(entries);
        // Requests may be answered in any order, so those that came back earlier may be older.
        if self.is_draining {
            self.entries.sort();
        }
        self.is_draining = true;
        self.linger_until = None;
    }
}
