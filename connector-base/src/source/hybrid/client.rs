//! Lists the splits of one source and then of the other, and makes the switch.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use async_trait::async_trait;

use super::{
    HybridSource, Switch,
    position::MARKER,
    reader::Reader,
    split::{self, HybridSplit, as_first, as_second, first_name, second_name},
};
use crate::{
    Error, ErrorKind, Result, lock,
    source::connector::{
        Discovery, Fetching, Lag, LagSurvey, SeekTarget, Source, SourceClient, SourceContext,
        Split, SplitReader,
    },
};

type Connected<S> = Arc<dyn SourceClient<S>>;

pub(super) struct Client<A: Source, B: Source> {
    source: Arc<HybridSource<A, B>>,
    context: SourceContext,
    /// An error counts only before the switch: after it, the first source may be gone.
    first: Result<Connected<A>>,
    second: Connected<B>,
    /// How many splits the first source had closed when it was last listed.
    listed_at: Mutex<Option<usize>>,
    /// Whether this run has made the switch, and hasn't yet told the first source its final positions.
    owes_commit: AtomicBool,
}

impl<A: Source, B: Source> Client<A, B> {
    pub(super) async fn connect(
        source: Arc<HybridSource<A, B>>,
        context: SourceContext,
    ) -> Result<Self> {
        let (first, second) = futures::join!(
            connect(source.first().clone(), &context),
            connect(source.second().clone(), &context),
        );
        let second = second?;
        if let Ok(first) = &first
            && first.fetching().can_pause() != second.fetching().can_pause()
        {
            let message = "one source of this hybrid can pause single splits and the other can't; \
                           read them with separate readers";
            return Err(Error::new(ErrorKind::Config, message));
        }
        Ok(Self {
            source,
            context,
            first: first.map_err(|error| error.with_retryable(false)),
            second,
            listed_at: Mutex::new(None),
            owes_commit: AtomicBool::new(false),
        })
    }

    /// Lists the first source when a bounded source on its own would be: at the start, and after it
    /// closes a split. Says whether any of its splits is still to be read.
    async fn list_first(&self, outer: &mut Discovery<HybridSource<A, B>>) -> Result<bool> {
        let known = outer.known().filter_map(as_first);
        let mut own = Discovery::new(outer.is_first(), outer.is_first(), known);
        let closed = own.known().filter(|split| split.is_closed()).count();
        if *lock(&self.listed_at) != Some(closed) {
            self.first.clone()?.discover(&mut own).await?;
        }
        *lock(&self.listed_at) = Some(closed);
        for name in own.retired() {
            outer.forget(first_name(name));
        }
        // Open splits are listed again too, since a bounded run ends those that it isn't shown.
        let open = outer.known().filter(|split| !split.is_closed());
        let mut listed: Vec<_> = open.cloned().collect();
        for found in own.listed() {
            let found = split::of_first(self.source.first().kind(), found);
            if outer.get(found.name()).is_none() {
                listed.push(found);
            }
        }
        let has_unread = listed.iter().any(|split| !split.is_closed());
        for split in listed {
            outer.add(split);
        }
        Ok(has_unread)
    }

    /// Has `client` list the second source's splits, as children of the first source's furthest.
    async fn list_second(
        &self,
        client: &Connected<B>,
        mut own: Discovery<B>,
        switch: &Switch<A>,
        outer: &mut Discovery<HybridSource<A, B>>,
    ) -> Result<()> {
        client.discover(&mut own).await?;
        for name in own.retired() {
            outer.retire(second_name(name));
        }
        let furthest = switch.furthest().map(Split::name);
        for found in own.listed() {
            outer.add(split::of_second(
                self.source.second().kind(),
                found,
                furthest,
            ));
        }
        Ok(())
    }
}

async fn connect<S: Source>(source: Arc<S>, context: &SourceContext) -> Result<Connected<S>> {
    Ok(source.connect(context.clone()).await?.into())
}

#[async_trait]
impl<A: Source, B: Source> SourceClient<HybridSource<A, B>> for Client<A, B> {
    async fn discover(&self, outer: &mut Discovery<HybridSource<A, B>>) -> Result<()> {
        let has_switched = outer.get(MARKER).is_some();
        if !has_switched && self.list_first(outer).await? {
            return Ok(());
        }
        let finished = outer.known().chain(outer.listed()).filter_map(as_first);
        let switch = Switch::new(finished.collect(), self.context.out_of_order());
        let known: Vec<_> = outer.known().filter_map(as_second).collect();
        if has_switched {
            let own = Discovery::new(false, outer.needs_bounds(), known);
            self.list_second(&self.second, own, &switch, outer).await?;
        } else {
            tracing::debug!(
                source = self.context.name(),
                watermark = ?switch.watermark(),
                "the first source of a hybrid has ended, so the second starts"
            );
            outer.add(split::marker());
            self.owes_commit.store(true, Relaxed);
            let resumed = Arc::new(self.source.second_after(&switch)?);
            let client = connect(resumed, &self.context).await?;
            let own = Discovery::new(true, self.source.stop().is_some(), known);
            self.list_second(&client, own, &switch, outer).await?;
        }
        if !self.owes_commit.load(Relaxed) {
            // The furthest stays, since splits that are found later take over its watermark too.
            let furthest = switch.furthest().map(Split::name);
            for split in switch.splits() {
                if Some(split.name()) != furthest {
                    outer.retire(first_name(split.name()));
                }
            }
        }
        Ok(())
    }

