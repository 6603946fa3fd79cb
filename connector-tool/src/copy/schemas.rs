//! Reading values by their schemas, and writing them in one.

use connector_base::{Error, Pipeline, Record, Result, decode::Decoder, sink::Sink};
use connector_file::FileSource;
use connector_schema::{Checked, Encoder, Registry, Schemas, ToJson};

use super::{aside::Aside, steps};
use crate::{command_line::CopyArgs, endpoint::Endpoint, failure::Failure};

/// Has the reader decode or check each value, and take the event time from it in the same pass.
/// It must come before any step.
pub fn decode(
    pipeline: Pipeline,
    args: &CopyArgs,
    registry: Option<&Registry>,
    aside: Option<Aside>,
) -> Result<Pipeline, Failure> {
    if !args.reads_by_schema() {
        return Ok(pipeline);
    }
    let schemas = match registry {
        Some(registry) => Schemas::from(registry),
        #[cfg(feature = "pulsar")]
        None => Schemas::pulsar(),
        #[cfg(not(feature = "pulsar"))]
        None => return crate::failure::usage("--decode needs --schema-registry"),
    };
    let time = &args.time;
    if args.keeps_frames() {
        let mut decoder = Checked::new(schemas);
        if let Some(path) = &time.time_field {
            decoder = decoder.time_field(path);
        }
        if let Some(format) = &time.time_format {
            decoder = decoder.time_format(format.clone());
        }
        return Ok(read_with(pipeline, decoder, aside));
    }
    let mut decoder = ToJson::new(schemas);
    if let Some(path) = &time.time_field {
        decoder = decoder.time_field(path);
    }
    if let Some(format) = &time.time_format {
        decoder = decoder.time_format(format.clone());
    }
    Ok(read_with(pipeline, decoder, aside))
}

fn read_with(
    pipeline: Pipeline,
    decoder: impl Decoder<Output = Record>,
    aside: Option<Aside>,
) -> Pipeline {
    let outcomes = pipeline.decode(decoder.or_bad());
    outcomes.try_flat_map(move |outcome| match outcome {
        Ok(record) => Ok(Some(record)),
        // Such a line isn't a record at all, and the next step sets it aside with that cause.
        Err(bad) if FileSource::bad_line(bad.record()).is_some() => Ok(Some(bad.into_parts().0)),
        Err(bad) => {
            let (record, error) = bad.into_parts();
            refuse(&record, error, aside.as_ref())
        }
    })
}

/// The encoder that `--encode` asks for, and the sink to write with. That is `sink` itself, unless
/// the messages of a Pulsar `endpoint` must name the version that they are encoded in.
#[cfg_attr(not(feature = "pulsar"), allow(unused_variables))]
pub async fn encoder(
    endpoint: &Endpoint,
    sink: Box<dyn Sink>,
    args: &CopyArgs,
    registry: Option<&Registry>,
) -> Result<(Option<Encoder>, Box<dyn Sink>)> {
    #[cfg(feature = "pulsar")]
    if let (Some(None), Endpoint::Stream(stream)) = (&args.schemas.encode, endpoint) {
        let plain = super::systems::pulsar::sink(stream, args);
        let (encoder, sink) = Encoder::for_pulsar(plain).await?;
        return Ok((Some(encoder), Box::new(sink)));
    }
    let (Some(Some(subject)), Some(registry)) = (&args.schemas.encode, registry) else {
        return Ok((None, sink));
    };
    let mut encoder = Encoder::new(registry.latest(subject).await?);
    if let Some(name) = &args.schemas.encode_message {
        encoder = encoder.message(name)?;
    }
    Ok((Some(encoder), sink))
}

/// Adds the step that writes each JSON value in the schema of `encoder`.
pub fn encode(pipeline: Pipeline, encoder: Encoder, aside: Option<Aside>) -> Pipeline {
    let step = move |record: Record| match encoder.encode_record(&record) {
        Ok(encoded) => Ok(Some(encoded)),
        Err(error) if error.kind().is_record_fault() => refuse(&record, error, aside.as_ref()),
        Err(error) => Err(error),
    };
    pipeline.try_flat_map(step)
}

/// Sets a bad record aside, or stops the copy if there is nowhere to put it.
fn refuse(record: &Record, error: Error, aside: Option<&Aside>) -> Result<Option<Record>> {
    let Some(aside) = aside else {
        return Err(steps::with_advice(error).context(steps::place_of(record)));
    };
    aside.put(record, error)?;
    Ok(None)
}
