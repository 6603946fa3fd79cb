//! Backpressure, errors, retries and flushes, against a sink that the test answers by hand.

use std::{
    collections::VecDeque,
    pin::pin,
    sync::{Arc, Mutex},
};

use connector_base::{
    ByteSize, Error, ErrorKind, Producer, Record, Result, async_trait,
    sink::{Lane, Outcome, ProducerBuilder, Sink, SinkClient, SinkLimits},
};
use metrics_util::debugging::DebuggingRecorder;
use tokio::sync::{mpsc, oneshot};

use crate::{
    observe,
    script::{ms, outage},
};

struct Request(Vec<String>, oneshot::Sender<Vec<Outcome>>);

impl Request {
    fn answer(self, outcomes: &[Outcome]) {
        self.1.send(outcomes.to_vec()).unwrap();
    }

    fn store(self) {
        let outcomes = vec![Outcome::Stored; self.0.len()];
        self.answer(&outcomes);
    }
}

#[derive(Clone)]
struct Manual(mpsc::UnboundedSender<Request>, SinkLimits);

#[async_trait]
impl Sink for Manual {
    fn kind(&self) -> &'static str {
        "manual"
    }

    async fn connect(&self) -> Result<Box<dyn SinkClient>> {
        Ok(Box::new(self.clone()))
    }
}

fn text(record: &Record) -> String {
    String::from_utf8_lossy(record.value().unwrap()).into_owned()
}

#[async_trait]
impl SinkClient for Manual {
    fn limits(&self) -> SinkLimits {
        self.1.clone()
    }

    fn check(&self, record: &Record) -> Result<()> {
        match &*text(record) {
            "refused" => Err(Error::new(ErrorKind::TooLarge, "too large")),
            _ => Ok(()),
        }
    }

    fn lane(&self, record: &Record) -> Lane {
        Lane(record.key().map_or(0, |key| key[0].into()))
    }

    async fn send(&self, _: Lane, records: &[Record]) -> Result<Vec<Outcome>> {
        let (answer, answered) = oneshot::channel();
        let _ = self
            .0
            .send(Request(records.iter().map(text).collect(), answer));
        Ok(answered.await.expect("the sink has a bug"))
    }
}

struct Server(mpsc::UnboundedReceiver<Request>);

impl Server {
    async fn expect(&mut self, values: &[&str]) -> Request {
        let request = tokio::time::timeout(ms(100_000), self.0.recv()).await;
        let request = request.unwrap().unwrap();
        assert_eq!(request.0, values);
        request
    }
}

async fn open(
    limits: SinkLimits,
    settings: impl FnOnce(ProducerBuilder) -> ProducerBuilder,
) -> (Producer, Server) {
    let (requests, server) = mpsc::unbounded_channel();
    let builder = settings(Producer::builder(Manual(requests, limits)));
    (builder.open().await.unwrap(), Server(server))
}

