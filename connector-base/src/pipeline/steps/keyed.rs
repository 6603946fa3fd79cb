//! The step with state and timers for each key, which hosts the keyed engine in a pipeline.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
    vec,
};

use async_trait::async_trait;
use futures::TryStreamExt;
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::Sleep;

use super::{
    Outbox,
    chain::{Element, Flow, Operator, Polled, Restore, Step, state_name},
};
use crate::{
    Record, Result, Timestamp,
    checkpoint::{PendingCheckpoint, RestoredCheckpoint},
    state::{KeyGroups, KeyedEngine, KeyedLogic, KeyedOutput, KeyedSettings, malformed},
};

pub(in crate::pipeline) const KIND: &str = "keyed";
/// How many calls or outputs make a chunk, so that a million timers don't become one.
const CHUNK: usize = 1024;
/// The clock is read at least this often while a timer waits for it, since it may be set forward.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

pub(super) type KeyOf<K, T> = Box<dyn FnMut(&T) -> K + Send>;

pub(super) struct Keyed<K, T, L> {
    name: String,
    settings: KeyedSettings,
    key_of: KeyOf<K, T>,
    logic: L,
    engine: KeyedEngine<K>,
    /// The rest of the last chunk from upstream.
    waiting: vec::IntoIter<Element<T>>,
    /// A watermark that is passed on once its timers have fired.
    held: Option<Timestamp>,
    /// No watermark has come since the step started.
    is_fresh: bool,
    /// Wakes the job for a timer on the clock.
    alarm: Option<Pin<Box<Sleep>>>,
    /// Records for named outputs, with the outputs' names.
    diverted: Vec<(String, Record)>,
}

/// What the logic has emitted for one chunk.
struct Emitted<O> {
    chunk: Vec<Element<O>>,
    diverted: Vec<(String, Record)>,
}

impl<O> Emitted<O> {
    fn is_full(&self) -> bool {
        self.chunk.len() + self.diverted.len() >= CHUNK
    }
}

impl<O> KeyedOutput<O> for Emitted<O> {
    fn emit(&mut self, element: O, timestamp: Option<Timestamp>) {
        self.chunk.push(Element::Item(element, timestamp));
    }

    fn emit_to(&mut self, output: &str, record: Record) {
        self.diverted.push((output.to_owned(), record));
    }
}

#[async_trait]
impl<K, T, L> Step for Keyed<K, T, L>
where
    K: Serialize + DeserializeOwned,
    T: Send,
    L: KeyedLogic<K, T> + Send,
{
    fn state(&self) -> Option<(&'static str, &str)> {
        Some((KIND, &self.name))
    }

    async fn start(&mut self, restore: Restore<'_>) -> Result<()> {
        self.waiting = Vec::new().into_iter();
        self.held = None;
        self.is_fresh = true;
        let header = match restore.checkpoint {
            Some(checkpoint) => checkpoint.state(&state_name(KIND, &self.name)).await?,
            None => None,
        };
        let groups = KeyGroups::choose(self.settings.groups()?, header.as_deref())?;
        tracing::debug!(
            step = self.name,
            key_groups = groups.count(),
            is_restored = header.is_some(),
            "a keyed step starts"
        );
        self.engine = match restore.backend {
            Some(backend) => KeyedEngine::with_store(&self.name, groups, backend.keyed_store()?),
            None => KeyedEngine::new(&self.name, groups),
        };
        self.prepare_engine()?;
        if let Some(checkpoint) = restore.checkpoint
            && let Some(header) = header
        {
            self.engine.restore_header(&header)?;
            self.restore_groups(checkpoint).await?;
        }
        Ok(())
    }

    fn snapshot(&mut self, pending: &mut PendingCheckpoint) -> Result<()> {
        debug_assert!(
            self.waiting.as_slice().is_empty() && self.held.is_none(),
            "a checkpoint is cut only while the step is drained"
        );
        let name = state_name(KIND, &self.name);
        let header = self.engine.header(|_| true)?;
        let snapshot = self.engine.snapshot()?;
        let versions = snapshot.versions().to_vec();
        pending.add_keyed(name, header.into(), versions, move |group, out| {
            snapshot.write_group(group as u16, out)
        });
        Ok(())
    }

    fn hand_over(&mut self, outbox: &mut Outbox) {
        for (output, record) in self.diverted.drain(..) {
            outbox.queue(&output).push_back(record);
        }
    }
}

impl<K: Serialize + DeserializeOwned, T, L: KeyedLogic<K, T>> Keyed<K, T, L> {
    pub(super) fn new(
        name: String,
        settings: KeyedSettings,
        key_of: KeyOf<K, T>,
        logic: L,
    ) -> Self {
        Self {
            engine: KeyedEngine::new(&name, KeyGroups::default()),
            name,
            settings,
            key_of,
            logic,
            waiting: Vec::new().into_iter(),
            held: None,
            is_fresh: true,
            alarm: None,
            diverted: Vec::new(),
        }
    }

    /// Reports a wrong setting, so that the job needn't connect to anything to find it.
    pub(super) fn check(&mut self) -> Result<()> {
        let checked = self.settings.groups().and_then(|_| self.prepare_engine());
        checked.map_err(|error| error.context(format!("step {:?}", self.name)))
    }

