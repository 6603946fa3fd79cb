//! Which options make sense for which endpoints. An option that nothing would act on is refused,
//! since the user expects something of it.

use connector_base::{Start, Stop};
use connector_file::Format;

use super::plan::Plan;
use crate::{
    command_line::{Beginning, CopyArgs},
    endpoint::{self, Endpoint, System},
    failure::{Failure, usage},
};

/// Whether an option is given, whether its need is met, and what both are called.
type Rule = (bool, bool, &'static str, &'static str);

pub fn check(plan: &Plan, args: &CopyArgs) -> Result<(), Failure> {
    check_sharing(plan, args)?;
    check_reading(plan, args)?;
    check_writing(plan, args)?;
    check_rolling(plan, args)?;
    check_schemas(plan, args)?;
    check_recovery(plan, args)
}

fn enforce(rules: &[Rule]) -> Result<(), Failure> {
    match rules.iter().find(|(given, met, ..)| *given && !met) {
        Some((.., option, need)) => usage(format!("{option} needs {need}")),
        None => Ok(()),
    }
}

fn reads_streams(plan: &Plan) -> bool {
    let mut sources = plan.sources.iter();
    sources.any(|(_, source)| source.system().is_some())
}

/// Whether any record can have an event time.
fn has_times(plan: &Plan, args: &CopyArgs) -> bool {
    reads_streams(plan)
        || args.time.time_field.is_some()
        || args.files.of_sources() != Format::Lines
}

fn check_sharing(plan: &Plan, args: &CopyArgs) -> Result<(), Failure> {
    let share = args.reading.share;
    if share && args.recovery.checkpoint_dir.is_some() {
        return usage("--share keeps the positions in its group, so it takes no --checkpoint-dir");
    }
    let can_be_divided = plan.reads(Some(System::Kafka)) || plan.reads(Some(System::Kinesis));
    #[rustfmt::skip]
    let rules = [
        (share, args.reading.group.is_some(), "--share", "--group NAME: a Kafka consumer group, or for Kinesis a DynamoDB table"),
        (share, plan.sources.len() == 1, "--share", "one source, which may list several topics; for more, use --checkpoint-dir and --standby"),
        (share, can_be_divided, "--share", "a Kafka or Kinesis source; for others, use --checkpoint-dir and --standby"),
        (plan.has_source_option("lease_endpoint"), share, "lease_endpoint", "--group NAME --share"),
    ];
    enforce(&rules)
}

fn check_reading(plan: &Plan, args: &CopyArgs) -> Result<(), Failure> {
    let reading = &args.reading;
    let connecting = &reading.connecting;
    let kafka = plan.reads(Some(System::Kafka));
    let pulsar = plan.reads(Some(System::Pulsar));
    let kinesis = plan.reads(Some(System::Kinesis));
    let streams = reads_streams(plan);
    let only_kafka = kafka && !pulsar && !kinesis;
    let moved_start = reading.from != Beginning::At(Start::Earliest);
    let timed_stop = matches!(reading.until, Some(Stop::At(_)));
    let whole_files = "a stream to read: a file is always read whole";
    #[rustfmt::skip]
    let rules = [
        (moved_start, streams, "--from", whole_files),
        (timed_stop, streams, "--until TIME", whole_files),
        (reading.from == Beginning::Group, only_kafka && reading.group.is_some(), "--from group", "--group and Kafka sources"),
        (args.time.max_drift.is_some(), has_times(plan, args), "--max-drift", "--time-field, since a line has no time of its own"),
        (reading.reported_group().is_some(), kafka || pulsar, "--group", "a Kafka or Pulsar source, or a Kinesis source and --share"),
        (reading.partitions.is_some(), streams, "--partitions", "a source that isn't a file"),
        (connecting.read_path.is_some(), kafka, "--read-path", "a Kafka source"),
        (connecting.source_properties.is_some(), only_kafka, "--source-properties", "Kafka sources"),
        (!connecting.source_option.is_empty(), streams, "--source-option", "a source that isn't a file"),
    ];
    enforce(&rules)?;
    if let (Start::At(from), Some(Stop::At(until))) = (reading.from.start(), reading.until)
        && from > until
    {
        return usage(format!("--from {from} is after --until {until}"));
    }
    Ok(())
}

fn check_writing(plan: &Plan, args: &CopyArgs) -> Result<(), Failure> {
    let writing = &args.writing;
    let sink = plan.sink.system();
    let is_one_file = sink.is_none() && !plan.sink.is_folder();
    let writes_records = is_one_file && args.files.of_sink() == Format::Records;
    #[rustfmt::skip]
    let rules = [
        (!writing.sink_option.is_empty(), sink.is_some(), "--sink-option", "a sink that isn't a file"),
        (writing.sink_properties.is_some(), sink == Some(System::Kafka), "--sink-properties", "a Kafka sink"),
        (writing.exactly_once.is_some(), sink == Some(System::Kafka), "--exactly-once", "a Kafka sink; with --checkpoint-dir, files are written exactly once without it"),
        (writing.keep_partitions, !plan.reads(None), "--keep-partitions", "sources that have partitions, which a file doesn't"),
        (writing.keep_partitions, matches!(sink, Some(System::Kafka | System::Pulsar)), "--keep-partitions", "a Kafka or Pulsar sink; in Kinesis, a record's key decides its shard"),
        (writing.aggregate, sink == Some(System::Kinesis), "--aggregate", "a Kinesis sink"),
        (args.files.watermarks, writes_records, "--watermarks", "--format records, and a file or - as the sink"),
    ];
    enforce(&rules)
}

