//! One member of a group that shares a source, on Tokio.
//!
//! The user's `settings` name the group. The `member` passes what the connector's
//! [`SplitOwner`] puts in its `assignment` to the state machine in `host/sharing`, and does what that
//! decides: it lists splits, reads rows, and starts and stops the splits of its reader. When its job
//! has flushed, it gives a `commit` with the rows to write. `erased` hides the connector's types.

mod assignment;
mod commit;
mod erased;
mod member;
mod owner;
mod settings;

pub use assignment::Assignment;
pub(super) use erased::{AnyOwner, erase_owner};
pub(super) use member::Joining;
pub(crate) use member::{GroupMember, Reopen};
pub(crate) use owner::foreign_transaction;
pub use owner::{Member, Row, Rows, SplitOwner};
pub use settings::Sharing;
