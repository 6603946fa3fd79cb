//! A member's place in its group: what the heartbeats learn, and what commits need.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use connector_base::{Error, ErrorKind, Result, source::Assignment};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, sleep_until, timeout},
};

use crate::{
    client::{
        Cluster, Recipient,
        wire::{Request, groups::Standing, metadata::Layout},
    },
    topic::TopicInfo,
};

/// The topics that the source reads, as of its last listing.
pub(crate) type Topics = watch::Receiver<BTreeMap<String, TopicInfo>>;

pub(crate) struct Seat {
    pub(super) cluster: Cluster,
    pub(super) group: String,
    pub(super) assignment: Assignment,
    topics: Topics,
    session: Mutex<Option<Session>>,
    /// Signalled when the coordinator has refused a commit, since a heartbeat will tell why.
    doubt: Notify,
}

struct Session {
    standing: Standing,
    /// From then on, the coordinator may have given our partitions to others.
    expires: Instant,
}

/// What came of one exchange with the coordinator.
pub(super) enum Turn {
    Steady,
    /// Partitions may be on the move, so the next exchanges should come soon.
    Changing,
    /// The coordinator no longer counts this member in, for the reason given.
    Expelled(String),
    /// The coordinator won't run this group by the consumer protocol.
    NeedsClassic(Error),
}

impl Seat {
    pub(crate) fn new(
        cluster: Cluster,
        group: &str,
        assignment: Assignment,
        topics: Topics,
    ) -> Self {
        Self {
            cluster,
            group: group.to_owned(),
            assignment,
            topics,
            session: Mutex::new(None),
            doubt: Notify::new(),
        }
    }

    pub(super) fn coordinator(&self) -> Recipient<'_> {
        Recipient::Group(&self.group)
    }

    pub(super) fn topic_names(&self) -> BTreeSet<String> {
        self.topics.borrow().keys().cloned().collect()
    }

    /// Sends a request that the coordinator answers at once. It gives up after a third of the
    /// `session`, so that a connection that has gone silent doesn't cost the membership.
    pub(super) async fn call<R: Request>(
        &self,
        request: &R,
        session: Duration,
    ) -> Result<R::Reply> {
        let patience = session / 3;
        match timeout(patience, self.cluster.call(self.coordinator(), request)).await {
            Ok(reply) => Ok(reply?),
            Err(_) => {
                let message = format!("the coordinator didn't answer {} in {patience:?}", R::NAME);
                Err(Error::new(ErrorKind::Unavailable, message))
            }
        }
    }

    /// Asks about `topics`. It gives up as soon as [`call`](Self::call), since heartbeats wait for it.
    pub(super) async fn look_up(
        &self,
        topics: &BTreeSet<String>,
        session: Duration,
    ) -> Result<Layout> {
        let names: Vec<Arc<str>> = topics.iter().map(|name| name.as_str().into()).collect();
        let patience = session / 3;
        timeout(patience, self.cluster.refresh(&names))
            .await
            .unwrap_or_else(|_| {
                self.cluster.forget(Recipient::Any);
                let message = format!("no broker described the group's topics in {patience:?}");
                Err(Error::new(ErrorKind::Unavailable, message))
            })
    }

    /// There is none until the member has joined, nor from its expulsion until it has joined again.
    pub(super) fn standing(&self) -> Option<Standing> {
        Some(self.session().as_ref()?.standing.clone())
    }

    /// Takes `standing` for later commits. The coordinator keeps the member until `expires`.
    pub(super) fn confirm(&self, standing: Standing, expires: Instant) {
        *self.session() = Some(Session { standing, expires });
    }

    /// Notes that the coordinator keeps the member at least until `expires`.
    pub(super) fn extend(&self, expires: Instant) {
        if let Some(session) = &mut *self.session() {
            session.expires = session.expires.max(expires);
        }
    }

    /// Drops every partition. That comes before any new standing, under which a commit for one of
    /// them would be accepted.
    pub(super) fn vacate(&self) {
        self.assignment.lose_all();
        *self.session() = None;
    }

    /// Waits until the session that there is now has run out. With none, it waits for ever.
    pub(super) async fn expired(&self) {
        loop {
            let expires = self.session().as_ref().map(|session| session.expires);
            match expires {
                Some(expires) if expires <= Instant::now() => return,
                Some(expires) => sleep_until(expires).await,
                None => std::future::pending().await,
            }
        }
    }

    /// Has the next heartbeat sent at once.
    pub(super) fn doubt(&self) {
        self.doubt.notify_one();
    }

    /// Waits for `duration`, or until there is something to tell or to ask the coordinator.
    pub(super) async fn rest(&self, duration: Duration) {
        tokio::select! {
            () = sleep(duration) => {}
            () = self.assignment.released() => {}
            () = self.doubt.notified() => {}
        }
    }

    fn session(&self) -> MutexGuard<'_, Option<Session>> {
        self.session.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
