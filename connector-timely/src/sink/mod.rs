//! One worker's share of a sink.
//!
//! The sink is inspected and checked while the dataflow is built, and opened only once the leader has
//! claimed the checkpoint location. From then on the `writer` feeds it records, and prepares it at the
//! end of each epoch. It is told to publish when the leader has stored that checkpoint.

mod absent;
mod writer;

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    rc::Rc,
    task::{Context, Poll},
    time::Duration,
};

use connector_base::{
    Bytes, Error, ErrorKind, Identity, Producer, Record, Result, Timestamp,
    checkpoint::Checkpoints,
    retry::WarningRate,
    sink::{CheckedSink, Destination, InspectedSink, ProducerBuilder},
};
use futures::{FutureExt, future::BoxFuture};
use tokio::{runtime::Handle, time::Instant};

use crate::{Failure, StateHook, StatePart, Stream, runtime::wait_for};
use absent::AbsentWorkers;
use writer::{OpenSink, Writer};

/// The pause between a standby's tries of a sink that is locked.
const LOCK_RETRY: Duration = Duration::from_millis(250);
/// How many further checkpoints must be stored before every worker has published up to a watermark
/// that one sink had at a checkpoint. Other workers may have records before it that only the next
/// checkpoint covers, and they give their shares of the one after only when that is published.
const CHECKPOINTS_UNTIL_PUBLISHED: usize = 2;

/// What all of a job's sinks go by.
#[derive(Clone)]
pub(crate) struct SinkSettings {
    runtime: Handle,
    allow_changed_destination: bool,
    allow_dropped_state: bool,
    is_standby: bool,
}

impl SinkSettings {
    pub(crate) fn new(runtime: Handle, checkpoints: Option<&Checkpoints>) -> Self {
        Self {
            runtime,
            allow_changed_destination: checkpoints
                .is_some_and(Checkpoints::allows_changed_destination),
            allow_dropped_state: checkpoints.is_some_and(Checkpoints::allows_dropped_state),
            is_standby: checkpoints.is_some_and(Checkpoints::is_standby),
        }
    }
}

/// Where a sink keeps its part of each checkpoint. Each part's route is a worker's number.
pub(crate) struct SinkHooks {
    pub(crate) state: StateHook,
    pub(crate) destinations: StateHook,
    /// Marks the workers that are known to have written nothing after their state.
    pub(crate) resting: StateHook,
}

/// What a checkpoint has for this worker, once the sink is known to fit it.
struct Checked {
    /// `None` on a worker with no producer.
    sink: Option<CheckedSink>,
    absent: AbsentWorkers,
}

pub(crate) struct WorkerSink {
    name: String,
    worker: u64,
    hooks: SinkHooks,
    settings: SinkSettings,
    /// `None` on a worker with no producer.
    inspected: Option<InspectedSink>,
    /// There from the check until the sink is opened.
    checked: Option<Checked>,
    producer: Option<Producer>,
    writer: Rc<RefCell<Writer>>,
    is_last_cut: Rc<Cell<bool>>,
    /// The sink's state in the checkpoint that is being stored.
    shared_state: Bytes,
    /// The sink's watermark when that state went to the leader.
    shared_watermark: Option<Timestamp>,
    /// The same for the last few checkpoints that were stored, oldest first.
    stored_watermarks: VecDeque<Option<Timestamp>>,
    publishing: Option<BoxFuture<'static, Result<()>>>,
}

impl WorkerSink {
    /// Connects, and changes nothing.
    pub(crate) fn inspect(
        name: &str,
        worker: u64,
        producer: Option<ProducerBuilder>,
        hooks: SinkHooks,
        settings: SinkSettings,
    ) -> Result<Self> {
        let inspected = producer.map(|producer| inspect(producer, &settings));
        Ok(Self {
            inspected: inspected.transpose().map_err(|error| blame(name, error))?,
            name: name.to_owned(),
            worker,
            hooks,
            settings,
            checked: None,
            producer: None,
            writer: Rc::new(RefCell::new(Writer::new())),
            is_last_cut: Rc::default(),
            shared_state: Bytes::new(),
            shared_watermark: None,
            stored_watermarks: VecDeque::new(),
            publishing: None,
        })
    }

    /// All that the sink writes to.
    pub(crate) fn outputs(&self) -> &[Identity] {
        self.inspected.as_ref().map_or(&[], InspectedSink::outputs)
    }

    pub(crate) fn publishes(&self) -> bool {
        self.inspected
            .as_ref()
            .is_some_and(InspectedSink::publishes)
    }

