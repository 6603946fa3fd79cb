//! Counts off the records of each of the sink's requests, until all have an outcome.

use connector_base::Error;
use rustc_hash::FxHashMap;
use tokio::time::Instant;

use crate::sink::{outage::Backlog, places::Place};

/// Stands for one request. Numbers come round again, long after their request has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct RequestId(u32);

/// Stands for one record: its request, and its index there.
#[derive(Debug, Clone, Copy)]
pub(super) struct Tag {
    pub(super) request_id: RequestId,
    pub(super) index: u32,
}

/// The records of a request that can never be stored, by index. All the others are stored.
pub(in crate::sink) type Rejections = Vec<(usize, Error)>;

#[derive(Default)]
pub(super) struct Requests {
    waiting: FxHashMap<RequestId, Waiting>,
    finished: Vec<(RequestId, Rejections)>,
    /// Where the records are stored, for the few requests that ask.
    places: FxHashMap<RequestId, Vec<Place>>,
    next: u32,
}

struct Waiting {
    remaining: usize,
    rejections: Rejections,
    since: Instant,
}

impl Requests {
    pub(super) fn open(&mut self, records: usize, now: Instant) -> RequestId {
        let request_id = RequestId(self.next);
        self.next = self.next.wrapping_add(1);
        let waiting = Waiting {
            remaining: records,
            rejections: Vec::new(),
            since: now,
        };
        self.waiting.insert(request_id, waiting);
        // A request with no records has ended already.
        self.count_off(request_id, 0);
        request_id
    }

    /// Keeps the places of a request's records, until they are [taken](Self::take_places).
    pub(super) fn keep_places(&mut self, request_id: RequestId) {
        self.places.insert(request_id, Vec::new());
    }

    pub(super) fn take_places(&mut self, request_id: RequestId) -> Vec<Place> {
        self.places.remove(&request_id).unwrap_or_default()
    }

    /// Counts off a batch that `partition` has stored from `offset` on, which is negative if the
    /// broker didn't say.
    pub(super) fn store(&mut self, tags: &[Tag], partition: i32, offset: i64) {
        if !self.places.is_empty() {
            for (tag, place_in_batch) in tags.iter().zip(0_i64..) {
                if let Some(places) = self.places.get_mut(&tag.request_id) {
                    places.push(Place {
                        index: tag.index as usize,
                        partition,
                        offset: if offset < 0 {
                            offset
                        } else {
                            offset.saturating_add(place_in_batch)
                        },
                    });
                }
            }
        }
        for run in tags.chunk_by(|one, next| one.request_id == next.request_id) {
            self.count_off(run[0].request_id, run.len());
        }
    }

    pub(super) fn reject(&mut self, tag: Tag, error: Error) {
        if let Some(waiting) = self.waiting.get_mut(&tag.request_id) {
            waiting.rejections.push((tag.index as usize, error));
        }
        self.count_off(tag.request_id, 1);
    }

    fn count_off(&mut self, request_id: RequestId, records: usize) {
        let Some(waiting) = self.waiting.get_mut(&request_id) else {
            debug_assert!(false, "a record got a second outcome");
            return;
        };
        waiting.remaining -= records;
        if waiting.remaining == 0 {
            let rejections = std::mem::take(&mut waiting.rejections);
            self.finished.push((request_id, rejections));
            self.waiting.remove(&request_id);
        }
    }

    pub(super) fn take_finished(&mut self) -> Vec<(RequestId, Rejections)> {
        std::mem::take(&mut self.finished)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub(super) fn backlog(&self) -> Option<Backlog> {
        let requests = || self.waiting.values();
        Some(Backlog {
            since: requests().map(|request| request.since).min()?,
            records: requests().map(|request| request.remaining).sum(),
        })
    }
}
