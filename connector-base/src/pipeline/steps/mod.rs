//! What is done to the elements between the reader and the outputs.
//!
//! The steps form a `chain`, which the job in `run` pulls from its end, a chunk of elements at a
//! time. A record enters at the `input`, passes each step, and leaves at the `tail` for the main
//! output. A step may instead put it in the `outbox`, for a named output.

mod asynchronous;
mod chain;
mod decoded;
mod input;
pub(super) mod keyed;
mod keyed_pipeline;
mod memory;
mod outbox;
mod routing;
pub(super) mod stateful;
mod stateless;
mod tail;

pub(super) use asynchronous::Async;
pub(super) use chain::{Flow, Head, Link, Operator, Restore, Stage, Step};
pub(super) use decoded::DecodedHead;
pub(super) use input::{Gate, Input, paced_batch_size};
pub use keyed_pipeline::KeyedPipeline;
pub(super) use memory::free_built;
pub use outbox::Outbox;
pub(super) use routing::{Route, dead_letter};
pub(super) use stateless::{FlatMap, OnWatermark};
pub(super) use tail::{Chain, Outgoing, Tail};
