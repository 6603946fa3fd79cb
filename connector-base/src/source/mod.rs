//! Reading: the traits that a source implements, and the reader that runs it.
//!
//! A record passes through the folders in this order:
//!
//! 1. `connector` is what a connector implements: it lists splits, and fills each [`Fetch`].
//! 2. `split` restores the splits' positions from a [`Snapshot`].
//! 3. `discover` finds the record's split, and gives it out once its parents are closed.
//! 4. `schedule` asks for the split's next records when there is memory for them.
//! 5. `fetch` has the connector fetch the record, on Tokio, and gives it its event time.
//! 6. `schedule` buffers it until the gate of `watermark` lets it pass. It does no I/O.
//! 7. `reader` hands it out in a [`Batch`], to your code or to a `pipeline`, and so to a `sink`.
//!
//! `erased` hides a connector's types from all but `fetch`, so that one reader can take sources of
//! several systems. `hybrid` is a connector that is made of two others. In a job whose copies divide
//! the splits among them, `share` takes the place of `split` and `discover`.

mod connector;
mod discover;
mod erased;
mod fetch;
mod hybrid;
mod reader;
mod schedule;
mod share;
mod split;

pub use crate::{host::SplitState, identity::SplitId, record::Position};
pub use connector::{
    CursorReader, Discovery, Fetch, FetchStatus, Fetching, Intake, Lag, LagSurvey, Loss,
    SeekTarget, SimpleSource, Source, SourceClient, SourceContext, Split, SplitCursor, SplitKey,
    SplitReader, Start, Stop,
};
pub use discover::{Holdings, SplitChanges, SplitEnumerator};
pub use erased::AnySource;
pub(crate) use hybrid::innermost;
pub use hybrid::{HybridDetails, HybridPosition, HybridSource, Switch};
pub use reader::{ReaderBuilder, SourceReader};
pub use schedule::{Batch, Event, Events, ReaderStatus};
pub use share::{Assignment, Member, Row, Rows, Sharing, SplitOwner};
pub(crate) use share::{GroupMember, Reopen, foreign_transaction};
pub use split::Snapshot;
pub(crate) use split::{MoveRequest, Moves};
