//! The interval join of two streams. The settings are here, and `matching` runs them.

mod matching;

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    KeyedLogic,
    rejects::{Late, Outlet, Rejects},
};
use crate::{Record, Result};
use matching::Matching;

/// An element of one of the two streams of a join, which reach it as one stream.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Side<L, R> {
    /// An element of the first stream.
    Left(L),
    /// An element of the second.
    Right(R),
}

/// Which elements of two streams are partners: those of one key whose event times are near enough.
///
/// A pair is given as soon as both have come, with the later of their event times. An element waits
/// until the watermark, less the [allowed lateness](Self::allowed_lateness), shows that no more
/// partners can come.
#[must_use]
pub struct IntervalJoin<L, R> {
    before: Duration,
    after: Duration,
    lateness: Duration,
    rejects: Rejects<Side<L, R>>,
}

impl<L, R> IntervalJoin<L, R> {
    /// A right element is a partner of a left one if it is at most `before` earlier, and at most
    /// `after` later. Both are whole milliseconds, and may be zero.
    pub fn new(before: Duration, after: Duration) -> Self {
        Self {
            before,
            after,
            lateness: Duration::ZERO,
            rejects: Rejects::new(),
        }
    }

    /// Takes elements that are less than this far behind the watermark, and has all wait that much
    /// longer. Default: zero.
    pub fn allowed_lateness(mut self, lateness: Duration) -> Self {
        self.lateness = lateness;
        self
    }

    /// Sends each late element to a named output as JSON, with its side and the cause in the header
    /// `connector.error`. By default a late element fails the job.
    ///
    /// A late element is joined with nothing, since its partners may be gone.
    pub fn late_to(self, output: &str) -> Self
    where
        L: Serialize + 'static,
        R: Serialize + 'static,
    {
        self.late_with(output, json_record)
    }

    /// [`late_to`](Self::late_to), with your own way to make the record.
    pub fn late_with(
        mut self,
        output: &str,
        to_record: impl FnMut(Side<L, R>) -> Result<Record> + Send + 'static,
    ) -> Self {
        let outlet = Outlet::new(output, to_record);
        self.rejects.set_late(Late::To(outlet));
        self
    }

    /// Drops late elements. They are counted in the metric `connector_late_elements_total`.
    pub fn drop_late(mut self) -> Self {
        self.rejects.set_late(Late::Drop);
        self
    }

    /// Sends each bad element to a named output as JSON, with its side and the cause in the header
    /// `connector.error`. By default a bad element fails the job.
    ///
    /// An element is bad if it has no event time, or if the end of its wait wouldn't fit in 64 bits.
    pub fn bad_to(self, output: &str) -> Self
    where
        L: Serialize + 'static,
        R: Serialize + 'static,
    {
        self.bad_with(output, json_record)
    }

    /// [`bad_to`](Self::bad_to), with your own way to make the record.
    pub fn bad_with(
        mut self,
        output: &str,
        to_record: impl FnMut(Side<L, R>) -> Result<Record> + Send + 'static,
    ) -> Self {
        self.rejects.set_bad(Outlet::new(output, to_record));
        self
    }
}

impl<L, R> IntervalJoin<L, R>
where
    L: Clone + Serialize + DeserializeOwned + Send + 'static,
    R: Clone + Serialize + DeserializeOwned + Send + 'static,
{
    /// The logic that a host runs for the inner join. In a pipeline, use
    /// [`join`](crate::pipeline::KeyedPipeline::join).
    pub fn inner<K>(self) -> impl KeyedLogic<K, Side<L, R>, Output = (L, R)>
    where
        K: Serialize + DeserializeOwned,
    {
        Matching::new(self, |left, right| (left, right), None)
    }

    /// The logic that a host runs for the outer join. In a pipeline, use
    /// [`outer_join`](crate::pipeline::KeyedPipeline::outer_join).
    pub fn outer<K>(self) -> impl KeyedLogic<K, Side<L, R>, Output = (Option<L>, Option<R>)>
    where
        K: Serialize + DeserializeOwned,
    {
        Matching::new(self, |left, right| (Some(left), Some(right)), Some(alone))
    }
}

fn alone<L, R>(element: Side<L, R>) -> (Option<L>, Option<R>) {
    match element {
        Side::Left(left) => (Some(left), None),
        Side::Right(right) => (None, Some(right)),
    }
}

/// The element as it would be in its own stream.
fn json_record<L: Serialize, R: Serialize>(element: Side<L, R>) -> Result<Record> {
    match element {
        Side::Left(left) => Record::from_json(&left),
        Side::Right(right) => Record::from_json(&right),
    }
}

impl<L, R> fmt::Debug for IntervalJoin<L, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IntervalJoin")
            .field("before", &self.before)
            .field("after", &self.after)
            .field("allowed_lateness", &self.lateness)
            .finish_non_exhaustive()
    }
}
