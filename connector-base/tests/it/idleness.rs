//! Only time spent caught up with the server makes a split idle.

use connector_base::{Event, Watermarks, source::FetchStatus};

use crate::script::*;

fn idling(drift: u64) -> Watermarks {
    aligned(drift).idle_after(ms(100))
}

#[tokio::test(start_paused = true)]
async fn a_quiet_split_goes_idle_after_the_timeout_and_not_before() {
    let mut reader = Script::with([("busy", &[1, 2]), ("quiet", &[])])
        .open(idling(0))
        .await;
    assert_eq!(read_for(&mut reader, 99).await.times(), [0; 0]);
    assert_eq!(read_for(&mut reader, 60).await.times(), [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_held_or_paused_split_is_not_idle() {
    let script = Script::with([("ahead", &[5000]), ("slow", &[1]), ("paused", &[2])]);
    let mut reader = script.open(idling(10)).await;
    read(&mut reader).await;
    reader.pause(&id("paused"));
    let seen = read_for(&mut reader, 1000).await;
    assert_eq!((seen.times(), seen.watermark()), (vec![], Some(1)));
    reader.resume(&id("paused"));
    assert_eq!(read_for(&mut reader, 90).await.times(), [0; 0]);
    let seen = read_for(&mut reader, 70).await;
    assert_eq!(seen.times(), [5000]);
    assert!(
        !seen.events.contains(&Event::Idle),
        "the wait at the gate didn't count"
    );
}

#[tokio::test(start_paused = true)]
async fn time_spent_backpressured_does_not_count_with_one_split_or_two() {
    for script in [
        Script::with([("a", &[1])]),
        Script::with([("a", &[1]), ("b", &[9])]),
    ] {
        let mut reader = script.open(idling(1000)).await;
        read(&mut reader).await;
        tokio::time::sleep(ms(1000)).await;
        assert_eq!(read_for(&mut reader, 60).await.events, []);
        assert!(
            read_for(&mut reader, 100)
                .await
                .events
                .contains(&Event::Idle)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_split_with_data_waiting_is_not_idle_while_the_consumer_is_slow_on_another() {
    let script = Script::with([("a", &[1, 2, 3, 4, 5, 6]), ("b", &[4])]).bounded();
    let mut reader = script
        .builder(idling(0))
        .batch_size(1)
        .open()
        .await
        .unwrap();
    while reader.next().await.unwrap().is_some() {
        tokio::time::sleep(ms(1000)).await;
    }
    assert_eq!(
        (reader.status().records_in(), reader.status().late_records()),
        (7, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn a_split_whose_server_is_unreachable_is_not_idle() {
    let faults: [fn(&mut Log); 2] = [|log| log.silent = true, |log| log.error = Some(outage())];
    for fault in faults {
        let script = Script::with([("cut off", &[1]), ("fine", &[2, 5000])]);
        let mut reader = script.open(idling(10)).await;
        read_for(&mut reader, 30).await;
        script.log("cut off", fault);
        assert_eq!(read_for(&mut reader, 20_000).await.events, []);
        script.append("cut off", [3]);
        script.log("cut off", |log| (log.silent, log.error) = (false, None));
        assert_eq!(read_for(&mut reader, 6000).await.times(), [3, 5000]);
        assert_eq!(reader.status().late_records(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_split_wakes_ahead_of_or_behind_the_watermark() {
    let script = Script::with([("a", &[1000]), ("b", &[])]);
    let mut reader = script.open(idling(1000)).await;
    let seen = read_for(&mut reader, 1000).await;
    assert_eq!(
        (seen.watermark(), seen.events.last()),
        (Some(999), Some(&Event::Idle))
    );
    script.append("b", [500]);
    let seen = read(&mut reader).await;
    assert_eq!((seen.times(), seen.watermark()), (vec![500], None));
    assert_eq!(reader.status().late_records(), 1);
    assert_eq!(read_for(&mut reader, 1000).await.events, [Event::Idle]);
    script.append("b", [90_000]);
    let seen = read(&mut reader).await;
    assert_eq!(
        (seen.times(), seen.watermark()),
        (vec![90_000], Some(89_999))
    );
}

#[tokio::test(start_paused = true)]
async fn the_order_in_which_splits_go_idle_does_not_change_the_watermark() {
    for last in ["five", "two"] {
        let script = Script::with([("five", &[6]), ("two", &[3])]);
        let mut reader = script.open(idling(1000)).await;
        read(&mut reader).await;
        script.log(last, |log| log.silent = true);
        read_for(&mut reader, 1000).await;
        script.log(last, |log| log.silent = false);
        read_for(&mut reader, 1000).await;
        assert_eq!(reader.status().watermark(), Some(at(5)));
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_source_still_delivers_its_end() {
    let script = Script::with([("a", &[1])]).bounded();
    script.log("a", |log| log.end = Some(FetchStatus::CaughtUp));
    let mut reader = script.open(idling(0)).await;
    assert!(
        read_for(&mut reader, 1000)
            .await
            .events
            .contains(&Event::Idle)
    );
    script.log("a", |log| log.end = Some(FetchStatus::Ended));
    assert!(read(&mut reader).await.ended);
}

#[tokio::test(start_paused = true)]
async fn idleness_goes_by_the_hosts_clock() {
    let builder = Script::with([("a", &[1])]).builder(idling(0));
    let mut stopped = builder.clone().clock(|| at(0)).open().await.unwrap();
    assert!(
        !read_for(&mut stopped, 5000)
            .await
            .events
            .contains(&Event::Idle)
    );
    let started = tokio::time::Instant::now();
    let mut fast = builder
        .clock(move || at(0) + started.elapsed() * 10)
        .open()
        .await
        .unwrap();
    assert!(read_for(&mut fast, 60).await.events.contains(&Event::Idle));
}
