//! Forms requests from queued records, and puts back those to be sent again. It takes `now` and
//! does no I/O.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use tokio::{sync::oneshot, time::Instant};

use super::{Lane, Outcome, SinkLimits};
use crate::{Error, Record, Result, retry::Retry};

/// The wait after a request in which the sink sent nothing, so that asking again doesn't spin.
const UNSENT_DELAY: Duration = Duration::from_millis(5);

/// What the producer keeps beside each record.
#[derive(Debug)]
pub(super) struct Tag {
    pub(super) number: u64,
    pub(super) size: usize,
    pub(super) receipt: Option<oneshot::Sender<Result<()>>>,
}

#[derive(Debug)]
pub(super) struct Request {
    pub(super) lane: Lane,
    pub(super) records: Vec<Record>,
    pub(super) tags: Vec<Tag>,
}

/// What a request's outcomes came to.
#[derive(Debug, Default)]
pub(super) struct Settled {
    pub(super) stored: Vec<Tag>,
    pub(super) failed: Vec<(Record, Tag, Error)>,
    /// How many records will be tried again after an error, and the first such error.
    pub(super) retried: Option<(usize, Error)>,
}

#[derive(Debug, Default)]
struct Queue {
    /// In the order in which they were accepted.
    entries: VecDeque<(Record, Tag)>,
    bytes: usize,
    /// When the oldest entry has lingered long enough. `None` is at once.
    linger_until: Option<Instant>,
    backoff_until: Option<Instant>,
    in_flight: usize,
    /// Records have come back, so later requests may yet bring back records that go before the rest.
    draining: bool,
    retry: Retry,
}

#[derive(Debug)]
pub(super) struct Lanes {
    limits: SinkLimits,
    retry_deadline: Option<Duration>,
    queues: BTreeMap<Lane, Queue>,
    in_flight: usize,
    /// The lane served last. The search goes on after it, so that none starves.
    last: Lane,
}

impl Lanes {
    pub(super) fn new(limits: SinkLimits, retry_deadline: Option<Duration>) -> Self {
        Self {
            limits,
            retry_deadline,
            queues: BTreeMap::new(),
            in_flight: 0,
            last: Lane::default(),
        }
    }

    #[inline]
    pub(super) fn push(&mut self, lane: Lane, record: Record, tag: Tag, now: Instant) {
        let queue = self.queues.entry(lane).or_default();
        if queue.entries.is_empty() {
            queue.linger_until = Some(now + self.limits.linger.min(Duration::from_secs(86_400)));
        }
        queue.bytes += tag.size;
        queue.entries.push_back((record, tag));
    }

    /// Routes every queued record again, in order. Gives `false` while a request is in flight.
    pub(super) fn reroute(&mut self, lane: impl Fn(&Record) -> Lane, now: Instant) -> bool {
        if self.in_flight > 0 {
            return false;
        }
        let mut entries = Vec::new();
        for queue in self.queues.values_mut() {
            entries.extend(queue.entries.drain(..));
            queue.bytes = 0;
        }
        entries.sort_by_key(|(_, tag)| tag.number);
        for (record, tag) in entries {
            self.push(lane(&record), record, tag, now);
        }
        self.queues.retain(|_, queue| {
            queue.linger_until = None;
            !queue.entries.is_empty()
        });
        true
    }

    /// The next request that is due, or else the time at which one will be.
    pub(super) fn next(&mut self, now: Instant, urgent: bool) -> Result<Request, Option<Instant>> {
        if self.in_flight >= self.limits.requests {
            return Err(None);
        }
        let after = (
            std::ops::Bound::Excluded(self.last),
            std::ops::Bound::Unbounded,
        );
        let in_turn = self
            .queues
            .range(after)
            .chain(self.queues.range(..=self.last));
        let (mut due, mut soonest) = (None, None::<Instant>);
        for (lane, queue) in in_turn {
            match queue.due_at(&self.limits, urgent, now) {
                Some(at) if at <= now => {
                    due = Some(*lane);
                    break;
                }
                Some(at) => soonest = Some(soonest.map_or(at, |other| other.min(at))),
                None => {}
            }
        }
        let lane = due.ok_or(soonest)?;
        let queue = self.queues.get_mut(&lane).ok_or(soonest)?;
        let (records, tags) = queue.take(&self.limits);
        self.in_flight += 1;
        self.last = lane;
        Ok(Request {
            lane,
            records,
            tags,
        })
    }

