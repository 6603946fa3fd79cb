//! The engine against a model of the broker: a case for each rule, and a seeded simulation.

mod cases;
mod model;
mod rig;
mod simulation;

use std::time::Duration;

use connector_base::{Record, Timestamp};
use tokio::time::Instant;

use super::{
    Tuning, backoff::Pauses, batch::BatchLimits, engine::Engine, expiry::Calendar,
    requests::RequestId,
};
use crate::{
    Compression,
    sink::router::{Group, Route},
};

const TOPIC: &str = "orders";

/// The date at which every test starts. A record whose number is far below it is old.
const TODAY: i64 = 1_000_000_000;

/// An engine for which records are old unless their numbers count from [`TODAY`].
fn backfilling_engine(tuning: Tuning, transactional_id: Option<&str>, now: Instant) -> Engine {
    let calendar = Calendar::new(now, Timestamp::from_millis(TODAY));
    Engine::new(tuning, transactional_id, 0, calendar)
}

/// An engine for which no record is old.
fn engine(tuning: Tuning, transactional_id: Option<&str>, now: Instant) -> Engine {
    let calendar = Calendar::new(now, Timestamp::from_millis(0));
    Engine::new(tuning, transactional_id, 0, calendar)
}

/// The usual settings, but for the number of records in a batch.
fn tuning(batch_records: usize) -> Tuning {
    Tuning {
        batch: BatchLimits {
            bytes: 1_000_000,
            records: batch_records,
        },
        request_bytes: 4 << 20,
        in_flight: 5,
        compression: Compression::None,
        compression_level: None,
        replica_timeout: Duration::from_secs(25),
        delivery_timeout: None,
        metadata_age: Duration::from_secs(300),
        pauses: Pauses::new(Duration::from_millis(25), Duration::from_secs(1)),
        linger: None,
    }
}

/// Writes `records`, each to the partition that `choose` gives for it.
fn write(
    engine: &mut Engine,
    records: &[Record],
    choose: impl Fn(&Record) -> Option<i32>,
    now: Instant,
) -> RequestId {
    let route = |(index, record)| Route {
        index,
        partition: choose(record),
    };
    let group = Group::new(TOPIC, records.iter().enumerate().map(route).collect());
    let time_of = |record: &Record| record.timestamp().unwrap_or(Timestamp::from_millis(0));
    engine.write(records, &[group], time_of, now)
}
