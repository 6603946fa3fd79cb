//! Drops the repeats of a key, for as long as its state lives.

use serde::{Serialize, de::DeserializeOwned};

use super::KeyedLogic;
use crate::{
    Result, Timestamp,
    state::{KeyedEngine, KeyedOutput, TimeToLive},
};

/// The name of a key's value, which has the event times of the elements that have passed.
const PASSED: &str = "passed";

/// The logic that drops an element if another of its key has passed within some time of it.
#[derive(Debug)]
pub struct Deduplicate {
    within: TimeToLive,
}

impl Deduplicate {
    /// In event time, two elements are repeats if their times are less than `within` apart. On the
    /// clock, an element is a repeat if it arrives less than that after the one that passed.
    pub fn new(within: impl Into<TimeToLive>) -> Self {
        let within = within.into();
        Self { within }
    }
}

impl<K: Serialize + DeserializeOwned, T> KeyedLogic<K, T> for Deduplicate {
    type Output = T;

    fn start(&mut self, engine: &mut KeyedEngine<K>) -> Result<()> {
        let definition = if self.within.is_on_clock() {
            "deduplication on the clock"
        } else {
            "deduplication in event time"
        };
        engine.define(definition.to_owned())?;
        engine.set_time_to_live(self.within)
    }

    fn process(
        &mut self,
        engine: &mut KeyedEngine<K>,
        key: &K,
        element: T,
        timestamp: Option<Timestamp>,
        output: &mut dyn KeyedOutput<T>,
    ) -> Result<()> {
        let mut context = engine.context(key, timestamp, output)?;
        let stored = context.value::<Vec<Timestamp>>(PASSED).get()?;
        let mut passed = Vec::new();
        match timestamp {
            // State may outlive its time by as much as the watermark lags, so the times decide.
            Some(time) if !self.within.is_on_clock() => {
                let within = self.within.duration();
                passed = stored.unwrap_or_default();
                let is_near = |other: &Timestamp| time - within < *other && *other < time + within;
                if passed.iter().any(is_near) {
                    return Ok(());
                }
                passed.retain(|other| Some(*other + within) > context.watermark());
                passed.push(time);
            }
            _ if stored.is_some() => return Ok(()),
            _ => {}
        }
        context.value(PASSED).set(&passed)?;
        context.emit(element);
        Ok(())
    }

    fn fire(
        &mut self,
        engine: &mut KeyedEngine<K>,
        output: &mut dyn KeyedOutput<T>,
    ) -> Result<bool> {
        // It sets no timer, so all that can be due is the expiry of a key.
        engine.fire(output, |_, _| Ok(()))
    }
}
