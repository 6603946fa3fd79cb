//! Apache Kafka.

mod builder;
mod topics;

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::OnceLock;
use std::time::Duration;

pub use builder::KafkaBuilder;

use super::container::Container;
use super::{Private, find_or_start};
use crate::machine::Port;
use crate::{Certificates, Proxy};

const DEFAULTS: &str = include_str!("../../recipes/kafka/server.conf");

/// The addresses of a running Kafka cluster.
///
/// It has its makers' defaults, apart from what one small broker needs: its own topics have one
/// partition and one replica, groups form at once, and the cleaner's buffer is small. So it deletes
/// records whose timestamps are over a week old, unless their topic sets `retention.ms`.
///
/// A local process comes from Maven Central, and a container from the image `apache/kafka`. With
/// `CONNECTOR_TEST_KAFKA_VERSION=3`, a local process is Kafka 3.9.1.
#[derive(Debug)]
pub struct Kafka {
    address: String,
    secure: Option<Secure>,
    proxies: Vec<Proxy>,
}

#[derive(Debug)]
struct Secure {
    certificates: Certificates,
    tls_address: String,
    sasl_address: String,
    sasl_tls_address: String,
}

impl Kafka {
    /// The variable that gives [`shared`](Self::shared) a running cluster, as `host:port`.
    #[doc(hidden)]
    pub const VARIABLE: &str = "CONNECTOR_TEST_KAFKA";
    /// The user of a [secure](KafkaBuilder::secure) cluster, for PLAIN and SCRAM.
    #[doc(hidden)]
    pub const USER: &str = "tester";
    /// That user's password.
    #[doc(hidden)]
    pub const PASSWORD: &str = "tester-password";

    /// The cluster that all tests share. The first call starts it, unless
    /// `CONNECTOR_TEST_KAFKA` is set to `host:port`.
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<&Kafka> = OnceLock::new();
        SHARED.get_or_init(|| {
            find_or_start(Self::VARIABLE, Self::at, container, || {
                Self::private().tuned().start()
            })
        })
    }

    /// A broker of Kafka 3.9 that all of this process's tests share. The first call starts it.
    #[doc(hidden)]
    pub fn shared_version_3() -> &'static Self {
        static SHARED: OnceLock<Private<Kafka>> = OnceLock::new();
        SHARED.get_or_init(|| Self::private().version_3().start())
    }

    /// Sets up a cluster for one test.
    #[doc(hidden)]
    pub fn private() -> KafkaBuilder {
        KafkaBuilder::new()
    }

    /// The bootstrap servers, with no TLS, authentication or proxy.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// The bootstrap servers for `SSL`, which demand a client certificate.
    #[doc(hidden)]
    pub fn tls_address(&self) -> &str {
        &self.secure().tls_address
    }

    /// The bootstrap servers for `SASL_PLAINTEXT`.
    #[doc(hidden)]
    pub fn sasl_address(&self) -> &str {
        &self.secure().sasl_address
    }

    /// The bootstrap servers for `SASL_SSL`, which demand no client certificate.
    #[doc(hidden)]
    pub fn sasl_tls_address(&self) -> &str {
        &self.secure().sasl_tls_address
    }

    /// The certificates that the brokers present and trust.
    #[doc(hidden)]
    pub fn certificates(&self) -> &Certificates {
        &self.secure().certificates
    }

    /// Starts a new proxy to a cluster of one broker, such as the shared one. It rewrites the
    /// broker's address in replies, so a client that bootstraps from it stays behind it.
    pub fn start_proxy(&self) -> Proxy {
        Proxy::start_for_kafka(&self.address)
    }

    /// The proxy in front of broker 1 of a [proxied](KafkaBuilder::proxied) cluster. A client that
    /// bootstraps from its address stays behind the proxies.
    #[doc(hidden)]
    pub fn proxy(&self) -> &Proxy {
        self.proxies
            .first()
            .expect("this Kafka has no proxy: use Kafka::private().proxied()")
    }

    /// The proxy of each broker, in the order of their ids.
    #[doc(hidden)]
    pub fn proxies(&self) -> &[Proxy] {
        &self.proxies
    }

    fn at(address: &str) -> Self {
        Self {
            address: address.to_owned(),
            secure: None,
            proxies: Vec::new(),
        }
    }

    fn secure(&self) -> &Secure {
        self.secure
            .as_ref()
            .expect("this Kafka has no TLS or SASL: use Kafka::private().secure()")
    }
}

fn container() -> Option<String> {
    let port = Port::reserve();
    let address = port.address();
    let advertised = format!("PLAINTEXT://{address}");
    let settings = DEFAULTS
        .lines()
        .filter_map(|line| line.split_once('='))
        .chain([
            ("node.id", "1"),
            ("controller.quorum.voters", "1@127.0.0.1:9093"),
            (
                "listeners",
                "PLAINTEXT://:9092,CONTROLLER://127.0.0.1:9093,INSIDE://127.0.0.1:9094",
            ),
            (
                "listener.security.protocol.map",
                "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,INSIDE:PLAINTEXT",
            ),
            // The broker sends transaction markers to itself, and can't reach the published port.
            ("inter.broker.listener.name", "INSIDE"),
        ]);
    let advertised = format!("{advertised},INSIDE://127.0.0.1:9094");
    let environment = settings
        .chain([("advertised.listeners", advertised.as_str())])
        .map(|(name, value)| {
            (
                format!("KAFKA_{}", name.replace('.', "_").to_uppercase()),
                value.to_owned(),
            )
        })
        .collect();
    let container = Container {
        image: "apache/kafka",
        tag: "4.3.1",
        command: Vec::new(),
        environment,
        ports: vec![(port, 9092)],
    };
    container
        .start(|| lists_broker(&address, 1))
        .then_some(address)
}

/// Whether the broker at `address` answers, and counts broker `id` as alive.
fn lists_broker(address: &str, id: i32) -> bool {
    broker_ids(address).is_ok_and(|ids| ids.contains(&id))
}

fn broker_ids(address: &str) -> io::Result<Vec<i32>> {
    // Length 15; Metadata (3) version 4; correlation id 0; no client id; no topics; create none.
    const REQUEST: [u8; 19] = [
        0, 0, 0, 15, 0, 3, 0, 4, 0, 0, 0, 0, 0xff, 0xff, 0, 0, 0, 0, 0,
    ];
    fn int(stream: &mut impl Read) -> io::Result<i32> {
        let mut bytes = [0; 4];
        stream
            .read_exact(&mut bytes)
            .map(|()| i32::from_be_bytes(bytes))
    }
    fn skip_text(stream: &mut impl Read) -> io::Result<()> {
        let mut length = [0; 2];
        stream.read_exact(&mut length)?;
        stream.read_exact(&mut vec![0; i16::from_be_bytes(length).max(0) as usize])
    }

    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(Duration::from_secs(5)))?;
    stream.write_all(&REQUEST)?;
    let reply = &mut io::BufReader::new(stream);
    let (_length, _correlation_id, _throttle_time) = (int(reply)?, int(reply)?, int(reply)?);
    (0..int(reply)?)
        .map(|_| {
            let id = int(reply)?;
            let (_host, _port, _rack) = (skip_text(reply)?, int(reply)?, skip_text(reply)?);
            Ok(id)
        })
        .collect()
}
