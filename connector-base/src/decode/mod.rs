//! Turning records into a program's own types, once each.
//!
//! Records wait in the reader's buffers as bytes. A [`Decoder`] is [prepared](Decoder::prepare) for
//! each fetch as it arrives, which may wait for a schema. It then decodes each record when that
//! becomes the next of its split. So the time in a value can align the splits, and yet a split
//! holds only one decoded value, and the bytes are brought into the processor's cache only once.
//!
//! Give a decoder to [`Pipeline::decode`](crate::Pipeline::decode), or take only the time from it
//! with [`Watermarks::time_from`](crate::Watermarks::time_from). [`Json`] is here, and the crate
//! `connector-schema` has Avro, Protobuf and JSON Schema.

mod adapters;
mod decoder;
mod erased;
mod json;

pub(crate) use decoder::Visit;
pub use decoder::{BadRecord, Decoder, Fetched};
pub(crate) use erased::{AnyDecoder, Session, Values};
pub use json::Json;
