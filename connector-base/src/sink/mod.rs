//! Writing: the traits that a sink implements, and the producer that runs it.

mod connector;

pub use connector::{Lane, Outcome, Sink, SinkClient, SinkLimits, Transactions};
