//! Windows and joins in a pipeline: their settings, their outputs, and what a restore does to them.

use std::time::Duration;

use connector_base::{
    ErrorKind, Pipeline, Record, Result, Watermarks,
    checkpoint::Checkpoints,
    pipeline::Summary,
    state::{IntervalJoin, Side, Window, Windows},
};
use connector_testing::{MemorySource, MemoryStream, eventually};
use tempfile::tempdir;

use super::{
    host::{Host, at},
    *,
};
use crate::{
    checkpoint::{NEVER, Seen, assert_error, faults::Faulty},
    pipeline::{bounded, crashes::freeze, millis, number, numbered, sinks::Log, stream, text},
};

type Sums = Windows<i64, i64>;

fn add(sum: &mut i64, number: &i64) {
    *sum += number;
}

fn line<K: std::fmt::Debug>(window: Window<K, i64>) -> Record {
    let start = window.start().as_millis();
    let end = window.end().as_millis();
    Record::new(format!(
        "{start}..{end} {:?}: {}",
        window.key(),
        window.value()
    ))
}

/// Adds up all the numbers, which are their own event times.
fn sums(source: MemorySource, windows: Sums) -> Pipeline {
    Pipeline::new(source)
        .reader(|reader| reader.batch_size(1))
        .map(|record| number(&record))
        .key_by(|_| 0)
        .window("sums", windows, add)
        .map(line)
}

fn with_times(times: &[i64]) -> MemoryStream {
    let input = MemoryStream::new(1);
    for time in times {
        input.append(0, [Record::new(time.to_string()).with_timestamp(at(*time))]);
    }
    input
}

fn cause(record: &Record) -> String {
    let [header] = record.headers() else {
        panic!("{record:?} hasn't one header");
    };
    assert_eq!(header.key(), "connector.error");
    String::from_utf8(header.value().unwrap().to_vec()).unwrap()
}

#[tokio::test]
async fn a_late_element_fails_the_job_unless_it_is_sent_on_dropped_or_waited_for() {
    let input = with_times(&[1, 2, 15, 3, 16]);
    let tens = || Sums::tumbling(millis(10));
    let failed = sums(bounded(&input), tens()).run(Log::default()).await;
    assert_error(
        failed,
        ErrorKind::InvalidData,
        &["\"sums\"", "is late", "`late_to`"],
    );

    let sink = Log::default();
    let late = Log::default();
    let pipeline = sums(bounded(&input), tens().late_to("late")).output("late", late.clone());
    pipeline.run(sink.clone()).await.unwrap();
    assert_eq!(sink.texts(), ["0..10 0: 3", "10..20 0: 31"]);
    assert_eq!(sink.records()[0].timestamp(), Some(at(9)));
    assert_eq!(late.texts(), ["3"]);
    assert_eq!(late.records()[0].timestamp(), Some(at(3)));
    assert!(cause(&late.records()[0]).contains("is late"));

    let dropping = Log::default();
    sums(bounded(&input), tens().drop_late())
        .run(dropping.clone())
        .await
        .unwrap();
    assert_eq!(dropping.texts(), sink.texts());

    let waiting = Log::default();
    let patient = tens().allowed_lateness(millis(6));
    sums(bounded(&input), patient)
        .run(waiting.clone())
        .await
        .unwrap();
    assert_eq!(waiting.texts(), ["0..10 0: 6", "10..20 0: 31"]);
}

#[tokio::test]
async fn a_time_that_overflows_its_window_is_a_bad_record_and_the_nearest_one_is_not() {
    // The first and the last window of 10 ms that fit begin at `i64::MIN + 8` and `i64::MAX - 17`.
    let input = with_times(&[i64::MIN + 7, i64::MIN + 8, i64::MAX - 8, i64::MAX - 7]);
    input.append(0, [Record::new("5")]);
    let tens = || Sums::tumbling(millis(10));
    let failed = sums(bounded(&input), tens()).run(Log::default()).await;
    assert_error(failed, ErrorKind::InvalidData, &["overflows", "`bad_to`"]);

    let bad = Log::default();
    let pipeline = sums(bounded(&input), tens().bad_to("bad")).output("bad", bad.clone());
    assert_eq!(pipeline.run(Log::default()).await.unwrap().records_out(), 2);
    let bad = bad.records();
    assert_eq!(
        bad.iter().map(number).collect::<Vec<_>>(),
        [i64::MIN + 7, i64::MAX - 7, 5]
    );
    assert!(cause(&bad[1]).contains("overflows") && bad[1].timestamp().is_none());
    assert!(cause(&bad[2]).contains("no event time"));
}

