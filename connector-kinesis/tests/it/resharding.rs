//! Lineage: parents before children, whenever the shards split or merge.

use std::time::Duration;

use connector_kinesis::base::{Event, SourceReader, Start, Timestamp, Watermarks};
use connector_testing::{KinesisStandIn, in_time};

use crate::rig::*;

in_both_modes!(
    keys_stay_in_order_through_splits_and_merges,
    a_child_found_after_a_start_at_latest_is_read_from_its_beginning,
    a_checkpoint_at_a_parents_end_restores_to_its_children,
    a_merge_hands_over_the_watermark_without_a_stall,
    a_drained_shard_gets_no_more_calls,
    children_are_read_while_the_listing_lags,
);

async fn keys_stay_in_order_through_splits_and_merges(mode: Mode) {
    let rig = Rig::with(mode, 2);
    let put = |numbers: std::ops::Range<usize>| {
        for number in numbers {
            rig.put(STREAM, &format!("key-{}", number % 10), number.to_string());
        }
    };
    put(0..30);
    let (low, middle) = rig.split(STREAM, 0);
    put(30..60);
    let high = rig.merge(STREAM, middle, 1);
    put(60..90);
    rig.merge(STREAM, low, high);
    put(90..120);

    let (mut reader, mut read) = (open(rig.source()).await, Vec::new());
    for _ in 0..5 {
        read.extend(take(&mut reader, 24).await);
        reader = restore(rig.source(), &checkpoint(reader)).await;
    }
    assert_eq!(assert_complete_and_ordered(&read, 120, 10), 0);
}

async fn a_child_found_after_a_start_at_latest_is_read_from_its_beginning(mode: Mode) {
    let rig = Rig::with(mode, 1);
    rig.append(LOW, &["before"]);
    let mut reader = open(rig.source().start(Start::Latest)).await;
    rig.split(STREAM, 0);
    rig.append(HIGH, &["in the child"]);
    assert_eq!(take(&mut reader, 1).await, ["in the child"]);
}

async fn a_checkpoint_at_a_parents_end_restores_to_its_children(mode: Mode) {
    let rig = Rig::with(mode, 1);
    rig.append(LOW, &["parent"]);
    let mut reader = open(rig.source()).await;
    assert_eq!(take(&mut reader, 1).await, ["parent"]);
    // Discovery can't finish, so the checkpoint has the closed parent and no children.
    let hang = connector_testing::kinesis_stand_in::Fault::Hang;
    rig.on_call(move |action, _| (action == "ListShards").then(|| hang.clone()));
    rig.freeze_listing(STREAM, true);
    rig.split(STREAM, 0);
    run_until(&mut reader, |_| rig.calls("ListShards").len() > 1).await;
    let snapshot = checkpoint(reader);
    assert!(matches!(snapshot.splits(), [parent] if parent.is_finished()));

    rig.on_call(|_, _| None);
    rig.append(LOW, &["low"]);
    rig.append(HIGH, &["high"]);
    let while_lagging = read_rest(rig.bounded(), &snapshot).await.unwrap();
    assert_eq!(sorted(while_lagging), ["high", "low"]);

    rig.freeze_listing(STREAM, false);
    let calls = rig.reads_of(0);
    let rest = read_rest(rig.bounded(), &snapshot).await.unwrap();
    assert_eq!(sorted(rest), ["high", "low"]);
    assert_eq!(rig.reads_of(0), calls);
}

/// Values are event times in seconds. The third shard runs alongside throughout.
async fn a_merge_hands_over_the_watermark_without_a_stall(mode: Mode) {
    let rig = Rig::with(mode, 3);
    let put = |hash_key, seconds: std::ops::Range<i64>| {
        for second in seconds.step_by(20) {
            rig.append(hash_key, &[&second.to_string()]);
        }
    };
    put(LOW, 0..200);
    put(HIGH / 2, 0..2000);
    put(HIGH, 0..3000);
    rig.merge(STREAM, 0, 1);
    put(LOW, 2000..3000);

    let time = |record: &connector_kinesis::base::Record| {
        Timestamp::from_millis(text(record.value().unwrap()).parse::<i64>().unwrap() * 1000)
    };
    let drift = Duration::from_secs(30);
    let watermarks = Watermarks::monotonic().max_drift(drift);
    let watermarks = watermarks.event_time(move |record| Ok(Some(time(record))));
    let builder = SourceReader::builder().source("kinesis", rig.bounded(), watermarks);
    let mut reader = builder.open().await.unwrap();
    let (mut watermark, mut shards) = (None, Vec::new());
    while let Some(batch) = in_time("a batch", reader.next()).await.unwrap() {
        for event in batch {
            match event {
                Event::Watermark(time) => watermark = Some(time),
                Event::Record(record) => {
                    let (at, watermark) = (time(&record), watermark.unwrap());
                    assert!(at > watermark, "{at} is late at {watermark}");
                    assert!(at <= watermark + drift + Duration::from_millis(1));
                    shards.push(record.split().unwrap().name().to_owned());
                }
                _ => {}
            }
        }
    }
    shards.retain(|shard| *shard != KinesisStandIn::shard_id(2));
    let child = KinesisStandIn::shard_id(3);
    assert_eq!(shards.iter().position(|it| *it == child), Some(110));
    assert_eq!(shards[110..], vec![child; 50]);
}

