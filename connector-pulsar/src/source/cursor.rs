//! Reads one partition through a temporary cursor at the broker.
//!
//! The broker moves that cursor without a word: over a transaction's markers, over messages whose
//! TTL has passed, and over ledgers that it deletes. It always moves the cursor's mark with it. So at
//! each gap between entries, and whenever nothing comes, the mark is compared with the last entry seen.
//! If it is further on, a new cursor starts from that entry, and gets whatever is still stored.

use std::{sync::Arc, time::Duration};

use connector_base::{
    Result, Timestamp, async_trait,
    source::{Fetch, FetchStatus, Loss, Split, SplitCursor},
};
use futures::FutureExt;
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{
    PulsarPosition, PulsarSource,
    client::Session,
    credit::Credit,
    decoder::Decoder,
    lag::{self, BatchSize},
    loss::{self, Gap},
    position::Next,
};
use crate::{
    id::EntryId,
    topic::Topic,
    wire::{Consumer, Delivery, Ends, Entry},
};

/// How often a busy partition asks for its end and its backlog.
const SURVEY_INTERVAL: Duration = Duration::from_secs(1);

/// After this long with no fetch, a partition that was caught up may no longer be.
const PAUSE: Duration = Duration::from_secs(1);

/// How many cursors in a row must be moved over the same gap for it to hold only markers. Expiry can
/// move a new cursor too, but only in the moment before its first read.
const WITNESSES: u32 = 3;

/// How often, and how far apart, a read that has ended looks whether the broker has passed the
/// markers after its last message. It never does if a transaction is open there.
const MARKER_POLLS: u32 = 20;
const MARKER_WAIT: Duration = Duration::from_millis(25);

type PulsarFetch = Fetch<PulsarPosition>;
/// A question in the background, for the ends and the backlog.
type Survey = AbortOnDropHandle<Result<(Ends, Option<u64>)>>;

pub(super) struct Cursor {
    session: Arc<Session>,
    name: String,
    bound: Option<EntryId>,
    decoder: Decoder,
    credit: Credit,
    consumer: Option<Arc<Consumer>>,
    terminated: bool,
    /// Whether the broker's last word was that it has nothing more.
    caught_up: bool,
    /// When the last fetch ended.
    answered: Instant,
    /// The last entry that the broker has been told is read.
    marked: EntryId,
    /// Up to this entry, the consumer is known to have been moved past no message.
    checked: EntryId,
    doubt: Doubt,
    surveyed: Instant,
    survey: Option<Survey>,
    batch_size: BatchSize,
}

/// The last gap that the broker moved a cursor over, and how many cursors in a row that was.
#[derive(Default)]
struct Doubt {
    gap: Option<(EntryId, EntryId)>,
    witnesses: u32,
}

impl Doubt {
    /// Notes that a cursor went from `seen` to `next`, and says whether enough have done just that.
    fn is_settled(&mut self, seen: EntryId, next: EntryId) -> bool {
        if self.gap.replace((seen, next)) != Some((seen, next)) {
            self.witnesses = 0;
        }
        self.witnesses = self.witnesses.saturating_add(1);
        self.witnesses >= WITNESSES
    }
}

impl Cursor {
    pub fn new(session: Arc<Session>, split: &Split<PulsarSource>) -> Self {
        Self {
            decoder: Decoder::new(split.position().clone(), split.name(), &session.source),
            session,
            name: split.name().into(),
            bound: split.bound().map(|bound| bound.entry),
            credit: Credit::default(),
            consumer: None,
            terminated: false,
            caught_up: false,
            answered: Instant::now(),
            marked: EntryId::EARLIEST,
            checked: EntryId::EARLIEST,
            doubt: Doubt::default(),
            surveyed: Instant::now(),
            survey: None,
            batch_size: BatchSize::default(),
        }
    }

    fn partition(&self) -> Result<Topic> {
        Topic::parse(&self.name)
    }

    fn is_at_bound(&self) -> bool {
        let emitted = self.decoder.position().emitted();
        self.decoder.is_stopped() || self.bound.is_some_and(|bound| emitted >= bound)
    }

    /// The furthest message that the partition is known to have had.
    fn promised(&self) -> EntryId {
        let bound = self.bound.filter(|bound| bound.is_entry());
        self.decoder
            .promised()
            .max(bound.unwrap_or(EntryId::EARLIEST))
    }

