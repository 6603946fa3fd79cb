//! `SIMULATOR_SEEDS=FIRST..END` picks the seeds.

use std::sync::Mutex;

use super::{Tally, simulate};

fn seeds() -> std::ops::Range<u64> {
    let chosen = std::env::var("SIMULATOR_SEEDS").unwrap_or_else(|_| "0..2000".to_owned());
    let (first, end) = chosen.split_once("..").expect("a range like 0..100");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn every_promise_holds_for_every_seed() {
    let threads = std::thread::available_parallelism().unwrap().get();
    let total = Mutex::new(Tally::default());
    let work = |first| {
        for seed in seeds().skip(first).step_by(threads) {
            let tally = simulate(seed).unwrap_or_else(|failure| panic!("{failure}"));
            *total.lock().unwrap() += tally;
        }
    };
    std::thread::scope(|scope| {
        for first in 0..threads {
            scope.spawn(move || work(first));
        }
    });
    println!("{:?}", total.into_inner().unwrap());
}

#[test]
fn a_seed_replays_exactly_and_the_seeds_reach_every_kind_of_trouble() {
    let mut total = Tally::default();
    for seed in 0..60 {
        let tally = simulate(seed).unwrap();
        assert_eq!(simulate(seed).unwrap(), tally, "seed {seed}");
        total += tally;
    }
    let counts = [total.late, total.faults, total.crashes, total.moves];
    assert!(counts.iter().all(|count| *count > 10), "{total:?}");
    assert!(total.fetched > total.records, "{total:?}");
}
