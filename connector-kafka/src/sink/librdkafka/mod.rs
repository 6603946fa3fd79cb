//! The write path through librdkafka's producer.
//!
//! `session` hands a request's records to the `writer`. `outstanding` collects librdkafka's report
//! on each, `verdict` says what a report means, and `arrivals` what their order means. `transactor`
//! runs transactions on the same writer.

mod arrivals;
mod outstanding;
mod session;
mod transactor;
mod verdict;
mod writer;

pub(super) use session::LibrdkafkaPath;
pub(super) use transactor::NativeTransactor;
pub(super) use writer::configure;
