//! The operator that feeds a worker's producer, and prepares it at the end of each epoch.

use std::{
    cell::RefCell,
    collections::VecDeque,
    rc::Rc,
    task::{Context, Poll, Waker, ready},
};

use connector_base::{Bytes, Error, ErrorKind, Producer, Record, Result, Timestamp};
use futures::{FutureExt, future::BoxFuture};
use timely::{
    container::CapacityContainerBuilder,
    dataflow::{channels::pact::Pipeline, operators::Operator},
};

use super::absent::AbsentWorkers;
use crate::{
    StateHook, StatePart, Stream, Time,
    epochs::{Epochs, hold},
    runtime::waker,
};

/// Gives `records` to `writer`. The output's frontier stays behind all that the producer has yet to
/// accept, which is what stops the readers.
pub(super) fn operator<'scope>(
    name: &str,
    records: Stream<'scope, Record>,
    writer: Rc<RefCell<Writer>>,
    fail: impl Fn(Error) + 'static,
) -> Stream<'scope, ()> {
    type Nothing = CapacityContainerBuilder<Vec<()>>;
    let scope = records.scope();
    records.unary_frontier::<Nothing, _, _, _>(Pipeline, name, |capability, info| {
        let waker = waker(scope.worker(), &info.address);
        let mut capability = Some(capability);
        let mut has_failed = false;
        move |(input, frontier), _| {
            if has_failed {
                input.for_each(|_, _| {});
                return;
            }
            let mut writer = writer.borrow_mut();
            input.for_each(|time, data| {
                writer.receive(Time::meet(time.stamp().iter()), std::mem::take(data));
            });
            let frontier = Time::meet(frontier.frontier().iter());
            match writer.poll(&mut Context::from_waker(&waker), frontier) {
                Poll::Ready(Err(error)) => {
                    // The capability stays, so that nothing takes the failure for progress.
                    fail(error);
                    has_failed = true;
                }
                Poll::Ready(Ok(())) => hold(&mut capability, writer.earliest(frontier)),
                // The last flush comes after the frontier is empty, and the job waits for it.
                Poll::Pending => {
                    if let Some(earliest) = writer.earliest(frontier) {
                        hold(&mut capability, Some(earliest));
                    }
                }
            }
        }
    })
}

/// Holds a sink's input until the producer has accepted it.
pub(super) struct Writer {
    /// `None` until the checkpoint location is claimed.
    sink: Option<OpenSink>,
    /// Runs the operator once the sink is open.
    waker: Option<Waker>,
    epochs: Epochs<Record>,
    /// The records that the producer hasn't been offered.
    queue: VecDeque<Record>,
    /// The earliest time of those.
    queue_time: Option<Time>,
    work: Work,
    saved_state: Bytes,
    /// What the sink gets after its last record, once the input has ended.
    end_watermark: Option<Timestamp>,
}

enum Work {
    None,
    Feeding {
        future: BoxFuture<'static, Result<()>>,
        /// The earliest time of its records.
        time: Option<Time>,
    },
    Preparing {
        future: BoxFuture<'static, Result<Vec<u8>>>,
        epoch: u64,
    },
}

impl Writer {
    pub(super) fn new() -> Self {
        Self {
            sink: None,
            waker: None,
            epochs: Epochs::new(),
            queue: VecDeque::new(),
            queue_time: None,
            work: Work::None,
            saved_state: Bytes::new(),
            end_watermark: None,
        }
    }

    pub(super) fn open(&mut self, sink: OpenSink) {
        self.sink = Some(sink);
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }

    /// What the sink gave when it was last prepared.
    pub(super) fn saved_state(&self) -> Bytes {
        self.saved_state.clone()
    }

    pub(super) fn set_end_watermark(&mut self, watermark: Option<Timestamp>) {
        self.end_watermark = watermark;
    }

    /// The last watermark that the sink was given.
    pub(super) fn watermark(&self) -> Option<Timestamp> {
        self.sink.as_ref()?.last_watermark
    }

    /// The watermark that holds after all the records in the queue.
    fn due_watermark(&self, frontier: Option<Time>) -> Option<Timestamp> {
        match self.epochs.earliest(frontier) {
            Some(time) if !time.is_end_of_input() => time.watermark(),
            // A later run may read on, so a sink isn't told that all time has passed.
            _ => self.epochs.ended(frontier).and(self.end_watermark),
        }
    }

    fn receive(&mut self, time: Option<Time>, records: Vec<Record>) {
        if let Some(records) = self.epochs.admit(time, records) {
            self.enqueue(time, records);
        }
    }

    fn enqueue(&mut self, time: Option<Time>, records: Vec<Record>) {
        if self.queue.is_empty() {
            self.queue = records.into();
        } else {
            self.queue.extend(records);
        }
        self.queue_time = Time::meet(self.queue_time.iter().chain(&time));
    }

