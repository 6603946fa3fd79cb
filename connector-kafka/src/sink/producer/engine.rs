//! The producer's logic: what to send, to whom and when. It takes `now` and does no I/O.
//!
//! Records come in through [`Engine::write`]. [`Engine::next_action`] says what to ask of the cluster,
//! and each [`Action`] has a method that takes its result. A batch takes records until its broker
//! has room for another request, so batches grow with the load and with the distance.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use connector_base::{Error, Record, Result, Timestamp};
use tokio::time::Instant;

use super::{
    ProducerId, Tuning,
    action::{Action, Search},
    backoff::Alarm,
    compressor::Compressor,
    dispatch::{Dispatcher, Terms},
    errands::Errands,
    expiry::{Calendar, Horizon},
    partition::{Attempt, Context},
    refusal,
    requests::{Rejections, RequestId, Requests},
    topic::Topic,
    topics::Topics,
};
use crate::{
    Compression,
    client::{
        net::{Fate, Unanswered},
        wire::{
            code::Code,
            metadata::TopicMetadata,
            produce::{Produce, Produced, TopicBatches},
        },
    },
    sink::{outage::Backlog, places::Place, router::Group},
};

const KEPT: &str = "a topic is kept while it has records";

pub(super) struct Engine {
    tuning: Tuning,
    calendar: Calendar,
    is_transactional: bool,
    /// Whether we must add each partition to the transaction, as under the first protocol.
    enrols: bool,
    producer: Option<ProducerId>,
    topics: Topics,
    dispatcher: Dispatcher,
    errands: Errands,
    /// The Produce requests that count as in flight, and have yet to be handed out.
    formed: VecDeque<Action>,
    requests: Requests,
    compressor: Compressor,
    /// Whether the topics are to be forgotten when the next epoch begins.
    forgets: bool,
    first_turn: u32,
    trouble: Option<String>,
    failure: Option<Error>,
}

impl Engine {
    pub(super) fn new(
        tuning: Tuning,
        transactional_id: Option<&str>,
        first_turn: u32,
        calendar: Calendar,
    ) -> Self {
        Self {
            compressor: Compressor::new(tuning.compression, tuning.compression_level),
            dispatcher: Dispatcher::new(&tuning, transactional_id),
            tuning,
            calendar,
            is_transactional: transactional_id.is_some(),
            enrols: false,
            producer: None,
            topics: Topics::default(),
            errands: Errands::default(),
            formed: VecDeque::new(),
            requests: Requests::default(),
            forgets: false,
            first_turn,
            trouble: None,
            failure: None,
        }
    }

    pub(super) fn knows(&self, topic: &str) -> bool {
        self.topics.contains(topic)
    }

    /// Starts on a topic, with its `metadata` if that has just been looked up.
    pub(super) fn add_topic(&mut self, name: &str, metadata: Option<&TopicMetadata>, now: Instant) {
        let topic = Topic::new(name, self.tuning.batch, self.first_turn, now);
        self.topics.add(topic);
        if let Some(metadata) = metadata {
            self.learn(name, metadata, now);
        }
    }

    /// Forgets all topics, if nothing is outstanding. Their sequences go with them, so it takes a
    /// new producer id, or waits for a transaction's next epoch.
    pub(super) fn forget_topics(&mut self) {
        if self.is_transactional {
            self.forgets = true;
        } else if self.is_idle() {
            self.topics = Topics::default();
            self.producer = None;
        }
    }

    /// Opens a transaction. Nothing is outstanding.
    pub(super) fn begin(&mut self, producer: ProducerId, enrols: bool) {
        debug_assert!(self.is_idle() || self.producer.is_none() || self.failure.is_some());
        let is_new = self.producer.replace(producer) != Some(producer);
        self.enrols = enrols;
        if is_new && self.is_idle() && std::mem::take(&mut self.forgets) {
            self.topics = Topics::default();
        }
        for partition in self.topics.partitions() {
            partition.is_enrolled = false;
            if is_new {
                partition.restart();
            }
        }
    }

    /// Appends the records of `groups` to their partitions' batches, behind those of earlier calls.
    /// Each group's topic has been [added](Self::add_topic).
    pub(super) fn write(
        &mut self,
        records: &[Record],
        groups: &[Group],
        time_of: impl Fn(&Record) -> Timestamp,
        now: Instant,
    ) -> RequestId {
        let count = groups.iter().map(|group| group.routes.len()).sum();
        let request_id = self.requests.open(count, now);
        let compresses = self.tuning.compression != Compression::None;
        for group in groups {
            let compressor = compresses.then_some(&mut self.compressor);
            let requests = &mut self.requests;
            self.topics
                .append(request_id, records, group, &time_of, compressor, requests);
        }
        // If a burst of writes shared one request, the whole queue would be acknowledged at once,
        // and the sender and the broker would take turns to work.
        while let Some(action) = self.next_produce(&mut Alarm { now, at: None }) {
            self.formed.push_back(action);
        }
        request_id
    }

