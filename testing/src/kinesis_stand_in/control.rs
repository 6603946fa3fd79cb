//! The calls that describe a stream.

use serde_json::{Value, json};

use super::{
    service::{Refusal, Service, stream_name},
    stream::{RETENTION, arn, seconds},
};

impl Service {
    pub(super) fn describe_stream_summary(&mut self, request: &Value) -> Result<Value, Refusal> {
        let name = stream_name(request)?;
        let max_kib = self.behaviour.max_record_size.as_u64() / 1024;
        let strategy = self.behaviour.ignore_keys.then_some("AUTO");
        let stream = self.stream_named(name)?;
        let open = stream.shards.iter().filter(|shard| shard.closed.is_none());
        Ok(json!({"StreamDescriptionSummary": {
            "StreamName": name,
            "StreamARN": arn(name),
            "StreamStatus": "ACTIVE",
            "RetentionPeriodHours": RETENTION.as_secs() / 3600,
            "StreamCreationTimestamp": seconds(stream.created),
            "EnhancedMonitoring": [],
            "OpenShardCount": open.count(),
            "MaxRecordSizeInKiB": max_kib,
            "RecordDistributionStrategy": strategy,
        }}))
    }

    pub(super) fn list_shards(&mut self, request: &Value) -> Result<Value, Refusal> {
        let (name, from) = match request["NextToken"].as_str() {
            None => (stream_name(request)?, 0),
            Some(_) if stream_name(request).is_ok() || !request["ShardFilter"].is_null() => {
                return Err(Refusal::invalid("NextToken must be given alone"));
            }
            Some(token) => {
                let parts = token.split_once(' ');
                let parts = parts.and_then(|(name, from)| Some((name, from.parse().ok()?)));
                parts.ok_or_else(|| Refusal::invalid("NextToken is malformed"))?
            }
        };
        let (now, page_size) = (self.now(), self.behaviour.shards_per_page);
        let stream = self.stream_named(name)?;
        let listing = stream.frozen_listing.clone();
        let listing = listing.unwrap_or_else(|| stream.listing(now));
        let next = from + page_size;
        Ok(json!({
            "NextToken": (next < listing.len()).then(|| format!("{name} {next}")),
            "Shards": listing.iter().skip(from).take(page_size).collect::<Vec<_>>(),
        }))
    }
}
