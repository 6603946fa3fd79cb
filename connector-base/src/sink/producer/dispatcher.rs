//! The task that sends a producer's requests and takes in their outcomes.

use std::{panic::AssertUnwindSafe, sync::Arc, task::Poll, time::Duration};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::time::Instant;

use super::{
    Connection,
    meters::Meters,
    shared::{FailGuard, SharedQueue},
};
use crate::{
    Error, ErrorKind, Record, Result,
    runtime::{
        retry::{WarningRate, gave_up},
        task::{runtime_gone, sleep_until},
    },
    sink::{
        Lane, Outcome, Placements, SinkClient,
        queue::{Entries, Failed, Lanes, Next, Pace, Request, Tag},
    },
};

/// A request, with an outcome for each of its records or the error that failed them all.
struct Answered {
    request: Request,
    answer: Result<Vec<Outcome>>,
    sent_at: Instant,
}

/// How long a request may take, and the error when it takes longer.
#[derive(Clone)]
struct RequestTimeout {
    limit: Duration,
    error: Error,
}

impl RequestTimeout {
    /// The shorter of the sink's own timeout, after which the request is retried, and the retry
    /// deadline, after which it isn't.
    fn new(connection: &Connection, own_limit: Duration) -> Self {
        let unanswered = |limit: Duration| {
            let message = format!("{} didn't answer a write in {limit:?}", connection.kind());
            Error::new(ErrorKind::Unavailable, message)
        };
        match connection.retry_deadline() {
            Some(limit) if limit <= own_limit => Self {
                limit,
                error: gave_up(unanswered(limit), limit),
            },
            _ => Self {
                limit: own_limit,
                error: unanswered(own_limit),
            },
        }
    }
}

pub(super) struct Dispatcher {
    connection: Connection,
    queue: Arc<SharedQueue>,
    meters: Meters,
    lanes: Lanes,
    in_flight: FuturesUnordered<BoxFuture<'static, Answered>>,
    routing_version: u64,
    /// The sink gets watermarks, so all its entries go through one lane.
    has_watermarks: bool,
    timeout: RequestTimeout,
    /// The records that are being routed.
    arrivals: Entries,
    /// This producer's part of the gauge, which others of its name share.
    gauged: usize,
    warnings: WarningRate,
    /// Only a sink whose transactions time out has one.
    pace: Option<Pace>,
    /// Fails the producer if the runtime drops this task.
    _stopped: FailGuard,
}

impl Dispatcher {
    pub(super) fn new(connection: Connection, queue: Arc<SharedQueue>, meters: Meters) -> Self {
        let client = connection.client();
        let has_watermarks = client.watermark_writer().is_some();
        let mut limits = client.limits();
        if has_watermarks {
            limits = limits.lane_requests(1);
        }
        let transaction_timeout = connection.transaction_timeout();
        let pace = transaction_timeout.map(|timeout| Pace::new(timeout, Instant::now()));
        if let Some(pace) = &pace {
            queue.restrict(pace.limit());
        }
        Self {
            timeout: RequestTimeout::new(&connection, limits.timeout),
            lanes: Lanes::new(limits, connection.retry_deadline()),
            in_flight: FuturesUnordered::new(),
            routing_version: client.routing_version(),
            has_watermarks,
            arrivals: Entries::default(),
            gauged: 0,
            warnings: WarningRate::default(),
            pace,
            _stopped: FailGuard::new(queue.clone(), runtime_gone()),
            connection,
            queue,
            meters,
        }
    }

    /// Sends until the producer fails, and then tells the receipts of all that is still queued.
    pub(super) async fn run(mut self) -> Result<()> {
        let error = match AssertUnwindSafe(self.dispatch()).catch_unwind().await {
            Ok(error) => error,
            Err(panic) => Error::from_panic("the sink", &*panic),
        };
        self.queue.fail(error.clone());
        for (_, tag) in self.queue.abandon().drain() {
            tag.answer(Err(&error));
        }
        for tag in self.lanes.abandon() {
            tag.answer(Err(&error));
        }
        Ok(())
    }

    async fn dispatch(&mut self) -> Error {
        loop {
            let next_due = match self.start_requests().await {
                Ok(next_due) => next_due,
                Err(error) => return error,
            };
            let next_update = self.meters.backpressure.next_update();
            let wake_at = next_due.into_iter().chain(next_update).min();
            tokio::select! {
                biased;
                Some(answered) = self.in_flight.next() => self.settle(answered),
                () = self.queue.work_arrived() => {}
                () = sleep_until(wake_at) => {}
            }
        }
    }

    /// Starts every request that is due, and says when the next will be.
    async fn start_requests(&mut self) -> Result<Option<Instant>> {
        let backlog = self.queue.take_arrivals(&mut self.arrivals)?;
        self.gauge(backlog.records);
        let now = Instant::now();
        self.meters.backpressure.update(backlog.is_urgent, now);
        let lane = router(&**self.connection.client(), self.has_watermarks);
        self.lanes.route(&mut self.arrivals, lane, now);
        loop {
            let now = Instant::now();
            if !self.follow_routing(now) {
                return Ok(None);
            }
            let mut sending = match self.lanes.next(now, backlog.is_urgent) {
                Next::Send(request) => self.send(request, now),
                Next::Wait(next_due) => return Ok(next_due),
            };
            // It is polled here, so that a sink sees a lane's requests in order.
            match futures::poll!(&mut sending) {
                Poll::Ready(answered) => self.settle(answered),
                Poll::Pending => self.in_flight.push(sending),
            }
            tokio::task::coop::consume_budget().await;
            self.queue.check()?;
        }
    }

