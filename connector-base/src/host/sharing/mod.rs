//! The decisions of one member of a group that shares a source. It has no clock and does no I/O.
//!
//! A server outside the job says which splits are the member's. For each split it also keeps a row:
//! the position, and a `note` with the watermark at that position. The `roster` is what one member
//! knows of all the group's splits, and says how far the others let it go. The [`Participant`]
//! starts and stops the member's own splits, and says what to write. Its `timetable` says when.
//!
//! A *grant* is one unbroken period in which a split is a member's. In a *round*, a member flushes
//! its outputs, writes its own rows, and then reads all rows.
//!
//! `source/share` feeds it from Tokio, and the `simulation` feeds it from a seed.

mod messages;
mod note;
mod participant;
mod roster;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
mod timetable;

pub(crate) use messages::{
    Change, Grant, Grants, Holdup, ListRequest, Peers, ReadRequest, RowsRead, StoredRow, Survey,
    Update,
};
pub(crate) use note::Note;
pub(crate) use participant::{GroupReader, Participant, Terms};
