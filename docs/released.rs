//! What the manual of the last release showed, and today's samples don't. It must go on compiling,
//! so change it only for a break that the changelog explains. Nothing here is run.

#![allow(unused, reason = "it is only compiled")]

/// The names in its prose that no test spells out.
mod names {
    use connector_base::blocking::offload;
    use connector_base::checkpoint::RestoredCheckpoint;
    use connector_base::source::{Discovery, Source, Switch};
    use connector_base::state::{ListState, MapState, ValueState};
    use connector_base::watermark::WatermarkGenerator;
    use connector_base::{ByteSize, MailboxSender};
    use connector_pulsar::PulsarSink;
    use connector_testing::faults::FaultFixture;

    fn batch_bytes(sink: PulsarSink) -> PulsarSink {
        sink.batch_bytes(ByteSize::kib(128))
    }

    fn needs_bounds<S: Source>(discovery: &Discovery<S>) -> bool {
        discovery.needs_bounds()
    }
}

mod readme {
    use connector_kafka::{
        KafkaSource,
        base::{Pipeline, Result, Watermarks},
    };
    use connector_kinesis::KinesisSink;
    use std::time::Duration;

    #[tokio::main]
    async fn main() -> Result<()> {
        let secs = Duration::from_secs;
        Pipeline::new(KafkaSource::new("localhost:9092", ["orders"]))
            .watermarks(
                Watermarks::out_of_order(secs(5))
                    .idle_after(secs(60))
                    .max_drift(secs(30)),
            )
            .checkpoint("s3://acme/orders", secs(10))
            .run(KinesisSink::new("orders"))
            .await?;
        Ok(())
    }
}

mod own_checkpoints {
    use connector_base::{
        Result,
        checkpoint::{CheckpointCoordinator, Checkpoints, JobEnd},
    };

    async fn count_to_ten(settings: Checkpoints) -> Result<()> {
        let (mut coordinator, restored) = CheckpointCoordinator::open(settings).await?;
        let mut count = 0_u64;
        if let Some(restored) = restored
            && let Some(state) = restored.state("count").await?
        {
            count = serde_json::from_slice(&state)?;
        }
        while count < 10 {
            count += 1;
            coordinator.due().await;
            let mut pending = coordinator.trigger().await;
            pending.add("count", count.to_string());
            coordinator.complete(pending).await?;
        }
        coordinator.close(JobEnd::Finished).await
    }
}

mod without_tokio {
    use connector_base::{Result, blocking, source::ReaderBuilder};
    async fn on_smol(settings: ReaderBuilder) -> Result<()> {
        // On smol, or with any waker:
        let io = blocking::Runtime::start()?;
        let mut reader = settings.runtime(io.handle()).open().await?;
        Ok(())
    }

    fn on_a_thread(settings: ReaderBuilder) -> Result<()> {
        // On a plain thread:
        for batch in blocking::SourceReader::open(settings)? {
            println!("{:?}", batch?.records());
        }
        Ok(())
    }
}

mod oauth {
    fn sample() {
        use connector_kafka::{
            KafkaSource, OAuthToken,
            base::{Result, Timestamp},
        };
        async fn fetch_token() -> Result<(String, Timestamp)> {
            Ok((String::new(), Timestamp::now()))
        }
        let source = KafkaSource::new("kafka.example.com:9093", ["orders"])
            .option("security.protocol", "SASL_SSL")
            .oauth_tokens(|| async {
                let (token, expires) = fetch_token().await?;
                Ok(OAuthToken::new(token, expires))
            });
    }
}

mod pulsar {
    use connector_pulsar::{
        Compression, PulsarSink, PulsarSource,
        base::{Pipeline, Watermarks},
    };
    use std::time::Duration;
    async fn copy() -> connector_pulsar::base::Result<()> {
        Pipeline::new(
            PulsarSource::new("pulsar://localhost:6650", ["orders"]).subscription("copier"),
        )
        .watermarks(Watermarks::monotonic().max_drift(Duration::from_secs(30)))
        .checkpoint("state", Duration::from_secs(10))
        .run(PulsarSink::new("pulsar://localhost:6650", "copies").compression(Compression::Lz4))
        .await?;
        Ok(())
    }
}

mod dead_letters {
    use std::time::Duration;

    use connector_kafka::base::{Error, ErrorKind, Pipeline, Producer, Record, Result, blocking};
    use connector_kafka::{KafkaSink, KafkaSource};
    use connector_kinesis::KinesisSink;

    #[derive(serde::Deserialize, serde::Serialize)]
    struct Order {
        id: u64,
        customer: String,
        cents: u64,
    }

