//! Each server, tried with its makers' own client.

use std::fs::read_to_string;
use std::io::Write;
use std::net::TcpStream;

use connector_testing::{Kafka, Kinesis, Program, Pulsar, S3, unique_name};
use serde_json::json;

fn kafka_client() -> Program {
    Program::java_with_kafka("RoundTrip", include_str!("programs/RoundTrip.java"))
}

fn pulsar_client() -> Program {
    Program::python(
        &["pulsar-client==3.13.0"],
        include_str!("programs/round_trip.py"),
    )
}

fn client(name: &str, address: &str, more: &str) -> String {
    format!("client.id={name}\nbootstrap.servers={address}\n{more}")
}

#[tokio::test(start_paused = true)]
async fn the_shared_kafka_serves_through_a_proxy_under_a_paused_clock() {
    let proxy = Kafka::shared().start_proxy();
    let arguments = [unique_name("topic"), client("hello", proxy.address(), "")];
    assert_eq!(kafka_client().run(arguments), "hello\n");
    // The producer and the consumer each connect to bootstrap, and again to the advertised address.
    assert!(proxy.connections() >= 4, "{}", proxy.connections());
}

#[test]
fn every_listener_of_a_secure_kafka_serves_and_the_proxy_is_advertised() {
    let kafka = Kafka::private().secure().proxied().start();
    let certificates = kafka.certificates();
    let trust = format!(
        "ssl.truststore.type=PEM\nssl.truststore.location={}\n",
        certificates.ca().display()
    );
    let store = tempfile::NamedTempFile::new().unwrap();
    let identity = [certificates.client_key(), certificates.client_certificate()];
    std::fs::write(
        &store,
        identity.map(|path| read_to_string(path).unwrap()).concat(),
    )
    .unwrap();
    let tls = format!(
        "security.protocol=SSL\n{trust}ssl.keystore.type=PEM\nssl.keystore.location={}",
        store.path().display()
    );
    let sasl = |protocol: &str, mechanism: &str, module: &str| {
        format!(
            "security.protocol={protocol}\n{trust}sasl.mechanism={mechanism}\nsasl.jaas.config=\
             org.apache.kafka.common.security.{module} required username=\"{}\" password=\"{}\" \
             unsecuredLoginStringClaim_sub=\"tester\";",
            Kafka::USER,
            Kafka::PASSWORD
        )
    };
    let (plain, secured) = (kafka.sasl_address(), kafka.sasl_tls_address());
    let oauth = sasl(
        "SASL_SSL",
        "OAUTHBEARER",
        "oauthbearer.OAuthBearerLoginModule",
    );
    let read = kafka_client().run([
        "topic".to_owned(),
        client("tls", kafka.tls_address(), &tls),
        client(
            "plain",
            plain,
            &sasl("SASL_PLAINTEXT", "PLAIN", "plain.PlainLoginModule"),
        ),
        client(
            "256",
            secured,
            &sasl("SASL_SSL", "SCRAM-SHA-256", "scram.ScramLoginModule"),
        ),
        client(
            "512",
            plain,
            &sasl("SASL_PLAINTEXT", "SCRAM-SHA-512", "scram.ScramLoginModule"),
        ),
        client("oauth", secured, &oauth),
        client("proxied", kafka.proxy().address(), ""),
    ]);
    assert_eq!(read, "tls\nplain\n256\n512\noauth\nproxied\n");
    // The producer and the consumer each connect to bootstrap, and again to the advertised address.
    assert!(
        kafka.proxy().connections() >= 4,
        "{}",
        kafka.proxy().connections()
    );
}

#[test]
fn a_client_of_the_shared_pulsar_stays_behind_a_proxy() {
    let (pulsar, topic) = (Pulsar::shared(), unique_name("topic"));
    let proxy = pulsar.start_proxy();
    let value = "x".repeat(50_000);
    let read = pulsar_client().run([&format!("pulsar://{}", proxy.address()), &topic, &value]);
    assert_eq!(read.trim(), value);
    assert!(
        proxy.forwarded().0 > 100_000,
        "the message went round the proxy"
    );
    assert_eq!(pulsar.stats(&topic)["msgInCounter"], 1);
    pulsar.unload(&topic);
}

#[test]
fn a_pulsar_topic_can_be_created_and_grown() {
    let (pulsar, topic) = (Pulsar::shared(), unique_name("topic"));
    pulsar.create_partitioned_topic(&topic, 2);
    pulsar.grow_topic(&topic, 3);
    assert_eq!(
        pulsar.partitioned_stats(&topic)["metadata"]["partitions"],
        3
    );
    let refusal = pulsar
        .admin("GET", "persistent/public/none/x/stats", None)
        .unwrap_err();
    assert!(refusal.starts_with("404"), "{refusal}");
}

#[test]
fn a_secure_pulsar_takes_its_token_over_tls_and_refuses_a_client_with_none() {
    let pulsar = Pulsar::private().secure().start();
    let ca = pulsar.certificates().ca().display().to_string();
    let read = pulsar_client().run([pulsar.tls_url(), "topic", "hello", &ca, &pulsar.token()]);
    assert_eq!(read, "hello\n");

    let mut web = TcpStream::connect(pulsar.admin_url().trim_start_matches("http://")).unwrap();
    web.write_all(b"GET /admin/v2/tenants HTTP/1.0\r\n\r\n")
        .unwrap();
    let reply = std::io::read_to_string(web).unwrap();
    assert!(reply.starts_with("HTTP/1.1 401"), "{reply}");
}

#[test]
fn a_persistent_kinesis_keeps_its_records_when_killed() {
    let kinesis = Kinesis::private().persistent().start();
    kinesis.create_stream("kept", 1);
    let record = json!({"StreamName": "kept", "PartitionKey": "key", "Data": "aGVsbG8="});
    let shard = kinesis.call("PutRecord", &record).unwrap()["ShardId"].take();

    kinesis.kill();
    assert!(TcpStream::connect(kinesis.endpoint().trim_start_matches("http://")).is_err());
    kinesis.start();

    let start =
        json!({"StreamName": "kept", "ShardId": shard, "ShardIteratorType": "TRIM_HORIZON"});
    let iterator = kinesis.call("GetShardIterator", &start).unwrap();
    assert_eq!(
        kinesis.call("GetRecords", &iterator).unwrap()["Records"][0]["Data"],
        "aGVsbG8="
    );
}

#[test]
fn of_racing_conditional_puts_to_s3_one_wins() {
    let s3 = S3::shared();
    let url = format!("{}/{}/object", s3.endpoint(), s3.create_bucket());
    let statuses = Program::python(&[], include_str!("programs/racing_puts.py")).run([url]);
    assert_eq!(statuses, "200 412 412 412 412 412 412 412\n");
}