    fn prepare_engine(&mut self) -> Result<()> {
        self.settings.apply(&mut self.engine)?;
        self.logic.start(&mut self.engine)
    }

    /// Reads each group a file at a time, since the state may be larger than memory.
    async fn restore_groups(&mut self, checkpoint: &RestoredCheckpoint) -> Result<()> {
        let stored = checkpoint.key_groups(&state_name(KIND, &self.name));
        let count = self.engine.groups().count();
        if stored.len() != usize::from(count) {
            return Err(malformed());
        }
        for (group, mut files) in (0..count).zip(stored) {
            // An entry may go on in the next file.
            let mut unread = Vec::new();
            while let Some(file) = files.try_next().await? {
                unread.extend_from_slice(&file);
                let taken = self.engine.restore_some(group, &unread)?;
                unread.drain(..taken);
            }
            if !unread.is_empty() {
                return Err(malformed());
            }
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    /// Handles one timer or element, and says whether there was one. Timers that are due go first.
    #[inline]
    fn handle_next(&mut self, emitted: &mut Emitted<L::Output>) -> Result<bool> {
        if self.logic.fire(&mut self.engine, emitted)? {
            return Ok(true);
        }
        if let Some(watermark) = self.held.take() {
            emitted.chunk.push(Element::Watermark(watermark));
        }
        let next = self.waiting.next();
        // A restored reader begins with its old watermark, and only the clock's timers of earlier steps
        // come before that. Any earlier time shows that event time has gone back, as it has after a
        // seek. Windows are then computed again, where all their elements would be late.
        if self.is_fresh
            && let Some(Element::Watermark(time) | Element::Item(_, Some(time))) = &next
        {
            self.engine.reopen_if_closed_after(Some(*time));
        }
        match next {
            None => return Ok(false),
            Some(Element::Watermark(time)) => {
                self.is_fresh = false;
                self.engine.advance(time);
                self.held = Some(time - self.engine.delay());
            }
            Some(Element::Item(item, timestamp)) => {
                let key = (self.key_of)(&item);
                self.logic
                    .process(&mut self.engine, &key, item, timestamp, emitted)?;
            }
        }
        Ok(true)
    }

    /// Gives the next chunk, or `None` if there is nothing to do.
    fn work(&mut self) -> Result<Option<Vec<Element<L::Output>>>> {
        let mut emitted = Emitted {
            chunk: Vec::new(),
            diverted: Vec::new(),
        };
        let mut calls = 0;
        while calls < CHUNK && !emitted.is_full() && self.handle_next(&mut emitted)? {
            calls += 1;
        }
        self.diverted.append(&mut emitted.diverted);
        if calls == 0 && emitted.chunk.is_empty() {
            return Ok(None);
        }
        Ok(Some(emitted.chunk))
    }

    /// Goes on with what upstream has given, now that all earlier work is done.
    fn take(&mut self, flow: Flow<Vec<Element<T>>>) -> Result<Flow<Vec<Element<L::Output>>>> {
        match flow {
            Flow::Chunk(chunk) => {
                // The clock moves only between chunks, so that its timers can't starve the input.
                self.engine.advance_clock(Timestamp::now());
                self.waiting = chunk.into_iter();
                Ok(Flow::Chunk(self.work()?.unwrap_or_default()))
            }
            Flow::Drained => Ok(Flow::Drained),
            Flow::End => {
                if self.engine.next_last_round()? {
                    // The timers of this round fire at the next poll.
                    return Ok(Flow::Chunk(Vec::new()));
                }
                Ok(Flow::End)
            }
        }
    }

    /// Waits until something may be due by the clock, and tells the engine the time.
    fn poll_clock(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(due) = self.engine.next_clock_time() else {
            return Poll::Pending;
        };
        let now = Timestamp::now();
        if due > now {
            let wait = Duration::from_millis(due.as_millis().abs_diff(now.as_millis()));
            let sleep = tokio::time::sleep(wait.min(LONGEST_SLEEP));
            ready!(self.alarm.insert(Box::pin(sleep)).as_mut().poll(cx));
        }
        self.engine.advance_clock(now);
        Poll::Ready(())
    }
}

impl<K, T, L> Operator<T> for Keyed<K, T, L>
where
    K: Serialize + DeserializeOwned,
    T: Send,
    L: KeyedLogic<K, T> + Send,
{
    type Output = L::Output;

    fn poll(
        &mut self,
        upstream: &mut dyn FnMut(&mut Context<'_>) -> Polled<T>,
        cx: &mut Context<'_>,
    ) -> Polled<L::Output> {
        let flow = match self.work() {
            Ok(Some(chunk)) => Ok(Flow::Chunk(chunk)),
            Ok(None) => match upstream(cx)? {
                Poll::Ready(flow) => self.take(flow),
                Poll::Pending => {
                    ready!(self.poll_clock(cx));
                    // The timers fire at the next poll.
                    Ok(Flow::Chunk(Vec::new()))
                }
            },
            Err(error) => Err(error),
        };
        Poll::Ready(flow.map_err(|error| error.context(format!("step {:?}", self.name))))
    }
}
