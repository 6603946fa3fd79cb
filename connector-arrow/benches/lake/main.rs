//! Avro from a real broker to hourly Parquet, beside Flink's file sink and the bare Arrow crates.
//!
//! ```text
//! cargo bench -p connector-arrow --bench lake -- [OPTION...]
//!   --writers A,B   ours, ours-kafka-time, bare, flink (all)
//!   --records N     (6000000)
//!   --rounds N      (3)
//! ```
//!
//! `ours` and `flink` take the hour from a field of the value, and `ours-kafka-time` from Kafka's
//! timestamp. Every run's files are read back, and must have all the rows.

mod contenders;
mod flink;
mod workload;

use std::{fs::File, path::Path, process::Command};

use connector_arrow::schema::{Definition, Format, Registry};
use connector_testing::{Kafka, SchemaRegistry, Spread};
use contenders::Run;
use parquet::file::metadata::ParquetMetaDataReader;
use workload::{SCHEMA, Workload};

const WRITERS: &str = "ours,ours-kafka-time,bare,flink";
const MIB: f64 = (1 << 20) as f64;

struct Row {
    writer: String,
    runs: Vec<Run>,
    output_bytes: u64,
}

impl Row {
    fn spread(&self, figure: impl Fn(&Run) -> f64) -> Spread {
        Spread::of(self.runs.iter().map(figure))
    }
}

fn option(name: &str) -> Option<String> {
    std::env::args().skip_while(|each| each != name).nth(1)
}

fn number(name: &str, default: u64) -> u64 {
    option(name).map_or(default, |text| text.parse().expect("a number"))
}

fn main() {
    if let Some(job) = option("--child") {
        let (writer, workload, folder): (String, Workload, String) =
            serde_json::from_str(&job).unwrap();
        let folder = Path::new(&folder);
        let run = match writer.as_str() {
            "ours" => contenders::ours(&workload, folder, true),
            "ours-kafka-time" => contenders::ours(&workload, folder, false),
            "bare" => contenders::bare(&workload, folder),
            other => panic!("{other} is none of {WRITERS}"),
        };
        return println!("{}", serde_json::to_string(&run).unwrap());
    }
    let rounds = number("--rounds", 3) as usize;
    let workload = Workload {
        kafka: Kafka::shared().address().to_owned(),
        registry: SchemaRegistry::shared().url().to_owned(),
        schema_id: register(),
        records: number("--records", 6_000_000),
    };
    workload.load();

    let writers = option("--writers").unwrap_or(WRITERS.to_owned());
    let row = |writer: &str| Row {
        writer: writer.to_owned(),
        runs: Vec::new(),
        output_bytes: 0,
    };
    let mut rows: Vec<_> = writers.split(',').map(row).collect();
    for _ in 0..rounds {
        for row in rows.iter_mut().filter(|row| row.writer != "flink") {
            let folder = scratch();
            row.runs
                .push(run_child(&row.writer, &workload, folder.path()));
            row.output_bytes = check_output(folder.path(), &workload);
        }
    }
    if let Some(row) = rows.iter_mut().find(|row| row.writer == "flink") {
        let folder = scratch();
        row.runs = flink::measure(&workload, folder.path(), rounds);
        for round in 0..rounds {
            row.output_bytes = check_output(&folder.path().join(round.to_string()), &workload);
        }
    }
    report(&rows, &workload, rounds);
}

fn scratch() -> tempfile::TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

#[tokio::main(flavor = "current_thread")]
async fn register() -> u32 {
    let registry = Registry::new(SchemaRegistry::shared().url()).unwrap();
    let definition = Definition::new(Format::Avro, SCHEMA);
    let schema = registry.register("lake-benchmark-value", &definition).await;
    schema.unwrap().id().unwrap()
}

fn run_child(writer: &str, workload: &Workload, folder: &Path) -> Run {
    let job = serde_json::to_string(&(writer, workload, folder)).unwrap();
    let mut child = Command::new(std::env::current_exe().unwrap());
    let output = child.args(["--child", &job]).output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    serde_json::from_slice(&output.stdout).unwrap()
}

/// Gives the size of the Parquet files in `folder`, which must have a row for each record.
fn check_output(folder: &Path, workload: &Workload) -> u64 {
    let mut rows = 0;
    let mut bytes = 0;
    for entry in walkdir::WalkDir::new(folder) {
        let entry = entry.unwrap();
        if entry
            .path()
            .extension()
            .is_some_and(|ending| ending == "parquet")
        {
            let file = File::open(entry.path()).unwrap();
            let metadata = ParquetMetaDataReader::new()
                .parse_and_finish(&file)
                .unwrap();
            rows += metadata.file_metadata().num_rows() as u64;
            bytes += file.metadata().unwrap().len();
        }
    }
    assert_eq!(rows, workload.records, "in {}", folder.display());
    bytes
}

fn report(rows: &[Row], workload: &Workload, rounds: usize) {
    let thousands = workload.records as f64 / 1000.0;
    let rate = |row: &Row| row.spread(|run| thousands / run.seconds);
    let thrift = |row: &Row| row.spread(|run| thousands / run.cpu_seconds);
    let peak = |row: &Row| row.spread(|run| run.peak_bytes as f64 / MIB);
    println!(
        "{} records. Each cell is the median (least to most) of {rounds} runs.\n",
        workload.records
    );
    println!("| Writer | Thousand records a second | A CPU second | Peak MiB | MiB written |");
    println!("|---|---|---|---|---|");
    for row in rows {
        let writer = &row.writer;
        let written = row.output_bytes as f64 / MIB;
        println!(
            "| {writer} | {:.0} | {:.0} | {:.0} | {written:.0} |",
            rate(row),
            thrift(row),
            peak(row)
        );
    }
    println!("\nThe peak of `bare` includes its input.");
    let find = |name: &str| rows.iter().find(|row| row.writer == name);
    for ours in rows.iter().filter(|row| row.writer.starts_with("ours")) {
        let writer = &ours.writer;
        println!(
            "{writer}: a peak of {:.0} MiB (target: under 128)",
            peak(ours).median
        );
        if let Some(flink) = find("flink") {
            let ratio = thrift(ours).median / thrift(flink).median;
            println!("{writer}: {ratio:.2} times Flink's records a CPU second (target: 3)");
        }
        if let Some(bare) = find("bare") {
            let ratio = rate(ours).median / rate(bare).median;
            println!("{writer}: {ratio:.2} of the bare crates' rate (target: 0.7)");
        }
    }
}
