//! One worker's share of a keyed step, as a timely operator.

use std::{cell::Cell, mem, rc::Rc, time::Duration};

use connector_base::{
    Record, Result, Timestamp,
    state::{KeyGroups, KeyedEngine, KeyedSettings},
};
use timely::dataflow::{
    Scope, channels::pact::Exchange, operators::generic::builder_rc::OperatorBuilder,
};

use super::{
    alarm::Alarm,
    front::Front,
    handover::Handover,
    outputs::{Emitted, Outputs, Port},
    parts,
};
use crate::{
    Context, StateHook, StatePart, Stream, Time, epochs::Epochs, state::changed_during_start,
};

/// Windows that were closed further ahead of the clock than this were closed by a wrong time. A reader
/// discards such a watermark too, under its default future limit.
const FUTURE_LIMIT: Duration = Duration::from_secs(24 * 60 * 60);

/// What the program says of a step.
pub(super) struct Settings<'a> {
    pub(super) name: &'a str,
    pub(super) keyed: KeyedSettings,
    /// The names of its outputs beside the main one.
    pub(super) outputs: Vec<String>,
}

/// The streams that leave a step. The named ones are in the order of its settings.
pub(super) struct Streams<'scope, D> {
    pub(super) main: Stream<'scope, D>,
    pub(super) named: Vec<Stream<'scope, Record>>,
}

/// Adds a step to the dataflow. `group_of` gives an element's key group, and has a buffer to use.
pub(super) fn build<'scope, F: Front>(
    context: &mut Context,
    settings: Settings<'_>,
    stream: Stream<'scope, F::Input>,
    group_of: impl Fn(&F::Input, KeyGroups, &mut Vec<u8>) -> Result<u16> + 'static,
    front: F,
) -> Result<Streams<'scope, F::Output>> {
    let scope = stream.scope();
    let what = format!("the operator {:?}", settings.name);
    let mut step = Step::new(context, &settings, scope, front)?;
    step.load().map_err(|error| error.context(&what))?;
    let count = step.groups.get().count();
    if scope.index() == 0 && scope.peers() > usize::from(count) {
        tracing::warn!("{what} has {count} key groups, so only that many workers get keys");
    }

    let groups = step.groups.clone();
    let mut buffer = Vec::new();
    let by_group = Exchange::new(move |element: &F::Input| {
        // A key that can't be encoded goes to worker 0, and fails the job there.
        u64::from(group_of(element, groups.get(), &mut buffer).unwrap_or(0))
    });
    let (handover, migrated) = Handover::new(scope);
    step.handover = Some(handover);
    let mut operator = OperatorBuilder::new(settings.name.to_owned(), scope);
    let mut elements = operator.new_input(stream, by_group);
    let mut migrated = operator.new_input(migrated, Exchange::new(StatePart::route));
    let (main_output, main) = operator.new_output();
    let new_outputs = settings.outputs.iter().map(|_| operator.new_output());
    let (named_outputs, named): (Vec<_>, Vec<_>) = new_outputs.unzip();

    let failure = context.failure();
    let mut alarm = Alarm::new(scope.activator_for(operator.operator_info().address));
    operator.build(move |mut capabilities| {
        let main = Port::new(main_output, capabilities.remove(0));
        let ports = named_outputs.into_iter().zip(capabilities);
        let ports = ports.map(|(output, capability)| Port::new(output, capability));
        let mut outputs = Outputs::new(main, settings.outputs.into_iter().zip(ports).collect());
        let mut step = Some(step);
        move |frontiers| {
            let Some(running) = &mut step else {
                elements.for_each(|_, _| {});
                migrated.for_each(|_, _| {});
                return;
            };
            elements.for_each(|time, data| {
                running.receive(Time::meet(time.stamp().iter()), mem::take(data));
            });
            migrated.for_each(|_, parts| running.incoming.append(parts));
            let frontier = Time::meet(frontiers[0].frontier().iter());
            let is_handed_over = frontiers[1].is_empty();
            if let Err(error) = running.work(frontier, is_handed_over, &mut outputs) {
                // The outputs keep their time, so nothing downstream takes the failure for progress.
                failure.report(error.context(&what));
                step = None;
            } else if let Some(time) = running.next_clock_time() {
                alarm.ring_by(time);
            }
        }
    });
    Ok(Streams { main, named })
}

struct Step<F: Front> {
    name: String,
    front: F,
    engine: KeyedEngine<F::Key>,
    settings: KeyedSettings,
    worker: usize,
    workers: usize,
    /// No checkpoint would cover what the clock's timers emit after that, so they wait for the next run.
    is_last_cut_made: Rc<Cell<bool>>,
    has_restored_watermark: Rc<Cell<bool>>,
    /// The step has begun to work, and the last cut is still to come.
    is_clock_running: bool,
    /// The groups that are in use. The exchange before the step routes by them too.
    groups: Rc<Cell<KeyGroups>>,
    /// Stores this worker's key groups.
    hook: StateHook,
    /// Stores the engine's header. Every worker is restored it, since one that gets no group must
    /// still know how many there are.
    header_hook: StateHook,
    /// `None` once this worker has sent its migrated parts.
    handover: Option<Handover>,
    /// The parts that this worker has migrated, and not yet sent.
    outgoing: Vec<StatePart>,
    /// The migrated parts that belong here, until all have come.
    incoming: Vec<StatePart>,
    epochs: Epochs<F::Input>,
    /// The input of the present epoch that is still to be processed.
    ready: Vec<Vec<F::Input>>,
    emitted: Emitted<F::Output>,
}

