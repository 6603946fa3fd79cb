//! The metrics of a reader and of its splits.

use std::{
    collections::BTreeSet,
    task::{Context, Poll},
    time::Duration,
};

use futures::FutureExt;
use metrics::{Counter, Gauge};
use tokio::runtime::Handle;

use super::lag::{SourceLag, SplitLag};
use crate::{
    SplitId, Timestamp,
    runtime::task::Task,
    source::{
        discover::Clients,
        erased::NamedSource,
        schedule::{Notice, Scheduler, Tally},
    },
    telemetry::{is_recorded, recorder_forgets, split_labels},
};

/// How many splits may leave their series behind, in a recorder that never removes any.
const MOST_LEFT_BEHIND: usize = 1000;
/// The `split` label under which further splits are counted together.
const SHARED_NAME: &str = "(other)";
/// A reader that is polled publishes more often than this by itself.
const OVERDUE: Duration = Duration::from_millis(1500);

/// Turns the scheduler's notices into metrics, and bounds the series that outlive their splits.
pub(super) struct Meters {
    sources: Vec<SourceMeters>,
    /// Each split's series, by the index of its slot.
    splits: Vec<Option<SplitMeters>>,
    /// The splits that have gone, and whose series the recorder still has.
    left_behind: BTreeSet<SplitId>,
    /// The slots whose lag is observed once the present notices have been read.
    to_observe: Vec<usize>,
    /// The reader had taken in every answer by this time, so any that it takes in is newer.
    taken_in_at: Timestamp,
    runtime: Handle,
    /// It ends when publishing is overdue. There is none without a recorder.
    overdue: Option<Task<()>>,
}

struct SourceMeters {
    kind: &'static str,
    watermark: Gauge,
    /// There is none without a recorder.
    lag: Option<SourceLag>,
}

impl Meters {
    pub(super) fn new(sources: &[NamedSource], clients: &Clients, runtime: &Handle) -> Self {
        let is_recorded = is_recorded();
        let sources = sources.iter().zip(clients.iter()).map(|(named, client)| {
            let kind = named.source.kind();
            let labels = [
                ("connector", kind.to_owned()),
                ("source", named.name.to_string()),
            ];
            SourceMeters {
                kind,
                watermark: metrics::gauge!("connector_watermark_seconds", &labels),
                lag: is_recorded.then(|| SourceLag::start(kind, client, runtime)),
            }
        });
        Self {
            sources: sources.collect(),
            splits: Vec::new(),
            left_behind: BTreeSet::new(),
            to_observe: Vec::new(),
            taken_in_at: Timestamp::now(),
            runtime: runtime.clone(),
            overdue: is_recorded.then(|| Task::sleep(runtime, OVERDUE)),
        }
    }

    /// Records what has happened to the splits since the last call.
    pub(super) fn update(&mut self, scheduler: &mut Scheduler) {
        for notice in scheduler.take_notices() {
            match notice {
                Notice::Entered {
                    slot,
                    source,
                    split,
                } => {
                    self.enter(slot, source, split);
                    self.to_observe.push(slot);
                }
                Notice::Counted { slot, tally } => {
                    if let Some(meters) = &mut self.splits[slot] {
                        meters.count(&tally);
                        self.to_observe.push(slot);
                    }
                }
                Notice::Measured { slot, is_waiting } => {
                    if let Some(meters) = &mut self.splits[slot] {
                        meters.paused.set(u8::from(is_waiting));
                        meters.is_lag_due = true;
                    }
                }
                Notice::Left { slot } => self.leave(slot),
            }
        }
        self.observe_lag(scheduler);
    }

    fn observe_lag(&mut self, scheduler: &Scheduler) {
        for index in self.to_observe.drain(..) {
            if let Some(meters) = &mut self.splits[index]
                && let Some(lag) = &meters.lag
                && let Some(slot) = scheduler.slot(index)
            {
                lag.observe(meters.unobserved, slot, self.taken_in_at);
                meters.unobserved = 0;
                if meters.is_lag_due {
                    lag.publish(slot, Timestamp::now());
                    meters.is_lag_due = false;
                }
            }
        }
    }

