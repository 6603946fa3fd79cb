//! Reading from a real broker: both of our paths beside rdkafka, franz-go, Kafka's Java consumer
//! and Flink.
//!
//! ```text
//! cargo bench -p connector-kafka --bench read -- [OPTION...]
//!   --workloads A,B   main, wide, large, wide-large, lz4, zstd, large-lz4, big-batches, tls, far,
//!                     live (all)
//!   --readers A,B     loop, librdkafka, direct, direct-drift-0, direct-threads, direct-stalled,
//!                     direct-buffer-4x, franz-go, franz-go-default, java, flink, flink-tuned
//!                     (each workload's own choice)
//!   --rounds N        (3)
//!   --scale X         multiplies the number of records (1)
//!   --buffer MIB      our reader's budget (32)
//!   --round-trip MS   the delay of the far workload (60)
//!   --chart FILE      writes the main workload's drift as SVG
//! ```

mod contenders;
#[path = "../java/mod.rs"]
mod java;
mod live;
mod peers;
mod report;
mod tally;
mod workload;

use std::{cell::LazyCell, time::Duration};

use connector_testing::{FranzGo, Kafka, LongLink};
use contenders::{Contender, Job};
use peers::Peer;
use report::Row;
use workload::{Server, Workload};

const CONTENDERS: [Contender; 9] = [
    Contender::Loop,
    Contender::Librdkafka,
    Contender::Direct,
    Contender::Sorted,
    Contender::Threaded,
    Contender::Stalled,
    Contender::Roomy,
    Contender::FranzGo,
    Contender::DefaultFranzGo,
];
const PEERS: [Peer; 3] = [Peer::Consumer, Peer::Flink, Peer::TunedFlink];

const ALL: &str = "loop,librdkafka,direct,direct-drift-0,direct-threads,direct-stalled,franz-go,\
                   java,flink,flink-tuned";
const WIDE: &str = "loop,direct,direct-drift-0,direct-stalled,franz-go,java";
const FEW: &str = "loop,direct,franz-go";
const FAR: &str = "direct,direct-buffer-4x,franz-go-default";
const PAIR: &str = "loop,direct";

/// The name, partitions, record size, codec, batch size in KiB, thousands of records, and readers.
const WORKLOADS: [(&str, u64, usize, &str, usize, u64, &str); 11] = [
    ("main", 64, 100, "none", 16, 12_800, ALL),
    ("wide", 1000, 100, "none", 16, 12_800, WIDE),
    ("large", 64, 1000, "none", 16, 1280, FEW),
    ("wide-large", 1000, 1000, "none", 16, 1280, FEW),
    ("lz4", 64, 100, "lz4", 64, 1500, FEW),
    ("zstd", 64, 100, "zstd", 64, 1500, FEW),
    ("large-lz4", 64, 1000, "lz4", 64, 600, FEW),
    ("big-batches", 64, 100, "none", 900, 1500, FEW),
    ("tls", 64, 100, "none", 16, 4000, FEW),
    ("far", 64, 100, "none", 16, 12_800, FAR),
    ("live", 64, 100, "none", 0, 0, PAIR),
];

fn option(name: &str) -> Option<String> {
    std::env::args().skip_while(|each| each != name).nth(1)
}

fn lists(list: &str, name: &str) -> bool {
    list.split(',').any(|each| each == name)
}