    async fn read(&mut self, fetch: &mut PulsarFetch) -> Result<FetchStatus> {
        self.caught_up &= self.answered.elapsed() < PAUSE;
        let allowance = fetch.room();
        let began = self.decoder.seen();
        loop {
            // Even a read with nothing left must learn that what it had left is gone.
            let consumer = match &self.consumer {
                Some(consumer) => consumer.clone(),
                None => Box::pin(self.attach(fetch)).await?,
            };
            if self.is_at_bound() {
                self.pass_last_markers(&consumer, fetch).await?;
                return Ok(FetchStatus::Ended);
            }
            let is_dry = self.drain(&consumer, fetch).await?;
            if self.is_at_bound() || self.consumer.is_none() {
                continue;
            }
            // Entries on their way while the reader handles this fetch keep a backlog flowing.
            let permits = self.credit.top_up(allowance);
            if permits > 0 {
                consumer.set_limit(self.credit.limit());
                consumer.grant(permits);
            }
            if !is_dry || !fetch.is_empty() || self.decoder.seen() != began {
                self.survey(&consumer, fetch);
                return Ok(FetchStatus::Behind);
            }
            if let Some(status) = self.wait(&consumer, fetch).await? {
                return Ok(status);
            }
        }
    }

    /// Subscribes after the last entry seen, once it is settled what became of anything deleted.
    async fn attach(&mut self, fetch: &mut PulsarFetch) -> Result<Arc<Consumer>> {
        let partition = self.partition()?;
        let consumer = loop {
            let anchor = self.decoder.position().anchor();
            self.session.keeper.keep(&partition, anchor).await?;
            if let Some(consumer) = self.try_attach(&partition, fetch).await? {
                break Arc::new(consumer);
            }
        };
        self.credit.reset();
        self.consumer = Some(consumer.clone());
        self.marked = self.decoder.seen();
        self.checked = self.decoder.seen();
        self.caught_up = false;
        self.terminated = false;
        Ok(consumer)
    }

    /// Gives `None` if the position had to be moved first.
    async fn try_attach(
        &mut self,
        partition: &Topic,
        fetch: &mut PulsarFetch,
    ) -> Result<Option<Consumer>> {
        let consumers = self.session.consumers.clone();
        let seen = self.decoder.seen();
        if self.decoder.log_start().is_some() {
            let cursor = consumers.after(seen).compacted();
            return consumers.open(partition, &cursor).await.map(Some);
        }
        let (consumer, Ends { last, mark }) = consumers.open_after(partition, seen).await?;
        if mark > seen {
            // The questions that follow need its place, on a topic with a limit of consumers.
            consumer.close().await?;
            self.settle_gap(partition, mark, fetch).await?;
            return Ok(None);
        }
        let position = self.decoder.position();
        let is_missing = position.next == Some(Next::InEntry) && position.entry > last;
        if is_missing || (mark < seen && seen.is_entry()) {
            self.lose(loss::beyond_the_end(position.entry, last))?;
            self.decoder.jump(EntryId::EARLIEST, fetch);
            return Ok(None);
        }
        if position.is_unchecked() {
            self.decoder.pass(seen, fetch);
        }
        if last <= seen {
            self.session.sightings.note(partition, seen);
        }
        self.decoder.promise(last);
        Ok(Some(consumer))
    }

    fn detach(&mut self) {
        self.consumer = None;
        self.survey = None;
    }

    /// Moves the position from an entry that is gone to `oldest`, or fails if that loses messages.
    async fn settle_gap(
        &mut self,
        partition: &Topic,
        oldest: EntryId,
        fetch: &mut PulsarFetch,
    ) -> Result<()> {
        let seen = self.decoder.seen();
        if seen.ledger < 0 {
            self.decoder.skip_to(oldest, fetch);
            return Ok(());
        }
        let position = self.decoder.position();
        let resumes = seen == position.released() || position.unfinished().first_chunk.is_none();
        let is_gone = |entry: EntryId| entry.is_entry() && seen < entry && entry <= oldest;
        let is_lost = (resumes && position.needs_its_ledger())
            || is_gone(self.decoder.promised())
            || self.bound.is_some_and(is_gone);
        let gap = if is_lost {
            Gap::Lost
        } else {
            match loss::examine(&self.session, partition, seen, oldest).await? {
                Gap::Unknown if position.is_unchecked() => Gap::Ambiguous,
                gap => gap,
            }
        };
        tracing::debug!("{partition}: {seen} is gone, and the gap up to {oldest} is {gap:?}");
        match gap {
            Gap::Empty => self.decoder.pass(oldest, fetch),
            Gap::Ambiguous => {
                tracing::warn!(
                    "{} split {}: ledger {} has been deleted, as is usual once it is empty or read. \
                     The broker can't say whether any unread message went with it",
                    self.session.context.name(),
                    self.name,
                    seen.ledger,
                );
                self.decoder.pass(oldest, fetch);
            }
            Gap::Lost | Gap::Unknown => {
                self.lose(loss::deleted(seen, gap))?;
                self.decoder.skip_to(oldest, fetch);
            }
        }
        Ok(())
    }

    /// Fails with `loss`, or reports it if the user allows skipping.
    fn lose(&self, loss: Loss) -> Result<()> {
        let skip = self.session.source.skip_lost_records;
        loss.skip_or_fail(skip, &self.session.context, &self.name)
    }

