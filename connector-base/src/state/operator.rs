//! The stored form of operator state, which is one value for all of a step's elements.
//!
//! It is a line of JSON that gives the version and the codec, and then the value.

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::codec::{self, CODEC, malformed};
use crate::Result;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Header {
    version: u32,
    #[serde(default)]
    codec: String,
}

pub(crate) fn encode_operator_state<S: Serialize>(state: &S) -> Result<Vec<u8>> {
    let header = Header {
        version: VERSION,
        codec: CODEC.to_owned(),
    };
    let mut stored = serde_json::to_vec(&header)?;
    stored.push(b'\n');
    codec::encode(state, &mut stored)?;
    Ok(stored)
}

/// Warns, in the name of `step`, of stored fields that an `S` leaves out.
pub(crate) fn decode_operator_state<S: DeserializeOwned>(step: &str, stored: &[u8]) -> Result<S> {
    let mut parts = stored.splitn(2, |byte| *byte == b'\n');
    let header = parts.next().unwrap_or_default();
    let value = parts.next().unwrap_or_default();
    let header: Header = serde_json::from_slice(header).map_err(|_| malformed())?;
    codec::check_form(header.version, VERSION, header.codec == CODEC)?;
    let state = codec::decode(value)?;
    codec::report_unread_fields::<S>(&format!("step {step:?}"), [value]);
    Ok(state)
}