async fn a_drained_shard_gets_no_more_calls(mode: Mode) {
    let rig = Rig::with(mode, 1);
    rig.append(LOW, &["a"]);
    rig.split(STREAM, 0);
    rig.append(LOW, &["b"]);
    let source = rig.source().discovery_interval(Duration::from_millis(100));
    let mut reader = open(source).await;
    assert_eq!(take(&mut reader, 2).await, ["a", "b"]);
    let (calls, listings) = (rig.reads_of(0), rig.calls("ListShards").len());
    run_until(&mut reader, |_| {
        rig.calls("ListShards").len() > listings + 5
    })
    .await;
    assert_eq!(rig.reads_of(0), calls);
}

/// Shard 4 is named by its parent 1 before its other parent, 3, is known at all.
async fn children_are_read_while_the_listing_lags(mode: Mode) {
    let rig = Rig::with(mode, 2);
    rig.freeze_listing(STREAM, true);
    rig.append(HIGH / 2, &["in 0"]);
    let (_, upper) = rig.split(STREAM, 0);
    rig.append(HIGH / 2, &["in 3"]);
    rig.merge(STREAM, upper, 1);
    rig.append(HIGH / 2, &["in 4"]);

    let mut reader = open(rig.source()).await;
    let first = reader.snapshot().unwrap().splits()[0].id().clone();
    reader.pause(&first);
    run_until(&mut reader, |_| rig.calls("ListShards").len() > 1).await;
    reader.resume(&first);
    assert_eq!(take(&mut reader, 3).await, ["in 0", "in 3", "in 4"]);
}

#[tokio::test]
async fn shards_are_listed_page_by_page() {
    let rig = Rig::new(3);
    rig.configure(|behaviour| behaviour.shards_per_page = 1);
    rig.append(LOW, &["a"]);
    rig.append(HIGH / 2, &["b"]);
    rig.append(HIGH, &["c"]);
    assert_eq!(sorted(read_all(rig.bounded()).await), ["a", "b", "c"]);
    assert_eq!(rig.calls("ListShards").len(), 3);
}

/// Each shard goes to the other reader than the one before it.
#[tokio::test]
async fn lineage_holds_across_readers() {
    let rig = Rig::new(1);
    rig.append(LOW, &["0", "1"]);
    let (low, high) = rig.split(STREAM, 0);
    rig.append(LOW, &["2", "3"]);
    rig.merge(STREAM, low, high);
    rig.append(LOW, &["4", "5"]);

    let builder = reader(rig.source());
    let mut enumerator = builder.clone().open_enumerator().await.unwrap();
    let first = builder.clone().open_assigned().await.unwrap();
    let mut readers = [first, builder.open_assigned().await.unwrap()];
    let (mut read, mut assigned) = (Vec::new(), 0);
    let host = std::future::poll_fn(|cx| {
        loop {
            let mut moved = false;
            if let std::task::Poll::Ready(changes) = enumerator.poll_next(cx) {
                let changes = changes.unwrap().unwrap();
                for id in &changes.retire {
                    readers.iter_mut().for_each(|it| it.retire(id).unwrap());
                }
                for split in changes.assign {
                    readers[assigned % 2].assign(split).unwrap();
                    assigned += 1;
                }
                moved = true;
            }
            for (number, reader) in readers.iter_mut().enumerate() {
                if let std::task::Poll::Ready(batch) = reader.poll_next(cx) {
                    let values = values(batch.unwrap().unwrap().records());
                    read.extend(values.into_iter().map(|value| format!("{value}@{number}")));
                    moved = true;
                }
                for split in reader.take_finished() {
                    enumerator.update(split);
                    moved = true;
                }
            }
            match (read.len(), moved) {
                (6, _) => return std::task::Poll::Ready(()),
                (_, false) => return std::task::Poll::Pending,
                _ => {}
            }
        }
    });
    in_time("six records", host).await;
    assert_eq!(read, ["0@0", "1@0", "2@1", "3@1", "4@1", "5@1"]);
}
