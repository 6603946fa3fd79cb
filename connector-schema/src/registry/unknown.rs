//! The ids that the registry has lately said it lacks.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

/// How long an answer is remembered.
const LIFE: Duration = Duration::from_secs(300);
/// When there are this many, all are forgotten.
const MOST_IDS: usize = 1 << 18;

/// Each id with the time of the answer.
#[derive(Default)]
pub(super) struct UnknownIds(Mutex<HashMap<u32, Instant>>);

impl UnknownIds {
    pub(super) fn contains(&self, id: u32) -> bool {
        self.ids().get(&id).is_some_and(|at| at.elapsed() < LIFE)
    }

    pub(super) fn insert(&self, id: u32) {
        let mut ids = self.ids();
        if ids.len() == MOST_IDS {
            ids.clear();
        }
        ids.insert(id, Instant::now());
    }

    pub(super) fn remove(&self, id: u32) {
        self.ids().remove(&id);
    }

    fn ids(&self) -> MutexGuard<'_, HashMap<u32, Instant>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
