//! Shares a stream's shards among the members of a group, by leases in a DynamoDB table.
//!
//! The table is the Kinesis Client Library's (KCL's): a `row` for each shard holds its owner, a
//! counter and its checkpoint. `format` spells rows and their conditional writes as DynamoDB's
//! items and expressions, and `table` makes the calls, on a client from `connect`.
//!
//! `machine` decides what one member writes and when, with `balance` choosing the leases to move.
//! Neither does I/O. `keeper` feeds them the table and the clock, and tells the base the outcome.
//!
//! - **Holding.** The owner raises the counter in every write. A lease whose counter stands still
//!   for its duration, on the observer's clock, may be taken. The owner drops it a little sooner.
//! - **Fencing.** An owner's write requires that the row names that owner, and has a lower counter
//!   than the write sets. So neither a former owner's write nor a delayed one can land.
//! - **Handing over.** A member with too few leases asks for one, by putting its id in the row. The
//!   owner stops the shard, stores its position and releases it, and then the asker takes it.
//!
//! Our own attributes start with `connector`, and carry a version. They hold the watermark and the
//! full position, and count only while the row's checkpoint is the one that they were written with.
//!
//! A child's lease is taken only when its parents are stored as finished, whichever members read
//! them. A finished shard's row is deleted once the shard has expired.

mod balance;
mod connect;
mod format;
mod keeper;
mod machine;
mod row;
#[cfg(test)]
mod simulation;
mod table;
#[cfg(test)]
mod tests;

pub(crate) use self::{
    connect::LeaseSettings,
    keeper::Keeper,
    row::{Checkpoint, Holder, Lease, Progress, member_name},
    table::Table,
};
