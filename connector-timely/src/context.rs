//! What a dataflow is built with: outputs, state and a way to fail.

use std::{cell::Cell, collections::BTreeMap, fmt, rc::Rc, task::Context as TaskContext};

use connector_base::{Error, ErrorKind, Record, Result, Timestamp, sink::ProducerBuilder};
use timely::{
    Container,
    dataflow::{ProbeHandle, operators::Probe},
};

use crate::{
    Failure, StateHook, Stream, Time,
    link::{Load, Loaded},
    sink::{SinkHooks, SinkSettings, WorkerSink},
    state::{COMMON, DESTINATION, OPERATOR, States, stored_name},
};

/// Ties one worker's dataflow to its job.
///
/// End every branch in [`write`](Self::write) or [`probe`](Self::probe). Backpressure and
/// checkpoints cover all that comes before those, and nothing else. Every worker must make the
/// same calls in the same order.
pub struct Context {
    sink_settings: SinkSettings,
    /// The restored state that no hook has asked for yet.
    restored: States,
    is_stored: bool,
    hooks: BTreeMap<String, StateHook>,
    sinks: Vec<WorkerSink>,
    outputs: Option<ProbeHandle<Time>>,
    failure: Failure,
    is_last_cut_made: Rc<Cell<bool>>,
    has_restored_watermark: Rc<Cell<bool>>,
}

impl Context {
    pub(crate) fn new(sink_settings: SinkSettings, restored: States, is_stored: bool) -> Self {
        Self {
            sink_settings,
            restored,
            is_stored,
            hooks: BTreeMap::new(),
            sinks: Vec::new(),
            outputs: None,
            failure: Failure::new(),
            is_last_cut_made: Rc::default(),
            has_restored_watermark: Rc::default(),
        }
    }

    /// Ends a branch in a sink. Each worker writes the records that it has, through its own producer.
    ///
    /// A checkpoint completes only when all before it is acknowledged, and a full producer stops
    /// the readers. The sink's state is stored under `name` and the worker's number, so workers
    /// can't share a file. A worker that gets no record may pass `None`.
    ///
    /// A transactional sink is refused, since it takes a single writer.
    pub fn write(
        &mut self,
        name: &str,
        records: Stream<'_, Record>,
        producer: impl Into<Option<ProducerBuilder>>,
    ) -> Result<()> {
        let hooks = SinkHooks {
            state: self.hook_of("sink", name)?.reloadable(),
            destinations: self.hook_of(DESTINATION, name)?.reloadable(),
            resting: self.hook_of("resting", name)?.reloadable(),
        };
        let worker = records.scope().index() as u64;
        let settings = self.sink_settings.clone();
        let producer = producer.into().map(|producer| producer.name(name));
        let mut sink = WorkerSink::inspect(name, worker, producer, hooks, settings)?;
        sink.check()?;
        let written = sink.attach(records, self.failure());
        self.sinks.push(sink);
        self.probe(written);
        Ok(())
    }

    /// Ends a branch whose operators have had their own effects, such as printing.
    ///
    /// After a crash, what followed the last checkpoint passes through them again.
    pub fn probe<C: Container>(&mut self, stream: timely::dataflow::Stream<'_, Time, C>) {
        stream.probe_with(self.outputs.get_or_insert_with(ProbeHandle::new));
    }

    /// The hook for the state of an operator of your own. A restore finds its state by `name`.
    pub fn hook(&mut self, name: &str) -> Result<StateHook> {
        self.hook_of(OPERATOR, name)
    }

    /// A handle by which an operator can fail the job.
    pub fn failure(&self) -> Failure {
        self.failure.clone()
    }

    /// A flag that is set once the run's last checkpoint is cut.
    pub(crate) fn is_last_cut_made(&self) -> Rc<Cell<bool>> {
        self.is_last_cut_made.clone()
    }

    /// A flag that says whether the readers go on from a watermark. After a seek that has reset it,
    /// they don't.
    pub(crate) fn has_restored_watermark(&self) -> Rc<Cell<bool>> {
        self.has_restored_watermark.clone()
    }

    /// Takes in what the readers are restored from, before the operators load their state.
    pub(crate) fn note_load(&self, load: &Load) {
        let has_watermark = load.snapshot.watermark().is_some();
        self.has_restored_watermark.set(has_watermark);
    }

    /// A hook that is restored what all workers have saved, on every worker.
    pub(crate) fn common_hook(&mut self, name: &str) -> Result<StateHook> {
        self.hook_of(COMMON, name)
    }

