//! What the user types: the arguments, their values, and the tool's names for the library's settings.

mod args;
mod help;
#[cfg(feature = "manual")]
mod manual;
mod operating;
mod rolling;
mod schemas;
mod spelling;
mod values;

#[cfg(feature = "kafka")]
pub use args::ReadPath;
pub use args::{CheckpointsArgs, Cli, Command, Connecting, CopyArgs, Reading};
#[cfg(feature = "manual")]
pub use manual::{CompletionsArgs, ManArgs};
pub use operating::{InspectArgs, SavepointArgs, SeekArgs};
#[cfg(feature = "parquet")]
pub use rolling::Compression;
pub use spelling::spell_setting;
pub use values::Beginning;
