//! When a bucket gets its `_SUCCESS`.

use std::{fs, time::Duration};

use connector_base::{
    Pipeline, Producer, Sharing, Stop, Timestamp, Watermarks, checkpoint::Checkpoints, sink::Sink,
};
use connector_file::{FileSource, Format};
use connector_testing::{MemoryStream, eventually, in_time};

use super::{HOUR, HOURLY, NEVER, at, checkpoint, send, start, store};
use crate::lake::Lake;

const FIRST_HOUR: &str = "dt=1970-01-01/hour=00";

#[tokio::test]
async fn a_bucket_is_marked_when_the_watermark_passes_it_and_late_records_are_still_written() {
    for lake in Lake::each() {
        let sink = lake.sink().bucket(HOURLY).roll_age(NEVER);
        let producer = start(&sink, None).await;
        send(&producer, [at(HOUR, "b"), at(HOUR - 1, "a")]).await;
        producer
            .send_watermark(Timestamp::from_millis(HOUR - 2))
            .await
            .unwrap();
        checkpoint(&producer).await;
        assert!(lake.complete().is_empty() && lake.texts().is_empty());

        producer
            .send_watermark(Timestamp::from_millis(HOUR - 1))
            .await
            .unwrap();
        let state = store(&producer).await;
        assert!(lake.complete().is_empty());
        producer.publish(&state).await.unwrap();
        assert_eq!(lake.complete(), ["dt=1970-01-01/hour=00"]);
        assert_eq!(lake.texts(), ["a\n"]);

        for late in [at(5, "late"), at(6, "later"), at(-1, "early")] {
            send(&producer, [late]).await;
        }
        let state = checkpoint(&producer).await;
        assert_eq!(lake.texts(), ["early\n", "a\n", "late\nlater\n"]);
        drop(producer);

        // The hour that was open at the crash is marked with no further record.
        let resumed = start(&sink, Some(&state)).await;
        assert_eq!(lake.complete().len(), 2);
        resumed
            .send_watermark(Timestamp::from_millis(2 * HOUR))
            .await
            .unwrap();
        checkpoint(&resumed).await;
        let hours = [
            "dt=1969-12-31/hour=23",
            "dt=1970-01-01/hour=00",
            "dt=1970-01-01/hour=01",
        ];
        assert_eq!(lake.complete(), hours);
        let (name, text) = lake.published().pop_last().unwrap();
        assert!(name.starts_with(hours[2]) && text == "b\n", "{name}");
    }
}

#[tokio::test]
async fn a_bucket_whose_file_cannot_be_published_gets_no_marker() {
    for lake in Lake::each() {
        let producer = start(&lake.sink().bucket(HOURLY), None).await;
        send(&producer, [at(0, "a")]).await;
        let watermark = Timestamp::from_millis(HOUR);
        producer.send_watermark(watermark).await.unwrap();
        let state = store(&producer).await;
        lake.remove_unfinished();
        producer.publish(&state).await.unwrap_err();
        assert!(lake.complete().is_empty());
    }
}

#[tokio::test]
async fn a_late_record_does_not_write_the_marker_again() {
    let lake = Lake::folder();
    let producer = start(&lake.sink().bucket(HOURLY), None).await;
    send(&producer, [at(0, "a")]).await;
    let watermark = Timestamp::from_millis(HOUR);
    producer.send_watermark(watermark).await.unwrap();
    checkpoint(&producer).await;
    let marker = format!("{FIRST_HOUR}/_SUCCESS");
    lake.replace(&marker, "seen");
    send(&producer, [at(1, "late")]).await;
    checkpoint(&producer).await;
    assert_eq!(lake.texts(), ["a\n", "late\n"]);
    assert_eq!(lake.read(&marker), "seen");
}

#[tokio::test]
async fn a_short_input_marks_the_buckets_that_it_has_passed_and_leaves_the_last_to_a_later_run() {
    let lake = Lake::folder();
    let folder = tempfile::tempdir().unwrap();
    let input = folder.path().join("in");
    let names = ["dt=1970-01-01/hour=00", "dt=1970-01-01/hour=01"];
    let mut text = String::new();
    for (hours, passed) in [([0, 1], 1), ([1, 2], 2)] {
        for hour in hours {
            let time = hour * HOUR + 5;
            text += &format!("{{\"timestamp\":{time},\"value\":\"a\"}}\n");
        }
        fs::write(&input, &text).unwrap();
        Pipeline::new(FileSource::new(&input).format(Format::Records))
            .watermarks(Watermarks::monotonic())
            .checkpoints(Checkpoints::new(folder.path().join("state"), NEVER))
            .run(lake.sink().bucket(HOURLY))
            .await
            .unwrap();
        assert_eq!(lake.complete(), &names[..passed]);
    }
    assert_eq!(lake.texts().concat().lines().count(), 4);
}

