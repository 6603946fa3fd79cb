//! Drives one connector's reader: runs commands, fetches, and retries passing faults.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use rustc_hash::{FxHashMap, FxHashSet};
use tokio::{sync::mpsc::error::TryRecvError, time::Instant};

use super::{
    adapter::PausableReader,
    fetched_split::FetchedSplit,
    link::{FetcherLink, Message},
    packing::{Fit, Timing},
};
use crate::{
    Error, Result, Timestamp, lock,
    runtime::{
        retry::{Retry, WarningRate},
        task::sleep_until,
    },
    source::{
        connector::{Fetch, FetchStatus, Source, SourceClient, SplitKey},
        schedule::{Command, Delivery, SlotId},
    },
};

pub(crate) struct Fetcher<S: Source> {
    client: Arc<dyn SourceClient<S>>,
    link: FetcherLink,
    /// There is none at first, and after it has failed.
    reader: Option<PausableReader<S>>,
    splits: FxHashMap<SlotId, FetchedSplit<S>>,
    /// The splits that `reader` has.
    attached: FxHashMap<SplitKey, SlotId>,
    /// Those of them that it holds a fetch for.
    asked: FxHashSet<SplitKey>,
    next_key: u64,
    /// The splits that are backing off, by when they are tried again.
    backing_off: BTreeSet<(Instant, SlotId)>,
    /// The failures of the reader as a whole.
    retry: Retry,
    reconnect_at: Option<Instant>,
    warnings: WarningRate,
    is_paused: bool,
    /// The time spent inside `fetch`. Idleness is measured on it, so a pause or an outage adds none.
    listened: Duration,
}

/// What ended a fetcher's wait.
enum Wake<P> {
    Message(Option<Message>),
    BackOffEnded,
    Fetched(Result<Vec<Fetch<P>>>),
}

impl<S: Source> Fetcher<S> {
    pub(crate) fn new(client: Arc<dyn SourceClient<S>>, link: FetcherLink) -> Self {
        Self {
            client,
            link,
            reader: None,
            splits: FxHashMap::default(),
            attached: FxHashMap::default(),
            asked: FxHashSet::default(),
            next_key: 0,
            backing_off: BTreeSet::new(),
            retry: Retry::default(),
            reconnect_at: None,
            warnings: WarningRate::default(),
            is_paused: false,
            listened: Duration::ZERO,
        }
    }

    /// Runs until the reader lets go of the link, or something fails for good.
    pub(crate) async fn run(mut self) -> Result<()> {
        loop {
            match self.link.messages.try_recv() {
                Ok(message) => {
                    self.obey(message)?;
                    continue;
                }
                Err(TryRecvError::Disconnected) => return Ok(()),
                Err(TryRecvError::Empty) => {}
            }
            if self.reader.is_none() && self.reconnect_at.is_none() {
                self.connect().await?;
                continue;
            }
            if self.end_back_off()? {
                continue;
            }
            match self.wait().await {
                Wake::Message(None) => return Ok(()),
                Wake::Message(Some(message)) => self.obey(message)?,
                Wake::BackOffEnded => {}
                Wake::Fetched(Ok(fetches)) => self.deliver(fetches).await?,
                Wake::Fetched(Err(error)) => self.drop_reader(&error)?,
            }
        }
    }

    async fn wait(&mut self) -> Wake<S::Position> {
        let is_asked = !self.asked.is_empty();
        let reader = match &mut self.reader {
            Some(reader) if !self.is_paused && reader.has_work(is_asked) => Some(reader),
            _ => None,
        };
        let is_listening = reader.is_some();
        let next_retry = self.backing_off.first().map(|(at, _)| *at);
        let clock = &self.link.settings.clock;
        let started = clock.read();
        let wake = tokio::select! {
            biased;
            message = self.link.messages.recv() => Wake::Message(message),
            () = sleep_until(self.reconnect_at.or(next_retry)) => Wake::BackOffEnded,
            Some(fetched) = async { Some(reader?.get().fetch().await) } => Wake::Fetched(fetched),
        };
        if is_listening {
            self.listened += clock.read().since(started);
        }
        wake
    }

