//! A broker that can be made to skip a transaction's marker, and that has ACLs and quotas.

use std::{
    io::{Read, Write},
    net::TcpStream,
    sync::LazyLock,
};

use connector_kafka::KafkaSink;
use connector_testing::{Kafka, Private, eventually};

use crate::support::{Relay, Topic};

/// Clients of the plain listener may do anything. [`Kafka::USER`] may not alter the cluster.
pub(crate) struct Rig {
    pub(crate) kafka: Private<Kafka>,
    /// It carries the coordinator's markers to the partitions.
    pub(super) markers: Relay,
}

// Kafka's numbers for kinds of resources, and for operations.
const TOPIC: u8 = 2;
const GROUP: u8 = 3;
const CLUSTER: u8 = 4;
const TRANSACTIONAL_ID: u8 = 5;
const WRITE: u8 = 4;
const DESCRIBE: u8 = 8;

impl Rig {
    pub(crate) fn shared() -> &'static Self {
        static RIG: LazyLock<Rig> = LazyLock::new(Rig::start);
        &RIG
    }

    /// A rig for one test, which may hold up all markers and restart the broker.
    pub(super) fn start() -> Self {
        let markers = Relay::listen();
        let authorizer = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";
        let kafka = Kafka::private()
            .secure()
            .inter_broker_address(markers.address())
            .setting("authorizer.class.name", authorizer)
            .setting("allow.everyone.if.no.acl.found", "true")
            .setting("super.users", "User:ANONYMOUS")
            // A quota then lets only a short burst through.
            .setting("quota.window.num", "2")
            .start();
        markers.forward_to(kafka.address());
        let rig = Self { kafka, markers };
        rig.allow_only(CLUSTER, "kafka-cluster", DESCRIBE);
        rig
    }

    /// Sends the next marker for `topic` to another one, so that the coordinator completes the
    /// transaction without it, as it does when it finds no leader.
    pub(super) async fn skip_marker(&self, topic: &Topic) {
        let decoy = Topic::named(&topic.address, &format!("X{}", &topic.name[1..]));
        if decoy.partitions() == 0 {
            decoy.make(1, &[]).await;
        }
        self.markers
            .swap_once(Relay::WRITE_TXN_MARKERS, &topic.name, &decoy.name);
    }

    pub(super) async fn skipped(&self, topic: &Topic) {
        let is_skipped = async || !self.markers.will_swap(&topic.name);
        eventually("the skipped marker", is_skipped).await;
    }

    /// Has `sink`, whose address must lead to the SASL listener, log in as [`Kafka::USER`].
    pub(crate) fn log_in(sink: KafkaSink) -> KafkaSink {
        sink.option("security.protocol", "SASL_PLAINTEXT")
            .option("sasl.mechanism", "PLAIN")
            .option("sasl.username", Kafka::USER)
            .option("sasl.password", Kafka::PASSWORD)
    }

    /// Lets [`Kafka::USER`] write to `topic`, and not read it.
    pub(crate) async fn make_write_only(&self, topic: &Topic) {
        self.allow_only(TOPIC, &topic.name, WRITE);
        self.catch_up().await;
    }

    /// Lets [`Kafka::USER`] only describe `group`, and the transactional ids that begin with `prefix`.
    pub(crate) async fn withhold(&self, group: &str, prefix: &str) {
        self.allow_only(GROUP, group, DESCRIBE);
        self.allow_only(TRANSACTIONAL_ID, prefix, DESCRIBE);
        self.catch_up().await;
    }

    pub(super) async fn limit_writes(&self, client_id: &str, bytes_per_second: f64) {
        const ALTER_CLIENT_QUOTAS: i16 = 49;
        let body = [
            &ONE[..],
            &ONE,
            &text("client-id"),
            &text(client_id),
            &ONE,
            &text("producer_byte_rate"),
            &bytes_per_second.to_be_bytes(),
            // The quota is set and not removed, and this is no dry run.
            &[0, 0],
        ];
        self.request(ALTER_CLIENT_QUOTAS, 0, &body.concat());
        self.catch_up().await;
    }

    fn allow_only(&self, kind: u8, name: &str, operation: u8) {
        const CREATE_ACLS: i16 = 30;
        const LITERAL: u8 = 3;
        const PREFIXED: u8 = 4;
        const ALLOW: u8 = 3;
        let pattern = if kind == TRANSACTIONAL_ID {
            PREFIXED
        } else {
            LITERAL
        };
        let body = [
            &ONE[..],
            &[kind],
            &text(name),
            &[pattern],
            &text(&format!("User:{}", Kafka::USER)),
            &text("*"),
            &[operation, ALLOW],
        ];
        self.request(CREATE_ACLS, 1, &body.concat());
    }

    /// The broker applies changes in order, so it has all earlier ones once it has a new topic.
    async fn catch_up(&self) {
        Topic::on(self.kafka.address(), 1).await;
    }

    /// Makes a request that the `rdkafka` crate lacks, whose reply starts with a list of outcomes.
    fn request(&self, api_key: i16, version: i16, body: &[u8]) {
        let header = [&api_key.to_be_bytes()[..], &version.to_be_bytes(), &ONE];
        let request = [&header.concat()[..], &text("rig"), body].concat();
        let length = (request.len() as u32).to_be_bytes();
        let mut stream = TcpStream::connect(self.kafka.address()).unwrap();
        stream.write_all(&[&length[..], &request].concat()).unwrap();
        let mut start = [0; 18];
        stream.read_exact(&mut start).unwrap();
        assert_eq!(start[16..], [0, 0], "request {api_key} was refused");
    }
}

const ONE: [u8; 4] = 1_i32.to_be_bytes();

fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}
