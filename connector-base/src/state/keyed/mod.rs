//! The one engine for state and timers by key. It does no I/O of its own.
//!
//! A host gives each element's key to the [`KeyedEngine`], which encodes it and finds its key group.
//! The user's function gets a [`KeyedContext`], whose handles and timers become entries of a sorted
//! table in a [store](super::KeyedStore). What the function emits goes to the host's
//! [`KeyedOutput`]. At a checkpoint the host takes a [`KeyedSnapshot`], and writes it group by group.
//!
//! Windows and joins skip the context: the engine keeps their state `decoded` between checkpoints.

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
