//! One behaviour suite for sources and one for sinks.

mod fixture;

pub use fixture::{Capability, SinkFixture, SourceFixture};
