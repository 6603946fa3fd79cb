//! Rolling files: many files in a folder or S3, each published whole.
//!
//! 1. The `client` gives each record to the `writer`, which finds the record's `bucket` and an open
//!    `file` for it. The file's `format` turns the record into bytes.
//! 2. Those bytes are staged in the `store`, where no reader sees them.
//! 3. A checkpoint keeps the writer's `state`, which names all that is staged.
//! 4. Once that is stored, `publish` shows the finished files to readers. After a crash it also
//!    finishes the open ones, as they were at the checkpoint.
//!
//! `names` says what each of these is called, and so whose it is. A writer with no checkpoints has
//! a `lease`, by which others know when to clean up after it. A bucket's marker also waits for the
//! writer's `peers`.

mod bucket;
mod client;
mod file;
mod format;
mod lease;
mod names;
mod peers;
mod publish;
mod settings;
mod state;
mod store;
mod writer;

pub use format::{FileEncoder, RollingFormat};
pub(crate) use names::is_ledger;
pub use settings::RollingSink;
