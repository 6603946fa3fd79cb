//! Which records come out of a log, and with what in them.

use connector_kafka::base::{ByteSize, Bytes, Header, SourceReader, Stop, Timestamp};

use super::{
    Reading,
    batches::{Batch, Codec, TIME, value},
    fake::{Act, Fake},
    offsets, offsets_in,
    protocol::TOPIC,
    range, read,
};

#[tokio::test]
async fn every_codec_and_framing_gives_the_same_records() {
    // Each batch spans several Snappy and LZ4 blocks.
    let batch = |(n, codec): (i64, _)| Batch::sized(n * 200..(n + 1) * 200, 1000).codec(codec);
    let fake = Fake::with((0..).zip(Codec::ALL).map(batch));
    let records = read(fake.source()).await;
    assert_eq!(offsets(&records), range(0..1400));
    for (offset, record) in (0..).zip(&records) {
        assert_eq!(record.value().unwrap()[..], value(offset, 1000));
        assert_eq!(record.timestamp().unwrap().as_millis(), TIME + offset);
    }
}

#[tokio::test]
async fn nulls_empties_and_repeated_headers_stay_distinct() {
    let mut batch = Batch::of(0..2);
    (batch.entries[0].key, batch.entries[0].value) = (None, Some(vec![]));
    (batch.entries[1].key, batch.entries[1].value) = (Some(vec![]), None);
    batch.entries[1].headers = vec![
        (b"a".to_vec(), None),
        (b"a".to_vec(), Some(vec![])),
        (vec![0xff], Some(b"x".to_vec())),
    ];
    let records = read(Fake::with([batch]).source()).await;
    let empty = Some(&Bytes::new());
    assert_eq!((records[0].key(), records[0].value()), (None, empty));
    assert_eq!((records[1].key(), records[1].value()), (empty, None));
    let headers = [
        Header::from_parts("a", None),
        Header::new("a", ""),
        Header::new(vec![0xff], "x"),
    ];
    assert_eq!(records[1].headers(), headers);
}

#[tokio::test]
async fn under_append_time_every_record_has_the_batchs_time() {
    let (mut stamped, mut untimed) = (Batch::of(0..3), Batch::of(3..4));
    (stamped.append_time, untimed.append_time) = (Some(42), Some(-1));
    let records = read(Fake::with([stamped, untimed]).source()).await;
    let times: Vec<_> = records.iter().map(|record| record.timestamp()).collect();
    let time = Some(Timestamp::from_millis(42));
    assert_eq!(times, [time, time, time, None]);
}

#[tokio::test]
async fn records_before_the_start_offset_are_dropped() {
    for codec in [Codec::None, Codec::Zstd] {
        let fake = Fake::with([Batch::of(0..10).codec(codec).keeping(&[1, 3, 6, 9])]);
        let records = read(fake.source().start_from(format!("{TOPIC}-0"), 4)).await;
        assert_eq!(offsets(&records), [6, 9]);
    }
}

#[tokio::test]
async fn markers_empty_batches_and_gaps_move_the_position_and_deliver_nothing() {
    let fake = Fake::with([
        Batch::of(0..5).keeping(&[1]),
        Batch::of(5..10).codec(Codec::Gzip).keeping(&[]),
        Batch::of(20..22).by(1),
        Batch::marker(22, 1, true),
        Batch::marker(23, 2, false).keeping(&[]),
        Batch::of(30..40).keeping(&[31]),
    ]);
    let mut reading = Reading::open(fake.source().stop(Stop::Latest)).await;
    assert_eq!(offsets(&reading.rest().await), [1, 20, 21, 31]);
    assert_eq!(reading.position(), 40);
}

#[tokio::test]
async fn a_bound_inside_a_batch_is_kept() {
    let fake = Fake::with([Batch::of(0..10)]);
    fake.state().logs[0].end = 4;
    // The reader's first fetch can't come before it is polled.
    let mut reading = Reading::open(fake.source().stop(Stop::Latest)).await;
    fake.state().logs[0].end = 10;
    assert_eq!(offsets(&reading.rest().await), range(0..4));
    assert_eq!(reading.position(), 4);
}

/// Producer 1 aborts, commits and aborts; producer 2 aborts across all that; 9 is still open.
fn transactions() -> Fake {
    let fake = Fake::with([
        Batch::of(0..2).by(1),
        Batch::of(2..4).by(2),
        Batch::of(4..5),
        Batch::marker(5, 1, false),
        Batch::of(6..8).by(1),
        Batch::of(8..9).by(2),
        Batch::marker(9, 1, true),
        Batch::of(10..12).by(1),
        Batch::marker(12, 2, false),
        Batch::of(13..14).by(2),
        Batch::marker(14, 1, false),
        Batch::marker(15, 2, true),
        Batch::of(16..18).by(9),
    ]);
    let mut state = fake.state();
    state.logs[0].aborted = vec![(1, 10, 14), (1, 0, 5), (2, 2, 12)];
    state.logs[0].unstable = Some(16);
    drop(state);
    fake
}

