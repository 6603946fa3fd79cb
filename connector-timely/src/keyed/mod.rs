//! Hosts the base's keyed engine in a dataflow.
//!
//! An element is sent to the worker that has its key's group. There the `step` gives it to one of two
//! fronts: a keyed `logic` as a pipeline runs it, or a [`KeyedOperator`]. What they emit leaves
//! through `outputs`. At the end of each epoch the step saves its groups as `parts`.

mod alarm;
mod front;
mod handover;
mod logic;
mod operator;
mod outputs;
mod parts;
mod step;
mod stream;
mod version_1;

pub use operator::{KeyedContext, KeyedOperator};
pub use stream::{KeyedStream, Timed};
