//! Drift across members.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use connector_kafka::base::{Pipeline, Record, Watermarks};
use connector_testing::eventually;

use super::rig::{Group, PARTITIONS, Version, append, append_to, balanced};
use crate::support::numbers;

on_both_versions!(
    no_member_runs_further_ahead_of_a_slow_one_than_the_drift,
    the_status_names_the_partition_and_the_member_that_hold_the_group,
);

/// A record's time is its number, in milliseconds.
pub(super) fn aligned(drift: i64) -> Watermarks {
    Watermarks::monotonic().max_drift(Duration::from_millis(drift as u64))
}

/// The furthest that any record was ahead of the oldest one that the group was yet to hand out.
/// `handed_out` has the records' numbers in the order of that, with any repeats.
pub(super) fn greatest_lead(handed_out: &[i64]) -> i64 {
    let mut next = Vec::from_iter(0..PARTITIONS);
    let mut greatest = 0;
    for number in handed_out {
        greatest = greatest.max(number - next.iter().min().unwrap());
        let own = &mut next[(number % PARTITIONS) as usize];
        *own = (*own).max(number + PARTITIONS);
    }
    greatest
}

async fn no_member_runs_further_ahead_of_a_slow_one_than_the_drift(version: Version) {
    const DRIFT: i64 = 120;
    const COUNT: i64 = 3000;
    let group = Group::on(version).await;
    let handed_out = Arc::new(Mutex::new(Vec::new()));
    let pipeline = || {
        let handed_out = handed_out.clone();
        let note = move |record: Record| {
            handed_out
                .lock()
                .unwrap()
                .extend(numbers(std::slice::from_ref(&record)));
            record
        };
        Pipeline::new(group.source())
            .watermarks(aligned(DRIFT))
            .map(note)
    };
    let exactly_once = || group.output.sink().exactly_once(&group.name);
    let mut slow = group.start("slow", pipeline().rate(200), exactly_once());
    let mut fast = group.start("fast", pipeline(), exactly_once());
    let mut leaving = group.start("leaving", pipeline(), exactly_once());
    balanced([&mut slow, &mut fast, &mut leaving]).await;

    append(&group.input, 0..COUNT).await;
    group.caught_up(COUNT / 3).await;
    leaving.leave().await;
    group.caught_up(COUNT).await;
    slow.leave().await;
    fast.leave().await;

    let lead = greatest_lead(&handed_out.lock().unwrap());
    assert!((DRIFT / 2..=DRIFT).contains(&lead), "a lead of {lead} ms");
    group.assert_each_once(COUNT).await;
}

async fn the_status_names_the_partition_and_the_member_that_hold_the_group(version: Version) {
    let group = Group::on(version).await;
    let pipeline = || Pipeline::new(group.source()).watermarks(aligned(100));
    let slowest = Arc::new(Mutex::new(None));
    let shown = slowest.clone();
    let reporting = pipeline().on_progress(Duration::from_millis(50), move |progress| {
        let split = progress
            .reader()
            .slowest()
            .map(|split| split.name().to_owned());
        let member = progress.reader().slowest_member().map(str::to_owned);
        *shown.lock().unwrap() = split.zip(member);
    });
    let mut held = group.start("held", reporting, group.output.sink());
    let mut holding = group.start("holding", pipeline(), group.output.sink());
    balanced([&mut held, &mut holding]).await;

    let behind = *holding.owned().first().unwrap();
    append(&group.input, 0..12).await;
    let others = (0..PARTITIONS).filter(|partition| *partition != behind);
    append_to(&group.input, others.clone(), 12..600).await;
    group.committed(others, 15).await;
    let expected = Some((
        format!("{}-{behind}", group.input.name),
        "holding".to_owned(),
    ));
    eventually("the status", async || *slowest.lock().unwrap() == expected).await;

    append_to(&group.input, [behind], 12..600).await;
    group.caught_up(600).await;
    held.leave().await;
    holding.leave().await;
    group.assert_each_once(600).await;
}
