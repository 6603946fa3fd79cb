//! What stands between a step and the user's code.

use connector_base::{
    Error, ErrorKind, Result,
    state::{KeyGroups, KeyedEngine},
};
use serde::{Serialize, de::DeserializeOwned};
use timely::ExchangeData;

use super::outputs::Emitted;
use crate::StatePart;

/// Calls the user's code in the form that it was written in. The engine has its keys and timers.
pub(super) trait Front: 'static {
    type Key: Serialize + DeserializeOwned + 'static;
    type Input: ExchangeData;
    type Output: 'static;

    /// Sets up an engine that has no state yet.
    fn start(&mut self, _engine: &mut KeyedEngine<Self::Key>) -> Result<()> {
        Ok(())
    }

    /// Processes elements in order.
    fn on_input(
        &mut self,
        input: Vec<Self::Input>,
        engine: &mut KeyedEngine<Self::Key>,
        emitted: &mut Emitted<Self::Output>,
    ) -> Result<()>;

    /// Fires the timers that the engine's watermark has reached.
    fn fire_due(
        &mut self,
        engine: &mut KeyedEngine<Self::Key>,
        emitted: &mut Emitted<Self::Output>,
    ) -> Result<()>;

    /// Fires the remaining timers, since the input has ended. It may be called many times.
    fn fire_last(
        &mut self,
        engine: &mut KeyedEngine<Self::Key>,
        emitted: &mut Emitted<Self::Output>,
    ) -> Result<()>;

    /// Replaces any state that the front holds itself by that of a newly restored engine.
    fn take_state(&mut self, _engine: &mut KeyedEngine<Self::Key>) -> Result<()> {
        Ok(())
    }

    /// Appends any state that the front holds itself to the stored form of its groups.
    fn write_state(
        &self,
        _engine: &mut KeyedEngine<Self::Key>,
        _groups: &mut [Vec<u8>],
    ) -> Result<()> {
        Ok(())
    }

    /// Rewrites parts of format version 1 as parts of today's, which may belong on other workers.
    fn migrate(_name: &str, _old: &[StatePart], _groups: KeyGroups) -> Result<Vec<StatePart>> {
        let message = "its stored state is that of a `KeyedOperator` or a hook: run it as that, or \
                       start afresh under a new name";
        Err(Error::new(ErrorKind::CorruptState, message))
    }
}
