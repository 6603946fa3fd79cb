//! Copies of a job that share a topic as a consumer group.
//!
//! On Kafka 4 they use the consumer protocol and the second transaction protocol, and on Kafka 3.9
//! the classic protocol and the first.

/// Makes a test for each version of Kafka from each `async fn(Version)`.
macro_rules! on_both_versions {
    ($($case:ident),+ $(,)?) => {
        on_both_versions!(@ kafka_4 Four $($case)+);
        on_both_versions!(@ kafka_3 Three $($case)+);
    };
    (@ $module:ident $version:ident $($case:ident)+) => {
        mod $module {
            $(
                #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
                async fn $case() {
                    connector_testing::init_logging();
                    super::$case(crate::sharing::rig::Version::$version).await;
                }
            )+
        }
    };
}

mod alignment;
mod exactly_once;
mod failover;
mod java;
mod moves;
mod rig;
mod settings;
mod soak;