fn main() {
    if let Some(job) = option("--child") {
        let job: Job = serde_json::from_str(&job).unwrap();
        if job.live {
            return job.runtime().block_on(live::follow(&job));
        }
        let run = job.runtime().block_on(job.measure());
        return println!("{}", serde_json::to_string(&run).unwrap());
    }
    let rounds = option("--rounds").map_or(3, |it| it.parse().expect("--rounds takes a number"));
    let scale = option("--scale").map_or(1.0, |it| it.parse().expect("--scale takes a number"));
    let buffer_mib = option("--buffer").map_or(32, |it| it.parse().expect("--buffer takes MiB"));
    let round_trip = option("--round-trip").map_or(60, |text| {
        text.parse().expect("--round-trip takes milliseconds")
    });
    println!("Each cell is the median (least to most) of {rounds} runs.");
    for (name, partitions, size, codec, batch, records, readers) in WORKLOADS {
        if option("--workloads").is_some_and(|list| !lists(&list, name)) {
            continue;
        }
        let workload = Workload {
            name: name.into(),
            partitions,
            size,
            codec: codec.into(),
            batch: batch << 10,
            records: (records as f64 * 1000.0 * scale) as u64,
        };
        let readers = option("--readers").unwrap_or(readers.into());
        let secure = (name == "tls").then(|| Kafka::private().tuned().secure().start());
        let plain = plain(secure.as_deref().unwrap_or_else(|| Kafka::shared()));
        let mut server = secure.as_deref().map_or(plain.clone(), tls);
        let link = (name == "far")
            .then(|| LongLink::start(&plain.address, Duration::from_millis(round_trip)));
        if let Some(link) = &link {
            server.address = link.address().into();
        }
        let chosen = CONTENDERS
            .into_iter()
            .filter(|it| lists(&readers, it.name()));
        let job = |contender| Job {
            contender,
            server: server.clone(),
            workload: workload.clone(),
            live: name == "live",
            buffer_mib,
        };
        let jobs: Vec<_> = chosen.map(job).collect();
        if name == "live" {
            follow(&jobs, rounds);
            continue;
        }
        workload.load(&plain);
        let mut rows = take_turns(&jobs, rounds);
        let peers = PEERS.into_iter().filter(|it| lists(&readers, it.name()));
        rows.extend(peers.filter(|_| secure.is_none()).map(|peer| Row {
            name: peer.name(),
            drift: peer.drift(),
            runs: peer.measure(&server, &workload, rounds),
        }));
        report::table(&workload, &rows);
        if let Some(file) = option("--chart").filter(|_| name == "main") {
            std::fs::write(file, report::chart(&rows)).unwrap();
        }
    }
}

fn plain(kafka: &Kafka) -> Server {
    let (address, settings) = (kafka.address().into(), Vec::new());
    Server { address, settings }
}

fn tls(kafka: &Kafka) -> Server {
    let files = kafka.certificates();
    let paths = [
        ("ssl.ca.location", files.ca()),
        ("ssl.certificate.location", files.client_certificate()),
        ("ssl.key.location", files.client_key()),
    ];
    let mut settings = Vec::from(paths.map(|(key, path)| (key.into(), path.display().to_string())));
    settings.push(("security.protocol".into(), "SSL".into()));
    let address = kafka.tls_address().into();
    Server { address, settings }
}

fn take_turns(jobs: &[Job], rounds: usize) -> Vec<Row> {
    let row = |job: &Job| Row {
        name: job.contender.name(),
        drift: job.contender.drift(),
        runs: Vec::new(),
    };
    let mut rows: Vec<_> = jobs.iter().map(row).collect();
    let franz_go = LazyCell::new(FranzGo::build);
    for round in 0..rounds {
        for (job, row) in jobs.iter().zip(&mut rows) {
            if round > 0 && job.contender == Contender::Stalled {
                continue;
            }
            row.runs.push(match job.contender.franz_go_tuning() {
                Some(tuning) => job.run_franz_go(&franz_go, tuning),
                None => job.run_child(),
            });
        }
    }
    rows
}

fn follow(jobs: &[Job], rounds: usize) {
    let row = |job: &Job| (job.contender.name(), Vec::new());
    let mut rows: Vec<_> = jobs.iter().map(row).collect();
    for round in 0..rounds {
        for (job, (_, runs)) in jobs.iter().zip(&mut rows) {
            runs.push(live::measure(job, round == 0));
        }
    }
    report::live_table(&rows);
}