    #[tokio::main]
    async fn main() -> Result<()> {
        let dead = blocking::Producer::open(Producer::builder(KafkaSink::new(
            "localhost:9092",
            "orders-dead",
        )))?;
        let set_aside = move |record: Record, error: Error| match error.kind() {
            ErrorKind::InvalidData | ErrorKind::TooLarge => {
                dead.send_and_wait(record.with_header("error", format!("{error:#}")))
            }
            _ => Err(error),
        };
        let refused = set_aside.clone();

        Pipeline::new(KafkaSource::new("localhost:9092", ["orders"]))
            .try_flat_map(move |record| match record.json::<Order>() {
                Ok(order) => Ok(Some(order)),
                Err(error) => set_aside(record, error).map(|()| None),
            })
            .filter(|order| order.cents >= 10_000)
            .try_map(|order| Ok(Record::from_json(&order)?.with_key(order.customer)))
            .producer(|producer| producer.on_error(refused))
            .checkpoint("checkpoints", Duration::from_secs(10))
            .shutdown_on(tokio::signal::ctrl_c())
            .run(KinesisSink::new("large-orders"))
            .await?;
        Ok(())
    }
}

mod many_tasks {
    use std::time::Duration;

    use connector_kinesis::KinesisSink;
    use connector_kinesis::base::{Error, ErrorKind, Producer, Record, Result};

    async fn work(producer: Producer, worker: u32) -> Result<()> {
        for number in 0_u64.. {
            let record = Record::from_json(&(worker, number))?.with_key(format!("worker-{worker}"));
            match producer.send(record).await {
                Err(error) if error.kind() == ErrorKind::Closed => break,
                sent => sent?,
            }
        }
        Ok(())
    }

    #[tokio::main]
    async fn main() -> Result<()> {
        let producer = Producer::builder(KinesisSink::new("events"))
            .queue_limit(500)
            .open()
            .await?;
        let mut workers = tokio::task::JoinSet::new();
        for worker in 0..32 {
            workers.spawn(work(producer.clone(), worker));
        }
        tokio::select! {
            signal = tokio::signal::ctrl_c() => signal?,
            Some(ended) = workers.join_next() => ended.map_err(Error::other)??,
        }
        let closing = tokio::time::timeout(Duration::from_secs(30), producer.clone().close());
        closing.await.map_err(|_| {
            Error::other(format!(
                "{} records may not be stored",
                producer.outstanding()
            ))
        })??;
        workers.join_all().await.into_iter().collect()
    }
}

mod timers {
    use std::time::Duration;

    use connector_base::Pipeline;

    fn without_repeats(pipeline: Pipeline) -> Pipeline {
        pipeline
            .key_by(|record| record.key().cloned())
            .process_with_timers(
                "repeats",
                |record, context| {
                    if context.value::<bool>("seen").get()?.is_none() {
                        context.value("seen").set(&true)?;
                        if let Some(time) = context.timestamp() {
                            context.set_timer(time + Duration::from_secs(3600))?;
                        }
                        context.emit(record);
                    }
                    Ok(())
                },
                |_, context| context.value::<bool>("seen").clear(),
            )
    }
}

mod private_servers {
    fn sample() {
        let kafka = connector_testing::Kafka::private()
            .brokers(3)
            .setting("min.insync.replicas", "2")
            .start();
        kafka.node(2).kill();
        kafka.node(2).start();
    }
}

mod timely {
    fn sample() -> Result<(), Box<dyn std::error::Error>> {
        use connector_timely::base::{
            Producer, Record, SourceReader, Watermarks, checkpoint::Checkpoints,
        };
        use connector_timely::{
            Job,
            timely::{self, dataflow::operators::vec::Filter},
        };
        use {
            connector_kafka::{KafkaSink, KafkaSource},
            std::time::Duration,
        };

        let orders = KafkaSource::new("localhost:9092", ["orders"]);
        let sources = SourceReader::builder().source("orders", orders, Watermarks::monotonic());
        let workers = timely::execute_from_args(std::env::args(), move |worker| {
            Job::new(sources.clone())
                .checkpoints(Checkpoints::new("checkpoints", Duration::from_secs(10)))
                .run(worker, |records, context| {
                    let large = records.filter(|record: &Record| record.size() > 1000);
                    context.write(
                        "out",
                        large,
                        Producer::builder(KafkaSink::new("localhost:9092", "large")),
                    )
                })
        })?;
        for summary in workers.join() {
            println!("a worker read {} records", summary??.records_in());
        }
        Ok(())
    }
}
