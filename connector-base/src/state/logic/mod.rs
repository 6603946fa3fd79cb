//! What a keyed step does with its elements: the user's functions, windows, a join or deduplication.
//!
//! Each is a [`KeyedLogic`], which keeps all its state in the engine. So every host runs them alike.

mod deduplicate;
mod functions;
mod join;
mod rejects;
mod windows;

use std::time::Duration;

pub use deduplicate::Deduplicate;
pub use functions::KeyedFunctions;
pub use join::{IntervalJoin, Side};
pub use windows::{Window, Windows};

use super::{KeyedEngine, KeyedOutput};
use crate::{Error, ErrorKind, Result, Timestamp};

/// What a keyed step does with elements of type `T`, whose keys are of type `K`.
///
/// This is for a host of your own: [`KeyedEngine`] says when to make each call. An error from any of
/// them fails the job.
pub trait KeyedLogic<K, T> {
    /// What it emits.
    type Output;

    /// Checks the settings, and sets up an engine that has no state yet.
    fn start(&mut self, _engine: &mut KeyedEngine<K>) -> Result<()> {
        Ok(())
    }

    /// The named outputs that it is known to send to.
    fn outputs(&self) -> Vec<&str> {
        Vec::new()
    }

    /// Takes in an element with its key and event time.
    fn process(
        &mut self,
        engine: &mut KeyedEngine<K>,
        key: &K,
        element: T,
        timestamp: Option<Timestamp>,
        output: &mut dyn KeyedOutput<Self::Output>,
    ) -> Result<()>;

    /// Handles the first timer that is due, and says whether there was one.
    fn fire(
        &mut self,
        engine: &mut KeyedEngine<K>,
        output: &mut dyn KeyedOutput<Self::Output>,
    ) -> Result<bool>;
}

/// `duration` in the unit of event time. To round it would silently give other results.
fn whole_millis(what: &str, duration: Duration) -> Result<i64> {
    match i64::try_from(duration.as_millis()) {
        Ok(millis) if duration.subsec_nanos().is_multiple_of(1_000_000) => Ok(millis),
        _ => {
            let message = format!(
                "{what} must be a whole number of milliseconds that fits in 63 bits, not {duration:?}"
            );
            Err(Error::new(ErrorKind::Config, message))
        }
    }
}
