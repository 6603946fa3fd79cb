//! The command line. The doc comments here are the text of `--help`.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    num::{NonZeroU64, NonZeroUsize},
    path::PathBuf,
    time::Duration,
};

use clap::{Args, Parser, Subcommand, ValueEnum, ValueHint};
use connector_base::{
    ByteSize, Stop,
    config::{self, TimeFormat},
};

use super::{
    help,
    operating::{InspectArgs, SavepointArgs, SeekArgs},
    rolling::Rolling,
    schemas::Schemas,
    values::{self, Beginning},
};

const DEFAULT_INTERVAL: Duration = Duration::from_secs(5);

/// Aligned, resumable copies between Kafka, Kinesis, Pulsar and files
#[derive(Parser)]
#[command(name = "connector", version, after_help = help::OVERVIEW)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,

    /// Print only warnings and errors
    #[arg(short, long, global = true, help_heading = "Reporting")]
    pub quiet: bool,

    /// Print more about what happens
    #[arg(
        short,
        long,
        global = true,
        conflicts_with = "quiet",
        help_heading = "Reporting"
    )]
    pub verbose: bool,

    /// Threads that move records. More help when decompression or TLS fills one core
    ///
    /// One takes the least CPU and memory for a record. File sources and librdkafka have threads of
    /// their own in any case.
    #[arg(long, global = true, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u8).range(1..))]
    pub threads: u8,
}

#[derive(Subcommand)]
pub enum Command {
    /// Copy records from one or more sources to a sink
    #[command(override_usage = "connector copy SOURCE... SINK [OPTIONS]", after_help = help::COPY)]
    Copy(Box<CopyArgs>),
    /// List the checkpoints at a location, oldest first
    Checkpoints(CheckpointsArgs),
    /// Show the newest checkpoint's splits, steps and sinks. It is safe beside a running job
    Inspect(InspectArgs),
    /// Move where a stopped job's next run starts, keeping its state and its exactly-once id
    #[command(after_help = help::SEEK)]
    Seek(Box<SeekArgs>),
    /// Copy the newest checkpoint to a savepoint, and print where. It is safe beside a running job
    Savepoint(SavepointArgs),
    /// Print the script with which a shell completes commands and options
    #[cfg(feature = "manual")]
    #[command(after_help = help::COMPLETIONS)]
    Completions(super::CompletionsArgs),
    /// Print a man page, or write them all to a folder
    #[cfg(feature = "manual")]
    #[command(after_help = help::MAN)]
    Man(super::ManArgs),
}

#[derive(Args)]
pub struct CheckpointsArgs {
    /// A folder or an s3:// URL
    pub location: String,

    /// Print a JSON array
    ///
    /// Each object has `id`, `job_id`, `timestamp` (milliseconds), `duration_ms`, `size_bytes`,
    /// `location` and `savepoint`.
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
#[command(args_override_self = true)]
pub struct CopyArgs {
    /// The sources, which are read together, and then the sink
    #[arg(required = true, value_name = "ENDPOINT", value_hint = ValueHint::AnyPath)]
    pub endpoints: Vec<OsString>,

    #[command(flatten, next_help_heading = "Reading")]
    pub reading: Reading,
    #[command(flatten, next_help_heading = "Event time")]
    pub time: EventTime,
    #[command(flatten, next_help_heading = "Writing")]
    pub writing: Writing,
    #[command(flatten, next_help_heading = "Schemas")]
    pub schemas: Schemas,
    #[command(flatten, next_help_heading = "Files")]
    pub files: Files,
    #[command(
        flatten,
        next_help_heading = "Rolling files, for a sink that ends in /"
    )]
    pub rolling: Rolling,
    #[command(flatten, next_help_heading = "Checkpoints and faults")]
    pub recovery: Recovery,

    /// Serve Prometheus metrics at /metrics, and probes at /healthz and /readyz
    #[arg(long, value_name = "HOST:PORT", help_heading = "Reporting")]
    pub metrics_addr: Option<String>,
}

#[derive(Args, Default)]
pub struct Reading {
    /// Where to start when there is no checkpoint: earliest, latest, a time, or group
    ///
    /// A time, here and in --until, is compared with the one that the server stores, which in Kafka
    /// is usually the producer's. So a file is always read whole.
    ///
    /// `group` takes the offsets of Kafka's --group.
    #[arg(long, value_name = "WHERE", default_value = "earliest", value_parser = values::beginning)]
    pub from: Beginning,

    /// Stop at latest or at a time, and exit. Without it, streams are followed
    #[arg(long, value_name = "WHERE", value_parser = values::stop)]
    pub until: Option<Stop>,

