//! A pipeline's metrics, probes and signals, seen from outside.
//!
//! The tests share the process's recorder, so each gives its source and sink names of their own.

use std::{
    io::Read,
    net::{TcpListener, TcpStream},
    process::Command,
    sync::mpsc,
    thread::{self, JoinHandle},
    time::Duration,
};

use connector_base::{
    Error, ErrorKind, Pipeline, Record, Result, SourceReader, Timestamp, Watermarks, async_trait,
    checkpoint::JobEnd,
    pipeline::{PipelineHandle, Summary},
    service::Service,
    sink::{Lane, Outcome, Sink, SinkClient},
};
use connector_testing::{MemoryStream, PATIENCE, Scraper, eventually_blocking};
use tokio::sync::watch;

const STUCK_AFTER: Duration = Duration::from_secs(2);

/// A sink that stores nothing until it is opened.
#[derive(Clone, Default)]
struct Valve(watch::Sender<bool>);

impl Valve {
    fn open(&self) {
        self.0.send_replace(true);
    }

    async fn opened(&self) {
        self.0.subscribe().wait_for(|open| *open).await.unwrap();
    }
}

#[async_trait]
impl Sink for Valve {
    fn kind(&self) -> &'static str {
        "valve"
    }

    async fn connect(&self) -> Result<Box<dyn SinkClient>> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl SinkClient for Valve {
    async fn send(&self, _: Lane, records: &[Record]) -> Result<Vec<Outcome>> {
        self.opened().await;
        Ok(vec![Outcome::Stored; records.len()])
    }
}

/// A pipeline on a runtime of one thread.
struct Job {
    handle: PipelineHandle,
    thread: JoinHandle<Result<Summary>>,
}

impl Job {
    fn start(pipeline: Pipeline, sink: impl Sink) -> Self {
        let handle = pipeline.handle();
        let thread = thread::spawn(move || runtime().block_on(pipeline.run(sink)));
        Self { handle, thread }
    }

    fn ask_to_stop(&self) {
        runtime().block_on(self.handle.shutdown()).unwrap();
    }

    fn end(self) -> Result<Summary> {
        eventually_blocking("the job's end", || self.thread.is_finished());
        self.thread.join().unwrap()
    }
}

fn runtime() -> tokio::runtime::Runtime {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().build().unwrap()
}

fn serve() -> (Service, Scraper) {
    let scraper = Scraper::reserve();
    let builder = Service::builder(scraper.address()).stuck_after(STUCK_AFTER);
    (builder.logs(false).signals(false).start().unwrap(), scraper)
}

fn stream_of(count: usize) -> MemoryStream {
    let stream = MemoryStream::new(1);
    stream.append(0, vec![Record::new("x"); count]);
    stream
}

#[test]
fn one_call_serves_a_job_and_stops_it_with_a_checkpoint_at_sigterm() {
    let scraper = Scraper::reserve();
    let folder = tempfile::tempdir().unwrap();
    let input = stream_of(3);
    let output = MemoryStream::new(1);
    let pipeline = Pipeline::named("one-call", input.source())
        .checkpoint(folder.path(), Duration::from_secs(3600))
        .serve(scraper.address());
    let job = Job::start(pipeline, output.sink());
    assert_eq!(scraper.probes_when("running"), [200, 200]);
    scraper.wait_for("connector_records_in_total", "one-call", |n| n == 3.0);
    scraper.wait_for("connector_checkpoint_age_seconds", "", |age| age >= 2.0);

    let kill = format!("kill -TERM {}", std::process::id());
    let status = Command::new("sh").args(["-c", &kill]).status();
    assert!(status.unwrap().success());
    let summary = job.end().unwrap();
    assert_eq!(summary.end(), JobEnd::Suspended);
    assert_eq!(summary.checkpoints().completed(), 2);
    assert_eq!(output.records()[0].len(), 3);
    TcpListener::bind(scraper.address()).expect("the port is free again");
}

