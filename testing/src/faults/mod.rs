//! Faults on real servers: a broken link, through a [`Proxy`], and a restart.
//!
//! A connector implements [`FaultFixture`] and passes it to [`fault_suite!`](crate::fault_suite). In
//! every case nothing may be lost: the job recovers by itself, or stops at its retry deadline with a
//! clear error and goes on from its checkpoint.
//!
//! For Kafka, Kinesis and Pulsar that fixture exists: implement `ServerFixture`, which points the
//! connector at the proxy, and pass `Rig<Fixture>` to the macro.
//!
//! | Fault | The source | The sink |
//! |---|---|---|
//! | A stall | Goes on afterwards, and doesn't go idle meanwhile | Fills its queue and waits; no flush returns |
//! | Resets, with requests or replies lost | Goes on with no gap or repeat | Sends again in order; a record may be stored twice |
//! | Open connections go silent for good | Times out and reconnects | The same |
//! | A slow link | Reads everything | Stores everything |
//! | Refused connections, past the retry deadline | Fails as `Unavailable`; a restore goes on | The same, and its checkpoint fails |
//! | The server is killed and restarted | Goes on with no gap or repeat | Loses nothing |
//! | Dropped during a stall | Leaves no task | Leaves no task |

mod job;
mod rig;
mod sink;
mod source;

use std::time::Duration;

use async_trait::async_trait;
use connector_base::{Error, ErrorKind};
#[doc(hidden)]
pub use {
    job::*,
    rig::{Rig, Server, ServerFixture},
    sink::*,
    source::*,
};

use crate::Proxy;
use crate::suite::{SinkFixture, SourceFixture};

/// How long a fault lasts once it has struck.
const FAULT: Duration = Duration::from_secs(1);

/// A server, and a proxy to it that belongs to one case.
#[async_trait]
pub trait FaultFixture: Sized + Send + Sync + 'static {
    /// The suite's fixture for the source.
    type Source: SourceFixture;
    /// The suite's fixture for the sink.
    type Sink: SinkFixture;

    /// A new proxy to the shared server.
    fn shared() -> Self;

    /// A new proxy to a new server, which may be restarted.
    fn private() -> Self;

    /// The proxy.
    fn proxy(&self) -> &Proxy;

    /// A new stream. Its source connects through the proxy, and its independent client doesn't.
    async fn source(&self, splits: usize) -> Self::Source;

    /// A new destination. Its sink connects through the proxy, and its independent client doesn't.
    async fn sink(&self, splits: usize) -> Self::Sink;

    /// Ends a [private](Self::private) server, starts it again with its data, and blocks until it serves.
    fn restart(&self);
}

/// Generates the fault tests of a source and a sink, from a [`FaultFixture`](crate::faults::FaultFixture).
#[macro_export]
macro_rules! fault_suite {
    ($fixture:ty $(,)?) => {
        $crate::__suite! {
            fault_suite, faults, $fixture, [],
            [] {
                a_job_outlasts_a_restart_of_the_server
                a_job_outlasts_connections_that_go_silent
                a_sink_outlasts_a_stall
                a_sink_outlasts_lost_replies
                a_sink_outlasts_resets
                a_sink_stops_at_its_retry_deadline
                a_sink_writes_over_a_slow_link
                a_source_outlasts_a_stall
                a_source_outlasts_resets
                a_source_reads_over_a_slow_link
                a_source_stops_at_its_retry_deadline
                an_unreachable_source_is_not_idle
                dropping_is_prompt_in_a_stall
            }
        }
    };
}

fn assert_gave_up(error: &Error) {
    assert_eq!(error.kind(), ErrorKind::Unavailable, "{error:?}");
    assert!(
        error.to_string().contains("deadline"),
        "the error doesn't say why it stopped: {error:?}"
    );
}
