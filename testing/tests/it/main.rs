//! Tests of the testing crate itself.

mod cleanup;
mod proxy;
mod servers;
mod usage;
