//! The decoders. Each has `schemas` load what a fetch's records name, and then reads their bodies.

#[cfg(feature = "protobuf")]
mod messages;
mod records;
mod schemas;
mod typed;

#[cfg(feature = "protobuf")]
pub use messages::Protobuf;
pub use records::{Checked, ToJson};
pub use schemas::{FetchedSchemas, Schemas};
pub use typed::Typed;
