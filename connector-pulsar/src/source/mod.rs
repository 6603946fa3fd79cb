//! The source: a split, a temporary cursor and an exclusive consumer for each partition.
//!
//! The `client` lists partitions, and `range` finds where each starts and stops. A partition's
//! `cursor` grants the broker `credit`, and its `decoder` turns entries into records and positions,
//! through `chunks` and `messages`. The `keeper` holds the durable subscription that makes the
//! broker keep what is unread, and `loss` tells whether anything was deleted all the same. `lag`
//! estimates what is left to read.
//!
//! Each partition is read through an exclusive, non-durable subscription, which is granted permits
//! for about one fetch's allowance. A partition counts as caught up only when the broker's last
//! message id says so.
//!
//! The broker moves that cursor over markers, expired messages and deleted ledgers, and its mark with
//! it. At each gap between entries the source compares the mark with the last entry that it saw. If
//! the mark is further on, it subscribes again from that entry. A gap that three cursors in a row are
//! moved over holds only markers.
//!
//! A position is stored as JSON, at version 2:
//! `{"ledger":7,"entry":3,"batch_index":4,"next":"in_entry"}`. Version 1 lacks `log_start`, which is
//! set while compacted messages are read, and `from_here` as a value of `next`.

mod builder;
mod chunks;
mod client;
mod consumers;
mod credit;
mod cursor;
mod decoder;
mod keeper;
mod lag;
mod loss;
mod messages;
mod options;
mod position;
mod provenance;
mod range;
mod seek;

pub use builder::PulsarSource;
pub use position::{PulsarPartition, PulsarPosition};
pub(crate) use provenance::{Encoding, SchemaLink, encoding, has_binary_key};
