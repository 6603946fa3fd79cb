//! The base crate, through its public API.

mod alignment;
mod groups;
mod idleness;
mod mailbox;
mod observe;
mod producer;
mod reading;
mod restore;
mod script;
