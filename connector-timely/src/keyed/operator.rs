//! An operator with one state and event-time timers for each key, as a front on the keyed engine.
//!
//! The engine has the timers, the key groups and the stored form. The states stay decoded here
//! between checkpoints, so a value that sets no timer costs no encoding. Timers that are due are
//! taken out of the engine before they fire, since only the front can put them in the keys' order.

use std::{
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
    fmt,
};

use connector_base::{
    Result, Timestamp,
    state::{self, KeyGroups, KeyedEngine, KeyedSettings},
};
use serde::{Serialize, de::DeserializeOwned};
use timely::ExchangeData;

use super::{
    Timed,
    front::Front,
    outputs::Emitted,
    step::{self, Settings},
    version_1,
};
use crate::{Context, StatePart, Stream};

/// Each key's state is stored as the engine's value of this name.
const STATE: &str = "state";

/// What [`Context::keyed`] runs. An error fails the job.
///
/// Only what is in the [`KeyedContext`] is checkpointed, not the fields of `self`.
pub trait KeyedOperator: Sized + 'static {
    /// Decides the worker. Its serialized form must stay the same from run to run.
    type Key: ExchangeData + Ord + Clone;
    /// What comes with a key.
    type Value: ExchangeData;
    /// What is kept for a key. It is stored as MessagePack with field names, so it can gain fields.
    type State: Serialize + DeserializeOwned;
    /// What is emitted.
    type Output: 'static;

    /// Into how many groups the keys are divided, up to 32,768. No more workers than that get keys.
    /// Default: 128 for new state. Stored state keeps its number.
    const KEY_GROUPS: Option<u16> = None;

    /// Takes in one value. Values from one worker keep their order.
    fn on_value(&mut self, value: Self::Value, context: &mut KeyedContext<'_, Self>) -> Result<()>;

    /// Called in order of time and then of key, once the watermark has reached a timer or the input
    /// has ended.
    fn on_timer(&mut self, _time: Timestamp, _context: &mut KeyedContext<'_, Self>) -> Result<()> {
        Ok(())
    }
}

/// One key's state and timers, and the operator's output.
pub struct KeyedContext<'a, O: KeyedOperator> {
    key: &'a O::Key,
    state: &'a mut Option<O::State>,
    timer_changes: &'a mut Vec<(Timestamp, TimerChange)>,
    output: &'a mut Vec<O::Output>,
    watermark: Option<Timestamp>,
}

impl<O: KeyedOperator> KeyedContext<'_, O> {
    /// The key.
    pub fn key(&self) -> &O::Key {
        self.key
    }

    /// The key's state. `None` takes no memory.
    pub fn state(&mut self) -> &mut Option<O::State> {
        self.state
    }

    /// The operator's watermark. A value at or before it is late.
    pub fn watermark(&self) -> Option<Timestamp> {
        self.watermark
    }

    /// Sets a timer. Setting the same one twice is setting it once.
    ///
    /// One that a timer sets at the end of input doesn't fire in this run.
    pub fn set_timer(&mut self, time: Timestamp) {
        self.timer_changes.push((time, TimerChange::Set));
    }

    /// Deletes a timer, if it is set.
    pub fn delete_timer(&mut self, time: Timestamp) {
        self.timer_changes.push((time, TimerChange::Delete));
    }

    /// Emits an element.
    pub fn emit(&mut self, output: O::Output) {
        self.output.push(output);
    }
}

impl<O: KeyedOperator> fmt::Debug for KeyedContext<'_, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyedContext")
            .field("watermark", &self.watermark)
            .finish_non_exhaustive()
    }
}

impl Context {
    /// Sends each pair to its key's worker, and runs `operator` there. Its state and timers are
    /// checkpointed under `name`, and follow their keys onto any number of workers.
    pub fn keyed<'scope, O: KeyedOperator>(
        &mut self,
        name: &str,
        pairs: Stream<'scope, (O::Key, O::Value)>,
        operator: O,
    ) -> Result<Stream<'scope, O::Output>> {
        let mut keyed = KeyedSettings::default();
        if let Some(groups) = O::KEY_GROUPS {
            keyed = keyed.key_groups(groups);
        }
        let settings = Settings {
            name,
            keyed,
            outputs: Vec::new(),
        };
        let front = OperatorFront {
            operator,
            states: BTreeMap::new(),
            timer_changes: Vec::new(),
            watermark: None,
            has_fired_last: false,
        };
        let streams = step::build(
            self,
            settings,
            pairs,
            |(key, _): &(O::Key, O::Value), groups, buffer| groups.group_of(key, buffer),
            front,
        )?;
        Ok(streams.main)
    }
}

#[derive(Clone, Copy)]
enum TimerChange {
    Set,
    Delete,
}

impl TimerChange {
    fn apply<K: Ord>(self, timer: (Timestamp, K), timers: &mut TakenTimers<K>) {
        match self {
            Self::Set => timers.insert(timer),
            Self::Delete => timers.remove(&timer),
        };
    }
}

/// Timers that are out of the engine, in the order in which they fire.
type TakenTimers<K> = BTreeSet<(Timestamp, K)>;

/// Moves the timers that are due from `engine` to `taken`.
fn take_due<K>(engine: &mut KeyedEngine<K>, taken: &mut TakenTimers<K>) -> Result<()>
where
    K: Serialize + DeserializeOwned + Ord + Clone,
{
    let mut take = |time, context: &mut state::KeyedContext<'_, K, ()>| {
        taken.insert((time, context.key().clone()));
        Ok(())
    };
    while engine.fire(&mut unused_output(), &mut take)? {}
    Ok(())
}

