//! Chooses a group protocol, and keeps the member in its group by it.

use std::{convert::Infallible, sync::Arc, time::Duration};

use connector_base::{
    Error, Result,
    retry::{Backoff, WarningRate},
};
use tokio::{sync::Mutex, time::Instant};

use super::{
    classic::{Classic, Timing},
    consumer::Consumer,
    seat::{Seat, Turn},
};
use crate::{
    client::{Cluster, wire::membership::ConsumerGroupHeartbeat},
    settings::{Settings, refuse},
};

const BACKOFF: Backoff =
    Backoff::new(Duration::from_millis(25), Duration::from_secs(1)).with_jitter();
/// A coordinator that moves or loads is back sooner than this, and is worth no warning.
const WARN_AFTER: Duration = Duration::from_secs(10);
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);

pub(crate) struct Membership {
    seat: Arc<Seat>,
    /// It is locked for as long as the member runs.
    protocol: Mutex<Protocol>,
    /// The timing to fall back to, unless the user has asked for the consumer protocol.
    fallback: Option<Timing>,
}

enum Protocol {
    Consumer(Consumer),
    Classic(Classic),
}

impl Membership {
    /// Chooses the protocol for the member called `name`. It doesn't join yet.
    pub(crate) async fn new(seat: Arc<Seat>, name: &str, settings: &Settings) -> Result<Self> {
        let timing = Timing::new(settings)?;
        let wanted = settings.of_membership("group.protocol");
        let is_classic = wanted == Some("classic") || !has_consumer_protocol(&seat.cluster).await?;
        if is_classic && wanted == Some("consumer") {
            return Err(refuse(format!(
                "group.protocol is consumer, which the cluster at {} doesn't have (it came with \
                 Kafka 4); leave the setting out",
                seat.cluster.address()
            )));
        }
        let protocol = if is_classic {
            Protocol::Classic(Classic::new(timing))
        } else {
            let assignor = settings.of_membership("group.remote.assignor");
            Protocol::Consumer(Consumer::new(name, assignor))
        };
        tracing::debug!(group = seat.group, is_classic, "chose a group protocol");
        Ok(Self {
            seat,
            protocol: Mutex::new(protocol),
            fallback: wanted.is_none().then_some(timing),
        })
    }

    /// Joins the group and stays in it, through any outage.
    pub(crate) async fn run(&self) -> Result<Infallible> {
        let seat = &*self.seat;
        let mut protocol = self.protocol.lock().await;
        let mut pace = Pace::new(Instant::now());
        let mut pause = Duration::ZERO;
        loop {
            let exchange = async {
                seat.rest(pause).await;
                protocol.exchange(seat).await
            };
            // The session is looked at first, so that a process that was frozen stops at once.
            let outcome = tokio::select! {
                biased;
                () = seat.expired() => Ok(Turn::Expelled("its session has run out".into())),
                outcome = exchange => outcome,
            };
            let now = Instant::now();
            pause = match outcome {
                Ok(turn) => {
                    let is_steady = matches!(turn, Turn::Steady);
                    self.follow(turn, &mut protocol)?;
                    pace.answered(is_steady, protocol.interval(), now)
                }
                Err(error) if error.is_retryable() => {
                    seat.cluster.forget(seat.coordinator());
                    pace.failed(&self.explain(error), now)
                }
                Err(error) => return Err(self.explain(error)),
            };
        }
    }

    fn follow(&self, turn: Turn, protocol: &mut Protocol) -> Result<()> {
        let group = &self.seat.group;
        match turn {
            Turn::Steady | Turn::Changing => {}
            Turn::Expelled(why) => {
                tracing::warn!("this member is out of group {group:?}, and joins again: {why}");
                self.seat.vacate();
                protocol.start_over();
            }
            Turn::NeedsClassic(why) => {
                let Some(timing) = self.fallback else {
                    let why = self.explain(why);
                    return Err(refuse(format!("{why:#}; try with no group.protocol")));
                };
                tracing::info!("joining group {group:?} by the classic protocol: {why:#}");
                self.seat.vacate();
                *protocol = Protocol::Classic(Classic::new(timing));
            }
        }
        Ok(())
    }

    /// Tells the coordinator, so that the others needn't wait for the session to run out.
    pub(crate) async fn leave(&self) -> Result<()> {
        let protocol = self.protocol.lock().await;
        let left = match &*protocol {
            Protocol::Consumer(consumer) => consumer.leave(&self.seat).await,
            Protocol::Classic(classic) => classic.leave(&self.seat).await,
        };
        left.map_err(|error| {
            error.context(format_args!("cannot leave group {:?}", self.seat.group))
        })
    }

    fn explain(&self, error: Error) -> Error {
        let group = &self.seat.group;
        let address = self.seat.cluster.address();
        error.context(format_args!(
            "cannot take part in group {group:?} at {address}"
        ))
    }
}

async fn has_consumer_protocol(cluster: &Cluster) -> Result<bool> {
    if cluster.version::<ConsumerGroupHeartbeat<'_>>().is_none() {
        return Ok(false);
    }
    Ok(cluster.feature("group.version").await? >= 1)
}

impl Protocol {
    async fn exchange(&mut self, seat: &Seat) -> Result<Turn> {
        match self {
            Self::Consumer(consumer) => consumer.exchange(seat).await,
            Self::Classic(classic) => classic.exchange(seat).await,
        }
    }

    fn start_over(&mut self) {
        match self {
            Self::Consumer(consumer) => consumer.start_over(),
            Self::Classic(classic) => classic.start_over(),
        }
    }

    fn interval(&self) -> Duration {
        match self {
            Self::Consumer(consumer) => consumer.interval(),
            Self::Classic(classic) => classic.interval(),
        }
    }
}

/// Decides how long to wait between exchanges.
struct Pace {
    changed_at: Instant,
    /// When the run of failures began, and how long it is.
    outage: Option<(Instant, u32)>,
    warnings: WarningRate,
}

impl Pace {
    fn new(now: Instant) -> Self {
        Self {
            changed_at: now,
            outage: None,
            warnings: WarningRate::default(),
        }
    }

    /// A member learns of a partition that has become free only at its next heartbeat, and nobody
    /// reads the partition meanwhile. So heartbeats are frequent after a change, and then thin out.
    fn answered(&mut self, is_steady: bool, interval: Duration, now: Instant) -> Duration {
        self.outage = None;
        if !is_steady {
            self.changed_at = now;
        }
        let pause = (now - self.changed_at) / 4;
        pause.min(interval).max(SHORTEST_PAUSE)
    }

    fn failed(&mut self, error: &Error, now: Instant) -> Duration {
        let (since, failures) = self.outage.unwrap_or((now, 0));
        self.outage = Some((since, failures.saturating_add(1)));
        if now - since >= WARN_AFTER && self.warnings.allows(now) {
            tracing::warn!("{error:#}; trying again");
        } else {
            tracing::debug!("{error:#}; trying again");
        }
        BACKOFF.delay(failures)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn heartbeats_are_frequent_after_a_change_and_thin_out_to_the_interval() {
        let start = Instant::now();
        let interval = Duration::from_secs(5);
        let mut pace = Pace::new(start);
        let mut pause_at = |seconds, is_steady| {
            let now = start + Duration::from_secs(seconds);
            pace.answered(is_steady, interval, now).as_millis()
        };
        assert_eq!(pause_at(2, true), 500);
        assert_eq!(pause_at(60, true), 5000);
        assert_eq!(pause_at(65, false), 10);
        assert_eq!(pause_at(66, true), 250);
    }
}
