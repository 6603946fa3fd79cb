//! Reading by GetRecords, within the service's limits and the reader's memory.
//!
//! A reply can be limited in records but not in bytes. So `Limit` follows the record size seen so
//! far, and each call first reserves the reply that it expects from a budget that all shards share.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use connector_base::{ByteSize, ErrorKind, Timestamp};
use tokio::{sync::Semaphore, time::Instant};

use super::{
    client::lock,
    feed::{Delivery, Feed, Then},
};
use crate::{
    MIB,
    api::{Api, Code, Page, Reply, Seek, Stored},
    stream::StreamId,
};

pub(super) const MAX_REPLY_BYTES: usize = 10 * MIB;
const MAX_REPLY_RECORDS: usize = 10_000;
/// Five calls a second, with a little room for calls that overtake each other.
const CALL_INTERVAL: Duration = Duration::from_millis(205);
const READ_BYTES_PER_SECOND: f64 = (2 * MIB) as f64;
const WRITE_BYTES_PER_MILLI: usize = MIB / 1000;
/// The least that a call reserves, which bounds the harm when records suddenly grow.
const MIN_RESERVATION: usize = 2 * MIB;
const ASSUMED_RECORD_SIZE: usize = 1024;
/// Throttles in a row that are waited out here, before the base hears of one.
const QUIET_THROTTLES: u32 = 3;

/// What outlives a cursor, which the base may drop and make again at any time.
pub(super) struct Quotas {
    /// KiB of replies in flight.
    replies: Semaphore,
    poll_interval: Duration,
    shards: Mutex<HashMap<String, Pace>>,
    /// The record size last seen in any shard.
    typical_size: Mutex<usize>,
}

#[derive(Clone, Copy, Default)]
struct Pace {
    next_call: Option<Instant>,
    record_size: Option<usize>,
}

impl Quotas {
    pub(super) fn new(buffer: ByteSize, poll_interval: Duration) -> Self {
        let kib = (buffer.as_u64() / 1024).clamp(MAX_REPLY_BYTES as u64 / 1024, 1 << 24);
        Self {
            replies: Semaphore::new(kib as usize),
            poll_interval: poll_interval.min(Duration::from_secs(24 * 3600)),
            shards: Mutex::default(),
            typical_size: Mutex::new(ASSUMED_RECORD_SIZE),
        }
    }

    /// Forgets the shards for which `keep` is false.
    pub(super) fn retain(&self, keep: impl Fn(&str) -> bool) {
        lock(&self.shards).retain(|shard, _| keep(shard));
    }
}

pub(super) struct Polling {
    api: Arc<dyn Api>,
    stream: StreamId,
    shard: String,
    quotas: Arc<Quotas>,
    iterator: Option<String>,
    /// When the unread records began to arrive, if that is known. The write limit bounds their size.
    unread_since: Option<Timestamp>,
    /// When to ask a shard that was caught up.
    next_poll: Option<Instant>,
}

impl Polling {
    pub(super) fn new(
        api: Arc<dyn Api>,
        stream: StreamId,
        shard: String,
        quotas: Arc<Quotas>,
    ) -> Self {
        Self {
            api,
            stream,
            shard,
            quotas,
            iterator: None,
            unread_since: None,
            next_poll: None,
        }
    }

    fn pace<T>(&self, change: impl FnOnce(&mut Pace) -> T) -> T {
        let mut shards = lock(&self.quotas.shards);
        change(shards.entry(self.shard.clone()).or_default())
    }

    fn wait_until(&self, next_call: Instant) {
        self.pace(|pace| pace.next_call = Some(next_call));
    }