#[tokio::test]
async fn a_member_of_a_shared_job_publishes_at_each_sync_and_marks_by_its_watermark() {
    let lake = Lake::folder();
    let sink = lake
        .sink()
        .bucket(HOURLY)
        .for_member("one")
        .unwrap()
        .unwrap();
    let builder = Producer::builder(sink);
    assert!(!builder.clone().inspect().await.unwrap().publishes());
    let producer = builder.open().await.unwrap();
    send(&producer, [at(0, "a"), at(HOUR, "b")]).await;
    producer
        .send_watermark(Timestamp::from_millis(HOUR))
        .await
        .unwrap();
    producer.flush().await.unwrap();
    producer.sync().await.unwrap();
    assert_eq!(lake.texts(), ["a\n", "b\n"]);
    assert_eq!(lake.complete(), [FIRST_HOUR]);
}

#[tokio::test]
async fn members_mark_a_bucket_only_once_all_have_published_it() {
    let lake = Lake::folder();
    let input = MemoryStream::new(2);
    let group = input.group("archive");
    let join = |name: &str, interval| {
        let sharing = Sharing::new("archive").member(name).interval(interval);
        let pipeline = Pipeline::new(input.source())
            .watermarks(Watermarks::monotonic())
            .share(sharing);
        let handle = pipeline.handle();
        tokio::spawn(pipeline.run(lake.sink().bucket(HOURLY).roll_age(NEVER)));
        handle
    };
    let quick = join("quick", Duration::from_millis(20));
    eventually("the rows", async || group.position(1).is_some()).await;
    let slow = join("slow", Duration::from_secs(3600));
    eventually("a move", async || group.splits_of("slow").len() == 1).await;
    let [quick_split] = group.splits_of("quick")[..] else {
        panic!("each member has one split");
    };

    for split in 0..2 {
        input.append(split, [at(0, "early"), at(HOUR, "next")]);
    }
    // The marker is looked for first, so that a member can't publish and mark in between.
    let is_marked = || {
        let is_marked = !lake.complete().is_empty();
        let early = lake.texts().concat().matches("early").count();
        assert!(!is_marked || early == 2, "it was marked with {early} of 2");
        is_marked
    };
    let is_stored = async || group.position(quick_split) == Some(2);
    eventually("the quick member's row", is_stored).await;
    is_marked();

    slow.shutdown().await.unwrap();
    eventually("the marker", async || is_marked()).await;
    quick.shutdown().await.unwrap();
    assert_eq!(lake.complete(), [FIRST_HOUR]);
}

#[tokio::test]
async fn a_member_marks_the_buckets_of_one_that_has_stopped_and_no_empty_one() {
    for lake in Lake::each() {
        let open_member = async || {
            let sink = lake.sink().bucket(HOURLY).for_member("one").unwrap();
            Producer::builder(sink.unwrap()).open().await.unwrap()
        };
        let stopped = open_member().await;
        send(&stopped, [0, 1, 3, 4].map(|hour| at(hour * HOUR, "a"))).await;
        stopped.close().await.unwrap();

        let next = open_member().await;
        for (hour, expected) in [(1, &[0][..]), (4, &[0, 1, 3])] {
            let watermark = Timestamp::from_millis(hour * HOUR);
            next.send_watermark(watermark).await.unwrap();
            next.flush().await.unwrap();
            next.sync().await.unwrap();
            let name = |hour| format!("dt=1970-01-01/hour=0{hour}");
            assert_eq!(lake.complete(), Vec::from_iter(expected.iter().map(name)));
        }
    }
}

#[tokio::test]
async fn a_shared_input_that_ends_marks_all_but_its_last_bucket() {
    let lake = Lake::folder();
    let input = MemoryStream::new(2);
    input.append(0, [at(0, "a")]);
    input.append(1, [at(HOUR + 5, "b")]);
    let sharing = Sharing::new("archive").interval(Duration::from_millis(20));
    let pipeline = Pipeline::new(input.source().stop(Stop::Latest))
        .watermarks(Watermarks::monotonic())
        .share(sharing);
    let running = pipeline.run(lake.sink().bucket(HOURLY));
    in_time("the end", running).await.unwrap();
    assert_eq!(lake.complete(), [FIRST_HOUR]);
}

#[tokio::test]
async fn a_worker_marks_no_further_than_its_peers_have_published_and_for_those_that_are_gone() {
    let lake = Lake::folder();
    let sink = lake.sink().bucket(HOURLY);
    let open_worker = async || {
        let inspected = Producer::builder(sink.clone()).inspect().await.unwrap();
        inspected.expect_peers();
        let checked = inspected.check_resume(None, None, false).await.unwrap();
        let producer = checked.open().await.unwrap();
        checkpoint(&producer).await;
        (inspected, producer)
    };
    let (_, gone) = open_worker().await;
    send(&gone, [at(0, "a")]).await;
    let state_of_gone = checkpoint(&gone).await;
    drop(gone);

    let (inspected, producer) = open_worker().await;
    producer.take_back(state_of_gone).await.unwrap();
    send(&producer, [at(HOUR, "b")]).await;
    let watermark = Timestamp::from_millis(2 * HOUR);
    producer.send_watermark(watermark).await.unwrap();
    checkpoint(&producer).await;
    assert_eq!(lake.texts(), ["a\n", "b\n"]);
    assert!(lake.complete().is_empty());

    inspected.peers_have_published(Timestamp::from_millis(HOUR));
    checkpoint(&producer).await;
    assert_eq!(lake.complete(), [FIRST_HOUR]);
}
