//! The connector through the real SDK, against the emulator and the stand-in.

#[macro_use]
mod rig;

mod aggregation;
mod connections;
mod consumers;
mod deletion;
mod emulator;
mod fan_out;
mod faults;
mod identity;
mod leases;
mod metrics;
mod neighbours;
mod polling;
mod quiet;
mod ranges;
mod refusals;
mod resharding;
mod retention;
mod routing;
mod settings;
mod soak;
mod suite;
mod writing;
