//! Tables and settings that a group can't use, and a stream that is made again.

use std::time::Duration;

use connector_kinesis::{
    KinesisSource,
    base::{ErrorKind, Pipeline, Result, Sharing, Stop},
};
use connector_testing::{DynamoDb, unique_name};

use super::group::{Member, Output};
use crate::rig::*;

/// What the one member of the group `name` reads, up to the stream's present end.
async fn read(source: KinesisSource, name: &str) -> Result<Vec<String>> {
    let source = source.lease_endpoint(DynamoDb::shared().endpoint());
    let pipeline = Pipeline::new(source.stop(Stop::Latest));
    let output = Output::default();
    let member = Member::start(pipeline, Sharing::new(name), &output);
    member.end().await?;
    Ok(std::mem::take(&mut *output.lock().unwrap()))
}

#[track_caller]
fn assert_refused(outcome: Result<Vec<String>>, cause: &str) {
    let error = outcome.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config, "{error}");
    assert!(error.to_string().contains(cause), "{error}");
}

#[tokio::test]
async fn the_table_of_another_stream_is_refused_and_its_own_stream_goes_on() {
    let rig = Rig::new(1);
    let name = unique_name("billing");
    rig.create_stream("refunds", 2);
    rig.append(LOW, &["a"]);
    assert_eq!(read(rig.source(), &name).await.unwrap(), ["a"]);
    assert_refused(read(rig.source_of("refunds"), &name).await, STREAM);
    assert_eq!(DynamoDb::shared().items(&name).len(), 1);
    rig.append(LOW, &["b"]);
    assert_eq!(read(rig.source(), &name).await.unwrap(), ["b"]);
}

#[tokio::test]
async fn a_table_that_is_not_for_leases_and_wrong_settings_are_refused() {
    let rig = Rig::new(1);
    let name = unique_name("customers");
    DynamoDb::shared().create_table(&name, "id");
    assert_refused(read(rig.source(), &name).await, "leaseKey");
    assert_refused(read(rig.source(), "ab").await, "3 to 255");
    let source = rig.source().lease_duration(Duration::ZERO);
    assert_refused(read(source, "billing").await, "lease_duration");
    let source = rig.source().option("shards", "0");
    assert_refused(read(source, "billing").await, "any shard's lease");
    let source = rig.source().sdk_client(client(&rig));
    assert_refused(read(source, "billing").await, "sdk_config");
}

#[tokio::test]
async fn a_stream_that_was_made_again_is_a_loss_which_can_be_skipped() {
    let rig = Rig::new(2);
    let name = unique_name("billing");
    rig.append(LOW, &["old"]);
    assert_eq!(read(rig.source(), &name).await.unwrap(), ["old"]);
    rig.delete_stream(STREAM);
    rig.advance(Duration::from_secs(5));
    rig.create_stream(STREAM, 1);
    rig.append(LOW, &["new"]);
    let error = read(rig.source(), &name).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::DataLoss);
    let skipping = rig.source().skip_lost_records(true);
    assert_eq!(read(skipping, &name).await.unwrap(), ["new"]);
    assert_eq!(DynamoDb::shared().items(&name).len(), 1);
}
