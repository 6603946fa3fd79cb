//! The base crate, through its public API.

mod alignment;
mod checkpoint;
mod decoding;
mod embedding;
mod encoded;
mod extractors;
mod future;
mod groups;
mod hybrid;
mod idleness;
mod mailbox;
mod mirroring;
mod observe;
mod operating;
mod origins;
mod pipeline;
mod producer;
mod reading;
mod restore;
mod script;
mod series;
mod state;
mod unpausable;
