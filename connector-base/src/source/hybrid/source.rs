//! The settings of a hybrid source.

use std::{fmt, sync::Arc, time::Duration};

use async_trait::async_trait;

use super::{HybridDetails, HybridPosition, Switch, client::Client, position::MARKER, split};
use crate::{
    Error, ErrorKind, Result, TopicPartition,
    source::connector::{Source, SourceClient, SourceContext, Split, Stop},
};

pub(super) const KIND: &str = "hybrid";

type Resume<A, B> = dyn Fn(&B, &Switch<A>) -> Result<B> + Send + Sync;

/// Reads a bounded source to its end, and then a second one from a start that is computed from the first.
///
/// It is one source, with one [`Watermarks`](crate::Watermarks): the watermark runs on across the
/// switch, and a checkpoint on either side of it restores with no loss or repeat. Its splits are
/// named `first/NAME` and `second/NAME`. For three sources, nest two of these.
///
/// ```
/// # use connector_base::{Start, source::HybridSource};
/// # use connector_testing::MemoryStream;
/// # let archive = MemoryStream::new(1).source().stop(connector_base::Stop::Latest);
/// # let live = MemoryStream::new(1).source();
/// use std::time::Duration;
///
/// let source = HybridSource::new(archive, live, |live, switch| {
///     let next = switch.last_event_time().map(|last| last + Duration::from_millis(1));
///     Ok(live.clone().start(next.map_or(Start::Earliest, Start::At)))
/// });
/// ```
pub struct HybridSource<A: Source, B: Source> {
    first: Arc<A>,
    second: Arc<B>,
    resume: Arc<Resume<A, B>>,
}

impl<A: Source, B: Source> HybridSource<A, B> {
    /// Reads `first`, which must have a stop, and then `second`.
    ///
    /// At the switch, `resume` gives a copy of `second` with its start set. Only the start may
    /// differ: the copy resolves the first positions, and `second` itself does all else. So a wrong
    /// address fails at once, and once a checkpoint has the switch, `resume` is never called again.
    ///
    /// From then on `first` is never read again either, and needn't exist. The hybrid's one
    /// `Watermarks` must suit the records of both sources.
    pub fn new(
        first: A,
        second: B,
        resume: impl Fn(&B, &Switch<A>) -> Result<B> + Send + Sync + 'static,
    ) -> Self {
        Self {
            first: Arc::new(first),
            second: Arc::new(second),
            resume: Arc::new(resume),
        }
    }

    pub(super) fn first(&self) -> &Arc<A> {
        &self.first
    }

    pub(super) fn second(&self) -> &Arc<B> {
        &self.second
    }

    /// The copy of the second source that resolves its first positions.
    pub(super) fn second_after(&self, switch: &Switch<A>) -> Result<B> {
        let resumed = (self.resume)(&self.second, switch);
        let resumed = resumed.map_err(|error| error.context("switching to the second source"))?;
        if resumed.stop() != self.second.stop() {
            let message = "the switch of a hybrid source may change only the start; \
                           set the stop on the second source itself";
            return Err(Error::new(ErrorKind::Config, message));
        }
        Ok(resumed)
    }
}

#[async_trait]
impl<A: Source, B: Source> Source for HybridSource<A, B> {
    type Details = HybridDetails<A, B>;
    type Position = HybridPosition<A::Position, B::Position>;

    // This rises whenever that of either source does.
    const FORMAT_VERSION: u32 = A::FORMAT_VERSION + B::FORMAT_VERSION - 1;

    fn kind(&self) -> &'static str {
        KIND
    }

    fn stop(&self) -> Option<Stop> {
        self.second.stop()
    }

    fn discovery_interval(&self) -> Option<Duration> {
        self.second.discovery_interval()
    }

    fn covers(&self, split: &Split<Self>) -> bool {
        let kind = split.details().kind();
        if let Some(own) = split::as_first(split) {
            // A closed split is never read again, so what it was read from may be gone.
            let is_covered = || split.is_closed() || self.first.covers(&own);
            return kind == Some(self.first.kind()) && is_covered();
        }
        if let Some(own) = split::as_second(split) {
            return kind == Some(self.second.kind()) && self.second.covers(&own);
        }
        split.name() == MARKER
    }

    fn partition(split: &Split<Self>) -> TopicPartition {
        if let Some(own) = split::as_first(split) {
            return A::partition(&own);
        }
        match split::as_second(split) {
            Some(own) => B::partition(&own),
            None => TopicPartition::new(split.name(), None),
        }
    }

    fn offset(position: &Self::Position) -> Option<i64> {
        match position.first() {
            Some(own) => A::offset(own),
            None => B::offset(position.second()?),
        }
    }

    fn next_position(position: &Self::Position) -> String {
        match (position.first(), position.second()) {
            (Some(own), _) => A::next_position(own),
            (_, Some(own)) => B::next_position(own),
            (None, None) => MARKER.to_owned(),
        }
    }

    async fn connect(
        self: Arc<Self>,
        context: SourceContext,
    ) -> Result<Box<dyn SourceClient<Self>>> {
        if self.first.stop().is_none() {
            let message = format!(
                "the first source of a hybrid must end, and this {} source has no stop; give it one",
                self.first.kind()
            );
            return Err(Error::new(ErrorKind::Config, message));
        }
        Ok(Box::new(Client::connect(self, context).await?))
    }
}

impl<A: Source, B: Source> Clone for HybridSource<A, B> {
    fn clone(&self) -> Self {
        Self {
            first: self.first.clone(),
            second: self.second.clone(),
            resume: self.resume.clone(),
        }
    }
}

impl<A: Source, B: Source> fmt::Debug for HybridSource<A, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut tuple = f.debug_tuple("HybridSource");
        tuple.field(&self.first.kind()).field(&self.second.kind());
        tuple.finish()
    }
}
