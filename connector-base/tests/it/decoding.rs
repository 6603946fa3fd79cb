//! Decoders: each value is decoded once, and the time in it aligns the splits.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use connector_base::{
    ByteSize, Error, ErrorKind, Event, Pipeline, Record, Result, SourceReader, Stop, Timestamp,
    Watermarks, async_trait,
    decode::{Decoder, Fetched, Json},
    source::{Fetch, FetchStatus, SimpleSource},
};
use connector_testing::{Logs, MemoryStream};
use serde::Deserialize;
use tokio::time::Instant;

use crate::{checkpoint::assert_error, pipeline::text, script::*};

#[derive(Debug, Deserialize)]
struct Order {
    placed: Timestamp,
}

/// A record whose own timestamp says nothing of the time in its value.
fn order(placed: i64) -> Record {
    Record::new(format!(r#"{{"placed":{placed}}}"#)).with_timestamp(at(1_000_000 - placed))
}

fn orders() -> impl Decoder<Output = Order> {
    Json::<Order>::new().event_time(|order| order.placed)
}

fn time_as_text(order: Order) -> Record {
    Record::new(order.placed.as_millis().to_string())
}

fn written(output: &MemoryStream) -> Vec<String> {
    output.records()[0].iter().map(text).collect()
}

/// Splits that are pushed one record at a time, or in encoded runs of ten.
#[derive(Clone)]
struct Splits {
    records: Arc<Vec<Vec<Record>>>,
    is_encoded: bool,
}

impl Splits {
    fn new(records: Vec<Vec<Record>>, is_encoded: bool) -> Self {
        let records = Arc::new(records);
        Self {
            records,
            is_encoded,
        }
    }

    /// Three splits that have each of the times up to `end` once among them.
    fn interleaved(end: i64, is_encoded: bool) -> Self {
        let split = |first| (first..end).step_by(3).map(order).collect();
        Self::new(vec![split(0), split(1), split(2)], is_encoded)
    }
}

#[async_trait]
impl SimpleSource for Splits {
    type Position = usize;
    const KIND: &'static str = "splits";

    fn is_bounded(&self) -> bool {
        true
    }

    async fn discover(&self) -> Result<Vec<(String, usize)>> {
        let names = 0..self.records.len();
        Ok(names.map(|name| (name.to_string(), 0)).collect())
    }

    async fn fetch(&self, split: &str, from: &usize, fetch: &mut Fetch<usize>) -> Result<()> {
        let records = &self.records[split.parse::<usize>().unwrap()];
        let mut next = *from;
        while next < records.len() && !fetch.is_full() {
            if self.is_encoded {
                let end = records.len().min(next + 10);
                let run: Vec<_> = records[next..end].iter().cloned().zip(next + 1..).collect();
                let bytes = run.iter().map(|(record, _)| record.size()).sum();
                fetch.push_encoded(run.into_iter(), bytes, end);
                next = end;
            } else {
                fetch.push(records[next].clone(), next + 1);
                next += 1;
            }
        }
        if next == records.len() {
            fetch.set_status(FetchStatus::Ended);
        }
        Ok(())
    }
}

/// Decodes orders, counts its calls, and fails to prepare with each of `faults` in turn.
#[derive(Clone, Default)]
struct Watched {
    faults: Arc<Mutex<Vec<Error>>>,
    shown: Arc<AtomicUsize>,
    decoded: Arc<AtomicUsize>,
}

#[async_trait]
impl Decoder for Watched {
    type Output = Order;
    type Prepared = ();

    async fn prepare(&self, records: &Fetched<'_>) -> Result<()> {
        if let Some(fault) = self.faults.lock().unwrap().pop() {
            return Err(fault);
        }
        records.for_each(|record| {
            assert!(record.position().is_some());
            self.shown.fetch_add(1, SeqCst);
        });
        Ok(())
    }

    fn decode(&self, _: &mut (), record: &Record) -> Result<(Order, Option<Timestamp>)> {
        self.decoded.fetch_add(1, SeqCst);
        let order: Order = record.json()?;
        let time = order.placed;
        Ok((order, Some(time)))
    }
}

#[tokio::test(start_paused = true)]
async fn each_value_is_decoded_once_and_its_time_aligns_the_splits() {
    for is_encoded in [false, true] {
        let decoder = Watched::default();
        let output = MemoryStream::new(1);
        let summary = Pipeline::new(Splits::interleaved(5000, is_encoded))
            .watermarks(aligned(0))
            .decode(decoder.clone())
            .map(time_as_text)
            .run(output.sink())
            .await
            .unwrap();
        assert_eq!(written(&output), crate::pipeline::texts(0..5000));
        assert_eq!(output.records()[0][77].timestamp(), Some(at(77)));
        assert_eq!(summary.late_records(), 0);
        assert_eq!(decoder.shown.load(SeqCst), 5000);
        assert_eq!(decoder.decoded.load(SeqCst), 5000);
    }
}

#[tokio::test(start_paused = true)]
async fn values_keep_to_their_records_when_memory_is_too_short_for_a_fetch() {
    for is_encoded in [false, true] {
        for budget in [1, 700, 5000] {
            let output = MemoryStream::new(1);
            Pipeline::new(Splits::interleaved(300, is_encoded))
                .watermarks(aligned(0))
                .reader(|reader| reader.buffer(ByteSize::b(budget)).batch_size(7))
                .decode(orders())
                .map(time_as_text)
                .run(output.sink())
                .await
                .unwrap();
            assert_eq!(written(&output), crate::pipeline::texts(0..300));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_next_record_of_each_split_is_decoded_ahead() {
    let decoder = Watched::default();
    let watermarks = aligned(0).time_from(decoder.clone());
    let builder = SourceReader::builder().source("in", Splits::interleaved(3000, true), watermarks);
    let mut reader = builder.batch_size(100).open().await.unwrap();
    assert_eq!(reader.next().await.unwrap().unwrap().records().len(), 100);
    assert_eq!(decoder.decoded.load(SeqCst), 103);
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_after_any_batch_resumes_at_the_next_record() {
    for is_encoded in [false, true] {
        let source = Splits::interleaved(200, is_encoded);
        let watermarks = aligned(0).time_from(orders());
        let builder = SourceReader::builder().source("in", source, watermarks);
        let builder = builder.batch_size(31);
        let mut reader = builder.clone().open().await.unwrap();
        let mut times = Vec::new();
        while times.len() < 200 {
            let batch = reader.next().await.unwrap().unwrap();
            if batch.records().is_empty() {
                continue;
            }
            for event in batch {
                if let Event::Record(record) = event {
                    times.push(record.timestamp().unwrap().as_millis());
                }
            }
            let restored = builder.clone().restore(reader.snapshot().unwrap());
            reader = restored.open().await.unwrap();
        }
        assert_eq!(times, Vec::from_iter(0..200));
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_record_fails_the_read_after_those_before_it_and_is_read_again() {
    for is_encoded in [false, true] {
        for bad in [0, 1, 10, 14] {
            let mut records: Vec<_> = (0..30).map(order).collect();
            records[bad] = Record::new("{");
            let source = Splits::new(vec![records], is_encoded);
            let watermarks = aligned(0).time_from(orders());
            let builder = SourceReader::builder().source("in", source, watermarks);
            let mut reader = builder.open().await.unwrap();
            let (times, error) = read_to_error(&mut reader).await;
            assert_eq!(times, Vec::from_iter(0..bad as i64));
            let place = format!(" {}: the value isn't", bad + 1);
            assert_error::<()>(Err(error), ErrorKind::InvalidData, &["in split 0", &place]);
            let snapshot = reader.snapshot().unwrap();
            assert_eq!(snapshot.splits()[0].position_as(), Some(bad));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn bad_records_go_to_a_named_output_as_they_were_with_cause_and_origin() {
    let bad = Record::new("{").with_key("k").with_timestamp(at(999_999));
    let tombstone = Record::default().with_key("gone");
    let records = vec![order(1), bad.clone(), tombstone, order(2)];
    // The second source's time field fails on the bad record before the decoder sees it.
    for watermarks in [aligned(0), aligned(0).time_field("placed")] {
        let output = MemoryStream::new(1);
        let dead = MemoryStream::new(1);
        let summary = Pipeline::named("in", Splits::new(vec![records.clone()], true))
            .watermarks(watermarks)
            .output("dead", dead.sink())
            .decode_or("dead", orders())
            .map(time_as_text)
            .run(output.sink())
            .await
            .unwrap();
        assert_eq!(written(&output), ["1", "2"]);
        assert_eq!(summary.late_records(), 0);

        let dead = dead.records().remove(0);
        let cause = |index: usize| {
            let header = &dead[index].headers()[0];
            assert_eq!(header.key(), "connector.error");
            String::from_utf8(header.value().unwrap().to_vec()).unwrap()
        };
        assert_eq!(dead[0].clone().with_headers([]), bad);
        assert!(cause(0).starts_with("in split 0: at 2: "), "{}", cause(0));
        assert!(cause(1).contains("tombstone"), "{}", cause(1));
        assert_eq!(dead.len(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_tombstone_keeps_its_key_and_origin_and_moves_no_watermark() {
    let tombstone = Record::default().with_key("8").with_timestamp(at(999_999));
    let records = vec![order(1).with_key("7"), tombstone, order(2).with_key("9")];
    let decoder = orders().optional().with_key(Json::<u32>::new());
    let output = MemoryStream::new(1);
    let summary = Pipeline::new(Splits::new(vec![records], false))
        .decode(decoder.with_record())
        .map(|((key, order), record)| {
            let placed = order.map(|order| order.placed.as_millis());
            Record::new(format!("{key} {placed:?} {}", record.position().unwrap()))
        })
        .run(output.sink())
        .await
        .unwrap();
    assert_eq!(written(&output), ["7 Some(1) 1", "8 None 2", "9 Some(2) 3"]);
    assert_eq!(summary.late_records(), 0);
}

fn one_split(decoder: &Watched, dead: &MemoryStream) -> Pipeline {
    Pipeline::new(Splits::new(vec![(0..5).map(order).collect()], true))
        .output("dead", dead.sink())
        .decode_or("dead", decoder.clone())
        .map(time_as_text)
}

#[tokio::test(start_paused = true)]
async fn an_outage_while_preparing_is_waited_out_and_sets_nothing_aside() {
    let logs = Logs::capture();
    let decoder = Watched::default();
    *decoder.faults.lock().unwrap() = vec![outage(); 6];
    let output = MemoryStream::new(1);
    let dead = MemoryStream::new(1);
    one_split(&decoder, &dead).run(output.sink()).await.unwrap();
    assert_eq!(written(&output), crate::pipeline::texts(0..5));
    assert!(dead.records()[0].is_empty());
    assert_eq!(logs.lines_with("will be retried").len(), 1);

    *decoder.faults.lock().unwrap() = vec![outage(); 1000];
    let started = Instant::now();
    let limited = one_split(&decoder, &dead).reader(|reader| reader.retry_deadline(ms(5000)));
    let result = limited.run(output.sink()).await;
    assert_error(result, ErrorKind::Unavailable, &["the server is down"]);
    assert_eq!(started.elapsed().as_secs(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_fault_that_is_not_the_records_own_fails_the_job_and_sets_nothing_aside() {
    let dead = MemoryStream::new(1);
    let decoder = Watched::default();
    let garbled = Error::new(ErrorKind::InvalidData, "a garbled reply");
    decoder.faults.lock().unwrap().push(garbled);
    let result = one_split(&decoder, &dead).run(MemoryStream::new(1).sink());
    assert_error(result.await, ErrorKind::InvalidData, &["a garbled reply"]);

    let refusing = orders().try_event_time(|_| Err(Error::new(ErrorKind::Config, "refused")));
    let result = Pipeline::new(Splits::interleaved(9, false))
        .output("dead", dead.sink())
        .decode_or("dead", refusing)
        .map(time_as_text)
        .run(MemoryStream::new(1).sink());
    assert_error(result.await, ErrorKind::Config, &["refused"]);
    assert!(dead.records()[0].is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_decoder_that_gives_records_needs_no_step_after_it() {
    struct Upper;

    #[async_trait]
    impl Decoder for Upper {
        type Output = Record;
        type Prepared = ();

        async fn prepare(&self, _: &Fetched<'_>) -> Result<()> {
            Ok(())
        }

        fn decode(&self, _: &mut (), record: &Record) -> Result<(Record, Option<Timestamp>)> {
            Ok((Record::new(text(record).to_uppercase()), None))
        }
    }

    let input = MemoryStream::new(1);
    input.append(0, [Record::new("a")]);
    let output = MemoryStream::new(1);
    let pipeline = Pipeline::new(input.source().stop(Stop::Latest));
    pipeline.decode(Upper).run(output.sink()).await.unwrap();
    assert_eq!(written(&output), ["A"]);
}

#[tokio::test(start_paused = true)]
async fn a_decoder_is_refused_after_a_step_or_beside_a_generator() {
    let source = || Splits::interleaved(9, false);
    let sink = || MemoryStream::new(1).sink();
    let late = Pipeline::new(source()).filter(|_| true).decode(orders());
    let result = late.map(time_as_text).run(sink()).await;
    assert_error(result, ErrorKind::Config, &["before all its steps"]);

    let generator = || Watermarks::generator(|_| |record: &Record| record.timestamp());
    let both = Pipeline::new(source()).watermarks(generator());
    let result = both.decode(orders()).map(time_as_text).run(sink()).await;
    assert_error(result, ErrorKind::Config, &["generator"]);

    let timed = Pipeline::new(source()).watermarks(generator().time_field("placed"));
    assert_eq!(timed.run(sink()).await.unwrap().records_in(), 9);
}

/// Can't prepare for any fetch until it has been shown a record with the key `clue`.
#[derive(Clone, Default)]
struct NeedsClue {
    clues: Arc<AtomicUsize>,
    refusals: Arc<AtomicUsize>,
}

#[async_trait]
impl Decoder for NeedsClue {
    type Output = ();
    type Prepared = ();

    async fn prepare(&self, records: &Fetched<'_>) -> Result<()> {
        records.for_each(|record| {
            if record.key().is_some_and(|key| key == "clue") {
                self.clues.fetch_add(1, SeqCst);
            }
        });
        if self.clues.load(SeqCst) > 0 {
            return Ok(());
        }
        self.refusals.fetch_add(1, SeqCst);
        Err(Error::new(ErrorKind::NotFound, "no clue").with_retryable(true))
    }

    fn decode(&self, _: &mut (), record: &Record) -> Result<((), Option<Timestamp>)> {
        Ok(((), record.timestamp()))
    }
}

#[tokio::test(start_paused = true)]
async fn a_fetch_that_a_decoder_puts_off_holds_no_other_split_and_comes_again_whole() {
    let decoder = NeedsClue::default();
    let script = Script::with([("a", &[1, 2, 3]), ("b", &[])]);
    let watermarks = Watermarks::monotonic().time_from(decoder.clone());
    let mut reader = script.open(watermarks).await;
    assert!(read_for(&mut reader, 3000).await.times().is_empty());
    let refusals = decoder.refusals.load(SeqCst);
    assert!((2..10).contains(&refusals), "it backs off: {refusals}");

    let clue = Record::new("").with_key("clue").with_timestamp(at(4));
    script.log("b", |log| log.records.push(clue));
    let mut times = read_for(&mut reader, 10_000).await.times();
    times.sort_unstable();
    assert_eq!(times, [1, 2, 3, 4]);
}

#[tokio::test(start_paused = true)]
async fn a_fetch_is_put_off_only_up_to_the_retry_deadline() {
    let script = Script::with([("a", &[1])]);
    let watermarks = Watermarks::monotonic().time_from(NeedsClue::default());
    let builder = script.builder(watermarks).retry_deadline(ms(2000));
    let started = Instant::now();
    let (times, error) = read_to_error(&mut builder.open().await.unwrap()).await;
    assert!(times.is_empty());
    assert_eq!(error.kind(), ErrorKind::NotFound);
    assert_eq!(started.elapsed().as_secs(), 2);
}

#[test]
fn a_timestamp_in_json_is_milliseconds_or_a_written_time() {
    let placed = |json: &str| serde_json::from_str::<Timestamp>(json);
    for json in [
        "1735689600123",
        r#""1735689600123""#,
        r#""2025-01-01T00:00:00.123Z""#,
        r#""2025-01-01T01:00:00.123456+01:00""#,
        r#""2025\/01\/01 00:00:00.123""#,
    ] {
        assert_eq!(placed(json).unwrap(), at(1_735_689_600_123), "{json}");
    }
    // No unit is guessed from a number's size.
    assert_eq!(placed("-5").unwrap(), at(-5));
    assert_eq!(placed(r#""5""#).unwrap(), at(5));
    for (json, cause) in [
        ("1.5", "whole milliseconds"),
        (r#""1735689600.5""#, "whole milliseconds"),
        (r#"" 5""#, "whole milliseconds"),
        ("null", "whole milliseconds"),
        ("9223372036854775808", "out of range"),
        (r#""01/02/2025""#, "ambiguous"),
        (r#""""#, "can't read"),
    ] {
        let message = placed(json).unwrap_err().to_string();
        assert!(message.contains(cause), "{json}: {message}");
    }
}

#[test]
fn a_timestamp_is_stored_as_a_bare_number_in_message_pack() {
    for millis in [i64::MIN, -1, 0, 200, 1_735_689_600_123, i64::MAX] {
        let stored = rmp_serde::to_vec(&millis).unwrap();
        assert_eq!(rmp_serde::to_vec(&at(millis)).unwrap(), stored);
        let compact: Timestamp = rmp_serde::from_slice(&stored).unwrap();
        assert_eq!(compact, at(millis));
        // Keyed state is read this way.
        let mut readable = rmp_serde::Deserializer::new(&stored[..]).with_human_readable();
        assert_eq!(Timestamp::deserialize(&mut readable).unwrap(), at(millis));
    }
}

#[tokio::test(start_paused = true)]
async fn records_that_cannot_be_fetched_again_are_never_put_off() {
    /// Gives its record once, wherever it is asked to start.
    struct Pipe(Mutex<Option<Record>>);

    #[async_trait]
    impl SimpleSource for Pipe {
        type Position = usize;
        const KIND: &'static str = "pipe";

        async fn discover(&self) -> Result<Vec<(String, usize)>> {
            Ok(vec![("pipe".into(), 0)])
        }

        async fn fetch(&self, _: &str, _: &usize, fetch: &mut Fetch<usize>) -> Result<()> {
            if let Some(record) = self.0.lock().unwrap().take() {
                fetch.push(record, 1);
            }
            fetch.keep();
            fetch.set_status(FetchStatus::Ended);
            Ok(())
        }
    }

    let decoder = Watched::default();
    let missing = Error::new(ErrorKind::NotFound, "not yet").with_retryable(true);
    decoder.faults.lock().unwrap().push(missing);
    let pipe = Pipe(Mutex::new(Some(order(5))));
    let watermarks = Watermarks::monotonic().time_from(decoder);
    let builder = SourceReader::builder().source("in", pipe, watermarks);
    let seen = read_for(&mut builder.open().await.unwrap(), 1000).await;
    assert_eq!(seen.times(), [5]);
}

#[test]
fn json_that_is_not_utf8_is_a_bad_record_wherever_the_fault_is() {
    let decode = |value: &'static [u8]| Json::<Order>::new().decode(&mut (), &Record::new(value));
    assert!(decode(r#"{"placed":1,"name":"Zoë"}"#.as_bytes()).is_ok());
    let error = decode(b"{\"placed\":1,\"name\":\"Zo\xeb\"}").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidData);
    assert!(error.to_string().contains("UTF-8"), "{error}");
}
