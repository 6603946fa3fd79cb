//! A fault on one worker ends the job on all, with its cause.

use connector_file::FileSource;
use connector_kafka::KafkaSink;
use connector_testing::MemoryStream;
use connector_timely::{
    Context, Job, KeyedContext, KeyedOperator, Stream,
    base::{
        Error, ErrorKind, Producer, Record, Result, SourceReader, Watermarks, async_trait,
        sink::{Lane, Outcome, Sink, SinkClient},
        source::ReaderBuilder,
    },
    timely::dataflow::operators::{Inspect, vec::Map},
};

use crate::support::{Count, Seen, aligned, bounded, dealt, millis, try_cluster};

type Build = fn(Stream<'_, Record>, &mut Context) -> Result<()>;

fn watch(records: Stream<'_, Record>, context: &mut Context) -> Result<()> {
    Seen::default().watch(records, context)
}

#[track_caller]
fn fails_everywhere(sources: ReaderBuilder, build: Build, kind: ErrorKind, text: &str) {
    for outcome in try_cluster(3, move |worker| {
        Job::new(sources.clone()).run(worker, build)
    }) {
        let error = outcome.expect("no panic").unwrap_err();
        assert_eq!(error.kind(), kind, "{error:?}");
        assert!(format!("{error:#}").contains(text), "{error:?}");
    }
}

fn input() -> ReaderBuilder {
    bounded(&dealt(1, 100), aligned(0))
}

#[test]
fn a_missing_source() {
    let folder = tempfile::tempdir().unwrap();
    let source = FileSource::new(folder.path().join("absent"));
    let sources = SourceReader::builder().source("in", source, Watermarks::monotonic());
    fails_everywhere(sources, watch, ErrorKind::NotFound, "absent");
}

#[test]
fn a_record_with_no_readable_time() {
    let watermarks = aligned(0).event_time(|record| match millis(record) {
        50 => Err(Error::new(ErrorKind::InvalidData, "no time here")),
        _ => Ok(record.timestamp()),
    });
    let sources = bounded(&dealt(3, 100), watermarks);
    fails_everywhere(sources, watch, ErrorKind::InvalidData, "no time here");
}

struct Refusing;

#[async_trait]
impl Sink for Refusing {
    fn kind(&self) -> &'static str {
        "refusing"
    }

    async fn connect(&self) -> Result<Box<dyn SinkClient>> {
        Ok(Box::new(Self))
    }
}

#[async_trait]
impl SinkClient for Refusing {
    async fn send(&self, _: Lane, _: &[Record]) -> Result<Vec<Outcome>> {
        Err(Error::new(ErrorKind::Authentication, "not allowed"))
    }
}

#[test]
fn a_sink_that_fails_in_the_background() {
    let build: Build =
        |records, context| context.write("out", records, Producer::builder(Refusing));
    fails_everywhere(input(), build, ErrorKind::Authentication, "not allowed");
}

impl KeyedOperator for Refusing {
    type Key = ();
    type Value = ();
    type State = ();
    type Output = ();

    fn on_value(&mut self, (): (), _: &mut KeyedContext<'_, Self>) -> Result<()> {
        Err(Error::new(ErrorKind::InvalidData, "no"))
    }
}

#[test]
fn an_operator_that_fails() {
    let build: Build = |records, context| {
        let output = context.keyed("strict", records.map(|_| ((), ())), Refusing)?;
        context.probe(output);
        Ok(())
    };
    fails_everywhere(input(), build, ErrorKind::InvalidData, "\"strict\": no");
}

#[test]
fn a_transactional_sink() {
    let build: Build = |records, context| {
        // It is refused before anything connects.
        let sink = KafkaSink::new("127.0.0.1:1", "out").exactly_once("job");
        context.write("out", records, Producer::builder(sink))
    };
    fails_everywhere(input(), build, ErrorKind::Config, "is transactional");
}

#[test]
fn records_on_a_worker_with_no_producer() {
    let build: Build = |records, context| context.write("out", records, None);
    fails_everywhere(input(), build, ErrorKind::Config, "no producer");
}

#[test]
fn a_dataflow_with_no_output() {
    fails_everywhere(input(), |_, _| Ok(()), ErrorKind::Config, "no output");
}

#[test]
fn two_operators_of_one_name() {
    let build: Build = |records, context| {
        let counts = context.keyed("twin", records.map(|_| (0, ())), Count)?;
        context
            .keyed("twin", counts.map(|_| (0, ())), Count)
            .map(drop)
    };
    fails_everywhere(input(), build, ErrorKind::Config, "named \"twin\"");
}

#[test]
fn a_panic_on_one_worker_is_an_error_on_the_others() {
    let stream = MemoryStream::new(1);
    stream.append(0, [Record::new("a")]);
    let outcomes = try_cluster(3, move |worker| {
        Job::new(bounded(&stream, aligned(0))).run(worker, |records, context| {
            context.probe(records.inspect(|_| panic!("on purpose")));
            Ok(())
        })
    });
    let errors = outcomes.into_iter().flatten().map(Result::unwrap_err);
    let panicked = errors.map(|error| error.to_string().contains("it panicked"));
    assert_eq!(panicked.collect::<Vec<_>>(), [true, true]);
}
