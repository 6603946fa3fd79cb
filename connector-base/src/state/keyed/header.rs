//! What is stored beside a step's key groups, and says how they are to be read.

use std::ops::Not;

use serde::{Deserialize, Serialize};

use crate::{
    Result, Timestamp,
    state::codec::{self, CODEC, malformed},
};

/// Version 2 adds the optional fields, tags, timers on the clock, and the entries of a time to live.
const NEWEST_VERSION: u32 = 2;
const HASH: &str = "crc32c";

#[derive(Serialize, Deserialize)]
pub(super) struct Header {
    version: u32,
    pub(super) key_groups: u16,
    hash: String,
    codec: String,
    /// What the step computes, if its state makes sense only for that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) definition: Option<String>,
    /// For each group, the event time up to which its results have been given. It may be empty.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) closed_until: Vec<Option<Timestamp>>,
    /// What timers on the clock take their event time from, until a restored step has a watermark.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) watermark: Option<Timestamp>,
    /// Whether each key's state has the time of its last write.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub(super) expires: bool,
}

impl Header {
    pub(super) fn new(key_groups: u16) -> Self {
        Self {
            version: 1,
            key_groups,
            hash: HASH.to_owned(),
            codec: CODEC.to_owned(),
            definition: None,
            closed_until: Vec::new(),
            watermark: None,
            expires: false,
        }
    }

    pub(super) fn decode(stored: &[u8]) -> Result<Self> {
        // The version is checked first, since another version may have other fields.
        let header: serde_json::Value = serde_json::from_slice(stored).map_err(|_| malformed())?;
        let version = u32::deserialize(&header["version"]).map_err(|_| malformed())?;
        let is_known = header["hash"] == HASH && header["codec"] == CODEC;
        codec::check_form(version, NEWEST_VERSION, is_known)?;
        Self::deserialize(header).map_err(|_| malformed())
    }

    /// A step that uses nothing of version 2 stays at version 1, so that its job can be rolled back.
    pub(super) fn encode(mut self, has_new_timers: bool) -> Result<Vec<u8>> {
        if has_new_timers || self.definition.is_some() || self.expires {
            self.version = NEWEST_VERSION;
        }
        Ok(serde_json::to_vec(&self)?)
    }
}
