//! Checkpoints: what is stored, where, when, and for how long.
//!
//! A [`Pipeline`](crate::Pipeline) needs only [`Checkpoints`]. Any other host drives a
//! [`Checkpointer`], or a bare [`CheckpointCoordinator`] if it has no sinks.
//!
//! A record has been read and written by the time that it gets here. A checkpoint makes that final:
//!
//! 1. `protocol` has every sink prepare, and collects the positions and all state.
//! 2. `coordinator` stores them in the `format`, as files in `storage`, and discards older ones.
//! 3. `protocol` commits the job's transaction, and tells the other sinks.
//!
//! At a start, `recovery` chooses the checkpoint to go on from. From outside the job, `operate` lets
//! you [`inspect`] a location, take a [`savepoint`] of it, and [`Seek`] in it.

mod coordinator;
mod format;
mod operate;
mod protocol;
mod recovery;
mod settings;

pub use coordinator::{CheckpointCoordinator, CheckpointStatistics, PendingCheckpoint};
pub use format::{CheckpointProperties, CompletedCheckpoint, JobEnd};
pub use operate::{InspectedSplit, Inspection, Seek, SeekOutcome, inspect, savepoint};
pub use protocol::{
    CheckpointOutcome, Checkpointer, Committing, FirstCheckpoint, Load, MAIN_OUTPUT, Outputs,
    PreparedCheckpoint, RestorePoint,
};
pub use recovery::{RestoredCheckpoint, list};
pub use settings::{CheckpointHook, Checkpoints};

pub use crate::storage::CheckpointStorage;
