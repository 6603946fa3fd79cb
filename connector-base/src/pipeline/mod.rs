//! Sources, processing, a sink and checkpoints, for programs with no engine of their own.
//!
//! It is built on the public API of the reader, the producer and the mailbox.

mod asynchronous;
mod builder;
mod cut;
mod handle;
mod input;
mod job;
mod keyed;
mod output;
mod progress;
mod run;
mod stage;
mod start;
mod stateful;
mod steps;

pub use builder::Pipeline;
pub use handle::PipelineHandle;
pub use keyed::KeyedPipeline;
pub use progress::{Progress, Summary};
pub(crate) use stage::Element;
