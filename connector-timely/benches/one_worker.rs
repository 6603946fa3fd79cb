//! A job on timely against the bare reader, with the same sources and the same work per record.
//!
//! `cargo bench -p connector-timely --bench one_worker -- records=20000000 splits=8 runs=5 workers=1`

mod support;

use std::{
    cell::Cell,
    io::Write,
    path::Path,
    rc::Rc,
    time::{Duration, Instant},
};

use connector_file::FileSource;
use connector_testing::Usage;
use connector_timely::{
    Job,
    base::{
        ByteSize, JsonField, Record, SourceReader, Watermarks, blocking, source::ReaderBuilder,
    },
    timely::{
        self,
        dataflow::{channels::pact::Pipeline, operators::Operator},
    },
};
use support::{Generated, argument};

const STEP: i64 = 10;

/// The number of records, and the sum of their times.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
struct Total(i64, i64);

impl Total {
    fn and(self, other: Self) -> Self {
        Self(self.0 + other.0, self.1 + other.1)
    }

    fn with(self, record: Record) -> Self {
        self.and(Self(1, record.timestamp().unwrap().as_millis()))
    }
}

fn bare(sources: &ReaderBuilder) -> Total {
    let reader = blocking::SourceReader::open(sources.clone()).unwrap();
    let batches = reader.map(|batch| batch.unwrap().into_records());
    batches.fold(Total::default(), |total, it| {
        it.into_iter().fold(total, Total::with)
    })
}

fn on_timely(sources: &ReaderBuilder, workers: usize) -> Total {
    let sources = sources.clone();
    let workers = timely::execute(timely::Config::process(workers), move |worker| {
        let total = Rc::new(Cell::new(Total::default()));
        let own = total.clone();
        let summary = Job::new(sources.clone()).run(worker, |records, context| {
            let done = records.unary(Pipeline, "total", |_, _| {
                move |input, output| {
                    input.for_each(|time, records| {
                        own.set(records.drain(..).fold(own.get(), Total::with));
                        output.session(&time).give(());
                    });
                }
            });
            context.probe::<Vec<()>>(done);
            Ok(())
        });
        assert_eq!(summary.unwrap().late_records(), 0);
        total.get()
    });
    let totals = workers.unwrap().join().into_iter().map(Result::unwrap);
    totals.fold(Total::default(), Total::and)
}

struct Cost {
    wall: Duration,
    cpu: Duration,
    peak: ByteSize,
}

fn measure(run: impl FnOnce() -> Total) -> (Total, Cost) {
    Usage::reset_own_peak();
    let (start, before) = (Instant::now(), Usage::own().cpu());
    let total = run();
    let (wall, usage) = (start.elapsed(), Usage::own());
    let (cpu, peak) = (usage.cpu() - before, usage.peak_memory());
    (total, Cost { wall, cpu, peak })
}

fn median<T: Ord>(costs: &[Cost], of: impl Fn(&Cost) -> T) -> T {
    let mut values: Vec<_> = costs.iter().map(of).collect();
    values.sort_unstable();
    values.swap_remove(values.len() / 2)
}

fn compare(name: &str, sources: &ReaderBuilder, records: i64) {
    let (workers, mut costs) = (argument("workers", 1), [Vec::new(), Vec::new()]);
    for _ in 0..argument("runs", 5) {
        let (expected, alone) = measure(|| bare(sources));
        let (total, hosted) = measure(|| on_timely(sources, workers));
        assert_eq!((total, total.0), (expected, records));
        costs[0].push(alone);
        costs[1].push(hosted);
    }
    println!("{name}");
    let [bare, hosted] = [("bare reader", &costs[0]), ("timely", &costs[1])].map(|(who, costs)| {
        let wall = median(costs, |it| it.wall).as_secs_f64();
        let cpu = median(costs, |it| it.cpu).as_secs_f64();
        println!(
            "  {who:<12} {:6.2} M records/s {:7.1} ns of CPU a record, peak {}",
            records as f64 / wall / 1e6,
            cpu * 1e9 / records as f64,
            median(costs, |it| it.peak),
        );
        (wall, cpu)
    });
    let (wall, cpu) = (bare.0 / hosted.0, bare.1 / hosted.1);
    println!(
        "  timely's rate is {wall:.2} of the bare reader's by wall time, {cpu:.2} by CPU time"
    );
}

fn write_files(folder: &Path, splits: i64, records_each: i64) {
    for split in 0..splits {
        let file = std::fs::File::create(folder.join(split.to_string())).unwrap();
        let mut file = std::io::BufWriter::new(file);
        for number in 0..records_each {
            let time = 100_000_000_000 + number * STEP + split % STEP;
            writeln!(file, r#"{{"time": {time}, "text": "{:64}"}}"#, "").unwrap();
        }
        file.flush().unwrap();
    }
}

fn main() {
    let splits = argument("splits", 8);
    let records_each = argument("records", 20_000_000) / splits;
    let aligned = Watermarks::monotonic().max_drift(Duration::from_secs(30));
    let source = Generated {
        splits,
        records_each,
        step: argument("step", STEP),
    };
    for (name, watermarks) in [
        ("generated", Watermarks::monotonic()),
        ("generated, aligned", aligned.clone()),
    ] {
        let sources = SourceReader::builder().source("in", source, watermarks);
        compare(name, &sources, splits * records_each);
    }
    if argument("files", true) {
        let (folder, field) = (tempfile::tempdir().unwrap(), JsonField::new("time"));
        write_files(folder.path(), splits, records_each / 10);
        let watermarks = aligned.event_time(move |record| field.time(record));
        let sources =
            SourceReader::builder().source("in", FileSource::new(folder.path()), watermarks);
        compare(
            "JSON files, aligned",
            &sources,
            splits * (records_each / 10),
        );
    }
}
