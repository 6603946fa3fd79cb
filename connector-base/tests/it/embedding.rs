//! The reader and the producer in other people's runtimes.

use std::{
    sync::Arc,
    task::{Context, Poll, Waker},
    time::Duration,
};

use connector_base::{
    Error, ErrorKind, Producer, Record, Result, SourceReader, Stop, Timestamp, Watermarks,
    async_trait, blocking,
    sink::{Lane, Outcome, Sink, SinkClient},
    source::ReaderBuilder,
};
use connector_testing::{MemoryStream, PATIENCE, eventually, eventually_blocking, in_time};
use futures::{FutureExt, SinkExt};
use tokio::sync::Semaphore;

fn numbered(count: usize) -> Vec<Record> {
    (0..count).map(|it| Record::new(it.to_string())).collect()
}

fn reading(stream: &MemoryStream, stop: Option<Stop>) -> ReaderBuilder {
    SourceReader::builder().source("in", stream.source().stop(stop), Watermarks::monotonic())
}

/// Acknowledges a record for each permit. It refuses a null value, and can't store `bad`.
#[derive(Clone)]
struct Gated {
    permits: Arc<Semaphore>,
    stream: MemoryStream,
}

impl Gated {
    fn new(permits: usize) -> Self {
        Self {
            permits: Arc::new(Semaphore::new(permits)),
            stream: MemoryStream::new(1),
        }
    }

    fn stored(&self) -> Vec<Record> {
        self.stream.records().remove(0)
    }
}

#[async_trait]
impl Sink for Gated {
    fn kind(&self) -> &'static str {
        "gated"
    }

    async fn connect(&self) -> Result<Box<dyn SinkClient>> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl SinkClient for Gated {
    fn check(&self, record: &Record) -> Result<()> {
        let null = || Error::new(ErrorKind::InvalidData, "null");
        record.value().map(drop).ok_or_else(null)
    }

    async fn send(&self, _: Lane, records: &[Record]) -> Result<Vec<Outcome>> {
        if records.contains(&Record::new("bad")) {
            return Err(Error::new(ErrorKind::Authentication, "not allowed"));
        }
        let permits = self.permits.acquire_many(records.len() as u32).await;
        permits.unwrap().forget();
        self.stream.append(0, records.to_vec());
        Ok(vec![Outcome::Stored; records.len()])
    }
}

#[tokio::test]
async fn a_futures_sink_sends_with_no_flush_and_waits_at_the_limit() {
    let gated = Gated::new(1);
    let producer = Producer::builder(gated.clone()).queue_limit(1).open();
    let mut sink = producer.await.unwrap().into_sink();
    let [a, b, c, d] = numbered(4).try_into().unwrap();
    sink.feed(a).await.unwrap();
    eventually("the first record", async || gated.stored().len() == 1).await;
    // One is in the queue, and the sink holds one more.
    sink.feed(b).await.unwrap();
    sink.feed(c).await.unwrap();
    assert!(sink.feed(d.clone()).now_or_never().is_none());
    assert_eq!(
        sink.start_send_unpin(d.clone()).unwrap_err().kind(),
        ErrorKind::Config
    );
    assert!(sink.flush().now_or_never().is_none());

    gated.permits.add_permits(3);
    in_time("the flush", sink.send(d)).await.unwrap();
    assert_eq!(gated.stored(), numbered(4));
}

#[tokio::test]
async fn a_cancelled_flush_does_not_stand_for_later_records() {
    let gated = Gated::new(0);
    let mut sink = Producer::builder(gated.clone())
        .open()
        .await
        .unwrap()
        .into_sink();
    let [a, b] = numbered(2).try_into().unwrap();
    assert!(sink.send(a).now_or_never().is_none());
    gated.permits.add_permits(1);
    sink.feed(b).await.unwrap();
    assert!(sink.flush().now_or_never().is_none());
    gated.permits.add_permits(1);
    sink.close().await.unwrap();
    assert_eq!(gated.stored(), numbered(2));
    let closed = sink.feed(Record::new("more")).await.unwrap_err();
    assert_eq!(closed.kind(), ErrorKind::Closed);
}

#[tokio::test]
async fn a_refusal_fails_one_call_of_a_futures_sink_and_a_failure_all() {
    let gated = Gated::new(9);
    let mut sink = Producer::builder(gated.clone())
        .open()
        .await
        .unwrap()
        .into_sink();
    let refused = sink.send(Record::default()).await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::InvalidData);
    sink.send(Record::new("0")).await.unwrap();
    assert_eq!(gated.stored(), numbered(1));

    let errors = [
        sink.send(Record::new("bad")).await,
        sink.flush().await,
        sink.close().await,
    ];
    assert_eq!(
        errors.map(|it| it.unwrap_err().kind()),
        [ErrorKind::Authentication; 3]
    );
}

