//! One librdkafka producer, and the settings that it is made with.
//!
//! When a broker refuses a batch, librdkafka would go on with the partition's later records, and
//! those that are sent again would land behind them. So the producer is told to halt instead, and
//! the sink makes a new one once every record has its report.

use std::{sync::Arc, time::Duration};

use connector_base::Result;

use super::outstanding::Outstanding;
use crate::{
    librdkafka::{self, Code, Config, Failure, Kind},
    settings::{Settings, refuse},
    sink::{KafkaSink, outage::OutageWarning},
};

/// The most that librdkafka lingers. It can't be told of a flush, so the base waits out any more.
pub(super) const NATIVE_LINGER: Duration = Duration::from_millis(5);

/// How a producer forms its batches.
#[derive(Debug, Clone, Copy)]
pub(super) struct Batching {
    /// The most bytes in a record.
    pub(super) record_bytes: u64,
    /// The most bytes in a batch of several records.
    pub(super) batch_bytes: u64,
    /// Whether each record goes alone, so that a refusal can only mean that record.
    pub(super) singly: bool,
}

/// A producer and its outstanding records.
pub(in crate::sink) struct Writer {
    pub(super) producer: librdkafka::Client,
    pub(super) outstanding: Arc<Outstanding>,
}

impl Writer {
    pub(super) fn new(sink: &KafkaSink, settings: &Settings, batching: Batching) -> Result<Self> {
        let mut config = configure(sink, settings)?
            .fixed("message.max.bytes", batching.record_bytes)
            .fixed("batch.size", batching.batch_bytes);
        if batching.singly {
            config = config
                .fixed("batch.num.messages", 1)
                .fixed("max.in.flight.requests.per.connection", 1);
        }
        // A transactional producer halts by itself, since a refusal ends its transaction.
        let is_transactional = sink.transactional_id.is_some();
        let halts = is_idempotent(settings) && !is_transactional && !batching.singly;
        let config = config.fixed("enable.gapless.guarantee", halts);

        let warning = OutageWarning::new(&sink.topic, settings.address());
        let outstanding = Arc::new(Outstanding::new(
            warning,
            is_transactional,
            is_idempotent(settings),
        ));
        let producer = librdkafka::Client::new(&config, Kind::Producer(outstanding.clone()))?;
        Ok(Self {
            producer,
            outstanding,
        })
    }

    /// Waits for room for a record that librdkafka's full queue has refused.
    pub(super) async fn produce_when_room(
        &self,
        produce: impl Fn() -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        loop {
            let progress = self.outstanding.progress.notified();
            match produce() {
                Err(failure) if failure.code == Code::QueueFull => {}
                result => return result,
            }
            // The room is freed just after a report is signalled, so one can be missed.
            let _ = tokio::time::timeout(NATIVE_LINGER, progress).await;
        }
    }

    /// The cause behind a failure that only says that the producer has stopped.
    pub(super) fn cause(&self, failure: Failure) -> Failure {
        match failure.code {
            Code::Fatal | Code::PurgeQueue | Code::PurgeInflight => {
                self.producer.fatal().unwrap_or(failure)
            }
            _ => failure,
        }
    }

    /// Whether a batch was refused, after which this producer must be given nothing more.
    pub(super) fn has_halted(&self) -> bool {
        let at_a_gap = |fatal: Failure| fatal.code == Code::GaplessGuarantee;
        self.producer.fatal().is_some_and(at_a_gap) || self.outstanding.setbacks().any()
    }
}

pub(super) fn is_idempotent(settings: &Settings) -> bool {
    settings.get("enable.idempotence") != Some("false")
}

/// The settings that all of a sink's producers share, once they are checked.
pub(in crate::sink) fn configure<'a>(
    sink: &KafkaSink,
    settings: &'a Settings,
) -> Result<Config<'a>> {
    let config = Config::new(settings)
        .fixed("acks", "all")
        .or("enable.idempotence", true)
        .or("partitioner", "murmur2_random")
        .or(
            "linger.ms",
            sink.linger.min(NATIVE_LINGER).as_secs_f64() * 1000.0,
        )
        // The producer's own limits bound the queue.
        .or("queue.buffering.max.messages", i32::MAX)
        .or("queue.buffering.max.kbytes", i32::MAX);
    if !is_idempotent(settings) {
        if sink.transactional_id.is_some() {
            return Err(refuse(
                "exactly-once needs idempotence; remove enable.idempotence=false",
            ));
        }
        if settings.number("max.in.flight.requests.per.connection") != Some(1) {
            return Err(refuse(
                "Kafka option enable.idempotence=false is refused: retries would reorder records; \
                 remove it, or also set max.in.flight.requests.per.connection=1",
            ));
        }
    }
    config.check()?;
    Ok(match &sink.transactional_id {
        Some(id) => config.fixed("transactional.id", id),
        // A record that timed out couldn't be sent again in its place.
        None => config.or("message.timeout.ms", 0),
    })
}
