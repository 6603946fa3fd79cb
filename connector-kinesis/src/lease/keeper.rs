//! Runs one member's state machine against the table and the clock.

use std::{convert::Infallible, pin::pin, sync::Mutex, time::Duration};

use connector_base::{ErrorKind, Result, config::quoted, retry::WarningRate, source::Assignment};
use fastrand::Rng;
use futures::{StreamExt, future::join_all, stream::FuturesUnordered};
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

use super::{
    machine::{Event, Leases, Timing},
    row::{Answer, Change, Checkpoint, Lease, Progress, Write},
    table::{MAX_CALLS, Table},
};
use crate::{
    api::{Reply, with_retries},
    lock,
};

/// How often the table is scanned while KCL's leases are watched for a sign of life.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Keeper {
    table: Table,
    timing: Timing,
    leases: Mutex<Leases>,
    assignment: Assignment,
    /// What is stored on taking a lease whose checkpoint names no place.
    start: Progress,
    /// It is held for the length of a scan, since scans must not overlap.
    scanning: tokio::sync::Mutex<()>,
    /// It is notified when a scan or a store may have made a write due.
    news: Notify,
    warnings: Mutex<WarningRate>,
}

impl Keeper {
    /// How many rows a caller should write at once, which leaves room for renewals.
    pub(crate) const CONCURRENCY: usize = MAX_CALLS / 2;

    pub(crate) fn new(table: Table, assignment: Assignment, start: Progress) -> Self {
        Self {
            timing: Timing::new(table.holder().duration),
            leases: Mutex::new(Leases::new(table.holder().clone(), Rng::new())),
            table,
            assignment,
            start,
            scanning: tokio::sync::Mutex::default(),
            news: Notify::new(),
            warnings: Mutex::default(),
        }
    }

    pub(crate) fn table(&self) -> &Table {
        &self.table
    }

    /// The rows as they were last seen.
    pub(crate) fn rows(&self) -> Vec<Lease> {
        lock(&self.leases).rows().cloned().collect()
    }

    pub(crate) fn row(&self, shard: &str) -> Option<Lease> {
        lock(&self.leases).row(shard).cloned()
    }

    /// Runs one step of the machine. The assignment is told its outcome under the same lock, so the
    /// two never disagree.
    fn step<T>(&self, act: impl FnOnce(&mut Leases, Instant) -> T) -> T {
        let mut leases = lock(&self.leases);
        let outcome = act(&mut leases, Instant::now());
        for event in leases.take_events() {
            match event {
                Event::Gained(shard) => self.assignment.assign(&shard),
                Event::Revoked(shard) => self.assignment.revoke(&shard),
                Event::Lost(shard) => self.assignment.lose(&shard),
            }
        }
        outcome
    }

    /// Scans for the first time, and refuses a table that a KCL application is using.
    pub(crate) async fn wait_out_kcl(&self) -> Result<()> {
        with_retries(|| self.scan()).await?;
        if lock(&self.leases).kcl_may_be_live() {
            let table = &self.table;
            tracing::info!("{table} has leases of KCL's: waiting to see that they have expired");
        }
        while lock(&self.leases).kcl_may_be_live() {
            sleep(WATCH_INTERVAL).await;
            with_retries(|| self.scan()).await?;
            self.refuse_live_kcl(ErrorKind::Config)?;
        }
        Ok(())
    }

    fn refuse_live_kcl(&self, kind: ErrorKind) -> Result<()> {
        let Some(worker) = lock(&self.leases).live_kcl_worker().map(quoted) else {
            return Ok(());
        };
        let fault = format!(
            "the worker {worker} of a running KCL application is using it. Stop every worker to \
             take over at its checkpoints, or give the group another name"
        );
        Err(self.table.error(kind, &fault))
    }

    /// Brings every row up to date.
    pub(crate) async fn scan(&self) -> Reply<()> {
        let _scanning = self.scanning.lock().await;
        self.step(|leases, now| leases.begin_scan(now));
        let scan = self.table.scan().await?;
        self.step(|leases, now| leases.scanned(scan, now));
        self.news.notify_one();
        Ok(())
    }

