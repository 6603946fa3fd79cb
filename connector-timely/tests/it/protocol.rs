//! A job follows the base's protocol: it checks before it claims, and its sinks take every step.

use std::{
    path::Path,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread::JoinHandle,
    time::Duration,
};

use connector_file::FileSink;
use connector_testing::{MemoryStream, eventually, eventually_blocking};
use connector_timely::{
    Context, Job, StatePart, Stream, Summary,
    base::{
        ErrorKind, Producer, Record, Result, SourceReader, Timestamp, Watermarks, async_trait,
        checkpoint::{self, CheckpointCoordinator, Checkpoints},
        sink::{Element, Lane, Outcome, Publisher, Sink, SinkClient, WatermarkWriter},
        source::ReaderBuilder,
    },
    timely::dataflow::operators::{Inspect, vec::Map},
};

use crate::support::{Count, Seen, aligned, at, bounded, cluster, dealt, millis, try_cluster};

fn settings(folder: &Path) -> Checkpoints {
    Checkpoints::new(folder, Duration::from_secs(600))
}

/// Runs a job on two workers, and gives the outcome on worker 0. `build` gets the worker's number.
fn run(
    job: impl Fn() -> Job + Send + Sync + 'static,
    build: impl Fn(usize, Stream<'_, Record>, &mut Context) -> Result<()> + Send + Sync + 'static,
) -> Result<Summary> {
    let mut outcomes = try_cluster(2, move |worker| {
        let index = worker.index();
        job().run(worker, |records, context| build(index, records, context))
    });
    outcomes.remove(0).expect("no panic")
}

fn watch(_worker: usize, records: Stream<'_, Record>, context: &mut Context) -> Result<()> {
    Seen::default().watch(records, context)
}

fn to_the_end(input: &MemoryStream, folder: &Path) -> impl Fn() -> Job + Send + Sync + use<> {
    let sources = bounded(input, Watermarks::monotonic());
    let settings = settings(folder);
    move || Job::new(sources.clone()).checkpoints(settings.clone())
}

#[test]
fn a_mistake_in_any_workers_sink_or_state_leaves_the_location_to_its_owner() {
    let folder = tempfile::tempdir().unwrap();
    let input = dealt(2, 4);
    let job = || to_the_end(&input, folder.path());
    let own = MemoryStream::new(1).named("own");
    let to_own = move |_, records: Stream<'_, Record>, context: &mut Context| {
        context.write("out", records, Producer::builder(own.sink()))
    };
    run(job(), to_own.clone()).unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let opening = CheckpointCoordinator::open(settings(folder.path()));
    let (mut owner, _) = runtime.block_on(opening).unwrap();

    let missing = folder.path().join("missing/out");
    let right = to_own.clone();
    let unreachable = run(job(), move |worker, records, context| match worker {
        0 => right(worker, records, context),
        _ => context.write("out", records, Producer::builder(FileSink::new(&missing))),
    });
    let redirected = run(job(), move |worker, records, context| {
        if worker == 0 {
            return to_own(worker, records, context);
        }
        let other = MemoryStream::new(1).named("other");
        context.write("out", records, Producer::builder(other.sink()))
    });
    let dropped = run(job(), watch);
    for (outcome, words) in [
        (unreachable, "missing"),
        (redirected, "allow_changed_destination"),
        (dropped, "allow_dropped_state"),
    ] {
        let error = outcome.unwrap_err();
        assert!(format!("{error:#}").contains(words), "{error:#}");
    }

    let pending = runtime.block_on(owner.trigger());
    let completed = runtime.block_on(owner.complete(pending));
    assert!(completed.expect("the owner is not fenced").is_some());
}

/// A job that stops, with no end of input, once `seen` has `count` records.
fn until(
    input: &MemoryStream,
    folder: &Path,
    seen: &Seen,
    count: usize,
) -> impl Fn() -> Job + Send + Sync + use<> {
    let sources: ReaderBuilder =
        SourceReader::builder().source("in", input.source(), Watermarks::monotonic());
    let settings = settings(folder);
    let seen = seen.clone();
    move || {
        Job::new(sources.clone())
            .checkpoints(settings.clone())
            .shutdown_on(seen.reaches(count))
    }
}

