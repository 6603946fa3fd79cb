//! When a member next commits, reads the rows and lists the splits.

use std::time::Duration;

use tokio::time::Instant;

/// The pause between the reads of a member that waits grows to this many times the pace.
const LONGEST_PAUSE_IN_PACES: u32 = 50;
/// How often the splits are listed while one is assigned that no listing has shown.
const SEARCH_INTERVAL: Duration = Duration::from_secs(1);
const SHORTEST_LISTING_INTERVAL: Duration = Duration::from_millis(10);

/// Why the splits should be listed before the interval has passed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum ListingNeed {
    #[default]
    None,
    /// A split was assigned that no listing has shown. The server that lists may lag.
    Search,
    Now,
}

/// What the member has reason to do ahead of the interval.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Needs {
    pub(super) commit: bool,
    pub(super) read: bool,
    pub(super) listing: ListingNeed,
}

#[derive(Debug)]
pub(super) struct Timetable {
    interval: Duration,
    pace: Duration,
    listing_interval: Option<Duration>,
    /// When the last of each ended.
    last_commit: Instant,
    last_routine_commit: Instant,
    last_read: Instant,
    last_listing: Instant,
    /// The time between two reads of a member that waits for the rows to change.
    pause: Duration,
    /// The ends of the back-offs after failures.
    no_read_before: Instant,
    no_listing_before: Instant,
}

impl Timetable {
    pub(super) fn new(
        interval: Duration,
        pace: Duration,
        listing_interval: Option<Duration>,
        now: Instant,
    ) -> Self {
        let pace = pace.max(Duration::from_millis(1)).min(interval);
        Self {
            interval,
            pace,
            listing_interval,
            last_commit: now,
            last_routine_commit: now,
            last_read: now,
            last_listing: now,
            pause: pace,
            no_read_before: now,
            no_listing_before: now,
        }
    }

    /// A routine commit renews the marks, so early ones don't put it off.
    pub(super) fn routine_commit_time(&self) -> Instant {
        self.last_routine_commit + self.interval
    }

    pub(super) fn commit_time(&self, needs: Needs) -> Instant {
        let routine = self.routine_commit_time();
        if needs.commit {
            return routine.min(self.last_commit + self.pace);
        }
        routine
    }

    pub(super) fn read_time(&self, needs: Needs) -> Instant {
        let pause = if needs.read {
            self.pause
        } else {
            self.interval
        };
        self.no_read_before.max(self.last_read + pause)
    }

    pub(super) fn listing_time(&self, needs: Needs) -> Option<Instant> {
        let pause = match (needs.listing, self.listing_interval) {
            (ListingNeed::Now, _) => Duration::ZERO,
            (ListingNeed::Search, Some(interval)) => interval.min(SEARCH_INTERVAL),
            (ListingNeed::Search, None) => SEARCH_INTERVAL,
            (ListingNeed::None, interval) => interval?,
        };
        let time = self
            .last_listing
            .checked_add(pause.max(SHORTEST_LISTING_INTERVAL))?;
        Some(time.max(self.no_listing_before))
    }

    pub(super) fn committed(&mut self, now: Instant, was_routine: bool) {
        self.last_commit = now;
        if was_routine {
            self.last_routine_commit = now;
        }
    }

    /// The pause grows by a quarter, so a change is seen at most that much later than it came.
    pub(super) fn read(&mut self, now: Instant) {
        self.last_read = now;
        let longest = self.interval.min(self.pace * LONGEST_PAUSE_IN_PACES);
        self.pause = longest.min(self.pause + self.pause / 4);
    }

    /// Goes back to the shortest pause, since something has changed and more is likely to.
    pub(super) fn quicken(&mut self) {
        self.pause = self.pace;
    }

    pub(super) fn listed(&mut self, now: Instant) {
        self.last_listing = now;
    }

    pub(super) fn put_off_read(&mut self, until: Instant) {
        self.no_read_before = until;
    }

    pub(super) fn put_off_listing(&mut self, until: Instant) {
        self.no_listing_before = until;
    }
}
