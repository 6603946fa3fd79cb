//! What only S3 has.

use std::fs;

use connector_base::{ByteSize, ErrorKind, Producer, S3Prefix, Secret};
use connector_testing::{SeaweedFs, eventually, in_time};

use super::{NEVER, fixture, send_lines, start, store};
use crate::lake::{Lake, sink_at};

#[tokio::test]
async fn the_state_of_version_1_completes_its_upload() {
    let lake = Lake::s3();
    let options = SeaweedFs::OPTIONS.map(|(key, value)| (key.to_owned(), Secret::from(value)));
    let prefix = S3Prefix::new(&lake.location(), &options.into()).unwrap();
    let name = "part-0123456789abcdef-0002-000000.txt";
    let upload = prefix.begin_upload(name).await.unwrap();
    let tag = prefix
        .upload_part(&upload, 0, "a\nb\n".into())
        .await
        .unwrap();
    let state = fs::read_to_string(fixture("state-s3.json")).unwrap();
    let state = state.replace("UPLOAD", &upload.id);
    let state = state.replace("\"TAG\"", &serde_json::to_string(&tag).unwrap());
    start(&lake.sink(), Some(state.as_bytes())).await;
    assert_eq!(lake.read(name), "a\nb\n");
}

#[tokio::test]
async fn a_wrong_bucket_or_key_fails_at_the_start() {
    let endpoint = SeaweedFs::shared().endpoint();
    let no_bucket = sink_at(format!("s3://no-such-bucket/lake/?endpoint={endpoint}"));
    let wrong_key = Lake::s3().sink().option("aws_secret_access_key", "wrong");
    for (sink, kind) in [
        (no_bucket, ErrorKind::NotFound),
        (wrong_key, ErrorKind::Authentication),
    ] {
        let error = Producer::builder(sink).open().await.unwrap_err();
        assert_eq!(error.kind(), kind, "{error:#}");
    }
}

#[tokio::test]
async fn lost_replies_in_each_step_lose_and_repeat_nothing() {
    let lake = Lake::s3();
    let proxy = SeaweedFs::shared().start_proxy();
    let sink = sink_at(lake.location_at(&format!("http://{}", proxy.address())));
    let sink = sink.roll_size(ByteSize::b(4)).roll_age(NEVER);
    let producer = start(&sink, None).await;
    let lose_replies = async || {
        let stalls = proxy.stalls();
        proxy.stall_replies();
        eventually("a reply to be held", async || proxy.stalls() > stalls).await;
        proxy.reset();
        proxy.heal();
    };
    let lines = ["a", "b", "c", "d", "e"];
    tokio::join!(biased; lose_replies(), send_lines(&producer, &lines));
    let ((), state) = tokio::join!(biased; lose_replies(), store(&producer));
    let publishing = in_time("the files", producer.publish(&state));
    tokio::join!(biased; lose_replies(), publishing).1.unwrap();
    assert_eq!(lake.texts(), ["a\nb\n", "c\nd\n"]);
    drop(producer);
    start(&sink, Some(&state)).await;
    assert_eq!(lake.texts(), ["a\nb\n", "c\nd\n", "e\n"]);
    assert_eq!(lake.unfinished(), [""; 0]);
}
