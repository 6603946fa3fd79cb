//! A split, as a connector describes it.

use std::{fmt, sync::Arc};

use serde::Deserialize;

use super::Source;
use crate::{
    Error, ErrorKind, Result, SplitId,
    host::{Phase, SplitState},
    record::{Locator, unstorable},
    time::Level,
};

/// One ordered part of a source, such as a partition, a shard or a file.
pub struct Split<S: Source> {
    name: String,
    details: S::Details,
    position: S::Position,
    bound: Option<S::Position>,
    parents: Vec<String>,
    closed: bool,
    /// The split's watermark as it was stored. It is unset for a new split.
    watermark: Level,
}

impl<S: Source> Split<S> {
    /// A split to be read from `position`. Its name must be the same in every run.
    pub fn new(name: impl Into<String>, details: S::Details, position: S::Position) -> Self {
        Self {
            name: name.into(),
            details,
            position,
            bound: None,
            parents: Vec::new(),
            closed: false,
            watermark: Level::UNSET,
        }
    }

    /// Where a bounded read ends. It is stored, and the connector's reader compares against it.
    #[must_use]
    pub fn with_bound(mut self, bound: impl Into<Option<S::Position>>) -> Self {
        self.bound = bound.into();
        self
    }

    /// Splits that must be closed before this one is read. Names never listed are ignored.
    #[must_use]
    pub fn with_parents(mut self, parents: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.parents = parents.into_iter().map(Into::into).collect();
        self
    }

    /// Lists the split as already closed, so that it is remembered and never read.
    #[must_use]
    pub fn closed(mut self) -> Self {
        self.closed = true;
        self
    }

    /// The name, unique in its source.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What the connector stored with the split when it was first listed.
    pub fn details(&self) -> &S::Details {
        &self.details
    }

    /// Where reading resumes.
    pub fn position(&self) -> &S::Position {
        &self.position
    }

    /// Where a bounded read ends.
    pub fn bound(&self) -> Option<&S::Position> {
        self.bound.as_ref()
    }

    /// The splits that come before this one.
    pub fn parents(&self) -> &[String] {
        &self.parents
    }

    /// Whether it has been read to an end after which no record can come.
    pub fn is_closed(&self) -> bool {
        self.closed
    }

    pub(crate) fn set_position(&mut self, position: &S::Position) {
        self.position.clone_from(position);
    }

    /// What the split's records need to tell where they were read.
    pub(crate) fn locator(&self) -> Locator {
        Locator {
            partition: S::partition(self),
            offset: |position| S::offset(position.downcast_ref::<S::Position>()?),
        }
    }

    pub(crate) fn watermark(&self) -> Level {
        self.watermark
    }

    pub(crate) fn with_watermark(mut self, watermark: Level) -> Self {
        self.watermark = watermark;
        self
    }

    /// The split of the source called `source`, in the form that is stored.
    pub(crate) fn into_state(self, source: &Arc<str>) -> Result<SplitState> {
        let id = SplitId::new(source.clone(), self.name);
        let failed = |cause| unstorable(&id, cause);
        let details = serde_json::to_value(self.details).map_err(failed)?;
        let position = serde_json::to_value(self.position).map_err(failed)?;
        let bound = match self.bound {
            Some(bound) => Some(serde_json::to_value(bound).map_err(failed)?),
            None => None,
        };
        Ok(SplitState {
            id,
            phase: if self.closed {
                Phase::Closed
            } else {
                Phase::Open
            },
            details,
            position,
            bound,
            parents: self.parents,
            watermark: self.watermark,
            moves: 0,
        })
    }

    pub(crate) fn from_state(state: &SplitState) -> Result<Self> {
        let failed = |cause: serde_json::Error| {
            let message = "its stored position isn't one of this source's";
            let error = Error::new(ErrorKind::CorruptState, message);
            error.with_source(cause).in_split(&state.id)
        };
        let details = S::Details::deserialize(&state.details).map_err(failed)?;
        let position = S::Position::deserialize(&state.position).map_err(failed)?;
        let bound = match &state.bound {
            Some(bound) => Some(S::Position::deserialize(bound).map_err(failed)?),
            None => None,
        };
        Ok(Self {
            name: state.id.name().to_owned(),
            details,
            position,
            bound,
            parents: state.parents.clone(),
            closed: state.phase == Phase::Closed,
            watermark: state.watermark,
        })
    }
}

impl<S: Source> Clone for Split<S> {
    fn clone(&self) -> Self {
        Self {
            name: self.name.clone(),
            details: self.details.clone(),
            position: self.position.clone(),
            bound: self.bound.clone(),
            parents: self.parents.clone(),
            closed: self.closed,
            watermark: self.watermark,
        }
    }
}

impl<S: Source> fmt::Debug for Split<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Split({:?} at {})", self.name, self.position)
    }
}
