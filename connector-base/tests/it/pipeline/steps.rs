use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use connector_base::{Error, ErrorKind, Pipeline, Watermarks};

use super::{sinks::Log, *};
use crate::checkpoint::{Seen, assert_error, faults::Fault};

#[tokio::test]
async fn with_no_steps_records_are_copied() {
    let (input, sink) = (stream(0..5000), Log::default());
    // Spawning needs the future to be `Send`.
    let run = tokio::spawn(Pipeline::new(bounded(&input)).run(sink.clone()));
    let summary = run.await.unwrap().unwrap();
    assert_eq!(sink.records(), input.records()[0]);
    assert!(summary.is_finished());
    assert_eq!((summary.records_in(), summary.records_out()), (5000, 5000));
}

#[tokio::test]
async fn typed_elements_keep_their_event_time() {
    let sink = Log::default();
    Pipeline::new(bounded(&stream(0..6)))
        .try_map(|record| Ok(serde_json::from_slice::<u8>(record.value().unwrap())?))
        .filter(|number| number % 2 == 1)
        .try_flat_map(|number| Ok([number, number * 10]))
        .map(|number| Record::new(number.to_string()))
        .run(sink.clone())
        .await
        .unwrap();
    let timed = |it: &Record| (number(it), it.timestamp().unwrap().as_millis());
    let output: Vec<_> = sink.records().iter().map(timed).collect();
    assert_eq!(output, [(1, 1), (10, 1), (3, 3), (30, 3), (5, 5), (50, 5)]);
}

#[tokio::test]
async fn several_sources_are_merged_in_event_time() {
    let (evens, odds, sink) = (stream(0..0), stream(0..0), Log::default());
    evens.append(0, numbered(0..400).step_by(2));
    odds.append(0, numbered(1..400).step_by(2));
    let aligned = Watermarks::monotonic().max_drift(Duration::ZERO);
    Pipeline::named("evens", bounded(&evens))
        .source("odds", bounded(&odds), aligned.clone())
        .watermarks(aligned)
        .run(sink.clone())
        .await
        .unwrap();
    assert_eq!(sink.texts(), texts(0..400));
}

#[tokio::test(start_paused = true)]
async fn an_async_step_keeps_order_watermarks_and_its_limit() {
    let (sink, running, most) = (
        Log::default(),
        Arc::new(AtomicUsize::new(0)),
        Seen::default(),
    );
    let seen = most.clone();
    Pipeline::new(bounded(&stream(0..300)))
        .reader(|reader| reader.batch_size(5))
        .on_watermark(|time| Some(Record::new(format!("before {}", time.as_millis()))))
        .map_async(8, move |record| {
            let (running, seen) = (running.clone(), seen.clone());
            async move {
                seen.push(running.fetch_add(1, SeqCst) + 1);
                let time = record.timestamp().map_or(0, Timestamp::as_millis);
                tokio::time::sleep(millis(1 + (time.unsigned_abs() * 37) % 50)).await;
                running.fetch_sub(1, SeqCst);
                Ok(record)
            }
        })
        .on_watermark(|time| Some(Record::new(format!("after {}", time.as_millis()))))
        .run(sink.clone())
        .await
        .unwrap();

    assert_eq!(most.all().into_iter().max(), Some(8));
    let output = sink.texts();
    let plain = output.iter().filter(|text| !text.contains(' '));
    assert_eq!(plain.cloned().collect::<Vec<_>>(), texts(0..300));
    let marks = output.windows(2).filter_map(|pair| {
        let time = pair[0].strip_prefix("before ")?;
        assert_eq!(pair[1], format!("after {time}"));
        Some(())
    });
    assert!(marks.count() >= 59);
}

#[tokio::test]
async fn an_error_in_a_step_fails_the_job_after_what_came_before() {
    let sink = Log::default();
    let result = Pipeline::new(bounded(&stream(0..10)))
        .reader(|reader| reader.batch_size(1))
        .try_map(|record| match number(&record) {
            7 => Err(Error::other("seven")),
            _ => Ok(record),
        })
        .run(sink.clone());
    assert_error(result.await, ErrorKind::Other, &["seven"]);
    assert_eq!(sink.texts(), texts(0..7));
}

#[tokio::test]
async fn a_panic_in_an_async_step_is_an_error() {
    let result = Pipeline::new(bounded(&stream(0..10)))
        .map_async(2, |record| async move {
            assert!(number(&record) != 7, "seven");
            Ok(record)
        })
        .run(Log::default());
    assert_error(result.await, ErrorKind::Other, &["async step", "seven"]);
}

#[tokio::test]
async fn json_values_are_typed_and_a_wrong_one_is_named() {
    let double = |input: &MemoryStream| {
        Pipeline::new(bounded(input))
            .try_map(|record| record.json::<Option<u8>>())
            .try_map(|number| Record::from_json(&number.map(|it| it * 2)))
    };
    let (input, sink) = (stream(1..3), Log::default());
    input.append(0, [Record::default()]);
    double(&input).run(sink.clone()).await.unwrap();
    assert_eq!(sink.texts(), ["2", "4", "null"]);

    input.append(0, [Record::new("300")]);
    let result = double(&input).run(Log::default()).await;
    assert_error(
        result,
        ErrorKind::InvalidData,
        &["memory split 0", "at 4", "expected u8"],
    );
}

#[tokio::test]
async fn a_refused_record_is_named_or_goes_to_the_handler() {
    let input = stream(0..2);
    input.append(0, [Record::new(vec![b'x'; 1000]), Record::new("2")]);
    let result = Pipeline::new(bounded(&input)).run(Log::default()).await;
    assert_error(result, ErrorKind::TooLarge, &["memory split 0", "at 3"]);

    let (sink, refused) = (Log::default(), Seen::default());
    let seen = refused.clone();
    Pipeline::new(bounded(&input))
        .producer(|producer| {
            producer.on_error(move |record, _| {
                seen.push(record.size());
                Ok(())
            })
        })
        .run(sink.clone())
        .await
        .unwrap();
    assert_eq!((sink.texts(), refused.all()), (texts(0..3), vec![1000]));
}

#[tokio::test(start_paused = true)]
async fn a_failed_send_ends_the_job_even_when_the_source_is_quiet() {
    let sink = Log::default();
    let denied = Fault::fail(ErrorKind::Authentication, "denied");
    sink.faults.once("send", 0, denied);
    let run = Pipeline::new(stream(0..1).source()).run(sink);
    let result = tokio::time::timeout(millis(5000), run).await.unwrap();
    assert_error(result, ErrorKind::Authentication, &["denied"]);
}

#[tokio::test]
async fn wrong_settings_are_refused_before_anything_connects() {
    let new = || Pipeline::new(bounded(&stream(0..1)));
    let pass = |_: &mut u8, record: Record| Ok([record]);
    let keyed = || new().key_by(number).key_groups(0);
    for (pipeline, words) in [
        (new().rate(0), "rate"),
        (new().on_progress(Duration::ZERO, |_| {}), "progress"),
        (new().map_async(0, |it| async { Ok(it) }), "concurrency"),
        (new().stateful("a", pass).stateful("a", pass), "named \"a\""),
        (keyed().process("a", |_, _| Ok(())), "key groups"),
        (new().checkpoint("ftp://host/folder", millis(1)), "ftp://"),
        (new().checkpoint("memory:", Duration::ZERO), "interval"),
    ] {
        let sink = Log::default();
        let connected = Fault::fail(ErrorKind::Other, "connected");
        sink.faults.once("connect", 0, connected);
        assert_error(pipeline.run(sink).await, ErrorKind::Config, &[words]);
    }
}