    /// Pushes what has arrived, and says whether that was all.
    async fn drain(&mut self, consumer: &Consumer, fetch: &mut PulsarFetch) -> Result<bool> {
        while self.decoder.push(fetch)?
            && self.consumer.is_some()
            && !self.is_at_bound()
            && (fetch.is_empty() || !fetch.is_full())
        {
            match consumer.take()? {
                None => return Ok(true),
                Some(Delivery::Terminated) => self.terminated = true,
                Some(Delivery::Overflowed) => self.detach(),
                Some(Delivery::Entry(entry)) => self.accept(consumer, entry, fetch).await?,
            }
        }
        Ok(false)
    }

    async fn accept(
        &mut self,
        consumer: &Consumer,
        entry: Entry,
        fetch: &mut PulsarFetch,
    ) -> Result<()> {
        self.caught_up = false;
        match self.decoder.log_start() {
            // From here on the ledgers have every message, of which compaction may hide some.
            Some(log_start) if entry.id > log_start => {
                if Box::pin(self.comes_next(consumer, log_start, entry.id)).await? {
                    self.decoder.enter_log(log_start, fetch);
                }
                self.detach();
                return Ok(());
            }
            Some(_) => {}
            None => {
                let seen = self.decoder.seen();
                let has_gap = entry.id > seen.next() && entry.id > self.checked;
                if has_gap && !Box::pin(self.comes_next(consumer, seen, entry.id)).await? {
                    self.detach();
                    return Ok(());
                }
            }
        }
        if self.bound.is_some_and(|bound| entry.id > bound) {
            // The bound's own entry has been compacted away, or was skipped as lost.
            self.bound = Some(EntryId::EARLIEST);
            return Ok(());
        }
        let weight = self.decoder.accept(&entry, fetch)?;
        if let Some(loss) = self.decoder.take_skipped() {
            self.lose(loss)?;
        }
        self.credit.taken(weight.messages, weight.cost);
        self.batch_size.add_entry(weight.messages);
        Ok(())
    }

    /// Whether no message lies between `place` and the entry `next`, which has just arrived.
    async fn comes_next(
        &mut self,
        consumer: &Consumer,
        place: EntryId,
        next: EntryId,
    ) -> Result<bool> {
        if next == place.next() {
            return Ok(true);
        }
        // One answer covers every gap among the entries that arrived before the question.
        let arrived = consumer.newest().unwrap_or(next);
        if consumer.ends().await?.mark <= place {
            self.checked = arrived;
            return Ok(true);
        }
        Ok(self.doubt.is_settled(place, next))
    }

    /// Waits for entries. If none come, asks the broker whether it has any, and gives the status
    /// if it hasn't.
    async fn wait(
        &mut self,
        consumer: &Consumer,
        fetch: &mut PulsarFetch,
    ) -> Result<Option<FetchStatus>> {
        let seen = self.decoder.seen();
        let stop_time = self.decoder.stop_time();
        // Waiting would only delay the news that a partition is empty, or that a read has ended.
        let is_due = self.terminated
            || stop_time.is_some()
            || self.bound.is_some()
            || self.decoder.log_start().is_some()
            || self.marked == seen;
        let ask_now = is_due && !self.caught_up && seen >= self.promised();
        let max_wait = self.session.context.max_wait();
        if !ask_now && timeout(max_wait, consumer.changed()).await.is_ok() {
            return Ok(None);
        }
        self.mark(consumer, seen);
        self.survey = None;
        let asked = Timestamp::now();
        let ends = consumer.ends().await?;
        self.decoder.promise(ends.last);
        if consumer.has_entries() || !self.is_at_end(ends, fetch)? {
            return Ok(None);
        }
        self.caught_up = true;
        fetch.set_lag(0);
        Ok(Some(if self.terminated {
            FetchStatus::Closed
        } else if self.bound.is_some() || stop_time.is_some_and(|stop| asked >= stop) {
            FetchStatus::Ended
        } else {
            FetchStatus::CaughtUp
        }))
    }

