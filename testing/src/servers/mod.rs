//! Real servers: found through the environment, or started as containers or local processes.

mod container;
mod dynamodb;
mod http;
mod kafka;
mod kinesis;
mod node;
mod private;
mod pulsar;
mod registry;
mod s3;
mod seaweed;

pub use dynamodb::DynamoDb;
pub use kafka::{Kafka, KafkaBuilder};
pub use kinesis::{Kinesis, KinesisBuilder};
pub use node::Node;
pub use private::Private;
pub use pulsar::{Pulsar, PulsarBuilder, PulsarProxy};
pub use registry::SchemaRegistry;
pub use s3::S3;
pub use seaweed::SeaweedFs;

use crate::machine::cache::Jars;

/// Downloads whichever servers the cache lacks. Starting a server does so too; this lets a script
/// do it ahead of time.
pub fn fetch_servers() {
    std::thread::scope(|scope| {
        // One after the other, since Maven doesn't lock its own repository.
        scope.spawn(|| {
            for jars in [Jars::Kafka, Jars::Kafka3, Jars::Pulsar, Jars::PulsarProxy] {
                jars.class_path();
            }
            registry::jar();
        });
        scope.spawn(kinesis::package);
        scope.spawn(dynamodb::package);
        scope.spawn(s3::python);
        scope.spawn(seaweed::program);
    });
}

/// The server that a process shares: from `variable`, else a container, else a local process.
/// What is started here lives until the process ends.
fn find_or_start<S: 'static>(
    variable: &str,
    at: impl FnOnce(&str) -> S,
    container: impl FnOnce() -> Option<String>,
    process: impl FnOnce() -> Private<S>,
) -> &'static S {
    let given = std::env::var(variable)
        .ok()
        .filter(|value| !value.is_empty());
    match given.or_else(container) {
        Some(address) => Box::leak(Box::new(at(&address))),
        None => Box::leak(Box::new(process())),
    }
}

/// The lines of a Java properties file. A later setting replaces an earlier one.
fn properties(defaults: &str, settings: &[(String, String)]) -> String {
    let lines = settings.iter().map(|(name, value)| {
        format!(
            "{name}={}\n",
            value.replace('\\', "\\\\").replace('\n', "\\n")
        )
    });
    std::iter::once(defaults.to_owned()).chain(lines).collect()
}