    /// The `Limit` for `room` bytes, and the bytes to reserve for the reply.
    fn plan(&self, room: usize) -> (usize, usize) {
        let own_size = self.pace(|pace| pace.record_size);
        let size = own_size.unwrap_or_else(|| *lock(&self.quotas.typical_size));
        let limit = (room.min(MAX_REPLY_BYTES) / size).clamp(1, MAX_REPLY_RECORDS);
        let by_size = own_size.map_or(usize::MAX, |size| size.saturating_mul(limit));
        let by_time = self.unread_since.map_or(usize::MAX, |since| {
            let millis = self.api.now().as_millis().saturating_sub(since.as_millis());
            let millis = usize::try_from(millis.max(0)).unwrap_or(usize::MAX);
            millis.saturating_mul(WRITE_BYTES_PER_MILLI)
        });
        let expected = by_size.min(by_time);
        (limit, expected.clamp(MIN_RESERVATION, MAX_REPLY_BYTES))
    }

    async fn call(&mut self, seek: &Seek, room: usize) -> Reply<Delivery> {
        if let Some(turn) = self.pace(|pace| pace.next_call).max(self.next_poll) {
            tokio::time::sleep_until(turn).await;
        }
        if self.iterator.is_none() {
            self.unread_since = match seek {
                Seek::Time(time) => Some(*time),
                _ => None,
            };
        }
        let (limit, reservation) = self.plan(room);
        let quotas = self.quotas.clone();
        let _reserved = quotas.replies.acquire_many(reservation as u32 / 1024).await;
        self.wait_until(Instant::now() + CALL_INTERVAL);
        let iterator = match &self.iterator {
            Some(iterator) => iterator,
            None => {
                let opened = self.api.shard_iterator(&self.stream, &self.shard, seek);
                &*self.iterator.insert(opened.await?)
            }
        }
        .clone();

        let (started, asked) = (Instant::now(), self.api.now());
        self.wait_until(started + CALL_INTERVAL);
        let page = self.api.get_records(&self.stream, &iterator, limit).await?;
        let bytes: usize = page.records.iter().map(Stored::size).sum();
        let debt = Duration::from_secs_f64(bytes as f64 / READ_BYTES_PER_SECOND);
        self.wait_until(started + CALL_INTERVAL.max(debt));

        let Page {
            records,
            next,
            behind,
            children,
        } = page;
        let full = records.len() >= limit || bytes > MAX_REPLY_BYTES / 2;
        let then = match behind {
            _ if next.is_none() => Then::End(children),
            Some(Duration::ZERO) | None if records.is_empty() => Then::Tip,
            Some(Duration::ZERO) if !full => Then::NearTip,
            _ => Then::More,
        };
        let caught_up = matches!(then, Then::Tip | Then::NearTip);
        self.next_poll = caught_up.then(|| started + quotas.poll_interval);
        self.unread_since = caught_up.then_some(asked);
        self.iterator = next;
        Ok(Delivery {
            records,
            then,
            seconds_behind: behind.map(|behind| behind.as_secs_f64()),
            asked,
        })
    }
}

#[async_trait]
impl Feed for Polling {
    async fn next(&mut self, seek: &Seek, room: usize) -> Reply<Delivery> {
        let mut throttles = 0;
        loop {
            match self.call(seek, room).await {
                Err(failure)
                    if failure.error.kind() == ErrorKind::Throttled
                        && throttles < QUIET_THROTTLES =>
                {
                    // At random, so that readers that share the shard fall out of step.
                    let wait = CALL_INTERVAL * (1 << throttles);
                    self.wait_until(Instant::now() + wait.mul_f64(1.0 + fastrand::f64()));
                    throttles += 1;
                }
                Err(failure) => {
                    if failure.code != Code::Other {
                        self.reset();
                    }
                    return Err(failure);
                }
                Ok(delivery) => return Ok(delivery),
            }
        }
    }

    fn reset(&mut self) {
        self.iterator = None;
        self.next_poll = None;
    }

    fn observe(&mut self, records: usize, bytes: usize) {
        let Some(size) = bytes.checked_div(records).filter(|size| *size > 0) else {
            return;
        };
        // Up at once, and down by halves.
        self.pace(|pace| pace.record_size = Some(size.max(pace.record_size.unwrap_or(0) / 2)));
        *lock(&self.quotas.typical_size) = size;
    }

    fn keeps_excess(&self) -> bool {
        false
    }
}