    /// Brings every series up to date, for a reader that has just taken in its fetchers' answers.
    /// It takes time in proportion to the number of splits.
    pub(super) fn publish(&mut self, scheduler: &mut Scheduler) {
        self.measure(scheduler);
        self.taken_in_at = Timestamp::now();
    }

    /// Does the same in place of a reader that isn't being polled, and has `cx` woken to do it again.
    pub(super) fn publish_if_overdue(&mut self, cx: &mut Context<'_>, scheduler: &mut Scheduler) {
        while let Some(overdue) = &mut self.overdue
            && let Poll::Ready(result) = overdue.poll_unpin(cx)
        {
            match result {
                Ok(()) => self.measure(scheduler),
                // The runtime has gone, which the reader's next poll reports.
                Err(_) => self.overdue = None,
            }
        }
    }

    fn measure(&mut self, scheduler: &mut Scheduler) {
        scheduler.measure();
        self.update(scheduler);
        if let Some(time) = scheduler.gate().watermark().time() {
            for source in &self.sources {
                source.watermark.set(time.as_millis() as f64 / 1000.0);
            }
        }
        if let Some(overdue) = &mut self.overdue {
            *overdue = Task::sleep(&self.runtime, OVERDUE);
        }
    }

    fn enter(&mut self, slot: usize, source: usize, split: SplitId) {
        if slot >= self.splits.len() {
            self.splits.resize_with(slot + 1, || None);
        }
        debug_assert!(self.splits[slot].is_none(), "a slot's last split has left");
        let source = &self.sources[source];
        let has_series = self.left_behind.remove(&split);
        let meters = if has_series || self.left_behind.len() < MOST_LEFT_BEHIND {
            SplitMeters::own(source, split, self.taken_in_at)
        } else {
            SplitMeters::counters(source.kind, &SplitId::new(split.source(), SHARED_NAME))
        };
        self.splits[slot] = Some(meters);
    }

    fn leave(&mut self, slot: usize) {
        let Some(meters) = self.splits[slot].take() else {
            return;
        };
        meters.paused.set(0);
        if let Some(lag) = meters.lag {
            lag.finish();
        }
        if let Some(split) = meters.owner
            && !recorder_forgets()
        {
            self.left_behind.insert(split);
        }
    }
}

/// One split's series.
struct SplitMeters {
    /// The split, unless it shares its series with others.
    owner: Option<SplitId>,
    records: Counter,
    bytes: Counter,
    late: Counter,
    future: Counter,
    paused: Gauge,
    lag: Option<SplitLag>,
    /// The records that were counted since the lag was last observed.
    unobserved: u64,
    /// Whether the lag is published when it is next observed.
    is_lag_due: bool,
}

impl SplitMeters {
    fn own(source: &SourceMeters, split: SplitId, since: Timestamp) -> Self {
        let labels = split_labels(source.kind, &split);
        let counters = Self::counters(source.kind, &split);
        Self {
            paused: metrics::gauge!("connector_split_paused", labels),
            lag: source.lag.as_ref().map(|lag| lag.track(&split, since)),
            is_lag_due: true,
            owner: Some(split),
            ..counters
        }
    }

    /// This has no gauges, since splits that share a series would overwrite each other's values.
    fn counters(kind: &'static str, split: &SplitId) -> Self {
        let labels = split_labels(kind, split);
        Self {
            owner: None,
            records: metrics::counter!("connector_records_in_total", labels.clone()),
            bytes: metrics::counter!("connector_bytes_in_total", labels.clone()),
            late: metrics::counter!("connector_late_records_total", labels.clone()),
            future: metrics::counter!("connector_future_records_total", labels),
            paused: Gauge::noop(),
            lag: None,
            unobserved: 0,
            is_lag_due: false,
        }
    }

    fn count(&mut self, tally: &Tally) {
        self.unobserved += tally.records as u64;
        self.records.increment(tally.records as u64);
        self.bytes.increment(tally.payload as u64);
        if tally.late > 0 {
            self.late.increment(tally.late as u64);
        }
        if tally.future > 0 {
            self.future.increment(tally.future as u64);
        }
    }
}
