//! What steps remember from one element to the next.
//!
//! An element that reaches a keyed step goes to the step's `logic`: the user's functions, [`Windows`]
//! or an [`IntervalJoin`]. That runs on the engine in `keyed`, which turns each key's state and
//! timers into entries of a sorted map, which `store` holds in memory or on disk. A [`StateBackend`]
//! chooses the store, and names the storage for checkpoints. What the logic emits goes back to its
//! host: the next step of a [`Pipeline`](crate::Pipeline), or a timely dataflow.
//!
//! To use keyed state, start at [`Pipeline::key_by`](crate::Pipeline::key_by). To run keyed functions
//! in a host of your own, start at [`KeyedEngine`].

mod backend;
mod codec;
mod keyed;
mod logic;
mod operator;
mod store;

#[cfg(feature = "redb")]
pub use backend::RedbBackend;
pub use backend::{
    AnyBackend, BackendConfig, BackendFactory, FileBackend, MemoryBackend, StateBackend,
};
pub(crate) use codec::malformed;
pub use keyed::{
    KeyGroups, KeyedContext, KeyedEngine, KeyedOutput, KeyedSettings, KeyedSnapshot, ListState,
    MapState, TimeToLive, ValueState,
};
pub use logic::{Deduplicate, IntervalJoin, KeyedFunctions, KeyedLogic, Side, Window, Windows};
pub(crate) use operator::{decode_operator_state, encode_operator_state};
pub use store::{KeyedStore, KeyedView, Visit};
