//! A seeded simulation of the real reader, alignment, checkpoint and producer code on a virtual clock.
//!
//! A seed decides everything: the splits and their times, the settings, each delay and fault, each
//! crash, and the number of readers after it. Checkers hold each promise throughout, and once the
//! faults stop the job must finish.
//!
//! | A seed decides | Choices |
//! |---|---|
//! | The input | A backlog or a live stream; skewed, empty, late-listed, ending, splitting and merging splits; records with no time, stragglers, and times at the ends of the range |
//! | The settings | Drift, out-of-orderness, idleness, budgets from 1 byte, batch size, queue limit, one fetcher or one for each split |
//! | The faults | Slow, failing, hanging and greedy fetches; outages; failed listings; failed, hanging and rerouted sends; lost replies from the sink and the storage; a stalled consumer |
//! | The host | Crashes, and one to three readers after each; a local or a remote group, whose messages are delayed, repeated and reordered; splits that move or pause; completion notices that are lost or out of order |
//!
//! `checkers.rs` holds order, lineage, drift, the watermark, idleness, memory, the queue limit, what
//! a checkpoint covers, and what the server is told. A failure names its seed, which replays it.

mod checkers;
mod host;
mod job;
mod scenario;
mod seeds;
mod sink;
mod source;
mod storage;
mod world;

use std::{fmt, ops::AddAssign, panic::AssertUnwindSafe, sync::Arc};

use scenario::Scenario;
use world::World;

/// What happened in one or more simulations. The same seed gives the same counts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tally {
    /// Records handed out, those repeated after a crash too.
    pub records: u64,
    /// Records that were late, and allowed to be.
    pub late: u64,
    /// Fetches, listings, sends and storage calls that failed or hung.
    pub faults: u64,
    /// Records fetched, those dropped and fetched again too.
    pub fetched: u64,
    /// Checkpoints completed.
    pub checkpoints: u64,
    /// Crashes.
    pub crashes: u64,
    /// Splits moved between readers.
    pub moves: u64,
    /// Virtual milliseconds.
    pub millis: u64,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.records += other.records;
        self.late += other.late;
        self.faults += other.faults;
        self.fetched += other.fetched;
        self.checkpoints += other.checkpoints;
        self.crashes += other.crashes;
        self.moves += other.moves;
        self.millis += other.millis;
    }
}

/// A promise that was broken, with the seed that replays it.
#[derive(Debug, Clone)]
pub struct Failure {
    seed: u64,
    broken: String,
    scenario: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "seed {}: {}\n{}", self.seed, self.broken, self.scenario)
    }
}

impl std::error::Error for Failure {}

/// Runs the simulation that `seed` decides. Call it outside any Tokio runtime.
pub fn simulate(seed: u64) -> Result<Tally, Failure> {
    // The base draws its jitter from this thread's generator.
    fastrand::seed(seed);
    let mut random = fastrand::Rng::with_seed(seed);
    let scenario = Arc::new(Scenario::draw(&mut random));
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build();
    let runtime = runtime.expect("a runtime with no I/O and no threads");
    let run = async { job::run(World::new(scenario.clone(), random)).await };
    let result = std::panic::catch_unwind(AssertUnwindSafe(|| runtime.block_on(run)));
    let result = result.unwrap_or_else(|_| Err(Broken("it panicked".to_owned())));
    result.map_err(|Broken(broken)| Failure {
        seed,
        broken,
        scenario: format!("{:?}", scenario.settings),
    })
}

/// What was found wrong.
#[derive(Debug)]
struct Broken(String);

impl From<connector_base::Error> for Broken {
    fn from(error: connector_base::Error) -> Self {
        Self(format!(
            "the job failed, with only passing faults: {error:#}"
        ))
    }
}
