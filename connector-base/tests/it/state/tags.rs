//! Timers that carry a tag, and timers on the clock.

use connector_base::{
    Pipeline, Record, Result, Timestamp,
    state::{KeyedContext, KeyedFunctions, Windows},
};
use tempfile::tempdir;

use super::{
    everyday::run_until,
    host::{Host, at},
    *,
};
use crate::{
    checkpoint::NEVER,
    pipeline::{bounded, millis, number, sinks::Log, stream},
};

pub(super) type Context<'a> = KeyedContext<'a, String, String>;
/// An element that says what is to be done for it.
pub(super) type Action = fn(&mut Context<'_>) -> Result<()>;

fn announce(time: Timestamp, context: &mut Context<'_>) -> Result<()> {
    let tag = context.tag::<String>()?;
    let kind = if context.is_clock_timer() {
        "clock"
    } else {
        "event"
    };
    // A timer can't set itself, or this would never end.
    if let Some(tag) = tag.as_ref().filter(|_| !context.is_clock_timer()) {
        context.set_tagged_timer(time, tag)?;
    }
    let line = format!("{} {kind} {} {tag:?}", context.key(), time.as_millis());
    context.emit(line);
    Ok(())
}

pub(super) fn host() -> Host<Action, String> {
    let act = |action: Action, context: &mut Context<'_>| action(context);
    Host::new(KeyedFunctions::new(act, announce))
}

#[test]
fn a_key_has_a_timer_for_each_time_and_tag_through_a_restore() {
    let mut host = host();
    let set: Action = |context| {
        assert_eq!(context.tag::<String>()?, None);
        context.set_tagged_timer(at(5), "remind")?;
        context.set_tagged_timer(at(5), "cancel")?;
        context.set_tagged_timer(at(5), "cancel")?;
        context.set_tagged_timer(at(5), "unused")?;
        context.delete_tagged_timer(at(5), "unused")?;
        context.set_tagged_timer(at(9), "cancel")?;
        context.delete_timer(at(9))?;
        context.set_timer(at(5))
    };
    host.element("a", set, 0).unwrap();
    host.restart();
    host.watermark(8);
    let expected = [
        "a event 5 None",
        "a event 5 Some(\"cancel\")",
        "a event 5 Some(\"remind\")",
    ];
    assert_eq!(host.take(), expected);
    host.end();
    assert_eq!(host.take(), ["a event 9 Some(\"cancel\")"]);
    assert_eq!(host.size(), 0);
}

#[test]
fn timers_on_the_clock_follow_it_alone_and_fire_at_the_end_of_input() {
    let mut host = host();
    let set: Action = |context| {
        context.set_clock_timer(at(100), "first")?;
        context.set_clock_timer(at(150), "deleted")?;
        context.delete_clock_timer(at(150), "deleted")?;
        context.set_clock_timer(at(200), "last")
    };
    host.element("a", set, 0).unwrap();
    host.restart();
    host.watermark(1000);
    host.clock(99);
    assert_eq!(host.take(), [""; 0]);
    assert_eq!(host.next_clock_time(), Some(100));
    host.clock(199);
    assert_eq!(host.emitted.results[0].1, Some(at(1001)));
    assert_eq!(host.take(), ["a clock 100 Some(\"first\")"]);
    host.end();
    assert_eq!(host.take(), ["a clock 200 Some(\"last\")"]);
    assert_eq!(host.next_clock_time(), None);
}

#[test]
fn a_step_is_stored_as_version_2_only_if_it_needs_that() {
    let version = |host: &mut Host<Action, String>| {
        let header: serde_json::Value = serde_json::from_slice(&host.store()[0]).unwrap();
        header["version"].as_u64().unwrap()
    };
    let mut host = host();
    host.element("a", |context| context.set_timer(at(5)), 0)
        .unwrap();
    assert_eq!(version(&mut host), 1);
    host.element("a", |context| context.set_tagged_timer(at(5), &()), 0)
        .unwrap();
    host.restart();
    assert_eq!(version(&mut host), 2);
}

#[tokio::test]
async fn a_timer_on_the_clock_wakes_a_quiet_job_and_is_kept_by_a_shutdown() {
    type Context<'a> = KeyedContext<'a, i64, Record>;
    let set = |_: Record, context: &mut Context| {
        context.set_clock_timer(Timestamp::now() + millis(30), "soon")?;
        context.set_clock_timer(Timestamp::now() + millis(3_600_000), "later")
    };
    let tell = |time: Timestamp, context: &mut Context| {
        assert!(context.is_end_of_input() || Timestamp::now() >= time);
        let tag: String = context.tag()?.unwrap();
        context.emit(Record::new(tag));
        Ok(())
    };
    let folder = tempdir().unwrap();
    for backend in backends(&folder) {
        let input = stream(0..1);
        let sink = Log::default();
        let job = |source| {
            let keyed = Pipeline::new(source).key_by(number);
            keyed
                .process_with_timers("step", set, tell)
                .checkpoint(backend.clone(), NEVER)
        };
        run_until(job(input.source()), 1, sink.clone())
            .await
            .unwrap();
        assert_eq!(sink.texts(), ["soon"]);
        job(bounded(&input)).run(sink.clone()).await.unwrap();
        assert_eq!(sink.texts(), ["soon", "later"]);
    }
}

#[test]
fn a_timer_on_the_clock_has_an_event_time_before_any_watermark_has_come() {
    let set: Action = |context| context.set_clock_timer(at(100), "flush");
    for (watermark, expected) in [(None, 7), (Some(50), 51)] {
        let mut host = host();
        host.element("a", set, 7).unwrap();
        if let Some(watermark) = watermark {
            host.watermark(watermark);
        }
        host.restart();
        host.restart();
        host.clock(100);
        assert_eq!(host.emitted.results[0].1, Some(at(expected)));
    }
}

#[tokio::test]
async fn a_timer_on_the_clock_that_came_due_while_the_job_was_down_counts_in_the_next_window() {
    type Context<'a> = KeyedContext<'a, i64, i64>;
    let backend = MemoryBackend::new();
    let input = stream(0..12);
    // The first run's timer sets itself again if it fires, so one is soon overdue however long that runs.
    let job = |source, is_down_after: bool| {
        let set = |record: Record, context: &mut Context| {
            context.emit(1);
            match number(&record) {
                0 => context.set_clock_timer(Timestamp::now(), &()),
                _ => Ok(()),
            }
        };
        let flush = move |time: Timestamp, context: &mut Context| {
            if is_down_after {
                return context.set_clock_timer(time.max(Timestamp::now()) + millis(1), &());
            }
            context.emit(100);
            Ok(())
        };
        Pipeline::new(source)
            .reader(|reader| reader.batch_size(1))
            .key_by(number)
            .process_with_timers("batches", set, flush)
            .key_by(|_| 0)
            .window(
                "sums",
                Windows::tumbling(millis(10)),
                |sum: &mut i64, count| *sum += count,
            )
            .map(|window| Record::new(window.value().to_string()))
            .checkpoint(backend.clone(), NEVER)
    };
    let sink = Log::default();
    run_until(job(input.source(), true), 1, sink.clone())
        .await
        .unwrap();
    let due = Timestamp::now() + millis(1);
    connector_testing::eventually("the timer's time", async || Timestamp::now() > due).await;
    job(bounded(&input), false).run(sink.clone()).await.unwrap();
    assert_eq!(sink.texts(), ["10", "102"]);
}