    /// Read only these partitions of each topic, or these shards and their descendants, like 0,2,5-7
    #[arg(long, value_name = "NUMBERS", value_parser = config::numbers)]
    pub partitions: Option<BTreeSet<u32>>,

    /// Report progress to this Kafka consumer group or Pulsar subscription. With --share, the group to join
    ///
    /// It needs --checkpoint-dir, unless it is only for --share or for --from group.
    #[arg(long, value_name = "NAME")]
    pub group: Option<String>,

    /// Divide the source's splits among the copies that name this --group: a Kafka consumer group, or for Kinesis a DynamoDB table. It keeps the positions
    ///
    /// --max-drift holds across all the copies. For a Kinesis source with `?endpoint=URL`, also give `lease_endpoint=URL`.
    #[arg(long)]
    pub share: bool,

    /// What this copy is called in the group [default: $HOSTNAME and a random ending]
    #[arg(long, value_name = "NAME", requires = "share")]
    pub member: Option<String>,

    /// The memory for records that wait to be read, like 16MiB [default: 32MiB]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    pub buffer: Option<ByteSize>,

    #[command(flatten)]
    pub connecting: Connecting,
}

// How the sources are reached, which `seek` needs too.
#[derive(Args, Clone, Default)]
pub struct Connecting {
    /// Which client reads Kafka [default: auto]
    #[arg(long, value_name = "PATH")]
    pub read_path: Option<ReadPath>,

    /// A native client setting for the sources, such as TLS or SASL; may repeat
    ///
    /// It applies to every source that isn't a file. For Kafka, --source-properties keeps passwords
    /// out of the process list.
    #[arg(long, value_name = "KEY=VALUE")]
    pub source_option: Vec<String>,

    /// Kafka client settings for the sources, from a Java properties file
    #[arg(long, value_name = "FILE")]
    pub source_properties: Option<PathBuf>,
}

#[derive(Args)]
pub struct EventTime {
    /// Event time is this field of a value (a.b nests, a.0 indexes) [default: the record's timestamp]
    ///
    /// The time also becomes the record's timestamp, except with --keep-partitions. A record with a
    /// null value passes with no time.
    ///
    /// The value's JSON may nest 1,000 deep, and a time may have 80 bytes.
    #[arg(long, value_name = "NAME")]
    pub time_field: Option<String>,

    /// Read --time-field by this strftime pattern, like '%d/%m/%Y %H:%M'. No %z means UTC
    ///
    /// The field may be a string or a number. The directives are those of the crate jiff, and the
    /// pattern needs a year.
    #[arg(long, value_name = "PATTERN", requires = "time_field")]
    pub time_format: Option<TimeFormat>,

    /// Hold back a split that is more than this ahead of the others, like 0s, 500ms or 1h
    #[arg(long, value_name = "D", value_parser = values::duration)]
    pub max_drift: Option<Duration>,

    /// How far out of order the times within a split may be [default: 0s]
    ///
    /// A record that is later than that is still copied, and is counted as late.
    #[arg(long, value_name = "D", value_parser = values::duration)]
    pub out_of_order: Option<Duration>,

    /// Stop waiting for a split that has had no records for this long
    #[arg(long, value_name = "D", value_parser = values::duration)]
    pub idle_timeout: Option<Duration>,

    /// Pass on a record that is more than this in the future without moving the watermark, or off [default: 1d]
    #[arg(long, value_name = "D", value_parser = values::limit)]
    pub future_limit: Option<values::Limit>,
}

#[derive(Args)]
pub struct Writing {
    /// The key is this field of a JSON value
    ///
    /// A string gives its text, null gives no key, and anything else is taken as it is written. A
    /// record with a null value keeps its key.
    #[arg(long, value_name = "NAME")]
    pub key_field: Option<String>,

    /// Write each record to the partition of the number that it came from, with its timestamp unchanged
    #[arg(long)]
    pub keep_partitions: bool,

    /// At most this many records a second
    #[arg(long, value_name = "N")]
    pub rate: Option<NonZeroU64>,

    /// At most this many records that are sent and not yet acknowledged
    ///
    /// The default is 50,000, and less for files and Kinesis.
    #[arg(long, value_name = "N")]
    pub queue_limit: Option<NonZeroUsize>,

    /// Write to Kafka in transactions under this id. It needs --checkpoint-dir or --share
    #[arg(long, value_name = "ID")]
    pub exactly_once: Option<String>,

    /// Write KPL aggregates to Kinesis
    #[arg(long)]
    pub aggregate: bool,

    /// A native client setting for the sink; may repeat
    #[arg(long, value_name = "KEY=VALUE")]
    pub sink_option: Vec<String>,

