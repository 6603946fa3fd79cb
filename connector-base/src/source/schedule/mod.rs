//! Decides which split is fetched, and which record is next. It has no clock and does no I/O.
//!
//! Each split that is being read has a `slot`. When its `buffer` runs low, the `planner` leases part
//! of the memory `budget`, and gives the folder `fetch` a [`Command`] with that allowance. The
//! records come back as a [`Chunk`] in a [`Delivery`], and wait in the buffer. When the gate gives
//! their split a turn, the [`Scheduler`] moves them into a [`Batch`], which the folder `reader` hands
//! out. Only then does the split's position move.

mod batch;
mod budget;
mod buffer;
mod chunk;
mod encoded;
mod inline_queue;
mod messages;
mod notice;
mod planner;
mod scheduler;
mod shares;
mod slot;
mod slots;
mod status;
mod typed;

pub use batch::{Batch, Event, Events};
pub(super) use budget::Lease;
pub(super) use chunk::{Chunk, Decoded, Records};
pub(super) use encoded::Encoded;
pub(super) use messages::{Command, Content, Delivery, Dropped, SlotId, Tail};
pub(super) use notice::{Notice, Standing, Tally};
pub(super) use scheduler::{FutureRecord, Rules, Scheduler};
pub(super) use slot::Slot;
pub use status::ReaderStatus;
pub(super) use typed::{Sessions, Typed, Waiting};
