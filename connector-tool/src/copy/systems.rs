//! The connector behind each endpoint.

use std::path::PathBuf;

use connector_base::{sink::Sink, source::AnySource};
use connector_file::{FileGroup, FileSink, FileSource};

use crate::{
    command_line::{CopyArgs, Reading},
    endpoint::{Endpoint, S3Location, Stream},
    failure::{Failure, usage},
};

/// `outputs` are the places that a folder's listing must leave out.
pub fn source(
    endpoint: &Endpoint,
    args: &CopyArgs,
    outputs: &[PathBuf],
    group: Option<&FileGroup>,
) -> Result<AnySource, Failure> {
    let stream = match endpoint {
        Endpoint::Stream(stream) => stream,
        Endpoint::S3(location) => return s3_source(location, args),
        Endpoint::Path(path) => {
            let mut source = FileSource::new(path).format(args.files.of_sources());
            if let Some(limit) = args.files.line_limit {
                source = source.line_limit(limit);
            }
            for output in outputs {
                source = source.exclude(output);
            }
            if let Some(group) = group {
                source = source.group(group.clone());
            }
            return Ok(source
                .skip_lost_records(args.recovery.skip_lost_records)
                .keep_bad_lines(args.recovery.bad_records.is_some())
                .into());
        }
    };
    stream_source(stream, &args.reading, args.recovery.skip_lost_records)
}

#[cfg(feature = "s3")]
fn s3_source(location: &S3Location, args: &CopyArgs) -> Result<AnySource, Failure> {
    let mut source = connector_file::S3Source::new(location.url())
        .format(args.files.of_sources())
        .skip_lost_records(args.recovery.skip_lost_records)
        .keep_bad_lines(args.recovery.bad_records.is_some());
    if let Some(limit) = args.files.line_limit {
        source = source.line_limit(limit);
    }
    Ok(source.into())
}

#[cfg(not(feature = "s3"))]
fn s3_source(_location: &S3Location, _args: &CopyArgs) -> Result<AnySource, Failure> {
    usage("this build has no s3:// endpoints; build it with the feature `s3`")
}

#[cfg_attr(
    not(any(feature = "kafka", feature = "kinesis", feature = "pulsar")),
    allow(unused_variables)
)]
pub fn stream_source(
    stream: &Stream,
    reading: &Reading,
    skip_lost_records: bool,
) -> Result<AnySource, Failure> {
    match stream.system {
        #[cfg(feature = "kafka")]
        crate::endpoint::System::Kafka => {
            Ok(kafka::source(stream, reading, skip_lost_records).into())
        }
        #[cfg(feature = "kinesis")]
        crate::endpoint::System::Kinesis => {
            Ok(kinesis::source(stream, reading, skip_lost_records).into())
        }
        #[cfg(feature = "pulsar")]
        crate::endpoint::System::Pulsar => {
            Ok(pulsar::source(stream, reading, skip_lost_records).into())
        }
        #[allow(unreachable_patterns)]
        _ => not_built(stream),
    }
}

pub fn sink(endpoint: &Endpoint, args: &CopyArgs) -> Result<Box<dyn Sink>, Failure> {
    let stream = match endpoint {
        Endpoint::Stream(stream) => stream,
        Endpoint::S3(_) => return usage("a sink in S3 is rolling files, so end its prefix with /"),
        Endpoint::Path(path) => {
            let sink = FileSink::new(path).format(args.files.of_sink());
            return Ok(Box::new(sink.watermarks(args.files.watermarks)));
        }
    };
    match stream.system {
        #[cfg(feature = "kafka")]
        crate::endpoint::System::Kafka => Ok(Box::new(kafka::sink(stream, args))),
        #[cfg(feature = "kinesis")]
        crate::endpoint::System::Kinesis => Ok(Box::new(kinesis::sink(stream, args))),
        #[cfg(feature = "pulsar")]
        crate::endpoint::System::Pulsar => Ok(Box::new(pulsar::sink(stream, args))),
        #[allow(unreachable_patterns)]
        _ => not_built(stream),
    }
}

fn not_built<T>(stream: &Stream) -> Result<T, Failure> {
    let name = stream.system.name();
    usage(format!(
        "this build has no {name}:// endpoints; build it with the feature `{name}`"
    ))
}

