//! Keeps the records in a queue from holding far more memory than the queue counts.
//!
//! A record that was read is a view into its fetch. While nearly all of each fetch is sent, that
//! costs nothing. After a filter, each record would keep a whole fetch alive, so it is copied.
//!
//! `cargo bench -p connector-kafka --bench stall` measures a filter before a stalled sink.

use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

use crate::Record;

/// Records are copied while the fetches hold this much more than the records that came of them.
const TOLERATED: isize = 4 << 20;
/// With many splits, many fetches begin at once. This much is allowed for that after a dense run.
const MOST_CREDIT: isize = 12 << 20;

/// The bytes of the fetches that a producer has seen, less those of the records that it was sent.
///
/// It is an estimate, so senders don't take turns: one may overwrite another's update.
#[derive(Default)]
pub(in crate::sink) struct Pinned(AtomicIsize);

impl Pinned {
    /// Copies those of `records` that would keep too much else alive.
    #[inline]
    pub(in crate::sink) fn limit<'a>(&self, records: impl IntoIterator<Item = &'a mut Record>) {
        let producer = std::ptr::from_ref(self).addr();
        let before = self.0.load(Relaxed);
        let mut excess = before;
        for record in records {
            let Some(origin) = record.shared_origin() else {
                continue;
            };
            excess = excess.saturating_add_unsigned(origin.bytes_new_to(producer));
            // A fetch counts a little more for each record than the record takes.
            let own = record.footprint();
            excess = excess.saturating_sub_unsigned(own + own / 4);
            if excess > TOLERATED {
                record.leave_fetch();
            }
        }
        if excess != before {
            let excess = excess.clamp(-MOST_CREDIT, 2 * TOLERATED);
            self.0.store(excess, Relaxed);
        }
    }

    /// An empty queue holds nothing, so a sink that keeps up causes no copying.
    pub(in crate::sink) fn emptied(&self) {
        self.0.fetch_min(0, Relaxed);
    }
}
