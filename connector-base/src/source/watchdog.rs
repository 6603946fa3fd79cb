//! Once a second, publishes a reader's metrics and names a split that has held the others for long.

use std::{
    task::{Context, Poll},
    time::Duration,
};

use futures::FutureExt;
use metrics::Gauge;
use tokio::runtime::Handle;

use super::{scheduler::Scheduler, slot::Slot};
use crate::{Result, task::Task, watermark::Level};

const TICK: Duration = Duration::from_secs(1);
const FIRST_WARNING_TICKS: u64 = 10;
const REPEAT_WARNING_TICKS: u64 = 60;

pub(super) struct Watchdog {
    runtime: Handle,
    tick: Task<()>,
    gauges: Vec<Gauge>,
    watermark: Level,
    stalled_ticks: u64,
}

impl Watchdog {
    /// `gauges` show the watermark, one for each source.
    pub(super) fn new(runtime: &Handle, gauges: Vec<Gauge>) -> Self {
        Self {
            runtime: runtime.clone(),
            tick: Task::sleep(runtime, TICK),
            gauges,
            watermark: Level::UNSET,
            stalled_ticks: 0,
        }
    }

    /// `blocked` says that the reader has just found no record to hand out.
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        scheduler: &mut Scheduler,
        blocked: bool,
    ) -> Result<()> {
        while let Poll::Ready(result) = self.tick.poll_unpin(cx) {
            self.tick = Task::sleep(&self.runtime, TICK);
            result?;
            let moved = self.watermark != scheduler.gate.watermark();
            self.publish(scheduler);
            if moved || !blocked || !scheduler.gate.has_ready() {
                self.stalled_ticks = 0;
                continue;
            }
            self.stalled_ticks += 1;
            if self.stalled_ticks % REPEAT_WARNING_TICKS == FIRST_WARNING_TICKS {
                warn(scheduler.slowest(), self.stalled_ticks);
            }
        }
        Ok(())
    }

    pub(super) fn publish(&mut self, scheduler: &mut Scheduler) {
        scheduler.publish();
        self.watermark = scheduler.gate.watermark();
        if let Some(time) = self.watermark.time() {
            let seconds = time.as_millis() as f64 / 1000.0;
            self.gauges.iter().for_each(|gauge| gauge.set(seconds));
        }
    }
}

fn warn(slowest: Option<&Slot>, seconds: u64) {
    let Some(slot) = slowest else {
        tracing::warn!(
            "the alignment group has held this reader for {seconds} s: another reader is slower \
             or hasn't reported, or a split is between readers"
        );
        return;
    };
    let state = slot.buffer.state();
    let reason = if slot.paused {
        "it is paused; resume it"
    } else if state.is_finished() {
        "it has closed, and its successors haven't been listed yet"
    } else if slot.buffer.quiet().is_some() {
        "it has no new records; set an idle timeout (`idle_after`, `--idle-timeout`) to go on without it"
    } else {
        "its next records haven't arrived; check its server, or raise `max_drift`"
    };
    let split = &state.id;
    tracing::warn!("{split} has held all other splits for {seconds} s: {reason}");
}
