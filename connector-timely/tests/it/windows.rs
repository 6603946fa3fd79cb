//! Windows, joins, deduplication and the clock, which give the same results here as in a pipeline.

use std::{
    path::Path,
    sync::{Arc, Mutex},
    time::Duration,
};

use connector_testing::{MemoryStream, eventually};
use connector_timely::{
    Context, Job, Stream, Summary, Timed,
    base::{
        ByteSize, ErrorKind, Pipeline, Producer, Record, Result, SourceReader, Stop, Timestamp,
        Watermarks,
        checkpoint::{Checkpoints, Seek},
        source::SeekTarget,
        state::{IntervalJoin, Side, Window, Windows},
    },
    timely::dataflow::operators::{Inspect, vec::Map},
};

use crate::support::{aligned, at, bounded, dealt, millis, try_cluster};

const NEVER: Duration = Duration::from_secs(600);

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn timed(records: Stream<'_, Record>) -> Stream<'_, Timed<i64>> {
    records.map(|record| (millis(&record), record.timestamp()))
}

fn add(sum: &mut i64, number: &i64) {
    *sum += number;
}

fn line(window: Window<i64, i64>) -> String {
    let start = window.start().as_millis();
    format!("{start} {}: {}", window.key(), window.value())
}

/// The lines that a run has given, over all its workers.
#[derive(Clone, Default)]
struct Lines(Arc<Mutex<Vec<String>>>);

impl Lines {
    fn sorted(&self) -> Vec<String> {
        let mut lines = self.0.lock().unwrap().clone();
        lines.sort();
        lines
    }
}

type Build = for<'s> fn(Stream<'s, Timed<i64>>, &mut Context) -> Result<Stream<'s, String>>;

/// Runs `build` to the end of `input`, or if `until` is given, follows it until there are that many
/// lines. Gives the lines, sorted.
fn run(
    input: &MemoryStream,
    folder: &Path,
    workers: usize,
    until: Option<usize>,
    build: Build,
) -> Result<Vec<String>> {
    let sources = match until {
        Some(_) => SourceReader::builder().source("in", input.source(), aligned(50)),
        None => bounded(input, aligned(50)),
    };
    let checkpoints = Checkpoints::new(folder, NEVER);
    let lines = Lines::default();
    let shared = lines.clone();
    let outcomes = try_cluster(workers, move |worker| -> Result<Summary> {
        let mut job = Job::new(sources.clone()).checkpoints(checkpoints.clone());
        if let Some(count) = until {
            let lines = shared.clone();
            job = job.shutdown_on(eventually("the lines", async move || {
                lines.sorted().len() >= count
            }));
        }
        let lines = shared.clone();
        job.run(worker, |records, context| {
            let output = build(timed(records), context)?;
            context.probe(
                output.inspect(move |line: &String| lines.0.lock().unwrap().push(line.clone())),
            );
            Ok(())
        })
    });
    for outcome in outcomes {
        outcome.expect("no panic")?;
    }
    Ok(lines.sorted())
}

fn side(number: i64) -> Side<i64, i64> {
    match number % 3 {
        0 => Side::Right(number),
        _ => Side::Left(number),
    }
}

fn join_key((Side::Left(number) | Side::Right(number)): &Side<i64, i64>) -> i64 {
    number % 7
}

fn join() -> IntervalJoin<i64, i64> {
    IntervalJoin::new(ms(7), ms(14)).allowed_lateness(ms(30))
}

fn row((left, right): (Option<i64>, Option<i64>)) -> i64 {
    left.unwrap_or(0) + right.unwrap_or(0)
}

fn sessions() -> Windows<i64, i64> {
    Windows::sessions(ms(12), |sum: &mut i64, later| *sum += later).allowed_lateness(ms(5))
}

