//! Matches librdkafka's delivery reports to the requests that wait for them.

use std::{
    collections::{HashMap, HashSet},
    sync::{Mutex, MutexGuard, PoisonError},
};

use connector_base::{ErrorKind, Timestamp};
use tokio::{
    sync::{Notify, oneshot},
    time::Instant,
};

use super::{
    arrivals::{Arrival, Arrivals},
    verdict::Verdict,
};
use crate::{
    librdkafka::{Deliveries, Delivery, Failure, Observer, PartitionKey},
    sink::{
        outage::{Backlog, OutageWarning},
        places::Place,
    },
};

/// A record's tag is its request's number, and then this many bits of its index. So nothing is
/// allocated for a record, and a report that outlives its request points at nothing.
const INDEX_BITS: u32 = 12;
/// The most records in a request.
pub(super) const MAX_RECORDS: usize = 1 << INDEX_BITS;
const INDEX: usize = MAX_RECORDS - 1;

/// The records of a request that don't count as stored, by index.
pub(super) type Failures = Vec<(usize, Fate)>;

/// Why a record doesn't count as stored.
#[derive(Debug, Clone)]
pub(super) enum Fate {
    Failed(Failure),
    /// Its batch was refused for another record's fault, or overtaken while it awaited a retry.
    Spared,
    /// Its batch was refused, and it isn't known for which record's fault, if any one's.
    Doubtful(Failure),
    /// It was stored ahead of an earlier record of its partition, and must follow that one again.
    Early,
}

/// What has gone wrong with batches of several records, which the next producer must allow for.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Setbacks {
    spared: bool,
    pub(super) too_large: bool,
    pub(super) unnamed: bool,
}

impl Setbacks {
    pub(super) fn any(self) -> bool {
        self.spared
    }
}

pub(super) struct Outstanding {
    state: Mutex<State>,
    /// Signalled after each report.
    pub(super) progress: Notify,
    warning: Mutex<OutageWarning>,
    is_transactional: bool,
    is_idempotent: bool,
}

#[derive(Default)]
struct State {
    requests: HashMap<usize, Request>,
    next: usize,
    /// The first failure that sending again wouldn't mend.
    rejection: Option<Failure>,
    setbacks: Setbacks,
    /// The partitions in which a record was spared.
    gaps: HashSet<PartitionKey>,
    /// Where the records are stored, for the few requests that ask.
    places: HashMap<usize, Vec<Place>>,
}

struct Request {
    remaining: usize,
    failures: Failures,
    /// Kept only without idempotence, where requests go one at a time.
    arrivals: Arrivals,
    done: oneshot::Sender<Failures>,
    since: Instant,
}

/// A request that is being queued or awaited. Dropping it forgets the request.
pub(super) struct Awaited<'a> {
    outstanding: &'a Outstanding,
    first_tag: usize,
    done: oneshot::Receiver<Failures>,
}

impl Outstanding {
    pub(super) fn new(warning: OutageWarning, is_transactional: bool, is_idempotent: bool) -> Self {
        Self {
            state: Mutex::default(),
            progress: Notify::new(),
            warning: Mutex::new(warning),
            is_transactional,
            is_idempotent,
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Expects a report, or a call of [`Awaited::fail`], for each of 1 to `MAX_RECORDS` records.
    pub(super) fn expect(&self, records: usize) -> Awaited<'_> {
        let (sender, done) = oneshot::channel();
        let mut state = self.state();
        let first_tag = state.next;
        state.next = first_tag.wrapping_add(MAX_RECORDS);
        let request = Request {
            remaining: records,
            failures: Vec::new(),
            arrivals: Arrivals::default(),
            done: sender,
            since: Instant::now(),
        };
        state.requests.insert(first_tag, request);
        Awaited {
            outstanding: self,
            first_tag,
            done,
        }
    }

    pub(super) fn rejection(&self) -> Option<Failure> {
        self.state().rejection.clone()
    }

    pub(super) fn setbacks(&self) -> Setbacks {
        self.state().setbacks
    }

    /// Waits until every request has its reports.
    pub(super) async fn drained(&self) {
        loop {
            let progress = self.progress.notified();
            if self.state().requests.is_empty() {
                return;
            }
            progress.await;
        }
    }

    fn settle(&self, reports: impl Iterator<Item = Delivery>, verdict: Verdict) {
        let mut state = self.state();
        // A report is for one partition's batch, so it comes in runs from the same request.
        let mut run = (0, 0);
        for report in reports {
            if report.tag & !INDEX != run.0 {
                state.count(run);
                run = (report.tag & !INDEX, 0);
            }
            run.1 += 1;
            if !self.is_idempotent {
                state.arrive(&report);
            }
            match report.result {
                Ok(()) if state.setbacks.spared && state.gaps.contains(&report.partition) => {
                    state.note(report.tag, Fate::Early);
                }
                Ok(()) if state.places.is_empty() => {}
                Ok(()) => state.place(report.tag, report.partition, report.offset),
                Err(failure) if verdict.spares(report.tag, &failure) => {
                    state.setbacks.spared = true;
                    state.setbacks.too_large |= verdict == Verdict::TooLarge;
                    state.setbacks.unnamed |= verdict == Verdict::Unnamed;
                    state.gaps.insert(report.partition);
                    let fate = match verdict {
                        Verdict::TooLarge | Verdict::Unnamed => Fate::Doubtful(failure),
                        Verdict::Individual | Verdict::Culprit(_) => Fate::Spared,
                    };
                    state.note(report.tag, fate);
                }
                Err(failure) => state.note(report.tag, Fate::Failed(failure)),
            }
        }
        state.count(run);
        drop(state);
        self.progress.notify_waiters();
    }
}

impl State {
    fn count(&mut self, (first_tag, records): (usize, usize)) {
        let Some(request) = self.requests.get_mut(&first_tag) else {
            return;
        };
        request.remaining = request.remaining.saturating_sub(records);
        if request.remaining == 0
            && let Some(mut request) = self.requests.remove(&first_tag)
        {
            let early = request.arrivals.out_of_order();
            request
                .failures
                .extend(early.map(|index| (index, Fate::Early)));
            let _ = request.done.send(request.failures);
        }
    }