    /// Whether `ends` shows that the partition has been read to its end. If it shows that the broker
    /// has moved the cursor or deleted its ledger, the consumer is detached.
    fn is_at_end(&mut self, ends: Ends, fetch: &mut PulsarFetch) -> Result<bool> {
        let Ends { last, mark } = ends;
        let seen = self.decoder.seen();
        if last > seen {
            // The cursor has been moved past every message, so none will come.
            if mark.is_entry() && mark >= last {
                self.detach();
            }
            return Ok(false);
        }
        if let Some(log_start) = self.decoder.log_start() {
            self.decoder.enter_log(log_start, fetch);
            self.detach();
            return Ok(false);
        }
        let partition = self.partition()?;
        let promised = self.promised();
        if mark <= seen && promised <= seen {
            self.session.sightings.note(&partition, seen);
        }
        // A later run couldn't tell whether a deleted ledger had been read, so that is settled now.
        let is_deleted = !last.is_entry() && (seen.is_entry() || mark.max(promised) > seen);
        if is_deleted && !self.doubt.is_settled(seen, mark) {
            self.detach();
            return Ok(false);
        }
        if promised > seen {
            self.lose(loss::deleted(seen, Gap::Lost))?;
            self.decoder.jump(promised, fetch);
        } else if mark > seen && mark.is_entry() {
            // No message follows, so these are markers, which the subscription must get past too.
            self.decoder.pass(mark, fetch);
            self.marked = mark;
            self.session.sightings.note(&partition, mark);
        }
        Ok(true)
    }

    /// Moves the position of a read that has ended past the markers that follow its last message.
    /// They would stay in the subscription's backlog, and look like a loss once they are deleted.
    async fn pass_last_markers(
        &mut self,
        consumer: &Consumer,
        fetch: &mut PulsarFetch,
    ) -> Result<()> {
        let seen = self.decoder.seen();
        if self.decoder.is_stopped() || self.decoder.log_start().is_some() || !seen.is_entry() {
            return Ok(());
        }
        self.mark(consumer, seen);
        for _ in 0..MARKER_POLLS {
            let (backlog, ends) = tokio::try_join!(consumer.backlog(), consumer.ends())?;
            if ends.last > seen || !ends.last.is_entry() {
                break;
            }
            if ends.mark > self.decoder.seen() && ends.mark.is_entry() {
                self.decoder.pass(ends.mark, fetch);
            }
            if backlog.is_none_or(|entries| entries == 0) {
                break;
            }
            // The broker passes a marker only when it looks for a message to send.
            consumer.grant(1);
            tokio::time::sleep(MARKER_WAIT).await;
        }
        Ok(())
    }

    /// Ends a split whose topic matched the pattern and has been deleted.
    fn close_deleted(&mut self, fetch: &mut PulsarFetch) -> Result<FetchStatus> {
        let partition = self.partition()?;
        let seen = self.decoder.seen();
        if self.session.sightings.is_fresh(&partition, seen) {
            tracing::info!("topic {partition} was read to its end, and has been deleted");
        } else {
            self.lose(loss::topic_deleted(&partition))?;
        }
        // By this position, discovery tells the split from one whose topic is terminated.
        self.decoder.jump(EntryId::EARLIEST, fetch);
        Ok(FetchStatus::Closed)
    }

    /// Moves the temporary cursor's mark, from which the broker counts the backlog and learns that
    /// a terminated topic has been read.
    fn mark(&mut self, consumer: &Consumer, through: EntryId) {
        if through > self.marked && through.is_entry() && self.decoder.log_start().is_none() {
            consumer.mark(through);
            self.marked = through;
        }
    }

    /// Keeps the lag and the known end fresh, without making records wait for the answers.
    fn survey(&mut self, consumer: &Arc<Consumer>, fetch: &mut PulsarFetch) {
        if let Some(survey) = self.survey.take_if(|survey| survey.is_finished())
            && let Some(Ok(Ok((ends, backlog)))) = survey.now_or_never()
        {
            self.decoder.promise(ends.last);
            // An answer that has waited out a stall would undo what was learnt meanwhile.
            if let Some(entries) = backlog
                && self.surveyed.elapsed() < lag::INTERVAL
            {
                fetch.set_lag(self.batch_size.messages_in(entries.saturating_sub(1)));
            }
        }
        if self.survey.is_none() && self.surveyed.elapsed() >= SURVEY_INTERVAL {
            self.surveyed = Instant::now();
            // A mark on the last entry seen would slide on over a marker, and look like expiry.
            self.mark(consumer, self.decoder.seen().previous());
            let consumer = consumer.clone();
            let survey = async move { tokio::try_join!(consumer.ends(), consumer.backlog()) };
            self.survey = Some(AbortOnDropHandle::new(tokio::spawn(survey)));
        }
    }
}

#[async_trait]
impl SplitCursor<PulsarPosition> for Cursor {
    async fn fetch(&mut self, fetch: &mut PulsarFetch) -> Result<()> {
        let status = match self.read(fetch).await {
            Err(error) if self.session.is_deleted_match(&error) => self.close_deleted(fetch)?,
            status => status?,
        };
        if matches!(status, FetchStatus::Ended | FetchStatus::Closed) {
            self.detach();
        }
        if let Some(consumer) = &self.consumer {
            let backlogs = &self.session.backlogs;
            backlogs.share(&self.name, consumer, self.batch_size);
        }
        self.answered = Instant::now();
        fetch.set_status(status);
        Ok(())
    }
}
