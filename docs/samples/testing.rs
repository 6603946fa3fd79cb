use crate::support::Topic;

#[test]
fn a_test_gets_a_topic_of_its_own_on_the_shared_broker() {
    use connector_testing::{Kafka, unique_name};

    let kafka = Kafka::shared();
    let topic = unique_name("orders");
    kafka.create_topic(&topic, 3);
    let address = kafka.address();

    assert_eq!(Topic::named(address, &topic).partitions(), 3);
}