    fn obey(&mut self, message: Message) -> Result<()> {
        match message {
            Message::SetPaused(is_paused) => self.is_paused = is_paused,
            Message::Commands(commands) => {
                for command in commands {
                    self.run_command(command)?;
                }
            }
        }
        Ok(())
    }

    fn run_command(&mut self, command: Command) -> Result<()> {
        match command {
            Command::Add(slot, state) => {
                let split = FetchedSplit::new(slot, *state, &self.link.settings.watermarks)?;
                let earlier = self.splits.insert(slot, split);
                debug_assert!(earlier.is_none(), "each generation of a slot is added once");
                self.attach(slot)?;
            }
            Command::Remove(slot) => self.forget(slot),
            Command::Request(slot, lease) => {
                if let Some(split) = self.splits.get_mut(&slot) {
                    split.set_request(lease, self.listened);
                    self.pass_on_request(slot);
                }
            }
        }
        Ok(())
    }

    /// Makes a reader, and gives it all the splits.
    async fn connect(&mut self) -> Result<()> {
        let reader = match self.client.reader().await {
            Ok(reader) => reader,
            Err(error) => return self.drop_reader(&error),
        };
        *lock(&self.link.interrupter) = reader.interrupter();
        self.reader = Some(PausableReader::new(reader, &self.link.settings));
        self.backing_off.clear();
        // They are sorted so that the same run gives the same keys.
        let slots: BTreeSet<_> = self.splits.keys().copied().collect();
        for slot in slots {
            self.attach(slot)?;
        }
        Ok(())
    }

    /// Backs off after the whole reader has failed, or gives the error back if it is final.
    fn drop_reader(&mut self, error: &Error) -> Result<()> {
        let now = Instant::now();
        let deadline = self.link.settings.retry_deadline;
        let delay = self.retry.delay(error, now, deadline)?;
        self.reconnect_at = Some(now + delay);
        self.warn(error, now);
        tracing::debug!(
            ?delay,
            splits = self.splits.len(),
            "making a new reader after a back-off"
        );
        self.reader = None;
        self.attached.clear();
        self.asked.clear();
        for split in self.splits.values_mut() {
            split.detach();
        }
        Ok(())
    }

    /// Backs off after one split has failed, or gives the error back if it is final.
    fn back_off(&mut self, slot: SlotId, error: Error) -> Result<()> {
        self.detach(slot);
        let Some(split) = self.splits.get_mut(&slot) else {
            return Ok(());
        };
        let now = Instant::now();
        let error = error.in_split(split.id());
        let delay = split.delay_after(&error, now, self.link.settings.retry_deadline)?;
        tracing::debug!(split = %split.id(), ?delay, "fetching a split again after a back-off");
        self.backing_off.insert((now + delay, slot));
        self.warn(&error, now);
        Ok(())
    }

    fn warn(&mut self, error: &Error, now: Instant) {
        if self.warnings.allows(now) {
            tracing::warn!("a fetch failed, and will be retried: {error:#}");
        }
    }

    /// Ends one back-off that is over, and says whether there was one.
    fn end_back_off(&mut self) -> Result<bool> {
        if let Some(at) = self.reconnect_at {
            let is_over = at <= Instant::now();
            if is_over {
                self.reconnect_at = None;
            }
            return Ok(is_over);
        }
        match self.backing_off.first() {
            Some(&(at, slot)) if at <= Instant::now() => {
                self.backing_off.pop_first();
                self.attach(slot)?;
                Ok(true)
            }
            _ => Ok(false),
        }
    }

