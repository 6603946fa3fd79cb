//! Finds splits and says when each may start.

use std::{
    collections::BTreeMap,
    fmt,
    task::{Context, Poll},
};

use super::Rounds;
use crate::{
    Error, Result, SplitId,
    host::SplitState,
    source::split::{RunState, Snapshot},
};

/// What a host must do after a round of discovery.
///
/// First [hold](crate::watermark::AlignmentGroup::hold) every split of `assign` in the readers'
/// group, then retire, then assign.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct SplitChanges {
    /// Splits that may start. [Assign](crate::source::SourceReader::assign) each to one reader.
    pub assign: Vec<SplitState>,
    /// Splits to [retire](crate::source::SourceReader::retire) from the reader that has them.
    pub retire: Vec<SplitId>,
}

/// Discovers the splits of one or more sources, and gives them out with parents before children.
///
/// A reader from [`open`](crate::source::ReaderBuilder::open) has its own. A host that spreads splits over
/// many readers runs one from [`open_enumerator`](crate::source::ReaderBuilder::open_enumerator).
///
/// Open the enumerator and the readers from clones of one builder, all with the same restored
/// snapshot. Put the readers in one [group](crate::watermark::AlignmentGroup), even with no
/// `max_drift`. The host then does this:
///
/// | When | Do |
/// |---|---|
/// | The enumerator gives changes | `hold` each new split in the group. Then `retire` the old ones from their readers and the group. Then `assign` each new one to a reader |
/// | The enumerator gives `None` | Call `no_more_splits` on every reader |
/// | A reader has been polled | Pass each split of its `take_finished` to [`update`](Self::update), and poll the enumerator again |
/// | A split should move | `revoke` it, pass it to [`update`](Self::update), and `assign` it elsewhere. It holds the group on its way |
/// | A checkpoint is due | Merge the readers' snapshots into the enumerator's [`snapshot`](Self::snapshot), and store that. It restores onto any number of readers |
///
/// Across processes, take the enumerator's snapshot as you ask for the readers', and send that
/// request on the same ordered channel as the assignments. Splits and snapshots need a
/// self-describing format, such as JSON. Bincode and postcard can't read them back.
pub struct SplitEnumerator {
    sources: Vec<Rounds>,
    run: RunState,
    /// What the host hasn't been given yet.
    changes: SplitChanges,
    failed: Option<Error>,
}

impl SplitEnumerator {
    /// Runs the first round of discovery, which resolves start positions and bounds.
    pub(crate) async fn open(mut sources: Vec<Rounds>, run: RunState) -> Result<Self> {
        let mut changes = SplitChanges::default();
        let listings = futures::future::try_join_all(sources.iter().map(Rounds::list)).await?;
        for (source, listing) in sources.iter_mut().zip(listings) {
            source.apply(listing, &mut changes);
        }
        Ok(Self {
            sources,
            run,
            changes,
            failed: None,
        })
    }

    /// The next changes. `None` means that every source is bounded and every split has finished,
    /// so the readers can be told [`no_more_splits`](crate::source::SourceReader::no_more_splits). Cancel-safe.
    pub async fn next(&mut self) -> Result<Option<SplitChanges>> {
        std::future::poll_fn(|cx| self.poll_next(cx)).await
    }

    /// [`next`](Self::next) for any waker. Poll again after each [`update`](Self::update).
    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<SplitChanges>>> {
        for source in &mut self.sources {
            if self.failed.is_none() {
                self.failed = source.poll(cx, &mut self.changes).err();
            }
        }
        if let Some(error) = &self.failed {
            return Poll::Ready(Err(error.clone()));
        }
        if !self.changes.assign.is_empty() || !self.changes.retire.is_empty() {
            return Poll::Ready(Ok(Some(self.take_changes())));
        }
        self.run.completed = self.sources.iter().all(Rounds::is_done);
        if self.run.completed {
            return Poll::Ready(Ok(None));
        }
        Poll::Pending
    }

    pub(crate) fn take_changes(&mut self) -> SplitChanges {
        std::mem::take(&mut self.changes)
    }

    /// Takes in a split that a reader has [finished](crate::source::SourceReader::take_finished), or that
    /// was [revoked](crate::source::SourceReader::revoke) from one. The host assigns a revoked one itself.
    pub fn update(&mut self, split: SplitState) {
        let mut sources = self.sources.iter_mut();
        if let Some(source) = sources.find(|source| source.name() == split.id.source()) {
            source.update(split);
        }
    }

    /// Every known split, as of its assignment or its last update.
    /// [Merge](Snapshot::merge) the readers' snapshots into it.
    pub fn snapshot(&self) -> Snapshot {
        let mut states = BTreeMap::new();
        let mut splits = Vec::new();
        for source in &self.sources {
            states.insert(source.name().to_owned(), source.state().clone());
            splits.extend(source.splits().cloned());
        }
        Snapshot::new(self.run, states, splits)
    }
}

impl fmt::Debug for SplitEnumerator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sources: Vec<_> = self.sources.iter().map(Rounds::name).collect();
        f.debug_tuple("SplitEnumerator").field(&sources).finish()
    }
}
