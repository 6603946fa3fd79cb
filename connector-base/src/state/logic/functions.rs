//! A user's own functions for elements and timers.

use std::{fmt, marker::PhantomData};

use serde::{Serialize, de::DeserializeOwned};

use super::KeyedLogic;
use crate::{
    Result, Timestamp,
    state::{KeyedContext, KeyedEngine, KeyedOutput},
};

/// The logic that calls one function for each element and another for each timer. They emit an `O`.
pub struct KeyedFunctions<E, F, O> {
    on_element: E,
    on_timer: F,
    output_type: PhantomData<fn() -> O>,
}

impl<E, F, O> KeyedFunctions<E, F, O> {
    /// `on_timer` is given the time of the timer.
    pub fn new<K, T>(on_element: E, on_timer: F) -> Self
    where
        E: FnMut(T, &mut KeyedContext<'_, K, O>) -> Result<()>,
        F: FnMut(Timestamp, &mut KeyedContext<'_, K, O>) -> Result<()>,
    {
        Self {
            on_element,
            on_timer,
            output_type: PhantomData,
        }
    }
}

impl<K, T, O, E, F> KeyedLogic<K, T> for KeyedFunctions<E, F, O>
where
    K: Serialize + DeserializeOwned,
    E: FnMut(T, &mut KeyedContext<'_, K, O>) -> Result<()>,
    F: FnMut(Timestamp, &mut KeyedContext<'_, K, O>) -> Result<()>,
{
    type Output = O;

    fn process(
        &mut self,
        engine: &mut KeyedEngine<K>,
        key: &K,
        element: T,
        timestamp: Option<Timestamp>,
        output: &mut dyn KeyedOutput<O>,
    ) -> Result<()> {
        (self.on_element)(element, &mut engine.context(key, timestamp, output)?)
    }

    fn fire(
        &mut self,
        engine: &mut KeyedEngine<K>,
        output: &mut dyn KeyedOutput<O>,
    ) -> Result<bool> {
        engine.fire(output, &mut self.on_timer)
    }
}

impl<E, F, O> fmt::Debug for KeyedFunctions<E, F, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyedFunctions").finish_non_exhaustive()
    }
}