    /// Adds the operator that writes `records`. Its output has no data, and shows how far it has got.
    pub(crate) fn attach<'scope>(
        &self,
        records: Stream<'scope, Record>,
        failure: Failure,
    ) -> Stream<'scope, ()> {
        if records.scope().peers() > 1
            && let Some(inspected) = &self.inspected
        {
            inspected.expect_peers();
        }
        let name = self.name.clone();
        let fail = move |error| failure.report(blame(&name, error));
        writer::operator(&self.name, records, self.writer.clone(), fail)
    }

    /// Compares the sink with what its hooks have been restored, and changes nothing.
    pub(crate) fn check(&mut self) -> Result<()> {
        let checked = self.compare().map_err(|error| blame(&self.name, error))?;
        self.checked = Some(checked);
        Ok(())
    }

    fn compare(&self) -> Result<Checked> {
        // The parts of workers that don't write in this run are kept for when they do again.
        let mut states = self.hooks.state.take_restored();
        let mut destinations = self.hooks.destinations.take_restored();
        let mut sink = None;
        if let Some(inspected) = self.inspected.clone() {
            let state = self.take_own(&mut states).map(|part| part.bytes().to_vec());
            let stored = self.take_own(&mut destinations);
            let stored = stored
                .map(|part| Destination::from_bytes(part.bytes()))
                .transpose()?;
            let allow_change = self.settings.allow_changed_destination;
            let checking = async move {
                inspected
                    .check_resume(stored.as_ref(), state, allow_change)
                    .await
            };
            sink = Some(wait_for(&self.settings.runtime, checking)?);
        }
        let own = sink.as_ref().map(CheckedSink::destination);
        for absent in &destinations {
            self.check_absent(Destination::from_bytes(absent.bytes())?, own)?;
        }
        destinations.extend(own.map(|own| StatePart::new(self.worker, own.to_bytes())));
        self.hooks.destinations.save(u64::MAX, destinations);
        let absent =
            AbsentWorkers::restore(states, self.hooks.resting.clone(), self.is_last_cut.clone())?;
        Ok(Checked { sink, absent })
    }

    /// Only a sink in the same place can publish what an absent worker has left.
    fn check_absent(&self, stored: Destination, own: Option<&Destination>) -> Result<()> {
        if own.is_some_and(|own| own.to_string() == stored.to_string()) {
            return Ok(());
        }
        let checking = async move { stored.check_abandon().await };
        wait_for(&self.settings.runtime, checking)
    }

    fn take_own(&self, parts: &mut Vec<StatePart>) -> Option<StatePart> {
        parts
            .extract_if(.., |part| part.route() == self.worker)
            .last()
    }

    /// Takes the sink back to the checkpoint that it was last checked against, and starts writing.
    pub(crate) fn open(&mut self) -> Result<()> {
        let Checked { sink, absent } = self
            .checked
            .take()
            .expect("a sink is checked as it is added");
        let opening = sink.map(|sink| wait_for(&self.settings.runtime, sink.open()));
        self.producer = opening
            .transpose()
            .map_err(|error| blame(&self.name, error))?;
        let taken_back = absent.take_back(self.producer.as_ref(), &self.settings);
        taken_back.map_err(|error| blame(&self.name, error))?;
        let sink = OpenSink::new(
            self.worker,
            self.producer.clone(),
            self.hooks.state.clone(),
            absent,
        );
        self.writer.borrow_mut().open(sink);
        Ok(())
    }

    pub(crate) fn announce_last_cut(&self, last_watermark: Option<Timestamp>) {
        self.is_last_cut.set(true);
        self.writer.borrow_mut().set_end_watermark(last_watermark);
    }

    /// Says that the input has ended, and every worker has published the last checkpoint.
    pub(crate) fn announce_all_published(&self) {
        self.announce_published(self.writer.borrow().watermark());
    }

    fn announce_published(&self, watermark: Option<Timestamp>) {
        if let (Some(inspected), Some(watermark)) = (&self.inspected, watermark) {
            inspected.peers_have_published(watermark);
        }
    }

    /// Remembers the state that goes to the leader now. The writer may save a later one before the
    /// leader has stored this.
    pub(crate) fn note_shared_state(&mut self) {
        self.shared_state = self.writer.borrow().saved_state();
        self.shared_watermark = self.writer.borrow().watermark();
    }

    pub(crate) fn begin_publishing(&mut self) {
        debug_assert!(
            !self.is_publishing(),
            "a worker's share waits for the last commit"
        );
        self.stored_watermarks.push_back(self.shared_watermark);
        if self.stored_watermarks.len() > CHECKPOINTS_UNTIL_PUBLISHED {
            let published = self.stored_watermarks.pop_front().flatten();
            self.announce_published(published);
        }
        if self.publishes()
            && let Some(producer) = self.producer.clone()
        {
            let state = std::mem::take(&mut self.shared_state);
            self.publishing = Some(async move { producer.publish(&state).await }.boxed());
        }
    }

    pub(crate) fn is_publishing(&self) -> bool {
        self.publishing.is_some()
    }

    pub(crate) fn poll_publishing(&mut self, cx: &mut Context<'_>) -> Result<()> {
        if let Some(publishing) = &mut self.publishing
            && let Poll::Ready(result) = publishing.poll_unpin(cx)
        {
            self.publishing = None;
            result.map_err(|error| blame(&self.name, error))?;
        }
        Ok(())
    }

    pub(crate) fn close(self) -> Result<()> {
        let Some(producer) = self.producer else {
            return Ok(());
        };
        let publishing = self.publishing;
        let closing = async move {
            if let Some(publishing) = publishing {
                publishing.await?;
            }
            producer.close().await
        };
        wait_for(&self.settings.runtime, closing).map_err(|error| blame(&self.name, error))
    }
}

fn inspect(producer: ProducerBuilder, settings: &SinkSettings) -> Result<InspectedSink> {
    if producer.is_transactional() {
        let message = "it is transactional, and timely's workers can't commit as one; \
                       write at least once, or run it in a `Pipeline`";
        return Err(Error::new(ErrorKind::Config, message));
    }
    let runtime = &settings.runtime;
    let producer = producer.runtime(runtime.clone());
    let mut warnings = WarningRate::default();
    loop {
        match wait_for(runtime, producer.clone().inspect()) {
            Err(error) if settings.is_standby && error.kind() == ErrorKind::Locked => {
                if warnings.allows(Instant::now()) {
                    tracing::warn!("this copy has taken over, and waits to start: {error:#}");
                }
                std::thread::sleep(LOCK_RETRY);
            }
            inspected => return inspected,
        }
    }
}

fn blame(name: &str, error: Error) -> Error {
    error.context(format!("the sink {name:?}"))
}
