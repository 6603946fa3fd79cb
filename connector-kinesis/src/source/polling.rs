//! Reading by GetRecords, within the service's limits and the reader's memory.
//!
//! A reply can be limited in records but not in bytes. So `Limit` follows the record size seen so
//! far, and each call first reserves the reply that it expects from a budget that all shards share.
//!
//! A call asks for a little under half of the reader's `buffer` divided by the shards, or for more of
//! that share where it is under 64 KiB. While the SDK decodes a reply, it holds the Base64 text too.
//!
//! | The shard | Reserves | Calls at once, with the default 32 MiB |
//! |---|---|---|
//! | May be behind, and its record size is unknown | 10 MiB, the largest reply | 3 |
//! | Has a known record size, or was just caught up | The expected reply, and at least 2 MiB | Up to 16 |

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use connector_base::{ByteSize, ErrorKind, Timestamp};
use tokio::{sync::Semaphore, time::Instant};

use super::{
    feed::{Delivery, Feed, Then},
    pace::{Limits, Pace},
};
use crate::{
    MIB,
    api::{self, Api, Code, Failure, Page, Reply, Seek, Stored},
    lock,
    stream::StreamId,
};

pub(super) const MAX_REPLY_BYTES: usize = 10 * MIB;
const MAX_REPLY_RECORDS: usize = 10_000;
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
    limits: Limits,
    shards: Mutex<HashMap<String, Pace>>,
    /// The record size last seen in any shard.
    typical_size: Mutex<usize>,
}

impl Quotas {
    pub(super) fn new(buffer: ByteSize, poll_interval: Duration, shard_rate: ByteSize) -> Self {
        let kib = (buffer.as_u64() / 1024).clamp(MAX_REPLY_BYTES as u64 / 1024, 1 << 24);
        Self {
            replies: Semaphore::new(kib as usize),
            poll_interval: poll_interval.min(Duration::from_secs(24 * 3600)),
            limits: Limits::new(poll_interval, shard_rate),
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
        let pace = shards.entry(self.shard.clone());
        change(pace.or_insert_with(|| Pace::new(self.quotas.limits)))
    }

    /// The `Limit` for `room` bytes, and the bytes to reserve for the reply.
    fn plan(&self, room: usize) -> (usize, usize) {
        let own_size = self.pace(|pace| pace.record_size);
        let size = own_size.unwrap_or_else(|| *lock(&self.quotas.typical_size));
        let largest = self.pace(|pace| pace.largest_reply(Instant::now()));
        let limit = (room.min(largest) / size).clamp(1, MAX_REPLY_RECORDS);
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
        if let Some(turn) = self.pace(|pace| pace.next_call()).max(self.next_poll) {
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
        self.pace(|pace| pace.note_call(Instant::now(), 0));
        let iterator = match &self.iterator {
            Some(iterator) => iterator.clone(),
            None => {
                let opened = self.api.shard_iterator(&self.stream, &self.shard, seek);
                self.iterator.insert(opened.await?).clone()
            }
        };

        let started = Instant::now();
        let asked = self.api.now();
        self.pace(|pace| pace.note_call(started, 0));
        let page = self.api.get_records(&self.stream, &iterator, limit).await?;
        let bytes: usize = page.records.iter().map(Stored::size).sum();
        self.pace(|pace| pace.note_call(started, bytes));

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
        // An end with no children is asked for again, with the same iterator.
        if !then.is_childless_end() {
            self.iterator = next;
        }
        Ok(Delivery {
            records,
            then,
            behind,
            asked,
        })
    }

    /// Fails unless the listing shows the shard closed. Only emulators end one without children.
    async fn confirm_closed(&self) -> Reply<()> {
        let listed = api::list_all_shards(&*self.api, &self.stream).await?;
        if listed
            .iter()
            .any(|shard| shard.id == self.shard && !shard.open)
        {
            return Ok(());
        }
        let message = format!(
            "Kinesis gives neither a next iterator nor children for {}, which isn't closed",
            self.shard
        );
        Err(Failure::new(ErrorKind::Unavailable, message))
    }
}

#[async_trait]
impl Feed for Polling {
    async fn next(&mut self, seek: &Seek, room: usize) -> Reply<Delivery> {
        let mut throttles = 0;
        let mut has_asked_again = false;
        loop {
            match self.call(seek, room).await {
                Ok(delivery) if !delivery.then.is_childless_end() => return Ok(delivery),
                Ok(delivery) if has_asked_again => {
                    self.confirm_closed().await?;
                    return Ok(delivery);
                }
                Ok(_) => has_asked_again = true,
                Err(failure) if failure.error.kind() == ErrorKind::Throttled => {
                    tracing::debug!("{} is throttled, so it is polled more slowly", self.shard);
                    self.pace(|pace| pace.note_throttle(Instant::now(), throttles));
                    if throttles == QUIET_THROTTLES {
                        return Err(failure);
                    }
                    throttles += 1;
                }
                Err(failure) => {
                    if !matches!(failure.code, Code::Other | Code::StaleSignature) {
                        self.reset();
                    }
                    return Err(failure);
                }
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
        // The estimate rises at once and falls by halves, since too low a one costs memory.
        self.pace(|pace| pace.record_size = Some(size.max(pace.record_size.unwrap_or(0) / 2)));
        *lock(&self.quotas.typical_size) = size;
    }

    fn keeps_excess(&self) -> bool {
        false
    }
}
