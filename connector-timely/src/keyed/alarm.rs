//! Has a worker run a step when a time on the clock has come.

use std::time::{Duration, Instant};

use connector_base::Timestamp;
use timely::scheduling::Activator;

/// The clock is read at least this often while a timer waits for it, since it may be set forward.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

pub(super) struct Alarm {
    activator: Activator,
    /// The earliest activation that was asked for.
    rings_at: Option<Instant>,
    /// The time on the clock that it is for.
    set_for: Option<Timestamp>,
}

impl Alarm {
    pub(super) fn new(activator: Activator) -> Self {
        Self {
            activator,
            rings_at: None,
            set_for: None,
        }
    }

    /// Timely keeps every request until its time, so none is made while an earlier one will do.
    pub(super) fn ring_by(&mut self, time: Timestamp) {
        let now = Instant::now();
        let is_pending = self.rings_at.is_some_and(|rings_at| rings_at > now);
        if is_pending && self.set_for <= Some(time) {
            return;
        }
        let millis = time
            .as_millis()
            .saturating_sub(Timestamp::now().as_millis());
        let wait = Duration::from_millis(millis.max(0).unsigned_abs()).min(LONGEST_WAIT);
        self.activator.activate_after(wait);
        self.rings_at = Some(now + wait);
        self.set_for = Some(time);
    }
}
