//! Reading by enhanced fan-out: a subscription per shard.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use connector_base::{ErrorKind, Timestamp};
use futures::StreamExt;
use tokio::{
    sync::mpsc,
    task::JoinHandle,
    time::{Instant, sleep_until, timeout, timeout_at},
};

use super::{
    consumer::Consumer,
    feed::{Delivery, Feed, Then},
};
use crate::api::{Api, Code, Events, Failure, Page, Reply, Seek};

/// The service takes one SubscribeToShard a second for a consumer and shard.
const CALL_INTERVAL: Duration = Duration::from_secs(1);
/// How long after a subscription the service refuses the next.
const TAKEOVER_DELAY: Duration = Duration::from_secs(5);
/// The service sends an event at least every five seconds or so.
const SILENCE_LIMIT: Duration = Duration::from_secs(30);
const MIN_HOLD: Duration = Duration::from_secs(1);

pub(super) struct FanOut {
    api: Arc<dyn Api>,
    consumer: Arc<Consumer>,
    shard: String,
    subscription: Option<Subscription>,
    /// Where the last event left off, which on a quiet shard is well past its last record.
    continuation: Option<Arc<str>>,
    next_call: Instant,
}

struct Subscription {
    pages: mpsc::Receiver<Reply<Page>>,
    pump: JoinHandle<()>,
    asked: Timestamp,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.pump.abort();
    }
}

impl FanOut {
    pub(super) fn new(api: Arc<dyn Api>, consumer: Arc<Consumer>, shard: String) -> Self {
        Self {
            api,
            consumer,
            shard,
            subscription: None,
            continuation: None,
            next_call: Instant::now(),
        }
    }

    async fn subscribe(&mut self, seek: &Seek) -> Reply<Subscription> {
        let seek = match &self.continuation {
            Some(continuation) => Seek::At(continuation.clone()),
            None => seek.clone(),
        };
        let consumer_arn = self.consumer.arn().await?;
        let give_up = Instant::now() + TAKEOVER_DELAY + 2 * CALL_INTERVAL;
        loop {
            sleep_until(self.next_call).await;
            let started = Instant::now();
            self.next_call = started + CALL_INTERVAL;
            let call = self.api.subscribe(&consumer_arn, &self.shard, &seek);
            // The SDK's timeout ends with the headers, and it then waits for a first message.
            match timeout(SILENCE_LIMIT, call).await.map_err(|_| silent())? {
                Ok(events) => {
                    // The reply has just set the clock, which may have been stale before it.
                    let asked = self.api.now() - started.elapsed();
                    let (sender, pages) = mpsc::channel(1);
                    let pump = tokio::spawn(pump(events, sender));
                    return Ok(Subscription { pages, pump, asked });
                }
                Err(failure) if failure.code == Code::InUse && Instant::now() < give_up => {}
                Err(failure) => return Err(failure),
            }
        }
    }
}

/// Hands events to the cursor, and ends the subscription of a shard that stays paused.
///
/// One that nobody reads would fill its connection's window. That holds memory, and with an HTTP
/// client of the user's that shares a connection, it stalls the other shards.
async fn pump(mut events: Events, pages: mpsc::Sender<Reply<Page>>) {
    let renewable = Instant::now() + TAKEOVER_DELAY;
    loop {
        let give_up = renewable.max(Instant::now() + MIN_HOLD);
        let Ok(Ok(place)) = timeout_at(give_up, pages.reserve()).await else {
            return;
        };
        match timeout(SILENCE_LIMIT, events.next()).await {
            Ok(Some(Ok(page))) => place.send(Ok(page)),
            Ok(Some(Err(failure))) => return place.send(Err(failure)),
            Ok(None) => return,
            Err(_) => return place.send(Err(silent())),
        }
    }
}

fn silent() -> Failure {
    let message = format!("a Kinesis subscription has been silent for {SILENCE_LIMIT:?}");
    Failure::new(ErrorKind::Unavailable, message)
}

#[async_trait]
impl Feed for FanOut {
    async fn next(&mut self, seek: &Seek, _room: usize) -> Reply<Delivery> {
        let (page, asked) = loop {
            let renewed = self.subscription.is_none();
            let mut subscription = match self.subscription.take() {
                Some(subscription) => subscription,
                None => self.subscribe(seek).await?,
            };
            match subscription.pages.recv().await {
                Some(Ok(page)) => break (page, self.subscription.insert(subscription).asked),
                // In a group the lease says who reads a shard. A member that has lost it may
                // subscribe once more before it knows, and the owner then subscribes again.
                Some(Err(failure)) if failure.code == Code::InUse && !self.consumer.is_shared() => {
                    self.consumer.disown().await;
                    let message = format!(
                        "another reader has subscribed as {}: give each job its own consumer",
                        self.consumer.arn().await?
                    );
                    return Err(Failure::new(ErrorKind::Fenced, message));
                }
                Some(Err(failure)) => return Err(failure),
                None if renewed => {
                    let message = "a Kinesis subscription ended before its first event".into();
                    return Err(Failure::new(ErrorKind::Unavailable, message));
                }
                None => {}
            }
        };
        let then = match page.behind {
            _ if page.next.is_none() && !page.children.is_empty() => Then::End(page.children),
            Some(Duration::ZERO) if page.records.is_empty() => Then::Tip,
            Some(Duration::ZERO) => Then::NearTip,
            _ => Then::More,
        };
        self.continuation = page.next.map(Arc::from);
        Ok(Delivery {
            records: page.records,
            then,
            behind: page.behind,
            asked,
        })
    }

    fn reset(&mut self) {
        self.subscription = None;
        self.continuation = None;
    }

    fn keeps_excess(&self) -> bool {
        true
    }
}
