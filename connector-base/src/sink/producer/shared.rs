//! What a producer's senders share with its dispatcher.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use tokio::{sync::Notify, time::Instant};

use super::latch::{Armed, TimeoutLatch};
use crate::{
    Error, ErrorKind, Record, Result, lock,
    runtime::retry::WarningRate,
    sink::queue::{Entries, Outstanding, Pinned, Tag},
};

/// The way into a producer's queue. Senders add records, and the dispatcher takes and settles them.
pub(super) struct SharedQueue {
    /// The sink's kind, for messages.
    kind: &'static str,
    state: Mutex<State>,
    /// Triggered whenever records settle, or the producer fails or closes.
    latch: TimeoutLatch,
    /// Wakes the dispatcher.
    work: Notify,
    pinned: Pinned,
    /// Until a receipt has been asked for, no request is searched for any. It is set before the
    /// record is offered, so the lock on `state` shows it to the dispatcher.
    has_receipts: AtomicBool,
}

struct State {
    /// Accepted, and not yet seen by the dispatcher.
    incoming: Entries,
    outstanding: Outstanding,
    error: Option<Error>,
    /// Some call has returned the error.
    is_error_seen: bool,
    is_closed: bool,
    /// The host will read what is outstanding again, so dropping it loses nothing.
    expects_replay: bool,
    warnings: WarningRate,
}

/// How full the queue was when the dispatcher looked.
pub(super) struct Backlog {
    pub(super) records: usize,
    /// Someone waits for the queue, so records shouldn't linger.
    pub(super) is_urgent: bool,
}

impl SharedQueue {
    pub(super) fn new(kind: &'static str, outstanding: Outstanding) -> Self {
        let state = State {
            incoming: Entries::default(),
            outstanding,
            error: None,
            is_error_seen: false,
            is_closed: false,
            expects_replay: false,
            warnings: WarningRate::default(),
        };
        Self {
            kind,
            state: Mutex::new(state),
            latch: TimeoutLatch::default(),
            work: Notify::new(),
            pinned: Pinned::default(),
            has_receipts: AtomicBool::new(false),
        }
    }

    pub(super) fn note_receipt(&self) {
        self.has_receipts.store(true, Relaxed);
    }

    pub(super) fn has_receipts(&self) -> bool {
        self.has_receipts.load(Relaxed)
    }