impl<F: Front> Step<F> {
    fn new(
        context: &mut Context,
        settings: &Settings<'_>,
        scope: Scope<'_, Time>,
        front: F,
    ) -> Result<Self> {
        Ok(Self {
            name: settings.name.to_owned(),
            front,
            engine: KeyedEngine::new(settings.name, KeyGroups::default()),
            settings: settings.keyed,
            worker: scope.index(),
            workers: scope.peers(),
            is_last_cut_made: context.is_last_cut_made(),
            has_restored_watermark: context.has_restored_watermark(),
            is_clock_running: false,
            groups: Rc::default(),
            hook: context.hook(settings.name)?.reloadable(),
            header_hook: context.common_hook(settings.name)?.reloadable(),
            handover: None,
            outgoing: Vec::new(),
            incoming: Vec::new(),
            epochs: Epochs::new(),
            ready: Vec::new(),
            emitted: Emitted::new(),
        })
    }

    /// Replaces all state by what the hooks have been restored.
    fn load(&mut self) -> Result<()> {
        // Each worker that had state has stored a header, and they agree on the groups.
        let headers = self.header_hook.take_restored();
        let header = headers.first().map(|part| &part.bytes()[..]);
        let groups = KeyGroups::choose(self.settings.groups()?, header)?;
        self.groups.set(groups);
        let mut parts = self.hook.take_restored();
        tracing::debug!(
            step = self.name,
            key_groups = groups.count(),
            restored_parts = parts.len(),
            "a keyed step starts"
        );
        self.outgoing.clear();
        // Only version 1 has parts with no header.
        if header.is_none() && !parts.is_empty() {
            self.outgoing = F::migrate(&self.name, &mem::take(&mut parts), groups)?;
        }
        self.restore(&headers, parts)
    }

    fn restore(&mut self, headers: &[StatePart], parts: Vec<StatePart>) -> Result<()> {
        self.engine = KeyedEngine::new(&self.name, self.groups.get());
        self.settings.apply(&mut self.engine)?;
        self.front.start(&mut self.engine)?;
        for header in headers {
            self.engine.restore_header(header.bytes())?;
        }
        let limit = Timestamp::now() + FUTURE_LIMIT;
        let limit = self.has_restored_watermark.get().then_some(limit);
        self.engine.reopen_if_closed_after(limit);
        for part in parts {
            parts::restore(&mut self.engine, &part)?;
        }
        self.front.take_state(&mut self.engine)
    }

    fn receive(&mut self, time: Option<Time>, elements: Vec<F::Input>) {
        if let Some(elements) = self.epochs.admit(time, elements) {
            self.ready.push(elements);
        }
    }

    /// Does all that the input's `frontier` allows.
    fn work(
        &mut self,
        frontier: Option<Time>,
        is_handed_over: bool,
        outputs: &mut Outputs<F::Output>,
    ) -> Result<()> {
        // The claim has found another checkpoint than the one that the dataflow was built from.
        if self.hook.has_restored() {
            if self.handover.is_none() {
                return Err(changed_during_start());
            }
            self.load()?;
        }
        if !is_handed_over {
            self.hand_over(frontier);
            return Ok(());
        }
        debug_assert!(self.handover.is_none());
        if !self.incoming.is_empty() {
            let parts = mem::take(&mut self.incoming);
            self.restore(&[], parts)?;
        }
        self.is_clock_running = !self.is_last_cut_made.get();
        if self.is_clock_running {
            self.engine.advance_clock(Timestamp::now());
        }
        loop {
            for input in self.ready.drain(..) {
                self.front
                    .on_input(input, &mut self.engine, &mut self.emitted)?;
            }
            let earliest = self.epochs.earliest(frontier);
            self.fire(earliest)?;
            outputs.send(&mut self.emitted)?;
            let held = earliest.map(|time| time.behind(self.engine.delay()));
            let Some(epoch) = self.epochs.ended(frontier) else {
                outputs.hold(held);
                return Ok(());
            };
            self.save(epoch)?;
            outputs.hold(held);
            self.ready = self.epochs.advance(epoch);
        }
    }

    /// When the step must next run for the clock's sake, if it must.
    fn next_clock_time(&self) -> Option<Timestamp> {
        if !self.is_clock_running {
            return None;
        }
        self.engine.next_clock_time()
    }

    /// Sends the migrated parts when the job cuts its first checkpoint. By then it is settled what
    /// the job restores, and no record has been read. That checkpoint waits for the parts to arrive.
    fn hand_over(&mut self, frontier: Option<Time>) {
        if self.epochs.ended(frontier).is_some()
            && let Some(handover) = self.handover.take()
        {
            handover.send(mem::take(&mut self.outgoing));
        }
    }

    /// Fires the timers that are due now that no input can come before `earliest`.
    fn fire(&mut self, earliest: Option<Time>) -> Result<()> {
        match earliest {
            Some(time) if !time.is_end_of_input() => {
                if let Some(watermark) = time.watermark() {
                    self.engine.advance(watermark);
                }
                self.front.fire_due(&mut self.engine, &mut self.emitted)
            }
            _ => self.front.fire_last(&mut self.engine, &mut self.emitted),
        }
    }

    fn save(&mut self, epoch: u64) -> Result<()> {
        let mut parts = Vec::new();
        if self.hook.is_stored() {
            parts = parts::encode(&mut self.engine, |engine, groups| {
                self.front.write_state(engine, groups)
            })?;
        }
        // A step with no state stores nothing, so it can be taken out of the job freely.
        let mut headers = Vec::new();
        if !parts.is_empty() || (self.hook.is_stored() && self.engine.has_closed_results()) {
            let is_own = |group| usize::from(group) % self.workers == self.worker;
            headers.push(StatePart::new(0, self.engine.header(is_own)?));
        }
        self.hook.save(epoch, parts);
        self.header_hook.save(epoch, headers);
        Ok(())
    }
}
