//! Runs stream connectors on [timely dataflow](timely), across workers and processes.
//!
//! Every worker runs the same [`Job`]. Worker 0 also finds the splits, aligns the readers and
//! stores the checkpoints, all over timely's own channels.
//!
//! This program prints the records of `source` on two workers. That may be any connector's source,
//! and here it has four splits with a record in each.
//!
//! ```
//! use connector_timely::base::{SourceReader, Watermarks};
//! use connector_timely::{Job, timely};
//! use timely::dataflow::operators::Inspect;
//!
//! fn main() -> Result<(), Box<dyn std::error::Error>> {
//! #   let stream = connector_testing::MemoryStream::new(4);
//! #   for split in 0..4 {
//! #       stream.append(split, [connector_base::Record::new("2 pears")]);
//! #   }
//! #   let source = stream.source().stop(connector_base::Stop::Latest);
//!     let sources = SourceReader::builder().source("orders", source, Watermarks::monotonic());
//!     let workers = timely::execute(timely::Config::process(2), move |worker| {
//!         Job::new(sources.clone()).run(worker, |records, context| {
//!             context.probe(records.inspect(|record| println!("{:?}", record.value())));
//!             Ok(())
//!         })
//!     })?;
//!     let mut records = 0;
//!     for summary in workers.join() {
//!         records += summary??.records_in();
//!     }
//!     assert_eq!(records, 4);
//!     Ok(())
//! }
//! ```

// A record enters the dataflow in `member`, may pass through `keyed`, and leaves in `sink`. Each worker
// gets there through `job` and `start`. Worker 0 is also the `leader`, which the others reach by `link`.

mod context;
mod epochs;
mod failure;
mod job;
mod keyed;
mod leader;
mod link;
mod member;
mod runtime;
mod sink;
mod start;
mod state;
mod time;

pub use connector_base as base;
pub use context::Context;
pub use failure::Failure;
pub use job::Job;
pub use keyed::{KeyedContext, KeyedOperator, KeyedStream, Timed};
pub use member::Summary;
pub use state::{StateHook, StatePart};
pub use time::Time;
pub use timely;

/// A timely stream of `D` in a job's dataflow.
pub type Stream<'scope, D> = timely::dataflow::Stream<'scope, Time, Vec<D>>;
