//! The direct write path, which hands a sink's requests to our own producer in order.

use std::{sync::Arc, time::Duration};

use connector_base::{
    ByteSize, Record, Result, Timestamp,
    sink::{Outcome, Placements, SinkLimits},
};
use tokio::sync::Mutex;

use super::{
    KafkaSink,
    places::Destinations,
    producer::{DirectProducer, Tuning, Written},
    router::Router,
    rules::{describe, destination},
};
use crate::client::Cluster;

/// The most in one of the base's requests, which is a quarter of the default queue. A broker takes
/// five requests at once, so all of that queue can be in flight.
const MAX_RECORDS: usize = 12_500;
const MAX_BYTES: ByteSize = ByteSize::mib(4);
/// The queue's limits bound what is outstanding, so this one needs only to be out of their way.
const MAX_REQUESTS: usize = 1024;

pub(super) struct DirectPath {
    pub(super) producer: Arc<DirectProducer>,
    /// The lock is fair, and is held while a request is routed, which keeps requests in order.
    turn: Mutex<()>,
    batch_bytes: usize,
    linger: Duration,
}

impl DirectPath {
    pub(super) fn start(sink: &KafkaSink, cluster: Cluster, tuning: Tuning) -> Self {
        Self {
            turn: Mutex::new(()),
            batch_bytes: tuning.batch_bytes(),
            linger: tuning.linger.unwrap_or(sink.linger),
            producer: Arc::new(DirectProducer::start(sink, cluster, tuning)),
        }
    }

    pub(super) fn limits(&self) -> SinkLimits {
        // The base does all the lingering, since only it knows of a flush.
        SinkLimits::default()
            .records(MAX_RECORDS)
            .bytes(MAX_BYTES)
            .linger(self.linger)
            .lane_requests(MAX_REQUESTS)
            .requests(MAX_REQUESTS)
    }

    /// Writes a request, behind those whose call was first polled earlier.
    pub(super) async fn write(
        &self,
        sink: &KafkaSink,
        router: &Router,
        records: &[Record],
        placements: &mut Placements,
    ) -> Result<Vec<Outcome>> {
        let turn = self.turn.lock().await;
        let earlier = || self.producer.drained();
        let routes = router.route(records, self.batch_bytes, earlier).await;
        // Later requests must not be stored in place of one that has failed.
        let routes = routes.inspect_err(|error| self.producer.fail(error.clone()))?;
        if routes.has_forgotten {
            self.producer.forget_topics();
        }
        let now = Timestamp::now();
        let time_of = |record: &Record| sink.time_of(record).unwrap_or(now);
        let delivery =
            self.producer
                .write(records, &routes.groups, &time_of, !placements.is_empty());
        drop(turn);
        let destinations = Destinations::new(&routes.groups, placements);
        drop(routes.groups);

        let Written { rejections, places } = delivery.await?;
        destinations.report(places, placements);
        let mut outcomes = vec![Outcome::Stored; records.len()];
        for (index, error) in rejections {
            let record = &records[index];
            let place = destination(sink, record);
            let action = format!("cannot write {} to {place}", describe(record));
            outcomes[index] = Outcome::Failed(error.context(action));
        }
        for (index, error) in routes.refused {
            outcomes[index] = Outcome::Failed(error);
        }
        Ok(outcomes)
    }
}
