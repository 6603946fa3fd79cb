//! What sharing costs on a backlog: one member, and three aligned members, against an unshared job.
//!
//! `cargo bench -p connector-kafka --bench share -- [RECORDS] [ROUNDS]`
//!
//! The records have 100 bytes and are a millisecond apart, in 64 partitions. Each job runs on a thread
//! of its own and discards them. A run also reads an empty topic, which holds an aligned job until the
//! group has formed, and the clock covers the middle nine tenths of the backlog.

#[allow(dead_code)]
#[path = "../tests/it/support/topic.rs"]
mod topic;

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use connector_kafka::{
    KafkaSource,
    base::{
        Pipeline, Producer, Record, Result, Sharing, Timestamp, Watermarks, async_trait,
        sink::{Lane, Outcome, Sink, SinkClient},
    },
};
use connector_testing::{Kafka, Spread, eventually, unique_name};
use topic::Topic;

const PARTITIONS: usize = 64;
/// The jobs add to their common count in steps of this many records.
const STEP: u64 = 256;

/// One way to read the backlog.
#[derive(Clone, Copy)]
struct Contender {
    name: &'static str,
    /// With none, the job is unshared and takes checkpoints.
    members: Option<usize>,
    drift: Duration,
}

const fn contender(name: &'static str, members: Option<usize>, drift_seconds: u64) -> Contender {
    Contender {
        name,
        members,
        drift: Duration::from_secs(drift_seconds),
    }
}

const CONTENDERS: [Contender; 4] = [
    contender("unshared, drift 10 s", None, 10),
    contender("one member, drift 10 s", Some(1), 10),
    contender("three members, drift 10 s", Some(3), 10),
    contender("three members, drift 60 s", Some(3), 60),
];

struct Discard;

#[async_trait]
impl Sink for Discard {
    fn kind(&self) -> &'static str {
        "discard"
    }

    async fn connect(&self) -> Result<Box<dyn SinkClient>> {
        Ok(Box::new(Self))
    }
}

#[async_trait]
impl SinkClient for Discard {
    async fn send(&self, _: Lane, records: &[Record]) -> Result<Vec<Outcome>> {
        Ok(vec![Outcome::Stored; records.len()])
    }
}

struct Backlog {
    topic: Topic,
    records: u64,
    end: Timestamp,
}

impl Backlog {
    async fn write(records: u64) -> Result<Self> {
        let topic = Topic::on(Kafka::shared().address(), PARTITIONS as i32).await;
        let end = Timestamp::now();
        let in_turn =
            |record: &Record| Some((record.timestamp()?.as_millis() % PARTITIONS as i64) as i32);
        let producer = Producer::builder(topic.sink().partition_by(in_turn))
            .open()
            .await?;
        for age in (0..records).rev() {
            let time = end - Duration::from_millis(age);
            producer
                .send(Record::new(&[b'x'; 100][..]).with_timestamp(time))
                .await?;
        }
        producer.close().await?;
        Ok(Self {
            topic,
            records,
            end,
        })
    }
}

/// Times a run from one count of records to another.
struct Stopwatch {
    count: AtomicU64,
    marks: [(u64, OnceLock<Instant>); 2],
}

impl Stopwatch {
    fn new(records: u64) -> Self {
        Self {
            count: AtomicU64::new(0),
            marks: [records / 20, records - records / 20].map(|count| (count, OnceLock::new())),
        }
    }

    fn add_step(&self) {
        let count = self.count.fetch_add(STEP, Relaxed) + STEP;
        for (mark, time) in &self.marks {
            if count >= *mark {
                time.get_or_init(Instant::now);
            }
        }
    }

    /// Records a second, once the run is over.
    fn rate(&self) -> Option<f64> {
        let [(first, began), (last, ended)] = &self.marks;
        let time = ended.get()?.duration_since(*began.get()?);
        Some((last - first) as f64 / time.as_secs_f64())
    }
}

async fn measure(backlog: &Backlog, contender: Contender) -> Result<f64> {
    let gate = Topic::on(&backlog.topic.address, 1).await;
    let group = unique_name("share");
    let checkpoints = tempfile::tempdir()?;
    let stopwatch = Arc::new(Stopwatch::new(backlog.records));
    let mut jobs = Vec::new();
    let mut shares = Vec::new();
    for _ in 0..contender.members.unwrap_or(1) {
        let share = Arc::new(AtomicUsize::new(0));
        shares.push(share.clone());
        let stopwatch = stopwatch.clone();
        let mut read = 0;
        let source = KafkaSource::new(&gate.address, [&backlog.topic.name, &gate.name]);
        let pipeline = Pipeline::new(source)
            .watermarks(Watermarks::monotonic().max_drift(contender.drift))
            .on_progress(Duration::from_millis(100), move |progress| {
                share.store(progress.reader().splits(), Relaxed);
            })
            .filter(move |_| {
                read += 1;
                if read % STEP == 0 {
                    stopwatch.add_step();
                }
                false
            });
        let pipeline = match contender.members {
            Some(_) => pipeline.share(Sharing::new(&group)),
            None => pipeline.checkpoint(checkpoints.path(), Duration::from_secs(5)),
        };
        let handle = pipeline.handle();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        jobs.push((
            handle,
            thread::spawn(move || runtime.block_on(pipeline.run(Discard))),
        ));
    }

    eventually("even shares", async || {
        let sizes = Vec::from_iter(shares.iter().map(|share| share.load(Relaxed)));
        let is_even = sizes.iter().all(|size| *size >= PARTITIONS / shares.len());
        is_even && sizes.iter().sum::<usize>() == PARTITIONS + 1
    })
    .await;
    gate.append(0, &[Record::new("open").with_timestamp(backlog.end)])
        .await;
    eventually("the end of the backlog", async || {
        stopwatch.rate().is_some()
    })
    .await;
    for (handle, job) in jobs {
        handle.shutdown().await?;
        job.join().expect("the job doesn't panic")?;
    }
    gate.delete().await;
    Ok(stopwatch.rate().expect("the run is over"))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let mut numbers = std::env::args()
        .skip(1)
        .filter_map(|argument| argument.parse::<u64>().ok());
    let records = numbers.next().unwrap_or(6_000_000).max(100 * STEP);
    let rounds = numbers.next().unwrap_or(3).max(1);
    let backlog = Backlog::write(records).await?;

    // The first read warms the broker up.
    measure(&backlog, CONTENDERS[0]).await?;
    let mut rates = CONTENDERS.map(|_| Vec::new());
    for _ in 0..rounds {
        for (contender, rates) in CONTENDERS.into_iter().zip(&mut rates) {
            rates.push(measure(&backlog, contender).await?);
        }
    }
    backlog.topic.delete().await;

    println!("| Job | Million records a second | Of the unshared job's rate in the same round |");
    println!("|---|---|---|");
    for (contender, own) in CONTENDERS.iter().zip(&rates) {
        let millions = Spread::of(own.iter().map(|rate| rate / 1e6));
        let ratio = Spread::of(
            own.iter()
                .zip(&rates[0])
                .map(|(own, unshared)| own / unshared),
        );
        println!("| {} | {millions:.2} | {ratio:.2} |", contender.name);
    }
    Ok(())
}
