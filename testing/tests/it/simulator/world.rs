//! What outlives a crash: the clock, the dice, and what the servers have been told.

use std::{
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use connector_base::{Bytes, Error, ErrorKind, Result};
use fastrand::Rng;
use tokio::time::Instant;

use super::{
    Tally,
    scenario::{Scenario, pick},
};

#[derive(Clone)]
pub(super) struct World {
    pub(super) scenario: Arc<Scenario>,
    started: Instant,
    state: Arc<Mutex<State>>,
    alive: Arc<AtomicUsize>,
}

pub(super) struct State {
    pub(super) random: Rng,
    pub(super) tally: Tally,
    /// For each split, the record numbers that the sink has stored, in order of arrival.
    pub(super) stored: Vec<Vec<usize>>,
    /// The positions that the source's server was told, in order, in this life of the job.
    pub(super) committed: Vec<(usize, usize)>,
    /// Until this time the source's server can't be reached.
    pub(super) outage_until: Duration,
}

/// A payload that counts itself while anything keeps it alive.
struct Counted(Vec<u8>, Arc<AtomicUsize>);

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.1.fetch_sub(self.0.len(), Relaxed);
    }
}

impl World {
    pub(super) fn new(scenario: Arc<Scenario>, random: Rng) -> Self {
        let state = State {
            random,
            tally: Tally::default(),
            stored: vec![Vec::new(); scenario.splits.len()],
            committed: Vec::new(),
            outage_until: Duration::ZERO,
        };
        Self {
            scenario,
            started: Instant::now(),
            state: Arc::new(Mutex::new(state)),
            alive: Arc::default(),
        }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn now(&self) -> Duration {
        self.started.elapsed()
    }

    pub(super) fn is_calm(&self) -> bool {
        self.now() >= self.scenario.settings.calm_after
    }

    pub(super) fn pick<T: Copy>(&self, choices: &[T]) -> T {
        pick(&mut self.state().random, choices)
    }

    pub(super) fn below(&self, count: usize) -> usize {
        self.state().random.usize(..count)
    }

    /// Whether a fault strikes: once in `odds`, until the calm.
    pub(super) fn strikes(&self, odds: usize) -> bool {
        let struck = !self.is_calm() && self.below(odds) == 0;
        self.state().tally.faults += u64::from(struck);
        struck
    }

    pub(super) fn delay(&self) -> Duration {
        let slow = if self.is_calm() { 1 } else { 150 };
        Duration::from_millis(self.pick(&[0, 0, 0, 0, 1, 1, 3, 10, slow]))
    }

    /// One trip to a server: it takes a while, and may fail or never be answered.
    pub(super) async fn round_trip(&self) -> Result<()> {
        let delay = self.delay();
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        if self.strikes(80) {
            std::future::pending::<()>().await;
        }
        if self.strikes(15) {
            return Err(unavailable());
        }
        Ok(())
    }

    /// One buffer for a whole fetch, as a real client has.
    pub(super) fn allocate(&self, bytes: usize) -> Bytes {
        self.alive.fetch_add(bytes, Relaxed);
        Bytes::from_owner(Counted(vec![0; bytes], self.alive.clone()))
    }

    /// The fetched bytes that are still in memory.
    pub(super) fn alive(&self) -> usize {
        self.alive.load(Relaxed)
    }
}

pub(super) fn unavailable() -> Error {
    Error::new(ErrorKind::Unavailable, "a simulated fault")
}
