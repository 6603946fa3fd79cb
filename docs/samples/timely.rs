mod job {
    use connector_base::Stop;

    use crate::support::{Topic, in_own_process, kafka_variable, values};

    use std::{error::Error, time::Duration};

    use connector_kafka::{KafkaSink, KafkaSource};
    use connector_timely::Job;
    use connector_timely::base::checkpoint::Checkpoints;
    use connector_timely::base::{Producer, Record, SourceReader, Watermarks};
    use connector_timely::timely::{self, dataflow::operators::vec::Filter};

    fn keep_large(orders: KafkaSource, sink: KafkaSink) -> Result<(), Box<dyn Error>> {
        let sources = SourceReader::builder().source("orders", orders, Watermarks::monotonic());
        let workers = timely::execute(timely::Config::process(2), move |worker| {
            Job::new(sources.clone())
                .checkpoints(Checkpoints::new("checkpoints", Duration::from_secs(10)))
                .run(worker, |records, context| {
                    let large = records.filter(|record: &Record| record.size() > 1000);
                    context.write("out", large, Producer::builder(sink.clone()))
                })
        })?;
        for summary in workers.join() {
            println!("a worker read {} records", summary??.records_in());
        }
        Ok(())
    }

    #[test]
    fn the_large_records_of_every_partition_are_written() {
        in_own_process(&[kafka_variable()], async {
            let input = Topic::create(2).await;
            let output = Topic::create(1).await;
            let large = "x".repeat(1001);
            for partition in 0..2 {
                let records = [Record::new("small"), Record::new(large.clone())];
                input.append(partition, &records).await;
            }
            let orders = KafkaSource::new(&input.address, [&input.name]).stop(Stop::Latest);
            keep_large(orders, output.sink()).unwrap();
            assert_eq!(values(&output.records().await[0]), [large.as_str(); 2]);
        });
    }
}

mod state {
    use std::sync::mpsc;

    use connector_base::{SourceReader, Watermarks};
    use connector_timely::Job;
    use connector_timely::timely::{self, dataflow::operators::Inspect};

    use crate::support::source_of;

    use connector_timely::base::{Record, Result, state::KeyedContext};
    use connector_timely::{Context, Stream, Timed, timely::dataflow::operators::vec::Map};

    fn number(_size: usize, context: &mut KeyedContext<'_, usize, u64>) -> Result<()> {
        let count: u64 = context.value("count").get()?.unwrap_or(0) + 1;
        context.emit(count);
        context.value("count").set(&count)
    }

    fn count_by_size<'s>(
        records: Stream<'s, Record>,
        context: &mut Context,
    ) -> Result<Stream<'s, Timed<u64>>> {
        let sizes = records.map(|record| (record.size(), record.timestamp()));
        context.key_by(sizes, |size| *size).process("sizes", number)
    }

    #[test]
    fn each_size_is_counted_by_itself() {
        let source = source_of(["a", "bb", "c", "d"].map(Record::new));
        let sources = SourceReader::builder().source("input", source, Watermarks::monotonic());
        let (sender, receiver) = mpsc::channel();
        let workers = timely::execute(timely::Config::process(2), move |worker| {
            let sender = sender.clone();
            Job::new(sources.clone()).run(worker, |records, context| {
                let counts = count_by_size(records, context)?;
                context.probe(counts.inspect(move |(count, _)| sender.send(*count).unwrap()));
                Ok(())
            })
        });
        for summary in workers.unwrap().join() {
            summary.unwrap().unwrap();
        }
        let mut counts: Vec<u64> = receiver.try_iter().collect();
        counts.sort_unstable();
        assert_eq!(counts, [1, 1, 2, 3]);
    }
}
