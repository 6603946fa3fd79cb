//! Drives an engine one request at a time.

use std::{ops::Range, time::Duration};

use connector_base::{Error, ErrorKind, Record};
use tokio::time::Instant;

use super::{
    super::{ProducerId, Tuning, action::Action, engine::Engine, requests::Rejections},
    TOPIC, backfilling_engine, engine,
    model::{Model, record},
    tuning, write,
};
use crate::client::{
    net::{Fate, Unanswered},
    wire::{
        code::Code,
        produce::{Answer, Produce, Produced},
    },
};

pub(super) const FIRST_ID: ProducerId = ProducerId { id: 1, epoch: 0 };

/// An engine whose Produce requests, all to broker 0, are carried by hand. Others are answered at once.
pub(super) struct Rig {
    pub(super) engine: Engine,
    pub(super) model: Model,
    pub(super) now: Instant,
    last_id: i64,
    /// Whether the user may read the topic.
    pub(super) may_read: bool,
    /// The time that the engine last asked to be woken at.
    pub(super) alarm: Option<Instant>,
}

impl Rig {
    pub(super) fn with(tuning: Tuning, partitions: usize, transactional_id: Option<&str>) -> Self {
        let now = Instant::now();
        Self::around(engine(tuning, transactional_id, now), partitions, now)
    }

    pub(super) fn around(mut engine: Engine, partitions: usize, now: Instant) -> Self {
        let model = Model::new(partitions);
        engine.add_topic(TOPIC, model.metadata().get(TOPIC), now);
        Self {
            engine,
            model,
            now,
            last_id: 0,
            may_read: true,
            alarm: None,
        }
    }

    /// One partition, with batches of ten records, which has acknowledged records 0 to 9.
    pub(super) fn started() -> Self {
        let mut rig = Self::with(tuning(10), 1, None);
        rig.write(0..10);
        rig.finish();
        rig
    }

    /// The same, where records are old unless their numbers count from [`TODAY`](super::TODAY).
    pub(super) fn in_backfill() -> Self {
        let now = Instant::now();
        let mut rig = Self::around(backfilling_engine(tuning(10), None, now), 1, now);
        rig.write(0..10);
        rig.finish();
        rig
    }

    /// As [`started`](Self::started), in a transaction under the second protocol.
    pub(super) fn in_transaction() -> Self {
        let mut rig = Self::with(tuning(10), 1, Some("job"));
        rig.engine.begin(FIRST_ID, false);
        rig.write(0..10);
        rig.finish();
        rig
    }

    pub(super) fn write(&mut self, numbers: Range<i64>) {
        self.write_records(numbers.map(|number| record(number, 10)).collect());
    }

    pub(super) fn write_records(&mut self, records: Vec<Record>) {
        write(&mut self.engine, &records, |_| None, self.now);
    }

    /// The Produce requests that are due now.
    pub(super) fn requests(&mut self) -> Vec<Produce> {
        let mut requests = Vec::new();
        loop {
            match self.engine.next_action(self.now) {
                Ok(Action::Produce { request, .. }) => requests.push(request),
                Ok(Action::LookUp(_)) => self.engine.looked_up(Ok(self.model.metadata()), self.now),
                Ok(Action::Enrol(_)) => self.engine.enrolled(Ok(())),
                Ok(Action::FindEnds(partitions)) => {
                    let ends = self.model.ends(&partitions);
                    self.engine.found_ends(Ok(ends), self.now);
                }
                Ok(Action::Search(search)) if self.may_read => {
                    let found = self.model.search(&search);
                    self.engine.searched(&search, Ok(found), self.now);
                }
                Ok(Action::Search(search)) => {
                    let refusal = Code::TOPIC_AUTHORIZATION_FAILED.error("a fetch");
                    self.engine.searched(&search, Err(refusal), self.now);
                }
                Ok(Action::Identify) => {
                    self.last_id += 1;
                    let id = self.last_id;
                    let producer = ProducerId { id, epoch: 0 };
                    self.engine.identified(Ok(producer), self.now);
                }
                Err(alarm) => {
                    self.alarm = alarm;
                    return requests;
                }
            }
        }
    }

    /// The requests that are due once any back-off has passed.
    pub(super) fn later_requests(&mut self) -> Vec<Produce> {
        self.now += Duration::from_secs(1);
        self.requests()
    }

    pub(super) fn serve(&mut self, request: &Produce) {
        let produced = self.model.produce(0, request);
        self.engine.produced(0, request, Ok(produced), self.now);
    }

    pub(super) fn answer(&mut self, request: &Produce, code: Code) {
        let produced = Produced {
            answers: vec![Answer::new(code)],
            throttle: Duration::ZERO,
        };
        self.engine.produced(0, request, Ok(produced), self.now);
    }

    pub(super) fn lose_reply(&mut self, request: &Produce) {
        self.model.produce(0, request);
        let unanswered = Unanswered {
            fate: Fate::Unknown,
            error: Error::new(ErrorKind::Unavailable, "the connection was reset"),
        };
        self.engine.produced(0, request, Err(unanswered), self.now);
    }

    /// Serves requests until the engine is idle or has failed, and gives the rejections.
    pub(super) fn finish(&mut self) -> Rejections {
        for _ in 0..1000 {
            if self.engine.is_idle() || self.engine.failure().is_some() {
                let finished = self.engine.take_finished().into_iter();
                return finished.flat_map(|(_, rejections)| rejections).collect();
            }
            for request in self.later_requests() {
                self.serve(&request);
            }
        }
        panic!("the engine makes no progress");
    }

    #[track_caller]
    pub(super) fn assert_stored(&mut self, numbers: impl IntoIterator<Item = i64>) {
        self.finish();
        assert!(
            self.engine.failure().is_none(),
            "{:?}",
            self.engine.failure()
        );
        assert_eq!(self.model.logs[0].numbers, Vec::from_iter(numbers));
    }

    #[track_caller]
    pub(super) fn assert_failed(&mut self, kind: ErrorKind, words: &str) {
        self.finish();
        let error = self.engine.failure().expect("a failure");
        assert_eq!(error.kind(), kind, "{error}");
        assert!(error.to_string().contains(words), "{error}");
        assert!(!error.is_retryable());
        assert!(self.later_requests().is_empty());
    }
}
