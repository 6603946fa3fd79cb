//! A broken link and a restart, for the source and the sink.

use connector_base::async_trait;
use connector_testing::faults::FaultFixture;
use connector_testing::{Private, Proxy, Pulsar};

use crate::suite::Fixture;

connector_testing::fault_suite!(Rig);

struct Rig {
    server: &'static Pulsar,
    private: Option<&'static Private<Pulsar>>,
    proxy: Proxy,
}

impl Rig {
    fn new(server: &'static Pulsar, private: Option<&'static Private<Pulsar>>) -> Self {
        let proxy = server.start_proxy();
        Self {
            server,
            private,
            proxy,
        }
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.private.inspect(|server| server.kill());
    }
}

#[async_trait]
impl FaultFixture for Rig {
    type Source = Fixture;
    type Sink = Fixture;

    fn shared() -> Self {
        Self::new(Pulsar::shared(), None)
    }

    fn private() -> Self {
        let server = Pulsar::private().start();
        let server = Box::leak(Box::new(server));
        Self::new(server, Some(server))
    }

    fn proxy(&self) -> &Proxy {
        &self.proxy
    }

    async fn source(&self, splits: usize) -> Fixture {
        Fixture::on(
            self.server,
            &format!("pulsar://{}", self.proxy.address()),
            splits,
        )
        .await
    }

    async fn sink(&self, splits: usize) -> Fixture {
        self.source(splits).await
    }

    fn restart(&self) {
        let server = self.private.expect("a private server");
        server.kill();
        server.start();
    }
}
