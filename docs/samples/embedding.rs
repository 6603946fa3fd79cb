mod streams {
    use connector_base::{Record, Watermarks};
    use connector_testing::MemoryStream;

    use crate::support::{open, source_of, values};

    use connector_base::{Producer, Result, SourceReader};
    use futures::{StreamExt, TryStreamExt, stream};

    async fn copy(reader: SourceReader, producer: Producer) -> Result<()> {
        reader
            .map_ok(|batch| stream::iter(batch.into_records()).map(Ok))
            .try_flatten()
            .forward(producer.into_sink())
            .await
    }

    #[tokio::test]
    async fn a_reader_is_forwarded_to_a_producer() {
        let source = source_of(["a", "b"].map(Record::new));
        let reader = open(source, Watermarks::monotonic()).await;
        let output = MemoryStream::new(1);
        let producer = Producer::builder(output.sink()).open().await.unwrap();
        copy(reader, producer).await.unwrap();
        assert_eq!(values(&output.records()[0]), ["a", "b"]);
    }
}

mod hybrid {
    use connector_base::{Record, Stop, Timestamp, Watermarks};
    use connector_file::FileSource;
    use connector_kafka::KafkaSource;

    use crate::support::{Topic, read, values};

    #[tokio::test]
    async fn the_topic_is_read_from_just_after_the_archive() {
        let start = Timestamp::now().as_millis() - 60_000;
        let records = [start, start + 1, start + 2, start + 3].map(|time| {
            Record::new(format!(r#"{{"time":{time}}}"#))
                .with_timestamp(Timestamp::from_millis(time))
        });
        let all = values(&records);
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, all[..2].join("\n") + "\n").unwrap();
        // The topic has lost the first record, and still has the second.
        let topic = Topic::create(1).await;
        topic.append(0, &records[1..]).await;
        let archive = FileSource::new(file.path());
        let live = KafkaSource::new(&topic.address, [&topic.name]).stop(Stop::Latest);

        use std::time::Duration;

        use connector_base::{Start, source::HybridSource};

        let source = HybridSource::new(archive, live, |live, switch| {
            let start = match switch.last_event_time() {
                Some(last) => Start::At(last + Duration::from_millis(1)),
                None => Start::Earliest,
            };
            Ok(live.clone().start(start))
        });

        let by_time = Watermarks::monotonic().time_field("time");
        assert_eq!(read(source, by_time).await, all);
    }
}