    /// The next thing to ask of the cluster, or else the time at which there may be one.
    pub(super) fn next_action(&mut self, now: Instant) -> Result<Action, Option<Instant>> {
        if self.failure.is_some() {
            return Err(None);
        }
        let mut alarm = Alarm { now, at: None };
        self.formed
            .pop_front()
            .or_else(|| self.next_errand(&mut alarm))
            .or_else(|| self.next_produce(&mut alarm))
            .ok_or(alarm.at)
    }

    fn next_errand(&mut self, alarm: &mut Alarm) -> Option<Action> {
        let lacks_id = self.producer.is_none() && !self.is_transactional;
        if lacks_id && let Some(action) = self.errands.identify(alarm) {
            return Some(action);
        }
        if let Some(action) = self.errands.look_up(&self.topics, alarm) {
            return Some(action);
        }
        if self.enrols {
            return self.errands.enrol(&self.topics);
        }
        let horizon = self.horizon(alarm.now);
        self.errands.ask(&mut self.topics, horizon, alarm)
    }

    fn next_produce(&mut self, alarm: &mut Alarm) -> Option<Action> {
        let terms = Terms {
            producer: self.producer?,
            enrols: self.enrols,
            horizon: self.horizon(alarm.now),
        };
        self.dispatcher
            .next(&mut self.topics, terms, &mut self.compressor, alarm)
    }

    fn horizon(&self, now: Instant) -> Horizon {
        if self.is_transactional {
            return Horizon::NONE;
        }
        self.calendar.horizon(now)
    }

    /// Takes in what became of the oldest request to `broker`.
    pub(super) fn produced(
        &mut self,
        broker: i32,
        request: &Produce,
        result: Result<Produced, Unanswered>,
        now: Instant,
    ) {
        if self.failure.is_some() {
            return;
        }
        let earlier_trouble = self.trouble.take();
        let waiting_since = self.waiting_since();
        if let Err(error) = self.settle(broker, request, result, now) {
            self.fail(error);
        }
        // A reply about other records says nothing of what keeps the oldest ones waiting.
        if self.trouble.is_none() && self.waiting_since() == waiting_since {
            self.trouble = earlier_trouble;
        }
        self.topics.drop_idle();
    }

    fn waiting_since(&self) -> Option<Instant> {
        Some(self.requests.backlog()?.since)
    }

    fn settle(
        &mut self,
        broker: i32,
        request: &Produce,
        result: Result<Produced, Unanswered>,
        now: Instant,
    ) -> Result<()> {
        let mut may_be_stored = false;
        let answers = match result {
            Ok(Produced { answers, throttle }) => {
                self.dispatcher.ended(broker, throttle, now);
                if !throttle.is_zero() {
                    self.trouble = Some(format!("broker {broker} is enforcing a quota"));
                }
                answers
            }
            Err(Unanswered { error, .. }) if !error.is_retryable() => return Err(error),
            Err(Unanswered { error, fate }) => {
                self.dispatcher.ended(broker, Duration::ZERO, now);
                self.trouble = Some(format!("{error:#}"));
                may_be_stored = fate == Fate::Unknown;
                Vec::new()
            }
        };
        let mut answers = answers.into_iter();
        for TopicBatches { name, batches, .. } in &request.topics {
            let topic = self.topics.named(name).expect(KEPT);
            for batch in batches {
                let in_place = |error| cannot_write(name, batch.partition, error);
                let answer = answers.next();
                let code = answer.as_ref().map(|answer| answer.code);
                let attempt = match answer {
                    Some(answer) => {
                        refusal::judge(answer, self.is_transactional).map_err(in_place)?
                    }
                    None => Attempt::Failed { may_be_stored },
                };
                match attempt {
                    Attempt::Stored { .. } => topic.note_stored(),
                    Attempt::Failed { .. } => {
                        if code != Some(Code::CONCURRENT_TRANSACTIONS) {
                            topic.fresh_until = now;
                        }
                        if let Some(code) = code {
                            let said = refusal::said(code, "");
                            let place = place(name, batch.partition);
                            self.trouble = Some(format!("{said} for {place}"));
                        }
                    }
                    Attempt::Refused(..) => {}
                }
                let mut context = Context {
                    now,
                    pauses: self.tuning.pauses,
                    is_transactional: self.is_transactional,
                    limits: &mut topic.limits,
                    producer: &mut self.producer,
                    requests: &mut self.requests,
                };
                let partition = &mut topic.partitions[batch.partition as usize];
                partition.settle(attempt, &mut context).map_err(in_place)?;
            }
        }
        Ok(())
    }

    pub(super) fn looked_up(
        &mut self,
        result: Result<HashMap<Arc<str>, TopicMetadata>>,
        now: Instant,
    ) {
        let mut is_whole = false;
        match result {
            Ok(topics) => {
                is_whole = !topics.is_empty();
                for (name, metadata) in &topics {
                    is_whole &= self.learn(name, metadata, now);
                }
            }
            Err(error) => self.stumble(error),
        }
        self.errands.looked_up(is_whole, now, self.tuning.pauses);
    }

