//! Our own Kafka client: connections to brokers, and the requests that they carry.
//!
//! `wire` encodes requests and decodes replies, with no I/O. `net` carries them to one broker, and
//! `cluster` finds the broker that a request is for. [`Admin`] asks about topics and offsets
//! through this client or through librdkafka, whichever the source or the sink has chosen.
//!
//! # Faults
//!
//! - At the start, the client gives up on the bootstrap servers after four tries, since a wrong
//!   address is likelier than an outage. Later it asks one broker for metadata, and turns to the
//!   next when that one fails. The bootstrap servers always stay among them.
//! - A request that is safe to repeat is repeated for 15 s, and then the job's retries take over.
//! - A login or certificate that is refused at the start is an `Authentication` error. After one has
//!   worked, it is retried until that broker has refused for a minute.
//! - A broker that is starting or fenced lists no brokers. Its word on topics is ignored, and another
//!   is asked.
//! - When a request times out, every connection to that broker that has been silent for half of
//!   `socket.timeout.ms` is replaced too.
//! - An error code that this release doesn't know is retried, and warnings give its number.
//! - At four fifths of a SASL session, requests in flight finish, and a new connection takes over.

mod admin;
mod cluster;
pub(crate) mod config;
pub(crate) mod net;
pub(crate) mod wire;

use std::fmt;

pub(crate) use admin::{Admin, settled};
pub(crate) use cluster::{Cluster, Recipient, persist};
use connector_base::{Error, ErrorKind, config::Setting};

/// Whether this build has librdkafka to hand over to.
pub(crate) const HAS_LIBRDKAFKA: bool = cfg!(feature = "librdkafka");
const REBUILD: &str = "this build has no librdkafka; build with the feature `librdkafka`";

/// The cause of an error that librdkafka wouldn't have.
#[derive(Debug)]
struct Unsupported;

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("only librdkafka supports that")
    }
}

impl std::error::Error for Unsupported {}

pub(crate) fn unsupported(reason: impl Into<String>) -> Error {
    Error::new(ErrorKind::Config, reason).with_source(Unsupported)
}

pub(crate) fn is_unsupported(error: &Error) -> bool {
    std::error::Error::source(error).is_some_and(|cause| cause.is::<Unsupported>())
}

/// Adds the way out to an [`unsupported`] error, where the option `path` or the build has ruled
/// librdkafka out. Any other error stays as it is.
pub(crate) fn suggest_auto(error: Error, path: &'static str) -> Error {
    if !is_unsupported(&error) {
        return error;
    }
    if !HAS_LIBRDKAFKA {
        return Error::new(ErrorKind::Config, format!("{error:#}; {REBUILD}"));
    }
    let auto = Setting::option(path).value("auto");
    Error::new(ErrorKind::Config, format!("{error:#}; use {auto}"))
}

/// The error for a path that is forced to librdkafka.
#[cfg(not(feature = "librdkafka"))]
pub(crate) fn no_librdkafka() -> Error {
    Error::new(ErrorKind::Config, REBUILD)
}
