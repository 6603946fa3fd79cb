//! Tumbling, sliding and session windows. The settings are here, and `folding` runs them.

mod folding;
mod result;

use std::{fmt, time::Duration};

pub use result::Window;
use serde::{Serialize, de::DeserializeOwned};

use super::{
    KeyedLogic,
    rejects::{Late, Outlet, Rejects},
    whole_millis,
};
use crate::{Error, ErrorKind, Record, Result};
use folding::{Folding, Shape};

/// In how many sliding windows one element may be, since each of them costs a call of the fold.
const MAX_OVERLAP: i64 = 10_000;

/// How elements of type `T` are divided into windows of event time, each with a value of type `A`.
///
/// A window has one result, which is given when the watermark has reached its last millisecond plus
/// the [allowed lateness](Self::allowed_lateness). A window with no element has none. Lengths are whole
/// milliseconds, and a wrong one is refused at the start.
#[must_use]
pub struct Windows<T, A> {
    shape: Result<Shape>,
    /// Adds the value of a later session to that of an earlier one.
    merge: Option<Merge<A>>,
    lateness: Duration,
    rejects: Rejects<T>,
}

type Merge<A> = Box<dyn FnMut(&mut A, A) + Send>;

impl<T, A> Windows<T, A> {
    /// Windows of one `size` that follow each other. One begins at the Unix epoch.
    pub fn tumbling(size: Duration) -> Self {
        Self::sliding(size, size)
    }

    /// Windows of one `size`, of which one begins every `slide`. An element is in several, up to 10,000.
    ///
    /// Each window that an element is in costs a call of `fold`. The slide may not be longer than
    /// the size.
    pub fn sliding(size: Duration, slide: Duration) -> Self {
        Self::new(fixed_shape(size, slide), None)
    }

    /// Windows of elements that are less than `gap` apart. One ends `gap` after its last element.
    ///
    /// An element that falls between two sessions may join them. `merge` then adds the value of the
    /// later one to that of the earlier one.
    ///
    /// An element is late if the watermark has passed its time and that time isn't within an open
    /// session. It is then in no session.
    pub fn sessions(gap: Duration, merge: impl FnMut(&mut A, A) + Send + 'static) -> Self {
        let shape = length("a session's gap", gap).map(|gap| Shape::Sessions { gap });
        Self::new(shape, Some(Box::new(merge)))
    }

    fn new(shape: Result<Shape>, merge: Option<Merge<A>>) -> Self {
        Self {
            shape,
            merge,
            lateness: Duration::ZERO,
            rejects: Rejects::new(),
        }
    }

    /// Has tumbling or sliding windows begin this much later. Days in UTC-5 have an offset of 5 hours.
    pub fn offset(mut self, offset: Duration) -> Self {
        self.shape = self.shape.and_then(|shape| match shape {
            Shape::Fixed { size, slide, .. } => Ok(Shape::Fixed {
                size,
                slide,
                offset: whole_millis("a window's offset", offset)? % slide,
            }),
            Shape::Sessions { .. } => Err(Error::new(ErrorKind::Config, "sessions have no offset")),
        });
        self
    }

    /// Keeps each window open until the watermark is this far past it. Its result comes that much
    /// later. Default: zero.
    ///
    /// Within this lateness, the order of arrival changes only the order in which `fold` sees the
    /// elements. It may change between runs, and what has closed stays closed.
    pub fn allowed_lateness(mut self, lateness: Duration) -> Self {
        self.lateness = lateness;
        self
    }

    /// Sends each late element to a named output as JSON, with the cause in the header
    /// `connector.error`. By default a late element fails the job.
    ///
    /// An element is late if a window that it may belong in has closed. It still counts in those of
    /// its sliding windows that are open.
    pub fn late_to(self, output: &str) -> Self
    where
        T: Serialize + 'static,
    {
        self.late_with(output, json_record)
    }

    /// [`late_to`](Self::late_to), with your own way to make the record.
    pub fn late_with(
        mut self,
        output: &str,
        to_record: impl FnMut(T) -> Result<Record> + Send + 'static,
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

    /// Sends each bad element to a named output as JSON, with the cause in the header
    /// `connector.error`. By default a bad element fails the job.
    ///
    /// An element is bad if it has no event time, or if a bound of its window wouldn't fit in 64 bits.
    pub fn bad_to(self, output: &str) -> Self
    where
        T: Serialize + 'static,
    {
        self.bad_with(output, json_record)
    }

    /// [`bad_to`](Self::bad_to), with your own way to make the record.
    pub fn bad_with(
        mut self,
        output: &str,
        to_record: impl FnMut(T) -> Result<Record> + Send + 'static,
    ) -> Self {
        self.rejects.set_bad(Outlet::new(output, to_record));
        self
    }

    /// The logic that a host runs for these windows. In a pipeline, use
    /// [`window`](crate::pipeline::KeyedPipeline::window).
    pub fn fold<K, F>(self, fold: F) -> impl KeyedLogic<K, T, Output = Window<K, A>>
    where
        K: Serialize + DeserializeOwned,
        A: Default + Serialize + DeserializeOwned + Send + 'static,
        F: FnMut(&mut A, &T),
    {
        Folding::new(self, fold)
    }
}

fn json_record<T: Serialize>(element: T) -> Result<Record> {
    Record::from_json(&element)
}

fn length(what: &str, duration: Duration) -> Result<i64> {
    if duration.is_zero() {
        let message = format!("{what} can't be zero");
        return Err(Error::new(ErrorKind::Config, message));
    }
    whole_millis(what, duration)
}

fn fixed_shape(size: Duration, slide: Duration) -> Result<Shape> {
    let size = length("a window's length", size)?;
    let slide = length("a window's slide", slide)?;
    if slide > size {
        let message = format!(
            "windows of {size} ms that begin every {slide} ms would leave elements out: make the \
             slide no longer than the window"
        );
        return Err(Error::new(ErrorKind::Config, message));
    }
    if (size - 1) / slide >= MAX_OVERLAP {
        let message = format!(
            "an element would be in more than {MAX_OVERLAP} windows of {size} ms that begin every \
             {slide} ms: make the slide longer"
        );
        return Err(Error::new(ErrorKind::Config, message));
    }
    Ok(Shape::Fixed {
        size,
        slide,
        offset: 0,
    })
}

impl<T, A> fmt::Debug for Windows<T, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Windows")
            .field("shape", &self.shape)
            .field("allowed_lateness", &self.lateness)
            .finish_non_exhaustive()
    }
}
