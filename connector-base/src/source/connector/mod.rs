//! What a connector implements, and what it is handed.
//!
//! A [`Source`] connects and gives a [`SourceClient`]. The client lists each [`Split`] in a
//! [`Discovery`], and makes a [`SplitReader`]. A record begins when that reader pushes it into a
//! [`Fetch`], with the position after it. The folder `fetch` takes it from there.
//!
//! [`CursorReader`] and [`SimpleSource`] are shorter ways to implement the same traits.

mod context;
mod cursor;
mod discovery;
mod fetch;
mod intake;
mod lag;
mod loss;
mod outputs;
mod range;
mod segment;
mod simple;
mod split;
mod target;
mod traits;

pub use context::SourceContext;
pub use cursor::{CursorReader, SplitCursor};
pub use discovery::Discovery;
pub(super) use fetch::Contents;
pub use fetch::{Fetch, FetchStatus, SplitKey};
pub use intake::Intake;
pub(super) use intake::{Intakes, Relay};
pub use lag::{Lag, LagSurvey};
pub use loss::Loss;
pub(super) use outputs::Outputs;
pub use range::{Start, Stop};
pub(super) use segment::{Reach, Segment};
pub use simple::SimpleSource;
pub use split::Split;
pub use target::SeekTarget;
pub use traits::{Fetching, Source, SourceClient, SplitReader};