#[test]
fn keyed_state_and_sinks_go_on_from_a_checkpoint_that_is_stored_during_the_start() {
    let folder = tempfile::tempdir().unwrap();
    let input = MemoryStream::new(2);
    // The location has a checkpoint, so the dataflow is built before the claim.
    run(until(&input, folder.path(), &Seen::default(), 0), watch).unwrap();
    input.append(0, [at(0), at(2)]);
    input.append(1, [at(1), at(3)]);
    let counts = Arc::new(Mutex::new(Vec::new()));
    let emitted = counts.clone();
    let published = Rolling::default();
    let sink = published.clone();
    let build = move |worker, records: Stream<'_, Record>, context: &mut Context| {
        let emitted = emitted.clone();
        let counted = context.keyed("count", records.clone().map(|_| (0, ())), Count)?;
        context.probe(counted.inspect(move |count| emitted.lock().unwrap().push(*count)));
        context.write("out", records, Producer::builder(sink.of_worker(worker)))
    };

    let seen = Seen::default();
    let rival = until(&input, folder.path(), &seen, 4);
    let rival = Mutex::new(Some(rival));
    let late_input = input.clone();
    run(
        to_the_end(&input, folder.path()),
        move |worker, records, context| {
            // Another copy runs and stops between this one's look at the location and its claim.
            if let Some(rival) = rival.lock().unwrap().take() {
                let build = build.clone();
                let seen = seen.clone();
                run(rival, move |worker, records, context| {
                    seen.watch(records.clone(), context)?;
                    build(worker, records, context)
                })?;
                late_input.append(0, [at(4)]);
            }
            build(worker, records, context)
        },
    )
    .unwrap();
    assert_eq!(*counts.lock().unwrap(), [(0, 5)]);
    assert_eq!(published.published(), [0, 1, 2, 3, 4]);
}

/// Adds an operator whose state is a part for each record, and gives the number of restored parts.
/// It ignores epochs, so a checkpoint is right only if no record comes while it is cut.
fn remember(records: Stream<'_, Record>, context: &mut Context) -> Result<usize> {
    let hook = context.hook("own")?;
    let mut parts = hook.take_restored();
    let restored = parts.len();
    hook.save(u64::MAX, parts.clone());
    context.probe(records.inspect(move |_| {
        parts.push(StatePart::new(0, "record"));
        hook.save(u64::MAX, parts.clone());
    }));
    Ok(restored)
}

/// A job with [`remember`] that takes checkpoints all the time, until it is fenced.
struct RunningCopy {
    seen: Seen,
    checkpoints: Arc<AtomicUsize>,
    thread: JoinHandle<Result<Summary>>,
}

impl RunningCopy {
    fn start(input: &MemoryStream, folder: &Path) -> Self {
        let sources = SourceReader::builder().source("in", input.source(), Watermarks::monotonic());
        let checkpoints = Arc::new(AtomicUsize::new(0));
        let completed = checkpoints.clone();
        let settings = Checkpoints::new(folder, Duration::from_millis(10)).on_complete(move |_| {
            completed.fetch_add(1, SeqCst);
        });
        let job = move || Job::new(sources.clone()).checkpoints(settings.clone());
        let seen = Seen::default();
        let watched = seen.clone();
        let thread = std::thread::spawn(move || {
            run(job, move |_, records, context| {
                remember(records.clone(), context)?;
                watched.watch(records, context)
            })
        });
        Self {
            seen,
            checkpoints,
            thread,
        }
    }

    /// Waits until it has a checkpoint that covers `count` records, or has stopped.
    fn store(&self, count: usize) {
        eventually_blocking("the records", || {
            self.thread.is_finished() || self.seen.sorted().len() == count
        });
        // The next checkpoint to complete may have been cut before the last record.
        let enough = self.checkpoints.load(SeqCst) + 2;
        eventually_blocking("a checkpoint", || {
            self.thread.is_finished() || self.checkpoints.load(SeqCst) >= enough
        });
    }
}

