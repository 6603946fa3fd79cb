//! Following a topic: the CPU used while it is quiet, and the delay at 1,000 records a second.

use std::{
    io::{BufRead, BufReader},
    thread,
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use connector_kafka::base::Start;
use connector_testing::Usage;
use rdkafka::{
    Message, Offset,
    producer::{BaseRecord, DefaultProducerContext, ThreadedProducer},
};

use crate::contenders::{Contender, Job};

const INTERVAL: Duration = Duration::from_millis(1);
/// Records that are read before any is timed, and records that are timed.
const WARM_UP: usize = 500;
const TIMED: usize = 2000;
const QUIET: Duration = Duration::from_secs(3);

pub struct Live {
    pub median_millis: f64,
    pub p99_millis: f64,
    /// The share of one core.
    pub idle_cpu: f64,
}

fn micros() -> u64 {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    now.as_micros() as u64
}

/// Writes records until the child has timed enough, and then leaves the topic quiet.
pub fn measure(job: &Job, with_idle: bool) -> Live {
    let (topic, partitions) = (job.workload.topic(), job.workload.partitions);
    job.server.create(&topic, partitions);
    let mut config = job.server.config();
    config.set("linger.ms", "0");
    config.set("socket.nagle.disable", "true");
    let producer: ThreadedProducer<DefaultProducerContext> = config.create().unwrap();
    let mut child = job.command().spawn().unwrap();
    let mut output = BufReader::new(child.stdout.take().unwrap()).lines();
    let report = thread::spawn(move || output.next().unwrap().unwrap());
    let began = Instant::now();
    for sent in (0..).take_while(|_| !report.is_finished()) {
        thread::sleep((INTERVAL * sent).saturating_sub(began.elapsed()));
        let mut value = micros().to_be_bytes().to_vec();
        value.resize(job.workload.size, 0);
        let record = BaseRecord::<(), _>::to(&topic).payload(&value);
        let partition = (u64::from(sent) % partitions) as i32;
        producer.send(record.partition(partition)).unwrap();
    }
    let [median, p99]: [f64; 2] = serde_json::from_str(&report.join().unwrap()).unwrap();
    let before = Usage::of(child.id()).cpu();
    if with_idle {
        thread::sleep(QUIET);
    }
    let idle = Usage::of(child.id()).cpu() - before;
    child.kill().unwrap();
    child.wait().unwrap();
    Live {
        median_millis: median / 1000.0,
        p99_millis: p99 / 1000.0,
        idle_cpu: idle.as_secs_f64() / QUIET.as_secs_f64(),
    }
}

/// The child's side. It prints its median and 99th percentile, and reads on until it is ended.
pub async fn follow(job: &Job) {
    let mut delays = Vec::new();
    let mut note = |value: &[u8]| {
        let sent = u64::from_be_bytes(value[..8].try_into().unwrap());
        delays.push(micros().saturating_sub(sent));
        if delays.len() == WARM_UP + TIMED {
            let timed = &mut delays[WARM_UP..];
            timed.sort_unstable();
            println!("[{}, {}]", timed[TIMED / 2], timed[TIMED * 99 / 100]);
        }
    };
    if job.contender == Contender::Loop {
        let consumer = job.consumer(Offset::End);
        loop {
            note(consumer.recv().await.unwrap().payload().unwrap());
        }
    }
    let mut reader = job.reader(|source| source.start(Start::Latest)).await;
    while let Some(batch) = reader.next().await.unwrap() {
        for record in batch.records() {
            note(record.value().unwrap());
        }
    }
}
