//! Counts JSON values by the minute of their `time` field, on any number of workers and processes.
//!
//! It prints `{"window_start": MILLIS, "count": N}` for each minute. After a crash, the minutes
//! since the last checkpoint are printed again, with the same counts.
//!
//! It reads a folder or a Kafka topic to its end, or with `--follow` waits for new records in the
//! topic.
//!
//! ```text
//! cargo build --release -p connector-timely --example window_count
//! count=target/release/examples/window_count
//! $count samples -w 4
//!
//! $count kafka://localhost:9092/events --checkpoint state -n 2 -p 0 &
//! $count kafka://localhost:9092/events --checkpoint state -n 2 -p 1
//! ```
//!
//! Kill either process, and the other ends too. Start them again, with any `-n` and `-w`, and they
//! go on from the last checkpoint. `--checkpoint-interval` is `1s` by default.
//!
//! `-w`, `-n`, `-p` and `-h` are timely's flags: the threads, the processes, this process's number,
//! and a file of their addresses. A record that is later than `--out-of-order`, `5m` by default,
//! gives its minute a further line, and a warning at the end.

use std::{io::Write, process::ExitCode, time::Duration};

use connector_file::FileSource;
use connector_kafka::KafkaSource;
use connector_timely::{
    Job, KeyedContext, KeyedOperator, Summary,
    base::{
        self, Record, SourceReader, Stop, Timestamp, Watermarks, checkpoint::Checkpoints,
        source::AnySource,
    },
    timely::{self, dataflow::operators::vec::Map, worker::Worker},
};

const USAGE: &str = "usage: window_count FOLDER|kafka://HOST:PORT/TOPIC [options]";
const MINUTE: i64 = 60_000;

type AnyError = Box<dyn std::error::Error>;

/// Keyed by the start of a minute.
struct CountWindow;

impl KeyedOperator for CountWindow {
    type Key = i64;
    type Value = ();
    type State = u64;
    type Output = ();

    fn on_value(&mut self, (): (), window: &mut KeyedContext<'_, Self>) -> base::Result<()> {
        if window.state().is_none() {
            window.set_timer(Timestamp::from_millis(
                window.key().saturating_add(MINUTE - 1),
            ));
        }
        *window.state().get_or_insert(0) += 1;
        Ok(())
    }

    fn on_timer(&mut self, _: Timestamp, window: &mut KeyedContext<'_, Self>) -> base::Result<()> {
        let start = *window.key();
        let count = window.state().take().unwrap_or(0);
        let line = format!("{{\"window_start\": {start}, \"count\": {count}}}\n");
        Ok(std::io::stdout().write_all(line.as_bytes())?)
    }
}

fn count(job: Job, worker: &mut Worker) -> base::Result<Summary> {
    job.run(worker, |records, context| {
        let minutes = records.flat_map(|record: Record| {
            let time = record.timestamp()?.as_millis();
            Some((time.saturating_sub(time.rem_euclid(MINUTE)), ()))
        });
        let printed = context.keyed("windows", minutes, CountWindow)?;
        context.probe(printed);
        Ok(())
    })
}

fn source(location: &str, follow: bool) -> Result<AnySource, AnyError> {
    let Some(url) = location.strip_prefix("kafka://") else {
        if follow {
            return Err("only Kafka can be followed".into());
        }
        return Ok(FileSource::new(location).into());
    };
    let (brokers, topic) = url.split_once('/').ok_or("the URL names no topic")?;
    let source = KafkaSource::new(brokers, [topic]);
    Ok(if follow {
        source
    } else {
        source.stop(Stop::Latest)
    }
    .into())
}

fn duration(flags: &getopts::Matches, name: &str, default: &str) -> Result<Duration, AnyError> {
    let text = flags.opt_str(name).unwrap_or_else(|| default.to_owned());
    let parsed = text.parse::<jiff::SignedDuration>().ok();
    let parsed = parsed.and_then(|signed| signed.try_into().ok());
    Ok(parsed.ok_or_else(|| format!("--{name} takes a duration like 30s, not {text:?}"))?)
}

pub(crate) fn run(arguments: impl IntoIterator<Item = String>) -> Result<(), AnyError> {
    let mut options = getopts::Options::new();
    options.optopt(
        "",
        "checkpoint",
        "take checkpoints here, and resume",
        "FOLDER",
    );
    options.optopt("", "checkpoint-interval", "default: 1s", "DURATION");
    options.optopt("", "out-of-order", "default: 5m", "DURATION");
    options.optflag("", "follow", "wait for new records at the end of the topic");
    timely::Config::install_options(&mut options);
    let flags = options.parse(arguments)?;
    let [location] = &flags.free[..] else {
        return Err(options.usage(USAGE).into());
    };

    let watermarks = Watermarks::out_of_order(duration(&flags, "out-of-order", "5m")?)
        .time_field("time")
        .max_drift(Duration::from_secs(600))
        .idle_after(Duration::from_secs(60));
    let source = source(location, flags.opt_present("follow"))?;
    let sources = SourceReader::builder().source("events", source, watermarks);
    let interval = duration(&flags, "checkpoint-interval", "1s")?;
    let checkpoints = (flags.opt_str("checkpoint")).map(|place| Checkpoints::new(place, interval));

    let config = timely::Config::from_matches(&flags)?;
    let (allocators, network) = {
        // While it connects, timely reports on standard output, which is for the counts.
        let _aside = stdio_override::StdoutOverride::from_io_ref(&std::io::stderr())?;
        config.communication.try_build()?
    };
    let workers =
        timely::execute::execute_from(allocators, network, config.worker, move |worker| {
            count(
                Job::new(sources.clone()).checkpoints(checkpoints.clone()),
                worker,
            )
        })?;
    let mut late = 0;
    for summary in workers.join() {
        late += summary??.late_records();
    }
    if late > 0 {
        eprintln!(
            "{late} records came late, so a minute may have several lines: add them up, or raise --out-of-order"
        );
    }
    Ok(())
}

pub(crate) fn exit_code(result: Result<(), AnyError>) -> u8 {
    result
        .inspect_err(|error| eprintln!("window_count: {error:#}"))
        .map_or(1, |()| 0)
}

fn main() -> ExitCode {
    exit_code(run(std::env::args().skip(1))).into()
}
