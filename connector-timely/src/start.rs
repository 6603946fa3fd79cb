//! One worker's start.
//!
//! The dataflow is built from the checkpoint that seems to be the last, which checks its operators and
//! sinks. Only when every worker has done that does the leader claim the location, so a job with a
//! mistake stops no running copy of itself. If the claim finds another checkpoint, the workers load
//! that in place of the first. Then they open their sinks.
//!
//! An operator of the user's own can't load a second time, and the dataflow can be built only once.
//! So a job that may have such an operator checks only its sources before the claim. So does a
//! standby, which may be shut down while it waits for its first load.

use std::task::Context as TaskContext;

use connector_base::{
    Record, Result, SourceReader, checkpoint::Checkpoints, source::ReaderBuilder,
};
use timely::{dataflow::operators::core::UnorderedInput, worker::Worker};
use tokio::runtime::Handle;

use crate::{
    Context, Stream, Time,
    leader::{Leader, StartingLeader},
    link::{Down, LEADER, Link, Load, NO_OPERATOR, Up},
    member::{Input, Member},
    runtime::{Signal, has_come, wait_for, waker},
    sink::SinkSettings,
    state::States,
};

pub(crate) struct Start {
    sources: ReaderBuilder,
    sink_settings: SinkSettings,
    runtime: Handle,
    is_standby: bool,
    /// Only worker 0 has one.
    leader: Option<StartingLeader>,
}

impl Start {
    pub(crate) fn new(
        worker: &Worker,
        sources: ReaderBuilder,
        checkpoints: Option<Checkpoints>,
        runtime: Handle,
    ) -> Self {
        let mut sources = sources.runtime(runtime.clone());
        if checkpoints
            .as_ref()
            .is_some_and(Checkpoints::allows_dropped_state)
        {
            sources = sources.allow_dropped_state(true);
        }
        if worker.peers() > 1 {
            sources = sources.remote_group(worker.index());
        }
        let sink_settings = SinkSettings::new(runtime.clone(), checkpoints.as_ref());
        let is_standby = checkpoints.as_ref().is_some_and(Checkpoints::is_standby);
        let mut leader = None;
        if worker.index() == LEADER {
            leader = Some(StartingLeader::new(sources.clone(), checkpoints, &runtime));
        }
        Self {
            sources,
            sink_settings,
            runtime,
            is_standby,
            leader,
        }
    }

    /// Steps the worker until it may take its first checkpoint. `limit` is the job's in-flight limit.
    /// It gives `None` if the job is a standby that was shut down while it waited.
    pub(crate) fn run(
        mut self,
        worker: &mut Worker,
        link: &mut Link,
        limit: usize,
        shutdown: &mut Signal,
        build: impl FnOnce(Stream<'_, Record>, &mut Context) -> Result<()>,
    ) -> Result<Option<(Member, Option<Leader>)>> {
        let shutdown = if self.is_standby { shutdown } else { &mut None };
        let Some((load, states)) = self.next_load(worker, link, shutdown)? else {
            return Ok(None);
        };
        let mut context = Context::new(self.sink_settings.clone(), states, load.is_stored);
        context.note_load(&load);
        let mut reader = self.open_reader(load)?;
        let input = worker.dataflow_named::<Time, _, _>("Job", |scope| -> Result<Input> {
            let ((handle, capability), records) = scope.new_unordered_input();
            build(records, &mut context)?;
            Ok(Input { handle, capability })
        })?;
        link.tell_leader(Up::Loaded(context.seal()?));

        while let Some((load, states)) = self.next_load(worker, link, &mut None)? {
            tracing::debug!("the claim found another checkpoint, so this worker loads again");
            drop(reader);
            context.note_load(&load);
            reader = self.open_reader(load)?;
            context.reload(states)?;
            link.tell_leader(Up::Loaded(context.seal()?));
        }
        context.open()?;
        let leader = self.leader.map(|leader| leader.finish(link.peers()));
        Ok(Some((Member::new(reader, context, input, limit), leader)))
    }

    /// Waits for the leader's word: something to load, or `None` if no more is to be loaded.
    fn next_load(
        &mut self,
        worker: &mut Worker,
        link: &mut Link,
        shutdown: &mut Signal,
    ) -> Result<Option<(Load, States)>> {
        let waker = waker(worker, &NO_OPERATOR);
        let cx = &mut TaskContext::from_waker(&waker);
        loop {
            link.receive()?;
            if has_come(shutdown, cx, &self.runtime) {
                link.tell_leader(Up::ShutDown);
            }
            if let Some(leader) = &mut self.leader {
                leader.step(cx, link)?;
            }
            match link.next_down() {
                Some((Down::Load(load), states)) => return Ok(Some((load, states))),
                Some((Down::Open | Down::Stop, _)) => return Ok(None),
                Some((other, _)) => {
                    unreachable!("the leader sent {other:?} before the start ended")
                }
                None => {
                    worker.step_or_park(None);
                }
            }
        }
    }

    fn open_reader(&mut self, load: Load) -> Result<SourceReader> {
        if let Some(reader) = self.leader.as_mut().and_then(StartingLeader::take_reader) {
            return Ok(reader);
        }
        let mut sources = self.sources.clone().restore(load.snapshot);
        if let Some(id) = load.job_id {
            sources = sources.job_id(id);
        }
        wait_for(&self.runtime, sources.open_assigned())
    }
}
