//! A producer's metrics.

use std::time::Duration;

use metrics::{Counter, Gauge, Histogram};
use tokio::time::Instant;

use crate::telemetry::named_sink_labels;

const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct Meters {
    pub(super) records: Counter,
    pub(super) bytes: Counter,
    pub(super) errors: Counter,
    pub(super) retries: Counter,
    pub(super) cycles: Counter,
    pub(super) outstanding: Gauge,
    pub(super) send_duration: Histogram,
    pub(super) backpressure: Backpressure,
}

impl Meters {
    pub(super) fn new(kind: &'static str, name: &str) -> Self {
        let labels = || named_sink_labels(kind, name);
        Self {
            records: metrics::counter!("connector_records_out_total", labels()),
            bytes: metrics::counter!("connector_bytes_out_total", labels()),
            errors: metrics::counter!("connector_send_errors_total", labels()),
            retries: metrics::counter!("connector_send_retries_total", labels()),
            cycles: metrics::counter!("connector_backpressure_cycles_total", labels()),
            outstanding: metrics::gauge!("connector_outstanding_records", labels()),
            send_duration: metrics::histogram!("connector_send_duration_seconds", labels()),
            backpressure: Backpressure {
                seconds: metrics::counter!("connector_backpressure_seconds_total", labels()),
                uncounted: Duration::ZERO,
                pressed_at: None,
            },
        }
    }
}

/// Adds up the time for which the queue is full or a flush waits.
#[derive(Clone)]
pub(super) struct Backpressure {
    seconds: Counter,
    /// The facade's counters take whole numbers, so less than a second waits here.
    uncounted: Duration,
    /// The time of the last update, if there was backpressure then.
    pressed_at: Option<Instant>,
}

impl Backpressure {
    /// Counts the time since the last update, and notes whether there is backpressure from `now` on.
    pub(super) fn update(&mut self, is_pressed: bool, now: Instant) {
        if let Some(pressed_at) = self.pressed_at {
            self.uncounted += now - pressed_at;
        }
        self.pressed_at = is_pressed.then_some(now);
        if self.uncounted >= SECOND {
            let whole = self.uncounted.as_secs();
            self.seconds.increment(whole);
            self.uncounted -= Duration::from_secs(whole);
        }
    }

    /// When to update if nothing else happens, so that a stall is counted while it lasts.
    pub(super) fn next_update(&self) -> Option<Instant> {
        Some(self.pressed_at? + SECOND)
    }
}
