//! Real servers, a behaviour suite, a simulator and faults for testing stream connectors.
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
//! block need no runtime, and are safe inside one. The crate runs on Unix; [`Usage`] needs Linux.

pub mod faults;
pub mod kinesis_stand_in;
pub mod simulator;
pub mod suite;

mod background;
mod certificates;
mod logs;
mod memory;
mod names;
mod program;
mod proxy;
mod servers;
mod usage;
mod wait;

pub use certificates::Certificates;
pub use kinesis_stand_in::KinesisStandIn;
pub use logs::{Logs, init_logging};
pub use memory::{MemoryFixture, MemorySink, MemorySource, MemoryStream};
pub use names::unique_name;
pub use program::Program;
pub use proxy::Proxy;
pub use servers::{
    Kafka, KafkaBuilder, Kinesis, KinesisBuilder, Node, Private, Pulsar, PulsarBuilder, S3,
    fetch_servers,
};
pub use usage::Usage;
pub use wait::{PATIENCE, eventually, eventually_blocking, in_time};