    /// Kafka client settings for the sink, from a Java properties file
    #[arg(long, value_name = "FILE")]
    pub sink_properties: Option<PathBuf>,
}

#[derive(Args)]
pub struct Files {
    /// What a line holds, in files and in -: a value, or a whole record as JSON
    #[arg(long, default_value = "lines")]
    pub format: Format,

    /// The format of the sources alone
    #[arg(long, value_name = "FORMAT", hide_possible_values = true)]
    pub source_format: Option<Format>,

    /// The format of the sink alone
    #[arg(long, value_name = "FORMAT")]
    pub sink_format: Option<SinkFormat>,

    /// With the records format, also write {"watermark":MILLIS} lines
    #[arg(long)]
    pub watermarks: bool,

    /// The longest line that is read [default: 16MiB]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    pub line_limit: Option<ByteSize>,
}

#[derive(Args)]
pub struct Recovery {
    /// Keep checkpoints in this folder or s3:// URL. The same command again resumes
    #[arg(long, value_name = "LOCATION", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub checkpoint_dir: Option<String>,

    /// The time between checkpoints, or with --share between stores of the positions [default: 5s]
    #[arg(long, value_name = "D", value_parser = values::interval)]
    pub checkpoint_interval: Option<Duration>,

    /// Wait while another copy is alive on the checkpoint location, and take over once it has ended or been silent for this long
    #[arg(long, value_name = "D", requires = "checkpoint_dir", conflicts_with = "share", value_parser = values::silence)]
    pub standby: Option<Duration>,

    /// Start from this savepoint or other location. Once the job has its own checkpoint from there, it resumes from that
    #[arg(long, value_name = "LOCATION", requires = "checkpoint_dir", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub restore_from: Option<String>,

    /// Resume even if the checkpoint has sources or topics that the command doesn't
    #[arg(long, requires = "checkpoint_dir")]
    pub allow_dropped_state: bool,

    /// Resume into another sink than the checkpoint's, or without its --exactly-once id. The new sink gets only what follows the checkpoint
    #[arg(long, requires = "checkpoint_dir")]
    pub allow_changed_destination: bool,

    /// Append records that can't be read or written to this file, and go on
    #[arg(long, value_name = "FILE")]
    pub bad_records: Option<PathBuf>,

    /// Go on, with a warning, past records that were deleted before they were read, or an input file that is gone or was changed
    #[arg(long)]
    pub skip_lost_records: bool,

    /// Fail when a server has been unreachable for this long [default: keep trying]
    #[arg(long, value_name = "D", value_parser = values::duration)]
    pub retry_deadline: Option<Duration>,
}

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Lines,
    Records,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum SinkFormat {
    Lines,
    Records,
    Parquet,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum ReadPath {
    Auto,
    Direct,
    #[value(alias = "rdkafka")]
    Librdkafka,
}

impl CopyArgs {
    /// Whether values are read in the registry's framing, and reach the sink as they are.
    pub fn keeps_frames(&self) -> bool {
        let schemas = &self.schemas;
        let needs_json = schemas.encode.is_some() || self.rolling.schema.is_some();
        // Parquet is made straight from the framed value, so `--decode` changes nothing for it.
        let shows_json = schemas.decode && !self.files.is_parquet();
        schemas.schema_registry.is_some() && !needs_json && !shows_json
    }

    /// Whether values are read by their schemas, and so aren't JSON at the source.
    pub fn reads_by_schema(&self) -> bool {
        self.schemas.decode || self.keeps_frames()
    }
}

impl Reading {
    /// The group that is only told the progress. One that shares the splits is no setting of the source.
    pub fn reported_group(&self) -> Option<&str> {
        self.group.as_deref().filter(|_| !self.share)
    }
}

impl Recovery {
    pub fn interval(&self) -> Duration {
        self.checkpoint_interval.unwrap_or(DEFAULT_INTERVAL)
    }
}

impl Files {
    pub fn of_sources(&self) -> connector_file::Format {
        self.source_format.unwrap_or(self.format).into()
    }

    /// What a line of the sink holds, unless it [is Parquet](Self::is_parquet).
    pub fn of_sink(&self) -> connector_file::Format {
        match self.sink_format {
            Some(SinkFormat::Lines) => connector_file::Format::Lines,
            Some(SinkFormat::Records) => connector_file::Format::Records,
            Some(SinkFormat::Parquet) | None => self.format.into(),
        }
    }

    pub fn is_parquet(&self) -> bool {
        self.sink_format == Some(SinkFormat::Parquet)
    }
}

impl From<Format> for connector_file::Format {
    fn from(format: Format) -> Self {
        match format {
            Format::Lines => Self::Lines,
            Format::Records => Self::Records,
        }
    }
}
