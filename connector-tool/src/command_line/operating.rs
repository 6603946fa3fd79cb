//! The commands that work on a job's checkpoints. The doc comments here are the text of `--help`.

use std::ffi::OsString;

use clap::{ArgGroup, Args};
use connector_base::{Start, source::SeekTarget};

use super::{args::Connecting, values};

#[derive(Args)]
pub struct InspectArgs {
    /// A folder or an s3:// URL
    pub location: String,

    /// Print a JSON object
    ///
    /// It has the fields of `checkpoints --json`, `watermark`, `pending_seek`, and three lists.
    /// While a seek is pending, it shows where the next run will start.
    ///
    /// `splits` has `source`, `split`, `kind`, `position`, `watermark` (milliseconds or null) and
    /// `closed`.
    ///
    /// A position is the next record to read: a number for Kafka and files, and text for Kinesis
    /// and Pulsar.
    ///
    /// `steps` has `name` and `size_bytes`.
    ///
    /// `sinks` has `name`, `kind`, `destination` and `exactly_once` (the id or null).
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct SavepointArgs {
    /// A folder or an s3:// URL
    pub location: String,
}

#[derive(Args)]
#[command(group(ArgGroup::new("change").required(true).multiple(true)))]
pub struct SeekArgs {
    /// The job's --checkpoint-dir
    pub location: String,

    /// The sources to move, as copy takes them. The job's other sources stay as they are
    #[arg(required = true, value_name = "SOURCE")]
    pub sources: Vec<OsString>,

    /// Move every split of the sources to earliest, latest or a time
    ///
    /// Only the splits that the checkpoint has are moved. A newer partition, shard or file is read
    /// from its beginning, even after --to latest.
    #[arg(long, value_name = "WHERE", group = "change", value_parser = values::start)]
    pub to: Option<Start>,

    /// Move one split to the next record to read, as inspect shows it, or to earliest, latest or a date; may repeat
    ///
    /// For that split, it wins over --to.
    #[arg(long, value_name = "SPLIT=POSITION", group = "change", value_parser = values::split_target)]
    pub split: Vec<(String, SeekTarget)>,

    /// Work the watermarks out again, so that records that are read again aren't late
    ///
    /// It applies to the splits that are moved. With no move, it applies to all splits of the
    /// sources.
    #[arg(long, group = "change")]
    pub reset_watermarks: bool,

    #[command(flatten, next_help_heading = "Reading")]
    pub connecting: Connecting,
}
