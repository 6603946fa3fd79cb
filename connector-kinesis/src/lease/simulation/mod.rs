//! Members' state machines on a virtual clock, against a model of the table.
//!
//! A seed decides when members join, leave and stall, and when shards split and merge. In a rough
//! run they are also killed, frozen and cut off, and requests and answers are lost, late and out
//! of order. `LEASE_SEEDS=FIRST..END` picks the seeds, and a failure names its own.
//!
//! A test compares the model with `dynalite`. No two running members may hold one lease, and no
//! position may go back. After the last fault, the shards must be read again within 25 s, and then
//! come to rest in balance. The tests run 100 seeds. To choose others:
//!
//! ```sh
//! LEASE_SEEDS=0..100000 cargo test --release -p connector-kinesis --lib every_seed -- --nocapture
//! ```

mod member;
pub(super) mod table;
mod world;

use std::ops::Range;

use self::world::{Tally, World};

fn seeds() -> Range<u64> {
    let chosen = std::env::var("LEASE_SEEDS").unwrap_or_else(|_| "0..100".to_owned());
    let (first, end) = chosen.split_once("..").expect("a range like 0..100");
    first.parse().unwrap()..end.parse().unwrap()
}

fn simulate(seed: u64) -> Tally {
    let outcome = std::panic::catch_unwind(|| World::new(seed).run());
    outcome.unwrap_or_else(|_| panic!("seed {seed} failed: see above"))
}

#[test]
fn leases_keep_every_promise_for_every_seed() {
    let mut total = Tally::default();
    for seed in seeds() {
        total.add(&simulate(seed));
    }
    println!("{total:?}");
}

#[test]
fn a_seed_replays_exactly_and_the_seeds_reach_every_kind_of_trouble() {
    let mut total = Tally::default();
    for seed in 0..20 {
        let tally = simulate(seed);
        assert_eq!(simulate(seed), tally, "seed {seed}");
        total.add(&tally);
    }
    let counts = [total.revoked, total.lost, total.refused, total.reshards];
    assert!(counts.iter().all(|count| *count > 10), "{total:?}");
}