    /// Gives a split to the reader under a new key, at the position where its deliveries end.
    fn attach(&mut self, slot: SlotId) -> Result<()> {
        let (Some(reader), Some(split)) = (&mut self.reader, self.splits.get_mut(&slot)) else {
            return Ok(());
        };
        let key = SplitKey::new(self.next_key);
        self.next_key += 1;
        if let Err(error) = reader.get().add(key, split.split().clone()) {
            return self.back_off(slot, error);
        }
        split.attach(key);
        self.attached.insert(key, slot);
        self.pass_on_request(slot);
        Ok(())
    }

    /// Resumes a split in the reader, if it is attached and the scheduler has asked for it.
    fn pass_on_request(&mut self, slot: SlotId) {
        if let Some(reader) = &mut self.reader
            && let Some(split) = self.splits.get(&slot)
            && let Some(fetch) = split.requested_fetch()
        {
            let is_new = self.asked.insert(fetch.key());
            debug_assert!(is_new, "a reader holds at most one fetch for a split");
            let may_defer = !self.link.settings.watermarks.inspects_records();
            reader.get().resume(fetch.deferring(may_defer));
        }
    }

    fn detach(&mut self, slot: SlotId) {
        if let Some(reader) = &mut self.reader
            && let Some(split) = self.splits.get_mut(&slot)
            && let Some(key) = split.detach()
        {
            self.attached.remove(&key);
            self.asked.remove(&key);
            reader.get().remove(key);
        }
    }

    fn forget(&mut self, slot: SlotId) {
        self.detach(slot);
        self.splits.remove(&slot);
    }

    async fn deliver(&mut self, fetches: Vec<Fetch<S::Position>>) -> Result<()> {
        let settings = &self.link.settings;
        let horizon = settings.watermarks.horizon(settings.clock.now());
        let mut deliveries = Vec::with_capacity(fetches.len());
        for fetch in fetches {
            if let Some(delivery) = self.take_answer(fetch, horizon).await? {
                deliveries.push(delivery);
            }
        }
        if !deliveries.is_empty() {
            // If the reader is gone, the closed channel of messages ends the loop.
            let _ = self.link.outbox.send(Ok(deliveries));
        }
        Ok(())
    }

    /// Turns a connector's answer into a delivery, unless it is stale or only a passing fault.
    async fn take_answer(
        &mut self,
        mut fetch: Fetch<S::Position>,
        horizon: Timestamp,
    ) -> Result<Option<Delivery>> {
        self.asked.remove(&fetch.key());
        let Some(&slot) = self.attached.get(&fetch.key()) else {
            return Ok(None);
        };
        let mut passing_fault = None;
        if let Some(error) = fetch.error() {
            if error.is_retryable() {
                passing_fault = fetch.take_error();
            }
            // A split that fails hasn't ended, whatever the connector said before.
            fetch.set_status(FetchStatus::Behind);
        }
        if fetch.end().is_none()
            && let Some(error) = passing_fault
        {
            self.back_off(slot, error)?;
            return Ok(None);
        }
        self.retry.succeeded();
        debug_assert!(
            self.splits.contains_key(&slot),
            "an attached split is known"
        );
        let Some(split) = self.splits.get_mut(&slot) else {
            return Ok(None);
        };
        let mut timing = Timing {
            settings: &self.link.settings,
            horizon,
            warnings: &mut self.warnings,
        };
        let (mut delivery, fit) = split.answer(fetch, self.listened, &mut timing).await?;
        // A fetch that a decoder has put off comes again after a back-off, while other splits go on.
        if let Some(error) = delivery.tail.error.take_if(|error| error.is_retryable()) {
            passing_fault = Some(error);
        }
        if delivery.tail.is_last() {
            self.forget(slot);
        } else if let Some(error) = passing_fault {
            self.back_off(slot, error)?;
        } else if fit != Fit::All {
            // The reader is past the records that were dropped, so it must start the split again.
            self.detach(slot);
            self.attach(slot)?;
        }
        Ok(Some(delivery))
    }
}