/// Applies the endpoint's own options. They come last, so that they override a flag.
fn with_options<T>(mut builder: T, stream: &Stream, set: fn(T, &str, &str) -> T) -> T {
    for (key, value) in &stream.options.0 {
        builder = set(builder, key, value);
    }
    builder
}

#[cfg(feature = "kafka")]
mod kafka {
    use connector_kafka::{KafkaSink, KafkaSource, ReadPath};

    use super::{CopyArgs, Reading, Stream, with_options};
    use crate::command_line::{self, Beginning};

    pub fn source(stream: &Stream, reading: &Reading, skip_lost_records: bool) -> KafkaSource {
        let mut source = match &stream.pattern {
            Some(pattern) => KafkaSource::matching(&stream.address, pattern),
            None => KafkaSource::new(&stream.address, &stream.topics),
        };
        source = source.stop(reading.until);
        if let Some(numbers) = &reading.partitions {
            source = source.partitions(numbers.clone());
        }
        if let Some(group) = reading.reported_group() {
            source = source.group(group);
        }
        let source = source
            .start(reading.from.start())
            .start_from_group(reading.from == Beginning::Group && !reading.share)
            .skip_lost_records(skip_lost_records)
            .read_path(match reading.connecting.read_path {
                None | Some(command_line::ReadPath::Auto) => ReadPath::Auto,
                Some(command_line::ReadPath::Direct) => ReadPath::Direct,
                Some(command_line::ReadPath::Librdkafka) => ReadPath::Librdkafka,
            });
        with_options(source, stream, |source, key, value| {
            source.option(key, value)
        })
    }

    pub fn sink(stream: &Stream, args: &CopyArgs) -> KafkaSink {
        let mut sink = KafkaSink::new(&stream.address, stream.topics.concat())
            .keep_partitions(args.writing.keep_partitions);
        if let Some(id) = &args.writing.exactly_once {
            sink = sink.exactly_once(id);
        }
        with_options(sink, stream, |sink, key, value| sink.option(key, value))
    }
}

#[cfg(feature = "kinesis")]
mod kinesis {
    use connector_kinesis::{KinesisSink, KinesisSource};

    use super::{CopyArgs, Reading, Stream, with_options};

    pub fn source(stream: &Stream, reading: &Reading, skip_lost_records: bool) -> KinesisSource {
        let source = KinesisSource::new(&stream.address)
            .start(reading.from.start())
            .skip_lost_records(skip_lost_records);
        let mut source = source.stop(reading.until);
        if let Some(numbers) = &reading.partitions {
            source = source.shards(numbers.clone());
        }
        with_options(source, stream, |source, key, value| {
            source.option(key, value)
        })
    }

    pub fn sink(stream: &Stream, args: &CopyArgs) -> KinesisSink {
        let sink = KinesisSink::new(&stream.address).aggregate(args.writing.aggregate);
        with_options(sink, stream, |sink, key, value| sink.option(key, value))
    }
}

#[cfg(feature = "pulsar")]
pub mod pulsar {
    use connector_pulsar::{PulsarSink, PulsarSource};

    use super::{CopyArgs, Reading, Stream, with_options};

    pub fn source(stream: &Stream, reading: &Reading, skip_lost_records: bool) -> PulsarSource {
        let mut source = match &stream.pattern {
            Some(pattern) => PulsarSource::matching(&stream.address, pattern),
            None => PulsarSource::new(&stream.address, &stream.topics),
        };
        source = source.stop(reading.until);
        if let Some(numbers) = &reading.partitions {
            source = source.partitions(numbers.clone());
        }
        if let Some(group) = &reading.group {
            source = source.subscription(group);
        }
        let source = source
            .start(reading.from.start())
            .skip_lost_records(skip_lost_records);
        with_options(source, stream, |source, key, value| {
            source.option(key, value)
        })
    }

    pub fn sink(stream: &Stream, args: &CopyArgs) -> PulsarSink {
        let sink = PulsarSink::new(&stream.address, stream.topics.concat())
            .keep_partitions(args.writing.keep_partitions);
        with_options(sink, stream, |sink, key, value| sink.option(key, value))
    }
}
