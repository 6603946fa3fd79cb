//! What a step is, and how steps are linked.

use std::{
    task::{Context, Poll, ready},
    time::Duration,
};

use async_trait::async_trait;

use super::{Input, Outbox};
use crate::{
    Event, Record, Result, Timestamp,
    checkpoint::{PendingCheckpoint, RestoredCheckpoint},
    state::AnyBackend,
};

/// What passes from step to step.
pub(in crate::pipeline) enum Element<T> {
    /// A user's element and its event time.
    Item(T, Option<Timestamp>),
    Watermark(Timestamp),
}

/// What a stage gives. The last two are given for as long as they hold.
pub(in crate::pipeline) enum Flow<C> {
    /// Work was done, and there may be more. The chunk may be empty.
    Chunk(C),
    /// The input is shut, and all that it handed out has left this stage.
    Drained,
    /// The input has ended, and all that it handed out has left this stage.
    End,
}

impl<C> Flow<C> {
    pub(super) fn map<D>(self, convert: impl FnOnce(C) -> D) -> Flow<D> {
        match self {
            Self::Chunk(chunk) => Flow::Chunk(convert(chunk)),
            Self::Drained => Flow::Drained,
            Self::End => Flow::End,
        }
    }

    pub(super) fn try_map<D>(self, convert: impl FnOnce(C) -> Result<D>) -> Result<Flow<D>> {
        Ok(match self {
            Self::Chunk(chunk) => Flow::Chunk(convert(chunk)?),
            Self::Drained => Flow::Drained,
            Self::End => Flow::End,
        })
    }
}

pub(in crate::pipeline) type Polled<T> = Poll<Result<Flow<Vec<Element<T>>>>>;

/// The part of a step that doesn't depend on the type of its elements.
#[async_trait]
pub(in crate::pipeline) trait Step: Send {
    /// The kind of its state and the user's name for it, if it has any.
    fn state(&self) -> Option<(&'static str, &str)> {
        None
    }

    /// Forgets all work in progress, and loads its state.
    async fn start(&mut self, _restore: Restore<'_>) -> Result<()> {
        Ok(())
    }

    /// Adds its state to a checkpoint. It is called only while the step is drained.
    fn snapshot(&mut self, _pending: &mut PendingCheckpoint) -> Result<()> {
        Ok(())
    }

    /// For how long it has been waiting for the user's code to finish one element.
    fn waited(&self) -> Duration {
        Duration::ZERO
    }

    /// Moves what its last poll gave for named outputs to the job's `outbox`.
    fn hand_over(&mut self, _outbox: &mut Outbox) {}
}

/// What a step loads its state from.
#[derive(Clone, Copy)]
pub(in crate::pipeline) struct Restore<'a> {
    pub(in crate::pipeline) backend: Option<&'a AnyBackend>,
    pub(in crate::pipeline) checkpoint: Option<&'a RestoredCheckpoint>,
}

/// The name in a checkpoint of the state of this kind that belongs to `owner`.
pub(super) fn state_name(kind: &str, owner: &str) -> String {
    format!("{kind}:{owner}")
}

/// A step that takes elements of type `T`.
pub(in crate::pipeline) trait Operator<T>: Step {
    type Output;

    /// Does a bounded amount of work, and calls `upstream` at most once. If that gives a chunk, so
    /// does this, so that the job empties the outbox before any step runs again.
    fn poll(
        &mut self,
        upstream: &mut dyn FnMut(&mut Context<'_>) -> Polled<T>,
        cx: &mut Context<'_>,
    ) -> Polled<Self::Output>;
}

/// The input with all steps up to some point.
pub(in crate::pipeline) trait Stage<T>: Send {
    fn poll(&mut self, input: &mut Input, outbox: &mut Outbox, cx: &mut Context<'_>) -> Polled<T>;

    fn steps(&mut self) -> Vec<&mut dyn Step>;
}

/// The stage before the first step, which turns the reader's batches into chunks.
pub(in crate::pipeline) struct Head;

impl Stage<Record> for Head {
    fn poll(&mut self, input: &mut Input, _: &mut Outbox, cx: &mut Context<'_>) -> Polled<Record> {
        let flow = ready!(input.poll(cx))?.map(|batch| {
            let events = batch.into_iter();
            let mut elements = Vec::with_capacity(events.len());
            elements.extend(events.filter_map(|event| match event {
                Event::Record(record) => {
                    let time = record.timestamp();
                    Some(Element::Item(record, time))
                }
                Event::Watermark(time) => Some(Element::Watermark(time)),
                _ => None,
            }));
            elements
        });
        Poll::Ready(Ok(flow))
    }

    fn steps(&mut self) -> Vec<&mut dyn Step> {
        Vec::new()
    }
}

/// A stage with one more step.
pub(in crate::pipeline) struct Link<T, O> {
    upstream: Box<dyn Stage<T>>,
    operator: O,
}

impl<T, O> Link<T, O> {
    pub(in crate::pipeline) fn new(upstream: Box<dyn Stage<T>>, operator: O) -> Self {
        Self { upstream, operator }
    }
}

impl<T, O: Operator<T>> Stage<O::Output> for Link<T, O> {
    fn poll(
        &mut self,
        input: &mut Input,
        outbox: &mut Outbox,
        cx: &mut Context<'_>,
    ) -> Polled<O::Output> {
        let Self { upstream, operator } = self;
        let polled = operator.poll(&mut |cx| upstream.poll(input, outbox, cx), cx);
        // This is done after an error too, so that no step carries a record across a restore.
        operator.hand_over(outbox);
        polled
    }

    fn steps(&mut self) -> Vec<&mut dyn Step> {
        let mut steps = self.upstream.steps();
        steps.push(&mut self.operator);
        steps
    }
}

/// Replaces each item by those that `replace` gives for it and its event time, which they take.
pub(super) fn expand<T, I: IntoIterator>(
    chunk: Vec<Element<T>>,
    mut replace: impl FnMut(T, Option<Timestamp>) -> Result<I>,
) -> Result<Vec<Element<I::Item>>> {
    let mut output = Vec::with_capacity(chunk.len());
    for element in chunk {
        match element {
            Element::Item(item, time) => {
                let items = replace(item, time)?.into_iter();
                output.extend(items.map(|item| Element::Item(item, time)));
            }
            Element::Watermark(time) => output.push(Element::Watermark(time)),
        }
    }
    Ok(output)
}

/// The record for an element that leaves the steps. One with no timestamp gets its event time.
#[inline]
pub(super) fn into_record(item: impl Into<Record>, event_time: Option<Timestamp>) -> Record {
    let record: Record = item.into();
    let time = record.timestamp().or(event_time);
    record.with_timestamp(time)
}
