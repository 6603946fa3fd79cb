//! A table that refuses some writes for its rate, which the emulator never does by itself.

use std::{
    fmt,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use aws_smithy_runtime_api::client::{
    http::{
        HttpClient, HttpConnector, HttpConnectorFuture, HttpConnectorSettings, SharedHttpClient,
        SharedHttpConnector,
    },
    orchestrator::{HttpRequest, HttpResponse},
    runtime_components::RuntimeComponents,
};
use aws_smithy_types::body::SdkBody;
use connector_kinesis::base::{Pipeline, Sharing};
use connector_testing::{DynamoDb, KinesisStandIn, unique_name};
use serde_json::{Value, json};

use super::group::{Member, Output};
use crate::rig::*;

/// Says whether the request with this body is throttled.
type Script = Arc<Mutex<dyn FnMut(&Value) -> bool + Send>>;

/// An HTTP client, or one of its connections, behind a script.
struct Throttled<T> {
    inner: T,
    script: Script,
}

impl<T> fmt::Debug for Throttled<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Throttled")
    }
}

impl HttpClient for Throttled<SharedHttpClient> {
    fn http_connector(
        &self,
        settings: &HttpConnectorSettings,
        components: &RuntimeComponents,
    ) -> SharedHttpConnector {
        SharedHttpConnector::new(Throttled {
            inner: self.inner.http_connector(settings, components),
            script: self.script.clone(),
        })
    }
}

impl HttpConnector for Throttled<SharedHttpConnector> {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let body = request.body().bytes().unwrap_or_default();
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        let is_throttled = (*self.script.lock().unwrap())(&body);
        if !is_throttled {
            return self.inner.call(request);
        }
        let refusal = SdkBody::from(json!({"__type": THROTTLED}).to_string());
        let status = 400_u16.try_into().unwrap();
        HttpConnectorFuture::ready(Ok(HttpResponse::new(status, refusal)))
    }
}

/// What one member reads up to the stream's end.
async fn read(rig: &Rig, table: &str, script: Script) -> Vec<String> {
    let make = rig.http_clients();
    let source = rig.bounded().http_clients(move || {
        SharedHttpClient::new(Throttled {
            inner: make(),
            script: script.clone(),
        })
    });
    let source = source.lease_endpoint(DynamoDb::shared().endpoint());
    let output = Output::default();
    let member = Member::start(Pipeline::new(source), Sharing::new(table), &output);
    member.end().await.unwrap();
    std::mem::take(&mut *output.lock().unwrap())
}

#[tokio::test]
async fn a_commit_ends_though_the_table_takes_only_some_rows_at_a_time() {
    const SHARDS: usize = 6;
    let rig = Rig::new(SHARDS);
    for shard in 0..SHARDS {
        rig.append(hash_key_in(shard, SHARDS), &["record"]);
    }
    let mut stores: Vec<Instant> = Vec::new();
    let three_a_second = move |body: &Value| {
        if body["ExpressionAttributeValues"][":checkpoint"].is_null() {
            return false;
        }
        stores.retain(|time| time.elapsed() < Duration::from_secs(1));
        let is_throttled = stores.len() == 3;
        if !is_throttled {
            stores.push(Instant::now());
        }
        is_throttled
    };
    let table = unique_name("throttled");
    let records = read(&rig, &table, Arc::new(Mutex::new(three_a_second))).await;
    assert_eq!(records.len(), SHARDS);
    for item in DynamoDb::shared().items(&table) {
        assert_ne!(item["checkpoint"]["S"], "TRIM_HORIZON");
    }
}

#[tokio::test]
async fn no_row_is_made_before_its_parents() {
    let rig = Rig::new(1);
    rig.append(LOW, &["parent"]);
    let (child, _) = rig.split(STREAM, 0);
    rig.append(LOW, &["child"]);
    rig.split(STREAM, child);
    rig.append(LOW, &["grandchild"]);

    let child = KinesisStandIn::shard_id(child);
    let mut refusals = 3;
    let child_is_late = move |body: &Value| {
        let item = &body["Item"];
        let is_early = refusals > 0 && item["parentShardId"]["SS"][0] == child;
        assert!(!is_early, "{item} comes before its parent");
        let is_throttled = refusals > 0 && item["leaseKey"]["S"] == child;
        if is_throttled {
            refusals -= 1;
        }
        is_throttled
    };
    let script = Arc::new(Mutex::new(child_is_late));
    let records = read(&rig, &unique_name("ordered"), script).await;
    assert_eq!(records, ["parent", "child", "grandchild"]);
}