    fn arrive(&mut self, report: &Delivery) {
        if let Some(request) = self.requests.get_mut(&(report.tag & !INDEX)) {
            let arrival = Arrival {
                index: report.tag & INDEX,
                is_stored: report.result.is_ok(),
            };
            request.arrivals.push(report.partition, arrival);
        }
    }

    fn place(&mut self, tag: usize, partition: PartitionKey, offset: i64) {
        if let Some(places) = self.places.get_mut(&(tag & !INDEX)) {
            places.push(Place {
                index: tag & INDEX,
                partition: partition.number(),
                offset,
            });
        }
    }

    #[cold]
    fn note(&mut self, tag: usize, fate: Fate) {
        if let Fate::Failed(failure) | Fate::Doubtful(failure) = &fate
            && !matches!(failure.kind(), ErrorKind::Unavailable | ErrorKind::Other)
        {
            self.rejection.get_or_insert_with(|| failure.clone());
        }
        if let Some(request) = self.requests.get_mut(&(tag & !INDEX)) {
            request.failures.push((tag & INDEX, fate));
        }
    }
}

impl Observer for Outstanding {
    fn delivered(&self, deliveries: Deliveries<'_>) {
        match deliveries.batch() {
            Ok(()) => self.settle(deliveries, Verdict::Individual),
            Err(failure) => {
                let reports: Vec<_> = deliveries.collect();
                let verdict = Verdict::on(&failure, &reports, Timestamp::now());
                self.settle(reports.into_iter(), verdict);
            }
        }
    }

    fn has_lost_transaction(&self) -> bool {
        self.is_transactional && self.state().rejection.is_some()
    }

    fn tick(&self, trouble: Option<&str>) {
        let state = self.state();
        let requests = || state.requests.values();
        let Some(since) = requests().map(|request| request.since).min() else {
            return;
        };
        let records = requests().map(|request| request.remaining).sum();
        drop(state);
        let mut warning = self.warning.lock().unwrap_or_else(PoisonError::into_inner);
        warning.consider(Backlog { records, since }, trouble);
    }
}

impl Awaited<'_> {
    #[inline]
    pub(super) fn tag(&self, index: usize) -> usize {
        self.first_tag | index
    }

    /// Keeps where the request's records are stored. Call it before any of them is queued.
    pub(super) fn keep_places(&self) {
        let mut state = self.outstanding.state();
        state.places.insert(self.first_tag, Vec::new());
    }

    pub(super) fn take_places(&self) -> Vec<Place> {
        let mut state = self.outstanding.state();
        state.places.remove(&self.first_tag).unwrap_or_default()
    }

    /// Settles a record that librdkafka didn't take.
    pub(super) fn fail(&self, index: usize, failure: Failure) {
        let mut state = self.outstanding.state();
        state.note(self.tag(index), Fate::Failed(failure));
        state.count((self.first_tag, 1));
        drop(state);
        self.outstanding.progress.notify_waiters();
    }

    pub(super) async fn failures(&mut self) -> Failures {
        let done = (&mut self.done).await;
        done.expect("a request is removed without an answer only when this is dropped")
    }
}

impl Drop for Awaited<'_> {
    fn drop(&mut self) {
        let mut state = self.outstanding.state();
        state.requests.remove(&self.first_tag);
        state.places.remove(&self.first_tag);
    }
}
