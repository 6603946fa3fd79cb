//! Membership of a consumer group, on our own client.
//!
//! `membership` runs the heartbeats, by the `consumer` protocol (KIP-848) or the `classic` one, in
//! which a leading member runs the `assignor`. Either tells the `seat` which partitions are ours and
//! what to commit with. `offsets` reads and writes the group's offsets, and `metadata` is what we
//! store beside each.
//!
//! Kafka checks who commits, but not whose partition it is. So a partition is given back to the
//! coordinator only after its last commit, and one that is lost is dropped before the member joins
//! again.
//!
//! Kafka can't make a plain commit conditional. So one that timed out may still arrive after the
//! same member's next, and move the offset back until the member commits that partition again. A
//! crash just then repeats more records, and loses none. With exactly-once that can't happen.
//!
//! Under the consumer protocol, an offset's retention counts from its commit. So a member also
//! commits the offsets that haven't changed: every 12 intervals, at least about hourly, and
//! whenever it gives a partition up.
//!
//! A partition whose last owner has sent its offset in a transaction that is still open waits for
//! the outcome, while the others flow.

mod assignor;
mod classic;
mod consumer;
mod membership;
pub(crate) mod metadata;
mod offsets;
mod seat;

pub(crate) use membership::Membership;
pub(crate) use offsets::{Offsets, Start};
pub(crate) use seat::{Seat, Topics};