#[test]
fn sliding_windows_sessions_and_joins_have_their_own_last_good_times() {
    let sliding = Sums::sliding(millis(20), millis(10));
    let mut sliding = Host::new(sliding.fold::<String, _>(add));
    assert!(sliding.element("a", 1, i64::MIN + 17).is_err());
    sliding.element("a", 1, i64::MIN + 18).unwrap();

    let sessions = Sums::sessions(millis(10), |sum, later| *sum += later);
    let mut sessions = Host::new(sessions.fold::<String, _>(add));
    assert!(sessions.element("a", 1, i64::MAX - 9).is_err());
    sessions.element("a", 1, i64::MAX - 10).unwrap();

    let join = IntervalJoin::<u8, u8>::new(millis(0), millis(10)).bad_to("bad");
    let mut join = Host::new(join.outer::<String>());
    join.element("a", Side::Left(1), i64::MAX - 9).unwrap();
    join.element("a", Side::Left(2), i64::MAX - 10).unwrap();
    join.element("a", Side::Right(3), i64::MAX).unwrap();
    join.end();
    assert_eq!(join.take(), [(Some(2), Some(3))]);
    let (_, bad) = &join.emitted.diverted[0];
    assert!(text(bad) == "1" && cause(bad).starts_with("a left element"));
}

#[tokio::test]
async fn wrong_windows_are_refused_at_the_start() {
    let sessions = |gap| Sums::sessions(gap, |sum, later| *sum += later);
    for (windows, words) in [
        (Sums::tumbling(Duration::ZERO), "length can't be zero"),
        (
            Sums::sliding(millis(5), Duration::ZERO),
            "slide can't be zero",
        ),
        (sessions(Duration::ZERO), "gap can't be zero"),
        (Sums::tumbling(Duration::from_micros(1500)), "whole number"),
        (Sums::tumbling(Duration::MAX), "whole number"),
        (Sums::sliding(millis(5), millis(6)), "leave elements out"),
        (Sums::sliding(millis(10_001), millis(1)), "more than 10000"),
        (sessions(millis(5)).offset(millis(1)), "no offset"),
        (Sums::tumbling(millis(5)).late_to("nowhere"), "\"nowhere\""),
    ] {
        let result = sums(bounded(&stream(0..0)), windows)
            .run(Log::default())
            .await;
        assert_error(result, ErrorKind::Config, &[words]);
    }
    for (windows, results) in [
        (Sums::tumbling(millis(1)), 1),
        (Sums::sliding(millis(10_000), millis(1)), 10_000),
    ] {
        let summary = sums(bounded(&stream(0..1)), windows)
            .run(Log::default())
            .await;
        assert_eq!(summary.unwrap().records_out(), results);
    }

    let keyed = Pipeline::new(bounded(&stream(0..0)))
        .map(|record| number(&record))
        .key_by(|_| 0);
    let expiring = keyed
        .time_to_live(millis(5))
        .window("sums", Sums::tumbling(millis(5)), add);
    assert_error(
        expiring.map(line).run(Log::default()).await,
        ErrorKind::Config,
        &["time_to_live"],
    );
}

/// Runs `pipeline` until `count` results have left its steps, and shuts it down.
pub(super) async fn run_until(pipeline: Pipeline, count: usize, sink: Log) -> Result<Summary> {
    let seen = Seen::default();
    let counted = seen.clone();
    let has_all = async move {
        while seen.all().len() < count {
            tokio::time::sleep(millis(5)).await;
        }
    };
    let counting = pipeline.filter(move |_| {
        counted.push(());
        true
    });
    connector_testing::in_time("the results", counting.shutdown_on(has_all).run(sink)).await
}

