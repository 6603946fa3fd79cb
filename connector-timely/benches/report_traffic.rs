//! The alignment traffic of a large cluster that reads a backlog, on a simulated clock.
//!
//! The enumerator, the readers and the group are the real ones, and exchange messages as a job's
//! workers do. The network's delay and the time to process a record are given. The leader is charged
//! the time that decoding, applying and encoding really take. Timely's own progress messages are
//! counted, and not charged.
//!
//! `cargo bench -p connector-timely --bench report_traffic -- workers=100 splits=10000 seconds=300 record_ns=1000`

mod support;

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use connector_timely::base::{
    SourceReader, Timestamp, Watermarks,
    source::SplitEnumerator,
    watermark::{AlignmentGroup, AlignmentReport},
};
use support::{Generated, argument};

enum Event {
    /// A worker takes the limits that have reached it, and polls its reader.
    Work(usize),
    Limit(usize, Vec<u8>),
    Report(Vec<u8>),
    Lead,
}

struct Worker {
    reader: SourceReader,
    reported: Option<AlignmentReport>,
    scheduled: bool,
    ended: bool,
}

#[derive(Default)]
struct Counts {
    records: u64,
    reports: u64,
    limits: u64,
    bytes: usize,
    /// Each is a progress message to every other worker.
    capability_moves: u64,
    leader: Duration,
}

struct Cluster {
    workers: Vec<Worker>,
    group: AlignmentGroup,
    announced: Option<Timestamp>,
    inbox: Vec<Vec<u8>>,
    leader_scheduled: bool,
    events: BTreeMap<(Duration, u64), Event>,
    numbered: u64,
    now: Duration,
    latency: Duration,
    per_record: Duration,
    counts: Counts,
}

impl Cluster {
    async fn open(
        source: Generated,
        drift: Duration,
        latency: Duration,
    ) -> (Self, SplitEnumerator) {
        let count = argument("workers", 100);
        let watermarks = Watermarks::monotonic().max_drift(drift);
        let sources = SourceReader::builder().source("in", source, watermarks);
        let mut cluster = Self {
            workers: Vec::new(),
            group: AlignmentGroup::new(count),
            announced: None,
            inbox: Vec::new(),
            leader_scheduled: false,
            events: BTreeMap::new(),
            numbered: 0,
            now: Duration::ZERO,
            latency,
            per_record: Duration::from_nanos(argument("record_ns", 1000)),
            counts: Counts::default(),
        };
        for member in 0..count {
            let reader = sources.clone().remote_group(member).open_assigned().await;
            cluster.workers.push(Worker {
                reader: reader.unwrap(),
                reported: None,
                scheduled: true,
                ended: false,
            });
            cluster.after(Duration::ZERO, Event::Work(member));
        }
        let mut enumerator = sources.open_enumerator().await.unwrap();
        let splits = enumerator.next().await.unwrap().unwrap().assign;
        splits.iter().for_each(|split| cluster.group.hold(split));
        for (number, split) in splits.into_iter().enumerate() {
            cluster.workers[number % count]
                .reader
                .assign(split)
                .unwrap();
        }
        (cluster.workers.iter_mut()).for_each(|worker| worker.reader.no_more_splits());
        (cluster, enumerator)
    }

    fn after(&mut self, delay: Duration, event: Event) {
        self.numbered += 1;
        self.events.insert((self.now + delay, self.numbered), event);
    }

    async fn run(&mut self) {
        while self.workers.iter().any(|worker| !worker.ended) {
            let event;
            ((self.now, _), event) = self.events.pop_first().expect("the cluster is stuck");
            match event {
                Event::Work(member) => self.work(member).await,
                Event::Limit(member, limit) => {
                    let worker = &mut self.workers[member];
                    worker
                        .reader
                        .set_alignment_limit(serde_json::from_slice(&limit).unwrap());
                    if !std::mem::replace(&mut worker.scheduled, true) {
                        self.after(Duration::ZERO, Event::Work(member));
                    }
                }
                Event::Report(report) => {
                    self.inbox.push(report);
                    if !std::mem::replace(&mut self.leader_scheduled, true) {
                        self.after(Duration::ZERO, Event::Lead);
                    }
                }
                Event::Lead => self.lead(),
            }
        }
    }

