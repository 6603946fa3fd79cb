//! What the user types: the arguments, their values, and the tool's names for the library's settings.

mod args;
mod operating;
mod spelling;
mod values;

#[cfg(feature = "kafka")]
pub use args::ReadPath;
pub use args::{CheckpointsArgs, Cli, Command, Connecting, CopyArgs, Reading};
pub use operating::{InspectArgs, SavepointArgs, SeekArgs};
pub use spelling::spell_setting;
pub use values::Beginning;
