//! When a file is finished and published, and what goes into it.

use std::{
    fs,
    sync::{Arc, Mutex},
    time::Duration,
};

use connector_base::{ByteSize, ErrorKind, Pipeline, Producer, Record};
use connector_file::{FileSource, RollingSink};
use connector_testing::eventually;

use super::{Counted, HOUR, HOURLY, NEVER, at, checkpoint, send, send_lines, start, store};
use crate::lake::Lake;

#[tokio::test]
async fn a_file_that_is_full_appears_only_once_its_checkpoint_is_stored() {
    for lake in Lake::each() {
        let sink = lake.sink().roll_size(ByteSize::b(4)).roll_age(NEVER);
        let producer = start(&sink, None).await;
        send_lines(&producer, &["a", "b", "c", "d", "e"]).await;
        let state = store(&producer).await;
        send_lines(&producer, &["f", "g"]).await;
        assert!(lake.texts().is_empty());
        producer.publish(&state).await.unwrap();
        assert_eq!(lake.texts(), ["a\nb\n", "c\nd\n"]);

        checkpoint(&producer).await;
        producer.close().await.unwrap();
        assert_eq!(lake.texts(), ["a\nb\n", "c\nd\n", "e\nf\n", "g\n"]);
        assert_eq!(lake.unfinished(), [""; 0]);
    }
}

#[tokio::test]
async fn a_file_that_two_states_name_may_be_taken_away_once_the_first_is_published() {
    let lake = Lake::folder();
    let producer = start(&lake.sink().roll_age(Duration::ZERO), None).await;
    send_lines(&producer, &["a"]).await;
    let first = store(&producer).await;
    send_lines(&producer, &["b"]).await;
    let second = store(&producer).await;
    producer.publish(&first).await.unwrap();
    lake.published().keys().for_each(|name| lake.remove(name));
    producer.publish(&second).await.unwrap();
    assert_eq!(lake.texts(), ["b\n"]);
}

#[tokio::test]
async fn a_file_stays_open_through_checkpoints_until_it_is_old_enough() {
    let lake = Lake::folder();
    let producer = start(&lake.sink().format(Counted).roll_age(NEVER), None).await;
    for line in ["a", "b"] {
        send_lines(&producer, &[line]).await;
        checkpoint(&producer).await;
    }
    assert!(lake.texts().is_empty());
    tokio::time::pause();
    tokio::time::advance(NEVER).await;
    tokio::time::resume();
    checkpoint(&producer).await;
    assert_eq!(lake.texts(), ["a\nb\nend 2\n"]);
    assert_eq!(lake.unfinished(), [""; 0]);
}

#[tokio::test]
async fn a_record_that_does_not_fit_a_file_gets_another() {
    let lake = Lake::folder();
    let producer = Producer::builder(lake.sink().format(Counted))
        .open()
        .await
        .unwrap();
    let records = [("k", "a"), ("kk", "b"), ("k", "c"), ("kk", "d")];
    send(
        &producer,
        records.map(|(key, value)| Record::new(value).with_key(key)),
    )
    .await;
    producer.close().await.unwrap();
    assert_eq!(lake.texts(), ["a\nc\nend 2\n", "b\nd\nend 2\n"]);
}

#[tokio::test]
async fn one_bucket_too_many_finishes_the_idlest_file() {
    let lake = Lake::folder();
    let producer = start(
        &lake.sink().bucket(HOURLY).open_files(2).roll_age(NEVER),
        None,
    )
    .await;
    let records = [at(0, "a"), at(HOUR, "b"), at(0, "c"), at(2 * HOUR, "d")];
    send(&producer, records).await;
    checkpoint(&producer).await;
    assert_eq!(lake.texts(), ["b\n"]);
}

#[tokio::test]
async fn over_the_memory_budget_the_largest_file_is_written_out() {
    for lake in Lake::each() {
        let sink = lake.sink().format(Counted).bucket(HOURLY).roll_age(NEVER);
        let producer = start(&sink.memory(ByteSize::b(100)), None).await;
        send(&producer, [at(0, "small"), at(HOUR, &"large".repeat(20))]).await;
        assert_eq!(lake.unfinished(), [""; 0]);
        send(&producer, [at(0, "small")]).await;
        let staged = lake.unfinished();
        assert!(
            matches!(&staged[..], [only] if only.contains("-000001.")),
            "{staged:?}"
        );
    }
}

#[tokio::test]
async fn a_bad_record_is_refused_alone_and_leaves_no_file() {
    let lake = Lake::folder();
    let refusals = Arc::new(Mutex::new(Vec::new()));
    let seen = refusals.clone();
    let builder = Producer::builder(lake.sink().bucket(HOURLY)).on_error(move |_, error| {
        seen.lock().unwrap().push(error.to_string());
        Ok(())
    });
    let producer = builder.open().await.unwrap();
    let records = [
        at(0, "../../a"),
        Record::new("no time"),
        at(i64::MAX, "far"),
        at(HOUR, "two\nlines"),
        at(0, "b"),
    ];
    producer.feed(&mut records.into()).await.unwrap();
    producer.close().await.unwrap();
    assert_eq!(lake.texts(), ["../../a\nb\n"]);
    assert_eq!(lake.names().len(), 1);
    let refusals = refusals.lock().unwrap().join("; ");
    for words in ["no event time", "outside the years", "newline"] {
        assert!(refusals.contains(words), "{refusals}");
    }
}

#[tokio::test]
async fn with_no_checkpoints_a_file_appears_as_soon_as_it_is_finished() {
    for lake in Lake::each() {
        let sink = lake.sink().roll_size(ByteSize::b(4)).roll_age(NEVER);
        let producer = Producer::builder(sink).open().await.unwrap();
        send_lines(&producer, &["a", "b", "c"]).await;
        eventually("the full file", async || lake.texts() == ["a\nb\n"]).await;
        producer.sync().await.unwrap();
        assert_eq!(lake.texts(), ["a\nb\n", "c\n"]);
        producer.close().await.unwrap();
        assert_eq!(lake.names().len(), 2);
    }
}

#[tokio::test]
async fn a_job_does_not_read_its_own_rolling_files() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("input"), "a\n").unwrap();
    let inside = folder.path().join("out");
    for _ in 0..2 {
        let pipeline = Pipeline::new(FileSource::new(folder.path()));
        let summary = pipeline.run(RollingSink::new(&inside)).await.unwrap();
        assert_eq!(summary.records_in(), 1);
    }
    let pipeline = Pipeline::new(FileSource::new(&inside));
    let error = pipeline.run(RollingSink::new(&inside)).await.unwrap_err();
    assert!(
        error.to_string().contains("both read and written"),
        "{error:#}"
    );
}

#[tokio::test]
async fn wrong_settings_are_refused_at_the_start() {
    let lake = Lake::folder();
    for (sink, words) in [
        (lake.sink().bucket("../%F"), "`bucket`"),
        (lake.sink().roll_size(ByteSize::b(0)), "`roll_size`"),
        (lake.sink().open_files(0), "`open_files`"),
        (RollingSink::new("gs://bucket/lake/"), "s3://"),
    ] {
        let error = Producer::builder(sink).open().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains(words), "{error}");
    }
}
