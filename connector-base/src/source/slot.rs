//! All that a reader keeps for one split that it is reading.

use std::time::Duration;

use metrics::{Counter, Gauge};

use super::{
    SplitState,
    buffer::{Buffer, Run},
    link::Ticket,
};
use crate::{telemetry::split_labels, watermark::Alignment};

/// How the splits of one source are treated.
#[derive(Debug, Clone)]
pub(super) struct Rules {
    pub(super) kind: &'static str,
    pub(super) alignment: Alignment,
    pub(super) idle_after: Option<Duration>,
    pub(super) unpausable: bool,
}

/// Where a split's next fetch stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Request {
    None,
    /// Its dropped records have reached the gate, and must be fetched again.
    Due,
    /// On its way. It is undisturbed if the split has been empty and unpaused all along.
    Sent {
        undisturbed: bool,
    },
}

pub(super) struct Slot {
    pub(super) source: usize,
    pub(super) ticket: Ticket,
    pub(super) buffer: Buffer,
    pub(super) request: Request,
    pub(super) paused: bool,
    /// It is in the queue of slots that may need a fetch.
    pub(super) queued: bool,
    /// It joins that queue when fewer bytes than this are left to hand out.
    pub(super) ask_below: usize,
    meters: Meters,
}

struct Meters {
    records: Counter,
    bytes: Counter,
    late: Counter,
    paused: Gauge,
    pending: Gauge,
    /// The records and bytes that have been handed out since the counters last moved.
    uncounted: (usize, usize),
}

impl Slot {
    pub(super) fn new(source: usize, rules: &Rules, ticket: Ticket, state: SplitState) -> Self {
        let labels = split_labels(rules.kind, &state.id);
        let meters = Meters {
            records: metrics::counter!("connector_records_in_total", labels.clone()),
            bytes: metrics::counter!("connector_bytes_in_total", labels.clone()),
            late: metrics::counter!("connector_late_records_total", labels.clone()),
            paused: metrics::gauge!("connector_split_paused", labels.clone()),
            pending: metrics::gauge!("connector_pending_records", labels),
            uncounted: (0, 0),
        };
        Self {
            source,
            ticket,
            buffer: Buffer::new(state),
            request: Request::None,
            paused: false,
            queued: false,
            ask_below: 0,
            meters,
        }
    }

    /// Whether the gate should consider it: it has a next record, or knows that record's time.
    #[inline]
    pub(super) fn is_ready(&self) -> bool {
        let parked = || self.request == Request::None && self.buffer.dropped().is_some();
        !self.paused && (!self.buffer.is_empty() || parked())
    }

    /// Counts by the chunk, since a run can be a single record.
    #[inline]
    pub(super) fn count(&mut self, run: &Run) {
        if run.late > 0 {
            self.meters.late.increment(run.late as u64);
        }
        self.meters.uncounted.0 += run.records;
        self.meters.uncounted.1 += run.payload;
        if run.drained {
            self.meters.count();
        }
    }

    /// Brings the metrics up to date.
    pub(super) fn publish(&mut self, held: bool) {
        self.meters.count();
        self.meters.paused.set(u8::from(held || self.paused));
        if let Some(pending) = self.buffer.pending() {
            self.meters.pending.set(pending as f64);
        }
    }

    pub(super) fn evict(&mut self) -> crate::Result<()> {
        self.publish(true);
        self.buffer.evict()?;
        self.request = Request::None;
        Ok(())
    }
}

impl Meters {
    fn count(&mut self) {
        let (records, bytes) = std::mem::take(&mut self.uncounted);
        self.records.increment(records as u64);
        self.bytes.increment(bytes as u64);
    }
}
