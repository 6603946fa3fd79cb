//! The endpoints of a copy, once the options are known to make sense for them.

use std::path::{Path, PathBuf};

use connector_base::{Start, Stop};
use connector_file::Format;

use crate::{
    args::CopyArgs,
    endpoint::{self, Endpoint, System},
    failure::{Failure, usage},
    values::Beginning,
};

pub struct Plan {
    /// Each with its name, and in order of name, so that the order of arguments changes nothing.
    pub sources: Vec<(String, Endpoint)>,
    pub sink: Endpoint,
}

impl Plan {
    pub fn new(args: &CopyArgs) -> Result<Self, Failure> {
        let Some((sink, sources @ [_, ..])) = args.endpoints.split_last() else {
            return usage("give at least one source and then a sink; - is standard output");
        };
        let (reading, writing) = (&args.reading, &args.writing);
        let shared = settings("source", &reading.source_option, &reading.source_properties)?;
        let own = settings("sink", &writing.sink_option, &writing.sink_properties)?;
        let sources = sources.iter().zip(1..).map(|(source, number)| {
            let source = parse(&format!("source {number}"), source, &shared)?;
            Ok((source.name(), source))
        });
        let mut plan = Self {
            sources: sources.collect::<Result<_, Failure>>()?,
            sink: parse("the sink", sink, &own)?,
        };
        plan.sources.sort_by(|(one, _), (other, _)| one.cmp(other));
        plan.check_options(args)?;
        plan.check_places(args)?;
        plan.warn(args);
        Ok(plan)
    }

    fn reads(&self, system: Option<System>) -> bool {
        self.sources
            .iter()
            .any(|(_, source)| source.system() == system)
    }

    /// An option that nothing would act on is refused, since the user expects something of it.
    fn check_options(&self, args: &CopyArgs) -> Result<(), Failure> {
        let CopyArgs {
            reading,
            writing,
            files,
            recovery,
            ..
        } = args;
        let (kafka, pulsar) = (
            self.reads(Some(System::Kafka)),
            self.reads(Some(System::Pulsar)),
        );
        let streams = kafka || pulsar || self.reads(Some(System::Kinesis));
        let only_kafka = kafka && !pulsar && !self.reads(Some(System::Kinesis));
        let sink = self.sink.system();
        let from_group = reading.from == Beginning::Group;
        let moved_start = reading.from != Beginning::At(Start::Earliest);
        let timed_stop = matches!(reading.until, Some(Stop::At(_)));
        let writes_records = sink.is_none() && files.of_sink() == Format::Records;
        let whole_files = "a stream to read: a file is always read whole";
        #[rustfmt::skip]
        let rules = [
            (moved_start, streams, "--from", whole_files),
            (timed_stop, streams, "--until TIME", whole_files),
            (from_group, only_kafka && reading.group.is_some(), "--from group", "--group and Kafka sources"),
            (reading.group.is_some(), kafka || pulsar, "--group", "a Kafka or Pulsar source"),
            (reading.read_path.is_some(), kafka, "--read-path", "a Kafka source"),
            (reading.source_properties.is_some(), only_kafka, "--source-properties", "Kafka sources"),
            (!reading.source_option.is_empty(), streams, "--source-option", "a source that isn't a file"),
            (recovery.skip_lost_records, streams, "--skip-lost-records", "a source that isn't a file"),
            (!writing.sink_option.is_empty(), sink.is_some(), "--sink-option", "a sink that isn't a file"),
            (writing.sink_properties.is_some(), sink == Some(System::Kafka), "--sink-properties", "a Kafka sink"),
            (writing.exactly_once.is_some(), sink == Some(System::Kafka), "--exactly-once", "a Kafka sink; a file is written exactly once without it"),
            (writing.aggregate, sink == Some(System::Kinesis), "--aggregate", "a Kinesis sink"),
            (files.watermarks, writes_records, "--watermarks", "--format records, and a file or - as the sink"),
        ];
        if let Some((.., option, need)) = rules.iter().find(|(given, met, ..)| *given && !met) {
            return usage(format!("{option} needs {need}"));
        }
        if let (Start::At(from), Some(Stop::At(until))) = (reading.from.start(), reading.until)
            && from > until
        {
            return usage(format!("--from {from} is after --until {until}"));
        }
        let location = recovery.checkpoint_dir.as_deref();
        location
            .map_or(Ok(()), endpoint::check_location)
            .map_err(Failure::Usage)
    }

