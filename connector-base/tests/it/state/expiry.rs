//! A time to live for state, and deduplication.

use std::time::Duration;

use connector_base::{
    ErrorKind, Pipeline, Record, Result, Timestamp,
    state::{Deduplicate, KeyedFunctions, KeyedSettings, TimeToLive},
};

use super::{
    host::{Host, at},
    tags::{Action, Context},
};
use crate::{
    checkpoint::assert_error,
    pipeline::{bounded, millis, number, sinks::Log, stream},
};

fn write(context: &mut Context<'_>) -> Result<()> {
    context.value("value").set(&1)?;
    context.list("list").push(&1)?;
    context.map("map").insert(&1, &1)
}

/// Emits how many of the three kinds of state the key has.
fn read(context: &mut Context<'_>) -> Result<()> {
    let found = [
        context.value::<u8>("value").get()?.is_some(),
        !context.list::<u8>("list").is_empty()?,
        !context.map::<u8, u8>("map").is_empty()?,
    ];
    context.emit(
        found
            .iter()
            .filter(|is_found| **is_found)
            .count()
            .to_string(),
    );
    Ok(())
}

pub(super) fn host(time_to_live: Option<TimeToLive>) -> Host<Action, String> {
    let mut settings = KeyedSettings::default();
    if let Some(time_to_live) = time_to_live {
        settings = settings.time_to_live(time_to_live);
    }
    let act = |action: Action, context: &mut Context<'_>| action(context);
    let on_timer = |_: Timestamp, context: &mut Context<'_>| read(context);
    Host::with(settings, KeyedFunctions::new(act, on_timer))
}

fn living(time_to_live: u64) -> Host<Action, String> {
    host(Some(millis(time_to_live).into()))
}

fn found(host: &mut Host<Action, String>, key: &str) -> String {
    host.element(key, read, 1_000_000).unwrap();
    host.take().concat()
}

#[test]
fn a_keys_state_goes_when_it_has_not_been_written_for_its_time_to_live() {
    let mut host = living(100);
    host.element("a", write, 0).unwrap();
    host.element("ab", write, 0).unwrap();
    host.element("ab", write, 50).unwrap();
    host.watermark(99);
    assert_eq!(found(&mut host, "a"), "3");
    host.restart();
    host.watermark(100);
    assert_eq!([found(&mut host, "a"), found(&mut host, "ab")], ["0", "3"]);
    host.watermark(150);
    assert_eq!(host.size(), 0);

    // What a late element writes gets a whole life.
    host.element("a", write, 0).unwrap();
    host.watermark(249);
    assert_eq!(found(&mut host, "a"), "3");
}

#[test]
fn a_timer_finds_the_state_of_its_own_time_when_the_watermark_jumps() {
    let mut host = living(100);
    let set: Action = |context| {
        context.set_timer(at(100))?;
        context.set_timer(at(101))?;
        write(context)
    };
    host.element("a", set, 0).unwrap();
    host.watermark(5000);
    assert_eq!(host.take(), ["3", "0"]);
}

#[test]
fn a_time_to_live_may_be_added_changed_and_taken_away_between_runs() {
    let mut without = host(None);
    without.element("a", write, 0).unwrap();
    let size = without.size();

    let mut added = living(100);
    added.restore(&without.store()).unwrap();
    added.watermark(1000);
    added.watermark(1099);
    assert_eq!(found(&mut added, "a"), "3");
    let stored = added.store();
    added.watermark(1100);
    assert_eq!(added.size(), 0);

    let mut longer = living(200);
    longer.restore(&stored).unwrap();
    longer.watermark(1199);
    assert_eq!(found(&mut longer, "a"), "3");
    longer.watermark(1200);
    assert_eq!(longer.size(), 0);

    without.restore(&stored).unwrap();
    without.watermark(9000);
    assert_eq!(without.size(), size);
}

#[test]
fn elements_with_no_event_time_need_a_time_to_live_on_the_clock() {
    let refused = living(100).element("a", write, None);
    assert_error(refused, ErrorKind::InvalidData, &["TimeToLive::clock"]);

    let mut host = host(Some(TimeToLive::clock(millis(100))));
    host.clock(1000);
    host.element("a", write, None).unwrap();
    assert_eq!(host.next_clock_time(), Some(1100));
    host.watermark(9000);
    host.clock(1099);
    assert!(host.size() > 0);
    host.clock(1100);
    assert_eq!(host.size(), 0);
}

#[test]
fn deduplication_goes_by_event_times_however_far_the_watermark_lags() {
    for seed in 0..50 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut host = Host::<usize, usize>::new(Deduplicate::new(millis(20)));
        let mut passed: Vec<(usize, char, i64)> = Vec::new();
        for id in 0..200 {
            let key = random.char('a'..='e');
            let time = id as i64 + random.i64(1..60);
            host.element(&key.to_string(), id, time).unwrap();
            if !passed
                .iter()
                .any(|other| other.1 == key && (other.2 - time).abs() < 20)
            {
                passed.push((id, key, time));
            }
            match random.u8(..20) {
                0 => host.restart(),
                1..5 => host.watermark(id as i64),
                _ => {}
            }
        }
        let expected: Vec<_> = passed.iter().map(|(id, ..)| *id).collect();
        assert_eq!(host.take(), expected, "seed {seed}");
        host.watermark(300);
        assert_eq!(host.size(), 0, "seed {seed}");
    }
}

#[test]
fn deduplication_on_the_clock_counts_from_the_element_that_passed() {
    let mut host = Host::<i64, i64>::new(Deduplicate::new(TimeToLive::clock(millis(100))));
    for now in [0, 50, 99, 100, 150, 200] {
        host.clock(now);
        host.element("a", now, None).unwrap();
    }
    assert_eq!(host.take(), [0, 100, 200]);
}

#[tokio::test]
async fn a_pipeline_drops_repeats_and_refuses_a_time_to_live_of_zero() {
    let run = |within, sink: Log| {
        let keyed = Pipeline::new(bounded(&stream(0..10))).key_by(|record| number(record) % 2);
        keyed.deduplicate("repeats", millis(within)).run(sink)
    };
    let sink = Log::default();
    run(4, sink.clone()).await.unwrap();
    assert_eq!(sink.texts(), ["0", "1", "4", "5", "8", "9"]);
    assert_error(
        run(0, Log::default()).await,
        ErrorKind::Config,
        &["at least 1 ms"],
    );
    assert_eq!(run(1, Log::default()).await.unwrap().records_out(), 10);
}

/// The sample in the manual.
fn numbered(pipeline: Pipeline) -> Pipeline {
    pipeline
        .key_by(|record| record.key().cloned())
        .time_to_live(Duration::from_secs(3600))
        .process("numbers", |record: Record, context| {
            let number: u64 = context.value("number").get()?.unwrap_or(0) + 1;
            context.emit(record.with_header("number", number.to_string()));
            context.value("number").set(&number)
        })
}

#[tokio::test]
async fn a_pipeline_forgets_a_key_that_has_been_quiet_for_its_time_to_live() {
    let input = stream(0..0);
    for minute in [0, 50, 100, 200] {
        input.append(0, [Record::new("").with_timestamp(at(minute * 60_000))]);
    }
    let sink = Log::default();
    let pipeline = Pipeline::new(bounded(&input)).reader(|reader| reader.batch_size(1));
    numbered(pipeline).run(sink.clone()).await.unwrap();
    let number = |record: &Record| record.headers()[0].value().unwrap().clone();
    let numbers: Vec<_> = sink.records().iter().map(number).collect();
    assert_eq!(numbers, ["1", "2", "3", "1"]);
}