fn chained<'s>(
    numbers: Stream<'s, Timed<i64>>,
    context: &mut Context,
) -> Result<Stream<'s, String>> {
    let once = context
        .key_by(numbers, |number| *number)
        .deduplicate("repeats", ms(100))?;
    let sides = once.map(|(number, time)| (side(number), time));
    let rows = context.key_by(sides, join_key).outer_join("rows", join())?;
    let rows = rows.map(|(pair, time)| (row(pair), time));
    let visits = context
        .key_by(rows, |sum| sum % 11)
        .window("sessions", sessions(), add)?;
    let visits = visits.map(|(session, time)| (*session.value(), time));
    let sliding = Windows::sliding(ms(100), ms(40));
    let sums = context
        .key_by(visits, |sum| sum % 5)
        .window("sliding", sliding, add)?;
    Ok(sums.map(|(window, _)| line(window)))
}

fn chained_in_a_pipeline(input: &MemoryStream) -> Vec<String> {
    let output = MemoryStream::new(1);
    let run = Pipeline::new(input.source().stop(Stop::Latest))
        .watermarks(Watermarks::monotonic())
        .map(|record| millis(&record))
        .key_by(|number| *number)
        .deduplicate("repeats", ms(100))
        .map(side)
        .key_by(join_key)
        .outer_join("rows", join())
        .map(row)
        .key_by(|sum| sum % 11)
        .window("sessions", sessions(), add)
        .map(|session| *session.value())
        .key_by(|sum| sum % 5)
        .window("sliding", Windows::sliding(ms(100), ms(40)), add)
        .map(|window| Record::new(line(window)))
        .run(output.sink());
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.block_on(run).unwrap();
    let text = |record: &Record| String::from_utf8(record.value().unwrap().to_vec()).unwrap();
    let mut lines: Vec<_> = output.records()[0].iter().map(text).collect();
    lines.sort();
    lines
}

#[test]
fn a_chain_of_them_gives_a_pipelines_results_on_any_number_of_workers_and_across_restores() {
    // Each time comes twice or never, in an uneven pattern.
    let times = || (0..3000).filter(|time: &i64| time * time % 13 < 9);
    let input = MemoryStream::new(4);
    let first_half = MemoryStream::new(4);
    for split in 0..4 {
        let own = times().filter(move |time| time % 2 == split as i64 % 2);
        input.append(split, own.clone().map(at));
        first_half.append(split, own.take_while(|time| *time < 1500).map(at));
    }
    let expected = chained_in_a_pipeline(&input);
    assert!(expected.len() > 200, "{}", expected.len());

    for workers in [1, 3] {
        let folder = tempfile::tempdir().unwrap();
        assert_eq!(
            run(&input, folder.path(), workers, None, chained).unwrap(),
            expected
        );
    }

    let folder = tempfile::tempdir().unwrap();
    let mut lines = run(&first_half, folder.path(), 3, Some(50), chained).unwrap();
    lines.extend(run(&input, folder.path(), 2, None, chained).unwrap());
    lines.sort();
    // What is given between the last cut and the end of a run is given again.
    lines.dedup();
    assert_eq!(lines, expected);
}

fn tens<'s>(numbers: Stream<'s, Timed<i64>>, context: &mut Context) -> Result<Stream<'s, String>> {
    let windows = Windows::tumbling(ms(10)).drop_late();
    let sums = context
        .key_by(numbers, |number| number % 10)
        .window("sums", windows, add)?;
    Ok(sums.map(|(window, _)| line(window)))
}

#[test]
fn a_closed_window_stays_closed_after_a_restore_and_its_size_can_not_change() {
    let folder = tempfile::tempdir().unwrap();
    let input = dealt(1, 10);
    input.append(0, [at(25)]);
    assert_eq!(
        run(&input, folder.path(), 3, Some(10), tens).unwrap().len(),
        10
    );

    let resized = run(&input, folder.path(), 2, None, |numbers, context| {
        let keyed = context.key_by(numbers, |number| number % 10);
        let sums = keyed.window("sums", Windows::tumbling(ms(20)), add)?;
        Ok(sums.map(|(window, _)| line(window)))
    });
    let error = resized.unwrap_err();
    assert!(error.to_string().contains("windows of 10 ms"), "{error}");

    input.append(0, (0..10).chain([26]).map(at));
    assert_eq!(
        run(&input, folder.path(), 2, None, tens).unwrap(),
        ["20 5: 25", "20 6: 26"]
    );
}

