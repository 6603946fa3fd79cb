//! The two jobs as pipelines. Their results go into a digest, as Flink's do, and not to a sink.

use std::{sync::mpsc, time::Duration};

use connector_kafka::{
    KafkaSource,
    base::{
        Pipeline, Record, SplitId, Stop, Watermarks,
        state::{IntervalJoin, Side, Windows},
    },
};
use connector_testing::{MemoryStream, Usage};

use crate::{
    Run,
    workload::{CLOSING_SHOP, Digest, Job, Order, PAYMENT_TERM, Payment, WINDOW, Workload},
};

const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(1);
const DRIFT: Duration = Duration::from_secs(1);

/// A digest that a step owns, and that is sent back when the job drops the step.
struct Returned {
    digest: Digest,
    sender: mpsc::Sender<Digest>,
}

impl Returned {
    #[inline]
    fn add(&mut self, fields: [u64; 3]) {
        self.digest.add(fields);
    }
}

impl Drop for Returned {
    fn drop(&mut self) {
        self.sender.send(self.digest).unwrap();
    }
}

pub fn measure(job: Job, workload: &Workload) -> Run {
    let (sender, receiver) = mpsc::channel();
    let digest = Digest::default();
    let results = Returned { digest, sender };
    let pipeline = match job {
        Job::Windows => windows(workload, results),
        Job::Join => join(workload, results),
    };
    let folder = tempfile::tempdir().unwrap();
    let pipeline = pipeline.checkpoint(folder.path(), CHECKPOINT_INTERVAL);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let run = pipeline.run(MemoryStream::new(1).sink());
    runtime.unwrap().block_on(run).unwrap();
    let usage = Usage::own();
    Run {
        digest: receiver.recv().unwrap(),
        cpu_seconds: usage.cpu().as_secs_f64(),
        peak_bytes: usage.peak_memory().as_u64(),
    }
}

fn source(workload: &Workload, topic: String) -> KafkaSource {
    KafkaSource::new(workload.address(), [topic]).stop(Stop::Latest)
}

fn watermarks() -> Watermarks {
    Watermarks::monotonic().max_drift(DRIFT)
}

fn windows(workload: &Workload, mut results: Returned) -> Pipeline {
    Pipeline::new(source(workload, workload.orders_topic()))
        .watermarks(watermarks())
        .try_map(|record| record.json::<Order>())
        .key_by(|order| order.shop)
        .window(
            "revenue",
            Windows::tumbling(WINDOW),
            |cents: &mut u64, order| *cents += order.cents,
        )
        .try_flat_map(move |window| {
            if *window.key() != CLOSING_SHOP {
                let start = window.start().as_millis() as u64;
                results.add([u64::from(*window.key()), start, *window.value()]);
            }
            Ok(None::<Record>)
        })
}

fn join(workload: &Workload, mut results: Returned) -> Pipeline {
    Pipeline::named("orders", source(workload, workload.orders_topic()))
        .watermarks(watermarks())
        .source(
            "payments",
            source(workload, workload.payments_topic()),
            watermarks(),
        )
        .try_map(|record| match record.split().map(SplitId::source) {
            Some("orders") => record.json::<Order>().map(Side::Left),
            _ => record.json::<Payment>().map(Side::Right),
        })
        .key_by(|side| match side {
            Side::Left(order) => order.id,
            Side::Right(payment) => payment.order,
        })
        .join("paid", IntervalJoin::new(Duration::ZERO, PAYMENT_TERM))
        .try_flat_map(move |(order, payment)| {
            results.add([order.id, order.cents, payment.cents]);
            Ok(None::<Record>)
        })
}
