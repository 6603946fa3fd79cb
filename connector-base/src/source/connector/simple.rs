//! The shortest way to write a source.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;

use super::{
    CursorReader, Discovery, Fetch, Source, SourceClient, SourceContext, Split, SplitCursor,
    SplitReader, Stop,
};
use crate::{Result, record::Position};

/// How many fetches of a simple source run at once.
const CONCURRENCY: usize = 8;
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A source that can list its splits and fetch from a given position. Each one is a [`Source`].
///
/// The [`ErrorKind`](crate::ErrorKind) of an error decides whether the call is retried.
///
/// A split that is caught up is asked again at least every 100 ms, and a source that is not bounded
/// is asked for new splits every 30 seconds.
#[async_trait]
pub trait SimpleSource: Send + Sync + 'static {
    /// A place in a split.
    type Position: Position;

    /// The system's name. It labels metrics, and a restore must find the same.
    const KIND: &'static str;

    /// Whether the input ends when every split has. Otherwise new splits are looked for for ever.
    fn is_bounded(&self) -> bool {
        false
    }

    /// Lists each split's name, with the position at which to start it if it is new.
    ///
    /// A split's name must be the same in every run.
    async fn discover(&self) -> Result<Vec<(String, Self::Position)>>;

    /// Pushes the records that follow `from` and sets the status, without waiting for new ones.
    ///
    /// The same position may be asked for again. A call times out after 60 seconds.
    async fn fetch(
        &self,
        split: &str,
        from: &Self::Position,
        fetch: &mut Fetch<Self::Position>,
    ) -> Result<()>;
}

#[async_trait]
impl<T: SimpleSource> Source for T {
    type Details = ();
    type Position = T::Position;

    fn kind(&self) -> &'static str {
        T::KIND
    }

    fn stop(&self) -> Option<Stop> {
        self.is_bounded().then_some(Stop::Latest)
    }

    async fn connect(
        self: Arc<Self>,
        context: SourceContext,
    ) -> Result<Box<dyn SourceClient<Self>>> {
        Ok(Box::new(Client {
            source: self,
            poll_interval: context.max_wait().min(POLL_INTERVAL),
        }))
    }
}

struct Client<T> {
    source: Arc<T>,
    poll_interval: Duration,
}

#[async_trait]
impl<T: SimpleSource> SourceClient<T> for Client<T> {
    async fn discover(&self, discovery: &mut Discovery<T>) -> Result<()> {
        for (name, position) in self.source.discover().await? {
            discovery.add(Split::new(name, (), position));
        }
        Ok(())
    }

    async fn reader(&self) -> Result<Box<dyn SplitReader<T>>> {
        let source = self.source.clone();
        let reader = CursorReader::new(move |split| Cursor {
            source: source.clone(),
            split,
        });
        let reader = reader.concurrency(CONCURRENCY);
        Ok(Box::new(reader.poll_interval(self.poll_interval)))
    }
}

struct Cursor<T: SimpleSource> {
    source: Arc<T>,
    split: Split<T>,
}

#[async_trait]
impl<T: SimpleSource> SplitCursor<T::Position> for Cursor<T> {
    async fn fetch(&mut self, fetch: &mut Fetch<T::Position>) -> Result<()> {
        let split = &mut self.split;
        self.source
            .fetch(split.name(), split.position(), fetch)
            .await?;
        if let Some(end) = fetch.end() {
            split.set_position(end);
        }
        Ok(())
    }
}
