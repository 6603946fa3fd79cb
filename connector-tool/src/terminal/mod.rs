//! What is printed for people. It all goes through here, so that no secret or control sequence gets out.

mod escape;
mod logs;
mod secrets;

use std::{
    io::{self, Write},
    sync::LazyLock,
};

pub use escape::{escape, escape_json};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
pub use logs::show_logs;
pub use secrets::{hide_secrets, learn_secrets};

/// The progress display. It is hidden until there is something to show.
static STATUS: LazyLock<ProgressBar> = LazyLock::new(ProgressBar::hidden);

/// Prints one line.
pub fn say(line: &str) {
    let line = clean(line) + "\n";
    // With standard error gone there is nobody to tell, and the copy can go on.
    STATUS.suspend(|| _ = io::stderr().write_all(line.as_bytes()));
}

/// Writes a command's result, which is already clean, to standard output. Its reader may have gone.
pub fn print(text: &str) -> connector_base::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => Err(cause.into()),
        _ => Ok(()),
    }
}

/// Replaces the two lines of progress. A long one wraps, since its end names what holds the job.
pub fn show_status(first: &str, second: &str) {
    if STATUS.is_hidden() {
        let style = ProgressStyle::with_template("{spinner} {prefix}\n  {msg}");
        STATUS.set_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
        STATUS.set_draw_target(ProgressDrawTarget::stderr());
    }
    STATUS.set_prefix(clean(first));
    STATUS.set_message(clean(second));
    STATUS.tick();
}

pub fn clear_status() {
    STATUS.finish_and_clear();
}

/// `text` with secrets hidden, and with whatever a terminal would act on spelled out.
pub fn clean(text: &str) -> String {
    escape(&hide_secrets(text), |_| false)
}
