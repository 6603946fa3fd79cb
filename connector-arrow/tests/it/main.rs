//! Arrow and Parquet, through the public API and against real servers.

mod avro;
mod encodings;
mod files;
mod kills;
mod other_schemas;
mod reader;
mod replay;
mod support;
mod unknown_ids;
