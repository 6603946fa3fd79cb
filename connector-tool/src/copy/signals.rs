//! Stopping on request.

use connector_base::Result;
use tokio::sync::oneshot;

use crate::terminal;

/// Resolves at the first SIGINT or SIGTERM. A second one ends the process at once.
pub fn stop_requested() -> Result<impl Future<Output = ()> + Send + 'static> {
    let mut next_signal = listen()?;
    let (stop, stopped) = oneshot::channel();
    tokio::spawn(async move {
        next_signal.recv().await;
        tracing::info!("stopping after a flush; signal again to quit now");
        _ = stop.send(());
        next_signal.recv().await;
        terminal::clear_status();
        terminal::say("error: quit before the flush had ended");
        std::process::exit(1);
    });
    Ok(async move { _ = stopped.await })
}

#[cfg(unix)]
struct Signals([tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl Signals {
    async fn recv(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

#[cfg(unix)]
fn listen() -> std::io::Result<Signals> {
    use tokio::signal::unix::{SignalKind, signal};
    Ok(Signals([
        signal(SignalKind::interrupt())?,
        signal(SignalKind::terminate())?,
    ]))
}

#[cfg(windows)]
use tokio::signal::windows::ctrl_c as listen;
