//! What one member knows of the lease table, and what it writes next. It does no I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use fastrand::Rng;
use tokio::time::Instant;

use super::{
    balance::{self, Move, Standing},
    row::{Answer, Change, Holder, Leader, Lease, Progress, Scan, Write},
};

/// How long the counter of one of KCL's leases must stand still. It is KCL's default.
const KCL_DURATION: Duration = Duration::from_secs(10);

/// The protocol's periods, which all follow from the duration of a lease.
#[derive(Debug, Clone, Copy)]
pub(super) struct Timing {
    /// How often [`Leases::tick`] must be called.
    pub(super) tick: Duration,
    /// Between renewals and between scans. It is also how long a write may take.
    pub(super) round: Duration,
    /// Between scans, while the member waits for a hand-over or knows its view to be wrong.
    quick_round: Duration,
    /// After a write with no answer, until the next is sent.
    resend: Duration,
    /// How long a lease is kept for the member that asked for it, or for one that is short.
    grace: Duration,
    /// How long after sending a write that succeeded the owner trusts its lease.
    trust: Duration,
}

impl Timing {
    pub(super) fn new(duration: Duration) -> Self {
        Self {
            tick: duration / 50,
            round: duration / 3,
            quick_round: duration / 20,
            resend: duration / 5,
            grace: duration / 2,
            trust: duration * 9 / 10,
        }
    }
}

/// What the member's reader must be told.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Event {
    Gained(String),
    /// The shard is to be stopped and its position stored.
    Revoked(String),
    Lost(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Reading,
    /// The reader is stopping the shard and storing its position.
    Revoking,
    /// The reader has let go, and the row is still to be freed.
    Releasing,
}

#[derive(Debug)]
struct Hold {
    phase: Phase,
    trusted_until: Instant,
    next_write: Instant,
}

#[derive(Debug)]
struct Entry {
    lease: Lease,
    /// When the row was first seen.
    found: Instant,
    /// When the present owner and counter were first seen.
    changed: Instant,
    /// When a write of ours last gave back the row.
    answered: Option<Instant>,
    /// The highest counter that we have sent, whether or not it landed.
    last_counter: u64,
    /// Until when we wait for the answer to a take or a request.
    trying_until: Option<Instant>,
    hold: Option<Hold>,
}

impl Entry {
    /// A counter that fences every earlier write to this row, ours included.
    fn next_counter(&mut self) -> u64 {
        self.last_counter = self.last_counter.max(self.lease.counter) + 1;
        self.last_counter
    }

    /// Whether a scan that began at `began` may have missed one of our writes.
    fn is_newer_than(&self, began: Instant) -> bool {
        self.answered >= Some(began)
    }

    fn drop_hold(&mut self, events: &mut Vec<Event>) {
        if let Some(hold) = self.hold.take()
            && hold.phase != Phase::Releasing
        {
            events.push(Event::Lost(self.lease.shard.clone()));
        }
    }

    /// Drops a lease that another member may be about to take.
    fn expire_hold(&mut self, now: Instant, events: &mut Vec<Event>) {
        if let Some(hold) = &self.hold
            && now >= hold.trusted_until
        {
            let shard = &self.lease.shard;
            tracing::debug!("the lease of {shard} wasn't renewed in time");
            self.drop_hold(events);
        }
    }

    fn write(&self, change: Change, now: Instant) -> Write {
        Write {
            shard: self.lease.shard.clone(),
            change,
            sent: now,
        }
    }
}

/// One member's side of the protocol.
#[derive(Debug)]
pub(super) struct Leases {
    me: Holder,
    timing: Timing,
    random: Rng,
    entries: BTreeMap<String, Entry>,
    leader: Option<Leader>,
    /// When the last scan began, whatever became of it.
    last_scan: Option<Instant>,
    /// When the last scan that succeeded began.
    view: Option<Instant>,
    /// When a refusal last showed that the view is wrong.
    refused: Option<Instant>,
    /// When we last asked for a lease.
    asked: Option<Instant>,
    live_kcl_worker: Option<String>,
    events: Vec<Event>,
}

impl Leases {
    pub(super) fn new(me: Holder, random: Rng) -> Self {
        Self {
            timing: Timing::new(me.duration),
            me,
            random,
            entries: BTreeMap::new(),
            leader: None,
            last_scan: None,
            view: None,
            refused: None,
            asked: None,
            live_kcl_worker: None,
            events: Vec::new(),
        }
    }

