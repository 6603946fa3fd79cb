//! The one way in which a job's sinks and checkpoints go together: prepare, store, commit.
//!
//! Each stage is a type, and gives the next, so the calls can only come in the order that is safe:
//!
//! ```text
//! Checkpointer ─start→ FirstCheckpoint ─store→ Outputs ─prepare→ PreparedCheckpoint
//!                                                 ↑                     │ store
//!                                                 └─── records flow ─── Committing → CheckpointOutcome
//! ```
//!
//! `start` makes every check that it can before it claims the location. `commit` is the part of a
//! checkpoint after the cut. `restarts` decides whether a job starts again after an error.
//! `standby` puts a wait for the location before the first start.

mod checkpointer;
mod commit;
mod inspected;
mod job_state;
mod outputs;
mod restarts;
mod restore_point;
mod standby;
mod start;

pub use checkpointer::{Checkpointer, MAIN_OUTPUT};
pub use commit::{CheckpointOutcome, Committing};
pub(super) use inspected::stored_destinations;
pub use outputs::{FirstCheckpoint, Outputs, PreparedCheckpoint};
pub use restore_point::{Load, RestorePoint};
