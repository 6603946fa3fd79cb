//! The calls, on the AWS SDK.

use std::{
    fmt::Display,
    ops::RangeInclusive,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use async_trait::async_trait;
use aws_sdk_kinesis::{
    Client, Config,
    config::http::HttpResponse,
    error::{ProvideErrorMetadata, SdkError},
    primitives::{Blob, DateTime},
    types::{
        self, ChildShard, ConsumerStatus, HashKeyRange, PutRecordsRequestEntry,
        RecordDistributionStrategy, ShardIteratorType, StartingPosition, StreamStatus,
        SubscribeToShardEventStream,
    },
};
use bytes::Bytes;
use connector_base::{ErrorKind, Timestamp};
use futures::StreamExt;

use super::{
    Api, Code, Consumer, Entry, Events, Failure, Page, Put, Reply, Seek, Shard, Stored, Summary,
    account::DescriptionQuota,
    clock::{ServerClock, timestamp},
    failure::StaleSignatures,
};
use crate::{MIB, lock, stream::StreamId};

/// The least that the service keeps records for.
const DEFAULT_RETENTION_HOURS: u64 = 24;

pub(crate) struct Sdk {
    client: Client,
    clock: ServerClock,
    descriptions: Arc<DescriptionQuota>,
    stale_signatures: Mutex<StaleSignatures>,
    /// The endpoint or the region, for messages.
    place: String,
}

impl Sdk {
    pub(crate) fn new(config: Config, place: String) -> Self {
        let clock = ServerClock::default();
        let config = config.to_builder().interceptor(clock.clone()).build();
        Self {
            client: Client::from_conf(config),
            clock,
            descriptions: DescriptionQuota::of(&place),
            stale_signatures: Mutex::default(),
            place,
        }
    }

    fn call(&self, action: &str, subject: impl Display) -> String {
        format!("Kinesis {action} for {subject} {}", self.place)
    }

    fn failed<E>(
        &self,
        action: &str,
        subject: impl Display,
        error: SdkError<E, HttpResponse>,
    ) -> Failure
    where
        E: ProvideErrorMetadata + std::error::Error + Send + Sync + 'static,
    {
        let mut failure = Failure::from_http(&self.call(action, subject), error);
        if failure.code == Code::StaleSignature {
            let last_success = self.clock.last_success();
            let may_pass = lock(&self.stale_signatures).note(Instant::now(), last_success);
            failure.error = failure.error.with_retryable(may_pass);
        }
        failure
    }

    fn malformed(&self, what: &str) -> Failure {
        let place = &self.place;
        let message = format!("a reply from Kinesis {place} lacks {what}: check the endpoint");
        Failure::new(ErrorKind::InvalidData, message)
    }
}

#[async_trait]
impl Api for Sdk {
    fn now(&self) -> Timestamp {
        self.clock.now()
    }

    async fn describe(&self, stream: &StreamId) -> Reply<Summary> {
        self.descriptions.wait_for_turn().await;
        let request = self.client.describe_stream_summary();
        let request = request
            .set_stream_name(stream.name_parameter())
            .set_stream_arn(stream.arn_parameter());
        let reply = request.send().await;
        let reply = reply.map_err(|error| self.failed("DescribeStreamSummary", stream, error))?;
        let summary = reply.stream_description_summary;
        let summary = summary.filter(|summary| !summary.stream_name.is_empty());
        let summary = summary.ok_or_else(|| self.malformed("the stream's description"))?;
        if summary.stream_status == StreamStatus::Deleting {
            let call = self.call("DescribeStreamSummary", stream);
            let detail = "The stream is being deleted";
            return Err(Failure::from_code(
                &call,
                "ResourceNotFoundException",
                detail,
                None,
            ));
        }
        let hours = u64::try_from(summary.retention_period_hours).ok();
        let hours = hours.filter(|hours| *hours > 0);
        let kib = summary.max_record_size_in_kib;
        let kib = kib.and_then(|kib| usize::try_from(kib).ok());
        Ok(Summary {
            created: timestamp(&summary.stream_creation_timestamp),
            creating: summary.stream_status == StreamStatus::Creating,
            retention: Duration::from_secs(hours.unwrap_or(DEFAULT_RETENTION_HOURS) * 3600),
            max_record_size: kib.map_or(MIB, |kib| kib.saturating_mul(1024).max(MIB)),
            ignores_keys: summary.record_distribution_strategy
                == Some(RecordDistributionStrategy::Auto),
            name: summary.stream_name,
            arn: summary.stream_arn,
        })
    }

    async fn list_shards(
        &self,
        stream: &StreamId,
        token: Option<String>,
    ) -> Reply<(Vec<Shard>, Option<String>)> {
        let request = self.client.list_shards();
        let request = match token {
            Some(token) => request.next_token(token),
            None => request
                .set_stream_name(stream.name_parameter())
                .set_stream_arn(stream.arn_parameter()),
        };
        let reply = request.send().await;
        let reply = reply.map_err(|error| self.failed("ListShards", stream, error))?;
        let shards = reply.shards.unwrap_or_default().into_iter().map(|shard| {
            let hash_keys = hash_keys(shard.hash_key_range.as_ref());
            let end = shard.sequence_number_range;
            let parents = [shard.parent_shard_id, shard.adjacent_parent_shard_id];
            Shard {
                id: shard.shard_id,
                parents: parents.into_iter().flatten().collect(),
                hash_keys,
                open: end.and_then(|range| range.ending_sequence_number).is_none(),
            }
        });
        Ok((shards.collect(), present(reply.next_token)))
    }

    async fn shard_iterator(&self, stream: &StreamId, shard: &str, seek: &Seek) -> Reply<String> {
        let (kind, sequence, time) = starting_point(seek);
        let request = self.client.get_shard_iterator();
        let request = request
            .set_stream_name(stream.name_parameter())
            .set_stream_arn(stream.arn_parameter())
            .shard_id(shard)
            .shard_iterator_type(kind)
            .set_starting_sequence_number(sequence)
            .set_timestamp(time);
        let reply = request.send().await;
        let reply = reply.map_err(|error| self.failed("GetShardIterator", stream, error))?;
        present(reply.shard_iterator).ok_or_else(|| self.malformed("the shard iterator"))
    }

    async fn get_records(&self, stream: &StreamId, iterator: &str, limit: usize) -> Reply<Page> {
        let request = self.client.get_records();
        let request = request
            .set_stream_arn(stream.arn_parameter())
            .shard_iterator(iterator)
            .limit(i32::try_from(limit).unwrap_or(i32::MAX));
        let reply = request.send().await;
        let reply = reply.map_err(|error| self.failed("GetRecords", stream, error))?;
        let page = page(
            reply.records,
            reply.next_shard_iterator,
            reply.millis_behind_latest,
            reply.child_shards,
        );
        // An empty reply must not pass for the shard's end, or the rest would never be read.
        if page.next.is_none() && page.behind.is_none() && page.children.is_empty() {
            let failure = self.malformed("both the next iterator and the child shards");
            return Err(failure.error.with_retryable(true).into());
        }
        Ok(page)
    }

    async fn put_records(&self, stream: &StreamId, entries: Vec<Entry>) -> Reply<Vec<Reply<Put>>> {
        let entries = entries.into_iter().map(|entry| {
            PutRecordsRequestEntry::builder()
                .data(Blob::from_maybe_shared(entry.data))
                .partition_key(entry.key)
                .set_explicit_hash_key(entry.hash_key.map(|key| key.to_string()))
                .build()
        });
        let entries = entries.collect::<Result<_, _>>();
        let entries = entries.map_err(|error| Failure::new(ErrorKind::Other, error.to_string()))?;
        let request = self.client.put_records();
        let request = request
            .set_stream_name(stream.name_parameter())
            .set_stream_arn(stream.arn_parameter())
            .set_records(Some(entries));
        let reply = request.send().await;
        let reply = reply.map_err(|error| self.failed("PutRecords", stream, error))?;
        let results = reply.records.into_iter().map(|result| {
            let Some(name) = present(result.error_code) else {
                let shard = present(result.shard_id);
                return Ok(Put {
                    shard: shard.ok_or_else(|| self.malformed("an entry's shard"))?,
                    sequence: present(result.sequence_number),
                });
            };
            let call = self.call("PutRecords", stream);
            let detail = result.error_message.unwrap_or_default();
            Err(Failure::from_code(&call, &name, &detail, None))
        });
        Ok(results.collect())
    }

    async fn describe_consumer(&self, stream_arn: &str, name: &str) -> Reply<Consumer> {
        let request = self.client.describe_stream_consumer();
        let request = request.stream_arn(stream_arn).consumer_name(name);
        let reply = request.send().await;
        let reply = reply.map_err(|error| self.failed("DescribeStreamConsumer", name, error))?;
        let consumer = reply.consumer_description;
        let consumer = consumer.ok_or_else(|| self.malformed("the consumer"))?;
        Ok(Consumer {
            active: consumer.consumer_status == ConsumerStatus::Active,
            arn: consumer.consumer_arn,
        })
    }

    async fn register_consumer(&self, stream_arn: &str, name: &str) -> Reply<Consumer> {
        let request = self.client.register_stream_consumer();
        let request = request.stream_arn(stream_arn).consumer_name(name);
        let reply = request.send().await;
        let reply = reply.map_err(|error| self.failed("RegisterStreamConsumer", name, error))?;
        let consumer = reply.consumer;
        let consumer = consumer.ok_or_else(|| self.malformed("the consumer"))?;
        Ok(Consumer {
            active: consumer.consumer_status == ConsumerStatus::Active,
            arn: consumer.consumer_arn,
        })
    }

    async fn deregister_consumer(&self, stream_arn: &str, name: &str) -> Reply<()> {
        let request = self.client.deregister_stream_consumer();
        let request = request.stream_arn(stream_arn).consumer_name(name);
        let reply = request.send().await;
        reply.map_err(|error| self.failed("DeregisterStreamConsumer", name, error))?;
        Ok(())
    }

    async fn subscribe(&self, consumer_arn: &str, shard: &str, seek: &Seek) -> Reply<Events> {
        let (kind, sequence, time) = starting_point(seek);
        let start = StartingPosition::builder()
            .r#type(kind)
            .set_sequence_number(sequence)
            .set_timestamp(time)
            .build()
            .map_err(|error| Failure::new(ErrorKind::Other, error.to_string()))?;
        let request = self.client.subscribe_to_shard();
        let request = request
            .consumer_arn(consumer_arn)
            .shard_id(shard)
            .starting_position(start);
        let reply = request.send().await;
        let reply = reply.map_err(|error| self.failed("SubscribeToShard", consumer_arn, error))?;
        let state = (
            reply.event_stream,
            self.call("SubscribeToShard", consumer_arn),
        );
        let events = futures::stream::try_unfold(state, |(mut events, call)| async move {
            loop {
                match events.recv().await {
                    Ok(Some(SubscribeToShardEventStream::SubscribeToShardEvent(event))) => {
                        let next = Some(event.continuation_sequence_number);
                        let behind = Some(event.millis_behind_latest);
                        let page = page(event.records, next, behind, event.child_shards);
                        return Ok(Some((page, (events, call))));
                    }
                    Ok(Some(_)) => {}
                    Ok(None) => return Ok(None),
                    Err(error) => return Err(Failure::from_sdk(&call, error, None)),
                }
            }
        });
        Ok(events.boxed())
    }
}

fn present(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.is_empty())
}