    /// Copies those of `records` that would keep too much other memory alive while they wait.
    #[inline]
    pub(super) fn limit_pinning<'a>(&self, records: impl IntoIterator<Item = &'a mut Record>) {
        self.pinned.limit(records);
    }

    /// Lets `add` accept records, unless the producer has failed or closed.
    #[inline]
    pub(super) fn offer(&self, add: impl FnOnce(&mut Entries, &mut Outstanding)) -> Result<()> {
        let mut guard = lock(&self.state);
        let state = &mut *guard;
        state.check_open()?;
        let before = state.incoming.len();
        add(&mut state.incoming, &mut state.outstanding);
        let has_added = state.incoming.len() > before;
        drop(guard);
        // If the list wasn't empty, the dispatcher has been woken and has yet to look.
        if has_added && before == 0 {
            self.work.notify_one();
        }
        Ok(())
    }

    /// Call it before [`is_full`](Self::is_full), so that room which comes in between isn't missed.
    pub(super) fn arm(&self) -> Armed<'_> {
        self.latch.arm()
    }

    /// If it is full and the sender `has_waited_long`, this also warns now and then.
    pub(super) fn is_full(&self, has_waited_long: bool) -> Result<bool> {
        let mut state = lock(&self.state);
        state.check_open()?;
        let is_full = state.outstanding.is_full();
        let records = state.outstanding.records();
        let should_warn = is_full && has_waited_long && state.warnings.allows(Instant::now());
        drop(state);
        if should_warn {
            let kind = self.kind;
            tracing::warn!(
                "sends are waiting for {kind}, with {records} records outstanding; \
                 it is slower than the input, throttling or unreachable"
            );
        }
        Ok(is_full)
    }

    /// Waits until all that has been accepted has settled.
    pub(super) async fn flush(&self) -> Result<()> {
        let mark = lock(&self.state).outstanding.start_flush();
        self.work.notify_one();
        loop {
            let armed = self.latch.arm();
            if self.is_flushed(mark)? {
                return Ok(());
            }
            armed.wait().await;
        }
    }

    fn is_flushed(&self, mark: u64) -> Result<bool> {
        let mut state = lock(&self.state);
        state.report_error()?;
        Ok(state.outstanding.is_flushed(mark))
    }

    pub(super) fn close(&self) {
        lock(&self.state).is_closed = true;
        self.latch.trigger();
    }

    pub(super) fn expect_replay(&self) {
        lock(&self.state).expects_replay = true;
    }

    pub(super) fn outstanding(&self) -> usize {
        lock(&self.state).outstanding.records()
    }

    pub(super) fn accepted(&self) -> u64 {
        lock(&self.state).outstanding.accepted()
    }

    /// Fails the producer for good. The first error stays.
    pub(super) fn fail(&self, error: Error) {
        lock(&self.state).error.get_or_insert(error);
        self.latch.trigger();
        self.work.notify_one();
    }

    /// Gives the producer's error, if it has one, to a caller who passes it on to the user.
    pub(super) fn report_error(&self) -> Result<()> {
        lock(&self.state).report_error()
    }

    /// Says whether the user knows of a failure by other means than [`report_error`](Self::report_error).
    pub(super) fn set_error_seen(&self, is_seen: bool) {
        lock(&self.state).is_error_seen = is_seen;
    }

    /// Gives the producer's error, if it has one, to the dispatcher.
    pub(super) fn check(&self) -> Result<()> {
        lock(&self.state).check()
    }

    /// Waits until a sender has something new for the dispatcher.
    pub(super) async fn work_arrived(&self) {
        self.work.notified().await;
    }

    /// Swaps the accepted records with the empty `arrivals`, so that senders don't wait while the
    /// dispatcher routes them.
    pub(super) fn take_arrivals(&self, arrivals: &mut Entries) -> Result<Backlog> {
        debug_assert_eq!(arrivals.len(), 0, "the last arrivals have all been routed");
        let mut state = lock(&self.state);
        state.check()?;
        std::mem::swap(&mut state.incoming, arrivals);
        Ok(Backlog {
            records: state.outstanding.records(),
            is_urgent: state.outstanding.is_urgent(),
        })
    }

    /// Takes the records that the dispatcher of a failed producer will never send.
    pub(super) fn abandon(&self) -> Entries {
        std::mem::take(&mut lock(&self.state).incoming)
    }

    /// Holds the queue to `bytes` from now on.
    pub(super) fn restrict(&self, bytes: usize) {
        lock(&self.state).outstanding.restrict(bytes);
    }

    /// Counts records out, and gives how many remain. Follow it with [`wake_senders`](Self::wake_senders).
    pub(super) fn settle<'a>(&self, tags: impl Iterator<Item = &'a Tag>) -> usize {
        let mut state = lock(&self.state);
        for tag in tags {
            tag.settle(&mut state.outstanding);
        }
        let records = state.outstanding.records();
        drop(state);
        if records == 0 {
            self.pinned.emptied();
        }
        records
    }

    pub(super) fn wake_senders(&self) {
        self.latch.trigger();
    }

    /// The last handle is gone and nobody is left to return an error to, so a loss goes to the log.
    pub(super) fn log_loss(&self) {
        let kind = self.kind;
        let state = lock(&self.state);
        let records = state.outstanding.records();
        let error = state.error.clone();
        let is_error_seen = state.is_error_seen;
        let expects_replay = state.expects_replay;
        drop(state);
        match error {
            None if expects_replay => {}
            Some(error) if expects_replay && error.kind() == ErrorKind::Aborted => {}
            Some(error) if !is_error_seen => tracing::error!(
                "a {kind} producer was dropped after a failure that no call had returned, with \
                 {records} more records outstanding: {error:#}"
            ),
            None if records > 0 => tracing::error!(
                "a {kind} producer was dropped with {records} records outstanding, which may not \
                 be stored; only `close` waits for them"
            ),
            _ => {}
        }
    }
}

impl State {
    #[inline]
    fn check(&self) -> Result<()> {
        match &self.error {
            Some(error) => Err(error.clone()),
            None => Ok(()),
        }
    }

    #[inline]
    fn report_error(&mut self) -> Result<()> {
        let Some(error) = &self.error else {
            return Ok(());
        };
        self.is_error_seen = true;
        Err(error.clone())
    }

    #[inline]
    fn check_open(&mut self) -> Result<()> {
        self.report_error()?;
        if self.is_closed {
            return Err(Error::new(ErrorKind::Closed, "the producer is closed"));
        }
        Ok(())
    }
}

/// Fails the producer when dropped, unless it is disarmed first.
pub(super) struct FailGuard {
    queue: Arc<SharedQueue>,
    error: Option<Error>,
}

impl FailGuard {
    pub(super) fn new(queue: Arc<SharedQueue>, error: Error) -> Self {
        let error = Some(error);
        Self { queue, error }
    }

    pub(super) fn disarm(mut self) {
        self.error = None;
    }
}

impl Drop for FailGuard {
    fn drop(&mut self) {
        if let Some(error) = self.error.take() {
            self.queue.fail(error);
        }
    }
}
