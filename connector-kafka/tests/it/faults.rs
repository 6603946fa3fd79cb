//! A broken link and a restart, for the source and the sink.

use connector_base::async_trait;
use connector_testing::faults::FaultFixture;
use connector_testing::{Kafka, Private, Proxy};

use crate::suite::{Fixture, Librdkafka};

mod direct {
    connector_testing::fault_suite!(crate::faults::Rig<true>);
}

mod librdkafka {
    connector_testing::fault_suite!(crate::faults::Rig<false>);
}

struct Rig<const DIRECT: bool> {
    server: &'static Kafka,
    private: Option<&'static Private<Kafka>>,
    proxy: Proxy,
}

impl<const DIRECT: bool> Rig<DIRECT> {
    fn new(server: &'static Kafka, private: Option<&'static Private<Kafka>>) -> Self {
        let proxy = server.start_proxy();
        Self {
            server,
            private,
            proxy,
        }
    }
}

impl<const DIRECT: bool> Drop for Rig<DIRECT> {
    fn drop(&mut self) {
        self.private.inspect(|server| server.kill());
    }
}

#[async_trait]
impl<const DIRECT: bool> FaultFixture for Rig<DIRECT> {
    type Source = Fixture<DIRECT>;
    type Sink = Librdkafka;

    fn shared() -> Self {
        Self::new(Kafka::shared(), None)
    }

    fn private() -> Self {
        // A broker that was killed rejoins only once its old session has run out.
        let server = Kafka::private()
            .setting("broker.session.timeout.ms", "4000")
            .setting("broker.heartbeat.interval.ms", "500")
            .start();
        let server = Box::leak(Box::new(server));
        Self::new(server, Some(server))
    }

    fn proxy(&self) -> &Proxy {
        &self.proxy
    }

    async fn source(&self, splits: usize) -> Self::Source {
        Fixture::on(self.server, self.proxy.address(), splits).await
    }

    async fn sink(&self, splits: usize) -> Self::Sink {
        Fixture::on(self.server, self.proxy.address(), splits).await
    }

    fn restart(&self) {
        let server = self.private.expect("a private server");
        server.kill();
        server.start();
    }
}
