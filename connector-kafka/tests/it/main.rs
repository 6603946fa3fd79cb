//! The Kafka source and sink against real brokers.

#[macro_use]
mod support;

mod alive;
mod backfill;
mod bounds;
mod deleted_output;
mod direct;
mod discovery;
mod exactly_once;
mod faults;
mod groups;
mod hosted;
mod kafka_3;
mod loss;
mod own_host;
mod producer;
mod reading;
#[cfg(feature = "service")]
mod recipes;
mod rejections;
mod retention;
mod secrets;
mod security;
mod settings;
mod sharing;
mod soak;
mod suite;
mod write_only;
mod writing;
