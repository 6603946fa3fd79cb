//! Fetchers, pausing, errors and memory.

use std::{
    sync::{Arc, mpsc},
    task::{Wake, Waker},
};

use connector_base::{
    ByteSize, Error, ErrorKind, Record, Result, SourceReader, Stop, Watermarks, async_trait,
    source::{
        Discovery, Fetch, Fetching, Source, SourceClient, SourceContext, Split, SplitKey,
        SplitReader,
    },
};
use metrics_util::debugging::DebuggingRecorder;

use crate::{observe, script::*};

fn unaligned() -> Watermarks {
    Watermarks::monotonic()
}

#[tokio::test(start_paused = true)]
async fn a_paused_split_waits_while_the_other_flows_with_one_fetcher_or_two() {
    for (fetching, fetchers) in [
        (Fetching::default(), 1),
        (Fetching::default().per_split(), 2),
    ] {
        let mut script = Script::with([("even", &[0]), ("odd", &[1])]);
        script.fetching = fetching;
        let mut reader = script.open(unaligned()).await;
        assert_eq!(read(&mut reader).await.times().len(), 2);
        reader.pause(&id("even"));
        script.append("even", [2, 4, 6, 8]);
        script.append("odd", [3, 5, 7, 9]);
        assert_eq!(read_for(&mut reader, 5000).await.times(), [3, 5, 7, 9]);
        reader.resume(&id("even"));
        assert_eq!(read(&mut reader).await.times(), [2, 4, 6, 8]);
        assert_eq!(script.server().readers, fetchers);
    }
}

#[tokio::test(start_paused = true)]
async fn pausing_an_unknown_or_finished_split_is_harmless_and_a_later_one_starts_paused() {
    let script = Script::with([("done", &[1])]);
    script.log("done", |log| {
        log.end = Some(connector_base::source::FetchStatus::Ended)
    });
    let mut reader = script.open(unaligned()).await;
    assert_eq!(read(&mut reader).await.times(), [1]);
    for name in ["done", "never", "later"] {
        reader.pause(&id(name));
    }
    script.append("later", [2]);
    assert_eq!(read_for(&mut reader, 5000).await.times(), [0; 0]);
    reader.resume(&id("later"));
    assert_eq!(read(&mut reader).await.times(), [2]);
}