fn check_rolling(plan: &Plan, args: &CopyArgs) -> Result<(), Failure> {
    let rolling = &args.rolling;
    let rolls = plan.sink.is_folder();
    let is_in_s3 = matches!(plan.sink, Endpoint::S3(_));
    let parquet = args.files.is_parquet();
    let has_schema_file = rolling.schema.is_some();
    let folder = "a sink that ends in /, like lake/ or s3://bucket/prefix/";
    #[rustfmt::skip]
    let rules = [
        (is_in_s3, cfg!(feature = "s3"), "an s3:// sink", "a build with the feature `s3`"),
        (rolling.bucket.is_some(), rolls, "--bucket", folder),
        (rolling.roll_size.is_some(), rolls, "--roll-size", folder),
        (rolling.roll_age.is_some(), rolls, "--roll-age", folder),
        (rolling.open_files.is_some(), rolls, "--open-files", folder),
        (rolling.bucket.is_some(), has_times(plan, args), "--bucket", "--time-field, since a line has no time of its own"),
        (parquet, rolls, "--sink-format parquet", folder),
        (has_schema_file, parquet, "--schema", "--sink-format parquet"),
        (rolling.origin_columns, parquet, "--origin-columns", "--sink-format parquet"),
        (rolling.compression.is_some(), parquet, "--compression", "--sink-format parquet"),
    ];
    enforce(&rules)
}

fn check_schemas(plan: &Plan, args: &CopyArgs) -> Result<(), Failure> {
    let schemas = &args.schemas;
    let registry = schemas.schema_registry.is_some();
    let mut sources = plan.sources.iter();
    let only_pulsar = sources.all(|(_, source)| source.system() == Some(System::Pulsar));
    let reads_binary = reads_streams(plan) || args.files.of_sources() == Format::Records;
    let parquet = args.files.is_parquet();
    let writes_binary =
        parquet || plan.sink.system().is_some() || args.files.of_sink() == Format::Records;
    let has_subject = matches!(schemas.encode, Some(Some(_)));
    let encodes_for_pulsar = matches!(schemas.encode, Some(None));
    let writes_pulsar = plan.sink.system() == Some(System::Pulsar);
    let chooses_version =
        matches!(&plan.sink, Endpoint::Stream(sink) if sink.options.get("schema").is_some());
    let uses_frames = parquet || (writes_binary && args.time.time_field.is_some());
    #[rustfmt::skip]
    let rules = [
        (registry || schemas.decode || encodes_for_pulsar, cfg!(feature = "schema"), "reading or writing by a schema", "a build with the feature `schema`"),
        (schemas.decode, registry || only_pulsar, "--decode", "--schema-registry, unless every source is Pulsar and has its own schemas"),
        (has_subject, registry, "--encode SUBJECT", "--schema-registry; for a Pulsar sink's own schema, give --encode last, with no subject"),
        (encodes_for_pulsar, writes_pulsar, "--encode", "a subject and --schema-registry, unless the sink is Pulsar and has its own schema"),
        (encodes_for_pulsar, !chooses_version, "--encode with no subject", "a sink with no ?schema=, since it writes the topic's latest"),
        (encodes_for_pulsar && registry, schemas.decode, "--schema-registry", "--decode, or a subject after --encode"),
        (schemas.encode_message.is_some(), has_subject, "--encode-message", "--encode SUBJECT"),
        (args.keeps_frames(), uses_frames, "--schema-registry", "--decode, --encode or --sink-format parquet"),
        (registry && args.rolling.schema.is_some(), schemas.decode, "--schema-registry with --schema", "--decode, since --schema is for JSON values"),
        (args.reads_by_schema(), reads_binary, "reading by a schema", "a stream or --source-format records, since a line can't hold such a value; lines of JSON take --encode or --schema"),
        (schemas.encode.is_some(), writes_binary, "--encode", "a stream to write or --sink-format records, since a line can't hold such a value"),
        (args.writing.key_field.is_some(), !args.keeps_frames(), "--key-field", "JSON values: add --decode, and for Parquet --schema FILE"),
    ];
    enforce(&rules)
}

fn check_recovery(plan: &Plan, args: &CopyArgs) -> Result<(), Failure> {
    let reading = &args.reading;
    let recovery = &args.recovery;
    let has_checkpoints = recovery.checkpoint_dir.is_some();
    let keeps_positions = has_checkpoints || reading.share;
    let exactly_once = args.writing.exactly_once.is_some();
    let reports = reading.reported_group().is_some() && reading.from != Beginning::Group;
    let somewhere = "--checkpoint-dir, or --group NAME --share";
    #[rustfmt::skip]
    let rules = [
        (reports, has_checkpoints, "--group", "--checkpoint-dir, since progress is reported only after a checkpoint; or --share, to join the group"),
        (plan.has_source_option("subscription"), has_checkpoints, "a subscription", "--checkpoint-dir, since progress is reported only after a checkpoint"),
        (recovery.checkpoint_interval.is_some(), keeps_positions, "--checkpoint-interval", somewhere),
        (exactly_once, keeps_positions, "--exactly-once", somewhere),
        (exactly_once && reading.share, plan.reads(Some(System::Kafka)), "--exactly-once with --share", "a Kafka source, whose offsets go into the transaction; for others, use --checkpoint-dir and --standby"),
    ];
    enforce(&rules)?;
    for location in [&recovery.checkpoint_dir, &recovery.restore_from]
        .into_iter()
        .flatten()
    {
        endpoint::check_location(location).map_err(Failure::Usage)?;
    }
    Ok(())
}
