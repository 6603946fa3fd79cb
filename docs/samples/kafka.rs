use connector_base::Record;
use connector_testing::unique_name;

use crate::support::{Topic, in_own_process, kafka_variable, run_until, values};

use std::time::Duration;

use connector_kafka::base::{Pipeline, Result, Watermarks};
use connector_kafka::{KafkaSink, KafkaSource};

async fn copy(brokers: &str, from: &str, to: &str, job: &str) -> Result<()> {
    let watermarks = Watermarks::out_of_order(Duration::from_secs(5));
    Pipeline::new(KafkaSource::new(brokers, [from]).group(job))
        .watermarks(watermarks.max_drift(Duration::from_secs(30)))
        .checkpoint("checkpoints", Duration::from_secs(1))
        .run(KafkaSink::new(brokers, to).exactly_once(job))
        .await?;
    Ok(())
}

#[test]
fn the_copy_is_committed_while_the_topic_is_followed() {
    in_own_process(&[kafka_variable()], async {
        let from = Topic::create(1).await;
        let to = Topic::create(1).await;
        from.append(0, &["a", "b"].map(Record::new)).await;
        let name = unique_name("billing");
        let job = copy(&from.address, &from.name, &to.name, &name);
        run_until(job, async || to.records().await[0].len() >= 2).await;
        assert_eq!(values(&to.records().await[0]), ["a", "b"]);
    });
}
