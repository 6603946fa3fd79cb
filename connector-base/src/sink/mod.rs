//! Writing: what becomes of a record from `send` until its readers can see it.
//!
//! 1. `producer` accepts the record, and makes its sender wait while too many are outstanding.
//! 2. `queue` keeps it in its lane, in order, and forms requests. That folder does no I/O.
//! 3. `connector` has the traits through which a request reaches the server.
//! 4. `commit` makes it count: it checks a sink against a checkpoint, and commits transactions.
//!
//! [`checkpoint`](crate::checkpoint) comes next. It takes all of a job's sinks through one checkpoint.

mod commit;
mod connector;
mod producer;
mod queue;

pub use commit::{
    CheckedSink, Destination, InspectedSink, Output, Prepared, Recovered, TransactionalProducer,
    UnpublishedFlag,
};
pub use connector::{
    Element, Lane, Outcome, Placement, Placements, Publisher, Sink, SinkClient, SinkLimits,
    Transactions, WatermarkWriter, kept_partition,
};
pub use producer::{Producer, ProducerBuilder, ProducerSink, Receipt};
