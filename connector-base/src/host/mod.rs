//! What a host needs to spread splits over many readers and keep those aligned. It does no I/O.
//!
//! No record comes here. A split travels between readers as a [`SplitState`]. Each reader's
//! [`Membership`] reports where its slowest split stands, and the [`AlignmentGroup`] answers with
//! the watermark that all of them keep their drift from. The gate in `watermark` applies that.
//!
//! Copies of a job that have no host in common divide their splits through `sharing`.
//!
//! Users import the group from `watermark` and the split's state from `source`, so this module
//! lies below both.

mod group;
mod membership;
mod messages;
pub(crate) mod sharing;
mod split_state;

pub use group::AlignmentGroup;
pub(crate) use membership::Membership;
pub use messages::{AlignmentLimit, AlignmentReport};
pub(crate) use messages::{Hold, Standing};
pub use split_state::SplitState;
pub(crate) use split_state::{Phase, given_twice};
