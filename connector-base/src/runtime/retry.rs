//! Waits between attempts, and warnings that don't flood the log.
//!
//! The reader and the producer retry whatever a connector fails with, so most connectors need
//! nothing from here. It is for the calls that a connector repeats by itself.
//!
//! Their waits start at 25 to 50 ms and grow to at most 5 seconds, and they warn at most every ten
//! seconds.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::time::Instant;

use crate::{Error, Result};

/// The waits of the reader, the producer and checkpoints.
const BACKOFF: Backoff =
    Backoff::new(Duration::from_millis(50), Duration::from_secs(5)).with_jitter();
const WARNING_INTERVAL: Duration = Duration::from_secs(10);
/// This many doublings take a nanosecond to centuries, so later failures change no wait.
const MAX_DOUBLINGS: u32 = 64;

/// Waits that double with each failure in a row, up to a longest one.
///
/// It holds no state and reads no clock: the caller counts the failures, and does the waiting.
///
/// ```
/// use std::time::Duration;
/// use connector_base::retry::Backoff;
///
/// let backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(5));
/// let seconds = [0, 1, 2, 3].map(|earlier_failures| backoff.delay(earlier_failures).as_secs());
/// assert_eq!(seconds, [1, 2, 4, 5]);
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    has_jitter: bool,
}

impl Backoff {
    /// Waits that start at `first` and never exceed `longest`.
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self {
            first,
            longest,
            has_jitter: false,
        }
    }

    /// Shortens each wait at random by up to half, so that clients that failed together don't all
    /// come back together.
    #[must_use]
    pub const fn with_jitter(mut self) -> Self {
        self.has_jitter = true;
        self
    }

    /// The wait after a failure that follows `earlier_failures` others in a row.
    pub fn delay(&self, earlier_failures: u32) -> Duration {
        let mut delays = ExponentialBuilder::new()
            .with_min_delay(self.first)
            .with_max_delay(self.longest)
            .without_max_times();
        if self.has_jitter {
            // The crate's jitter adds up to as much again, so it starts from half of each wait.
            delays = delays
                .with_min_delay(self.first / 2)
                .with_max_delay(self.longest / 2)
                .with_jitter()
                .with_jitter_seed(fastrand::u64(..));
        }
        let doublings = earlier_failures.min(MAX_DOUBLINGS) as usize;
        let delay = delays.build().nth(doublings).unwrap_or(self.longest);
        delay.min(self.longest)
    }
}

/// One run of failures in a row, which ends at a success or at a deadline.
#[derive(Debug, Default)]
pub(crate) struct Retry {
    first_failure: Option<Instant>,
    failures: u32,
}

impl Retry {
    /// How long to wait after `error`. Gives an error back if a retry can't help, or if the
    /// failures have lasted for `deadline`.
    pub(crate) fn delay(
        &mut self,
        error: &Error,
        now: Instant,
        deadline: Option<Duration>,
    ) -> Result<Duration> {
        if !error.is_retryable() {
            return Err(error.clone());
        }
        let (lasted, delay) = self.back_off(now);
        let Some(deadline) = deadline else {
            return Ok(delay);
        };
        let time_left = deadline.saturating_sub(lasted);
        if time_left.is_zero() {
            return Err(gave_up(error.clone(), deadline));
        }
        Ok(delay.min(time_left))
    }

    /// Counts a failure. Gives how long the failures have lasted, and how long to wait.
    pub(crate) fn back_off(&mut self, now: Instant) -> (Duration, Duration) {
        let first_failure = *self.first_failure.get_or_insert(now);
        let delay = BACKOFF.delay(self.failures);
        self.failures = self.failures.saturating_add(1);
        (now.duration_since(first_failure), delay)
    }

    /// Ends the run of failures.
    pub(crate) fn succeeded(&mut self) {
        *self = Self::default();
    }
}

/// Repeats `call` until it succeeds or a retry can't help, and warns now and then that `what` is
/// being retried. The caller limits how long that may take.
pub async fn through_outage<T, F>(what: &str, mut call: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let mut retry = Retry::default();
    let mut warnings = WarningRate::default();
    loop {
        let error = match call().await {
            Ok(done) => return Ok(done),
            Err(error) => error,
        };
        let now = Instant::now();
        let delay = retry.delay(&error, now, None)?;
        if warnings.allows(now) {
            tracing::warn!("retrying {what}: {error:#}");
        }
        tokio::time::sleep(delay).await;
    }
}

pub(crate) fn gave_up(error: Error, deadline: Duration) -> Error {
    let error = error.context(format_args!(
        "gave up after the retry deadline of {deadline:?}"
    ));
    error.with_retryable(false)
}

/// Lets a warning through at once, and then at most one in each interval. The default interval is
/// ten seconds.
#[derive(Debug)]
pub struct WarningRate {
    interval: Duration,
    last_warning: Option<Instant>,
}

impl Default for WarningRate {
    fn default() -> Self {
        Self::every(WARNING_INTERVAL)
    }
}

impl WarningRate {
    /// At most one warning in each `interval`.
    pub const fn every(interval: Duration) -> Self {
        Self {
            interval,
            last_warning: None,
        }
    }

    /// Whether to warn now. If so, the warning counts as given.
    pub fn allows(&mut self, now: Instant) -> bool {
        if let Some(last_warning) = self.last_warning
            && now.duration_since(last_warning) < self.interval
        {
            return false;
        }
        self.last_warning = Some(now);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_wait_doubles_up_to_the_longest_however_many_failures_there_are() {
        let backoff = Backoff::new(SECOND, 60 * SECOND);
        let seconds = [0, 1, 5, 6, u32::MAX].map(|failures| backoff.delay(failures).as_secs());
        assert_eq!(seconds, [1, 2, 32, 60, 60]);
    }

    #[test]
    fn jitter_spreads_waits_over_their_upper_half() {
        fastrand::seed(7);
        let backoff = Backoff::new(SECOND, 8 * SECOND).with_jitter();
        for (failures, full) in [(0, SECOND), (2, 4 * SECOND), (50, 8 * SECOND)] {
            let mut delays: Vec<_> = (0..200).map(|_| backoff.delay(failures)).collect();
            delays.sort();
            assert!((full / 2..full * 6 / 10).contains(&delays[0]));
            assert!((full * 9 / 10..=full).contains(&delays[199]));
        }
    }

    #[test]
    fn a_warning_passes_at_once_and_then_once_in_each_interval() {
        let start = Instant::now();
        let mut rate = WarningRate::every(30 * SECOND);
        let allowed = [0, 29, 30, 31, 60].map(|seconds| rate.allows(start + seconds * SECOND));
        assert_eq!(allowed, [true, false, true, false, true]);
    }
}
