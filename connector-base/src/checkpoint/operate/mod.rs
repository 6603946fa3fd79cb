//! What an operator does to a location from outside its job.
//!
//! `inspection` and `saving` are safe beside a running job, which may discard the `newest` checkpoint
//! while they read it. A `seek` needs the job to have stopped.

mod inspection;
mod newest;
mod saving;
mod seek;

pub use inspection::{InspectedSplit, Inspection, inspect};
pub use saving::savepoint;
pub use seek::{Seek, SeekOutcome};
