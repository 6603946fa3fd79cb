//! The `connector` binary, run as users run it.

mod harness;
mod inputs;

mod bad_records;
mod calls;
#[cfg(feature = "kafka")]
mod committing;
#[cfg(all(feature = "kafka", feature = "kinesis", feature = "pulsar"))]
mod destinations;
mod files;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(all(feature = "kafka", feature = "kinesis"))]
mod kinesis;
#[cfg(all(
    feature = "kafka",
    feature = "kinesis",
    feature = "pulsar",
    feature = "prometheus"
))]
mod lag;
mod limits;
#[cfg(feature = "manual")]
mod manual;
#[cfg(all(feature = "kafka", feature = "prometheus"))]
mod monitoring;
mod operating;
#[cfg(all(feature = "kafka", feature = "kinesis", feature = "pulsar"))]
mod origins;
mod overwriting;
#[cfg(all(feature = "kafka", feature = "kinesis", feature = "pulsar"))]
mod partitions;
#[cfg(all(feature = "kafka", feature = "pulsar"))]
mod pulsar;
#[cfg(all(feature = "kafka", feature = "pulsar"))]
mod pulsar_soak;
mod resuming;
#[cfg(all(
    feature = "kafka",
    feature = "parquet",
    feature = "pulsar",
    feature = "s3"
))]
mod rolling;
#[cfg(all(feature = "kafka", feature = "prometheus"))]
mod runbook;
#[cfg(all(feature = "kafka", feature = "pulsar", feature = "schema"))]
mod schemas;
#[cfg(all(feature = "kafka", feature = "kinesis", feature = "pulsar"))]
mod seeking;
#[cfg(all(feature = "kafka", feature = "kinesis"))]
mod sharing;
mod standby;
