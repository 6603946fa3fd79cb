//! The reader that users build and poll.
//!
//! A [`ReaderBuilder`] connects the sources and restores their splits. At each poll, the
//! [`SourceReader`] passes splits from `discover` and deliveries from `fetch` to the scheduler, and
//! hands out the batch that the scheduler fills. Its records leave `source` there, for your code or
//! for `pipeline`. Meanwhile `meters` counts them, `lag` keeps track of what is still to come, and
//! the `watchdog` warns of what holds them up.

mod builder;
mod lag;
mod meters;
mod mirroring;
mod source_reader;
mod watchdog;

pub use builder::ReaderBuilder;
pub use source_reader::SourceReader;