    /// Takes in one outcome for each record of a request.
    pub(super) fn settle(
        &mut self,
        request: Request,
        outcomes: Vec<Outcome>,
        now: Instant,
    ) -> Settled {
        self.in_flight -= 1;
        let queue = self.queues.entry(request.lane).or_default();
        queue.in_flight -= 1;
        let any_stored = outcomes.iter().any(|it| matches!(it, Outcome::Stored));
        if any_stored {
            queue.retry.succeeded();
        }
        let (mut settled, mut back, mut delay) = (Settled::default(), Vec::new(), None);
        settled.stored.reserve(outcomes.len());
        let entries = request.records.into_iter().zip(request.tags);
        for ((record, tag), outcome) in entries.zip(outcomes) {
            match outcome {
                Outcome::Stored => settled.stored.push(tag),
                Outcome::Unsent => back.push((record, tag)),
                Outcome::Failed(error) if !error.is_retryable() => {
                    settled.failed.push((record, tag, error));
                }
                Outcome::Failed(error) => {
                    let next = || queue.retry.delay(&error, now, self.retry_deadline);
                    match delay.get_or_insert_with(next) {
                        Ok(_) => {
                            settled.retried.get_or_insert((0, error)).0 += 1;
                            back.push((record, tag));
                        }
                        Err(gave_up) => settled.failed.push((record, tag, gave_up.clone())),
                    }
                }
            }
        }
        let stuck = !any_stored && settled.failed.is_empty();
        if let Some(delay) = delay.and_then(Result::ok).or(stuck.then_some(UNSENT_DELAY)) {
            queue.backoff_until = queue.backoff_until.max(Some(now + delay));
        }
        queue.put_back(back);
        if queue.entries.is_empty() && queue.in_flight == 0 {
            self.queues.remove(&request.lane);
        }
        settled
    }

    /// Takes out every queued record's tag.
    pub(super) fn abandon(&mut self) -> impl Iterator<Item = Tag> {
        let queues = std::mem::take(&mut self.queues).into_values();
        queues.flat_map(|queue| queue.entries).map(|(_, tag)| tag)
    }
}

impl Queue {
    fn due_at(&self, limits: &SinkLimits, urgent: bool, now: Instant) -> Option<Instant> {
        let most = if self.draining {
            1
        } else {
            limits.lane_requests
        };
        if self.entries.is_empty() || self.in_flight >= most {
            return None;
        }
        let full = self.entries.len() >= limits.records || self.bytes >= limits.bytes;
        let linger_until = self.linger_until.filter(|_| !full && !urgent);
        linger_until.max(self.backoff_until).or(Some(now))
    }

    fn take(&mut self, limits: &SinkLimits) -> (Vec<Record>, Vec<Tag>) {
        let (mut count, mut bytes) = (0, 0);
        for (_, tag) in self.entries.iter().take(limits.records) {
            if count > 0 && bytes + tag.size > limits.bytes {
                break;
            }
            (count, bytes) = (count + 1, bytes + tag.size);
        }
        self.bytes -= bytes;
        self.in_flight += 1;
        self.draining = false;
        self.entries.drain(..count).unzip()
    }

    fn put_back(&mut self, entries: Vec<(Record, Tag)>) {
        if entries.is_empty() {
            return;
        }
        for entry in entries.into_iter().rev() {
            self.bytes += entry.1.size;
            self.entries.push_front(entry);
        }
        if std::mem::replace(&mut self.draining, true) {
            let entries = self.entries.make_contiguous();
            entries.sort_by_key(|(_, tag)| tag.number);
        }
        self.linger_until = None;
    }
}
