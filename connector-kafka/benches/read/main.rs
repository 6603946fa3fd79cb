//! Reading from a real broker: both of our paths beside rdkafka, Kafka's Java consumer and Flink.
//!
//! ```text
//! cargo bench -p connector-kafka --bench read -- [OPTION...]
//!   --workloads A,B   main, wide, large, wide-large, lz4, zstd, large-lz4, big-batches, tls, live
//!                     (all)
//!   --readers A,B     loop, librdkafka, direct, direct-drift-0, direct-threads, direct-stalled,
//!                     java, flink, flink-tuned (each workload's own choice)
//!   --rounds N        (3)
//!   --scale X         multiplies the number of records (1)
//!   --buffer MIB      our reader's budget (32)
//!   --chart FILE      writes the main workload's drift as SVG
//! ```

mod contenders;
mod live;
mod peers;
mod report;
mod tally;
mod workload;

use connector_testing::Kafka;
use contenders::{Contender, Job};
use peers::Peer;
use report::Row;
use workload::{Server, Workload};

const CONTENDERS: [Contender; 6] = [
    Contender::Loop,
    Contender::Librdkafka,
    Contender::Direct,
    Contender::Sorted,
    Contender::Threaded,
    Contender::Stalled,
];
const PEERS: [Peer; 3] = [Peer::Consumer, Peer::Flink, Peer::TunedFlink];

const ALL: &str =
    "loop,librdkafka,direct,direct-drift-0,direct-threads,direct-stalled,java,flink,flink-tuned";
const WIDE: &str = "loop,direct,direct-drift-0,direct-stalled,java";
const PAIR: &str = "loop,direct";

/// The name, partitions, record size, codec, batch size in KiB, thousands of records, and readers.
const WORKLOADS: [(&str, u64, usize, &str, usize, u64, &str); 10] = [
    ("main", 64, 100, "none", 16, 12_800, ALL),
    ("wide", 1000, 100, "none", 16, 12_800, WIDE),
    ("large", 64, 1000, "none", 16, 1280, PAIR),
    ("wide-large", 1000, 1000, "none", 16, 1280, PAIR),
    ("lz4", 64, 100, "lz4", 64, 1500, PAIR),
    ("zstd", 64, 100, "zstd", 64, 1500, PAIR),
    ("large-lz4", 64, 1000, "lz4", 64, 600, PAIR),
    ("big-batches", 64, 100, "none", 900, 1500, PAIR),
    ("tls", 64, 100, "none", 16, 4000, PAIR),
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
        let server = secure.as_deref().map_or(plain.clone(), tls);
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
    for round in 0..rounds {
        for (job, row) in jobs.iter().zip(&mut rows) {
            if round > 0 && job.contender == Contender::Stalled {
                continue;
            }
            let output = job.command().output().unwrap();
            assert!(output.status.success(), "{} failed", row.name);
            let run = serde_json::from_slice(&output.stdout);
            row.runs.push(run.unwrap());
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
