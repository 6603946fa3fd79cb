//! The step that sends elements to named outputs.

use std::task::{Context, Poll, ready};

use super::{
    Outbox,
    chain::{Operator, Polled, Step, expand},
};
use crate::{Error, Header, Record, Result, record::ERROR_HEADER};

pub(in crate::pipeline) struct Route<F> {
    route: F,
    outbox: Outbox,
}

impl<F> Route<F> {
    pub(in crate::pipeline) fn new(route: F) -> Self {
        let outbox = Outbox::new();
        Self { route, outbox }
    }
}

impl<F: Send> Step for Route<F> {
    fn hand_over(&mut self, outbox: &mut Outbox) {
        outbox.append(&mut self.outbox);
    }
}

impl<T, I, F> Operator<T> for Route<F>
where
    I: IntoIterator,
    F: FnMut(T, &mut Outbox) -> Result<I> + Send,
{
    type Output = I::Item;

    fn poll(
        &mut self,
        upstream: &mut dyn FnMut(&mut Context<'_>) -> Polled<T>,
        cx: &mut Context<'_>,
    ) -> Polled<I::Item> {
        let route = |item, event_time| {
            self.outbox.set_event_time(event_time);
            (self.route)(item, &mut self.outbox)
        };
        let flow = ready!(upstream(cx))?;
        Poll::Ready(flow.try_map(|chunk| expand(chunk, route)))
    }
}

/// `record` with a header that gives `error` and the place where the record was read.
///
/// An error that isn't the record's own fault is given back. Setting records aside for an outage or
/// a revoked permission would empty the whole stream into the dead letters.
pub(in crate::pipeline) fn dead_letter(record: Record, error: Error) -> Result<Record> {
    if !error.kind().is_record_fault() {
        return Err(error);
    }
    let error = match error.split() {
        Some(_) => error,
        None => record.locate(error),
    };
    // A dead letter that is tried again and fails again carries only its latest cause.
    let mut headers = record.headers().to_vec();
    headers.retain(|header| header.key() != ERROR_HEADER);
    headers.push(Header::new(ERROR_HEADER, format!("{error:#}")));
    Ok(record.with_headers(headers))
}
