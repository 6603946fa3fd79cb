//! Avro, Protobuf and JSON Schema under a schema registry, for stream connectors.
//!
//! This program registers a schema at `url`, writes a value in it, and reads that back. It needs the
//! cargo feature `avro`.
//!
//! ```
//! use connector_schema::base::Result;
//! use connector_schema::{Definition, Encoder, Format, Registry, unframe};
//!
//! const ORDER: &str =
//!     r#"{"type": "record", "name": "Order", "fields": [{"name": "cents", "type": "long"}]}"#;
//!
//! # #[cfg(not(feature = "avro"))] fn main() {}
//! # #[cfg(feature = "avro")]
//! #[tokio::main]
//! async fn main() -> Result<()> {
//! #   let url = connector_testing::SchemaRegistry::shared().url();
//!     let registry = Registry::new(url)?;
//!     let definition = Definition::new(Format::Avro, ORDER);
//!     let schema = registry.register("prices-value", &definition).await?;
//!     let value = Encoder::new(schema).encode_json(br#"{"cents": 250}"#)?;
//!
//!     let (id, body) = unframe(&value)?;
//!     let mut json = Vec::new();
//!     registry.schema(id).await?.to_json(body, &mut json)?;
//!     assert_eq!(json, br#"{"cents":250}"#);
//!     Ok(())
//! }
//! ```
//!
//! | To | Start at |
//! |---|---|
//! | Reach a registry with Confluent's API | [`Registry`] |
//! | Read values as a serde type | [`Typed`] |
//! | Read values as a prost type | `Protobuf` |
//! | Read values as JSON | [`ToJson`] |
//! | Check values, and take their event time, but leave them as they are | [`Checked`] |
//! | Write values | [`Encoder`] |
//!
//! Each of those readers is a [`Decoder`](connector_base::decode::Decoder), for
//! [`Pipeline::decode`](connector_base::Pipeline::decode).
//!
//! Each format is a cargo feature: `avro`, `protobuf` and `json-schema`. The feature `pulsar` adds
//! the schemas that a Pulsar broker keeps. None is on by default.

// Much of what the formats share is used by only some of them.
#![cfg_attr(
    not(all(feature = "avro", feature = "protobuf", feature = "json-schema")),
    allow(dead_code, unused_variables)
)]

#[cfg(feature = "avro")]
mod avro;
mod cache;
mod codec;
mod datum;
mod decode;
mod definition;
mod encoder;
mod fault;
mod frame;
mod json;
#[cfg(feature = "protobuf")]
mod protobuf;
#[cfg(feature = "pulsar")]
mod pulsar;
mod registry;
mod schema;

pub use connector_base as base;
pub use connector_net::OAuthToken;
#[cfg(feature = "protobuf")]
pub use decode::Protobuf;
pub use decode::{Checked, FetchedSchemas, Schemas, ToJson, Typed};
pub use definition::{Definition, Format};
pub use encoder::Encoder;
pub use frame::unframe;
#[cfg(feature = "protobuf")]
pub use prost_reflect::{self, prost};
pub use registry::{Registry, RegistryBuilder};
pub use schema::Schema;
