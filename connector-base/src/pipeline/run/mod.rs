//! A running pipeline, which is called a job.
//!
//! The `job` is the loop. It starts by loading its `parts` from the last checkpoint, then pulls
//! chunks through the steps and gives them to `delivery`, which feeds the outputs. Each of its waits
//! goes through `control`, so that mail from a `handle`, signals and reports of `progress` can act
//! on its `state` meanwhile. A job that shares its source commits through `sharing`.

mod control;
mod delivery;
mod handle;
mod job;
mod observers;
mod parts;
mod progress;
mod settings;
mod sharing;
mod state;

pub(super) use delivery::Refused;
pub use handle::PipelineHandle;
pub(super) use job::run;
pub use progress::{Progress, Summary};
pub(super) use settings::{NamedOutput, NamedSource, Settings};
