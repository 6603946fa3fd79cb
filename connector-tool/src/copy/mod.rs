//! `connector copy`: a [`Pipeline`] made from the arguments.
//!
//! The `plan` has the endpoints, and `rules` checks the options against them. `systems` makes a source
//! or a sink of each, and `rolling` that of a folder.
//!
//! A record then passes through `steps`, which give it its key or put it `aside`.
//! `schemas` decodes it before those and encodes it after them, with the client from `registry`.

mod aside;
mod metrics;
mod names;
mod plan;
mod progress;
mod registry;
mod rolling;
mod rules;
#[cfg(feature = "schema")]
mod schemas;
mod screen;
mod steps;
mod systems;

use std::{
    error::Error as _,
    io::{self, IsTerminal},
    time::Instant,
};

use connector_base::{
    Error, Pipeline, Sharing, Start,
    checkpoint::{CheckpointCoordinator, Checkpoints},
    signals::Signals,
};
use connector_file::FileSink;

use crate::{
    command_line::{Beginning, CopyArgs},
    failure::{Failure, usage},
    terminal,
};
use aside::Aside;
use plan::Plan;
pub use plan::parse_sources;
pub use systems::stream_source;

pub async fn run(args: CopyArgs, quiet: bool) -> Result<(), Failure> {
    names::check(&args)?;
    let plan = Plan::new(&args)?;
    rules::check(&plan, &args)?;
    plan.check(&args)?;
    let registry = registry::open(&args)?;
    let mut pipeline = configure(read(&plan, &args)?, &args);
    let screen = screen::terminal_at(&plan.sink);
    let sink = match screen {
        Some(path) => Box::new(FileSink::new(path).watermarks(args.files.watermarks)),
        None if plan.sink.is_folder() => rolling::sink(&plan.sink, &args, registry.as_ref())?,
        None => systems::sink(&plan.sink, &args)?,
    };
    if let Some(address) = &args.metrics_addr {
        pipeline = metrics::serve(pipeline, address)?;
    }

    let has_other_copies = args.recovery.standby.is_some() || args.reading.share;
    let aside = args
        .recovery
        .bad_records
        .as_deref()
        .map(|path| Aside::open(path, has_other_copies))
        .transpose()?;
    if let Some(aside) = aside.clone() {
        pipeline = pipeline.producer(|producer| aside.attach(producer));
    }
    #[cfg(feature = "schema")]
    {
        pipeline = schemas::decode(pipeline, &args, registry.as_ref(), aside.clone())?;
    }
    pipeline = steps::prepare(pipeline, &args, aside.clone());
    #[cfg(feature = "schema")]
    let (encoder, sink) = schemas::encoder(&plan.sink, sink, &args, registry.as_ref()).await?;
    #[cfg(feature = "schema")]
    if let Some(encoder) = encoder {
        pipeline = schemas::encode(pipeline, encoder, aside.clone());
    }
    if args.writing.keep_partitions && args.time.time_field.is_some() {
        pipeline = pipeline.map(steps::with_server_timestamp);
    }
    if screen.is_some() {
        let format = args.files.of_sink();
        pipeline = pipeline.try_map(move |record| screen::spell_out(record, format));
    }
    let is_typed =
        plan.sources.iter().any(|(_, source)| source.is_standard()) && io::stdin().is_terminal();
    if !quiet && screen.is_none() && !is_typed && io::stderr().is_terminal() {
        let mut display = progress::Display::new(&args, plan.sources.len());
        pipeline = pipeline.on_progress(progress::INTERVAL, move |now| display.show(now));
    }

    note_ignored_start(&args).await;
    let signals = Signals::watch_with(say_quit)?;
    let start = Instant::now();
    let outcome = pipeline
        .shutdown_on(signals.stop_requested())
        .run(sink)
        .await;
    terminal::clear_status();
    match outcome {
        Ok(summary) => {
            let set_aside = aside.map_or(0, |aside| aside.count());
            tracing::info!(
                "{}",
                progress::summary(&summary, start.elapsed(), set_aside, &args)
            );
            Ok(())
        }
        // Whoever read the output, such as `head`, has all that they want.
        Err(error) if plan.sink.is_standard() && is_broken_pipe(&error) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

fn say_quit() {
    terminal::clear_status();
    terminal::say("error: quit before the flush had ended");
}

/// Says so if `--from` has no effect on the sources of an earlier run.
async fn note_ignored_start(args: &CopyArgs) {
    if args.reading.from == Beginning::At(Start::Earliest) {
        return;
    }
    let Some(location) = args.recovery.checkpoint_dir.as_deref() else {
        return;
    };
    let settings = Checkpoints::new(location, args.recovery.interval());
    // The copy itself reports a location that can't be read.
    if let Ok(Some(_)) = CheckpointCoordinator::preview(&settings).await {
        tracing::warn!(
            "the checkpoint wins over --from, which applies only to a source that is new to it; \
             `connector seek` moves the others"
        );
    }
}

fn read(plan: &Plan, args: &CopyArgs) -> Result<Pipeline, Failure> {
    let outputs = plan.outputs(args);
    let watermarks = steps::watermarks(args);
    let group = plan.file_group();
    let source_at = |endpoint| systems::source(endpoint, args, &outputs, group.as_ref());
    let Some(((name, first), others)) = plan.sources.split_first() else {
        return usage("give at least one source");
    };
    let mut pipeline = Pipeline::named(name, source_at(first)?).watermarks(watermarks.clone());
    for (name, endpoint) in others {
        pipeline = pipeline.source(name, source_at(endpoint)?, watermarks.clone());
    }
    Ok(pipeline)
}

fn configure(mut pipeline: Pipeline, args: &CopyArgs) -> Pipeline {
    let recovery = &args.recovery;
    if let Some(buffer) = args.reading.buffer {
        pipeline = pipeline.reader(|reader| reader.buffer(buffer));
    }
    if let Some(limit) = args.writing.queue_limit {
        pipeline = pipeline.producer(move |producer| producer.queue_limit(limit.get()));
    }
    if let Some(rate) = args.writing.rate {
        pipeline = pipeline.rate(rate.get());
    }
    if let Some(deadline) = recovery.retry_deadline {
        pipeline = pipeline.reader(|reader| reader.retry_deadline(deadline));
        pipeline = pipeline.producer(move |producer| producer.retry_deadline(deadline));
    }
    if let Some(location) = recovery.checkpoint_dir.as_deref() {
        let mut checkpoints = Checkpoints::new(location, recovery.interval())
            .allow_dropped_state(recovery.allow_dropped_state)
            .allow_changed_destination(recovery.allow_changed_destination);
        if let Some(silence) = recovery.standby {
            checkpoints = checkpoints.standby(silence);
        }
        if let Some(pointer) = &recovery.restore_from {
            checkpoints = checkpoints.restore_from(pointer);
        }
        pipeline = pipeline.checkpoints(checkpoints);
    }
    if args.reading.share
        && let Some(group) = &args.reading.group
    {
        let mut sharing = Sharing::new(group).interval(recovery.interval());
        if let Some(member) = &args.reading.member {
            sharing = sharing.member(member);
        }
        pipeline = pipeline.share(sharing);
    }
    pipeline
}

fn is_broken_pipe(error: &Error) -> bool {
    let cause = error
        .source()
        .and_then(|cause| cause.downcast_ref::<io::Error>());
    error.kind() == connector_base::ErrorKind::Closed
        && cause.is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}
