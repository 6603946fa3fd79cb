use connector_base::{Pipeline, Record, Result};
use connector_kafka::{KafkaSink, KafkaSource};
use connector_testing::{PATIENCE, unique_name};
use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, Consumer};

use crate::support::{Topic, client, run_until, values};

async fn copy(source: KafkaSource, group: &str, sink: KafkaSink) -> Result<()> {
    Pipeline::new(source).share(group).run(sink).await?;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shared_job_copies_and_keeps_its_position_in_the_group() {
    let input = Topic::create(1).await;
    let output = Topic::create(1).await;
    input.append(0, &["a", "b"].map(Record::new)).await;
    let group = unique_name("billing");
    let mut config = client(&input.address);
    let observer: BaseConsumer = config.set("group.id", &group).create().unwrap();

    let source = KafkaSource::new(&input.address, [&input.name]);
    run_until(copy(source, &group, output.sink()), async || {
        let committed = observer.committed_offsets(input.list([(0, Offset::Invalid)]), PATIENCE);
        committed.is_ok_and(|list| list.elements()[0].offset() == Offset::Offset(2))
    })
    .await;
    assert_eq!(values(&output.records().await[0]), ["a", "b"]);
}
