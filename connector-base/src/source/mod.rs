//! Reading: the traits that a source implements, and the reader that runs it.

mod connector;
mod cursor;
mod discovery;
mod fetch;
mod origin;
mod range;
mod simple;
mod split;

pub use connector::{Fetching, Source, SourceClient, SourceContext, SplitReader};
pub use cursor::{CursorReader, SplitCursor};
pub use discovery::Discovery;
pub use fetch::{Fetch, FetchStatus, SplitKey};
pub(crate) use origin::Origin;
pub use range::{Start, Stop};
pub use simple::SimpleSource;
pub use split::{Position, Split, SplitId};
