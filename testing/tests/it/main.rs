//! Tests of the testing crate itself.

mod broken_sinks;
mod broken_sources;
mod cleanup;
mod memory;
mod proxy;
mod servers;
mod simulator;
mod usage;