fn records(values: &[&'static str]) -> VecDeque<Record> {
    values.iter().copied().map(Record::new).collect()
}

fn rejection() -> Outcome {
    Outcome::Failed(Error::new(ErrorKind::InvalidData, "rejected"))
}

/// Whether `future` is still waiting after five seconds of the paused clock.
async fn waits(future: impl Future) -> bool {
    tokio::time::timeout(ms(5000), future).await.is_err()
}

#[tokio::test(start_paused = true)]
async fn at_a_queue_limit_of_one_each_send_waits_for_the_one_before() {
    let (producer, mut server) =
        open(SinkLimits::default(), |builder| builder.queue_limit(1)).await;
    producer.send(Record::new("1")).await.unwrap();
    server.expect(&["1"]).await.store();
    producer.flush().await.unwrap();
    assert!(futures::poll!(pin!(producer.send(Record::new("2")))).is_ready());
    for (outstanding, next) in [("2", "3"), ("3", "4")] {
        let mut sending = pin!(producer.send(Record::new(next)));
        assert!(waits(&mut sending).await);
        server.expect(&[outstanding]).await.store();
        tokio::time::timeout(ms(1), sending).await.unwrap().unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_send_waits_for_room_and_not_for_an_empty_queue() {
    let (producer, mut server) = open(SinkLimits::default().records(1), |builder| {
        builder.queue_limit(3)
    })
    .await;
    let mut rest = records(&["a", "b", "c", "d", "e"]);
    assert!(waits(producer.feed(&mut rest)).await);
    server.expect(&["a"]).await.store();
    assert!(waits(producer.feed(&mut rest)).await);
    assert_eq!((rest, producer.outstanding()), (records(&["e"]), 3));
}

#[tokio::test(start_paused = true)]
async fn waits_are_counted_and_after_ten_warned_of_at_a_limited_rate() {
    let recorder = DebuggingRecorder::new();
    let logs = connector_testing::Logs::capture();
    let _guard = metrics::set_default_local_recorder(&recorder);
    let (producer, mut server) =
        open(SinkLimits::default(), |builder| builder.queue_limit(1)).await;
    producer.send(Record::new("one")).await.unwrap();
    let mut sending = pin!(producer.send(Record::new("two")));
    assert!(tokio::time::timeout(ms(950), &mut sending).await.is_err());
    assert_eq!(logs.count("sends are waiting"), 0);
    assert!(waits(&mut sending).await);
    assert_eq!(logs.count("sends are waiting"), 1);
    server.expect(&["one"]).await.store();
    sending.await.unwrap();
    let _unanswered = server.expect(&["two"]).await;
    let expected = [
        "connector_backpressure_cycles_total{manual,main} 60",
        "connector_backpressure_seconds_total{manual,main} 5",
        "connector_bytes_out_total{manual,main} 3",
        "connector_outstanding_records{manual,main} 1",
        "connector_records_out_total{manual,main} 1",
        "connector_send_duration_seconds{manual,main} 1",
        "connector_send_errors_total{manual,main} 0",
        "connector_send_retries_total{manual,main} 0",
    ];
    assert_eq!(observe::metrics(&recorder), expected);
}

#[tokio::test(start_paused = true)]
async fn a_background_failure_fails_a_waiting_send_and_all_that_follows() {
    let (producer, mut server) =
        open(SinkLimits::default(), |builder| builder.queue_limit(1)).await;
    let receipt = producer.send_with_receipt(Record::new("a")).await.unwrap();
    let mut sending = pin!(producer.send(Record::new("b")));
    assert!(waits(&mut sending).await);
    server.expect(&["a"]).await.answer(&[rejection()]);
    let later = producer.clone();
    for result in [
        sending.await,
        receipt.await,
        later.send(Record::new("c")).await,
        later.prepare().await.map(drop),
        later.close().await,
    ] {
        assert_eq!(result.unwrap_err().to_string(), "rejected");
    }
}

#[tokio::test(start_paused = true)]
async fn with_a_handler_failed_and_refused_records_go_to_it_and_the_rest_flow() {
    let handled = Arc::new(Mutex::new(Vec::new()));
    let log = handled.clone();
    let handler = move |record, error: Error| {
        log.lock().unwrap().push((text(&record), error.kind()));
        Ok(())
    };
    let (producer, mut server) =
        open(SinkLimits::default(), |builder| builder.on_error(handler)).await;
    producer
        .feed(&mut records(&["a", "refused", "b"]))
        .await
        .unwrap();
    server
        .expect(&["a", "b"])
        .await
        .answer(&[rejection(), Outcome::Stored]);
    producer.flush().await.unwrap();
    let expected = [
        ("refused", ErrorKind::TooLarge),
        ("a", ErrorKind::InvalidData),
    ];
    assert_eq!(
        *handled.lock().unwrap(),
        expected.map(|(value, kind)| (value.to_owned(), kind))
    );
}

#[tokio::test(start_paused = true)]
async fn a_fault_that_is_not_the_records_own_fails_the_producer_whatever_the_settings() {
    use ErrorKind::{Authentication, Config, Io, NotFound, Other, Unavailable};
    for kind in [Authentication, Config, Io, NotFound, Other, Unavailable] {
        let (producer, mut server) = open(SinkLimits::default(), |builder| {
            builder.fail_on_error(false)
        })
        .await;
        producer.send(Record::new("a")).await.unwrap();
        let fault = Error::new(kind, "for good").with_retryable(false);
        let request = server.expect(&["a"]).await;
        request.answer(&[Outcome::Failed(fault)]);
        assert_eq!(producer.prepare().await.unwrap_err().kind(), kind);
    }
}

#[tokio::test(start_paused = true)]
async fn dropping_the_last_clone_logs_what_may_be_lost() {
    let logs = connector_testing::Logs::capture();
    let (producer, mut server) = open(SinkLimits::default(), |builder| builder).await;
    producer.feed(&mut records(&["a", "b"])).await.unwrap();
    let _unanswered = server.expect(&["a", "b"]).await;
    drop(producer.clone());
    assert_eq!(logs.count("was dropped"), 0);
    drop(producer);
    let lines = logs.lines_with("was dropped with 2 records outstanding");
    assert!(lines.len() == 1 && lines[0].contains("ERROR"), "{lines:?}");

    let (producer, mut server) = open(SinkLimits::default(), |builder| builder).await;
    let receipt = producer.send_with_receipt(Record::new("a")).await.unwrap();
    server.expect(&["a"]).await.answer(&[rejection()]);
    receipt.await.unwrap_err();
    drop(producer);
    assert_eq!(logs.count("after a failure that no call had returned"), 1);

    for outcome in [Outcome::Stored, rejection()] {
        let (producer, mut server) = open(SinkLimits::default(), |builder| builder).await;
        producer.send(Record::new("a")).await.unwrap();
        server.expect(&["a"]).await.answer(&[outcome]);
        let _ = producer.close().await;
    }
    assert_eq!(logs.count("was dropped"), 2);
}

#[tokio::test(start_paused = true)]
async fn a_handlers_error_fails_the_producer_so_that_no_flush_passes_the_record() {
    let full = |_, _| Err(Error::new(ErrorKind::Io, "the disk is full"));
    let (producer, mut server) =
        open(SinkLimits::default(), |builder| builder.on_error(full)).await;
    producer.send(Record::new("a")).await.unwrap();
    server.expect(&["a"]).await.answer(&[rejection()]);
    assert_eq!(producer.flush().await.unwrap_err().kind(), ErrorKind::Io);

    let (producer, _server) = open(SinkLimits::default(), |builder| builder.on_error(full)).await;
    let fed = producer.feed(&mut records(&["refused"])).await;
    assert_eq!(fed.unwrap_err().kind(), ErrorKind::Io);
    assert_eq!(producer.flush().await.unwrap_err().kind(), ErrorKind::Io);
}

#[tokio::test(start_paused = true)]
async fn a_refused_record_fails_its_own_send_alone() {
    let (producer, mut server) = open(SinkLimits::default(), |builder| builder).await;
    let refusal = producer.send(Record::new("refused")).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::TooLarge);
    let mut rest = records(&["a", "refused", "b"]);
    assert!(producer.feed(&mut rest).await.is_err());
    assert_eq!(rest, records(&["refused", "b"]));
    server.expect(&["a"]).await.store();
    producer.close().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_checkpoint_waits_for_all_three_earlier_records_and_for_no_later_one() {
    let limits = SinkLimits::default().records(1).lane_requests(4);
    let (producer, mut server) = open(limits, |builder| builder).await;
    producer.feed(&mut records(&["a", "b", "c"])).await.unwrap();
    let mut checkpoint = pin!(producer.prepare());
    assert!(waits(&mut checkpoint).await);
    producer.send(Record::new("later")).await.unwrap();
    let a = server.expect(&["a"]).await;
    let b = server.expect(&["b"]).await;
    for request in [server.expect(&["c"]).await, a, b] {
        assert!(waits(&mut checkpoint).await);
        request.store();
    }
    assert!(!waits(checkpoint).await);
}

#[tokio::test(start_paused = true)]
async fn only_failed_records_are_retried_and_they_keep_their_order() {
    let (producer, mut server) = open(SinkLimits::default(), |builder| builder).await;
    let failed = Outcome::Failed(outage());
    producer.feed(&mut records(&["a", "b", "c"])).await.unwrap();
    let first = server.expect(&["a", "b", "c"]).await;
    producer.send(Record::new("d")).await.unwrap();
    first.answer(&[failed.clone(), failed.clone(), failed.clone()]);
    let outcomes = [Outcome::Stored, failed, Outcome::Stored, Outcome::Unsent];
    server.expect(&["a", "b", "c", "d"]).await.answer(&outcomes);
    server.expect(&["b", "d"]).await.store();
    producer.close().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn requests_in_flight_together_are_retried_in_order_whichever_fails_first() {
    let limits = SinkLimits::default().records(1).lane_requests(3);
    let (producer, mut server) = open(limits, |builder| builder).await;
    producer
        .feed(&mut records(&["a", "b", "c", "d"]))
        .await
        .unwrap();
    let a = server.expect(&["a"]).await;
    let b = server.expect(&["b"]).await;
    for request in [b, a, server.expect(&["c"]).await] {
        assert!(waits(server.0.recv()).await);
        request.answer(&[Outcome::Failed(outage())]);
    }
    for value in ["a", "b", "c", "d"] {
        server.expect(&[value]).await.store();
    }
}

#[tokio::test(start_paused = true)]
async fn an_unanswered_request_is_retried_until_the_deadline() {
    let limits = SinkLimits::default().timeout(ms(1000));
    let (producer, mut server) = open(limits, |builder| builder.retry_deadline(ms(20_000))).await;
    producer.send(Record::new("a")).await.unwrap();
    let _unanswered = server.expect(&["a"]).await;
    server.expect(&["a"]).await.store();
    producer.flush().await.unwrap();
    producer.send(Record::new("b")).await.unwrap();
    let message = "gave up after the retry deadline of 20s: manual didn't answer a write in 1s";
    assert_eq!(producer.flush().await.unwrap_err().to_string(), message);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_the_rate_limit_refuses_with_nothing_in_flight_completes_later() {
    let (producer, mut server) = open(SinkLimits::default(), |builder| builder).await;
    let receipt = producer.send_with_receipt(Record::new("a")).await.unwrap();
    server.expect(&["a"]).await.answer(&[Outcome::Unsent]);
    server.expect(&["a"]).await.store();
    receipt.await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_send_is_not_queued_and_the_count_stays_right() {
    let (producer, mut server) =
        open(SinkLimits::default(), |builder| builder.queue_limit(1)).await;
    producer.send(Record::new("a")).await.unwrap();
    assert!(waits(producer.send(Record::new("cancelled"))).await);
    server.expect(&["a"]).await.store();
    producer.send(Record::new("b")).await.unwrap();
    assert_eq!(producer.outstanding(), 1);
    server.expect(&["b"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_record_over_the_byte_limits_goes_alone() {
    let limits = SinkLimits::default().bytes(ByteSize(3));
    let (producer, mut server) = open(limits, |builder| builder.queue_bytes(ByteSize(4))).await;
    let mut rest = records(&["a", "far too long", "b"]);
    assert!(waits(producer.feed(&mut rest)).await);
    assert_eq!(rest.len(), 1);
    server.expect(&["a"]).await.store();
    server.expect(&["far too long"]).await.store();
    producer.feed(&mut rest).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn records_linger_for_a_batch_until_a_flush() {
    let (producer, mut server) =
        open(SinkLimits::default().linger(ms(8000)), |builder| builder).await;
    let started = tokio::time::Instant::now();
    producer.send(Record::new("a")).await.unwrap();
    assert!(waits(server.0.recv()).await);
    producer.send(Record::new("b")).await.unwrap();
    server.expect(&["a", "b"]).await.store();
    producer.send(Record::new("c")).await.unwrap();
    let (flushed, ()) = tokio::join!(producer.flush(), async {
        server.expect(&["c"]).await.store()
    });
    assert_eq!((flushed.is_ok(), started.elapsed()), (true, ms(8000)));
}

#[tokio::test(start_paused = true)]
async fn a_stuck_lane_does_not_hold_the_others() {
    let (producer, mut server) = open(SinkLimits::default(), |builder| builder).await;
    producer
        .send(Record::new("stuck").with_key("x"))
        .await
        .unwrap();
    let _stuck = server.expect(&["stuck"]).await;
    let receipt = producer
        .send_with_receipt(Record::new("free").with_key("y"))
        .await;
    server.expect(&["free"]).await.store();
    assert!(!waits(receipt.unwrap()).await);
}

#[tokio::test(start_paused = true)]
async fn a_panicking_or_miscounting_sink_fails_the_producer() {
    type Fault = fn(Request);
    let faults: [(Fault, &str); 2] = [
        (drop, "the sink panicked: the sink has a bug"),
        (
            |request| request.answer(&[]),
            "the sink gave 0 outcomes for 1 records",
        ),
    ];
    for (fault, cause) in faults {
        let (producer, mut server) = open(SinkLimits::default(), |builder| builder).await;
        producer.send(Record::new("a")).await.unwrap();
        fault(server.expect(&["a"]).await);
        let error = producer.flush().await.unwrap_err();
        assert!(error.to_string().starts_with(cause), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn closing_refuses_every_clone_and_dropping_stops_the_work() {
    let (producer, _server) = open(SinkLimits::default(), |builder| builder).await;
    producer.clone().close().await.unwrap();
    assert_eq!(
        producer.send(Record::new("a")).await.unwrap_err().kind(),
        ErrorKind::Closed
    );

    let (producer, mut server) = open(SinkLimits::default(), |builder| builder).await;
    let receipt = producer.send_with_receipt(Record::new("a")).await.unwrap();
    let mut request = server.expect(&["a"]).await;
    drop(producer);
    assert_eq!(receipt.await.unwrap_err().kind(), ErrorKind::Closed);
    assert!(!waits(request.1.closed()).await);
}

mockall::mock! {
    Client {}

    #[async_trait]
    impl SinkClient for Client {
        async fn send(&self, lane: Lane, records: &[Record]) -> Result<Vec<Outcome>>;
        async fn restore(&self, state: Option<Vec<u8>>) -> Result<()>;
        async fn snapshot(&self) -> Result<Vec<u8>>;
        async fn sync(&self) -> Result<()>;
    }
}

struct Mocked(Mutex<Option<MockClient>>);

#[async_trait]
impl Sink for Mocked {
    fn kind(&self) -> &'static str {
        "mock"
    }

    async fn connect(&self) -> Result<Box<dyn SinkClient>> {
        Ok(Box::new(self.0.lock().unwrap().take().unwrap()))
    }
}

#[tokio::test]
async fn a_sink_is_restored_then_sent_to_then_snapshotted_then_synced() {
    let mut client = MockClient::new();
    let mut order = mockall::Sequence::new();
    let restore = client
        .expect_restore()
        .withf(|state| state.as_deref() == Some(b"old"));
    restore.once().in_sequence(&mut order).returning(|_| Ok(()));
    let send = client.expect_send().once().in_sequence(&mut order);
    send.returning(|_, _| Ok(vec![Outcome::Stored]));
    let snapshot = client.expect_snapshot().once().in_sequence(&mut order);
    snapshot.returning(|| Ok(b"new".to_vec()));
    let sync = client.expect_sync().once().in_sequence(&mut order);
    sync.returning(|| Err(outage()));
    let builder = Producer::builder(Mocked(Mutex::new(Some(client))));
    let producer = builder.restore("old").open().await.unwrap();
    producer.send(Record::new("a")).await.unwrap();
    assert_eq!(producer.prepare().await.unwrap(), b"new");
    assert_eq!(
        producer.close().await.unwrap_err().kind(),
        ErrorKind::Unavailable
    );
}

#[tokio::test(start_paused = true)]
async fn a_sinks_own_queue_limit_applies_unless_the_user_sets_one() {
    for (set, expected) in [(None, 2), (Some(3), 3)] {
        let (requests, _unanswered) = mpsc::unbounded_channel();
        let builder = Producer::builder(Manual(requests, SinkLimits::default().queue_limit(2)));
        let builder = set.into_iter().fold(builder, ProducerBuilder::queue_limit);
        let producer = builder.open().await.unwrap();
        let mut records = VecDeque::from(vec![Record::new("a"); 5]);
        let fed = tokio::time::timeout(ms(500), producer.feed(&mut records)).await;
        assert_eq!((fed.is_err(), producer.outstanding()), (true, expected));
    }
}
