//! A member: the real state machine, and a model of the reader that it serves.

use std::{collections::BTreeMap, time::Duration};

use fastrand::Rng;
use tokio::time::Instant;

use crate::lease::{
    machine::{Leases, Timing},
    row::{Checkpoint, Holder, Lease, Progress, Write},
};

const STORE_INTERVAL: Duration = Duration::from_secs(5);
/// The position after a shard's last record.
pub(super) const END: u32 = u32::MAX;

/// How many records of its shard a row has as processed.
pub(super) fn position(lease: &Lease) -> u32 {
    match lease.progress.checkpoint {
        Checkpoint::After { sub_record, .. } => sub_record,
        Checkpoint::ShardEnd => END,
        _ => 0,
    }
}

fn progress(position: u32) -> Progress {
    Progress::bare(match position {
        END => Checkpoint::ShardEnd,
        sub_record => Checkpoint::After {
            sequence: "1".into(),
            sub_record,
        },
    })
}

/// A shard that the reader has.
pub(super) struct Reading {
    pub(super) position: u32,
    pub(super) stored: u32,
    pub(super) is_revoked: bool,
    /// When the lease was gained, which tells its stores from those under an earlier one.
    pub(super) since: Instant,
    pub(super) last_store: Instant,
}

pub(super) struct Member {
    pub(super) holder: Holder,
    pub(super) leases: Leases,
    pub(super) reading: BTreeMap<String, Reading>,
    pub(super) is_alive: bool,
    pub(super) is_leaving: bool,
    pub(super) is_scanning: bool,
    pub(super) frozen_until: Instant,
    pub(super) cut_off_until: Instant,
    /// Until then its sink takes nothing, so it reads and stores nothing.
    pub(super) stalled_until: Instant,
}

impl Member {
    pub(super) fn new(holder: Holder, random: Rng, now: Instant) -> Self {
        Self {
            leases: Leases::new(holder.clone(), random),
            holder,
            reading: BTreeMap::new(),
            is_alive: true,
            is_leaving: false,
            is_scanning: false,
            frozen_until: now,
            cut_off_until: now,
            stalled_until: now,
        }
    }

    pub(super) fn is_running(&self, now: Instant) -> bool {
        self.is_alive && now >= self.frozen_until
    }

    pub(super) fn timeout(&self) -> Duration {
        Timing::new(self.holder.duration).round
    }

    pub(super) fn has_stored_all(&self) -> bool {
        let is_stored = |reading: &Reading| reading.stored == reading.position;
        self.reading.values().all(is_stored)
    }

    /// The stores that are due. Revoked shards that need none are let go.
    pub(super) fn store(&mut self, now: Instant) -> Vec<Write> {
        let timeout = self.timeout();
        let mut writes = Vec::new();
        self.reading.retain(|shard, reading| {
            // A store whose answer was lost shows in the row.
            if let Some(row) = self.leases.row(shard) {
                reading.stored = reading.stored.max(position(row));
            }
            if reading.stored == reading.position {
                return !reading.is_revoked;
            }
            let is_last = reading.is_revoked || reading.position == END || self.is_leaving;
            let wait = if is_last { timeout } else { STORE_INTERVAL };
            if now >= reading.last_store + wait {
                reading.last_store = now;
                writes.extend(self.leases.store(shard, progress(reading.position), now));
            }
            true
        });
        writes
    }
}