#[tokio::test]
async fn read_committed_drops_aborted_transactions_from_any_start() {
    let fake = transactions();
    for start in [0, 1, 3, 5, 7, 9, 11, 13, 14] {
        let records = read(fake.source().start_from(format!("{TOPIC}-0"), start)).await;
        let expected = [4, 6, 7, 13].into_iter().filter(|&offset| offset >= start);
        assert_eq!(offsets(&records), expected.collect::<Vec<_>>(), "{start}");
    }
}

#[tokio::test]
async fn read_committed_is_caught_up_at_an_open_transaction_and_goes_on_after_it() {
    let fake = transactions();
    let mut reading = Reading::open(fake.source()).await;
    assert_eq!(reading.offsets(4).await, [4, 6, 7, 13]);
    let polls = || fake.fetches().iter().any(|asked| asked.max_wait > 0);
    reading.until("a long poll", polls).await;
    assert_eq!(reading.reader.status().pending_records(), Some(0));
    fake.state().logs[0].unstable = None;
    assert_eq!(reading.offsets(2).await, [16, 17]);
}

#[tokio::test]
async fn read_uncommitted_gives_everything_but_markers() {
    let fake = transactions();
    let records = read(fake.source().option("isolation.level", "read_uncommitted")).await;
    let expected = [0, 1, 2, 3, 4, 6, 7, 8, 10, 11, 13, 16, 17];
    assert_eq!(offsets(&records), expected);
}

#[tokio::test]
async fn a_last_batch_that_is_cut_anywhere_is_fetched_again() {
    // Batches of one size, so that each reply has a whole one and a byte more of the next.
    let batch = |n: i64| Batch::sized(2 * n..2 * n + 2, 4);
    let size = batch(0).encode().len();
    let fake = Fake::with((0..size as i64 + 2).map(batch));
    fake.script((0..size).map(|extra| Act::Cut(size + extra)));
    let records = read(fake.source()).await;
    assert_eq!(offsets(&records), range(0..2 * size as i64 + 4));
    assert_eq!(fake.fetches().len(), size + 1);
}

#[tokio::test]
async fn a_first_batch_that_is_cut_is_fetched_again() {
    let fake = Fake::with([Batch::of(0..3)]);
    fake.script([Act::Cut(5), Act::Cut(70)]);
    assert_eq!(offsets(&read(fake.source()).await), range(0..3));
}

#[tokio::test]
async fn batches_larger_than_the_budget_are_read_and_starve_no_partition() {
    let fake = Fake::new(6);
    for n in 0..3 {
        for partition in 1..6 {
            fake.append(partition, Batch::sized(n * 100..(n + 1) * 100, 1000));
        }
    }
    // Partition 0 always has small batches to offer, and is asked for first.
    (0..3000).for_each(|n| fake.append(0, Batch::sized(n..n + 1, 1000)));
    let builder = SourceReader::builder().buffer(ByteSize::kib(96));
    let mut reading = Reading::with(builder, fake.source().stop(Stop::Latest)).await;
    let mut records = Vec::new();
    while let Some(record) = reading.next().await.unwrap() {
        assert!(reading.reader.status().buffered() <= ByteSize::kib(98));
        records.push(record);
    }
    assert_eq!(offsets_in(&records, 0), range(0..3000));
    for partition in 1..6 {
        assert_eq!(offsets_in(&records, partition), range(0..300));
        assert!(!offsets_in(&records[..1000], partition).is_empty());
    }
}

#[tokio::test]
async fn a_record_larger_than_the_budget_is_read() {
    let fake = Fake::with([
        Batch::of(0..1),
        Batch::sized(1..3, 300_000),
        Batch::of(3..4),
    ]);
    let builder = SourceReader::builder().buffer(ByteSize::kib(16));
    let mut reading = Reading::with(builder, fake.source().stop(Stop::Latest)).await;
    assert_eq!(offsets(&reading.rest().await), range(0..4));
}

#[tokio::test]
async fn the_rest_of_a_batch_is_kept_rather_than_fetched_again() {
    // A batch is about three allowances, and all remainders together fit in half the budget.
    let fake = Fake::new(4);
    let batch = |n: i64| Batch::sized(n * 1000..(n + 1) * 1000, 100);
    (0..40).for_each(|n| fake.append(n % 4, batch(n as i64 / 4)));
    let builder = SourceReader::builder().buffer(ByteSize::mib(1));
    let mut reading = Reading::with(builder, fake.source().stop(Stop::Latest)).await;
    assert_eq!(reading.rest().await.len(), 40_000);
    let (sent, stored) = (fake.state().bytes_sent, 40 * batch(0).encode().len());
    assert!(sent < stored * 3 / 2, "{sent} bytes were sent for {stored}");
}
