//! Pulsar's binary protocol, over the `pulsar` crate's message types.
//!
//! That crate's client reconnects silently, skips entries that it can't decode and has no flow
//! control in bytes, so a position can't be trusted through it. Nothing here retries: a failure
//! reaches the base, which starts again from the position that it holds.
//!
//! That client also reconnects from its first position, and hangs when its queue is full. None of
//! this can be corrected from outside it.

mod cluster;
mod connection;
mod consumer;
mod frame;
mod grace;
mod inbox;
mod message;
mod metadata;
mod producer;
mod receipts;
mod refusal;
mod schema;
mod socket;
mod transport;
mod watcher;

pub(crate) use cluster::Cluster;
pub(crate) use consumer::{Consumer, Ends, Subscription};
pub(crate) use frame::{decode_entry, encode_entry};
pub(crate) use inbox::{Delivery, Entry};
pub(crate) use message::MessageHead;
pub(crate) use metadata::EntryMetadata;
pub(crate) use producer::{Flight, Producer};
pub(crate) use schema::{TopicSchema, fetch_schema};
pub(crate) use watcher::Watcher;

/// Builds a `BaseCommand` from its type, its field, and the fields of that command that are set.
macro_rules! command {
    ($kind:ident, $slot:ident: $name:ident { $($field:ident $(: $value:expr)?),* $(,)? }) => {{
        #[allow(clippy::needless_update)]
        let inner = pulsar::proto::$name { $($field $(: $value)?,)* ..Default::default() };
        pulsar::proto::BaseCommand {
            r#type: pulsar::proto::base_command::Type::$kind.into(),
            $slot: Some(inner),
            ..Default::default()
        }
    }};
}
use command;

/// No code panics while it holds one of these locks, so what they guard is always whole.
pub(crate) fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
