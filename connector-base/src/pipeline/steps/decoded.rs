//! The stage before the first step of a pipeline that has a decoder.

use std::task::{Context, Poll, ready};

use super::{
    Input, Outbox,
    chain::{Element, Polled, Stage, Step},
};
use crate::{Batch, Record};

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
    // The records are only looked at, which costs less than moving each out of the batch.
    let mut add_items = |records: &[Record], elements: &mut Vec<Element<T>>| {
        let pairs = records.iter().zip(&mut values);
        elements.extend(pairs.map(|(record, value)| Element::Item(value, record.timestamp())));
    };
    let records = batch.records();
    let mut elements = Vec::with_capacity(records.len() + batch.watermarks().len());
    let mut start = 0;
    for &(end, watermark) in batch.watermarks() {
        add_items(&records[start..end], &mut elements);
        elements.push(Element::Watermark(watermark));
        start = end;
    }
    add_items(&records[start..], &mut elements);
    elements
}
