//! Folds each element into its key's open windows, and gives each window's result as it closes.

use std::{collections::VecDeque, time::Duration};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Window, Windows};
use crate::{
    Result, Timestamp,
    state::{KeyedEngine, KeyedLogic, KeyedOutput, codec, keyed::KeyState},
};

const ELEMENT: &str = "an element";

/// All lengths are in milliseconds, and more than zero.
#[derive(Debug, Clone, Copy)]
pub(super) enum Shape {
    /// `offset` is less than `slide`, which is at most `size`.
    Fixed {
        size: i64,
        slide: i64,
        offset: i64,
    },
    Sessions {
        gap: i64,
    },
}

impl Shape {
    /// These words are stored, and a restore compares them.
    fn definition(self) -> String {
        match self {
            Self::Sessions { gap } => format!("sessions with a gap of {gap} ms"),
            Self::Fixed {
                size,
                slide,
                offset,
            } => format!("windows of {size} ms every {slide} ms from {offset} ms"),
        }
    }

    /// The starts of the first and the last window of an element, unless some bound would overflow.
    #[inline]
    fn starts(self, time: i64) -> Option<(i64, i64)> {
        match self {
            Self::Sessions { gap } => time.checked_add(gap).map(|_| (time, time)),
            Self::Fixed {
                size,
                slide,
                offset,
            } => {
                let mut into_last = time.rem_euclid(slide) - offset;
                if into_last < 0 {
                    into_last += slide;
                }
                let last = time.checked_sub(into_last)?;
                last.checked_add(size)?;
                if size == slide {
                    return Some((last, last));
                }
                let earlier_windows = (size - 1 - into_last) / slide;
                Some((last.checked_sub(earlier_windows * slide)?, last))
            }
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Open<A> {
    start: i64,
    end: i64,
    value: A,
}

/// The last millisecond of a window that ends at `end`.
#[inline]
fn last_time(end: i64) -> Timestamp {
    Timestamp::from_millis(end.saturating_sub(1))
}

/// One key's open windows, in the order of their starts, which is also that of their ends.
#[derive(Default, Serialize, Deserialize)]
#[serde(transparent)]
struct OpenWindows<A> {
    windows: VecDeque<Open<A>>,
}

impl<A: Default + Serialize + DeserializeOwned + Send + 'static> KeyState for OpenWindows<A> {
    const NAME: &'static str = "windows";

    #[inline]
    fn due(&self) -> Option<Timestamp> {
        self.windows.front().map(|window| last_time(window.end))
    }

    #[inline]
    fn items(&self) -> usize {
        self.windows.len()
    }
}

impl<A: Default> OpenWindows<A> {
    fn open(&mut self, index: usize, start: i64, end: i64) {
        // Most keys have one window, and a queue would make room for four.
        if self.windows.capacity() == 0 {
            self.windows.reserve_exact(1);
        }
        let value = A::default();
        self.windows.insert(index, Open { start, end, value });
    }

    /// The value of the window from `start` to `end`, which is opened if need be.
    #[inline]
    fn fixed(&mut self, start: i64, end: i64) -> &mut A {
        let index = self.windows.partition_point(|window| window.start < start);
        let found = self.windows.get(index);
        if found.is_none_or(|window| window.start != start) {
            self.open(index, start, end);
        }
        &mut self.windows[index].value
    }

    /// Whether an open session has begun by `time` and goes on past it.
    fn has_session_at(&self, time: i64) -> bool {
        let index = self.windows.partition_point(|window| window.end <= time);
        let found = self.windows.get(index);
        found.is_some_and(|window| window.start <= time)
    }

    /// The index of the first session that overlaps `start` to `end`, which is widened to cover
    /// that, or else of a new one.
    fn widen_session(&mut self, start: i64, end: i64) -> usize {
        let index = self.windows.partition_point(|window| window.end <= start);
        match self.windows.get_mut(index) {
            Some(session) if session.start < end => {
                session.start = session.start.min(start);
                session.end = session.end.max(end);
            }
            _ => self.open(index, start, end),
        }
        index
    }

    /// Joins the session at `index` with the next one, if it has grown into that. No session is
    /// shorter than the gap, so one element can't reach a third.
    fn merge_next(&mut self, index: usize, merge: impl FnOnce(&mut A, A)) {
        let end = self.windows[index].end;
        let is_reached = |next: &Open<A>| next.start < end;
        if self.windows.get(index + 1).is_some_and(is_reached)
            && let Some(next) = self.windows.remove(index + 1)
        {
            let session = &mut self.windows[index];
            session.end = next.end;
            merge(&mut session.value, next.value);
        }
    }
}

pub(super) struct Folding<T, A, F> {
    windows: Windows<T, A>,
    fold: F,
}

impl<T, A: Default, F: FnMut(&mut A, &T)> Folding<T, A, F> {
    pub(super) fn new(windows: Windows<T, A>, fold: F) -> Self {
        Self { windows, fold }
    }

    /// Folds an element into those of its windows that end after `closed`, and says whether all do.
    #[inline]
    fn add(
        &mut self,
        open: &mut OpenWindows<A>,
        shape: Shape,
        (first, last): (i64, i64),
        element: &T,
        closed: Option<Timestamp>,
    ) -> bool {
        match shape {
            Shape::Fixed { size, slide, .. } => {
                let mut start = first;
                while start <= last {
                    if Some(last_time(start + size)) > closed {
                        (self.fold)(open.fixed(start, start + size), element);
                    }
                    start += slide;
                }
                Some(last_time(first + size)) > closed
            }
            Shape::Sessions { gap } => {
                // Outside an open session, it might belong in one that has closed and left no trace.
                if Some(Timestamp::from_millis(first)) <= closed && !open.has_session_at(first) {
                    return false;
                }
                let index = open.widen_session(first, first + gap);
                (self.fold)(&mut open.windows[index].value, element);
                if let Some(merge) = &mut self.windows.merge {
                    open.merge_next(index, merge);
                }
                true
            }
        }
    }
}

impl<K, T, A, F> KeyedLogic<K, T> for Folding<T, A, F>
where
    K: Serialize + DeserializeOwned,
    A: Default + Serialize + DeserializeOwned + Send + 'static,
    F: FnMut(&mut A, &T),
{
    type Output = Window<K, A>;

    fn start(&mut self, engine: &mut KeyedEngine<K>) -> Result<()> {
        engine.define(self.windows.shape.clone()?.definition())?;
        engine.keep_decoded::<OpenWindows<A>>(self.windows.lateness, Duration::ZERO);
        self.windows.rejects.start(engine.name());
        Ok(())
    }

    fn outputs(&self) -> Vec<&str> {
        self.windows.rejects.outputs()
    }

    #[inline]
    fn process(
        &mut self,
        engine: &mut KeyedEngine<K>,
        key: &K,
        element: T,
        timestamp: Option<Timestamp>,
        output: &mut dyn KeyedOutput<Window<K, A>>,
    ) -> Result<()> {
        let shape = self.windows.shape.clone()?;
        let starts = timestamp.and_then(|time| shape.starts(time.as_millis()));
        let (Some(time), Some(starts)) = (timestamp, starts) else {
            return self
                .windows
                .rejects
                .bad(ELEMENT, element, timestamp, output);
        };
        let mut missed = None;
        engine.update(key, |open: &mut OpenWindows<A>, closed| {
            if !self.add(open, shape, starts, &element, closed) {
                missed = closed;
            }
            open.due()
        })?;
        match missed {
            Some(closed) => self
                .windows
                .rejects
                .late(ELEMENT, element, time, closed, output),
            None => Ok(()),
        }
    }

    #[inline]
    fn fire(
        &mut self,
        engine: &mut KeyedEngine<K>,
        output: &mut dyn KeyedOutput<Window<K, A>>,
    ) -> Result<bool> {
        engine.fire_decoded(|key, time, open: &mut OpenWindows<A>| {
            while let Some(window) = open
                .windows
                .pop_front_if(|first| last_time(first.end) <= time)
            {
                let start = Timestamp::from_millis(window.start);
                let end = Timestamp::from_millis(window.end);
                let result = Window::new(codec::decode(key)?, start, end, window.value);
                output.emit(result, Some(last_time(window.end)));
            }
            Ok(())
        })
    }
}
