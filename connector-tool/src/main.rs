//! The `connector` command: aligned, resumable copies between streams and files.
//!
//! This merges two files by the time in each line. Its checkpoints are in the folder `state`, so the
//! same command again adds only what is new.
//!
//! ```text
//! $ printf '{"t":1}\n{"t":3}\n' > odd
//! $ printf '{"t":2}\n' > even
//! $ connector copy odd even merged --time-field t --max-drift 0s --checkpoint-dir state
//! $ printf '{"t":4}\n' >> even
//! $ connector copy odd even merged --time-field t --max-drift 0s --checkpoint-dir state
//! $ cat merged
//! {"t":1}
//! {"t":2}
//! {"t":3}
//! {"t":4}
//! ```
//!
//! In place of a file, a source or the sink may be a URL such as `kafka://localhost:9092/orders`.
//! `connector --help` lists the commands, and `connector copy --help` has more examples. This crate
//! has no library: for a program of your own, start at `connector-base`.
#![cfg_attr(
    not(all(
        feature = "kafka",
        feature = "kinesis",
        feature = "pulsar",
        feature = "parquet",
        feature = "s3"
    )),
    allow(
        dead_code,
        reason = "only the code behind a feature reads its settings"
    )
)]

mod checkpoints;
mod command_line;
mod copy;
mod endpoint;
mod failure;
#[cfg(feature = "manual")]
mod manual;
mod operate;
mod terminal;

use std::process::ExitCode;

use clap::Parser;
use connector_base::config::Setting;
use tokio::runtime::Builder;

use command_line::{Cli, Command};
use failure::Failure;

fn main() -> ExitCode {
    terminal::learn_secrets(std::env::args_os());
    Setting::spell_with(command_line::spell_setting);
    let outcome = match Cli::try_parse() {
        Ok(cli) => run(cli),
        Err(help) if !help.use_stderr() => help.print().or(Ok(())),
        Err(error) => Err(Failure::Syntax(error)),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(),
    }
}

fn run(cli: Cli) -> Result<(), Failure> {
    terminal::show_logs(cli.quiet, cli.verbose);
    // On one thread, a record is never handed between cores or between the allocator's heaps.
    let mut builder = match cli.threads {
        1 => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    let runtime = builder
        .worker_threads(cli.threads.into())
        .enable_all()
        .build();
    let runtime = runtime.map_err(connector_base::Error::from)?;
    let outcome = runtime.block_on(async {
        match cli.command {
            Command::Copy(args) => copy::run(*args, cli.quiet).await,
            Command::Checkpoints(args) => checkpoints::run(args).await,
            Command::Inspect(args) => operate::inspect(args).await,
            Command::Seek(args) => operate::seek(*args).await,
            Command::Savepoint(args) => operate::savepoint(args).await,
            #[cfg(feature = "manual")]
            Command::Completions(args) => manual::completions(&args),
            #[cfg(feature = "manual")]
            Command::Man(args) => manual::man(&args),
        }
    });
    // A write to a pipe that nobody reads, or a name look-up, can't be interrupted.
    runtime.shutdown_background();
    outcome
}
