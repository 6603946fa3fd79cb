//! What a shared job can't have. Each is refused before the job joins its group.

use std::time::Duration;

use connector_base::{
    ErrorKind, Pipeline, Record, Result, Sharing, Stop, Watermarks, async_trait,
    sink::{Lane, Outcome, Publisher, Sink, SinkClient},
    source::HybridSource,
};
use connector_file::{FileSink, FileSource};
use connector_testing::{MemoryStream, in_time};

use super::{GROUP, Rig};
use crate::pipeline::sinks::Transactional;

async fn assert_refused(rig: &Rig, pipeline: Pipeline, sink: impl Sink, words: &[&str]) {
    let error = in_time("a refusal", pipeline.run(sink)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config, "{error:#}");
    for word in words {
        assert!(error.to_string().contains(word), "{error:#}");
    }
    assert_eq!(rig.hooks(""), [""; 0]);
    assert_eq!(rig.group.position(0), None);
}

fn shared(rig: &Rig) -> Pipeline {
    rig.pipeline("a", rig.input.source().stop(Stop::Latest))
}

#[tokio::test(start_paused = true)]
async fn a_step_with_state_is_refused_and_steps_with_none_run() {
    let rig = Rig::new(1, 5);
    let stateful = shared(&rig).stateful("count", |_: &mut u64, record| Ok([record]));
    let words = ["\"count\"", "standby", "timely"];
    assert_refused(&rig, stateful, rig.sink(), &words).await;
    let keyed = shared(&rig).key_by(|record| record.size());
    let keyed = keyed.process("count", |_, _| Ok(()));
    assert_refused(&rig, keyed, rig.sink(), &words).await;

    let other = MemoryStream::new(1);
    let stateless = shared(&rig)
        .output("other", other.sink())
        .map_async(2, |record| async move { Ok(record) })
        .divert("other", |record| super::number(record) == 4);
    assert!(stateless.run(rig.sink()).await.unwrap().is_finished());
    assert_eq!(rig.output(), [0, 1, 2, 3]);
    assert_eq!(other.records()[0].len(), 1);
}

#[tokio::test(start_paused = true)]
async fn checkpoints_and_a_second_source_are_refused() {
    let rig = Rig::new(1, 5);
    let folder = tempfile::tempdir().unwrap();
    let checkpointed = shared(&rig).checkpoint(folder.path(), Duration::from_secs(1));
    assert_refused(&rig, checkpointed, rig.sink(), &["`checkpoint`"]).await;
    let two = shared(&rig).source("other", rig.input.source(), Watermarks::monotonic());
    assert_refused(&rig, two, rig.sink(), &["one source", "standby"]).await;
}

#[tokio::test]
async fn a_source_with_no_group_is_pointed_to_standby() {
    let rig = Rig::new(1, 5);
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("lines"), "a\n").unwrap();
    let files = Pipeline::new(FileSource::new(folder.path())).share(GROUP);
    assert_refused(&rig, files, rig.sink(), &["no server", "standby"]).await;

    let live = rig.input.source();
    let archive = rig.input.source().stop(Stop::Latest);
    let hybrid = HybridSource::new(archive, live.clone(), move |_, _| Ok(live.clone()));
    let hybrid = Pipeline::new(hybrid).share(GROUP);
    assert_refused(&rig, hybrid, rig.sink(), &["no server", "standby"]).await;
}

#[tokio::test(start_paused = true)]
async fn wrong_names_and_intervals_are_refused() {
    let rig = Rig::new(1, 5);
    let cases = [
        (Sharing::new(" "), "name of a group"),
        (Sharing::new(GROUP).member("a b"), "can't name a member"),
        (Sharing::new(GROUP).member(""), "can't name a member"),
        (Sharing::new(GROUP).interval(Duration::ZERO), "`interval`"),
        (Sharing::new(GROUP).interval(Duration::MAX), "`interval`"),
    ];
    for (sharing, words) in cases {
        assert_refused(&rig, shared(&rig).share(sharing), rig.sink(), &[words]).await;
    }
    let longest = Sharing::new(GROUP).interval(Duration::from_secs(3600));
    shared(&rig).share(longest).run(rig.sink()).await.unwrap();
    rig.assert_each_record_once();
}

/// It would show its records only at a checkpoint.
struct Publishing;

#[async_trait]
impl Sink for Publishing {
    fn kind(&self) -> &'static str {
        "publishing"
    }

    async fn connect(&self) -> Result<Box<dyn SinkClient>> {
        Ok(Box::new(Self))
    }
}

#[async_trait]
impl SinkClient for Publishing {
    async fn send(&self, _: Lane, records: &[Record]) -> Result<Vec<Outcome>> {
        Ok(vec![Outcome::Stored; records.len()])
    }

    fn publisher(&self) -> Option<&dyn Publisher> {
        Some(self)
    }
}

#[async_trait]
impl Publisher for Publishing {
    async fn publish(&self, _: &[u8]) -> Result<()> {
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn a_sink_that_depends_on_checkpoints_is_refused_as_any_output() {
    let rig = Rig::new(1, 5);
    assert_refused(&rig, shared(&rig), Publishing, &["would lose records"]).await;
    let beside = shared(&rig).output("archive", Publishing);
    assert_refused(&rig, beside, rig.sink(), &["would lose records"]).await;
    let words = ["exactly once", "standby"];
    assert_refused(&rig, shared(&rig), Transactional::default(), &words).await;
}

#[tokio::test]
async fn a_file_that_an_earlier_run_wrote_is_never_cut_back() {
    let rig = Rig::new(1, 3);
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out");
    shared(&rig).run(FileSink::new(&path)).await.unwrap();
    rig.append(0, 3..5);
    let error = shared(&rig).run(FileSink::new(&path)).await.unwrap_err();
    assert!(error.to_string().contains("already exists"), "{error}");
    assert_eq!(std::fs::read_to_string(&path).unwrap(), "0\n1\n2\n");
    assert_eq!(rig.group.position(0), Some(3));
}
