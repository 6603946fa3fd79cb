//! What a program may say of any keyed step.

use bytesize::ByteSize;
use serde::{Serialize, de::DeserializeOwned};

use super::{KeyGroups, KeyedEngine, TimeToLive};
use crate::Result;

/// The settings of a keyed step, as a host collects them. They are described on the setters of
/// [`KeyedPipeline`](crate::pipeline::KeyedPipeline).
#[derive(Debug, Clone, Copy, Default)]
#[must_use]
pub struct KeyedSettings {
    key_groups: Option<u16>,
    time_to_live: Option<TimeToLive>,
    max_state: Option<ByteSize>,
}

impl KeyedSettings {
    /// Asks for this many key groups.
    pub fn key_groups(mut self, groups: u16) -> Self {
        self.key_groups = Some(groups);
        self
    }

    /// Has each key's state expire.
    pub fn time_to_live(mut self, time_to_live: TimeToLive) -> Self {
        self.time_to_live = Some(time_to_live);
        self
    }

    /// Caps the size of the state.
    pub fn max_state(mut self, limit: ByteSize) -> Self {
        self.max_state = Some(limit);
        self
    }

    /// The groups that were asked for, for [`KeyGroups::choose`].
    pub fn groups(&self) -> Result<Option<KeyGroups>> {
        self.key_groups.map(KeyGroups::new).transpose()
    }

    /// Gives the other settings to an engine that has no state yet.
    pub fn apply<K: Serialize + DeserializeOwned>(
        &self,
        engine: &mut KeyedEngine<K>,
    ) -> Result<()> {
        if let Some(limit) = self.max_state {
            engine.set_max_state(limit);
        }
        if let Some(time_to_live) = self.time_to_live {
            engine.set_time_to_live(time_to_live)?;
        }
        Ok(())
    }
}