    /// Refuses to read anything twice, or to read what is written.
    fn check_places(&self, args: &CopyArgs) -> Result<(), Failure> {
        if let Some(pair) = self.sources.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            return usage(format!("{} is given twice as a source", pair[0].0));
        }
        if let Endpoint::Stream(sink) = &self.sink
            && (sink.topics.len() > 1 || sink.pattern.is_some())
        {
            return usage("the sink must be one topic");
        }
        let sink = self.sink.name();
        let bad = args.recovery.bad_records.clone().map(Endpoint::Path);
        if bad.as_ref().is_some_and(|bad| {
            bad.is_standard()
                || bad.name() == sink
                || self.sources.iter().any(|(name, _)| *name == bad.name())
        }) {
            return usage("--bad-records needs a file of its own");
        }
        for (name, source) in &self.sources {
            let is_same = match (source, &self.sink) {
                (Endpoint::Stream(source), Endpoint::Stream(sink)) => source.includes(sink),
                (Endpoint::Path(path), _) => path.is_file() && *name == sink,
                _ => false,
            };
            // A bounded read of a stream ends before what is appended to it.
            if is_same && (source.system().is_none() || args.reading.until.is_none()) {
                return usage(format!("{name} is both a source and the sink"));
            }
        }
        Ok(())
    }

    fn warn(&self, args: &CopyArgs) {
        let files = self.reads(None);
        let untimed = args.time.time_field.is_none() && args.files.of_sources() == Format::Lines;
        if files && untimed && args.time.max_drift.is_some() {
            tracing::warn!(
                "a line has no time of its own, so --max-drift can't align files without --time-field"
            );
        }
        let ranged = args.reading.from != Beginning::At(Start::Earliest)
            || matches!(args.reading.until, Some(Stop::At(_)));
        if files && ranged {
            tracing::warn!(
                "--from and --until apply to the streams only: a file is always read whole"
            );
        }
    }

    /// Every place that the copy writes to, which a source's folder may contain.
    pub fn outputs(&self, args: &CopyArgs) -> Vec<PathBuf> {
        let sink = match &self.sink {
            _ if self.sink.is_standard() => Some(Path::new("/dev/stdout")),
            Endpoint::Path(path) => Some(path.as_path()),
            Endpoint::Stream(_) => None,
        };
        let checkpoints = args.recovery.checkpoint_dir.as_deref();
        let checkpoints = checkpoints.map(|it| Path::new(it.strip_prefix("file://").unwrap_or(it)));
        let bad = args.recovery.bad_records.as_deref();
        let all = [sink, checkpoints, bad, Some(Path::new("/dev/stderr"))];
        all.into_iter().flatten().map(Path::to_owned).collect()
    }
}

/// The client settings from the options of one side, weakest first.
fn settings(
    side: &str,
    options: &[String],
    properties: &Option<PathBuf>,
) -> Result<Vec<(String, String)>, Failure> {
    let file = properties
        .iter()
        .map(|path| Ok(("properties.file".to_owned(), path.display().to_string())));
    // Not left to the argument parser, which would quote what may be a password.
    let options = options.iter().map(|option| match option.split_once('=') {
        Some((key, value)) if !key.is_empty() => Ok((key.to_owned(), value.to_owned())),
        _ => usage(format!("--{side}-option takes KEY=VALUE")),
    });
    file.chain(options).collect()
}

fn parse(
    role: &str,
    argument: &std::ffi::OsStr,
    settings: &[(String, String)],
) -> Result<Endpoint, Failure> {
    let mut endpoint = Endpoint::parse(argument).or_else(|why| usage(format!("{role}: {why}")))?;
    if let Endpoint::Stream(stream) = &mut endpoint {
        stream.options.0.splice(..0, settings.iter().cloned());
    }
    Ok(endpoint)
}
