//! What the code under test logs.

use std::io;
use std::sync::{Arc, Mutex, OnceLock};

use tracing::subscriber::{DefaultGuard, NoSubscriber};
use tracing::{Dispatch, Level};
use tracing_subscriber::EnvFilter;

/// Sends `tracing` events to the test's captured output. `RUST_LOG` picks them; the default is `warn`.
pub fn init_logging() {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("warn"));
    // An earlier test of the same process may have installed it.
    let _ = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_test_writer()
        .try_init();
}

/// The `tracing` events of this thread while this lives, at every level, one a line.
///
/// A single-threaded runtime, the default of `#[tokio::test]`, runs its tasks on this thread too.
///
/// ```
/// let logs = connector_testing::Logs::capture();
/// tracing::warn!("the queue is full");
/// tracing::trace!("the queue has room");
/// assert_eq!(logs.count("the queue"), 2);
/// assert!(logs.lines_with("is full")[0].contains("WARN"));
/// ```
#[derive(Debug)]
#[must_use = "dropping it ends the capture"]
pub struct Logs {
    written: Buffer,
    _capturing: DefaultGuard,
}

impl Logs {
    /// Starts to capture.
    pub fn capture() -> Self {
        // With a single subscriber, `tracing` lets whichever thread logs first turn a line off for all.
        static SECOND: OnceLock<Dispatch> = OnceLock::new();
        SECOND.get_or_init(|| Dispatch::new(NoSubscriber::default()));

        let written = Buffer::default();
        let writer = written.clone();
        let subscriber = tracing_subscriber::fmt()
            .with_max_level(Level::TRACE)
            .with_ansi(false)
            .with_writer(move || writer.clone());
        Self {
            written,
            _capturing: tracing::subscriber::set_default(subscriber.finish()),
        }
    }

    /// All that was logged so far.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.written.0.lock().expect("not poisoned")).into()
    }

    /// How many times `words` were logged.
    pub fn count(&self, words: &str) -> usize {
        self.text().matches(words).count()
    }

    /// The lines that hold `words`. Each names its level, such as `WARN`.
    pub fn lines_with(&self, words: &str) -> Vec<String> {
        let text = self.text();
        let lines = text.lines().filter(|line| line.contains(words));
        lines.map(str::to_owned).collect()
    }
}

#[derive(Clone, Debug, Default)]
struct Buffer(Arc<Mutex<Vec<u8>>>);

impl io::Write for Buffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().expect("not poisoned").write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