#[test]
fn late_elements_reach_their_output_and_a_step_that_lacks_it_is_refused() {
    let run = |has_output: bool, late: MemoryStream| {
        let input = MemoryStream::new(1);
        input.append(0, [at(1), at(25)]);
        let sources = SourceReader::builder().source("in", input.source(), aligned(0));
        let mut outcomes = try_cluster(2, move |worker| {
            let watched = late.clone();
            let has_come = eventually("a late element", async move || {
                !watched.records()[0].is_empty()
            });
            let input = input.clone();
            Job::new(sources.clone())
                .shutdown_on(has_come)
                .run(worker, |records, context| {
                    let mut keyed = context.key_by(timed(records), |_| 0);
                    if has_output {
                        keyed = keyed.output("late", Producer::builder(late.sink()));
                    }
                    let sums =
                        keyed.window("sums", Windows::tumbling(ms(10)).late_to("late"), add)?;
                    context.probe(sums.inspect(move |_| input.append(0, [at(2)])));
                    Ok(())
                })
        });
        outcomes.remove(0).expect("no panic")
    };
    let late = MemoryStream::new(1);
    run(true, late.clone()).unwrap();
    assert_eq!(late.records()[0][0].json::<i64>().unwrap(), 2);
    let error = run(false, MemoryStream::new(1)).unwrap_err();
    assert!(error.to_string().contains("named \"late\""), "{error}");
}

fn reminders<'s>(
    numbers: Stream<'s, Timed<i64>>,
    context: &mut Context,
) -> Result<Stream<'s, String>> {
    let tags = context
        .key_by(numbers, |number| *number)
        .process_with_timers(
            "reminders",
            |_, context| {
                context.set_clock_timer(Timestamp::now() + ms(30), "soon")?;
                context.set_clock_timer(Timestamp::now() + ms(3_600_000), "later")
            },
            |_, context| {
                let tag: String = context.tag()?.unwrap();
                context.emit(tag);
                Ok(())
            },
        )?;
    Ok(tags.map(|(tag, _)| tag))
}

#[test]
fn a_timer_on_the_clock_wakes_a_quiet_worker_and_is_kept_by_a_shutdown() {
    let folder = tempfile::tempdir().unwrap();
    let input = dealt(1, 4);
    assert_eq!(
        run(&input, folder.path(), 2, Some(4), reminders).unwrap(),
        ["soon"; 4]
    );
    assert_eq!(
        run(&input, folder.path(), 3, None, reminders).unwrap(),
        ["later"; 4]
    );
}

#[test]
fn a_worker_whose_state_passes_the_cap_fails_the_job() {
    let folder = tempfile::tempdir().unwrap();
    let outcome = run(
        &dealt(1, 500),
        folder.path(),
        1,
        None,
        |numbers, context| {
            let keyed = context
                .key_by(numbers, |number| *number)
                .max_state(ByteSize::kib(4));
            let sums = keyed.window("sums", Windows::tumbling(ms(1000)), add)?;
            Ok(sums.map(|(window, _)| line(window)))
        },
    );
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::TooLarge);
}

#[tokio::test]
async fn closed_windows_are_computed_again_after_a_seek_that_resets_the_watermarks() {
    let folder = tempfile::tempdir().unwrap();
    let input = dealt(1, 10);
    input.append(0, [at(25)]);
    let first = run(&input, folder.path(), 3, Some(10), tens).unwrap();

    let seek = Seek::new(folder.path()).source("in", input.source());
    let seek = seek.split("0", SeekTarget::Position("0".to_owned()));
    seek.reset_watermarks(true).run().await.unwrap();
    let again = run(&input, folder.path(), 2, None, tens).unwrap();
    assert!(again.starts_with(&first), "{again:?}");
}
