//! The [`FaultFixture`] for the servers that this crate starts.

use std::marker::PhantomData;

use async_trait::async_trait;

use super::FaultFixture;
use crate::suite::{SinkFixture, SourceFixture};
use crate::{Kafka, Kinesis, Private, Proxy, Pulsar};

/// A suite's fixture whose connector can be sent another way than its independent client.
#[async_trait]
pub trait ServerFixture {
    /// The kind of server.
    type Server: Server;

    /// A new stream on `server`, which the connector reaches at `connect_to`.
    async fn on(server: &'static Self::Server, connect_to: &str, splits: usize) -> Self;
}

/// A server that a [`Rig`] can put a proxy before, and restart: [`Kafka`], [`Kinesis`] or [`Pulsar`].
pub trait Server: sealed::Server {}

impl<S: sealed::Server> Server for S {}

/// A server and a proxy to it, for the [`ServerFixture`]s of a source and a sink.
pub struct Rig<Source: ServerFixture, Sink = Source> {
    server: &'static Source::Server,
    private: Option<&'static Private<Source::Server>>,
    proxy: Proxy,
    sink: PhantomData<fn() -> Sink>,
}

impl<Source: ServerFixture, Sink> Rig<Source, Sink> {
    fn new(
        server: &'static Source::Server,
        private: Option<&'static Private<Source::Server>>,
    ) -> Self {
        Self {
            server,
            private,
            proxy: sealed::Server::start_proxy(server),
            sink: PhantomData,
        }
    }

    async fn fixture<F: ServerFixture<Server = Source::Server>>(&self, splits: usize) -> F {
        let scheme = <Source::Server as sealed::Server>::SCHEME;
        let connect_to = format!("{scheme}{}", self.proxy.address());
        F::on(self.server, &connect_to, splits).await
    }
}

impl<Source: ServerFixture, Sink> std::fmt::Debug for Rig<Source, Sink> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Rig").field(&self.proxy).finish()
    }
}

impl<Source: ServerFixture, Sink> Drop for Rig<Source, Sink> {
    fn drop(&mut self) {
        self.private.inspect(|server| server.kill());
    }
}

#[async_trait]
impl<Source, Sink> FaultFixture for Rig<Source, Sink>
where
    Source: ServerFixture + SourceFixture,
    Sink: ServerFixture<Server = Source::Server> + SinkFixture,
{
    type Source = Source;
    type Sink = Sink;

    fn shared() -> Self {
        Self::new(sealed::Server::shared(), None)
    }

    fn private() -> Self {
        // Fixtures hold their server for as long as they would hold the shared one.
        let server = Box::leak(Box::new(<Source::Server as sealed::Server>::restartable()));
        Self::new(server, Some(server))
    }

    fn proxy(&self) -> &Proxy {
        &self.proxy
    }

    async fn source(&self, splits: usize) -> Source {
        self.fixture(splits).await
    }

    async fn sink(&self, splits: usize) -> Sink {
        self.fixture(splits).await
    }

    fn restart(&self) {
        sealed::Server::restart(self.private.expect("a private server"), &self.proxy);
    }
}

mod sealed {
    use crate::{Private, Proxy};

    pub trait Server: Sized + Send + Sync + 'static {
        /// What comes before `host:port` in a client's address.
        const SCHEME: &str;

        fn shared() -> &'static Self;

        fn restartable() -> Private<Self>;

        fn start_proxy(&self) -> Proxy;

        fn restart(server: &Private<Self>, _proxy: &Proxy) {
            server.kill();
            server.start();
        }
    }
}

impl sealed::Server for Kafka {
    const SCHEME: &str = "";

    fn shared() -> &'static Self {
        Self::shared()
    }

    fn restartable() -> Private<Self> {
        // A broker that was killed rejoins only once its old session has run out.
        Self::private()
            .setting("broker.session.timeout.ms", "4000")
            .setting("broker.heartbeat.interval.ms", "500")
            .start()
    }

    fn start_proxy(&self) -> Proxy {
        self.start_proxy()
    }
}

impl sealed::Server for Kinesis {
    const SCHEME: &str = "http://";

    fn shared() -> &'static Self {
        Self::shared()
    }

    fn restartable() -> Private<Self> {
        Self::private().persistent().start()
    }

    fn start_proxy(&self) -> Proxy {
        self.start_proxy()
    }

    fn restart(server: &Private<Self>, proxy: &Proxy) {
        // The emulator saves on a timer, and would lose what it accepted after its last save.
        proxy.refuse();
        server.kill();
        server.start();
        proxy.heal();
    }
}

impl sealed::Server for Pulsar {
    const SCHEME: &str = "pulsar://";

    fn shared() -> &'static Self {
        Self::shared()
    }

    fn restartable() -> Private<Self> {
        Self::private().start()
    }

    fn start_proxy(&self) -> Proxy {
        self.start_proxy()
    }
}
