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
//!
//! A start goes in this order. A standby waits after step 2, and repeats the first two steps once it
//! has the claim.
//!
//! 1. The settings are checked, and the sinks are connected.
//! 2. The last checkpoint is read, and compared with the sinks. The host loads from it.
//! 3. The location is claimed, and a transactional sink fences older writers.
//! 4. The checkpoint to restore is chosen and verified. If it is another than in step 2, that step is
//!    repeated with it.
//! 5. The sinks are restored. A file is cut back only now, when nothing can refuse the checkpoint any
//!    more.
//! 6. A first checkpoint is stored before any record is read.
//!
//! # Which checkpoint counts
//!
//! With a transaction, a checkpoint is stored as *provisional*. The transaction then commits
//! together with a *marker*, which holds that checkpoint's name. A job's first checkpoint covers no
//! records, so it counts with no commit.
//!
//! | At a start | Result |
//! |---|---|
//! | The crash came before the commit | The previous checkpoint is restored, and the provisional one deleted |
//! | It came after the commit, or the reply was lost | The sink's marker decides |
//! | The named checkpoint is missing or damaged | The start fails, since an older one would repeat records |
//! | The sink names nothing, or an older checkpoint than a committed one | The start fails |
//! | A new location has an id that has committed before | The start fails before it fences the id's writer |
//!
//! A sink that publishes is told again at a restore, since a crash may have come between storing
//! and telling. Before it is first told, the checkpoint is marked as published, and no restore
//! falls back behind that mark.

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
