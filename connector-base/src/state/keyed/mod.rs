//! The one engine for state and timers by key. It does no I/O of its own.
//!
//! A host gives each element's key to the [`KeyedEngine`], which encodes it and finds its key group.
//! The user's function gets a [`KeyedContext`], whose handles and timers become entries of a sorted
//! table in a [store](super::KeyedStore). What the function emits goes to the host's
//! [`KeyedOutput`]. At a checkpoint the host takes a [`KeyedSnapshot`], and writes it group by group.
//!
//! Windows and joins skip the context: the engine keeps their state `decoded` between checkpoints.
//!
//! # The stored form
//!
//! Operator state is version 1. Keyed state is version 2 if it has anything that is marked so below,
//! and otherwise version 1. Samples are in `connector-base/tests/fixtures`, as `checkpoints-v1` and
//! `keyed-v2`.
//!
//! Operator state is the line `{"version":1,"codec":"msgpack"}`, and then the value.
//!
//! Keyed state has a JSON header with `version`, `key_groups`, `hash` (`crc32c`) and `codec`
//! (`msgpack`). A key's group is the CRC-32C of its encoding, modulo the number of groups. A group is
//! a run of entries, in any order. Each is the lengths of its key and of its value (32 bits,
//! little-endian), and then both.
//!
//! | Entry | Its key | Its value |
//! |---|---|---|
//! | Timer | Byte 0, the time in milliseconds (64 bits, big-endian, sign flipped), the user's key | Empty |
//! | Value | Byte 1, the user's key, the name | The value |
//! | List length | Byte 2, the user's key, the name | The length |
//! | List element | The same, and the index | The element |
//! | Map entry | Byte 3, the user's key, the name, the map key | The value |
//! | Timer with a tag (version 2) | That of a timer, and the tag | The tag's length |
//! | Timer on the clock (version 2) | The same, with byte 4 | The tag's length |
//! | Last write, for a time to live (version 2) | Byte 5, the user's key | The time, or the least one if it isn't known |
//! | Expiry (version 2) | That of a timer, with byte 6. Its time is at or before the last write | Empty |
//!
//! | Field of the header, in version 2 | Meaning |
//! |---|---|
//! | `definition` | What a step with windows, a join or deduplication computes, in words that a restore compares |
//! | `closed_until` | For each group, the event time up to which results have been given. It is left out once the input has ended |
//! | `watermark` | What timers on the clock take their event time from after a restore |
//! | `expires` | Each key with state has the time of its last write |
//!
//! A key's windows are its value `windows`, a list of `start`, `end` and `value`. A join's is
//! `waiting`, whose lists `left` and `right` have `until`, `matched` and `element`. Either has one
//! timer, for whatever ends first. Deduplication keeps the event times that have passed in `passed`.

mod closed;
mod contents;
mod context;
mod decoded;
mod engine;
mod entry;
mod expiry;
mod groups;
mod handles;
mod header;
mod inventory;
mod key_bytes;
mod scope;
mod settings;
mod snapshot;
mod table;
mod timers;

pub use context::{KeyedContext, KeyedOutput};
pub(super) use decoded::KeyState;
pub use engine::KeyedEngine;
pub use expiry::TimeToLive;
pub use groups::KeyGroups;
pub use handles::{ListState, MapState, ValueState};
pub use settings::KeyedSettings;
pub use snapshot::KeyedSnapshot;