#[test]
fn a_job_with_an_operator_of_its_own_takes_over_from_a_copy_that_is_changing_its_state() {
    for stored in [0, 4] {
        let folder = tempfile::tempdir().unwrap();
        let input = dealt(1, stored as i64);
        let old = Arc::new(RunningCopy::start(&input, folder.path()));
        old.store(stored);

        let seen = Seen::default();
        let job = until(&input, folder.path(), &seen, 1);
        let running = old.clone();
        let watched = seen.clone();
        run(job, move |worker, records, context| {
            let restored = remember(records.clone(), context)?;
            if worker == 0 {
                assert_eq!(restored, stored);
                input.append(0, [at(100)]);
                running.store(stored + 1);
            }
            watched.watch(records, context)
        })
        .unwrap();
        assert_eq!(seen.sorted(), [100]);

        let old = Arc::into_inner(old).expect("the new job has ended");
        let error = old.thread.join().unwrap().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Fenced, "{error:#}");
    }
}

#[test]
fn an_operator_of_ones_own_may_be_removed_only_while_it_has_no_state() {
    let folder = tempfile::tempdir().unwrap();
    let input = MemoryStream::new(1);
    let stop_after = |count, has_operator| {
        let seen = Seen::default();
        let job = until(&input, folder.path(), &seen, count);
        run(job, move |_, records, context| {
            if has_operator {
                remember(records.clone(), context)?;
            }
            seen.watch(records, context)
        })
    };
    stop_after(0, true).unwrap();
    stop_after(0, false).unwrap();

    input.append(0, [at(0)]);
    stop_after(1, true).unwrap();
    let error = stop_after(0, false).unwrap_err();
    assert!(error.to_string().contains("operator/own"), "{error}");
}

#[test]
fn an_operator_of_ones_own_never_runs_on_state_that_changed_during_the_start() {
    fn save(parts: usize, records: Stream<'_, Record>, context: &mut Context) -> Result<()> {
        let hook = context.hook("own")?;
        hook.take_restored();
        hook.save(u64::MAX, vec![StatePart::new(0, "state"); parts]);
        Seen::default().watch(records, context)
    }
    for (rivals_parts, is_refused) in [(0, false), (1, true)] {
        let folder = tempfile::tempdir().unwrap();
        let input = dealt(2, 4);
        let job = || to_the_end(&input, folder.path());
        // Two copies add the operator at once, so the last checkpoint tells neither of it.
        run(job(), watch).unwrap();
        let rival = Mutex::new(Some(job()));
        let outcome = run(job(), move |_, records, context| {
            if let Some(rival) = rival.lock().unwrap().take() {
                run(rival, move |_, records, context| {
                    save(rivals_parts, records, context)
                })?;
            }
            save(1, records, context)
        });
        if is_refused {
            let error = outcome.unwrap_err();
            assert!(
                error.to_string().contains("start this one again"),
                "{error}"
            );
            run(job(), |_, records, context| save(1, records, context)).unwrap();
        } else {
            outcome.unwrap();
        }
    }
}

#[derive(Default)]
struct Files {
    written: Vec<i64>,
    /// How many of those readers can see.
    published: usize,
    watermarks: Vec<i64>,
    /// How far it was told that all workers had published.
    published_by_all: Vec<i64>,
}

/// A sink for each of two workers, which publishes at a commit and asks for watermarks.
#[derive(Clone, Default)]
struct Rolling([Arc<Mutex<Files>>; 2]);

impl Rolling {
    fn of_worker(&self, worker: usize) -> WorkerFiles {
        WorkerFiles(self.0[worker].clone(), self.clone())
    }

    fn published(&self) -> Vec<i64> {
        let mut all = Vec::new();
        for files in &self.0 {
            let files = files.lock().unwrap();
            all.extend(&files.written[..files.published]);
        }
        all.sort_unstable();
        all
    }
}

/// One worker's files, and all the workers'.
#[derive(Clone)]
struct WorkerFiles(Arc<Mutex<Files>>, Rolling);

#[async_trait]
impl Sink for WorkerFiles {
    fn kind(&self) -> &'static str {
        "rolling"
    }

    async fn connect(&self) -> Result<Box<dyn SinkClient>> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl SinkClient for WorkerFiles {
    async fn send(&self, _: Lane, _: &[Record]) -> Result<Vec<Outcome>> {
        panic!("its records come with the watermarks");
    }

    async fn restore(&self, state: Option<Vec<u8>>) -> Result<()> {
        let count = state.map_or(0, |state| serde_json::from_slice(&state).unwrap());
        let mut files = self.0.lock().unwrap();
        assert!(
            count >= files.published,
            "a restore went behind what is published"
        );
        files.written.truncate(count);
        files.watermarks.clear();
        Ok(())
    }

    async fn snapshot(&self) -> Result<Vec<u8>> {
        Ok(serde_json::to_vec(&self.0.lock().unwrap().written.len())?)
    }

    fn publisher(&self) -> Option<&dyn Publisher> {
        Some(self)
    }

    fn watermark_writer(&self) -> Option<&dyn WatermarkWriter> {
        Some(self)
    }
}

