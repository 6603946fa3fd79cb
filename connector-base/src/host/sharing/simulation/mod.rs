//! A seeded simulation of a group: the real [`Participant`](super::Participant) and gate in each
//! member, around a coordinator and rows that are only data.
//!
//! A seed decides the `scenario`, each delay, stale read, move, kill, freeze, join and leave. The
//! `world` checks each promise as records are handed out and rows are stored. Once the trouble stops,
//! the group must finish. `SIMULATOR_SEEDS=FIRST..END` picks the seeds.
//!
//! Transactions are aborted too. The tests run 1,000 seeds, and 100,000 take about 90 seconds:
//!
//! ```sh
//! SIMULATOR_SEEDS=0..100000 cargo test -p connector-base --lib ownership_and_alignment -- --nocapture
//! ```

mod process;
mod reader;
mod scenario;
mod world;

use std::{ops::Range, time::Duration};

use fastrand::Rng;

use super::Note;
use crate::time::Level;
use process::{Process, Status};
use scenario::Scenario;
use world::{Tally, World};

const STEP: Duration = Duration::from_millis(10);
/// A group that hasn't finished after this many steps has stalled.
const MOST_STEPS: usize = 3000;

struct Simulation {
    world: World,
    /// Each member that has ever started. Its index is its number in the world.
    processes: Vec<Process>,
}

impl Simulation {
    fn new(scenario: Scenario, random: Rng) -> Self {
        let members = scenario.members;
        let mut simulation = Self {
            world: World::new(scenario, random),
            processes: Vec::new(),
        };
        for _ in 0..members {
            simulation.start_member();
        }
        simulation
    }

    fn start_member(&mut self) {
        let process = Process::start(self.processes.len(), &mut self.world);
        self.processes.push(process);
    }

    fn running(&self) -> Vec<usize> {
        let is_running = |member: &usize| self.processes[*member].status == Status::Running;
        (0..self.processes.len()).filter(is_running).collect()
    }

    fn step(&mut self) {
        self.world.tick(STEP);
        let running = self.running();
        self.world.coordinate(&running, &mut self.processes);
        for process in &mut self.processes {
            process.step(&mut self.world);
        }
    }

    fn make_trouble(&mut self) {
        let running = self.running();
        let Some(member) = self.world.random.choice(running) else {
            self.start_member();
            return;
        };
        let process = &mut self.processes[member];
        let world = &mut self.world;
        let has_crashes = world.scenario.has_crashes;
        match world.random.u8(..24) {
            0 if has_crashes => {
                process.status = Status::Dead;
                world.tally.kills += 1;
            }
            1 if has_crashes => {
                process.status = Status::Frozen;
                world.tally.freezes += 1;
            }
            2 if has_crashes => world.tick(Duration::from_secs(10)),
            3 => process.stop(),
            4 | 5 => world.move_a_split(member),
            6 => self.start_member(),
            _ => {}
        }
    }

    fn run(&mut self) {
        for step in 0..MOST_STEPS {
            if step < self.world.scenario.troubled_steps {
                self.make_trouble();
            } else if self.world.is_complete() && self.has_ended() {
                return self.world.check_output();
            } else if self.running().is_empty() {
                self.start_member();
            }
            self.step();
        }
        panic!("the group has stalled");
    }

    /// In a bounded read, every member must end by itself.
    fn has_ended(&self) -> bool {
        let is_dead = |process: &Process| process.status == Status::Dead;
        !self.world.scenario.is_bounded || self.processes.iter().all(is_dead)
    }
}

fn simulate(seed: u64) -> Tally {
    let mut random = Rng::with_seed(seed);
    let scenario = Scenario::draw(&mut random);
    let run = std::panic::AssertUnwindSafe(|| {
        let mut simulation = Simulation::new(scenario.clone(), random);
        simulation.run();
        simulation.world.tally
    });
    std::panic::catch_unwind(run).unwrap_or_else(|_| panic!("seed {seed}: {scenario:?}"))
}

fn seeds() -> Range<u64> {
    let chosen = std::env::var("SIMULATOR_SEEDS").unwrap_or_else(|_| "0..1000".to_owned());
    let (first, end) = chosen.split_once("..").expect("a range like 0..100");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn ownership_and_alignment_hold_for_every_seed() {
    let mut total = Tally::default();
    for seed in seeds() {
        total += simulate(seed);
    }
    println!("{total:?}");
}

#[test]
fn a_seed_replays_exactly_and_the_seeds_reach_every_kind_of_trouble() {
    let mut total = Tally::default();
    for seed in 0..150 {
        let tally = simulate(seed);
        assert_eq!(simulate(seed), tally, "seed {seed}");
        total += tally;
    }
    let counts = [
        total.kills,
        total.freezes,
        total.releases,
        total.losses,
        total.aborts,
        total.repeats,
    ];
    assert!(counts.iter().all(|count| *count > 0), "{total:?}");
}

/// Prints what a round of commit and read covers and costs.
///
/// A round covers one drift of event time, plus the gap to a split's next record. The flush, the
/// write and the read that a real round also takes are not timed. Run it with:
///
/// ```text
/// cargo test -p connector-base --lib a_hundred_members -- --ignored --nocapture
/// ```
#[test]
#[ignore = "a measurement, which takes minutes without optimization"]
fn a_hundred_members_read_ten_thousand_splits() {
    const MEMBERS: usize = 100;
    const SPLITS: usize = 10_000;
    const ROUNDS: u64 = 3;

    let scenario = Scenario::backlog(MEMBERS, SPLITS);
    let drift = scenario.drift.unwrap();
    let mut simulation = Simulation::new(scenario, Rng::with_seed(1));
    while simulation.world.frontier() < drift {
        simulation.step();
    }
    let before = simulation.world.tally;
    let frontier = simulation.world.frontier();
    let began = std::time::Instant::now();
    while simulation.world.tally.reads < before.reads + ROUNDS * MEMBERS as u64 {
        simulation.step();
    }
    let elapsed = began.elapsed();
    let after = simulation.world.tally;
    let covered = (simulation.world.frontier() - frontier) as f64 / ROUNDS as f64;

    let text = Note::new("member-1".into(), Level::MAX).to_text();
    let began = std::time::Instant::now();
    for _ in 0..SPLITS {
        assert!(Note::parse(&text).is_some());
    }
    let parsing = began.elapsed();

    let reads = after.reads - before.reads;
    println!(
        "drifts of event time in a round: {:.2}",
        covered / drift as f64
    );
    println!(
        "rows read in a round: {}",
        (after.rows_read - before.rows_read) / ROUNDS
    );
    println!(
        "rows written in a round: {}",
        (after.rows_written - before.rows_written) / ROUNDS
    );
    println!(
        "a member's time for each round: {:?}",
        elapsed / reads as u32 + parsing
    );
    assert!(covered >= drift as f64 / 2.0, "a round covers {covered} ms");
}
