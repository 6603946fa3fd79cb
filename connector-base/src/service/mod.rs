//! What a deployed job needs around it, with the cargo feature `service`: metrics and probes over
//! HTTP, logs, and a clean stop on a signal.
//!
//! [`Pipeline::serve`](crate::Pipeline::serve) is the short way to it. The `server` answers with the
//! `pages`, which show the job's health and what the `exporter` has recorded.

mod exporter;
mod pages;
mod server;

use std::{
    io::{self, IsTerminal},
    net::{SocketAddr, TcpListener, ToSocketAddrs},
    sync::Arc,
    time::Duration,
};

use pages::Pages;
use server::Server;
use tracing_subscriber::EnvFilter;

use crate::{Error, ErrorKind, Result, config::quoted, health::Health, signals::Signals};

/// The clients of AWS tell of every credential that they load.
const DEFAULT_LOGS: &str = "info,aws=warn";
/// A pipeline beats once a second, so with less it would often seem stuck.
const LEAST_STUCK_AFTER: Duration = Duration::from_secs(2);

/// Serves `/metrics`, `/healthz` and `/readyz` for one job, until the last clone is dropped.
///
/// It has a thread of its own, so it needs no runtime, and answers while the job's is blocked.
///
/// The server has no TLS and no login. It answers one request of at most 16 KiB on each connection,
/// within 30 seconds. It holds 64 connections, and closes the oldest for a new one. A split's
/// series are removed five minutes after the split has ended, closed or gone.
///
/// [`Pipeline::service`](crate::Pipeline::service) connects it to a pipeline. A timely job or
/// another host reports its own state to [`health`](Self::health), and stops at
/// [`stop_requested`](Self::stop_requested).
#[derive(Debug, Clone)]
pub struct Service {
    health: Health,
    signals: Option<Signals>,
    server: Arc<Server>,
}

/// The settings of a [`Service`].
#[derive(Debug, Clone)]
#[must_use = "nothing is served until it is started"]
pub struct ServiceBuilder {
    address: String,
    logs: bool,
    signals: bool,
    stuck_after: Duration,
}

impl Service {
    /// Starts on the settings of a service at `address`, which is `HOST:PORT`. The port 0 takes any
    /// that is free.
    pub fn builder(address: impl Into<String>) -> ServiceBuilder {
        ServiceBuilder {
            address: address.into(),
            logs: true,
            signals: true,
            stuck_after: Health::STUCK_AFTER,
        }
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.server.address()
    }

    /// What the probes report. A host other than a pipeline keeps it up to date.
    pub fn health(&self) -> &Health {
        &self.health
    }

    /// Ready at the first SIGINT or SIGTERM, or never if [signals](ServiceBuilder::signals) are off.
    pub fn stop_requested(&self) -> impl Future<Output = ()> + Send + use<> {
        let signal = self.signals.as_ref().map(Signals::stop_requested);
        async move {
            match signal {
                Some(signal) => signal.await,
                None => std::future::pending().await,
            }
        }
    }

    /// Whether [`stop_requested`](Self::stop_requested) is ready.
    pub fn is_stop_requested(&self) -> bool {
        let signals = self.signals.as_ref();
        signals.is_some_and(Signals::is_stop_requested)
    }
}

impl ServiceBuilder {
    /// Whether to print logs to standard error, filtered by `RUST_LOG` or else at the level `info`.
    /// A subscriber that the program has already installed stays. Default: on.
    pub fn logs(mut self, print: bool) -> Self {
        self.logs = print;
        self
    }

    /// Whether to watch for [SIGINT and SIGTERM](Signals). Default: on.
    pub fn signals(mut self, watch: bool) -> Self {
        self.signals = watch;
        self
    }

    /// How long a step may block its thread, or an async step take over one element, before
    /// `/healthz` fails. At least 2 seconds. Default: 60 seconds.
    pub fn stuck_after(mut self, limit: Duration) -> Self {
        self.stuck_after = limit;
        self
    }

    /// Listens, and installs the process's metrics recorder. Call it before a reader or a producer
    /// is opened. It fails if the program has installed a recorder of its own.
    pub fn start(self) -> Result<Service> {
        if self.stuck_after < LEAST_STUCK_AFTER {
            let message = format!("`stuck_after` must be at least {LEAST_STUCK_AFTER:?}");
            return Err(Error::new(ErrorKind::Config, message));
        }
        let listener = listen(&self.address)?;
        let health = Health::new(self.stuck_after);
        let pages = Pages::new(exporter::install()?, health.clone());
        if self.logs {
            print_logs();
        }
        let signals = self.signals.then(Signals::watch).transpose()?;
        let server = Server::start(listener, pages)?;
        tracing::info!(
            "serving /metrics, /healthz and /readyz at {}",
            server.address()
        );
        Ok(Service {
            health,
            signals,
            server: Arc::new(server),
        })
    }
}

fn listen(address: &str) -> Result<TcpListener> {
    // A name such as `localhost` may give both, and a scraper is likelier to try IPv4.
    let found = address.to_socket_addrs().ok();
    let Some(socket) = found.and_then(|found| found.min_by_key(SocketAddr::is_ipv6)) else {
        let message = format!(
            "metrics are served at a HOST:PORT, like 127.0.0.1:9464, not {}",
            quoted(address)
        );
        return Err(Error::new(ErrorKind::Config, message));
    };
    TcpListener::bind(socket).map_err(|cause| {
        let message = format!("can't serve metrics at {address}");
        Error::new(ErrorKind::Io, message).with_source(cause)
    })
}

fn print_logs() {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| DEFAULT_LOGS.into());
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_ansi(io::stderr().is_terminal())
        .with_writer(io::stderr);
    // This fails only if the program has a subscriber, which then gets the logs.
    _ = logs.try_init();
}