    fn hook_of(&mut self, kind: &str, name: &str) -> Result<StateHook> {
        let stored_name = stored_name(kind, name);
        if self.hooks.contains_key(&stored_name) {
            let message = format!("two {kind}s are named {name:?}; give each its own name");
            return Err(Error::new(ErrorKind::Config, message));
        }
        let restored = self.restored.remove(&stored_name).unwrap_or_default();
        let hook = StateHook::new(restored, self.is_stored);
        self.hooks.insert(stored_name, hook.clone());
        Ok(hook)
    }

    /// Checks the dataflow that has been built, and describes it to the leader.
    pub(crate) fn seal(&mut self) -> Result<Loaded> {
        if self.outputs.is_none() {
            let message = "the dataflow has no output; end it in the context's `write` or `probe`";
            return Err(Error::new(ErrorKind::Config, message));
        }
        // The leader decides whether state that no hook has asked for may be dropped.
        self.restored.clear();
        let outputs = self.sinks.iter().flat_map(WorkerSink::outputs);
        Ok(Loaded {
            hooks: self.hooks.keys().cloned().collect(),
            outputs: outputs.cloned().collect(),
            publishes: self.sinks.iter().any(WorkerSink::publishes),
        })
    }

    /// Gives the dataflow the state of another checkpoint than the one that it was built from.
    pub(crate) fn reload(&mut self, mut restored: States) -> Result<()> {
        for (name, hook) in &self.hooks {
            let parts = restored.remove(name).unwrap_or_default();
            let replaced = hook.replace_restored(parts);
            replaced.map_err(|error| error.context(format_args!("the state of {name:?}")))?;
        }
        self.sinks.iter_mut().try_for_each(WorkerSink::check)
    }

    /// Takes the sinks back to the checkpoint, now that the location is claimed.
    pub(crate) fn open(&mut self) -> Result<()> {
        self.sinks.iter_mut().try_for_each(WorkerSink::open)
    }

    /// Gives the error of an operator or a sink that has failed.
    pub(crate) fn check(&mut self, cx: &mut TaskContext<'_>) -> Result<()> {
        self.failure.check()?;
        for sink in &mut self.sinks {
            sink.poll_publishing(cx)?;
        }
        Ok(())
    }

    /// The earliest time that may still reach an output on any worker.
    pub(crate) fn output(&self) -> Option<Time> {
        let outputs = self.outputs.as_ref()?;
        outputs.with_frontier(|frontier| Time::meet(frontier.iter()))
    }

    /// Says that the run's last checkpoint is cut. No operator has saved its state for that yet.
    /// The sinks get `last_watermark` after their last records.
    pub(crate) fn announce_last_cut(&self, last_watermark: Option<Timestamp>) {
        self.is_last_cut_made.set(true);
        for sink in &self.sinks {
            sink.announce_last_cut(last_watermark);
        }
    }

    /// This worker's state, once `epoch` has left the dataflow, every hook has saved it, and the
    /// sinks have published the checkpoint before.
    pub(crate) fn take_states_after(&mut self, epoch: u64) -> Option<States> {
        let has_passed = self.output().is_none_or(|time| time.epoch() > epoch);
        let is_saved = self.hooks.values().all(|hook| hook.has_saved(epoch));
        if !has_passed || !is_saved || self.is_publishing() {
            return None;
        }
        self.sinks
            .iter_mut()
            .for_each(WorkerSink::note_shared_state);
        let hooks = self.hooks.iter();
        Some(
            hooks
                .map(|(name, hook)| (name.clone(), hook.take_saved()))
                .collect(),
        )
    }

    /// Tells the sinks that the checkpoint with the states that were last taken is stored.
    pub(crate) fn commit(&mut self) {
        self.sinks.iter_mut().for_each(WorkerSink::begin_publishing);
    }

    pub(crate) fn is_publishing(&self) -> bool {
        self.sinks.iter().any(WorkerSink::is_publishing)
    }

    /// Tells the sinks that the input has ended, and every worker has published the last checkpoint.
    pub(crate) fn announce_all_published(&self) {
        self.sinks
            .iter()
            .for_each(WorkerSink::announce_all_published);
    }

    pub(crate) fn stop_storing(&self) {
        self.hooks.values().for_each(StateHook::stop_storing);
    }

    /// Closes the sinks of a job that has ended well.
    pub(crate) fn close(self) -> Result<()> {
        self.sinks.into_iter().try_for_each(WorkerSink::close)
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("hooks", &self.hooks.keys())
            .finish_non_exhaustive()
    }
}
