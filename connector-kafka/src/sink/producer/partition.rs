//! One partition's batches, from their first record until a broker has stored them in order.
//!
//! A broker knows a producer's last five batches in a partition by their epoch and sequence. It
//! acknowledges one of those again without storing it, stores the batch that comes next, and refuses
//! any other. So three rules keep records in order and store each once:
//!
//! - A batch that may have been stored is sent again unchanged.
//! - After any failure, all answers are awaited, and then the oldest batch goes alone.
//! - Batches are numbered anew only when the oldest is known not to be stored, and so none is.
//!
//! A broker that knows nothing of the producer takes any sequence, so a first batch goes alone too.
//! [`expiry`](super::expiry) has the rules for old records, whose producer a broker may forget.

use std::{collections::VecDeque, time::Duration};

use connector_base::{Error, ErrorKind, Record, Result};
use tokio::time::Instant;

use super::{
    ProducerId,
    backoff::{Alarm, Backoff, Pauses},
    batch::{Batch, BatchLimits, Numbering, OpenBatch},
    compressor::Compressor,
    expiry::{Acknowledged, Floor, Horizon},
    refusal::{self, Refusal},
    requests::{Requests, Tag},
};
use crate::client::wire::{
    code::Code,
    produce::{Answer, PartitionBatch},
};

/// How many of a producer's batches a broker remembers for each partition.
pub(super) const REMEMBERED: usize = 5;
/// How long after an acknowledgement we count on the broker to know the producer.
const KNOWN_FOR: Duration = Duration::from_secs(60);
/// The most room that a batch is given in advance.
const MOST_RESERVED: usize = 256 << 10;

pub(super) struct Partition {
    number: i32,
    pub(super) leader: Option<i32>,
    /// Whether the open transaction is known to include it.
    pub(super) is_enrolled: bool,
    open: OpenBatch,
    /// The room that the next batch is likely to need.
    usual: BatchLimits,
    /// The sealed batches, oldest first. Those with a header come before those without.
    queue: VecDeque<Queued>,
    /// What the next header says. `None` starts at sequence 0, under the producer's latest id.
    next: Option<Numbering>,
    /// The last batch that was acknowledged in this epoch, if there is one.
    last: Option<Acknowledged>,
    floor: Floor,
    /// Whether a [`Question`] is out. Nothing is sent meanwhile.
    is_asking: bool,
    /// When a batch was last acknowledged, if nothing has failed since.
    confirmed: Option<Instant>,
    in_flight: usize,
    /// The broker that has the batches in flight.
    sent_to: i32,
    backoff: Backoff,
}

struct Queued {
    batch: Batch,
    numbered: Option<Numbered>,
    progress: Progress,
    /// Whether an earlier attempt may have stored it, or may yet.
    is_doubtful: bool,
    /// Whether the log has been searched for it since its last attempt.
    is_searched: bool,
}

/// A batch as it is sent.
struct Numbered {
    numbering: Numbering,
    wire: PartitionBatch,
}

enum Progress {
    Waiting,
    InFlight,
    /// It is stored at this offset, but counts only once every earlier batch is.
    Stored(i64),
    /// Sending it again as it is would be of no use.
    Refused(Refusal, Box<Answer>),
    /// It was refused as if the batch before it were missing, which a search has to check.
    Suspended(Box<Answer>),
}

/// What must be learnt of the log before the next batch is sent.
pub(super) enum Question {
    /// Where it ends, so that a later search can start there.
    End,
    /// Whether it has this batch.
    Search { from: i64, numbering: Numbering },
}

/// What became of one attempt to send a batch.
pub(super) enum Attempt {
    Stored { offset: i64 },
    Failed { may_be_stored: bool },
    Refused(Refusal, Answer),
}

