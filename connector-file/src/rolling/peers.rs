//! Marking buckets that a job's other workers or members write to as well.

use std::sync::{Mutex, MutexGuard, PoisonError};

use connector_base::{Result, Timestamp};

use super::{bucket::BucketPattern, store::Store};

/// The most buckets that a member looks into when its watermark leaps.
const MOST_LOOKS: usize = 32;

/// How far the job's other workers have published, if it has any.
#[derive(Default)]
pub(super) struct Peers(Mutex<Option<Timestamp>>);

impl Peers {
    fn lock(&self) -> MutexGuard<'_, Option<Timestamp>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Says that there are some, and that nothing is known of them yet.
    pub(super) fn expect(&self) {
        *self.lock() = Some(Timestamp::from_millis(i64::MIN));
    }

    pub(super) fn advance(&self, watermark: Timestamp) {
        if let Some(published) = &mut *self.lock() {
            *published = watermark.max(*published);
        }
    }

    /// How far buckets are complete once this writer has published up to `watermark`.
    pub(super) fn limit(&self, watermark: Option<Timestamp>) -> Option<Timestamp> {
        match *self.lock() {
            Some(published) => watermark.min(Some(published)),
            None => watermark,
        }
    }
}

/// Finds the buckets that other members have written to. A member stores no state, so one that has
/// stopped has told nobody which buckets it had yet to mark.
pub(super) struct Lookout {
    /// A time in the first bucket that hasn't been looked into.
    next: Timestamp,
}

impl Lookout {
    /// It begins one bucket back, which the last members may have passed just as they stopped.
    pub(super) fn new(pattern: &BucketPattern, first_watermark: Timestamp) -> Self {
        let bucket = pattern.bucket(Some(first_watermark)).ok();
        let before = bucket.and_then(|bucket| bucket.time_before());
        Self {
            next: before.unwrap_or(first_watermark),
        }
    }

    /// The folders with files that `watermark` has passed since the last call that succeeded.
    pub(super) async fn passed(
        &mut self,
        pattern: &BucketPattern,
        store: &dyn Store,
        watermark: Timestamp,
    ) -> Result<Vec<String>> {
        let mut folders = Vec::new();
        let mut time = self.next;
        for _ in 0..MOST_LOOKS {
            let Ok(bucket) = pattern.bucket(Some(time)) else {
                break;
            };
            let Some(last_time) = bucket.last_time().filter(|last| *last <= watermark) else {
                break;
            };
            if store.has_files(&bucket.folder).await? {
                folders.push(bucket.folder);
            }
            time = Timestamp::from_millis(last_time.as_millis() + 1);
        }
        self.next = time.max(watermark);
        Ok(folders)
    }
}
