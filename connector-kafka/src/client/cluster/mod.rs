//! A handle on a cluster, which finds the right broker for a request.

mod directory;
mod offsets;
mod topics;

use std::{
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
    time::Duration,
};

use connector_base::{Error, ErrorKind, Result, retry::Backoff};
use directory::Directory;
use tokio::time::{Instant, sleep};

use super::{
    config::Config,
    net::{Address, Fate, Link, Network, Unanswered},
    wire::{
        Request,
        groups::{FindCoordinator, Role},
        handshake::{FeatureLevel, Versions},
        metadata::{Layout, Metadata, TopicMetadata},
    },
};

/// How long a request is repeated while it meets passing faults.
const PATIENCE: Duration = Duration::from_secs(15);
const BACKOFF: Backoff =
    Backoff::new(Duration::from_millis(25), Duration::from_millis(600)).with_jitter();
/// The wait between the first tries to reach a cluster.
const CONNECT_PAUSE: Duration = Duration::from_millis(250);
/// The least number of tries to reach a cluster. A load balancer may pick a dead broker for one.
const FIRST_ATTEMPTS: usize = 4;
/// How many connections are kept open between calls.
const MOST_IDLE: usize = 64;

/// Which broker a request is for.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Recipient<'a> {
    Any,
    Broker(i32),
    Controller,
    /// The coordinator of this consumer group.
    Group(&'a str),
    /// The coordinator of this transactional id.
    Transaction(&'a str),
}

/// It is cheap to clone, and spawns nothing: what it knows changes only during its calls.
///
/// Calls may run at the same time. Each has a connection to itself, from a pool.
#[derive(Clone)]
pub(crate) struct Cluster(Arc<Shared>);

struct Shared {
    network: Network,
    address: String,
    /// Those of the first broker that answered.
    versions: OnceLock<Versions>,
    directory: Mutex<Directory>,
    /// The one last used is last.
    idle: Mutex<Vec<Link>>,
}

impl Cluster {
    /// Reaches one of the bootstrap servers, which messages call `address`.
    ///
    /// It gives up soon, since a wrong address is likelier than an outage. A broker that is too old
    /// for us is [`unsupported`](super::unsupported).
    pub(crate) async fn connect(config: Arc<Config>, address: &str) -> Result<Self> {
        let servers = config.bootstrap.len();
        let directory = Directory::new(config.bootstrap.clone(), fastrand::usize(..servers));
        let cluster = Self(Arc::new(Shared {
            network: Network::new(config),
            address: address.to_owned(),
            versions: OnceLock::new(),
            directory: Mutex::new(directory),
            idle: Mutex::default(),
        }));
        let began = Instant::now();
        let mut attempts = 0;
        loop {
            let error = match cluster.call(Recipient::Any, &Metadata(Vec::new())).await {
                // A cluster that lists no brokers is there all the same, and later calls wait for it.
                Ok(layout) if layout.brokers.is_empty() => return Ok(cluster),
                Ok(mut layout) => {
                    tracing::debug!(id = ?layout.id, "reached the cluster at {address}");
                    cluster.directory().learn(&mut layout);
                    return Ok(cluster);
                }
                Err(unanswered) => unanswered.error,
            };
            if !error.is_retryable() {
                return Err(error);
            }
            attempts += 1;
            if attempts < servers {
                continue;
            }
            if attempts >= FIRST_ATTEMPTS || began.elapsed() >= PATIENCE {
                let message = format!(
                    "cannot connect to Kafka at {address}: {error:#}; check the address and \
                     `security.protocol`"
                );
                return Err(Error::new(error.kind(), message));
            }
            sleep(CONNECT_PAUSE).await;
        }
    }

    /// The bootstrap servers, as the user gave them.
    pub(crate) fn address(&self) -> &str {
        &self.0.address
    }

    pub(crate) fn network(&self) -> &Network {
        &self.0.network
    }

    /// The last word on a topic, if it has been asked about. That may be an error code.
    pub(crate) fn topic(&self, name: &str) -> Option<Arc<TopicMetadata>> {
        self.directory().topics.get(name).cloned()
    }

    pub(crate) fn broker(&self, id: i32) -> Option<Address> {
        self.directory().brokers.get(&id).cloned()
    }

    /// The newest version of `R` that we and the first broker to answer both know.
    pub(crate) fn version<R: Request>(&self) -> Option<i16> {
        self.0.versions.get()?.up_to::<R>(*R::VERSIONS.end())
    }

    /// The level at which the whole cluster has a feature, such as `transaction.version`, or 0.
    pub(crate) async fn feature(&self, name: &str) -> Result<i16> {
        if self.version::<FeatureLevel>().is_none() {
            return Ok(0);
        }
        let request = FeatureLevel(name);
        self.ask(Recipient::Any, &request, |(code, level)| {
            code.check("a request for its features")?;
            Ok(level)
        })
        .await
    }

    /// Asks about `topics` now, and remembers the answer. A topic's own error is in its `code`.
    pub(crate) async fn refresh(&self, topics: &[Arc<str>]) -> Result<Layout> {
        self.directory().refreshing(Instant::now());
        let request = Metadata(topics.to_vec());
        persist(|| self.look_up(&request)).await
    }

    async fn look_up(&self, request: &Metadata) -> Result<Layout> {
        let mut layout = self.survey(request).await?;
        self.directory().learn(&mut layout);
        Ok(layout)
    }

    /// Makes one request for metadata. A reply with no brokers is a failure.
    async fn survey(&self, request: &impl Request<Reply = Layout>) -> Result<Layout> {
        let address = self.directory().informant();
        let layout = self.call_at(&address, request).await?;
        if layout.brokers.is_empty() {
            self.directory().pass_over(&address);
            let message = format!(
                "the broker at {address} lists no brokers; it may be starting, or cut off from its \
                 cluster"
            );
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        Ok(layout)
    }

    /// Sends `request` at most once. If no reply comes, the recipient is looked for anew next time.
    pub(crate) async fn call<R: Request>(
        &self,
        recipient: Recipient<'_>,
        request: &R,
    ) -> Result<R::Reply, Unanswered> {
        let address = self.locate(recipient).await;
        let address = address.map_err(|error| Fate::Unsent.because(error))?;
        let reply = self.call_at(&address, request).await;
        // Any broker would do, and `call_at` has already turned to the next.
        if reply.is_err() && !matches!(recipient, Recipient::Any) {
            self.forget(recipient);
        }
        reply
    }

    /// Sends a request that is safe to repeat, and gives what `read` makes of the reply. While
    /// either gives a retryable error, the recipient is looked for anew and asked again.
    pub(crate) async fn ask<R: Request, T>(
        &self,
        recipient: Recipient<'_>,
        request: &R,
        read: impl Fn(R::Reply) -> Result<T> + Send + Sync,
    ) -> Result<T> {
        persist(|| async {
            let outcome = read(self.call(recipient, request).await?);
            if outcome.as_ref().is_err_and(Error::is_retryable) {
                self.forget(recipient);
            }
            outcome
        })
        .await
    }

    /// Has the next call look for `recipient` anew, since it has proved to be the wrong broker.
    pub(crate) fn forget(&self, recipient: Recipient<'_>) {
        let mut directory = self.directory();
        match recipient {
            Recipient::Any => {
                let informant = directory.informant();
                directory.pass_over(&informant);
            }
            // Its address may have changed, but others rely on the one we have until a refresh.
            Recipient::Broker(_) => {}
            Recipient::Controller => directory.controller = None,
            Recipient::Group(group) => {
                directory.coordinators.remove(&(Role::Group, group.into()));
            }
            Recipient::Transaction(id) => {
                let key = (Role::Transaction, id.into());
                directory.coordinators.remove(&key);
            }
        }
    }

    async fn locate(&self, recipient: Recipient<'_>) -> Result<Address> {
        let id = match recipient {
            Recipient::Any => return Ok(self.directory().informant()),
            Recipient::Group(group) => return self.coordinator(Role::Group, group).await,
            Recipient::Transaction(id) => return self.coordinator(Role::Transaction, id).await,
            Recipient::Broker(id) => Some(id),
            Recipient::Controller => None,
        };
        let known = || {
            let directory = self.directory();
            let id = id.or(directory.controller)?;
            directory.brokers.get(&id).cloned()
        };
        if known().is_none() {
            self.look_up(&Metadata(Vec::new())).await?;
        }
        known().ok_or_else(|| {
            let broker = id.map_or("controller".into(), |id| format!("broker {id}"));
            let message = format!("the cluster lists no {broker}; check its health");
            Error::new(ErrorKind::Unavailable, message)
        })
    }

    async fn coordinator(&self, role: Role, key: &str) -> Result<Address> {
        let name = (role, key.to_owned());
        if let Some(address) = self.directory().coordinators.get(&name) {
            return Ok(address.clone());
        }
        let informant = self.directory().informant();
        let request = FindCoordinator { role, key };
        let address: Address = match self.call_at(&informant, &request).await? {
            Ok(place) => place.into(),
            Err(code) => {
                if code.is_retriable() {
                    self.directory().pass_over(&informant);
                }
                return Err(code.error("a request for the coordinator"));
            }
        };
        tracing::debug!(?role, key, broker = %address, "found the coordinator");
        self.directory().coordinators.insert(name, address.clone());
        Ok(address)
    }

    async fn call_at<R: Request>(
        &self,
        address: &Address,
        request: &R,
    ) -> Result<R::Reply, Unanswered> {
        let mut link = self.take_link(address);
        let reply = link.call_once(address, request).await;
        let Some(versions) = link.versions() else {
            self.directory().pass_over(address);
            return reply;
        };
        self.0.versions.get_or_init(|| versions.clone());
        let mut idle = self.idle();
        if idle.len() == MOST_IDLE {
            idle.remove(0);
        }
        idle.push(link);
        reply
    }

    fn take_link(&self, address: &Address) -> Link {
        let mut idle = self.idle();
        let is_there = |link: &Link| link.address() == Some(address);
        match idle.iter().rposition(is_there) {
            Some(place) => idle.remove(place),
            None => self.0.network.link(),
        }
    }

    fn directory(&self) -> MutexGuard<'_, Directory> {
        let directory = self.0.directory.lock();
        directory.unwrap_or_else(PoisonError::into_inner)
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Link>> {
        self.0.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Names the `action` that failed, which reads on from "cannot".
    fn during(&self, action: &str, error: Error) -> Error {
        error.context(format_args!("cannot {action} at {}", self.address()))
    }
}

/// Repeats `attempt` while its errors are retryable, for [`PATIENCE`]. There is always a second
/// attempt, since the first may have spent all that time on a connection that had gone silent.
pub(crate) async fn persist<T, F>(attempt: impl Fn() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let deadline = Instant::now() + PATIENCE;
    let mut earlier_failures = 0;
    loop {
        let error = match attempt().await {
            Err(error) if error.is_retryable() => error,
            outcome => return outcome,
        };
        if earlier_failures > 0 && Instant::now() >= deadline {
            return Err(error);
        }
        tracing::debug!("asking again: {error:#}");
        sleep(BACKOFF.delay(earlier_failures)).await;
        earlier_failures += 1;
    }
}