#[async_trait]
impl Publisher for WorkerFiles {
    async fn publish(&self, state: &[u8]) -> Result<()> {
        // The second worker is the slower, so that the first would be told too soon if it could be.
        if Arc::ptr_eq(&self.0, &self.1.0[1]) {
            tokio::time::sleep(Duration::from_millis(30)).await;
        }
        self.0.lock().unwrap().published = serde_json::from_slice(state)?;
        Ok(())
    }

    fn peers_have_published(&self, watermark: Timestamp) {
        let watermark = watermark.as_millis();
        let published = self.1.published();
        let missing = (0..=watermark).find(|time| !published.contains(time));
        assert_eq!(missing, None, "told of {watermark}");
        self.0.lock().unwrap().published_by_all.push(watermark);
    }
}

#[async_trait]
impl WatermarkWriter for WorkerFiles {
    async fn write(&self, elements: &[Element<'_>]) -> Result<Vec<Outcome>> {
        let mut files = self.0.lock().unwrap();
        for element in elements {
            let last = files.watermarks.last().copied();
            match element {
                Element::Record(record) => {
                    assert!(Some(millis(record)) > last, "a watermark overtook a record");
                    files.written.push(millis(record));
                }
                Element::Watermark(time) => {
                    assert!(Some(time.as_millis()) > last, "watermarks rise");
                    files.watermarks.push(time.as_millis());
                }
            }
        }
        Ok(vec![Outcome::Stored; elements.len()])
    }
}

#[test]
fn sinks_get_watermarks_and_publish_and_no_restore_falls_back_behind_that() {
    let folder = tempfile::tempdir().unwrap();
    let rolling = Rolling::default();
    let sources = bounded(&dealt(2, 500), aligned(10));
    let copy = || {
        let sources = sources.clone();
        let settings = settings(folder.path());
        let rolling = rolling.clone();
        let job = move || Job::new(sources.clone()).checkpoints(settings.clone());
        run(job, move |worker, records, context| {
            context.write("out", records, Producer::builder(rolling.of_worker(worker)))
        })
    };
    copy().unwrap();
    assert_eq!(rolling.published(), Vec::from_iter(0..500));
    for files in &rolling.0 {
        let files = files.lock().unwrap();
        assert!(files.watermarks.len() > 2, "{:?}", files.watermarks);
        assert_eq!(files.watermarks.last(), Some(&498));
        assert_eq!(files.published_by_all.last(), Some(&498));
    }

    let runtime = tokio::runtime::Runtime::new().unwrap();
    let stored = runtime.block_on(checkpoint::list(folder.path())).unwrap();
    std::fs::write(stored.last().unwrap().pointer().unwrap(), "torn").unwrap();
    let error = copy().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::CorruptState, "{error:#}");
    assert!(error.to_string().contains("published"), "{error:#}");
}

#[test]
fn a_sink_hears_how_far_all_workers_have_published_and_never_too_soon() {
    let folder = tempfile::tempdir().unwrap();
    let rolling = Rolling::default();
    let input = dealt(2, 0);
    let sources = SourceReader::builder().source("in", input.source(), aligned(10));
    let settings = Checkpoints::new(folder.path(), Duration::from_millis(1));
    cluster(2, move |worker| {
        let mut job = Job::new(sources.clone()).checkpoints(settings.clone());
        let sink = rolling.of_worker(worker.index());
        if worker.index() == 0 {
            let input = input.clone();
            let files = sink.0.clone();
            let mut times = 0..;
            job = job.shutdown_on(eventually("ten reports", async move || {
                for split in 0..2 {
                    input.append(split, times.next().map(at));
                }
                files.lock().unwrap().published_by_all.len() >= 10
            }));
        }
        job.run(worker, |records, context| {
            context.write("out", records, Producer::builder(sink))
        })
    });
}