#[test]
fn a_blocking_reader_times_out_wakes_and_restores() {
    let stream = MemoryStream::new(1);
    let mut reader = blocking::SourceReader::open(reading(&stream, None).batch_size(2)).unwrap();
    assert!(
        reader
            .next_timeout(Duration::from_millis(5))
            .unwrap()
            .is_pending()
    );
    stream.append(0, numbered(3));
    let Poll::Ready(Some(batch)) = reader.next_timeout(PATIENCE).unwrap() else {
        panic!("no batch came");
    };
    assert_eq!(batch.records(), numbered(2));
    let rest = reading(&stream, Some(Stop::Latest)).restore(reader.snapshot().unwrap());
    reader.close();

    let mut reader = blocking::SourceReader::open(rest).unwrap();
    assert_eq!(
        reader.next().unwrap().unwrap().records(),
        [Record::new("2")]
    );
    assert!(matches!(
        reader.next_timeout(Duration::MAX),
        Ok(Poll::Ready(None))
    ));
}

#[test]
fn a_blocking_reader_ends_after_its_error() {
    let stream = MemoryStream::new(1);
    stream.append(0, numbered(1));
    let failing =
        Watermarks::monotonic().event_time(|_| Err(Error::new(ErrorKind::InvalidData, "no")));
    let settings = SourceReader::builder().source("in", stream.source(), failing);
    let results = blocking::SourceReader::open(settings).unwrap().take(2);
    let kinds: Vec<_> = results.map(|it| it.unwrap_err().kind()).collect();
    assert_eq!(kinds, [ErrorKind::InvalidData]);
}

#[test]
fn a_blocking_send_waits_for_room() {
    let gated = Gated::new(0);
    let producer =
        blocking::Producer::open(Producer::builder(gated.clone()).queue_limit(2)).unwrap();
    let sender = producer.clone();
    let thread =
        std::thread::spawn(move || numbered(3).into_iter().try_for_each(|it| sender.send(it)));
    eventually_blocking("a full queue", || producer.outstanding() == 2);
    assert!(!thread.is_finished());
    gated.permits.add_permits(4);
    thread.join().unwrap().unwrap();
    producer.send_and_wait(Record::new("3")).unwrap();
    assert_eq!(gated.stored(), numbered(4));
}

#[tokio::test]
async fn the_blocking_types_neither_panic_nor_hang_inside_a_runtime() {
    let stream = MemoryStream::new(1);
    let producer = blocking::Producer::open(Producer::builder(stream.sink())).unwrap();
    // More waits than a Tokio task's budget.
    (numbered(300).into_iter()).for_each(|it| producer.send_and_wait(it).unwrap());
    producer.close().unwrap();
    let reader = blocking::SourceReader::open(reading(&stream, Some(Stop::Latest))).unwrap();
    let read: Vec<_> = reader.flat_map(|it| it.unwrap().into_records()).collect();
    assert_eq!(read, numbered(300));
}

#[test]
fn smol_is_woken_by_a_new_record_and_told_when_the_runtime_stops() {
    let (stream, io) = (MemoryStream::new(1), blocking::Runtime::start().unwrap());
    smol::block_on(async {
        let opening = reading(&stream, None).runtime(io.handle()).open();
        let mut reader = opening.await.unwrap();
        assert!(
            reader
                .poll_next(&mut Context::from_waker(Waker::noop()))
                .is_pending()
        );
        let append = async {
            smol::future::yield_now().await;
            stream.append(0, numbered(1));
        };
        let (batch, ()) = futures::join!(reader.next(), append);
        assert_eq!(batch.unwrap().unwrap().records(), numbered(1));
        drop(io);
        assert_eq!(reader.next().await.unwrap_err().kind(), ErrorKind::Closed);
    });
}

#[test]
fn opening_with_no_runtime_says_what_to_do() {
    let error = smol::block_on(reading(&MemoryStream::new(1), None).open()).unwrap_err();
    assert!(error.to_string().contains("set `runtime`"), "{error}");
}

fn watermarks(text: &str) -> serde_json::Result<Watermarks> {
    serde_json::from_str(text)
}

#[tokio::test]
async fn a_watermarks_config_gives_every_setting() {
    let text = r#"{"time_field": "a.b", "out_of_order": "1500ms", "idle_after": "1m 30s",
                   "max_drift": "2s", "future_limit": "24h"}"#;
    let expected = Watermarks::out_of_order(Duration::from_millis(1500))
        .idle_after(Duration::from_secs(90))
        .max_drift(Duration::from_secs(2))
        .future_limit(Duration::from_secs(86_400));
    let configured = watermarks(text).unwrap();
    assert_eq!(format!("{configured:?}"), format!("{expected:?}"));

    let stream = MemoryStream::new(1);
    stream.append(0, [Record::new(r#"{"a": {"b": 10}}"#)]);
    let settings = SourceReader::builder().source("in", stream.source(), configured);
    let batch = settings
        .open()
        .await
        .unwrap()
        .next()
        .await
        .unwrap()
        .unwrap();
    assert_eq!(batch.watermark(), Some(Timestamp::from_millis(8499)));
}

#[test]
fn a_watermarks_config_refuses_unknown_keys_and_bad_durations() {
    watermarks(r#"{"max_drift": null}"#).unwrap();
    for (text, complaint) in [
        (r#"{"max_drfit": "1s"}"#, "unknown field `max_drfit`"),
        (r#"{"max_drift": "-1s"}"#, "is not a duration"),
        (r#"{"max_drift": "30"}"#, "is not a duration"),
        (r#"{"max_drift": 30}"#, "expected a string"),
    ] {
        let error = watermarks(text).unwrap_err().to_string();
        assert!(error.contains(complaint), "{error}");
    }
}