#[test]
fn a_wrong_or_taken_address_fails_the_run() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    for (address, kind, words) in [
        ("9464", ErrorKind::Config, "HOST:PORT"),
        (address.as_str(), ErrorKind::Io, "can't serve metrics at"),
    ] {
        let pipeline = Pipeline::new(stream_of(0).source()).serve(address);
        let error = Job::start(pipeline, Valve::default()).end().unwrap_err();
        assert_eq!(error.kind(), kind);
        assert!(error.to_string().contains(words), "{error}");
    }
    let hasty = Service::builder("127.0.0.1:0").stuck_after(Duration::from_secs(1));
    assert_eq!(hasty.start().unwrap_err().kind(), ErrorKind::Config);
}

#[test]
fn a_step_that_blocks_its_thread_is_stuck_until_it_returns() {
    let (service, scraper) = serve();
    assert_eq!(scraper.probes_when("starting"), [200, 503]);
    let (release, released) = mpsc::channel::<()>();
    let pipeline = Pipeline::named("blocking", stream_of(1).source())
        .service(&service)
        .filter(move |_| released.recv().is_ok());
    let job = Job::start(pipeline, MemoryStream::new(1).sink());
    assert_eq!(scraper.probes_when("stuck"), [503, 503]);
    scraper.wait_for("connector_job_state", "stuck", |value| value == 1.0);
    drop(release);
    assert_eq!(scraper.probes_when("running"), [200, 200]);
    job.ask_to_stop();
    job.end().unwrap();
    assert_eq!(scraper.probes_when("ended"), [200, 503]);
}

#[test]
fn an_async_step_that_does_not_return_is_stuck_and_an_error_is_a_failure() {
    let (service, scraper) = serve();
    let valve = Valve::default();
    let awaited = valve.clone();
    let pipeline = Pipeline::named("hanging", stream_of(1).source())
        .service(&service)
        .map_async(4, move |_| {
            let awaited = awaited.clone();
            async move {
                awaited.opened().await;
                Err::<Record, _>(Error::new(ErrorKind::Other, "no luck"))
            }
        });
    let job = Job::start(pipeline, MemoryStream::new(1).sink());
    assert_eq!(scraper.probes_when("stuck"), [503, 503]);
    valve.open();
    job.end().unwrap_err();
    assert_eq!(scraper.probes_when("failed"), [503, 503]);
}

#[test]
fn a_job_is_no_longer_stuck_when_its_async_step_returns_to_a_stalled_output() {
    let (service, scraper) = serve();
    let step = Valve::default();
    let awaited = step.clone();
    let pipeline = Pipeline::named("returning", stream_of(4).source())
        .service(&service)
        .producer(|producer| producer.queue_limit(1))
        .map_async(4, move |record| {
            let awaited = awaited.clone();
            async move {
                awaited.opened().await;
                Ok(record)
            }
        });
    let output = Valve::default();
    let job = Job::start(pipeline, output.clone());
    assert_eq!(scraper.probes_when("stuck"), [503, 503]);
    step.open();
    assert_eq!(scraper.probes_when("running"), [200, 200]);
    output.open();
    job.ask_to_stop();
    job.end().unwrap();
}

#[test]
fn a_job_behind_a_stalled_output_is_alive_and_its_metrics_name_that_output() {
    let (service, scraper) = serve();
    let valve = Valve::default();
    let slow = connector_base::Producer::builder(valve.clone()).queue_limit(1);
    let pipeline = Pipeline::named("stalled", stream_of(5000).source())
        .service(&service)
        .output_with("slow", slow)
        .map_async(4, |record| async { Ok(record) })
        .divert("slow", |_| true);
    let job = Job::start(pipeline, MemoryStream::new(1).sink());
    let slow = r#"connector="valve",sink="slow""#;
    scraper.wait_for("connector_backpressure_seconds_total", slow, |seconds| {
        seconds >= 3.0 * STUCK_AFTER.as_secs_f64()
    });
    assert_eq!(scraper.probes_when("running"), [200, 200]);
    assert_eq!(
        scraper.value("connector_outstanding_records", slow),
        Some(1.0)
    );

    job.ask_to_stop();
    assert_eq!(scraper.probes_when("stopping"), [200, 503]);
    valve.open();
    job.end().unwrap();
    let waited = scraper.value("connector_send_duration_seconds_sum", slow);
    assert!(waited >= Some(5.0), "{waited:?}");
}