#[tokio::test]
async fn state_of_other_windows_is_refused_and_stays() {
    let folder = tempdir().unwrap();
    for backend in backends(&folder) {
        let input = with_times(&[1, 12, 16]);
        let sink = Log::default();
        let tens = || Sums::tumbling(millis(10));
        // With this slack, 12 is in its window before the first one closes.
        let slack = Watermarks::out_of_order(millis(5));
        let first = sums(input.source(), tens()).watermarks(slack);
        let first = first.checkpoint(backend.clone(), NEVER);
        run_until(first, 1, sink.clone()).await.unwrap();

        let keyed = || Pipeline::new(bounded(&input)).key_by(|_| 0);
        let joining = Pipeline::new(bounded(&input))
            .map(|_| Side::<u8, u8>::Left(0))
            .key_by(|_| 0);
        let joining = joining.join("sums", IntervalJoin::new(millis(10), millis(10)));
        let sessions = Sums::sessions(millis(10), |sum, later| *sum += later);
        for changed in [
            sums(bounded(&input), Sums::tumbling(millis(20))),
            sums(bounded(&input), Sums::sliding(millis(10), millis(5))),
            sums(bounded(&input), tens().offset(millis(1))),
            sums(bounded(&input), sessions),
            joining.map(|_| Record::new("")),
            keyed().deduplicate("sums", millis(10)),
            keyed().process("sums", |_, _| Ok(())),
        ] {
            let result = changed
                .checkpoint(backend.clone(), NEVER)
                .run(sink.clone())
                .await;
            assert_error(
                result,
                ErrorKind::Config,
                &["\"sums\"", "windows of 10 ms", "new name"],
            );
        }
        let retyped = keyed().window(
            "sums",
            Windows::tumbling(millis(10)),
            |_: &mut String, _| {},
        );
        let retyped = retyped
            .map(|_| Record::new(""))
            .checkpoint(backend.clone(), NEVER);
        assert_error(
            retyped.run(sink.clone()).await,
            ErrorKind::CorruptState,
            &["String"],
        );

        // The lateness may change, and what has closed stays closed.
        input.append(0, numbered(2..3).chain(numbered(13..14)));
        let late = Log::default();
        let patient = tens().allowed_lateness(millis(100)).late_to("late");
        let last = sums(bounded(&input), patient).output("late", late.clone());
        last.checkpoint(backend, NEVER)
            .run(sink.clone())
            .await
            .unwrap();
        assert_eq!(sink.texts(), ["0..10 0: 1", "10..20 0: 41"]);
        assert_eq!(late.texts(), ["2"]);
    }
}

#[tokio::test]
async fn windows_that_a_wrong_time_has_closed_open_again_when_its_watermark_is_discarded() {
    let backend = MemoryBackend::new();
    let year_3000 = 32_503_680_000_000;
    let input = with_times(&[1, year_3000]);
    let sink = Log::default();
    let trusting = Watermarks::monotonic().future_limit(None);
    let first = sums(input.source(), Sums::tumbling(millis(10))).watermarks(trusting);
    run_until(first.checkpoint(backend.clone(), NEVER), 1, sink.clone())
        .await
        .unwrap();

    input.append(0, numbered(25..26));
    let second = sums(bounded(&input), Sums::tumbling(millis(10)));
    second
        .checkpoint(backend, NEVER)
        .run(sink.clone())
        .await
        .unwrap();
    assert_eq!(sink.texts()[..2], ["0..10 0: 1", "20..30 0: 25"]);
}

#[tokio::test]
async fn a_rerun_of_a_finished_job_takes_the_new_records_of_a_split_that_had_ended_early() {
    let backend = MemoryBackend::new();
    let input = MemoryStream::new(2);
    input.append(0, numbered(1..2));
    input.append(1, numbered(0..100).step_by(33));
    let sink = Log::default();
    let job =
        || sums(bounded(&input), Sums::tumbling(millis(10))).checkpoint(backend.clone(), NEVER);
    job().run(sink.clone()).await.unwrap();
    input.append(0, numbered(15..16));
    job().run(sink.clone()).await.unwrap();
    assert_eq!(sink.texts().last().unwrap(), "10..20 0: 15");
}

/// Joins even numbers with odd ones, adds up the rows in sessions, and those in sliding windows.
fn chained(backend: &Faulty) -> Pipeline {
    let input = with_times(&[0, 1, 3, 2, 8, 9, 20, 19, 23, 30, 31, 33, 44, 50, 49, 60]);
    let side = |number: i64| match number % 2 {
        0 => Side::Left(number),
        _ => Side::Right(number),
    };
    let join = IntervalJoin::new(millis(1), millis(3)).allowed_lateness(millis(2));
    let sessions = Sums::sessions(millis(4), |sum, later| *sum += later);
    Pipeline::new(bounded(&input))
        .reader(|reader| reader.batch_size(2))
        .map_async(1, async |record: Record| {
            tokio::time::sleep(millis(10)).await;
            Ok(number(&record))
        })
        .map(side)
        .key_by(|(Side::Left(number) | Side::Right(number))| number / 10)
        .outer_join("rows", join)
        .map(|(left, right)| left.unwrap_or(0) + right.unwrap_or(0))
        .key_by(|sum| sum % 2)
        .window("sessions", sessions.allowed_lateness(millis(5)), add)
        .map(|session| *session.value())
        .key_by(|sum| sum % 3)
        .window("sliding", Sums::sliding(millis(20), millis(10)), add)
        .map(line)
        .checkpoints(Checkpoints::new(backend.clone(), millis(25)).retain(1))
}

