//! Reading a [`MemoryStream`].

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use connector_base::source::{
    CursorReader, Discovery, Fetch, FetchStatus, Member, Source, SourceClient, SourceContext,
    Split, SplitCursor, SplitOwner, SplitReader,
};
use connector_base::{Error, ErrorKind, Result, Start, Stop, Timestamp};

use super::{MemoryStream, Stored, group::Owner};

/// The source of a [`MemoryStream`]. A position is the number of records read from a split.
#[derive(Clone, Debug)]
pub struct MemorySource {
    stream: MemoryStream,
    start: Start,
    stop: Option<Stop>,
}

impl MemorySource {
    pub(super) fn new(stream: MemoryStream) -> Self {
        Self {
            stream,
            start: Start::Earliest,
            stop: None,
        }
    }

    /// Where to start when there is no checkpoint. A time is compared with when records were appended.
    #[must_use]
    pub fn start(mut self, start: Start) -> Self {
        self.start = start;
        self
    }

    /// Where to end. A time still to come ends the read at the latest record.
    #[must_use]
    pub fn stop(mut self, stop: impl Into<Option<Stop>>) -> Self {
        self.stop = stop.into();
        self
    }
}

#[async_trait]
impl Source for MemorySource {
    /// The split's number.
    type Details = usize;
    type Position = usize;

    fn kind(&self) -> &'static str {
        "memory"
    }

    fn stop(&self) -> Option<Stop> {
        self.stop
    }

    fn discovery_interval(&self) -> Option<Duration> {
        Some(Duration::from_millis(100))
    }

    async fn connect(
        self: Arc<Self>,
        context: SourceContext,
    ) -> Result<Box<dyn SourceClient<Self>>> {
        Ok(Box::new(Client {
            source: self,
            context,
        }))
    }
}

struct Client {
    source: Arc<MemorySource>,
    context: SourceContext,
}

#[async_trait]
impl SourceClient<MemorySource> for Client {
    async fn discover(&self, discovery: &mut Discovery<MemorySource>) -> Result<()> {
        let MemorySource {
            stream,
            start,
            stop,
        } = &*self.source;
        if let Some(identity) = &stream.identity {
            self.context.check_not_output(identity)?;
        }
        for (number, records) in stream.splits.borrow().iter().enumerate() {
            let position = match start {
                Start::Latest if discovery.is_first() => records.len(),
                Start::At(time) if discovery.is_first() => first_at(records, *time),
                _ => 0,
            };
            let bound = stop.map(|stop| match stop {
                Stop::At(time) => first_at(records, time),
                _ => records.len(),
            });
            discovery.add(Split::new(number.to_string(), number, position).with_bound(bound));
        }
        Ok(())
    }

    async fn owner(&self, member: Member) -> Result<Box<dyn SplitOwner<MemorySource>>> {
        Ok(Box::new(Owner::new(self.source.stream.clone(), member)))
    }

    async fn reader(&self) -> Result<Box<dyn SplitReader<MemorySource>>> {
        let (stream, max_wait) = (self.source.stream.clone(), self.context.max_wait());
        Ok(Box::new(CursorReader::new(
            move |split: Split<MemorySource>| Cursor {
                stream: stream.clone(),
                number: *split.details(),
                next: *split.position(),
                bound: split.bound().copied(),
                max_wait,
            },
        )))
    }
}

fn first_at(records: &[Stored], time: Timestamp) -> usize {
    records.partition_point(|stored| stored.arrival < time)
}

struct Cursor {
    stream: MemoryStream,
    number: usize,
    next: usize,
    bound: Option<usize>,
    max_wait: Duration,
}

#[async_trait]
impl SplitCursor<usize> for Cursor {
    async fn fetch(&mut self, fetch: &mut Fetch<usize>) -> Result<()> {
        let mut changes = self.stream.splits.subscribe();
        if self.bound.is_none() {
            let changed = changes.wait_for(|splits| {
                splits
                    .get(self.number)
                    .is_none_or(|records| records.len() != self.next)
            });
            // A quiet split is answered too, as caught up.
            let _ = tokio::time::timeout(self.max_wait, changed).await;
        }

        let splits = changes.borrow();
        let needed = self.next.max(self.bound.unwrap_or(0));
        let Some(records) = splits
            .get(self.number)
            .filter(|records| records.len() >= needed)
        else {
            let message = "the stream is shorter than at the checkpoint: restore with the same one";
            return Err(Error::new(ErrorKind::DataLoss, message));
        };
        let end = self.bound.unwrap_or(records.len());
        while self.next < end && !fetch.is_full() {
            fetch.push(records[self.next].record.clone(), self.next + 1);
            self.next += 1;
        }
        fetch.set_lag((records.len() - self.next) as u64);
        fetch.set_status(match self.bound {
            _ if self.next < end => FetchStatus::Behind,
            Some(_) => FetchStatus::Ended,
            None => FetchStatus::CaughtUp,
        });
        Ok(())
    }
}
