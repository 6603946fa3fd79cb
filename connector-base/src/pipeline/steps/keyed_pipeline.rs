//! The calls that follow `key_by`: the settings of a keyed step, and what it computes.

use std::fmt;

use bytesize::ByteSize;
use serde::{Serialize, de::DeserializeOwned};

use super::keyed::{KeyOf, Keyed};
use crate::{
    Error, ErrorKind, Pipeline, Result, Timestamp,
    state::{
        Deduplicate, IntervalJoin, KeyedContext, KeyedFunctions, KeyedLogic, KeyedSettings, Side,
        TimeToLive, Window, Windows,
    },
};

/// A pipeline whose elements have keys of type `K`, waiting for its keyed step.
///
/// The step's state is stored under the `name` that it is given, so keep that the same from run to run.
#[must_use]
pub struct KeyedPipeline<K, T> {
    pipeline: Pipeline<T>,
    key_of: KeyOf<K, T>,
    settings: KeyedSettings,
}

impl<K: Serialize + DeserializeOwned + 'static, T: Send + 'static> KeyedPipeline<K, T> {
    pub(in crate::pipeline) fn new(pipeline: Pipeline<T>, key_of: KeyOf<K, T>) -> Self {
        Self {
            pipeline,
            key_of,
            settings: KeyedSettings::default(),
        }
    }

    /// Into how many groups the keys are divided, up to 32,768. A checkpoint uploads only the groups
    /// that changed. Default: 128 for new state. Stored state keeps its number.
    pub fn key_groups(mut self, groups: u16) -> Self {
        self.settings = self.settings.key_groups(groups);
        self
    }

    /// Drops all values, lists and maps of a key once none of them has been written for this long. Its
    /// timers stay. It is for [`process`](Self::process). Default: state stays until it is cleared.
    ///
    /// It may be set, changed or taken away between runs. State that was stored without one begins
    /// its life at the restore.
    ///
    /// To expire single entries of a map, set timers with their keys as tags.
    pub fn time_to_live(mut self, time_to_live: impl Into<TimeToLive>) -> Self {
        self.settings = self.settings.time_to_live(time_to_live.into());
        self
    }

    /// Fails the job when the step's state grows past this size. Default: no cap.
    ///
    /// The size is that of the stored form, and state takes more in memory. The last checkpoint
    /// stands, so a run with a higher cap loses nothing. A key with many windows or waiting elements
    /// is measured only every few changes.
    ///
    /// If such a key grows evenly, it can pass the cap by a quarter.
    pub fn max_state(mut self, limit: ByteSize) -> Self {
        self.settings = self.settings.max_state(limit);
        self
    }

    /// Calls `on_element` for each element, with the state of its key. An error fails the job.
    pub fn process<O: Send + 'static>(
        self,
        name: impl Into<String>,
        on_element: impl FnMut(T, &mut KeyedContext<'_, K, O>) -> Result<()> + Send + 'static,
    ) -> Pipeline<O> {
        self.process_with_timers(name, on_element, |_, _| {
            let message = "a timer fired with nothing to call: use `process_with_timers`";
            Err(Error::new(ErrorKind::Config, message))
        })
    }

    /// The same, and calls `on_timer` with the time of each timer that fires.
    ///
    /// Timers fire in order of time, before the watermark that reached them is passed on. The end of
    /// input fires them all.
    ///
    /// Timers of one time fire in the order of their key groups, and then of their encoded keys and
    /// tags.
    ///
    /// At the end of input, timers on the clock fire too, and so do those that timers set. Each
    /// round fires all timers up to the latest that has been set, and the job fails after 100
    /// rounds.
    pub fn process_with_timers<O: Send + 'static>(
        self,
        name: impl Into<String>,
        on_element: impl FnMut(T, &mut KeyedContext<'_, K, O>) -> Result<()> + Send + 'static,
        on_timer: impl FnMut(Timestamp, &mut KeyedContext<'_, K, O>) -> Result<()> + Send + 'static,
    ) -> Pipeline<O> {
        self.step(name.into(), KeyedFunctions::new(on_element, on_timer))
    }

    /// Gives one result for each key and window. A window's value begins as `A::default()`, and `fold`
    /// adds each element to it, in the order of arrival.
    ///
    /// A result's event time is its window's last millisecond. The window's state is dropped once
    /// the result is given.
    pub fn window<A>(
        self,
        name: impl Into<String>,
        windows: Windows<T, A>,
        fold: impl FnMut(&mut A, &T) + Send + 'static,
    ) -> Pipeline<Window<K, A>>
    where
        A: Default + Serialize + DeserializeOwned + Send + 'static,
    {
        self.step(name.into(), windows.fold::<K, _>(fold))
    }

    /// Drops each element that comes [`within`](Deduplicate::new) some time of one of its key that has
    /// passed. A key is forgotten after that time.
    pub fn deduplicate(
        self,
        name: impl Into<String>,
        within: impl Into<TimeToLive>,
    ) -> Pipeline<T> {
        self.step(name.into(), Deduplicate::new(within))
    }

    fn step<L>(self, name: String, logic: L) -> Pipeline<L::Output>
    where
        L: KeyedLogic<K, T> + Send + 'static,
    {
        let mut pipeline = self.pipeline;
        for output in logic.outputs() {
            pipeline = pipeline.needs(output);
        }
        let mut step = Keyed::new(name, self.settings, self.key_of, logic);
        if let Err(mistake) = step.check() {
            pipeline = pipeline.refuse(mistake);
        }
        pipeline.then(step)
    }
}

impl<K, L, R> KeyedPipeline<K, Side<L, R>>
where
    K: Serialize + DeserializeOwned + 'static,
    L: Clone + Serialize + DeserializeOwned + Send + 'static,
    R: Clone + Serialize + DeserializeOwned + Send + 'static,
{
    /// Gives each pair of a left and a right element that are partners.
    pub fn join(self, name: impl Into<String>, join: IntervalJoin<L, R>) -> Pipeline<(L, R)> {
        self.step(name.into(), join.inner::<K>())
    }

    /// The same, and gives each element that has found no partner by itself, once none can come.
    ///
    /// Such a result keeps the element's event time. So that it isn't late for later steps, their
    /// watermark stays behind by the longer of the join's bounds.
    pub fn outer_join(
        self,
        name: impl Into<String>,
        join: IntervalJoin<L, R>,
    ) -> Pipeline<(Option<L>, Option<R>)> {
        self.step(name.into(), join.outer::<K>())
    }
}

impl<K, T> fmt::Debug for KeyedPipeline<K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut tuple = f.debug_tuple("KeyedPipeline");
        tuple.field(&self.pipeline).finish()
    }
}