#[test]
fn the_lag_of_a_reader_that_nobody_polls_is_exact_and_keeps_ageing() {
    let (_service, scraper) = serve();
    let stream = MemoryStream::new(1);
    let written = Timestamp::now() - Duration::from_secs(100);
    stream.append(0, vec![Record::new("x").with_timestamp(written); 5000]);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let builder = SourceReader::builder()
        .source("unpolled", stream.source(), Watermarks::monotonic())
        .batch_size(100);
    let mut reader = runtime.block_on(builder.open()).unwrap();
    while reader.status().records_in() == 0 {
        runtime.block_on(reader.next()).unwrap();
    }
    scraper.wait_for("connector_pending_records", "unpolled", |n| n == 4900.0);
    let first = scraper.value("connector_lag_seconds", "unpolled");
    scraper.wait_for("connector_lag_seconds", "unpolled", |lag| {
        lag >= first.unwrap_or(0.0).max(100.0) + 2.0
    });
    // A job that restores drops its reader, and is no less behind for that.
    drop(reader);
    let pending = scraper.value("connector_pending_records", "unpolled");
    assert_eq!(pending, Some(4900.0));
}

#[test]
fn a_split_that_has_gone_to_another_reader_shows_no_lag_here() {
    let (_service, scraper) = serve();
    let stream = MemoryStream::new(1);
    let written = Timestamp::now() - Duration::from_secs(100);
    stream.append(0, vec![Record::new("x").with_timestamp(written); 5000]);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _context = runtime.enter();
    let builder = SourceReader::builder()
        .source("revoked", stream.source(), Watermarks::monotonic())
        .batch_size(100);
    let mut reader = runtime.block_on(builder.clone().open_assigned()).unwrap();
    let mut enumerator = runtime.block_on(builder.open_enumerator()).unwrap();
    let changes = runtime.block_on(enumerator.next()).unwrap().unwrap();
    let split = &changes.assign[0];
    reader.assign(split.clone()).unwrap();
    while reader.status().records_in() == 0 {
        runtime.block_on(reader.next()).unwrap();
    }
    scraper.wait_for("connector_lag_seconds", "revoked", |lag| lag >= 100.0);
    scraper.wait_for("connector_pending_records", "revoked", |n| n == 4900.0);

    reader.revoke(split.id()).unwrap();
    scraper.wait_for("connector_lag_seconds", "revoked", |lag| lag == 0.0);
    scraper.wait_for("connector_pending_records", "revoked", |n| n == 0.0);
}

#[test]
fn silent_clients_and_wrong_requests_do_not_keep_a_probe_out() {
    let (_service, scraper) = serve();
    let connect = |_| TcpStream::connect(scraper.address()).unwrap();
    let mut silent: Vec<_> = (0..100).map(connect).collect();
    assert_eq!(scraper.get("/healthz?probe=1").unwrap().0, 200);
    // The oldest was closed to make room, and the newest still waits.
    silent[0].set_nonblocking(true).unwrap();
    assert_eq!(silent[0].read(&mut [0]).unwrap(), 0);
    silent[99].set_nonblocking(true).unwrap();
    assert!(silent[99].read(&mut [0]).is_err());

    let status = |request: &str| scraper.send(request).ok().map(|(status, _)| status);
    assert_eq!(status("GET /other HTTP/1.0\r\n\r\n"), Some(404));
    assert_eq!(status("DELETE /metrics HTTP/1.0\r\n\r\n"), Some(405));
    assert_eq!(status("HEAD /healthz HTTP/1.0\r\n\r\n"), Some(200));
    assert_eq!(status("hello\r\n\r\n"), Some(400));
    let with_header = |size| format!("GET /healthz HTTP/1.0\r\nA: {}\r\n\r\n", "a".repeat(size));
    assert_eq!(status(&with_header(8000)), Some(200));
    assert_ne!(status(&with_header(100_000)), Some(200));

    silent[99].set_nonblocking(false).unwrap();
    silent[99].set_read_timeout(Some(PATIENCE)).unwrap();
    assert_eq!(silent[99].read(&mut [0]).unwrap(), 0, "it has timed out");
}