    /// Every row, at least as new as the last scan.
    pub(super) fn rows(&self) -> impl Iterator<Item = &Lease> {
        self.entries.values().map(|entry| &entry.lease)
    }

    pub(super) fn row(&self, shard: &str) -> Option<&Lease> {
        self.entries.get(shard).map(|entry| &entry.lease)
    }

    pub(super) fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }

    /// A worker of KCL's that has written to the table since the first scan.
    pub(super) fn live_kcl_worker(&self) -> Option<&str> {
        self.live_kcl_worker.as_deref()
    }

    /// Whether the table is KCL's, and the scans so far can't tell if that has stopped.
    pub(super) fn kcl_may_be_live(&self) -> bool {
        // Workers may be set to renew rarely. KCL 3's leader still beats every quarter of its lock.
        let leader = self.leader.as_ref();
        let beat = leader.map_or(Duration::ZERO, |leader| leader.duration / 3);
        let mut may_be_live = false;
        for entry in self.entries.values() {
            if entry.lease.is_finished() || entry.lease.owner.is_none() {
                continue;
            }
            if entry.lease.kcl_worker().is_none() {
                // A member of ours has already taken over.
                return false;
            }
            may_be_live |= self.view < Some(self.expiry(entry).max(entry.changed + beat));
        }
        may_be_live
    }

    pub(super) fn wants_scan(&self, now: Instant) -> bool {
        let Some(last_scan) = self.last_scan else {
            return true;
        };
        // An owner whose sink has stalled may never hand over, so the haste has an end.
        let has_just_asked = self.asked.is_some_and(|at| now < at + self.me.duration);
        let awaits_hand_over =
            has_just_asked && self.rows().any(|lease| lease.is_wanted_by(&self.me.id));
        if awaits_hand_over || self.is_view_wrong() {
            return now >= last_scan + self.timing.quick_round;
        }
        now >= last_scan + self.timing.round
    }

    /// Notes that a scan begins. Scans must not overlap.
    pub(super) fn begin_scan(&mut self, now: Instant) {
        self.last_scan = Some(now);
    }

    /// Takes in the result of the scan that began last.
    pub(super) fn scanned(&mut self, scan: Scan, now: Instant) {
        let began = self.last_scan.unwrap_or(now);
        if let Some(leader) = &scan.leader
            && self.view.is_some()
            && scan.leader != self.leader
        {
            self.live_kcl_worker = Some(leader.worker.clone());
        }
        self.leader = scan.leader;

        let found: BTreeSet<&str> = scan.leases.iter().map(|lease| &*lease.shard).collect();
        self.entries.retain(|shard, entry| {
            let stays = found.contains(&**shard) || entry.is_newer_than(began);
            if !stays {
                entry.drop_hold(&mut self.events);
            }
            stays
        });
        for lease in scan.leases {
            let is_stale = self.entries.get(&lease.shard).is_some_and(|entry| {
                entry.is_newer_than(began) && lease.counter <= entry.lease.counter
            });
            if !is_stale {
                self.observe(lease, now);
            }
        }
        self.view = Some(began);
    }

    fn observe(&mut self, lease: Lease, now: Instant) {
        let known = self.row(&lease.shard);
        let has_changed =
            known.is_none_or(|known| known.counter != lease.counter || known.owner != lease.owner);
        if let Some(worker) = lease.kcl_worker()
            && has_changed
            && self.view.is_some()
        {
            self.live_kcl_worker = Some(worker.to_owned());
        }
        let Some(entry) = self.entries.get_mut(&lease.shard) else {
            let entry = Entry {
                lease,
                found: now,
                changed: now,
                answered: None,
                last_counter: 0,
                trying_until: None,
                hold: None,
            };
            self.entries.insert(entry.lease.shard.clone(), entry);
            return;
        };
        if has_changed {
            entry.changed = now;
        }
        entry.lease = lease;
        if !entry.lease.is_owned_by(&self.me.id) {
            entry.drop_hold(&mut self.events);
        }
    }

    /// Notes that the reader has let go of the revoked shards that aren't among `held`.
    pub(super) fn reader_holds(&mut self, held: &BTreeSet<String>, now: Instant) {
        for (shard, entry) in &mut self.entries {
            if let Some(hold) = &mut entry.hold
                && hold.phase == Phase::Revoking
                && !held.contains(shard)
            {
                hold.phase = Phase::Releasing;
                hold.next_write = now;
            }
        }
    }

    /// The writes that are due.
    pub(super) fn tick(&mut self, now: Instant) -> Vec<Write> {
        let mut writes = self.keep_holds(now);
        let is_view_recent = self.view.is_some_and(|at| now < at + self.me.duration);
        if is_view_recent && !self.is_view_wrong() && self.live_kcl_worker.is_none() {
            writes.extend(self.balance(now));
        }
        writes
    }

    fn is_view_wrong(&self) -> bool {
        self.refused > self.view
    }

    fn keep_holds(&mut self, now: Instant) -> Vec<Write> {
        let mut writes = Vec::new();
        for (shard, entry) in &mut self.entries {
            entry.expire_hold(now, &mut self.events);
            let Some(hold) = &mut entry.hold else {
                continue;
            };
            let must_go = entry.lease.is_finished() || entry.lease.wanted_by.is_some();
            if hold.phase == Phase::Reading && must_go {
                hold.phase = Phase::Revoking;
                self.events.push(Event::Revoked(shard.clone()));
            }
            if now < hold.next_write {
                continue;
            }
            hold.next_write = now + self.timing.resend;
            let phase = hold.phase;
            let counter = entry.next_counter();
            let change = match phase {
                Phase::Releasing => Change::Release { counter },
                Phase::Reading | Phase::Revoking => Change::Renew {
                    counter,
                    progress: None,
                },
            };
            writes.push(entry.write(change, now));
        }
        writes
    }

    fn balance(&mut self, now: Instant) -> Vec<Write> {
        let mut random = self.random.fork();
        let mut ready = Vec::new();
        for (shard, entry) in &self.entries {
            if self.is_ready(entry)
                && let Some(standing) = self.standing(entry, now)
            {
                ready.push((shard.as_str(), standing));
            }
        }
        let mut writes = Vec::new();
        for next in balance::moves(&self.me.id, &ready, &mut random) {
            let (Move::Take { shard } | Move::Ask { shard, .. }) = &next;
            let Some(entry) = self.entries.get_mut(shard) else {
                continue;
            };
            tracing::debug!(owner = ?entry.lease.owner, "moving a lease here: {next:?}");
            entry.trying_until = Some(now + self.timing.round);
            let change = match next {
                Move::Take { .. } => Change::Take {
                    seen: entry.lease.counter,
                    counter: entry.next_counter(),
                    progress: None,
                },
                Move::Ask { owner, .. } => Change::Ask { owner },
            };
            writes.push(entry.write(change, now));
        }
        writes
    }

    /// Whether the shard has records left, and each of its parents is finished or gone.
    fn is_ready(&self, entry: &Entry) -> bool {
        // A parent's row is made before its child's, but a scan is no snapshot. So a parent is gone
        // only if a scan that began after the child was seen has missed it.
        let is_view_later = self.view >= Some(entry.found);
        let is_done = |parent: &String| self.row(parent).map_or(is_view_later, Lease::is_finished);
        !entry.lease.is_finished() && entry.lease.parents.iter().all(is_done)
    }

    /// When an owned lease may be taken, unless it changes before.
    fn expiry(&self, entry: &Entry) -> Instant {
        let duration = match entry.lease.kcl_worker() {
            Some(_) => KCL_DURATION.max(self.me.duration),
            None => entry.lease.duration.unwrap_or(self.me.duration),
        };
        entry.changed + duration
    }

    /// Gives `None` for a lease that KCL may still hold.
    fn standing<'a>(&'a self, entry: &'a Entry, now: Instant) -> Option<Standing<'a>> {
        let me = self.me.id.as_str();
        let lease = &entry.lease;
        let owner = lease.owner.as_deref();
        let free_since = |since: Instant| Standing::Free {
            is_overdue: now >= since + self.timing.grace,
        };
        if entry.trying_until > Some(now) {
            let from = owner.filter(|_| now < self.expiry(entry));
            return Some(Standing::Moving { from, to: me });
        }
        let reserved_until = entry.changed + self.timing.grace;
        let standing = match (owner, lease.wanted_by.as_deref()) {
            (Some(owner), _) if owner == me && entry.hold.is_none() => Standing::Due,
            (Some(owner), _) if owner != me && now >= self.expiry(entry) => {
                free_since(self.expiry(entry))
            }
            (Some(_), _) if lease.kcl_worker().is_some() => return None,
            (Some(owner), None) => Standing::Held { owner },
            (Some(_), Some(to)) => Standing::Moving { from: owner, to },
            (None, Some(to)) if to == me => Standing::Due,
            (None, Some(to)) if now < reserved_until => Standing::Moving { from: None, to },
            (None, Some(_)) => free_since(reserved_until),
            (None, None) => free_since(entry.changed),
        };
        Some(standing)
    }

    /// The write that stores a shard's progress. There is none if the lease is no longer held, or
    /// if the row already has that progress, as when a commit is tried again.
    pub(super) fn store(&mut self, shard: &str, progress: Progress, now: Instant) -> Option<Write> {
        let entry = self.entries.get_mut(shard)?;
        entry.expire_hold(now, &mut self.events);
        let hold = entry.hold.as_mut()?;
        if hold.phase == Phase::Releasing || entry.lease.progress == progress {
            return None;
        }
        hold.next_write = hold.next_write.max(now + self.timing.resend);
        let change = Change::Renew {
            counter: entry.next_counter(),
            progress: Some(progress),
        };
        Some(entry.write(change, now))
    }

    pub(super) fn answered(&mut self, write: &Write, answer: Answer, now: Instant) {
        match answer {
            Answer::Done(lease) => self.done(write, lease, now),
            Answer::Refused => self.refused(write, now),
        }
    }

    fn done(&mut self, write: &Write, lease: Lease, now: Instant) {
        // Answers can overtake one another, and a scan can overtake them.
        let known = self.row(&write.shard);
        if known.is_some_and(|known| lease.counter >= known.counter) {
            self.observe(lease, now);
        }
        let Some(entry) = self.entries.get_mut(&write.shard) else {
            return;
        };
        entry.answered = Some(now);
        let trusted_until = write.sent + self.timing.trust;
        let next_write = write.sent + self.timing.round;
        match write.change {
            Change::Take { counter, .. } if counter == entry.last_counter => {
                entry.trying_until = None;
                if entry.lease.is_owned_by(&self.me.id) && now < trusted_until {
                    debug_assert!(entry.hold.is_none(), "a lease that is held isn't taken");
                    entry.hold = Some(Hold {
                        phase: Phase::Reading,
                        trusted_until,
                        next_write,
                    });
                    self.events.push(Event::Gained(write.shard.clone()));
                }
            }
            Change::Renew { .. } => {
                if let Some(hold) = &mut entry.hold
                    && hold.phase != Phase::Releasing
                {
                    hold.trusted_until = hold.trusted_until.max(trusted_until);
                    hold.next_write = hold.next_write.max(next_write);
                }
            }
            Change::Ask { .. } => {
                entry.trying_until = None;
                self.asked = Some(now);
            }
            Change::Take { .. } | Change::Release { .. } | Change::Withdraw => {}
        }
    }

    fn refused(&mut self, write: &Write, now: Instant) {
        let Some(entry) = self.entries.get_mut(&write.shard) else {
            return;
        };
        match write.change {
            Change::Renew { counter, .. } | Change::Release { counter } => {
                if counter < entry.last_counter {
                    // A later write of our own may have overtaken this one.
                    return;
                }
                entry.drop_hold(&mut self.events);
            }
            Change::Take { .. } | Change::Ask { .. } => entry.trying_until = None,
            Change::Withdraw => {}
        }
        self.refused = Some(now);
    }

    /// The writes that free every lease and take back every request, once the reader has stopped.
    pub(super) fn leave(&mut self, now: Instant) -> Vec<Write> {
        let mut writes = Vec::new();
        for entry in self.entries.values_mut() {
            entry.hold = None;
            if entry.lease.is_owned_by(&self.me.id) {
                let counter = entry.next_counter();
                writes.push(entry.write(Change::Release { counter }, now));
            } else if entry.lease.is_wanted_by(&self.me.id) {
                writes.push(entry.write(Change::Withdraw, now));
            }
        }
        writes
    }
}