    /// Routes the queue again if the sink's lanes have changed. It gives `false` while that has to
    /// wait for the requests in flight.
    fn follow_routing(&mut self, now: Instant) -> bool {
        let client = &**self.connection.client();
        loop {
            let version = client.routing_version();
            if version == self.routing_version {
                return true;
            }
            if !self.lanes.reroute(router(client, self.has_watermarks), now) {
                return false;
            }
            let sink = self.connection.kind();
            tracing::debug!(
                sink,
                version,
                "the sink's lanes changed, so its queue was routed again"
            );
            self.routing_version = version;
        }
    }

    fn send(&self, mut request: Request, sent_at: Instant) -> BoxFuture<'static, Answered> {
        let client = self.connection.client().clone();
        let timeout = self.timeout.clone();
        let mut placements = Placements::default();
        if self.queue.has_receipts() {
            placements = request.wanted_placements();
        }
        Box::pin(async move {
            let writing = write(&*client, &request, &mut placements);
            let answer = tokio::time::timeout(timeout.limit, writing).await;
            request.keep_placements(placements);
            let answer = answer.unwrap_or(Err(timeout.error));
            Answered {
                request,
                answer,
                sent_at,
            }
        })
    }

    fn settle(&mut self, answered: Answered) {
        let Answered {
            request,
            answer,
            sent_at,
        } = answered;
        // A request that fails as a whole doesn't say which record, if any, is at fault.
        let is_about_records = answer.is_ok();
        let count = request.records().len();
        let outcomes = answer.unwrap_or_else(|error| vec![Outcome::Failed(error); count]);
        let now = Instant::now();
        self.meters.send_duration.record(now - sent_at);
        let settled = self.lanes.settle(request, outcomes, now);

        if let Some(error) = &settled.retry_cause {
            self.meters.retries.increment(settled.retried as u64);
            if self.warnings.allows(now) {
                let kind = self.connection.kind();
                tracing::warn!("a write to {kind} failed, and will be retried: {error:#}");
            }
        }
        self.count_stored(&settled.stored, now);
        self.meters.errors.increment(settled.failed.len() as u64);

        // A failure is dealt with before its record is counted out, so no flush can pass it by.
        let mut failures = Vec::new();
        for Failed { record, tag, error } in settled.failed {
            if is_about_records && !tag.is_watermark() {
                self.set_aside_or_fail(record, &error);
            } else {
                self.queue.fail(error.clone());
            }
            failures.push((tag, error));
        }
        let failed_tags = failures.iter().map(|(tag, _)| tag);
        let remaining = self.queue.settle(settled.stored.iter().chain(failed_tags));
        self.gauge(remaining);
        self.queue.wake_senders();
        for tag in settled.stored {
            tag.answer(Ok(()));
        }
        for (tag, error) in failures {
            tag.answer(Err(&error));
        }
    }

    fn count_stored(&mut self, stored: &[Tag], now: Instant) {
        let mut records = stored.len();
        if self.has_watermarks {
            records -= stored.iter().filter(|tag| tag.is_watermark()).count();
        }
        let bytes: usize = stored.iter().map(Tag::size).sum();
        self.meters.records.increment(records as u64);
        self.meters.bytes.increment(bytes as u64);
        if let Some(pace) = &mut self.pace {
            pace.acknowledged(bytes, now);
            self.queue.restrict(pace.limit());
        }
    }

    fn set_aside_or_fail(&self, record: Record, error: &Error) {
        let Some(handler) = self.connection.handler_for(error) else {
            self.queue.fail(error.clone());
            return;
        };
        if let Err(handler_error) = handler(record, error.clone()) {
            self.queue.fail(handler_error);
        }
    }

    fn gauge(&mut self, records: usize) {
        let change = records as f64 - self.gauged as f64;
        self.gauged = records;
        self.meters.outstanding.increment(change);
    }
}

impl Drop for Dispatcher {
    fn drop(&mut self) {
        self.gauge(0);
    }
}

/// Chooses each record's lane.
fn router(client: &dyn SinkClient, has_one_lane: bool) -> impl Fn(&Record) -> Lane {
    move |record| {
        if has_one_lane {
            Lane::default()
        } else {
            client.lane(record)
        }
    }
}

/// Gives one outcome for each record of `request`, or an error.
async fn write(
    client: &dyn SinkClient,
    request: &Request,
    placements: &mut Placements,
) -> Result<Vec<Outcome>> {
    let outcomes = match client.watermark_writer() {
        Some(writer) => writer.write(&request.elements()).await?,
        None if placements.is_empty() => client.send(request.lane(), request.records()).await?,
        None => {
            client
                .send_and_place(request.lane(), request.records(), placements)
                .await?
        }
    };
    let given = outcomes.len();
    let count = request.records().len();
    if given != count {
        let message = format!("the sink gave {given} outcomes for {count} records");
        return Err(Error::new(ErrorKind::Other, message));
    }
    Ok(outcomes)
}
