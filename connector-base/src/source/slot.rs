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
    meters: Meters,
}

struct Meters {
    records: Counter,
    bytes: Counter,
    late: Counter,
    paused: Gauge,
    pending: Gauge,
    /// The records and bytes of the first chunk that are already counted.
    counted: (usize, usize),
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
            counted: (0, 0),
        };
        Self {
            source,
            ticket,
            buffer: Buffer::new(state),
            request: Request::None,
            paused: false,
            queued: false,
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
        if let Some(drained) = run.drained {
            self.meters.count_up_to(drained);
            self.meters.counted = (0, 0);
        }
    }

    /// Brings the metrics up to date.
    pub(super) fn publish(&mut self, held: bool) {
        self.meters.count_up_to(self.buffer.partly_drained());
        self.meters.paused.set(u8::from(held || self.paused));
        if let Some(pending) = self.buffer.pending() {
            self.meters.pending.set(pending as f64);
        }
    }

    pub(super) fn evict(&mut self) -> crate::Result<()> {
        self.publish(true);
        self.buffer.evict()?;
        (self.meters.counted, self.request) = ((0, 0), Request::None);
        Ok(())
    }
}

impl Meters {
    fn count_up_to(&mut self, (records, bytes): (usize, usize)) {
        self.records.increment((records - self.counted.0) as u64);
        self.bytes.increment((bytes - self.counted.1) as u64);
        self.counted = (records, bytes);
    }
}
