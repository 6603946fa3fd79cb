//! Where a keyed step's elements and records go.

use connector_base::{Error, ErrorKind, Record, Result, Timestamp, state::KeyedOutput};
use timely::{
    container::CapacityContainerBuilder,
    dataflow::{
        channels::pushers::Output,
        operators::{Capability, generic::OutputBuilder},
    },
};

use super::Timed;
use crate::{Time, epochs::hold};

/// What the user's code has emitted since the last send.
pub(super) struct Emitted<D> {
    pub(super) elements: Vec<D>,
    /// Records for named outputs, with the outputs' names.
    diverted: Vec<(String, Record)>,
}

impl<D> Emitted<D> {
    pub(super) fn new() -> Self {
        Self {
            elements: Vec::new(),
            diverted: Vec::new(),
        }
    }
}

impl<O> KeyedOutput<O> for Emitted<Timed<O>> {
    fn emit(&mut self, element: O, timestamp: Option<Timestamp>) {
        self.elements.push((element, timestamp));
    }

    fn emit_to(&mut self, output: &str, record: Record) {
        self.diverted.push((output.to_owned(), record));
    }
}

/// One output of the timely operator.
pub(super) struct Port<D: 'static> {
    output: OutputBuilder<Time, CapacityContainerBuilder<Vec<D>>>,
    capability: Option<Capability<Time>>,
}

impl<D: 'static> Port<D> {
    pub(super) fn new(output: Output<Time, Vec<D>>, capability: Capability<Time>) -> Self {
        Self {
            output: OutputBuilder::from(output),
            capability: Some(capability),
        }
    }

    /// Sends all of `data`, and leaves it empty.
    fn send(&mut self, data: &mut Vec<D>) {
        if data.is_empty() {
            return;
        }
        let capability = self.capability.as_ref();
        let capability = capability.expect("a step emits nothing once it has let go of its time");
        let mut output = self.output.activate();
        output.session(capability).give_container(data);
        // Timely may hand back a buffer with old contents.
        data.clear();
    }
}

/// The main output and the named ones, which all stand at one time.
pub(super) struct Outputs<D: 'static> {
    main: Port<D>,
    named: Vec<(String, Port<Record>)>,
}

impl<D: 'static> Outputs<D> {
    pub(super) fn new(main: Port<D>, named: Vec<(String, Port<Record>)>) -> Self {
        Self { main, named }
    }

    /// Sends all that was emitted, at the time that is held.
    pub(super) fn send(&mut self, emitted: &mut Emitted<D>) -> Result<()> {
        self.main.send(&mut emitted.elements);
        for (name, port) in &mut self.named {
            let own = emitted
                .diverted
                .extract_if(.., |(output, _)| output == name);
            port.send(&mut own.map(|(_, record)| record).collect());
        }
        if let Some((output, _)) = emitted.diverted.first() {
            return Err(unknown_output(output));
        }
        Ok(())
    }

    /// Moves on to `time`, or closes the outputs if there is none.
    pub(super) fn hold(&mut self, time: Option<Time>) {
        hold(&mut self.main.capability, time);
        for (_, port) in &mut self.named {
            hold(&mut port.capability, time);
        }
    }
}

pub(super) fn unknown_output(output: &str) -> Error {
    let message =
        format!("it has no output named {output:?}: add one with `output` after `key_by`");
    Error::new(ErrorKind::Config, message)
}