/// A shard with no usable range gets an empty one: it can be read, and covers no key.
fn hash_keys(range: Option<&HashKeyRange>) -> RangeInclusive<u128> {
    let ends = range.map(|range| {
        (
            range.starting_hash_key.parse(),
            range.ending_hash_key.parse(),
        )
    });
    match ends {
        Some((Ok(start), Ok(end))) => start..=end,
        _ => RangeInclusive::new(1, 0),
    }
}

fn starting_point(seek: &Seek) -> (ShardIteratorType, Option<String>, Option<DateTime>) {
    use ShardIteratorType::*;
    match seek {
        Seek::Oldest => (TrimHorizon, None, None),
        Seek::Time(time) => {
            let time = DateTime::from_millis(time.as_millis().max(0));
            (AtTimestamp, None, Some(time))
        }
        Seek::At(sequence) => (AtSequenceNumber, Some(sequence.to_string()), None),
        Seek::After(sequence) => (AfterSequenceNumber, Some(sequence.to_string()), None),
    }
}

fn page(
    records: Vec<types::Record>,
    next: Option<String>,
    millis_behind: Option<i64>,
    children: Option<Vec<ChildShard>>,
) -> Page {
    let records = records.into_iter().map(|record| Stored {
        sequence: record.sequence_number.into(),
        arrival: record.approximate_arrival_timestamp.as_ref().map(timestamp),
        key: present(record.partition_key).map(Bytes::from),
        data: record.data.into_bytes(),
    });
    let children = children.unwrap_or_default().into_iter().map(|child| Shard {
        hash_keys: hash_keys(child.hash_key_range.as_ref()),
        id: child.shard_id,
        parents: child.parent_shards,
        open: true,
    });
    Page {
        records: records.collect(),
        next: present(next),
        behind: millis_behind.map(|millis| Duration::from_millis(millis.max(0).unsigned_abs())),
        children: children.collect(),
    }
}
