//! Reading a [`MemoryStream`].

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use connector_base::source::{
    CursorReader, Discovery, Fetch, FetchStatus, Member, SeekTarget, Source, SourceClient,
    SourceContext, Split, SplitCursor, SplitOwner, SplitReader,
};
use connector_base::{Error, ErrorKind, Result, Start, Stop, Timestamp, TopicPartition, config};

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

    fn partition(split: &Split<Self>) -> TopicPartition {
        TopicPartition::new("memory", (*split.details()).try_into().ok())
    }

    fn offset(position: &usize) -> Option<i64> {
        position.checked_sub(1)?.try_into().ok()
    }

    fn next_position(position: &usize) -> String {
        position.to_string()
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

    async fn seek(
        &self,
        splits: &[Split<MemorySource>],
        target: &SeekTarget,
    ) -> Result<Vec<Split<MemorySource>>> {
        let stored = self.source.stream.splits.borrow();
        let mut moved = Vec::new();
        for split in splits {
            let Some(records) = stored.get(*split.details()) else {
                continue;
            };
            let position = match target {
                SeekTarget::Start(Start::Latest) => records.len(),
                SeekTarget::Start(Start::At(time)) => first_at(records, *time),
                SeekTarget::Start(_) => 0,
                SeekTarget::Position(text) => config::parse(text, "a number of records")?,
            };
            if position > records.len() {
                let message = format!("position {position} doesn't exist");
                return Err(Error::new(ErrorKind::NotFound, message));
            }
            moved.push(Split::new(split.name(), *split.details(), position));
        }
        Ok(moved)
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
