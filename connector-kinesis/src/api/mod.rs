//! The calls to Kinesis, in the connector's own types. Nothing outside this folder makes one.

mod account;
mod clock;
mod connections;
mod failure;
mod retries;
mod sdk;

use std::{collections::VecDeque, ops::RangeInclusive, sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use connector_base::{ErrorKind, Identity, Timestamp};
use futures::stream::BoxStream;

pub(crate) use self::{
    connections::{Connections, MakeHttpClient},
    failure::{Code, Failure, StaleSignatures},
    retries::{Retries, with_retries},
    sdk::Sdk,
};
use crate::stream::StreamId;

pub(crate) type Reply<T> = Result<T, Failure>;

/// One method per call of the service. None retries.
#[cfg_attr(test, mockall::automock)]
#[async_trait]
pub(crate) trait Api: Send + Sync + 'static {
    /// The server's time: up to a second behind it, and never ahead.
    fn now(&self) -> Timestamp;

    async fn describe(&self, stream: &StreamId) -> Reply<Summary>;

    /// One page of shards, and the token for the next.
    async fn list_shards(
        &self,
        stream: &StreamId,
        token: Option<String>,
    ) -> Reply<(Vec<Shard>, Option<String>)>;

    async fn shard_iterator(&self, stream: &StreamId, shard: &str, seek: &Seek) -> Reply<String>;

    async fn get_records(&self, stream: &StreamId, iterator: &str, limit: usize) -> Reply<Page>;

    /// One result per entry: where it is stored, or why it isn't.
    async fn put_records(&self, stream: &StreamId, entries: Vec<Entry>) -> Reply<Vec<Reply<Put>>>;

    async fn describe_consumer(&self, stream_arn: &str, name: &str) -> Reply<Consumer>;

    async fn register_consumer(&self, stream_arn: &str, name: &str) -> Reply<Consumer>;

    async fn deregister_consumer(&self, stream_arn: &str, name: &str) -> Reply<()>;

    async fn subscribe(&self, consumer_arn: &str, shard: &str, seek: &Seek) -> Reply<Events>;
}

pub(crate) type Events = BoxStream<'static, Reply<Page>>;

#[derive(Debug, Clone)]
pub(crate) struct Summary {
    pub(crate) name: String,
    pub(crate) arn: String,
    pub(crate) created: Timestamp,
    pub(crate) creating: bool,
    pub(crate) retention: Duration,
    pub(crate) max_record_size: usize,
    /// The distribution strategy is `AUTO`.
    pub(crate) ignores_keys: bool,
}

impl Summary {
    /// The ARN is the same at every endpoint. The time tells a stream from one that had its name.
    pub(crate) fn identity(&self) -> Identity {
        let name = format!("Kinesis stream {}", self.arn);
        let identity = Identity::new(format!("kinesis:{}", self.arn), name);
        identity.instance(self.created.as_millis().to_string())
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Shard {
    pub(crate) id: String,
    pub(crate) parents: Vec<String>,
    pub(crate) hash_keys: RangeInclusive<u128>,
    pub(crate) open: bool,
}

/// Where an iterator or a subscription starts.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Seek {
    Oldest,
    Time(Timestamp),
    At(Arc<str>),
    After(Arc<str>),
}

/// A reply to GetRecords, or one event of a subscription.
#[derive(Debug, Default)]
pub(crate) struct Page {
    pub(crate) records: VecDeque<Stored>,
    /// The next iterator, or the continuation number. There is none at the shard's end.
    pub(crate) next: Option<String>,
    pub(crate) behind: Option<Duration>,
    pub(crate) children: Vec<Shard>,
}

/// A record as the service holds it, which may be an aggregate.
#[derive(Debug, Clone)]
pub(crate) struct Stored {
    pub(crate) sequence: Arc<str>,
    pub(crate) arrival: Option<Timestamp>,
    pub(crate) key: Option<Bytes>,
    pub(crate) data: Bytes,
}

impl Stored {
    pub(crate) fn size(&self) -> usize {
        self.data.len() + self.key.as_ref().map_or(0, Bytes::len)
    }
}

/// One entry of a PutRecords call.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Entry {
    pub(crate) key: String,
    pub(crate) hash_key: Option<u128>,
    pub(crate) data: Bytes,
}

impl Entry {
    pub(crate) fn size(&self) -> usize {
        self.data.len() + self.key.len()
    }
}

/// Where an entry was stored.
#[derive(Debug, Clone)]
pub(crate) struct Put {
    pub(crate) shard: String,
    pub(crate) sequence: Option<String>,
}

#[derive(Debug, Clone)]
pub(crate) struct Consumer {
    pub(crate) arn: String,
    pub(crate) active: bool,
}

/// Describes a stream, waiting up to a minute for one that is being created.
pub(crate) async fn describe_ready(api: &dyn Api, stream: &StreamId) -> Reply<Summary> {
    for _ in 0..120 {
        let summary = with_retries(|| api.describe(stream)).await?;
        if !summary.creating {
            return Ok(summary);
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    let message = format!("the Kinesis stream {stream} is still being created: try again later");
    Err(Failure::new(ErrorKind::Unavailable, message))
}

/// Every shard that hasn't expired.
pub(crate) async fn list_all_shards(api: &dyn Api, stream: &StreamId) -> Reply<Vec<Shard>> {
    let mut shards = Vec::new();
    let mut token = None;
    loop {
        let (page, next) = with_retries(|| api.list_shards(stream, token.clone())).await?;
        shards.extend(page);
        match next {
            None if shards.is_empty() => {
                let message = format!("Kinesis lists no shards for the stream {stream}");
                return Err(Failure::new(ErrorKind::Unavailable, message));
            }
            None => return Ok(shards),
            Some(_) if next == token => {
                let message = format!("Kinesis repeats a page of the shards of {stream}");
                return Err(Failure::new(ErrorKind::Unavailable, message));
            }
            Some(_) => token = next,
        }
    }
}
