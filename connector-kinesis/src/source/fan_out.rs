//! Reading by enhanced fan-out: a registered consumer, and a subscription per shard.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use connector_base::{Error, ErrorKind, Result, Timestamp};
use futures::StreamExt;
use tokio::{
    sync::mpsc,
    task::JoinHandle,
    time::{Instant, sleep, sleep_until, timeout, timeout_at},
};

use super::feed::{Delivery, Feed, Then};
use crate::{
    api::{Api, Code, Events, Failure, Page, Reply, Seek, patiently},
    stream::is_valid_name,
};

/// The service takes one SubscribeToShard a second for a consumer and shard.
const CALL_INTERVAL: Duration = Duration::from_secs(1);
/// How long after a subscription the service refuses the next.
const TAKEOVER_DELAY: Duration = Duration::from_secs(5);
/// The service sends an event at least every five seconds or so.
const SILENCE_LIMIT: Duration = Duration::from_secs(30);
const MIN_HOLD: Duration = Duration::from_secs(1);

/// The ARN of an active consumer, which is registered if `consumer` is a new name.
pub(super) async fn consumer_arn(
    api: &dyn Api,
    stream_arn: &str,
    consumer: &str,
) -> Result<String> {
    if consumer.starts_with(&format!("{stream_arn}/consumer/")) {
        return Ok(consumer.to_owned());
    }
    if !is_valid_name(consumer) {
        let message = format!(
            "{consumer:?} is not a fan-out consumer of {stream_arn}: give its ARN, or a name of \
             1 to 128 letters, digits, '_', '.' and '-'"
        );
        return Err(Error::new(ErrorKind::Config, message));
    }
    for _ in 0..240 {
        let found = match patiently(|| api.describe_consumer(stream_arn, consumer)).await {
            Err(failure) if failure.code == Code::NotFound => {
                patiently(|| api.register_consumer(stream_arn, consumer)).await
            }
            found => found,
        };
        match found {
            Ok(found) if found.active => return Ok(found.arn),
            Err(failure) if failure.error.kind() == ErrorKind::Throttled => {
                let hint = "a stream takes 20 consumers, so reuse one or deregister another";
                return Err(failure.error.context(hint));
            }
            // In use: another reader of the job has just registered it.
            Err(failure) if failure.code != Code::InUse => return Err(failure.error),
            _ => sleep(Duration::from_millis(500)).await,
        }
    }
    let message = format!("the fan-out consumer {consumer} hasn't become active: try again later");
    Err(Error::new(ErrorKind::Unavailable, message))
}

pub(super) struct FanOut {
    api: Arc<dyn Api>,
    consumer_arn: String,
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
    pub(super) fn new(api: Arc<dyn Api>, consumer_arn: String, shard: String) -> Self {
        Self {
            api,
            consumer_arn,
            shard,
            subscription: None,
            continuation: None,
            next_call: Instant::now(),
        }
    }

    async fn subscribe(&mut self, seek: &Seek) -> Reply<Subscription> {
        let seek = self.continuation.clone().map_or(seek.clone(), Seek::At);
        let give_up = Instant::now() + TAKEOVER_DELAY + 2 * CALL_INTERVAL;
        loop {
            sleep_until(self.next_call).await;
            self.next_call = Instant::now() + CALL_INTERVAL;
            let asked = self.api.now();
            let call = self.api.subscribe(&self.consumer_arn, &self.shard, &seek);
            // The SDK's timeout ends with the headers, and it then waits for a first message.
            match timeout(SILENCE_LIMIT, call).await.map_err(|_| silent())? {
                Ok(events) => {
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
/// The subscriptions share HTTP/2 connections. One that nobody reads would fill its connection's
/// window and stall the others, among them the shard that the paused one is waiting for.
async fn pump(mut events: Events, pages: mpsc::Sender<Reply<Page>>) {
    let renewable = Instant::now() + TAKEOVER_DELAY;
    loop {
        let patience = renewable.max(Instant::now() + MIN_HOLD);
        let Ok(Ok(place)) = timeout_at(patience, pages.reserve()).await else {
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
                Some(Err(failure)) if failure.code == Code::InUse => {
                    let message = format!(
                        "another reader has subscribed as {}: give each job its own consumer",
                        self.consumer_arn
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
            seconds_behind: page.behind.map(|behind| behind.as_secs_f64()),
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