/// Makes `changes` to the timers of `key`.
fn change_timers<K: Serialize + DeserializeOwned>(
    engine: &mut KeyedEngine<K>,
    key: &K,
    changes: impl IntoIterator<Item = (Timestamp, TimerChange)>,
) -> Result<()> {
    let mut unused = unused_output();
    let mut context = engine.context(key, None, &mut unused)?;
    for (time, change) in changes {
        match change {
            TimerChange::Set => context.set_timer(time)?,
            TimerChange::Delete => context.delete_timer(time)?,
        }
    }
    Ok(())
}

/// The engine's context needs an output, though the operator emits through its own.
fn unused_output() -> Emitted<Timed<()>> {
    Emitted::new()
}

struct OperatorFront<O: KeyedOperator> {
    operator: O,
    /// A state is `None` only during a call for its key.
    states: BTreeMap<O::Key, Option<O::State>>,
    /// What the last call has asked for, until the engine is told.
    timer_changes: Vec<(Timestamp, TimerChange)>,
    /// The engine's watermark, or the latest time that there is once the input has ended.
    watermark: Option<Timestamp>,
    /// The timers have fired for the end of input, and no value has come since.
    has_fired_last: bool,
}

impl<O: KeyedOperator> OperatorFront<O> {
    fn call(
        &mut self,
        key: &O::Key,
        output: &mut Vec<O::Output>,
        call: impl FnOnce(&mut O, &mut KeyedContext<'_, O>) -> Result<()>,
    ) -> Result<()> {
        debug_assert!(self.timer_changes.is_empty());
        let mut entry = match self.states.entry(key.clone()) {
            Entry::Occupied(entry) => entry,
            Entry::Vacant(entry) => entry.insert_entry(None),
        };
        let mut context = KeyedContext {
            key,
            state: entry.get_mut(),
            timer_changes: &mut self.timer_changes,
            output,
            watermark: self.watermark,
        };
        let result = call(&mut self.operator, &mut context);
        if entry.get().is_none() {
            entry.remove();
        }
        result
    }

    fn on_timer(
        &mut self,
        key: &O::Key,
        time: Timestamp,
        output: &mut Vec<O::Output>,
    ) -> Result<()> {
        self.call(key, output, |operator, context| {
            operator.on_timer(time, context)
        })
    }
}

impl<O: KeyedOperator> Front for OperatorFront<O> {
    type Key = O::Key;
    type Input = (O::Key, O::Value);
    type Output = O::Output;

    fn on_input(
        &mut self,
        input: Vec<Self::Input>,
        engine: &mut KeyedEngine<O::Key>,
        emitted: &mut Emitted<O::Output>,
    ) -> Result<()> {
        for (key, value) in input {
            self.has_fired_last = false;
            self.call(&key, &mut emitted.elements, |operator, context| {
                operator.on_value(value, context)
            })?;
            if !self.timer_changes.is_empty() {
                change_timers(engine, &key, self.timer_changes.drain(..))?;
            }
        }
        Ok(())
    }

    fn fire_due(
        &mut self,
        engine: &mut KeyedEngine<O::Key>,
        emitted: &mut Emitted<O::Output>,
    ) -> Result<()> {
        self.watermark = engine.watermark();
        let mut due = TakenTimers::new();
        take_due(engine, &mut due)?;
        while let Some((time, key)) = due.pop_first() {
            self.on_timer(&key, time, &mut emitted.elements)?;
            for (time, change) in self.timer_changes.drain(..) {
                if Some(time) <= self.watermark {
                    change.apply((time, key.clone()), &mut due);
                } else {
                    change_timers(engine, &key, [(time, change)])?;
                }
            }
        }
        Ok(())
    }

    /// An operator can't ask whether the input has ended, so one whose timers always set the next
    /// would never stop. So only the timers that are set now fire, and those that they set are kept
    /// for a later run.
    fn fire_last(
        &mut self,
        engine: &mut KeyedEngine<O::Key>,
        emitted: &mut Emitted<O::Output>,
    ) -> Result<()> {
        self.watermark = Some(Timestamp::from_millis(i64::MAX));
        if self.has_fired_last {
            return Ok(());
        }
        self.has_fired_last = true;
        let mut timers = TakenTimers::new();
        while engine.next_last_round()? {
            take_due(engine, &mut timers)?;
        }
        for timer in timers.clone() {
            // An earlier timer may have deleted it.
            let Some((time, key)) = timers.take(&timer) else {
                continue;
            };
            self.on_timer(&key, time, &mut emitted.elements)?;
            for (time, change) in self.timer_changes.drain(..) {
                change.apply((time, key.clone()), &mut timers);
            }
        }
        for (time, key) in timers {
            change_timers(engine, &key, [(time, TimerChange::Set)])?;
        }
        Ok(())
    }

    fn take_state(&mut self, engine: &mut KeyedEngine<O::Key>) -> Result<()> {
        self.states.clear();
        engine.take_values(STATE, |key, state| {
            self.states.insert(key, Some(state));
        })
    }

    fn write_state(&self, engine: &mut KeyedEngine<O::Key>, groups: &mut [Vec<u8>]) -> Result<()> {
        for (key, state) in &self.states {
            if let Some(state) = state {
                engine.write_value(key, STATE, state, groups)?;
            }
        }
        Ok(())
    }

    fn migrate(name: &str, old: &[StatePart], groups: KeyGroups) -> Result<Vec<StatePart>> {
        version_1::migrate::<O::Key, O::State>(name, STATE, old, groups)
    }
}
