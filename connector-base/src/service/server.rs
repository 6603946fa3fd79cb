//! An HTTP server on a thread of its own, which answers one request on each connection.

use std::{
    collections::VecDeque,
    convert::Infallible,
    io,
    net::{self, SocketAddr},
    thread::{self, JoinHandle},
    time::Duration,
};

use hyper::{Request, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::pages::Pages;

/// One more closes the oldest, so that clients that say nothing can't keep a probe out.
const MOST_CONNECTIONS: usize = 64;
/// For a request and its answer together.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);
const LARGEST_REQUEST: usize = 16 << 10;
/// The wait after a failure to accept, as when the process has no file descriptor left.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Dropping it closes all connections and frees the port.
#[derive(Debug)]
pub(super) struct Server {
    address: SocketAddr,
    stop: CancellationToken,
    thread: Option<JoinHandle<()>>,
}

impl Server {
    pub(super) fn start(listener: net::TcpListener, pages: Pages) -> io::Result<Self> {
        let address = listener.local_addr()?;
        listener.set_nonblocking(true)?;
        let stop = CancellationToken::new();
        let stopped = stop.clone();
        let (report, reported) = std::sync::mpsc::channel();
        // The runtime lives on that thread alone, since one can't be dropped inside another.
        let serve = move || match runtime_for(listener) {
            Ok((runtime, listener)) => {
                _ = report.send(Ok(()));
                runtime.block_on(stopped.run_until_cancelled(accept(listener, pages)));
            }
            Err(error) => _ = report.send(Err(error)),
        };
        let thread = thread::Builder::new().name("service".into()).spawn(serve)?;
        reported.recv().map_err(io::Error::other)??;
        Ok(Self {
            address,
            stop,
            thread: Some(thread),
        })
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop.cancel();
        if let Some(thread) = self.thread.take() {
            _ = thread.join();
        }
    }
}

fn runtime_for(listener: net::TcpListener) -> io::Result<(tokio::runtime::Runtime, TcpListener)> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let context = runtime.enter();
    let listener = TcpListener::from_std(listener)?;
    drop(context);
    Ok((runtime, listener))
}

/// It logs nothing, since a standard error that is full would stop it.
async fn accept(listener: TcpListener, pages: Pages) {
    let mut connections: VecDeque<AbortOnDropHandle<()>> = VecDeque::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        if connections.len() == MOST_CONNECTIONS {
            connections.pop_front();
        }
        let connection = tokio::spawn(converse(stream, pages.clone()));
        connections.push_back(AbortOnDropHandle::new(connection));
        // This lets a request be answered before a burst of later connections closes its own.
        tokio::task::yield_now().await;
    }
}

async fn converse(stream: TcpStream, pages: Pages) {
    let answer = service_fn(move |request: Request<Incoming>| {
        let pages = pages.clone();
        let (head, _) = request.into_parts();
        async move { Ok::<_, Infallible>(pages.answer(&head.method, head.uri.path()).await) }
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .header_read_timeout(None)
        .max_buf_size(LARGEST_REQUEST)
        .serve_connection(TokioIo::new(stream), answer);
    // A client's fault concerns that client alone, and hyper has told it what it could.
    _ = tokio::time::timeout(CONNECTION_TIMEOUT, connection).await;
}
