//! A bounded source, and then another that starts where the first one ended.
//!
//! A split of the first source closes when it ends, so it holds the watermark until discovery has
//! run again. The round that finds them all closed lists the second source's splits as children of
//! the one with the highest watermark, and a closed marker that records the switch. Once a
//! checkpoint has that marker, the first source's splits are retired, except for that parent.
//!
//! To the other folders this is a connector like any other: a record passes through its `reader`,
//! which wraps the record's position, and goes on to `fetch`.

mod client;
mod lazy_reader;
mod position;
mod reader;
mod source;
mod split;
mod stored;
mod switch;

pub use position::HybridPosition;
pub use source::HybridSource;
pub use split::HybridDetails;
pub(crate) use stored::innermost;
pub use switch::Switch;