    /// Gives whether the write was carried out.
    async fn send(&self, write: Write) -> Reply<bool> {
        let answer = self.table.write(&write).await?;
        let is_done = matches!(answer, Answer::Done(_));
        self.step(|leases, now| leases.answered(&write, answer, now));
        Ok(is_done)
    }

    /// Takes, renews and hands over leases. It outlasts an outage, in which the leases are lost.
    pub(crate) async fn run(&self) -> Result<Infallible> {
        tokio::select! {
            ended = self.keep_scanning() => ended,
            ended = self.keep_writing() => ended,
        }
    }

    async fn keep_scanning(&self) -> Result<Infallible> {
        loop {
            if self.step(|leases, now| leases.wants_scan(now)) {
                self.tolerate(self.scan().await)?;
            }
            sleep(self.timing.tick).await;
        }
    }

    async fn keep_writing(&self) -> Result<Infallible> {
        let mut calls = FuturesUnordered::new();
        loop {
            self.refuse_live_kcl(ErrorKind::Fenced)?;
            for write in self.step(|leases, now| self.due_writes(leases, now)) {
                calls.push(self.send(write));
            }
            let mut pause = pin!(sleep(self.timing.tick));
            loop {
                tokio::select! {
                    Some(reply) = calls.next() => self.tolerate(reply)?,
                    () = &mut pause => break,
                    () = self.news.notified() => break,
                    () = self.assignment.released() => break,
                }
            }
        }
    }

    fn due_writes(&self, leases: &mut Leases, now: Instant) -> Vec<Write> {
        leases.reader_holds(&self.assignment.held(), now);
        let mut writes = leases.tick(now);
        // A start is stored before a record is read, so that the next owner can't start later.
        for write in &mut writes {
            if let Change::Take { progress, .. } = &mut write.change
                && let Some(lease) = leases.row(&write.shard)
                && !lease.progress.has_place()
            {
                *progress = Some(self.start.clone());
            }
        }
        writes
    }

    /// Passes over a failure that may not last. The machine repeats what gets no answer.
    fn tolerate<T>(&self, reply: Reply<T>) -> Result<()> {
        let Err(failure) = reply else {
            return Ok(());
        };
        if !failure.error.is_retryable() {
            return Err(failure.error);
        }
        if lock(&self.warnings).allows(Instant::now()) {
            let error = failure.error;
            tracing::warn!("keeping the leases failed, and will be retried: {error:#}");
        }
        Ok(())
    }

    /// Stores a shard's progress, unless its lease is lost. `is_current` says whether the progress
    /// was made under the lease as it is now held.
    pub(crate) async fn store(
        &self,
        shard: &str,
        progress: Progress,
        is_current: impl Fn() -> bool,
    ) -> Result<()> {
        loop {
            let write = self.step(|leases, now| {
                if !is_current() {
                    return None;
                }
                leases.store(shard, progress.clone(), now)
            });
            let Some(write) = write else {
                return Ok(());
            };
            // A refusal means that the lease is lost, or that a renewal has overtaken this write.
            if self.send(write).await? {
                break;
            }
        }
        if progress.checkpoint == Checkpoint::ShardEnd {
            self.news.notify_one();
        }
        Ok(())
    }

    /// Frees the leases, so that the other members needn't wait for them to expire.
    pub(crate) async fn leave(&self) -> Result<()> {
        self.tolerate(self.release_known().await)?;
        // A take or a request may have landed whose answer was never seen.
        self.scan().await?;
        Ok(self.release_known().await?)
    }

    async fn release_known(&self) -> Reply<()> {
        let writes = self.step(|leases, now| leases.leave(now));
        for reply in join_all(writes.into_iter().map(|write| self.send(write))).await {
            reply?;
        }
        Ok(())
    }
}
