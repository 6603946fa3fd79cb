//! The calls that follow `key_by`, which are those of a pipeline.

use std::{fmt, rc::Rc};

use connector_base::{
    ByteSize, Error, ErrorKind, Result, Timestamp,
    sink::ProducerBuilder,
    state::{
        Deduplicate, IntervalJoin, KeyedContext, KeyedFunctions, KeyedLogic, KeyedSettings, Side,
        TimeToLive, Window, Windows,
    },
};
use serde::{Serialize, de::DeserializeOwned};
use timely::ExchangeData;

use super::{
    logic::{KeyOf, LogicFront},
    outputs::unknown_output,
    step::{self, Settings},
};
use crate::{Context, Stream};

/// An element with its event time, which a pipeline would keep for it.
pub type Timed<T> = (T, Option<Timestamp>);

impl Context {
    /// Gives each element a key, for a step that runs the same functions, windows and joins as
    /// [`Pipeline::key_by`](connector_base::Pipeline::key_by) does.
    ///
    /// `key` is called before and after the element goes to its worker, and must give the same key.
    pub fn key_by<'scope, K, T>(
        &mut self,
        elements: Stream<'scope, Timed<T>>,
        key: impl Fn(&T) -> K + 'static,
    ) -> KeyedStream<'_, 'scope, K, T>
    where
        K: Serialize + DeserializeOwned + 'static,
        T: ExchangeData,
    {
        KeyedStream {
            context: self,
            elements,
            key_of: Rc::new(key),
            settings: KeyedSettings::default(),
            outputs: Vec::new(),
        }
    }
}

/// A stream whose elements have keys of type `K`, waiting for its keyed step.
///
/// A watermark may reach the step later than the elements that followed it. So a timer may fire
/// after more elements than in a pipeline, and an element that is late there may be on time here.
#[must_use]
pub struct KeyedStream<'a, 'scope, K, T> {
    context: &'a mut Context,
    elements: Stream<'scope, Timed<T>>,
    key_of: KeyOf<K, T>,
    settings: KeyedSettings,
    outputs: Vec<(String, ProducerBuilder)>,
}