#[tokio::test(start_paused = true)]
async fn chained_joins_and_windows_give_the_same_output_after_a_crash_at_any_call() {
    let calm = Log::default();
    chained(&Faulty::new()).run(calm.clone()).await.unwrap();
    let value = |line: &String| line.rsplit_once(' ').unwrap().1.parse::<i64>().unwrap();
    // These are the sums of the rows. Each ends up in two sliding windows.
    let rows = [1, 3, 3, 5, 17, 19, 43, 61, 63, 44, 49, 50, 60];
    let total: i64 = calm.texts().iter().map(value).sum();
    assert_eq!(total, 2 * rows.iter().sum::<i64>());

    for point in 0.. {
        let backend = Faulty::new();
        let mut sink = Log::default();
        sink.faults = backend.faults.clone();
        let call = ("", point / 2, point % 2 == 1);
        let frozen = freeze(&backend.faults, call, std::future::pending::<()>());
        tokio::select! {
            _ = frozen => {}
            result = chained(&backend).run(sink.clone()) => {
                assert!(result.unwrap().is_finished());
                return assert!(point > 50, "only {point} points");
            }
        }
        backend.faults.heal();
        sink.lose_power();
        chained(&backend).run(sink.clone()).await.unwrap();
        assert_eq!(sink.texts(), calm.texts(), "point {point}");
    }
}

#[cfg(feature = "redb")]
#[tokio::test]
async fn windows_that_move_to_disk_give_the_same_results_in_the_same_order() {
    // Each element opens 500 windows, and each key comes twice before any of them closes.
    let keys = 133;
    let job = |source, backend: &AnyBackend| {
        Pipeline::new(source)
            .map(|record| number(&record))
            .key_by(move |number| number % keys)
            .window("sums", Sums::sliding(millis(500_000), millis(1000)), add)
            // The first of these closes while some keys are on disk, and the last after a restore.
            .filter(|window| [-499_000, 0].contains(&window.start().as_millis()))
            .map(line)
            .checkpoint(backend.clone(), NEVER)
    };
    let folder = tempdir().unwrap();
    let input = stream(0..2 * keys);
    input.append(0, numbered(100_001..100_002));
    let logs = connector_testing::Logs::capture();
    let mut outputs = Vec::new();
    for backend in &backends(&folder)[1..] {
        let sink = Log::default();
        run_until(job(input.source(), backend), keys as usize, sink.clone())
            .await
            .unwrap();
        job(bounded(&input), backend)
            .run(sink.clone())
            .await
            .unwrap();
        outputs.push(sink.texts());
    }
    assert!(logs.count("have moved to the store") > 0);
    assert_eq!(outputs[0].len(), 2 * keys as usize);
    assert!(outputs[0].contains(&"-499000..1000 7: 147".to_owned()));
    assert!(outputs[0] == outputs[1], "the outputs differ");
}

#[tokio::test]
async fn a_record_that_does_not_parse_is_set_aside_with_its_cause_and_origin() {
    let input = stream(0..2);
    input.append(0, [Record::new("{")]);
    let dead = Log::default();
    let pipeline = Pipeline::named("orders", input.source()).output("dead", dead.clone());
    let pipeline = pipeline.try_map_or("dead", |record| record.json::<u64>());
    let waiting = dead.clone();
    let has_come = eventually("a dead letter", async move || !waiting.records().is_empty());
    let run = pipeline.map(|_| Record::new("")).run(Log::default());
    tokio::select! {
        () = has_come => {}
        result = run => panic!("the job ended: {result:?}"),
    }
    let cause = cause(&dead.records()[0]);
    for words in ["orders split 0: at 3", "isn't the expected JSON"] {
        assert!(cause.contains(words), "{cause}");
    }
}
