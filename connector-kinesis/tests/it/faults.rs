//! A broken link and a restart, for the source and the sink.

use connector_base::async_trait;
use connector_testing::faults::FaultFixture;
use connector_testing::{Kinesis, Private, Proxy};

use crate::suite::Fixture;

connector_testing::fault_suite!(Rig);

struct Rig {
    server: &'static Kinesis,
    private: Option<&'static Private<Kinesis>>,
    proxy: Proxy,
}

impl Rig {
    fn new(server: &'static Kinesis, private: Option<&'static Private<Kinesis>>) -> Self {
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
        Self::new(Kinesis::shared(), None)
    }

    fn private() -> Self {
        let server = Kinesis::private().persistent().start();
        let server = Box::leak(Box::new(server));
        Self::new(server, Some(server))
    }

    fn proxy(&self) -> &Proxy {
        &self.proxy
    }

    async fn source(&self, splits: usize) -> Fixture {
        Fixture::on(
            self.server,
            &format!("http://{}", self.proxy.address()),
            splits,
        )
        .await
    }

    async fn sink(&self, splits: usize) -> Fixture {
        self.source(splits).await
    }

    fn restart(&self) {
        let server = self.private.expect("a private server");
        // The emulator saves on a timer, and would lose what it accepted after its last save.
        self.proxy.refuse();
        server.kill();
        server.start();
        self.proxy.heal();
    }
}
