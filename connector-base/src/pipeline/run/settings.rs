//! All that a pipeline tells its job, apart from the steps.

use std::time::Duration;

use futures::future::BoxFuture;

use super::{Progress, Refused, observers::Observers, state::ControlState};
use crate::{
    Error, ErrorKind, Mailbox, Result, Sharing, SourceReader, Watermarks,
    checkpoint::Checkpoints,
    decode::AnyDecoder,
    sink::ProducerBuilder,
    source::{AnySource, ReaderBuilder},
};

pub(in crate::pipeline) type OnProgress = Box<dyn FnMut(&Progress) + Send>;
pub(in crate::pipeline) type ChangeProducer =
    Box<dyn FnOnce(ProducerBuilder) -> ProducerBuilder + Send>;

/// The builder fills this in, and the job takes it apart.
pub(in crate::pipeline) struct Settings {
    pub(in crate::pipeline) sources: Vec<NamedSource>,
    pub(in crate::pipeline) decoder: Option<AnyDecoder>,
    pub(in crate::pipeline) reader: ReaderBuilder,
    /// The changes to the main output's producer, whose sink is given last.
    pub(in crate::pipeline) producer: Vec<ChangeProducer>,
    pub(in crate::pipeline) outputs: Vec<NamedOutput>,
    /// The names of the outputs that steps are known to send to.
    pub(in crate::pipeline) needed_outputs: Vec<String>,
    pub(in crate::pipeline) refused: Option<Refused>,
    pub(in crate::pipeline) checkpoints: Option<Checkpoints>,
    pub(in crate::pipeline) sharing: Option<Sharing>,
    pub(in crate::pipeline) shutdown: Vec<BoxFuture<'static, ()>>,
    pub(in crate::pipeline) rate: Option<u64>,
    pub(in crate::pipeline) on_progress: Option<(Duration, OnProgress)>,
    pub(in crate::pipeline) observers: Observers,
    pub(super) mailbox: Mailbox<ControlState>,
    /// The first setting that was wrong.
    pub(in crate::pipeline) mistake: Option<Error>,
}

#[derive(Debug)]
pub(in crate::pipeline) struct NamedSource {
    pub(in crate::pipeline) name: String,
    pub(in crate::pipeline) source: AnySource,
    pub(in crate::pipeline) watermarks: Watermarks,
}

#[derive(Debug)]
pub(in crate::pipeline) struct NamedOutput {
    pub(in crate::pipeline) name: String,
    pub(in crate::pipeline) producer: ProducerBuilder,
}

impl Settings {
    pub(in crate::pipeline) fn new() -> Self {
        Self {
            sources: Vec::new(),
            decoder: None,
            reader: SourceReader::builder(),
            producer: Vec::new(),
            outputs: Vec::new(),
            needed_outputs: Vec::new(),
            refused: None,
            checkpoints: None,
            sharing: None,
            shutdown: Vec::new(),
            rate: None,
            on_progress: None,
            observers: Observers::default(),
            mailbox: Mailbox::new(),
            mistake: None,
        }
    }

    /// Reports what is wrong before anything is opened.
    pub(super) fn check(&self) -> Result<()> {
        if let Some(mistake) = &self.mistake {
            return Err(mistake.clone());
        }
        for needed in &self.needed_outputs {
            if !self.outputs.iter().any(|output| output.name == *needed) {
                return Err(unknown_output(needed));
            }
        }
        Ok(())
    }
}

pub(super) fn unknown_output(name: &str) -> Error {
    let message = format!(
        "records are sent to the output {name:?}, which the pipeline doesn't have: add it with \
         `output`"
    );
    Error::new(ErrorKind::Config, message)
}
