//! One sink's part in checkpoints, which is what makes an acknowledged record count.
//!
//! At a start a sink is first an [`InspectedSink`], which has connected and changed nothing. It
//! becomes a [`CheckedSink`] once it has been compared with the [`Destination`] and the state in the
//! checkpoint. Only that can be opened, which takes the sink back to the checkpoint.
//!
//! From there [`checkpoint`](crate::checkpoint) takes each [`Output`] through prepare, store and
//! commit. A host that stores checkpoints by its own means has a [`TransactionalProducer`].

mod change;
mod destination;
mod flag;
mod inspected;
mod output;
mod transactional;

pub use destination::Destination;
pub use flag::UnpublishedFlag;
pub use inspected::{CheckedSink, InspectedSink};
pub use output::Output;
pub use transactional::{Prepared, Recovered, TransactionalProducer};