    async fn recognizes(&self, splits: &[HybridSplit<A, B>]) -> Result<bool> {
        // After the switch the first source may be gone, so only the second is asked.
        let second: Vec<_> = splits.iter().filter_map(as_second).collect();
        if !second.is_empty() {
            return self.second.recognizes(&second).await;
        }
        let first: Vec<_> = splits.iter().filter_map(as_first).collect();
        match &self.first {
            Ok(client) if !first.is_empty() => client.recognizes(&first).await,
            _ => Ok(false),
        }
    }

    /// Moves within the source that is being read. The switch is never undone.
    async fn seek(
        &self,
        splits: &[HybridSplit<A, B>],
        target: &SeekTarget,
    ) -> Result<Vec<HybridSplit<A, B>>> {
        let is_in_first = splits
            .iter()
            .any(|split| !split.is_closed() && as_first(split).is_some());
        if is_in_first {
            let own: Vec<_> = splits.iter().filter_map(as_first).collect();
            let client = self.first.clone()?;
            let moved = client.seek(&own, target).await?;
            let kind = self.source.first().kind();
            let wrap = |moved: Split<A>| {
                // The bound is among the details that the hybrid stores, so it has to be kept.
                let stored = own.iter().find(|stored| stored.name() == moved.name());
                let bound = stored.and_then(|stored| stored.bound().cloned());
                split::of_first(kind, &moved.with_bound(bound))
            };
            return Ok(moved.into_iter().map(wrap).collect());
        }
        let own: Vec<_> = splits.iter().filter_map(as_second).collect();
        if own.is_empty() {
            let message = "a hybrid's first source can't be moved once it has been read to its end";
            return Err(Error::new(ErrorKind::Config, message));
        }
        let moved = self.second.seek(&own, target).await?;
        let kind = self.source.second().kind();
        let wrapped = moved
            .iter()
            .map(|moved| split::of_second(kind, moved, None));
        Ok(wrapped.collect())
    }

    async fn reader(&self) -> Result<Box<dyn SplitReader<HybridSource<A, B>>>> {
        Ok(Box::new(Reader::new(
            self.first.clone(),
            self.second.clone(),
        )))
    }

    fn fetching(&self) -> Fetching {
        match &self.first {
            Ok(first) => first.fetching().union(self.second.fetching()),
            Err(_) => self.second.fetching(),
        }
    }

    fn lag_survey(&self) -> LagSurvey {
        self.second.lag_survey()
    }

    /// The first source has an end, so only the second can fall behind while it isn't fetched.
    async fn lag(&self, splits: &[HybridSplit<A, B>]) -> Result<Vec<Lag>> {
        let mut lags = vec![Lag::Unknown; splits.len()];
        let mut indices = Vec::new();
        let mut second = Vec::new();
        for (index, split) in splits.iter().enumerate() {
            if let Some(own) = as_second(split) {
                indices.push(index);
                second.push(own);
            }
        }
        if !second.is_empty() {
            for (index, lag) in indices.into_iter().zip(self.second.lag(&second).await?) {
                lags[index] = lag;
            }
        }
        Ok(lags)
    }

    async fn release(&self) -> Result<()> {
        let first = match &self.first {
            Ok(client) => client.release().await,
            Err(_) => Ok(()),
        };
        first.and(self.second.release().await)
    }

    async fn commit(&self, splits: &[HybridSplit<A, B>]) -> Result<()> {
        let first: Vec<_> = splits.iter().filter_map(as_first).collect();
        let first_result = match &self.first {
            Ok(client) if !first.is_empty() => client.commit(&first).await,
            _ => Ok(()),
        };
        if first_result.is_ok() && splits.iter().any(|split| split.name() == MARKER) {
            self.owes_commit.store(false, Relaxed);
        }
        let second: Vec<_> = splits.iter().filter_map(as_second).collect();
        if !second.is_empty() {
            self.second.commit(&second).await?;
        }
        first_result
    }

    async fn close(&self) -> Result<()> {
        let Ok(first) = &self.first else {
            return self.second.close().await;
        };
        let (first, second) = futures::join!(first.close(), self.second.close());
        first.and(second)
    }
}
