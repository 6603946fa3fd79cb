//! Stopping on SIGINT and SIGTERM, with the cargo feature `signals`.
//!
//! Any thread that prints can be stuck for good, if standard error is a pipe that nobody reads. So
//! the signals have a thread of their own, which leaves its printing to others.

use std::{
    io, process,
    sync::{Arc, Mutex, mpsc},
    thread,
    time::Duration,
};

use tokio_util::sync::CancellationToken;

use crate::{Result, lock};

/// How long a message about a signal may hold up what the signal asks for.
const PRINT_TIMEOUT: Duration = Duration::from_millis(200);

/// What the process's first signal cancels, once its handlers are in place.
static STOP: Mutex<Option<Arc<CancellationToken>>> = Mutex::new(None);
/// The holders of that token that are no [`Signals`]: `STOP` itself, and the thread.
const OWN_HOLDERS: usize = 2;

/// Turns the first SIGINT or SIGTERM into a request to stop. A second ends the process at once, with
/// the status 1.
///
/// A handler can't be taken back. So while the process has no `Signals`, the first ends it too.
#[derive(Debug, Clone)]
pub struct Signals(Arc<CancellationToken>);

impl Signals {
    /// Installs the handlers, unless an earlier call has. It needs no runtime.
    pub fn watch() -> Result<Self> {
        Self::watch_with(|| tracing::error!("quit before the flush had ended"))
    }

    /// The same, with `last_words` in place of the error that is logged at a second signal. They
    /// are given a moment before the process ends. Only the first call's count.
    pub fn watch_with(last_words: fn()) -> Result<Self> {
        let mut installed = lock(&STOP);
        if let Some(stop) = &*installed {
            return Ok(Self(stop.clone()));
        }
        let stop = Arc::new(CancellationToken::new());
        let signals = Self(stop.clone());
        *installed = Some(stop.clone());
        if let Err(error) = start_thread(stop, last_words) {
            *installed = None;
            return Err(error.into());
        }
        Ok(signals)
    }

    /// Ready once a signal has come. The future counts as a `Signals`, so it may outlive this one.
    pub fn stop_requested(&self) -> impl Future<Output = ()> + Send + use<> {
        let stop = self.0.clone();
        async move { stop.cancelled().await }
    }

    /// Whether a signal has come.
    pub fn is_stop_requested(&self) -> bool {
        self.0.is_cancelled()
    }
}

/// Returns once the handlers are in place.
fn start_thread(stop: Arc<CancellationToken>, last_words: fn()) -> io::Result<()> {
    let (report, reported) = mpsc::channel();
    thread::Builder::new()
        .name("signals".into())
        .spawn(move || {
            if let Err(error) = act_on_signals(&stop, last_words, &report) {
                _ = report.send(Err(error));
            }
        })?;
    reported.recv().map_err(io::Error::other)?
}

/// Says on `listening` when the handlers are in place, and then acts on two signals.
fn act_on_signals(
    stop: &Arc<CancellationToken>,
    last_words: fn(),
    listening: &mpsc::Sender<io::Result<()>>,
) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let _context = runtime.enter();
    let mut signals = listen()?;
    _ = listening.send(Ok(()));

    runtime.block_on(signals.recv());
    if Arc::strong_count(stop) > OWN_HOLDERS {
        print_briefly(|| tracing::info!("stopping after a flush; signal again to quit now"));
        stop.cancel();
        runtime.block_on(signals.recv());
        if Arc::strong_count(stop) > OWN_HOLDERS {
            print_briefly(last_words);
        }
    }
    process::exit(1)
}

/// Runs `print` on another thread, and waits only a moment for it.
fn print_briefly(print: fn()) {
    let (done, is_done) = mpsc::channel();
    _ = thread::Builder::new().spawn(move || {
        print();
        _ = done.send(());
    });
    _ = is_done.recv_timeout(PRINT_TIMEOUT);
}

#[cfg(unix)]
struct Handlers([tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl Handlers {
    async fn recv(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

#[cfg(unix)]
fn listen() -> io::Result<Handlers> {
    use tokio::signal::unix::{SignalKind, signal};
    Ok(Handlers([
        signal(SignalKind::interrupt())?,
        signal(SignalKind::terminate())?,
    ]))
}

#[cfg(windows)]
use tokio::signal::windows::ctrl_c as listen;