impl<'scope, K, T> KeyedStream<'_, 'scope, K, T>
where
    K: Serialize + DeserializeOwned + 'static,
    T: ExchangeData,
{
    /// Into how many groups the keys are divided, up to 32,768. No more workers than that get keys.
    /// Default: 128 for new state. Stored state keeps its number.
    ///
    /// Group `g` is on worker `g % workers`.
    pub fn key_groups(mut self, groups: u16) -> Self {
        self.settings = self.settings.key_groups(groups);
        self
    }

    /// Has each key's state expire, as [in a pipeline](connector_base::pipeline::KeyedPipeline::time_to_live).
    pub fn time_to_live(mut self, time_to_live: impl Into<TimeToLive>) -> Self {
        self.settings = self.settings.time_to_live(time_to_live.into());
        self
    }

    /// Caps the step's state on each worker, as [in a pipeline](connector_base::pipeline::KeyedPipeline::max_state).
    pub fn max_state(mut self, limit: ByteSize) -> Self {
        self.settings = self.settings.max_state(limit);
        self
    }

    /// Adds an output that the step can [`emit_to`](KeyedContext::emit_to), or send late elements to. It
    /// is a sink of this name, as [`Context::write`] would make it.
    pub fn output(mut self, name: impl Into<String>, producer: ProducerBuilder) -> Self {
        self.outputs.push((name.into(), producer));
        self
    }

    /// Calls `on_element` for each element, on its key's worker and with the state of that key. An
    /// error fails the job.
    ///
    /// The state is stored under `name`, and follows its keys onto any number of workers. Elements
    /// from one worker keep their order.
    pub fn process<O: 'static>(
        self,
        name: &str,
        on_element: impl FnMut(T, &mut KeyedContext<'_, K, O>) -> Result<()> + 'static,
    ) -> Result<Stream<'scope, Timed<O>>> {
        self.process_with_timers(name, on_element, |_, _| {
            let message = "a timer fired with nothing to call: use `process_with_timers`";
            Err(Error::new(ErrorKind::Config, message))
        })
    }

    /// The same, and calls `on_timer` with the time of each timer that fires.
    ///
    /// Timers fire in order of time, before the watermark that reached them is passed on. The end of
    /// input fires them all.
    pub fn process_with_timers<O: 'static>(
        self,
        name: &str,
        on_element: impl FnMut(T, &mut KeyedContext<'_, K, O>) -> Result<()> + 'static,
        on_timer: impl FnMut(Timestamp, &mut KeyedContext<'_, K, O>) -> Result<()> + 'static,
    ) -> Result<Stream<'scope, Timed<O>>> {
        self.step(name, KeyedFunctions::new(on_element, on_timer))
    }

    /// Gives one result for each key and window. A window's value begins as `A::default()`, and `fold`
    /// adds each element to it. Elements from different workers arrive in any order.
    pub fn window<A>(
        self,
        name: &str,
        windows: Windows<T, A>,
        fold: impl FnMut(&mut A, &T) + 'static,
    ) -> Result<Stream<'scope, Timed<Window<K, A>>>>
    where
        A: Default + Serialize + DeserializeOwned + Send + 'static,
    {
        self.step(name, windows.fold::<K, _>(fold))
    }

    /// Drops each element that comes [`within`](Deduplicate::new) some time of one of its key that has
    /// passed. A key is forgotten after that time.
    pub fn deduplicate(
        self,
        name: &str,
        within: impl Into<TimeToLive>,
    ) -> Result<Stream<'scope, Timed<T>>> {
        self.step(name, Deduplicate::new(within))
    }

    fn step<L>(self, name: &str, logic: L) -> Result<Stream<'scope, Timed<L::Output>>>
    where
        L: KeyedLogic<K, T, Output: 'static> + 'static,
    {
        let outputs: Vec<_> = self.outputs.iter().map(|(name, _)| name.clone()).collect();
        for needed in logic.outputs() {
            if !outputs.iter().any(|output| output == needed) {
                return Err(unknown_output(needed).context(format!("the operator {name:?}")));
            }
        }
        let settings = Settings {
            name,
            keyed: self.settings,
            outputs,
        };
        let front = LogicFront::new(self.key_of.clone(), logic);
        let key_of = self.key_of;
        let streams = step::build(
            self.context,
            settings,
            self.elements,
            move |(element, _): &Timed<T>, groups, buffer| {
                groups.group_of(&key_of(element), buffer)
            },
            front,
        )?;
        for ((name, producer), records) in self.outputs.into_iter().zip(streams.named) {
            self.context.write(&name, records, producer)?;
        }
        Ok(streams.main)
    }
}

/// A result of an outer join. It has one element or both.
type Outer<L, R> = (Option<L>, Option<R>);

impl<'scope, K, L, R> KeyedStream<'_, 'scope, K, Side<L, R>>
where
    K: Serialize + DeserializeOwned + 'static,
    L: Clone + Serialize + DeserializeOwned + Send + 'static,
    R: Clone + Serialize + DeserializeOwned + Send + 'static,
{
    /// Gives each pair of a left and a right element that are partners.
    pub fn join(
        self,
        name: &str,
        join: IntervalJoin<L, R>,
    ) -> Result<Stream<'scope, Timed<(L, R)>>> {
        self.step(name, join.inner::<K>())
    }

    /// The same, and gives each element that has found no partner by itself, once none can come.
    pub fn outer_join(
        self,
        name: &str,
        join: IntervalJoin<L, R>,
    ) -> Result<Stream<'scope, Timed<Outer<L, R>>>> {
        self.step(name, join.outer::<K>())
    }
}

impl<K, T> fmt::Debug for KeyedStream<'_, '_, K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyedStream")
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}
