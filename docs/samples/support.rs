//! Runs a sample as its reader would, and looks at what it wrote.

#[allow(dead_code, reason = "the Kafka connector's tests use the rest")]
#[path = "../../connector-kafka/tests/it/support/topic.rs"]
mod topic;

use std::process::Command;
use std::{env, fmt, thread};

use connector_base::{Record, Result, SourceReader, Stop, Watermarks, source::AnySource};
use connector_testing::{Kafka, MemorySource, MemoryStream, eventually, in_time};
pub(crate) use topic::{Topic, client};

/// It is set in the process that runs the body of a test.
const CHILD: &str = "CONNECTOR_TEST_SAMPLE";

/// Runs `body` in an empty folder, for a sample that names files, reads the environment or takes a
/// signal. Those belong to a process, so this starts the calling test again in one of its own.
///
/// `variables` must lead to each shared server that `body` uses, or it would start another.
pub(crate) fn in_own_process(variables: &[(&str, &str)], body: impl Future<Output = ()>) {
    if env::var_os(CHILD).is_some() {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        runtime.block_on(in_time("the sample", body));
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new(env::current_exe().unwrap());
    // The harness names each test's thread after the test.
    command.args(["--exact", thread::current().name().unwrap(), "--nocapture"]);
    for (name, _) in env::vars_os() {
        if name.to_string_lossy().starts_with("AWS_") {
            command.env_remove(name);
        }
    }
    command.env("AWS_EC2_METADATA_DISABLED", "true");
    command.env(CHILD, "1").envs(variables.iter().copied());
    let output = command.current_dir(&folder).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(printed.contains("ok. 1 passed"), "{printed}{errors}");
}

/// The variable that leads to the shared Kafka.
pub(crate) fn kafka_variable() -> (&'static str, &'static str) {
    (Kafka::VARIABLE, Kafka::shared().address())
}

/// Runs a job that follows its source, until `is_done` gives true.
pub(crate) async fn run_until<T: fmt::Debug>(
    job: impl Future<Output = Result<T>>,
    is_done: impl AsyncFnMut() -> bool,
) {
    tokio::select! {
        ended = job => panic!("the job has ended: {ended:?}"),
        () = eventually("the job's output", is_done) => {}
    }
}

/// A source that ends after these records.
pub(crate) fn source_of(records: impl IntoIterator<Item = Record>) -> MemorySource {
    let stream = MemoryStream::new(1);
    stream.append(0, records);
    stream.source().stop(Stop::Latest)
}

pub(crate) async fn open(source: impl Into<AnySource>, watermarks: Watermarks) -> SourceReader {
    let settings = SourceReader::builder().source("input", source, watermarks);
    settings.open().await.unwrap()
}

/// The values of a source that ends.
pub(crate) async fn read(source: impl Into<AnySource>, watermarks: Watermarks) -> Vec<String> {
    let mut reader = open(source, watermarks).await;
    let mut records = Vec::new();
    while let Some(batch) = in_time("a batch", reader.next()).await.unwrap() {
        records.extend(batch.into_records());
    }
    reader.close().await;
    values(&records)
}

pub(crate) fn values(records: &[Record]) -> Vec<String> {
    let text = |record: &Record| String::from_utf8_lossy(record.value().unwrap()).into_owned();
    records.iter().map(text).collect()
}
