use connector_base::{Producer, Record, Stop};
use connector_testing::{Pulsar, unique_name};

use crate::support::{in_own_process, read, run_until};

use std::time::Duration;

use connector_pulsar::base::{Pipeline, Result, Watermarks};
use connector_pulsar::{PulsarSink, PulsarSource};

async fn copy(url: &str, from: &str, to: &str) -> Result<()> {
    Pipeline::new(PulsarSource::new(url, [from]))
        .watermarks(Watermarks::monotonic().max_drift(Duration::from_secs(30)))
        .checkpoint("state", Duration::from_secs(10))
        .run(PulsarSink::new(url, to).initial_subscription("billing"))
        .await?;
    Ok(())
}

#[test]
fn the_copy_is_kept_for_its_subscription() {
    let pulsar = Pulsar::shared();
    let url = pulsar.url();
    let urls = format!("{url},{}", pulsar.admin_url());
    in_own_process(&[(Pulsar::VARIABLE, &urls)], async {
        let from = unique_name("orders");
        let to = unique_name("copies");
        pulsar.create_topic(&from);
        pulsar.create_topic(&to);
        let sink = PulsarSink::new(url, &from).initial_subscription("keeper");
        let producer = Producer::builder(sink).open().await.unwrap();
        producer.send(Record::new("2 pears")).await.unwrap();
        producer.close().await.unwrap();

        run_until(copy(url, &from, &to), async || {
            pulsar.stats(&to)["subscriptions"]["billing"]["msgBacklog"] == 1
        })
        .await;
        let copies = PulsarSource::new(url, [&to]).stop(Stop::Latest);
        assert_eq!(read(copies, Watermarks::monotonic()).await, ["2 pears"]);
    });
}
