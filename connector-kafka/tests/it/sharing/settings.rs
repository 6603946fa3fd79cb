//! What a shared job refuses, and the nearest settings that work.

use connector_kafka::{
    KafkaSink, KafkaSource, ReadPath, WritePath,
    base::{ErrorKind, Pipeline, Result, Stop, pipeline::Summary},
};
use connector_testing::{Kafka, unique_name};

use super::rig::{Group, PARTITIONS, Version, append};
use crate::{
    exactly_once::rig::Rig,
    support::{Topic, assert_error},
};

on_both_versions!(
    settings_that_a_group_cannot_honour_are_refused_before_any_record,
    librdkafka_may_carry_the_records_and_either_protocol_may_follow_the_other,
);

async fn copy(group: &Group, source: KafkaSource, sink: KafkaSink) -> Result<Summary> {
    let pipeline = Pipeline::new(source.stop(Stop::Latest));
    group.start("a", pipeline, sink).end().await
}

async fn settings_that_a_group_cannot_honour_are_refused_before_any_record(version: Version) {
    let group = Group::on(version).await;
    append(&group.input, 0..6).await;
    let classic = || group.source().option("group.protocol", "classic");
    let mut sources = vec![
        (group.source().group("another"), "name one group"),
        (group.source().partitions([0, 1]), "every partition"),
        (
            group.source().option("enable.auto.commit", "true"),
            "aren't processed yet",
        ),
        (
            group.source().option("group.protocol", "eager"),
            "consumer, classic",
        ),
        (
            classic().option("heartbeat.interval.ms", "45000"),
            "between heartbeats",
        ),
        (
            classic().option("session.timeout.ms", "3000"),
            "group.min.session.timeout.ms",
        ),
    ];
    sources.push(match version.is_classic() {
        true => (
            group.source().option("group.protocol", "consumer"),
            "Kafka 4",
        ),
        false => (
            group.source().option("group.remote.assignor", "fair"),
            "group.remote.assignor",
        ),
    });
    for (source, words) in sources {
        let error = copy(&group, source, group.output.sink()).await.unwrap_err();
        assert_error(&error, ErrorKind::Config, &[words]);
    }

    let other = match version {
        Version::Four => Kafka::shared_version_3(),
        Version::Three => Kafka::shared(),
    };
    let elsewhere = Topic::on(other.address(), 1).await;
    let exact = || group.output.sink().exactly_once(&group.name);
    for (sink, words) in [
        (
            elsewhere.sink().exactly_once(&group.name),
            "another cluster",
        ),
        (exact().write_path(WritePath::Librdkafka), "own producer"),
        (exact().progress_topic("progress"), "progress_topic"),
    ] {
        let error = copy(&group, group.source(), sink).await.unwrap_err();
        assert_error(&error, ErrorKind::Config, &[words]);
    }
    assert!(group.written().await.is_empty());

    // Another cluster can be written to at least once.
    let summary = copy(&group, group.source().group(&group.name), elsewhere.sink()).await;
    assert_eq!(summary.unwrap().records_out(), 6);
}

async fn librdkafka_may_carry_the_records_and_either_protocol_may_follow_the_other(
    version: Version,
) {
    let group = Group::on(version).await;
    let exact = || group.output.sink().exactly_once(&group.name);
    let through_librdkafka = || group.source().read_path(ReadPath::Librdkafka);
    let runs = [
        (
            through_librdkafka(),
            group.output.sink().write_path(WritePath::Librdkafka),
        ),
        (group.source().option("group.protocol", "classic"), exact()),
        (
            through_librdkafka().option("session.timeout.ms", "45000"),
            exact(),
        ),
    ];
    for (run, (source, sink)) in (0..).zip(runs) {
        append(&group.input, run * 12..(run + 1) * 12).await;
        assert_eq!(copy(&group, source, sink).await.unwrap().records_in(), 12);
    }
    group.assert_each_once(36).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_missing_acl_on_the_group_or_the_transactional_ids_is_named() {
    let rig = Rig::shared();
    let input = Topic::on(rig.kafka.address(), PARTITIONS as i32).await;
    append(&input, 0..6).await;
    let closed = Group::reading(input.clone()).await;
    let open = Group::reading(input.clone()).await;
    let withheld_id = unique_name("job");
    rig.withhold(&closed.name, &withheld_id).await;
    let source = KafkaSource::new(rig.kafka.sasl_address(), [&input.name])
        .option("security.protocol", "SASL_PLAINTEXT")
        .option("sasl.mechanism", "PLAIN")
        .option("sasl.username", Kafka::USER)
        .option("sasl.password", Kafka::PASSWORD);
    let sink = Rig::log_in(KafkaSink::new(rig.kafka.sasl_address(), &open.output.name));

    let error = copy(&closed, source.clone(), sink.clone())
        .await
        .unwrap_err();
    assert_error(&error, ErrorKind::Authentication, &["ACL on the group"]);
    let withheld = sink.clone().exactly_once(withheld_id);
    let error = copy(&open, source.clone(), withheld).await.unwrap_err();
    assert_error(
        &error,
        ErrorKind::Authentication,
        &["ACL on the transactional id"],
    );

    copy(&open, source, sink.exactly_once(&open.name))
        .await
        .unwrap();
    open.assert_each_once(6).await;
}
