//! The step that waits for a future for each element.

use std::{
    collections::VecDeque,
    panic::AssertUnwindSafe,
    task::{Context, Poll},
    time::{Duration, Instant},
    vec,
};

use async_trait::async_trait;
use futures::FutureExt;

use super::{
    chain::{Element, Flow, Operator, Polled, Restore, Step},
    memory::leave_fetch,
};
use crate::{
    Error, Result,
    runtime::task::{self, Task},
};

pub(in crate::pipeline) struct Async<T, U, F> {
    f: F,
    concurrency: usize,
    /// The rest of the last chunk, for which no future has been started.
    waiting: vec::IntoIter<Element<T>>,
    /// The futures and the watermarks between them, in order. No two watermarks are adjacent, so
    /// the concurrency bounds its length.
    running: VecDeque<Element<Task<U>>>,
    /// How many of `running` are futures.
    tasks: usize,
    /// When the first of them was first found unfinished.
    waiting_since: Option<Instant>,
}

impl<T, U, F> Async<T, U, F> {
    pub(in crate::pipeline) fn new(concurrency: usize, f: F) -> Self {
        Self {
            f,
            concurrency,
            waiting: Vec::new().into_iter(),
            running: VecDeque::new(),
            tasks: 0,
            waiting_since: None,
        }
    }
}

#[async_trait]
impl<T: Send, U: Send + 'static, F: Send> Step for Async<T, U, F> {
    async fn start(&mut self, _: Restore<'_>) -> Result<()> {
        self.waiting = Vec::new().into_iter();
        self.running.clear();
        self.tasks = 0;
        self.waiting_since = None;
        Ok(())
    }

    fn waited(&self) -> Duration {
        match (self.running.front(), self.waiting_since) {
            // A future that has finished waits for a later step, or for the sink.
            (Some(Element::Item(task, _)), Some(since)) if !task.is_finished() => since.elapsed(),
            _ => Duration::ZERO,
        }
    }
}

impl<T, U, F, W> Async<T, U, F>
where
    T: 'static,
    U: Send + 'static,
    F: FnMut(T) -> W,
    W: Future<Output = Result<U>> + Send + 'static,
{
    fn take_finished(&mut self, cx: &mut Context<'_>) -> Result<Vec<Element<U>>> {
        let mut output = Vec::new();
        while let Some(first) = self.running.front_mut() {
            output.push(match first {
                Element::Watermark(time) => Element::Watermark(*time),
                Element::Item(task, time) => {
                    let Poll::Ready(item) = task.poll_unpin(cx)? else {
                        self.waiting_since.get_or_insert_with(Instant::now);
                        break;
                    };
                    self.waiting_since = None;
                    self.tasks -= 1;
                    Element::Item(item, *time)
                }
            });
            self.running.pop_front();
        }
        Ok(output)
    }

    /// Starts futures while there is room, and says whether any element stopped waiting.
    fn begin(&mut self) -> Result<bool> {
        let runtime = task::runtime(None)?;
        let before = self.waiting.len();
        while self.tasks < self.concurrency
            && let Some(element) = self.waiting.next()
        {
            match (element, self.running.back_mut()) {
                (Element::Watermark(time), Some(Element::Watermark(last))) => *last = time,
                (Element::Watermark(time), _) => self.running.push_back(Element::Watermark(time)),
                (Element::Item(mut item, time), _) => {
                    leave_fetch(&mut item);
                    let work = AssertUnwindSafe((self.f)(item)).catch_unwind();
                    let work = work.map(|ended| {
                        ended.unwrap_or_else(|panic| {
                            Err(Error::from_panic("an async step", &*panic))
                        })
                    });
                    let task = Task::spawn(&runtime, work);
                    self.running.push_back(Element::Item(task, time));
                    self.tasks += 1;
                }
            }
        }
        debug_assert!(
            self.running.len() <= 2 * self.tasks + 1,
            "watermarks are merged"
        );
        Ok(self.waiting.len() < before)
    }
}

impl<T, U, F, W> Operator<T> for Async<T, U, F>
where
    T: Send + 'static,
    U: Send + 'static,
    F: FnMut(T) -> W + Send,
    W: Future<Output = Result<U>> + Send + 'static,
{
    type Output = U;

    fn poll(
        &mut self,
        upstream: &mut dyn FnMut(&mut Context<'_>) -> Polled<T>,
        cx: &mut Context<'_>,
    ) -> Polled<U> {
        let output = self.take_finished(cx)?;
        let mut has_moved = !output.is_empty();
        if self.waiting.len() == 0 && self.tasks < self.concurrency {
            // This step is drained only once every future has ended and its output has left.
            let is_empty = !has_moved && self.running.is_empty();
            match upstream(cx)? {
                Poll::Ready(Flow::Chunk(chunk)) => {
                    self.waiting = chunk.into_iter();
                    has_moved = true;
                }
                Poll::Ready(flow) if is_empty => return Poll::Ready(Ok(flow.map(|_| output))),
                _ => {}
            }
        }
        if self.begin()? || has_moved {
            return Poll::Ready(Ok(Flow::Chunk(output)));
        }
        Poll::Pending
    }
}