    /// Gives whether each of the topic's waiting records now has a leader.
    fn learn(&mut self, name: &str, metadata: &TopicMetadata, now: Instant) -> bool {
        let Some(topic) = self.topics.named(name) else {
            return true;
        };
        topic.fresh_until = now + self.tuning.metadata_age;
        match topic.learn(metadata, now) {
            Ok(None) => return true,
            Ok(trouble) => self.trouble = trouble,
            Err(error) => self.fail(error),
        }
        false
    }

    pub(super) fn identified(&mut self, result: Result<ProducerId>, now: Instant) {
        self.errands
            .identified(result.is_ok(), now, self.tuning.pauses);
        match result {
            Ok(producer) => {
                tracing::debug!(?producer, "the producer has a new id");
                self.producer = Some(producer);
            }
            Err(error) => self.stumble(error),
        }
    }

    pub(super) fn enrolled(&mut self, result: Result<()>) {
        for key in self.errands.enrolled() {
            self.topics.partition(key).is_enrolled = result.is_ok();
        }
        if let Err(error) = result {
            self.fail(error);
        }
    }

    pub(super) fn found_ends(&mut self, result: Result<Vec<i64>>, now: Instant) {
        let ends = result.unwrap_or_else(|error| {
            tracing::debug!("a search for a batch will have more to read: {error:#}");
            Vec::new()
        });
        let mut ends = ends.into_iter();
        for key in self.errands.found_ends() {
            self.topics.partition(key).found_end(ends.next(), now);
        }
    }

    /// Takes in the offset at which `search` has found its batch, if it has.
    pub(super) fn searched(&mut self, search: &Search, result: Result<Option<i64>>, now: Instant) {
        self.errands.searched();
        let topic = self.topics.named(&search.topic).expect(KEPT);
        let number = search.partition as usize;
        let place = place(&search.topic, search.partition);
        let found = match result {
            Ok(found) => found,
            Err(error) if error.is_retryable() => {
                self.trouble = Some(format!("cannot yet see what {place} has stored: {error:#}"));
                topic.fresh_until = now;
                topic.partitions[number].postpone_search(now, self.tuning.pauses);
                return;
            }
            Err(error) => {
                tracing::warn!(
                    "cannot see whether {place} has stored a batch, so its records may be \
                     repeated: {error:#}"
                );
                None
            }
        };
        tracing::debug!(?search, ?found, "searched the log for a batch");
        if found.is_some() {
            topic.note_stored();
        }
        let mut context = Context {
            now,
            pauses: self.tuning.pauses,
            is_transactional: self.is_transactional,
            limits: &mut topic.limits,
            producer: &mut self.producer,
            requests: &mut self.requests,
        };
        if let Err(error) = topic.partitions[number].searched(found, &mut context) {
            self.fail(cannot_write(&search.topic, search.partition, error));
        }
        self.topics.drop_idle();
    }

    /// Notes an error that will pass, and fails for any other.
    fn stumble(&mut self, error: Error) {
        if error.is_retryable() {
            self.trouble = Some(format!("{error:#}"));
        } else {
            self.fail(error);
        }
    }

    /// Ends the producer. Sending a record again could put it behind later ones, so the error isn't
    /// retryable. The first one stays.
    pub(super) fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error.with_retryable(false));
    }

    pub(super) fn failure(&self) -> Option<&Error> {
        self.failure.as_ref()
    }

    /// What last kept a record waiting.
    pub(super) fn trouble(&self) -> Option<&str> {
        self.trouble.as_deref()
    }

    /// The requests whose last record has got its outcome since the last call.
    pub(super) fn take_finished(&mut self) -> Vec<(RequestId, Rejections)> {
        self.requests.take_finished()
    }

    /// Keeps where the records of a request that has just been written are stored.
    pub(super) fn keep_places(&mut self, request_id: RequestId) {
        self.requests.keep_places(request_id);
    }

    /// What was [kept](Self::keep_places) for a request that has finished.
    pub(super) fn take_places(&mut self, request_id: RequestId) -> Vec<Place> {
        self.requests.take_places(request_id)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.requests.is_empty()
    }

    pub(super) fn backlog(&self) -> Option<Backlog> {
        self.requests.backlog()
    }

    /// Has every partition number its next batch from `next`.
    #[cfg(test)]
    pub(super) fn skip_to(&mut self, next: super::batch::Numbering) {
        self.producer = Some(next.producer);
        for partition in self.topics.partitions() {
            partition.skip_to(next);
        }
    }
}

fn place(topic: &str, partition: i32) -> String {
    format!("partition {partition} of topic {topic:?}")
}

fn cannot_write(topic: &str, partition: i32, error: Error) -> Error {
    error.context(format!("cannot write to {}", place(topic, partition)))
}
