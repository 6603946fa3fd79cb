//! Tells a job's health what the job is doing.

use std::{
    future::poll_fn,
    pin::pin,
    time::{Duration, Instant},
};

use tokio::time::MissedTickBehavior;

use crate::{
    Result,
    health::{Health, Phase},
    pipeline::steps::Chain,
    runtime::task,
};

const BEAT_INTERVAL: Duration = Duration::from_secs(1);
const CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// Those who watch a job. With none, every call does nothing.
#[derive(Clone, Default)]
pub(in crate::pipeline) struct Observers {
    pub(in crate::pipeline) health: Option<Health>,
    /// It is held so that it serves until the job has ended.
    #[cfg(feature = "service")]
    pub(in crate::pipeline) _service: Option<crate::service::Service>,
}

impl Observers {
    /// Runs `job`, and beats on its task. So the beats go on through any wait, and stop when a step
    /// blocks the thread.
    pub(in crate::pipeline) async fn watch<T>(
        self,
        job: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let Some(health) = &self.health else {
            return job.await;
        };
        task::runtime(None)?;
        let mut beats = tokio::time::interval(BEAT_INTERVAL);
        beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        health.beat();
        let mut job = pin!(job);
        let watched = poll_fn(|cx| {
            while beats.poll_tick(cx).is_ready() {
                health.beat();
            }
            job.as_mut().poll(cx)
        });
        let result = watched.await;
        health.set_phase(match result {
            Ok(_) => Phase::Ended,
            Err(_) => Phase::Failed,
        });
        result
    }

    pub(super) fn set_phase(&self, phase: Phase) {
        if let Some(health) = &self.health {
            health.set_phase(phase);
        }
    }

    pub(super) fn step_watch(&self) -> StepWatch {
        StepWatch {
            health: self.health.clone(),
            checked_at: Instant::now(),
            reported: Duration::ZERO,
        }
    }
}

/// Notices an async step that doesn't return, which leaves the job's task free to beat.
pub(super) struct StepWatch {
    health: Option<Health>,
    checked_at: Instant,
    /// The wait that the health was last told of.
    reported: Duration,
}

impl StepWatch {
    /// Call it after each poll of the steps. It looks at them twice a second, and at every call
    /// while one is slow: the job may wait for an output next, and mustn't seem stuck meanwhile.
    pub(super) fn check(&mut self, chain: &mut dyn Chain) {
        let Some(health) = &self.health else {
            return;
        };
        if self.reported < CHECK_INTERVAL && self.checked_at.elapsed() < CHECK_INTERVAL {
            return;
        }
        self.checked_at = Instant::now();
        let steps = chain.steps();
        let longest = steps.iter().map(|step| step.waited()).max();
        self.reported = longest.unwrap_or_default();
        health.set_step_wait(self.reported);
    }
}
