//! The cap on a step's state.

use connector_base::{
    ByteSize, ErrorKind, Pipeline, Record,
    state::{IntervalJoin, KeyedFunctions, KeyedSettings, Side, Windows},
};
use tempfile::tempdir;

use super::{
    host::Host,
    tags::{Action, Context},
    *,
};
use crate::{
    checkpoint::assert_error,
    pipeline::{bounded, millis, number, sinks::Log, stream},
};

const CAP: usize = 20_000;

fn capped() -> KeyedSettings {
    KeyedSettings::default().max_state(ByteSize::b(CAP as u64))
}

#[tokio::test]
async fn a_job_that_passes_its_cap_fails_and_a_run_with_a_higher_one_loses_nothing() {
    let folder = tempdir().unwrap();
    for backend in backends(&folder) {
        let sink = Log::default();
        let run = |cap| {
            // The first windows close early, and the later keys pile up in one.
            let windows = Windows::tumbling(millis(1000)).offset(millis(20));
            Pipeline::new(bounded(&stream(0..500)))
                .reader(|reader| reader.batch_size(10))
                .key_by(number)
                .max_state(cap)
                .window("counts", windows, |count: &mut u64, _| *count += 1)
                .map(|window| Record::new(format!("{:03} {}", window.key(), window.value())))
                .checkpoint(backend.clone(), millis(1))
                .run(sink.clone())
        };
        let words = ["\"counts\"", "cap of 4.0 KiB", "`max_state`"];
        assert_error(run(ByteSize::kib(4)).await, ErrorKind::TooLarge, &words);
        run(ByteSize::kib(64)).await.unwrap();
        let mut lines = sink.texts();
        lines.sort();
        assert_eq!(
            lines,
            Vec::from_iter((0..500).map(|key| format!("{key:03} 1")))
        );
    }
}

#[test]
fn one_window_that_keeps_growing_is_stopped_near_the_cap() {
    let grow = |text: &mut String, (): &()| text.push_str(&"x".repeat(100));
    let mut host = Host::with(
        capped(),
        Windows::tumbling(millis(10)).fold::<String, _>(grow),
    );
    let taken = (0..1000)
        .take_while(|_| host.element("a", (), 0).is_ok())
        .count();
    assert!(
        (CAP - 200..=CAP * 5 / 4).contains(&(taken * 100)),
        "{taken}"
    );
}

#[test]
fn state_that_comes_and_goes_below_the_cap_never_passes_it() {
    let join = IntervalJoin::<String, ()>::new(millis(0), millis(100));
    let mut host = Host::with(capped(), join.inner::<String>());
    for time in 0..3000 {
        let key = if time % 2 == 0 { 0 } else { time };
        host.element(&key.to_string(), Side::Left("x".repeat(100)), time)
            .unwrap();
        host.watermark(time - 1);
        if time % 1000 == 999 {
            host.restart();
        }
    }
    assert!(host.size() > CAP / 2);
}

#[test]
fn keyed_functions_may_replace_and_clear_state_but_not_grow_it_past_the_cap() {
    let act = |action: Action, context: &mut Context<'_>| action(context);
    let mut host = Host::with(capped(), KeyedFunctions::new(act, |_, _| Ok(())));
    let fill: Action = |context| context.value("text").set(&"x".repeat(CAP * 2 / 3));
    for _ in 0..3 {
        host.element("a", fill, 0).unwrap();
    }
    host.restart();
    assert_error(
        host.element("b", fill, 0),
        ErrorKind::TooLarge,
        &["`max_state`"],
    );
    host.element("a", |context| context.value::<String>("text").clear(), 0)
        .unwrap();
    host.element("b", fill, 0).unwrap();
}
