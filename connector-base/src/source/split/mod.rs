//! A reader's splits as they are stored, and as a later run takes them up.
//!
//! A [`Snapshot`] has each split's position and watermark, and covers exactly the records that were
//! handed out. Before a run goes on from one, `healing` discards watermarks that no record will
//! reach, `renaming` follows a source whose name has changed, and `restore` gives each source its
//! splits. The folder `discover` takes them from there.
//!
//! Between two runs, `seeking` finds the `moves` that an operator asks for.

mod healing;
mod moves;
mod renaming;
mod restore;
mod seeking;
mod snapshot;

pub(super) use healing::discard_future_watermarks;
pub(crate) use moves::Moves;
pub(super) use renaming::follow_renames;
pub(super) use restore::{RestoredSource, match_sources};
pub(crate) use seeking::MoveRequest;
pub(super) use seeking::find_moves;
pub use snapshot::Snapshot;
pub(super) use snapshot::{RunState, SourceState};