    /// The earliest time of any record that the producer has yet to accept.
    fn earliest(&self, frontier: Option<Time>) -> Option<Time> {
        let feeding_time = match &self.work {
            Work::Feeding { time, .. } => *time,
            Work::None | Work::Preparing { .. } => None,
        };
        let times = [
            self.epochs.earliest(frontier),
            self.queue_time,
            feeding_time,
        ];
        Time::meet(times.iter().flatten())
    }

    /// Ready when there is nothing to do until more input or progress comes.
    fn poll(&mut self, cx: &mut Context<'_>, frontier: Option<Time>) -> Poll<Result<()>> {
        loop {
            ready!(self.poll_work(cx))?;
            let due_watermark = self.due_watermark(frontier);
            let Some(sink) = &mut self.sink else {
                self.waker = Some(cx.waker().clone());
                return Poll::Pending;
            };
            let records = std::mem::take(&mut self.queue);
            let time = self.queue_time.take();
            // All records up to this watermark are among `records`, or have been sent.
            let watermark = sink.new_watermark(due_watermark);
            if !records.is_empty() || watermark.is_some() {
                let future = sink.feed(records, watermark)?;
                self.work = Work::Feeding { future, time };
            } else if let Some(epoch) = self.epochs.ended(frontier) {
                let future = sink.prepare();
                self.work = Work::Preparing { future, epoch };
            } else {
                return Poll::Ready(Ok(()));
            }
        }
    }

    fn poll_work(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        match &mut self.work {
            Work::None => {}
            Work::Feeding { future, .. } => ready!(future.poll_unpin(cx))?,
            Work::Preparing { future, epoch } => {
                let epoch = *epoch;
                let state = ready!(future.poll_unpin(cx))?;
                self.end_epoch(epoch, state.into());
            }
        }
        self.work = Work::None;
        Poll::Ready(Ok(()))
    }

    fn end_epoch(&mut self, epoch: u64, state: Bytes) {
        let sink = self.sink.as_ref().expect("only an open sink is prepared");
        sink.save(epoch, state.clone());
        self.saved_state = state;
        let time = self.epochs.earliest(None);
        for records in self.epochs.advance(epoch) {
            self.enqueue(time, records);
        }
    }
}

/// A worker's producer, with the hook that keeps its state.
pub(super) struct OpenSink {
    worker: u64,
    /// `None` on a worker that is to get no records.
    producer: Option<Producer>,
    hook: StateHook,
    absent: AbsentWorkers,
    wants_watermarks: bool,
    last_watermark: Option<Timestamp>,
}

impl OpenSink {
    pub(super) fn new(
        worker: u64,
        producer: Option<Producer>,
        hook: StateHook,
        absent: AbsentWorkers,
    ) -> Self {
        Self {
            wants_watermarks: producer.as_ref().is_some_and(Producer::wants_watermarks),
            last_watermark: None,
            worker,
            producer,
            hook,
            absent,
        }
    }

    /// Gives `watermark` back if the sink wants it and hasn't had it.
    fn new_watermark(&mut self, watermark: Option<Timestamp>) -> Option<Timestamp> {
        if !self.wants_watermarks || watermark <= self.last_watermark {
            return None;
        }
        self.last_watermark = watermark;
        watermark
    }

    fn feed(
        &self,
        mut records: VecDeque<Record>,
        watermark: Option<Timestamp>,
    ) -> Result<BoxFuture<'static, Result<()>>> {
        let Some(producer) = self.producer.clone() else {
            let message =
                "records reached a worker that has no producer for it; exchange them first";
            return Err(Error::new(ErrorKind::Config, message));
        };
        Ok(Box::pin(async move {
            producer.feed(&mut records).await?;
            if let Some(watermark) = watermark {
                producer.send_watermark(watermark).await?;
            }
            Ok(())
        }))
    }

    /// Gives the sink's state, once all that it covers is durable.
    fn prepare(&self) -> BoxFuture<'static, Result<Vec<u8>>> {
        let producer = self.producer.clone();
        let is_stored = self.hook.is_stored();
        Box::pin(async move {
            let mut state = Vec::new();
            let Some(producer) = producer else {
                return Ok(state);
            };
            // A sink takes its last snapshot for the last checkpoint, so it is asked for no other.
            if is_stored {
                state = producer.prepare().await?;
            } else {
                producer.flush().await?;
            }
            producer.sync().await?;
            Ok(state)
        })
    }

    fn save(&self, epoch: u64, state: Bytes) {
        let mut parts = self.absent.states().to_vec();
        let mut own_worker = None;
        if !state.is_empty() {
            parts.push(StatePart::new(self.worker, state));
            own_worker = Some(self.worker);
        }
        self.absent.save_marks(epoch, own_worker);
        self.hook.save(epoch, parts);
    }
}