#[tokio::test(start_paused = true)]
async fn a_paused_fetcher_fetches_nothing_and_shuts_down_promptly() {
    let script = Script::with([("a", &[1])]);
    let mut reader = script.open(unaligned()).await;
    read(&mut reader).await;
    reader.pause_fetching();
    read(&mut reader).await;
    script.append("a", [2]);
    let answers = script.server().answers;
    assert_eq!(read_for(&mut reader, 5000).await.times(), [0; 0]);
    assert_eq!(script.server().answers, answers);
    reader.resume_fetching();
    assert_eq!(read(&mut reader).await.times(), [2]);
    reader.pause_fetching();
    tokio::time::timeout(ms(1), reader.close()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_paused_split_resumes_when_no_more_splits_will_come() {
    let script = Script::with([("a", &[1, 2]), ("b", &[3])]).bounded();
    let mut reader = script.open(unaligned()).await;
    reader.pause(&id("a"));
    let seen = read_for(&mut reader, 5000).await;
    assert_eq!((seen.times(), seen.ended), (vec![3], false));
    reader.resume(&id("a"));
    let seen = read(&mut reader).await;
    assert_eq!((seen.times(), seen.ended), (vec![1, 2], true));
}

#[tokio::test(start_paused = true)]
async fn a_split_may_end_while_it_is_being_paused() {
    let script = Script::with([("a", &[])]).bounded();
    script.log("a", |log| log.silent = true);
    let mut reader = script.open(unaligned()).await;
    read(&mut reader).await;
    script.log("a", |log| log.silent = false);
    reader.pause(&id("a"));
    assert!(read(&mut reader).await.ended);
}

#[tokio::test(start_paused = true)]
async fn unaligned_splits_take_turns() {
    let script = Script::default();
    script.append("old", 0..1000);
    script.append("new", 1_000_000..1_001_000);
    let builder = script.builder(unaligned()).batch_size(10);
    let times = read(&mut builder.open().await.unwrap()).await.times();
    assert_eq!(times[..100].iter().filter(|time| **time < 1000).count(), 50);
}

#[tokio::test(start_paused = true)]
async fn a_passing_fault_is_retried_with_no_gap_or_repeat_until_the_deadline() {
    let script = Script::with([("a", &[1])]);
    let builder = script.builder(unaligned()).retry_deadline(ms(60_000));
    let mut reader = builder.open().await.unwrap();
    assert_eq!(read(&mut reader).await.times(), [1]);
    script.log("a", |log| log.error = Some(outage()));
    script.append("a", [2]);
    assert_eq!(read_for(&mut reader, 50_000).await.times(), [0; 0]);
    assert!(script.server().answers < 30, "it backs off");
    script.log("a", |log| log.error = None);
    assert_eq!(read_for(&mut reader, 6000).await.times(), [2]);

    script.log("a", |log| log.error = Some(outage()));
    let started = tokio::time::Instant::now();
    let (_, error) = read_to_error(&mut reader).await;
    assert_eq!(started.elapsed().as_secs(), 60);
    let message = "in split a: gave up after the retry deadline of 60s: the server is down";
    assert_eq!(error.to_string(), message);
}

#[tokio::test(start_paused = true)]
async fn an_error_or_a_panic_in_a_fetcher_is_an_error_and_never_the_end() {
    let script = Script::with([("a", &[1])]);
    let mut reader = script.open(unaligned()).await;
    read(&mut reader).await;
    let loss = Error::new(ErrorKind::DataLoss, "gone");
    script.log("a", |log| log.error = Some(loss));
    let (_, error) = read_to_error(&mut reader).await;
    assert_eq!(
        (error.kind(), error.split()),
        (ErrorKind::DataLoss, Some(&id("a")))
    );
    assert_eq!(reader.next().await.unwrap_err().kind(), ErrorKind::DataLoss);
    assert_eq!(
        reader.snapshot().unwrap().splits()[0].position_as(),
        Some(1)
    );

    script.change(|server| server.panics = true);
    let (_, error) = read_to_error(&mut script.bounded().open(unaligned()).await).await;
    assert_eq!(
        error.to_string(),
        "a fetcher panicked: the connector has a bug"
    );
}

#[test]
fn a_runtime_that_shuts_down_fails_the_reader() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let mut reader = runtime.block_on(Script::with([("a", &[])]).open(unaligned()));
    drop(runtime);
    let (_, error) = futures::executor::block_on(read_to_error(&mut reader));
    assert_eq!(error.kind(), ErrorKind::Closed);
}

#[tokio::test(start_paused = true)]
async fn only_the_first_listing_fails_at_once() {
    let script = Script::with([("a", &[1])]);
    let mut reader = script.open(unaligned()).await;
    script.change(|server| server.listing_error = Some(outage()));
    let refusal = script.builder(unaligned()).open().await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Unavailable);
    script.append("b", [2]);
    assert_eq!(read_for(&mut reader, 10_000).await.times(), [1]);
    script.change(|server| server.listing_error = None);
    assert_eq!(read_for(&mut reader, 6000).await.times(), [2]);
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_time_fails_at_its_turn_and_names_its_place() {
    let script = Script::with([("a", &[1, 2, -1, 4])]);
    let watermarks = unaligned().event_time(|record| match record.timestamp() {
        Some(time) if time >= at(0) => Ok(Some(time + ms(10))),
        _ => Err(Error::new(ErrorKind::InvalidData, "no time")),
    });
    let mut reader = script.open(watermarks).await;
    let (times, error) = read_to_error(&mut reader).await;
    assert_eq!(times, [11, 12]);
    assert_eq!(error.to_string(), "in split a: entry 3: no time");
    assert_eq!(
        reader.snapshot().unwrap().splits()[0].position_as(),
        Some(2)
    );
}

#[tokio::test(start_paused = true)]
async fn two_hundred_splits_that_each_return_ten_mebibytes_stay_within_the_budget() {
    let script = Script::default().bounded();
    script.change(|server| server.greedy = true);
    let record = Record::new(vec![0; 1 << 20]);
    for split in 0..200 {
        let records = (0..10).map(|n| record.clone().with_timestamp(at(n * 200 + split)));
        script.log(&split.to_string(), |log| log.records.extend(records));
    }
    let builder = script.builder(aligned(0)).buffer(ByteSize::mib(8));
    let mut reader = builder.open().await.unwrap();
    let mut times = Vec::new();
    while times.len() < 250 {
        let batch = reader.next().await.unwrap().unwrap();
        times.extend(
            batch
                .records()
                .iter()
                .map(|record| record.timestamp().unwrap().as_millis()),
        );
        assert!(reader.status().buffered() <= ByteSize::mib(9) + ByteSize::kib(1));
    }
    assert_eq!(times[..250], (0..250).collect::<Vec<_>>());
}

#[tokio::test(start_paused = true)]
async fn a_buffer_far_ahead_is_dropped_to_make_room_and_fetched_again() {
    let script = Script::with([("slow", &[0])]);
    script.append("ahead", 1_000_000..1_002_000);
    let builder = script.builder(aligned(10)).buffer(ByteSize::kib(100));
    script.change(|server| server.greedy = true);
    script.log("ahead", |log| log.records.truncate(600));
    let mut reader = builder.open().await.unwrap();
    script.log("slow", |log| log.silent = true);
    read(&mut reader).await;
    script.change(|server| server.greedy = false);
    script.log("slow", |log| log.silent = false);
    script.append("slow", 1..5000);
    let times = read(&mut reader).await.times();
    assert_eq!(times, (0..5000).collect::<Vec<_>>());
    script.append("slow", [2_000_000]);
    let times = read(&mut reader).await.times();
    assert_eq!(times, (1_000_000..1_000_600).collect::<Vec<_>>());
    assert!(script.server().answers < 100, "{}", script.server().answers);
}

#[tokio::test(start_paused = true)]
async fn metrics_count_what_was_handed_out_and_show_what_is_held() {
    let recorder = DebuggingRecorder::new();
    let _guard = metrics::set_default_local_recorder(&recorder);
    let script = Script::with([("a", &[3001, 2000]), ("b", &[1000, 9000, 9001])]);
    script.log("b", |log| {
        log.records[0] = Record::new("12345").with_timestamp(at(1000))
    });
    let mut reader = script.open(aligned(0)).await;
    read_for(&mut reader, 1500).await;
    let expected = [
        "connector_bytes_in_total{script,in,a} 0",
        "connector_bytes_in_total{script,in,b} 5",
        "connector_future_records_total{script,in,a} 0",
        "connector_future_records_total{script,in,b} 0",
        "connector_late_records_total{script,in,a} 1",
        "connector_late_records_total{script,in,b} 0",
        "connector_pending_records{script,in,a} 0",
        "connector_pending_records{script,in,b} 2",
        "connector_records_in_total{script,in,a} 2",
        "connector_records_in_total{script,in,b} 1",
        "connector_split_paused{script,in,a} 0",
        "connector_split_paused{script,in,b} 1",
        "connector_watermark_seconds{script,in} 3",
    ];
    let mut recorded = observe::metrics(&recorder);
    // This one goes by the time of day.
    recorded.retain(|line| !line.starts_with("connector_lag_seconds"));
    assert_eq!(recorded, expected);
}

#[tokio::test]
async fn wrong_settings_are_refused_by_name() {
    let builder = Script::default().builder(unaligned());
    let twice = builder.clone().source("in", Script::default(), unaligned());
    for (builder, cause) in [
        (SourceReader::builder(), "at least one source"),
        (twice, "two sources are named \"in\""),
        (builder.clone().batch_size(0), "batch size"),
        (builder.buffer(ByteSize(0)), "buffer"),
    ] {
        let error = builder.open().await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

/// A client whose fetch blocks its thread until it is interrupted. Only split `b` has a record.
#[derive(Clone)]
struct Blocking(mpsc::Sender<&'static str>);

struct BlockingReader {
    events: mpsc::Sender<&'static str>,
    interrupts: (mpsc::Sender<()>, mpsc::Receiver<()>),
    unread: Option<SplitKey>,
    answers: Vec<Fetch<u8>>,
}

struct Interrupt(mpsc::Sender<()>);

impl Wake for Interrupt {
    fn wake(self: Arc<Self>) {
        let _ = self.0.send(());
    }
}

#[async_trait]
impl Source for Blocking {
    type Details = ();
    type Position = u8;

    fn kind(&self) -> &'static str {
        "blocking"
    }

    fn stop(&self) -> Option<Stop> {
        None
    }

    async fn connect(self: Arc<Self>, _: SourceContext) -> Result<Box<dyn SourceClient<Self>>> {
        Ok(Box::new((*self).clone()))
    }
}

#[async_trait]
impl SourceClient<Blocking> for Blocking {
    async fn discover(&self, discovery: &mut Discovery<Self>) -> Result<()> {
        discovery.add(Split::new("a", (), 0));
        discovery.add(Split::new("b", (), 0));
        Ok(())
    }

    async fn reader(&self) -> Result<Box<dyn SplitReader<Self>>> {
        Ok(Box::new(BlockingReader {
            events: self.0.clone(),
            interrupts: mpsc::channel(),
            unread: None,
            answers: Vec::new(),
        }))
    }

    fn fetching(&self) -> Fetching {
        Fetching::default().own_thread()
    }
}

#[async_trait]
impl SplitReader<Blocking> for BlockingReader {
    fn add(&mut self, key: SplitKey, split: Split<Blocking>) -> Result<()> {
        self.unread = self.unread.or((split.name() == "b").then_some(key));
        Ok(())
    }

    fn remove(&mut self, _: SplitKey) {}

    fn resume(&mut self, mut fetch: Fetch<u8>) {
        if self.unread.take_if(|key| *key == fetch.key()).is_some() {
            fetch.push(Record::new("woken"), 1);
            self.answers.push(fetch);
        }
    }

    async fn fetch(&mut self) -> Result<Vec<Fetch<u8>>> {
        if self.answers.is_empty() {
            let _ = self.events.send("blocked");
            self.interrupts.1.recv().unwrap();
        }
        Ok(std::mem::take(&mut self.answers))
    }

    fn interrupter(&self) -> Option<Waker> {
        Some(Arc::new(Interrupt(self.interrupts.0.clone())).into())
    }
}

impl Drop for BlockingReader {
    fn drop(&mut self) {
        let _ = self.events.send("dropped");
    }
}

#[tokio::test]
async fn a_fetch_that_blocks_its_own_thread_is_woken_by_a_command_and_by_a_drop() {
    let (sender, events) = mpsc::channel();
    let builder = SourceReader::builder().source("in", Blocking(sender), unaligned());
    let mut reader = builder.open().await.unwrap();
    reader.pause(&id("b"));
    assert!(futures::poll!(std::pin::pin!(reader.next())).is_pending());
    assert_eq!(events.recv_timeout(ms(60_000)), Ok("blocked"));
    reader.resume(&id("b"));
    let batch = connector_testing::in_time("a record", reader.next()).await;
    assert_eq!(batch.unwrap().unwrap().records(), [Record::new("woken")]);
    drop(reader);
    while events.recv_timeout(ms(60_000)).unwrap() != "dropped" {}
}