/// What a partition needs of its topic and its producer to settle an attempt.
pub(super) struct Context<'a> {
    pub(super) now: Instant,
    pub(super) pauses: Pauses,
    pub(super) is_transactional: bool,
    /// The topic's limits, which a batch that is too large lowers.
    pub(super) limits: &'a mut BatchLimits,
    /// The producer's latest id. It is taken away when a partition has used up its epochs.
    pub(super) producer: &'a mut Option<ProducerId>,
    pub(super) requests: &'a mut Requests,
}

impl From<Batch> for Queued {
    fn from(batch: Batch) -> Self {
        Self {
            batch,
            numbered: None,
            progress: Progress::Waiting,
            is_doubtful: false,
            is_searched: false,
        }
    }
}

impl Partition {
    pub(super) fn new(number: i32) -> Self {
        Self {
            number,
            leader: None,
            is_enrolled: false,
            open: OpenBatch::default(),
            usual: BatchLimits {
                bytes: 0,
                records: 0,
            },
            queue: VecDeque::new(),
            next: None,
            last: None,
            floor: Floor::default(),
            is_asking: false,
            confirmed: None,
            in_flight: 0,
            sent_to: -1,
            backoff: Backoff::default(),
        }
    }

    /// Whether every record that it was given has its outcome.
    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.open.is_empty() && self.queue.is_empty()
    }

    #[inline]
    pub(super) fn append(&mut self, record: &Record, time: i64, tag: Tag, limits: BatchLimits) {
        loop {
            if self.open.is_empty() {
                self.open.reserve(self.usual);
            }
            if self.open.push(record, time, tag, limits) {
                return;
            }
            self.seal();
        }
    }

    /// Adds a batch that was made elsewhere, behind all earlier records.
    pub(super) fn append_batch(&mut self, batch: Batch) {
        self.seal();
        self.queue.push_back(batch.into());
    }

    fn seal(&mut self) {
        if self.open.is_empty() {
            return;
        }
        let batch = self.open.seal();
        let bytes = batch.plain_size();
        let records = batch.tags().len();
        self.usual = BatchLimits {
            bytes: (bytes + bytes / 4).min(MOST_RESERVED),
            records: (records + records / 4).min(MOST_RESERVED / size_of::<Tag>()),
        };
        self.queue.push_back(batch.into());
    }

    /// The place in the queue of the batch to send next. Past the end is the open batch.
    fn next_place(&self) -> usize {
        let is_waiting = |queued: &Queued| matches!(queued.progress, Progress::Waiting);
        let waiting = self.queue.iter().position(is_waiting);
        waiting.unwrap_or(self.queue.len())
    }

    /// The most bytes that the next batch takes.
    pub(super) fn next_size(&self) -> usize {
        match self.queue.get(self.next_place()) {
            Some(queued) => queued.batch.plain_size(),
            None => self.open.size(),
        }
    }

    /// The time of the newest record in the batch at `place`. Past the end is the open batch.
    fn max_time(&self, place: usize) -> i64 {
        match self.queue.get(place) {
            Some(queued) => queued.batch.max_time(),
            None => self.open.max_time(),
        }
    }

    /// The broker to which a batch may be sent now, if there is one.
    pub(super) fn ready_for(&self, alarm: &mut Alarm, horizon: Horizon) -> Option<i32> {
        let leader = self.leader?;
        let place = self.next_place();
        if place == self.queue.len() && self.open.is_empty() {
            return None;
        }
        if place >= REMEMBERED || self.is_asking {
            return None;
        }
        let is_clear = if self.in_flight == 0 {
            self.question(alarm.now, horizon).is_none()
        } else {
            leader == self.sent_to && self.is_remembered(place, alarm.now, horizon)
        };
        (is_clear && !alarm.waits_for(self.backoff.until())).then_some(leader)
    }

    /// Whether the broker will know the producer, whichever batches up to `place` it has stored.
    fn is_remembered(&self, place: usize, now: Instant, horizon: Horizon) -> bool {
        let is_confirmed = self.confirmed.is_some_and(|at| now < at + KNOWN_FOR);
        is_confirmed
            && self.last.is_some_and(|last| !horizon.is_old(last.max_time))
            && (0..=place).all(|each| !horizon.is_old(self.max_time(each)))
    }

    /// What stands in the way of the oldest batch. It has records, and none is in flight.
    fn question(&self, now: Instant, horizon: Horizon) -> Option<Question> {
        let is_old = horizon.is_old(self.max_time(0));
        let Some(
            oldest @ Queued {
                numbered: Some(numbered),
                ..
            },
        ) = self.queue.front()
        else {
            // No batch has been sent in this epoch and not acknowledged, so the floor may rise.
            return (is_old && !self.floor.is_recent(now)).then_some(Question::End);
        };
        if let (Progress::Suspended(_), Some(last)) = (&oldest.progress, self.last) {
            return Some(Question::Search {
                from: last.offset.max(0),
                numbering: last.numbering,
            });
        }
        (is_old && oldest.is_doubtful && !oldest.is_searched).then_some(Question::Search {
            from: self.floor.offset(),
            numbering: numbered.numbering,
        })
    }

    /// The question that can be asked now, if there is one. It isn't idle.
    pub(super) fn due_question(&self, alarm: &mut Alarm, horizon: Horizon) -> Option<Question> {
        if self.in_flight > 0 || self.is_asking || self.leader.is_none() {
            return None;
        }
        let question = self.question(alarm.now, horizon)?;
        (!alarm.waits_for(self.backoff.until())).then_some(question)
    }

    /// Notes that the [due question](Self::due_question) is out.
    pub(super) fn ask(&mut self) {
        self.is_asking = true;
    }

    /// Takes the answer to [`Question::End`]. With none, a search only has more to read.
    pub(super) fn found_end(&mut self, end: Option<i64>, now: Instant) {
        self.is_asking = false;
        self.floor.renew(end, now);
    }

    /// Has a search that has failed made again after a pause.
    pub(super) fn postpone_search(&mut self, now: Instant, pauses: Pauses) {
        self.is_asking = false;
        self.backoff.fail(now, pauses);
    }

    /// Takes the offset at which a search has found its batch. A batch that can't be looked for
    /// counts as missing, which never loses a record. An error is the end of the producer.
    pub(super) fn searched(&mut self, found: Option<i64>, context: &mut Context<'_>) -> Result<()> {
        self.is_asking = false;
        let Some(oldest) = self.queue.front_mut() else {
            debug_assert!(false, "a search was made for no batch");
            return Ok(());
        };
        match (
            std::mem::replace(&mut oldest.progress, Progress::Waiting),
            found,
        ) {
            (Progress::Suspended(answer), None) => Err(refusal::lost_records(&answer)),
            // Nothing is lost: the broker has only lost count of the producer's batches.
            (Progress::Suspended(answer), Some(_)) => self.renumber(&answer, context),
            (_, Some(offset)) => {
                oldest.progress = Progress::Stored(offset);
                self.complete_stored(context);
                self.recover(context)
            }
            (_, None) => {
                oldest.is_searched = true;
                Ok(())
            }
        }
    }

    /// Gives the next batch, for the broker that [`ready_for`](Self::ready_for) named.
    pub(super) fn send(
        &mut self,
        broker: i32,
        producer: ProducerId,
        is_transactional: bool,
        compressor: &mut Compressor,
    ) -> PartitionBatch {
        let place = self.next_place();
        if place == self.queue.len() {
            self.seal();
        }
        self.in_flight += 1;
        self.sent_to = broker;
        let queued = &mut self.queue[place];
        queued.progress = Progress::InFlight;
        queued.is_searched = false;
        if let Some(numbered) = &queued.numbered {
            return numbered.wire.clone();
        }
        let next = self.next.get_or_insert(Numbering {
            producer,
            sequence: 0,
        });
        let numbering = *next;
        let wire = PartitionBatch {
            partition: self.number,
            header: queued.batch.header(numbering, is_transactional, compressor),
            body: queued.batch.body(compressor).1.clone(),
        };
        // The sequence after the largest is 0.
        next.sequence = next.sequence.wrapping_add(wire.records() as i32) & i32::MAX;
        queued
            .numbered
            .insert(Numbered { numbering, wire })
            .wire
            .clone()
    }

    /// Takes in what became of the oldest batch in flight. An error is the end of the producer.
    pub(super) fn settle(&mut self, attempt: Attempt, context: &mut Context<'_>) -> Result<()> {
        let is_in_flight = |queued: &Queued| matches!(queued.progress, Progress::InFlight);
        let Some(place) = self.queue.iter().position(is_in_flight) else {
            debug_assert!(false, "an answer came for a batch that wasn't in flight");
            return Ok(());
        };
        self.in_flight -= 1;
        let queued = &mut self.queue[place];
        match attempt {
            Attempt::Stored { offset } => queued.progress = Progress::Stored(offset),
            Attempt::Failed { may_be_stored } => {
                queued.progress = Progress::Waiting;
                queued.is_doubtful |= may_be_stored;
                self.confirmed = None;
                if place == 0 {
                    self.backoff.fail(context.now, context.pauses);
                }
            }
            Attempt::Refused(refusal, answer) => {
                // A refusal behind another failure may only follow from that one.
                queued.progress = match place {
                    0 => Progress::Refused(refusal, Box::new(answer)),
                    _ => Progress::Waiting,
                };
                self.confirmed = None;
            }
        }
        self.complete_stored(context);
        if self.in_flight > 0 {
            return Ok(());
        }
        self.recover(context)
    }

    fn complete_stored(&mut self, context: &mut Context<'_>) {
        let mut previous = -1;
        while let Some(oldest) = self.queue.front_mut()
            && let Progress::Stored(offset) = oldest.progress
        {
            // Only a broker that had forgotten the producer stores a batch ahead of its turn.
            if (0..previous).contains(&offset) {
                let answer = Box::new(Answer::new(Code::UNKNOWN_PRODUCER_ID));
                oldest.progress = Progress::Refused(Refusal::Forgotten, answer);
                self.confirmed = None;
                return;
            }
            previous = offset;
            let tags = oldest.batch.tags();
            context.requests.store(tags, self.number, offset);
            if offset >= 0 {
                let end = offset.saturating_add(tags.len() as i64);
                self.floor.renew(Some(end), context.now);
            }
            self.last = oldest.numbered.as_ref().map(|numbered| Acknowledged {
                numbering: numbered.numbering,
                offset,
                max_time: oldest.batch.max_time(),
            });
            self.queue.pop_front();
            self.confirmed = Some(context.now);
            self.backoff.reset();
        }
    }

    /// Deals with a refusal of the oldest batch, once no other is in flight.
    fn recover(&mut self, context: &mut Context<'_>) -> Result<()> {
        let Some(oldest) = self.queue.front_mut() else {
            return Ok(());
        };
        let Progress::Refused(refusal, answer) =
            std::mem::replace(&mut oldest.progress, Progress::Waiting)
        else {
            return Ok(());
        };
        tracing::debug!(partition = self.number, code = %answer.code, "a batch was refused");
        match refusal {
            Refusal::Sequence | Refusal::Forgotten if context.is_transactional => {
                Err(refusal::fatal(&answer, true))
            }
            Refusal::Sequence | Refusal::Forgotten => {
                if refusal == Refusal::Sequence && self.may_have_lost_records(&answer) {
                    self.queue[0].progress = Progress::Suspended(answer);
                    return Ok(());
                }
                self.backoff.fail(context.now, context.pauses);
                self.renumber(&answer, context)
            }
            Refusal::Invalid | Refusal::TooLarge => {
                self.renumber(&answer, context)?;
                self.take_apart(refusal, &answer, context);
                Ok(())
            }
        }
    }

    /// Whether a refusal of the sequence that follows the last acknowledged one may mean a loss.
    ///
    /// The other causes are that retention has removed all that the producer wrote, and that the
    /// broker forgot the producer and then took a later batch.
    fn may_have_lost_records(&self, answer: &Answer) -> bool {
        let is_stored = |queued: &Queued| matches!(queued.progress, Progress::Stored(_));
        let Some(last) = self.last else {
            return false;
        };
        answer.log_start <= last.offset.max(0) && !self.queue.iter().any(is_stored)
    }

    /// Frees the sequences of all queued batches. One that was stored ahead of its turn is sent
    /// again too, so that each key still ends on its newest record.
    fn renumber(&mut self, answer: &Answer, context: &mut Context<'_>) -> Result<()> {
        let Some(next) = self.next else {
            return Ok(());
        };
        if context.is_transactional {
            self.rewind(next, answer)?;
        } else {
            tracing::debug!(partition = self.number, "going on in a new epoch");
            // The new epoch shuts out any attempt that is still on its way to the broker.
            self.restart();
            self.next = next.producer.next_epoch().map(|producer| Numbering {
                producer,
                sequence: 0,
            });
            if self.next.is_none() {
                context
                    .producer
                    .take_if(|latest| latest.id == next.producer.id);
            }
        }
        for queued in &mut self.queue {
            queued.numbered = None;
            queued.progress = Progress::Waiting;
            queued.is_doubtful = false;
        }
        Ok(())
    }

    /// Takes back the queue's sequences within the epoch, which only a coordinator may raise.
    fn rewind(&mut self, mut next: Numbering, answer: &Answer) -> Result<()> {
        for queued in &self.queue {
            if queued.is_doubtful || matches!(queued.progress, Progress::Stored(_)) {
                let message = format!(
                    "Kafka answered with {} while an earlier attempt may have been stored",
                    answer.code
                );
                return Err(Error::new(ErrorKind::Aborted, message));
            }
            if let Some(numbered) = &queued.numbered {
                next.sequence =
                    next.sequence.wrapping_sub(numbered.wire.records() as i32) & i32::MAX;
            }
        }
        self.next = Some(next);
        Ok(())
    }

    /// Fails the records of the oldest batch that are known to be at fault, or else splits it.
    fn take_apart(&mut self, refusal: Refusal, answer: &Answer, context: &mut Context<'_>) {
        let Some(Queued { batch, .. }) = self.queue.pop_front() else {
            return;
        };
        let tags = batch.tags();
        let mut is_culprit = vec![false; tags.len()];
        let alone = [(0, answer.message.clone())];
        let culprits = match (&answer.culprits[..], tags) {
            ([], [_]) => &alone[..],
            (named, _) => named,
        };
        for (place, reason) in culprits {
            if !std::mem::replace(&mut is_culprit[*place], true) {
                let error = refusal.rejection(answer.code, reason);
                context.requests.reject(tags[*place], error);
            }
        }
        let mut limits = *context.limits;
        if culprits.is_empty() {
            if refusal == Refusal::TooLarge {
                limits.bytes = limits.bytes.min(batch.plain_size() / 2);
                context.limits.bytes = limits.bytes;
                self.repack(limits);
            }
            limits.records = tags.len().div_ceil(2);
        }
        let spared = batch.entries().zip(is_culprit);
        let spared = spared.filter_map(|(entry, is_culprit)| (!is_culprit).then_some(entry));
        for part in Batch::pack(spared, limits).into_iter().rev() {
            self.queue.push_front(part.into());
        }
    }

    /// Cuts the queued batches, none of which is numbered, to new `limits`.
    fn repack(&mut self, limits: BatchLimits) {
        self.seal();
        let old = std::mem::take(&mut self.queue);
        let entries = old.iter().flat_map(|queued| queued.batch.entries());
        let batches = Batch::pack(entries, limits);
        self.queue = batches.into_iter().map(Queued::from).collect();
    }

    /// Starts again at sequence 0, under the producer's latest id and epoch.
    pub(super) fn restart(&mut self) {
        self.next = None;
        self.last = None;
        self.confirmed = None;
    }

    #[cfg(test)]
    pub(super) fn skip_to(&mut self, next: Numbering) {
        self.next = Some(next);
    }
}
