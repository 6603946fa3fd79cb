//! Real servers, a behaviour suite and faults for testing stream connectors.
//!
//! ```
//! use connector_testing::{Kafka, unique_name};
//!
//! let address = Kafka::shared().address();
//! let topic = unique_name("orders");
//! # assert!(std::net::TcpStream::connect(address).is_ok());
//! ```
//!
//! This is test code: what can't be done panics, with a message that names the cause. Calls that
//! block need no runtime, and are safe inside one. The crate runs on Unix.
//!
//! What these pages show is the crate's API. A release may add cases to a suite. The items that are
//! hidden from them serve this repository's own tests and benchmarks, and may change in any release.

pub mod faults;
#[doc(hidden)]
pub mod kinesis_stand_in;
pub mod suite;

mod background;
mod logs;
mod machine;
mod measure;
mod memory;
mod names;
mod network;
mod peers;
mod servers;
mod wait;

pub use logs::init_logging;
pub use memory::{MemoryGroup, MemoryGroupSink, MemorySink, MemorySource, MemoryStream};
pub use names::unique_name;
pub use network::Proxy;
pub use servers::{DynamoDb, Kafka, Kinesis, Pulsar, S3, SchemaRegistry, SeaweedFs};
pub use suite::memory_fixture::MemoryFixture;
pub use wait::{eventually, eventually_blocking, in_time};
#[doc(hidden)]
pub use {
    kinesis_stand_in::KinesisStandIn,
    logs::Logs,
    measure::{Spread, Usage},
    network::{Certificates, LongLink, Scraper},
    peers::{FranzGo, Program},
    servers::{
        KafkaBuilder, KinesisBuilder, Node, Private, PulsarBuilder, PulsarProxy, fetch_servers,
    },
    wait::PATIENCE,
};
