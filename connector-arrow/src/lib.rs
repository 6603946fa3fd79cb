//! Streams as Arrow record batches, and as Parquet files.
//!
//! [`Columns`] says how a record becomes a row. An [`ArrowReader`] gives a reader's records as record
//! batches, and [`Parquet`] is a format for the [`RollingSink`].
//!
//! This program writes a JSON value as a row of a Parquet file:
//!
//! ```
//! use connector_arrow::base::{Producer, Record, Result};
//! use connector_arrow::{Columns, Parquet, RollingSink};
//!
//! const ROW: &str =
//!     r#"{"type": "record", "name": "Row", "fields": [{"name": "id", "type": "long"}]}"#;
//!
//! #[tokio::main]
//! async fn main() -> Result<()> {
//!     let folder = tempfile::tempdir()?;
//!     let sink = RollingSink::new(folder.path()).format(Parquet::new(Columns::json(ROW)?));
//!     let producer = Producer::builder(sink).open().await?;
//!     producer.send(Record::new(r#"{"id": 7}"#)).await?;
//!     producer.close().await?;
//!
//!     let mut files = std::fs::read_dir(folder.path())?.flatten();
//!     assert!(files.any(|file| file.path().extension() == Some("parquet".as_ref())));
//!     Ok(())
//! }
//! ```
//!
//! Avro is always there. The cargo features `protobuf` and `json-schema` add the registry's other two
//! kinds of schema, and `s3` adds `s3://` locations.

// `columns` finds a record's schema, and gives `rows` for it. Those pass the value to one of the
// decoders in `values`, which writes straight into a tree of `builder`s, and add the `origin`.
// `reader` hands the finished batches out, and `file` writes them as Parquet.

mod builder;
mod columns;
mod encoding;
mod file;
mod origin;
mod reader;
mod rows;
mod values;

pub use arrow_array;
pub use arrow_schema;
pub use columns::Columns;
pub use connector_base as base;
pub use connector_file::RollingSink;
pub use connector_schema as schema;
pub use file::{Compression, Parquet};
pub use reader::{ArrowReader, Batches};
