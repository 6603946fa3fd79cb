//! The stage before the first step of a pipeline that has a decoder.

use std::task::{Context, Poll, ready};

use super::{
    Input, Outbox,
    chain::{Element, Polled, Stage, Step},
};
use crate::{Batch, Event};

/// Turns the reader's batches into chunks of the values that the reader has decoded.
pub(in crate::pipeline) struct DecodedHead;

impl Step for DecodedHead {}

impl<T: 'static> Stage<T> for DecodedHead {
    fn poll(&mut self, input: &mut Input, _: &mut Outbox, cx: &mut Context<'_>) -> Polled<T> {
        let flow = ready!(input.poll(cx))?;
        Poll::Ready(Ok(flow.map(elements)))
    }

    /// It counts as a step, since the reader's own records must not go on to the sink.
    fn steps(&mut self) -> Vec<&mut dyn Step> {
        vec![self as &mut dyn Step]
    }
}

fn elements<T: 'static>(mut batch: Batch) -> Vec<Element<T>> {
    let mut values = batch.take_values().into_list::<T>().into_iter();
    debug_assert_eq!(
        values.len(),
        batch.records().len(),
        "each record has its value"
    );
    let events = batch.into_iter();
    let mut elements = Vec::with_capacity(events.len());
    elements.extend(events.filter_map(|event| match event {
        Event::Record(record) => Some(Element::Item(values.next()?, record.timestamp())),
        Event::Watermark(time) => Some(Element::Watermark(time)),
        Event::Idle => None,
    }));
    elements
}
