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
    #[arg(long, value_name = "WHERE", group = "change", value_parser = values::start)]
    pub to: Option<Start>,

    /// Move one split to the next record to read, as inspect shows it, or to earliest, latest or a date; may repeat
    #[arg(long, value_name = "SPLIT=POSITION", group = "change", value_parser = values::split_target)]
    pub split: Vec<(String, SeekTarget)>,

    /// Work the watermarks out again, so that records that are read again aren't late
    #[arg(long, group = "change")]
    pub reset_watermarks: bool,

    #[command(flatten, next_help_heading = "Reading")]
    pub connecting: Connecting,
}