    async fn work(&mut self, member: usize) {
        let worker = &mut self.workers[member];
        // Tokio's clock is paused, so this times out only when every fetch has been answered.
        let next = tokio::time::timeout(Duration::from_millis(1), worker.reader.next()).await;
        let next = next.ok().map(Result::unwrap);
        worker.ended = matches!(next, Some(None));
        let batch = next.flatten();
        worker.scheduled = batch.is_some();
        let report = worker.reader.alignment_report();
        if report != worker.reported {
            let json = serde_json::to_vec(&report).unwrap();
            worker.reported = report;
            self.counts.reports += 1;
            self.counts.bytes += json.len();
            self.after(self.latency, Event::Report(json));
        }
        if let Some(batch) = batch {
            let records = batch.records().len() as u32;
            self.counts.records += u64::from(records);
            self.counts.capability_moves += u64::from(batch.watermark().is_some());
            self.after(self.per_record * records, Event::Work(member));
        }
    }

    fn lead(&mut self) {
        self.leader_scheduled = !self.inbox.is_empty();
        if self.inbox.is_empty() {
            return;
        }
        let started = Instant::now();
        for report in self.inbox.drain(..) {
            self.group
                .report(&serde_json::from_slice(&report).unwrap())
                .unwrap();
        }
        let watermark = self.group.watermark();
        let mut limits = Vec::new();
        if std::mem::replace(&mut self.announced, watermark) != watermark {
            let limit = |member| serde_json::to_vec(&self.group.limit(member).unwrap()).unwrap();
            limits.extend((0..self.workers.len()).map(limit));
        }
        let busy = started.elapsed();
        self.counts.leader += busy;
        for (member, limit) in limits.into_iter().enumerate() {
            self.counts.limits += 1;
            self.counts.bytes += limit.len();
            self.after(busy + self.latency, Event::Limit(member, limit));
        }
        self.after(busy, Event::Lead);
    }

    fn print(&self, drift: Duration) {
        let (counts, workers) = (&self.counts, self.workers.len() as f64);
        let rate = |count: u64| count as f64 / self.now.as_secs_f64();
        println!(
            "{drift:>5?} {:>8?} {:>11.1} {:>9.0}% {:>9.0} {:>9.0} {:>6.1} {:>6.0}% {:>11.0}",
            self.latency,
            rate(counts.records) / 1e6,
            rate(counts.records) * self.per_record.as_secs_f64() / workers * 100.0,
            rate(counts.reports),
            rate(counts.limits),
            rate(counts.bytes as u64) / 1e6,
            counts.leader.div_duration_f64(self.now) * 100.0,
            rate(counts.capability_moves) * (workers - 1.0),
        );
    }

    fn checkpoint(&mut self, enumerator: &SplitEnumerator) {
        let share = |worker: &mut Worker| worker.reader.snapshot().unwrap().to_bytes();
        let shares: Vec<_> = self.workers.iter_mut().map(share).collect();
        let started = Instant::now();
        let readers = shares.iter().map(|it| serde_json::from_slice(it).unwrap());
        let stored = enumerator.snapshot().merge(readers).unwrap().to_bytes();
        let (size, time) = (stored.len() as f64 / 1e6, started.elapsed());
        println!("a checkpoint of the positions: {size:.1} MB, and {time:.0?} on the leader");
    }
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() {
    let source = Generated {
        splits: argument("splits", 10_000),
        records_each: argument("seconds", 300),
        step: 1000,
    };
    println!("drift    delay M records/s  of ideal reports/s  limits/s   MB/s  leader  progress/s");
    let mut last = None;
    for drift in [1, 30].map(Duration::from_secs) {
        for latency in [100, 1000].map(Duration::from_micros) {
            let (mut cluster, enumerator) = Cluster::open(source, drift, latency).await;
            cluster.run().await;
            assert_eq!(
                cluster.counts.records as i64,
                source.splits * source.records_each
            );
            assert!(
                cluster
                    .workers
                    .iter()
                    .all(|it| it.reader.status().late_records() == 0)
            );
            cluster.print(drift);
            last = Some((cluster, enumerator));
        }
    }
    if let Some((mut cluster, enumerator)) = last {
        cluster.checkpoint(&enumerator);
    }
}
