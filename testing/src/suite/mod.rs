//! One behaviour suite for sources and one for sinks.
//!
//! A connector implements [`SourceFixture`] and [`SinkFixture`], and passes them to
//! [`source_suite!`](crate::source_suite) and [`sink_suite!`](crate::sink_suite) in a test file. One
//! that has both also passes them to [`job_suite!`](crate::job_suite).
//!
//! # The cases
//!
//! | Topic | Source | Sink |
//! |---|---|---|
//! | Order | Each split in order, with no gap or repeat | Each key in one split, once and in order |
//! | Restore | A crash before, at and after every record; a start at latest | All that was checkpointed stays |
//! | Bounds | An empty stream; a bound across a crash; a rerun; start and stop times | |
//! | Pause | One split waits while the others are read | |
//! | Alignment | Skewed splits come out sorted; drift across a restore; an empty split holds the others; a record dated far in the future moves no watermark | |
//! | Idleness | A quiet split goes idle and wakes; one with a backlog never does | |
//! | Discovery | A new split while reading, while down, and at a rerun | |
//! | Backpressure | Memory within the budget; a record larger than it | A full queue; a record too large for the server |
//! | Bad records | | One that the system can't hold is set aside, and no other |
//! | Flush | | A flush or receipt means stored |
//! | Cancellation | Polls and fetches | Sends and flushes |
//! | Drop | No task is left | No task is left |
//!
//! `testing/tests/it/broken_sources.rs` and `broken_sinks.rs` show that the suite can fail. They give
//! a sound connector one flaw at a time, such as skipping a record, claiming to be caught up while
//! behind, or acknowledging before storing, and name the case that catches it.

#[doc(hidden)]
pub mod job;
#[doc(hidden)]
pub mod sink;
#[doc(hidden)]
pub mod source;

pub(crate) mod reading;
pub(crate) mod sample;
pub(crate) mod writing;

mod fixture;
pub(crate) mod memory_fixture;

use std::time::{Duration, Instant};

pub use fixture::{Capability, SinkFixture, SourceFixture};
pub use sink::fail_destination;
use tokio::runtime::{Builder, Handle};

/// Runs one generated test.
#[doc(hidden)]
pub fn __run(case: impl Future<Output = ()>) {
    crate::init_logging();
    let runtime = Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build();
    let runtime = runtime.expect("start a runtime");
    runtime.block_on(case);
    runtime.shutdown_background();
}

/// The tasks that were alive before a connector started.
pub(crate) struct Tasks(usize);

impl Tasks {
    /// Far above what a prompt stop takes on a busy machine, and below the timeout of a request.
    const PROMPT: Duration = Duration::from_secs(20);

    pub(crate) fn count() -> Self {
        Self(Handle::current().metrics().num_alive_tasks())
    }

    /// Drops `owner`, which must neither block nor leave a task running.
    pub(crate) async fn end_with<T>(self, owner: T) {
        let start = Instant::now();
        drop(owner);
        assert!(
            start.elapsed() < Self::PROMPT,
            "dropping blocked for {:?}",
            start.elapsed()
        );
        let deadline = tokio::time::Instant::now() + Self::PROMPT;
        while let left @ 1.. = Self::count().0.saturating_sub(self.0) {
            assert!(
                tokio::time::Instant::now() < deadline,
                "{left} tasks outlived the drop"
            );
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}

/// A module of tests: one for each case whose group needs nothing that the system lacks.
#[doc(hidden)]
#[macro_export]
macro_rules! __suite {
    ($module:ident, $($path:ident)::+, $fixture:ty, $lacks:tt, $($needs:tt $cases:tt)+) => {
        mod $module {
            #[allow(unused_imports)]
            use super::*;
            use $crate::$($path)::+ as __cases;

            $crate::__suite!(@known $lacks);
            $($crate::__suite!(@group $fixture, $needs, $lacks, $lacks, $cases);)+
        }
    };
    (@known [$($lacks:ident)*]) => {
        const _: &[$crate::suite::Capability] = &[$($crate::suite::Capability::$lacks),*];
    };

    // Every need is met.
    (@group $fixture:ty, [], $rest:tt, $lacks:tt, {$($case:ident)+}) => {$(
        #[test]
        fn $case() {
            $crate::suite::__run(__cases::$case::<$fixture>());
        }
    )+};
    // The first need is lacking. Macros can't compare two names, so each has a rule.
    (@group $f:ty, [Following $($n:ident)*], [Following $($r:ident)*], $l:tt, $c:tt) => {};
    (@group $f:ty, [NewSplits $($n:ident)*], [NewSplits $($r:ident)*], $l:tt, $c:tt) => {};
    (@group $f:ty, [TimeRanges $($n:ident)*], [TimeRanges $($r:ident)*], $l:tt, $c:tt) => {};
    (@group $f:ty, [Keys $($n:ident)*], [Keys $($r:ident)*], $l:tt, $c:tt) => {};
    (@group $f:ty, [BinaryValues $($n:ident)*], [BinaryValues $($r:ident)*], $l:tt, $c:tt) => {};
    (@group $f:ty, [Nulls $($n:ident)*], [Nulls $($r:ident)*], $l:tt, $c:tt) => {};
    (@group $f:ty, [Headers $($n:ident)*], [Headers $($r:ident)*], $l:tt, $c:tt) => {};
    (@group $f:ty, [Timestamps $($n:ident)*], [Timestamps $($r:ident)*], $l:tt, $c:tt) => {};
    // It isn't this one: try the next that is lacking.
    (@group $fixture:ty, $needs:tt, [$other:ident $($rest:ident)*], $lacks:tt, $cases:tt) => {
        $crate::__suite!(@group $fixture, $needs, [$($rest)*], $lacks, $cases);
    };
    // It is none of them: go on to the next need.
    (@group $fixture:ty, [$met:ident $($needs:ident)*], [], $lacks:tt, $cases:tt) => {
        $crate::__suite!(@group $fixture, [$($needs)*], $lacks, $lacks, $cases);
    };
}
