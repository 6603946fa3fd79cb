//! Whether a job is alive and ready, for a supervisor's probes.

use std::{
    fmt,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use crate::lock;

/// Where a job stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Phase {
    /// It connects and restores, at first or after an aborted transaction.
    Starting,
    /// It was started as a [standby](crate::checkpoint::Checkpoints::standby), and doesn't run yet.
    Standby,
    /// It moves records, or waits for a server to give or take them.
    Running,
    /// It was asked to stop, and flushes.
    Stopping,
    /// It has returned with no error.
    Ended,
    /// Its own code has made no progress for too long, so only a restart can help.
    Stuck,
    /// It has returned an error.
    Failed,
}

impl Phase {
    /// Whether the job should be left to go on.
    pub fn is_alive(self) -> bool {
        !matches!(self, Self::Stuck | Self::Failed)
    }

    /// Whether the job has started, and is doing its work.
    pub fn is_ready(self) -> bool {
        self == Self::Running
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Starting => "starting",
            Self::Standby => "standby",
            Self::Running => "running",
            Self::Stopping => "stopping",
            Self::Ended => "ended",
            Self::Stuck => "stuck",
            Self::Failed => "failed",
        })
    }
}

/// The health of one job, which any thread can read. Clones share it.
///
/// A [`Pipeline`](crate::Pipeline::health) reports to it by itself. Another host calls
/// [`set_phase`](Self::set_phase), and [`beat`](Self::beat) from the loop that runs its steps.
///
/// A time extractor or an error handler that blocks makes a pipeline stuck only on a runtime of one
/// thread. On other runtimes it shows as lag.
#[derive(Debug, Clone)]
pub struct Health(Arc<Mutex<Reports>>);

#[derive(Debug)]
struct Reports {
    stuck_after: Duration,
    phase: Phase,
    /// A host that has never beaten isn't expected to.
    last_beat: Option<Instant>,
    /// For how long an async step has waited for one element.
    step_wait: Duration,
}

impl Health {
    /// The usual time after which a job is stuck.
    pub const STUCK_AFTER: Duration = Duration::from_secs(60);

    /// A job that is starting. It is stuck once it hasn't beaten for `stuck_after`, or an async
    /// step has taken that long over one element. A pipeline beats once a second.
    pub fn new(stuck_after: Duration) -> Self {
        Self(Arc::new(Mutex::new(Reports {
            stuck_after,
            phase: Phase::Starting,
            last_beat: None,
            step_wait: Duration::ZERO,
        })))
    }

    /// Where the job stands now.
    pub fn phase(&self) -> Phase {
        lock(&self.0).phase_at(Instant::now())
    }

    /// Says what the job is doing.
    pub fn set_phase(&self, phase: Phase) {
        let mut reports = lock(&self.0);
        reports.phase = phase;
        if phase != Phase::Stopping {
            reports.step_wait = Duration::ZERO;
        }
    }

    /// Says that the job's loop is turning. Call it also while the job waits for a server.
    pub fn beat(&self) {
        lock(&self.0).last_beat = Some(Instant::now());
    }

    pub(crate) fn set_step_wait(&self, wait: Duration) {
        lock(&self.0).step_wait = wait;
    }
}

impl Default for Health {
    fn default() -> Self {
        Self::new(Self::STUCK_AFTER)
    }
}

impl Reports {
    fn phase_at(&self, now: Instant) -> Phase {
        if matches!(self.phase, Phase::Ended | Phase::Failed) {
            return self.phase;
        }
        let silence = self.last_beat.map_or(Duration::ZERO, |beat| now - beat);
        if silence.max(self.step_wait) > self.stuck_after {
            return Phase::Stuck;
        }
        self.phase
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn phase_after(health: &Health, seconds: u64) -> Phase {
        lock(&health.0).phase_at(Instant::now() + Duration::from_secs(seconds))
    }

    #[test]
    fn a_job_is_stuck_only_between_its_first_beat_and_its_end() {
        let health = Health::new(Duration::from_secs(1000));
        assert_eq!(phase_after(&health, 2000), Phase::Starting);
        health.set_phase(Phase::Running);
        health.beat();
        assert_eq!(phase_after(&health, 500), Phase::Running);
        assert_eq!(phase_after(&health, 2000), Phase::Stuck);
        health.set_phase(Phase::Ended);
        assert_eq!(phase_after(&health, 2000), Phase::Ended);
    }
}
