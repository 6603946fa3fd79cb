//! The manual's Rust samples, each with a test that runs it.
//!
//! A module has the samples of the page that it is named after. A page may also quote another crate's
//! test, or an example that a test runs. `excerpts` checks every page.

mod excerpts;
mod support;

mod backpressure;
mod checkpoints;
mod deploying;
mod embedding;
mod event_time;
mod kafka;
mod kinesis;
mod lake;
mod metrics;
mod pipeline;
mod pulsar;
mod recipes;
mod settings;
mod state;
mod testing;
mod timely;
