//! Runs contenders in turns, and prints a row for each.

use std::{
    process::{Command, Stdio},
    thread,
    time::Instant,
};

use connector_testing::{Spread, Usage};
use tempfile::tempdir;

use crate::{Arrivals, DRIFT_MILLIS};

const ROUNDS: usize = 5;

/// One run of one contender.
pub struct Sample {
    million_a_second: f64,
    cpu_nanos: f64,
    peak_mib: f64,
    /// What it wrote to standard output.
    pub arrivals: Arrivals,
}

impl Sample {
    /// Runs `command` to its end, in a new folder.
    pub fn of(command: &mut Command, records: u64) -> Self {
        let (folder, start) = (tempdir().unwrap(), Instant::now());
        let command = command.current_dir(&folder).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let output = child.stdout.take().unwrap();
        let checker = thread::spawn(move || Arrivals::of_lines(records, output));
        let (status, usage) = Usage::wait(&mut child);
        assert!(status.success(), "{command:?} failed");
        Self {
            million_a_second: records as f64 / start.elapsed().as_secs_f64() / 1e6,
            cpu_nanos: usage.cpu().as_nanos() as f64 / records as f64,
            peak_mib: usage.peak_memory().as_mib(),
            arrivals: checker.join().unwrap(),
        }
    }

    /// Checks that every record was written once.
    pub fn complete(self) -> Self {
        assert_eq!(self.arrivals.repeats(), 0);
        self
    }

    /// Checks that too, and that none ran past the drift.
    pub fn aligned(self) -> Self {
        let lead = self.arrivals.lead;
        assert!(lead <= DRIFT_MILLIS + 1, "a lead of {lead} ms");
        self.complete()
    }
}

/// Each cell is a median and a range. The first contender is the one that ratios refer to.
pub fn compare(contenders: &[(&str, &dyn Fn() -> Sample)]) {
    let mut samples: Vec<Vec<Sample>> = contenders.iter().map(|_| Vec::new()).collect();
    for _ in 0..ROUNDS {
        for ((_, run), samples) in contenders.iter().zip(&mut samples) {
            samples.push(run());
        }
    }
    println!(
        "\n| Copy | Million records a second | CPU ns a record | Records per CPU second, first = 1 \
         | Peak MiB |\n|---|---|---|---|---|"
    );
    let mut first = None;
    for ((name, _), samples) in contenders.iter().zip(&samples) {
        let of = |measure: fn(&Sample) -> f64| Spread::of(samples.iter().map(measure));
        let rate = of(|it| it.million_a_second);
        let (cpu, peak) = (of(|it| it.cpu_nanos), of(|it| it.peak_mib));
        let ratio = *first.get_or_insert(cpu.median) / cpu.median;
        println!("| {name} | {rate:.2} | {cpu} | {ratio:.1} | {peak} |");
    }
}
