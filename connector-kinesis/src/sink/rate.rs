//! One shard's rate limit: two token buckets that are drawn on together.
//!
//! A request takes whatever is there and is charged afterwards, into debt if its last record is
//! large. A limiter that grants a fixed amount in advance can't do that.

use std::time::Duration;

use connector_base::ByteSize;
use tokio::time::Instant;

/// The share of a limit that is used, since requests don't arrive as evenly as they leave.
const HEADROOM: f64 = 0.98;
/// How many seconds of the rate may be saved up. A burst above the rate is what gets throttled.
const BURST: f64 = 0.15;
/// How many seconds of the rate a request waits for, so that a backlog goes in few requests.
const STEP: f64 = 0.05;

/// A shard's limits per second.
#[derive(Debug, Clone, Copy)]
pub(super) struct Rates {
    pub(super) entries: u32,
    pub(super) bytes: ByteSize,
}

impl Default for Rates {
    fn default() -> Self {
        Self {
            entries: 1000,
            bytes: ByteSize::mb(1),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Amount {
    pub(super) entries: usize,
    pub(super) bytes: usize,
}

#[derive(Debug)]
pub(super) struct RateLimit {
    entries: Bucket,
    bytes: Bucket,
    refilled: Instant,
}

impl RateLimit {
    pub(super) fn new(rates: Rates, now: Instant) -> Self {
        Self {
            entries: Bucket::new(rates.entries.into()),
            bytes: Bucket::new(rates.bytes.as_u64() as f64),
            refilled: now,
        }
    }

    /// What may be sent now, or how long to wait until it is worth sending some of `wanted`.
    pub(super) fn available(&mut self, wanted: Amount, now: Instant) -> Result<Amount, Duration> {
        let elapsed = now.saturating_duration_since(self.refilled).as_secs_f64();
        self.refilled = self.refilled.max(now);
        self.entries.refill(elapsed);
        self.bytes.refill(elapsed);
        let wait = f64::max(
            self.entries.wait(wanted.entries),
            self.bytes.wait(wanted.bytes),
        );
        if wait > 0.0 {
            return Err(Duration::from_secs_f64(wait) + Duration::from_micros(1));
        }
        Ok(Amount {
            entries: self.entries.tokens as usize,
            bytes: self.bytes.tokens as usize,
        })
    }

    pub(super) fn spend(&mut self, amount: Amount) {
        self.entries.tokens -= amount.entries as f64;
        self.bytes.tokens -= amount.bytes as f64;
    }
}

#[derive(Debug)]
struct Bucket {
    rate: f64,
    tokens: f64,
}

impl Bucket {
    fn new(limit: f64) -> Self {
        let rate = limit * HEADROOM;
        let tokens = (rate * STEP).max(1.0);
        Self { rate, tokens }
    }

    fn refill(&mut self, seconds: f64) {
        self.tokens = (self.tokens + seconds * self.rate).min((self.rate * BURST).max(1.0));
    }

    fn wait(&self, wanted: usize) -> f64 {
        let needed = (wanted as f64).min(self.rate * STEP).max(1.0);
        (needed - self.tokens) / self.rate
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The entries sent in each of 60 seconds, from an endless backlog of entries of `size` bytes.
    fn sent_per_second(rates: Rates, size: usize) -> Vec<usize> {
        let start = Instant::now();
        let (mut limit, mut now, mut sent) = (RateLimit::new(rates, start), start, vec![0; 60]);
        let backlog = Amount {
            entries: 500,
            bytes: 500 * size,
        };
        while let Some(second) = sent.get_mut((now - start).as_secs() as usize) {
            match limit.available(backlog, now) {
                Err(wait) => now += wait,
                Ok(room) => {
                    let entries = room.entries.min(room.bytes.div_ceil(size));
                    let bytes = entries * size;
                    limit.spend(Amount { entries, bytes });
                    *second += entries;
                    now += Duration::from_millis(20);
                }
            }
        }
        sent
    }

    #[test]
    fn a_backlog_goes_just_under_whichever_limit_is_nearer() {
        for (size, most) in [(100, 1000), (10_000, 100)] {
            let sent = sent_per_second(Rates::default(), size);
            let mean = sent.iter().sum::<usize>() / sent.len();
            assert!((most * 97 / 100..most).contains(&mean), "{sent:?}");
            assert!(sent.iter().all(|&n| n <= most * 105 / 100), "{sent:?}");
        }
    }

    #[test]
    fn a_record_larger_than_a_second_of_the_limit_is_paid_off() {
        let sent = sent_per_second(Rates::default(), 10_000_000);
        assert_eq!(sent.iter().sum::<usize>(), 6);
    }

    #[test]
    fn the_lowest_rate_still_sends() {
        let rates = Rates {
            entries: 1,
            ..Rates::default()
        };
        assert_eq!(sent_per_second(rates, 10).iter().sum::<usize>(), 59);
    }
}
