//! Jobs on several workers and processes.

mod checkpoints;
mod failures;
mod reading;
mod servers;
mod support;
mod window_count;
