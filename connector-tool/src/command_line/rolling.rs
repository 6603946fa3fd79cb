//! The options for a sink of rolling files. The doc comments here are the text of `--help`.

use std::{num::NonZeroUsize, path::PathBuf, time::Duration};

use clap::{Args, ValueEnum};
use connector_base::ByteSize;

use super::values;

#[derive(Args)]
pub struct Rolling {
    /// The subfolder for each event time in UTC, like dt=%F/hour=%H
    #[arg(long, value_name = "PATTERN")]
    pub bucket: Option<String>,

    /// Finish a file at about this size [default: 128MiB]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    pub roll_size: Option<ByteSize>,

    /// Finish a file at the first checkpoint at which it is this old [default: 1m]
    #[arg(long, value_name = "D", value_parser = values::duration)]
    pub roll_age: Option<Duration>,

    /// The most files that take records at once [default: 64]
    #[arg(long, value_name = "N")]
    pub open_files: Option<NonZeroUsize>,

    /// Parquet's columns are those of this Avro schema, and the values are JSON [default: each value's schema in the registry]
    #[arg(long, value_name = "FILE", conflicts_with = "encode")]
    pub schema: Option<PathBuf>,

    /// Give Parquet columns for each record's topic, partition, offset, times, key and headers too
    #[arg(long)]
    pub origin_columns: bool,

    /// How Parquet is compressed [default: snappy]
    #[arg(long, value_name = "CODEC")]
    pub compression: Option<Compression>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Compression {
    Snappy,
    Zstd,
    None,
}
