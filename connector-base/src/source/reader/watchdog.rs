//! Once a second, publishes a reader's metrics and warns of what disturbs its event time.

use std::{
    task::{Context, Poll},
    time::Duration,
};

use futures::FutureExt;
use tokio::runtime::Handle;

use super::meters::Meters;
use crate::{
    Result,
    config::Setting,
    runtime::task::Task,
    source::schedule::{FutureRecord, Scheduler},
    time::Level,
};

const TICK: Duration = Duration::from_secs(1);
const FIRST_WARNING_TICKS: u64 = 10;
const REPEAT_WARNING_TICKS: u64 = 60;
/// Some waiting is normal for a split that is ahead, so that is warned of later and less often.
const HELD_WARNING_TICKS: u64 = 30;
const REPEAT_HELD_WARNING_TICKS: u64 = 600;

pub(super) struct Watchdog {
    runtime: Handle,
    tick: Task<()>,
    /// The reader's watermark at the last tick.
    watermark: Level,
    stalled_ticks: u64,
    ticks: u64,
    /// The ticks from which these warnings may be given again.
    next_future_warning: u64,
    next_held_warning: u64,
}

impl Watchdog {
    pub(super) fn new(runtime: &Handle) -> Self {
        Self {
            runtime: runtime.clone(),
            tick: Task::sleep(runtime, TICK),
            watermark: Level::UNSET,
            stalled_ticks: 0,
            ticks: 0,
            next_future_warning: 0,
            next_held_warning: 0,
        }
    }

    /// Acts on the seconds that have passed. `is_blocked` says that the reader has just found no
    /// record to hand out.
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        scheduler: &mut Scheduler,
        meters: &mut Meters,
        is_blocked: bool,
    ) -> Result<()> {
        while let Poll::Ready(result) = self.tick.poll_unpin(cx) {
            self.tick = Task::sleep(&self.runtime, TICK);
            result?;
            self.ticks += 1;
            meters.publish(scheduler);
            scheduler.count_second();
            self.check_progress(scheduler, is_blocked);
        }
        if self.ticks >= self.next_future_warning
            && let Some((record, count)) = scheduler.take_future_record()
        {
            self.next_future_warning = self.ticks + REPEAT_WARNING_TICKS;
            warn_of_future(&record, count);
        }
        Ok(())
    }

    /// The reader is stalled while records wait at the gate, none passes and the watermark stands still.
    fn check_progress(&mut self, scheduler: &Scheduler, is_blocked: bool) {
        let gate = scheduler.gate();
        let is_stalled = is_blocked && gate.has_ready() && gate.watermark() == self.watermark;
        self.watermark = gate.watermark();
        if !is_stalled {
            self.stalled_ticks = 0;
            self.warn_of_held(scheduler);
            return;
        }
        self.stalled_ticks += 1;
        if self.stalled_ticks % REPEAT_WARNING_TICKS == FIRST_WARNING_TICKS {
            warn_of_stall(scheduler, self.stalled_ticks);
        }
    }

    /// Names the split that is furthest ahead, of those that have waited long while others flow.
    fn warn_of_held(&mut self, scheduler: &Scheduler) {
        if self.ticks < self.next_held_warning {
            return;
        }
        let held = || scheduler.held_for(HELD_WARNING_TICKS);
        let Some(slot) = held().max_by_key(|slot| slot.state().watermark) else {
            return;
        };
        let state = slot.state();
        let Some(time) = state.watermark() else {
            return;
        };
        self.next_held_warning = self.ticks + REPEAT_HELD_WARNING_TICKS;
        let others = match held().count() - 1 {
            0 => String::new(),
            count => format!(" ({count} more are held too)"),
        };
        let slowest = match (scheduler.slowest(), scheduler.holdup()) {
            (Some(slowest), _) => slowest.state().id.to_string(),
            (None, Some(holdup)) => holdup.to_string(),
            (None, None) => "the alignment group".to_owned(),
        };
        tracing::warn!(
            "{} has been held for {} s while other splits are read{others}: its watermark is \
             {time}, more than the allowed drift ahead of {slowest}; unless that is catching up, \
             check the times of their records",
            state.id,
            slot.held_seconds()
        );
    }
}

fn warn_of_future(record: &FutureRecord, count: u64) {
    let FutureRecord {
        split,
        position,
        time,
    } = record;
    tracing::warn!(
        "{split}: the record at {position} is dated {time}, past the future limit, so it is passed \
         on and moves no watermark ({count} so far); if such times are right, raise \
         {} or turn it off",
        Setting::new("future_limit")
    );
}

fn warn_of_stall(scheduler: &Scheduler, seconds: u64) {
    let Some(slot) = scheduler.slowest() else {
        if let Some(holdup) = scheduler.holdup() {
            tracing::warn!(
                "this member has waited {seconds} s for {holdup}: that member is slower or has \
                 stopped, or the split is quiet and needs an idle timeout ({})",
                Setting::new("idle_after")
            );
            return;
        }
        tracing::warn!(
            "the alignment group has held this reader for {seconds} s: another reader is slower \
             or hasn't reported, or a split is between readers"
        );
        return;
    };
    let state = slot.state();
    let reason = if slot.is_paused() {
        "it is paused; resume it".to_owned()
    } else if state.is_finished() {
        "it has closed, and its successors haven't been listed yet".to_owned()
    } else if slot.is_quiet() {
        let setting = Setting::new("idle_after");
        format!("it has no new records; set an idle timeout ({setting}) to go on without it")
    } else {
        let setting = Setting::new("max_drift");
        format!("its next records haven't arrived; check its server, or raise {setting}")
    };
    let split = &state.id;
    tracing::warn!("{split} has held all other splits for {seconds} s: {reason}");
}
